//! Asks the logs what became of a transaction. They are what readers see, so they outrank the coordinator.

mod finding;
mod scan;

use std::time::Duration;

use fencepost_client::seam::{
    Backoff, Compose, EARLIEST, Identity, Internals, fetch_partition, list_offsets, side_by_side,
};
use fencepost_client::{Client, Error, ErrorKind, Isolation, Result};
use fencepost_protocol::records::{Batches, RecordError};
use tokio::time::Instant;

pub use self::finding::{Finding, PartitionFinding};
use self::scan::Scan;
use crate::{Token, TokenPartition};

/// How many partitions are read at once, and how much of each in one fetch.
const WIDTH: usize = 16;
pub(crate) const FETCH_BYTES: usize = 1 << 20;
/// The pauses between looks at something that a broker is about to do.
pub(crate) const POLLING: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(250));
/// How long to look for markers that may never come, where an answer without them is still true.
pub(crate) const COURTESY: Duration = Duration::from_secs(2);

/// How far to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    /// To the end that each log has now.
    OnePass,
    /// As far, and then for markers that may be on their way, up to [`COURTESY`].
    Brief,
    /// Until the markers come, or the deadline does.
    ForMarkers,
}

/// What each of the token's partitions shows. It ends by the deadline.
pub(crate) async fn examine(
    client: &Client,
    token: &Token,
    patience: Patience,
    deadline: Instant,
) -> Vec<PartitionFinding> {
    let mut readers: Vec<_> =
        token.partitions().iter().map(|written| Reader::new(client, token.0.identity, written)).collect();
    let mut last_call = None;
    for round in 1.. {
        let unsettled = readers.iter_mut().filter(|reader| reader.is_unsettled(patience));
        side_by_side(WIDTH, unsettled.map(|reader| reader.pass(deadline)).collect()).await;
        let again_at = Instant::now() + POLLING.pause(round, client.runtime().random());
        let brief = || if patience == Patience::Brief { deadline.min(again_at + COURTESY) } else { deadline };
        if again_at >= *last_call.get_or_insert_with(brief)
            || !readers.iter().any(|reader| reader.is_unsettled(patience))
        {
            break;
        }
        client.runtime().sleep_until(again_at).await;
    }
    readers.into_iter().map(|reader| reader.found).collect()
}

struct Reader<'a> {
    client: &'a Client,
    written: &'a TokenPartition,
    scan: Option<Scan>,
    found: PartitionFinding,
}

impl<'a> Reader<'a> {
    fn new(client: &'a Client, writer: Identity, written: &'a TokenPartition) -> Self {
        let scan = written.offsets.map(|offsets| Scan::new(writer, offsets));
        let finding = if scan.is_some() { Finding::Unreadable } else { Finding::Gone };
        let found = PartitionFinding::new(written, finding);
        Self { client, written, scan, found }
    }

    fn is_unsettled(&self, patience: Patience) -> bool {
        match self.found.finding {
            Finding::Unreadable => self.found.error.is_none(),
            Finding::Unmarked => patience != Patience::OnePass,
            _ => false,
        }
    }

    async fn pass(&mut self, deadline: Instant) {
        let (client, allowed) = (self.client, deadline.saturating_duration_since(Instant::now()));
        let read = client.runtime().within(deadline, self.read(deadline)).await;
        (self.found.finding, self.found.error) = match read.unwrap_or_else(|| Err(Error::timed_out(allowed, None))) {
            Ok(finding) => (finding, None),
            // The deadline that ends the wait for a marker does not undo what the passes before it saw.
            Err(error) if error.kind() == ErrorKind::Timeout && self.found.finding == Finding::Unmarked => return,
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {
                self.found = PartitionFinding::of_deleted_topic(self.written, error);
                return;
            }
            Err(error) if error.kind() == ErrorKind::Denied => (Finding::Denied, Some(error)),
            Err(error) => (Finding::Unreadable, Some(error)),
        };
    }

    async fn read(&mut self, deadline: Instant) -> Result<Finding> {
        let (client, written) = (self.client, self.written);
        let Some(scan) = &mut self.scan else { return Ok(Finding::Gone) };
        let topic = client.topic(&written.topic).await?;
        if written.was_replaced_by(&topic) {
            client.refresh().await?;
        }
        let fetch = async |offset, bytes| {
            fetch_partition(client, (&topic, written.partition), offset, Isolation::ReadUncommitted, bytes, deadline)
                .await
        };
        let mut end = None;
        loop {
            let (from, earlier_witness) = (scan.position, scan.witness);
            let data = match fetch(from, FETCH_BYTES).await {
                _ if written.was_replaced_by(&topic) => return Ok(Finding::Gone),
                Err(error) if error.kind() == ErrorKind::OffsetOutOfRange => {
                    let wanted = [(&topic, written.partition, EARLIEST)];
                    match scan.skip_to(list_offsets(client, &wanted, Isolation::ReadUncommitted, deadline).await?[0]) {
                        Some(finding) => return Ok(finding),
                        None => continue,
                    }
                }
                data => data?,
            };
            let mut batches = Batches::new(data.records.unwrap_or_default());
            let finding = batches.find_map(|batch| batch.and_then(|batch| scan.read(&batch)).transpose());
            match (finding.transpose().map_err(damaged)?, scan.witness) {
                // Between two fetches the cleaner may have taken the witness, and then the transaction's own marker.
                (Some(finding), Some(witness)) if finding != Finding::Gone && scan.witness == earlier_witness => {
                    let still_there = match fetch(witness, 1).await {
                        Err(error) if error.kind() == ErrorKind::OffsetOutOfRange => None,
                        data => Batches::new(data?.records.unwrap_or_default()).next().transpose().map_err(damaged)?,
                    };
                    return Ok(if still_there.is_some_and(|batch| scan.is_witness(&batch)) {
                        finding
                    } else {
                        Finding::Gone
                    });
                }
                (Some(finding), _) => return Ok(finding),
                (None, _) => {}
            }
            if scan.position >= *end.get_or_insert(data.high_watermark) || scan.position == from {
                // A new leader's high watermark can lag behind records that were acknowledged.
                return Ok(if scan.is_past_the_records() { Finding::Unmarked } else { Finding::Unreadable });
            }
        }
    }
}

pub(crate) fn damaged(cause: RecordError) -> Error {
    Error::new(ErrorKind::Malformed, cause)
}
