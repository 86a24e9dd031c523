//! Looks in the log for batches that it is not safe to send again.
//!
//! A broker drops a resent batch only while it remembers the producer, and it forgets one by the timestamps of its
//! records and not by when they came. A producer of old records is forgotten at the broker's next sweep or restart.

use std::mem;
use std::time::Duration;

use fencepost_protocol::Uuid;
use snafu::Snafu;

use super::partition::Partition;
use super::{Event, Sender};
use crate::client::{Client, Internals};
use crate::consumer::Isolation;
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::log::{Limit, Log};
use crate::network::Address;
use crate::producer::delivery::Stored;
use crate::producer::sequencer::{Found, Search};
use crate::producer::session::PartitionKey;
use crate::request::{Deadline, FanOut, ListOffsets, OffsetForLeaderEpoch, Poller, left_out};

/// Records of this age are old. It is half the default of `producer.id.expiration.ms`, since clocks differ.
const OLD: Duration = Duration::from_secs(12 * 3600);
/// How much of the log is read before the search gives up.
const MOST_BYTES: u64 = 64 << 20;

#[derive(Debug, Snafu)]
#[snafu(display(
    "it may be stored, and is not sent again: the producer's records are over 12 hours old, so the broker may have \
     forgotten the producer and would store them twice"
))]
struct NotResent;

/// The timestamp before which records are old now.
pub(super) fn old_before(client: &Client) -> i64 {
    client.runtime().timestamp() - OLD.as_millis() as i64
}

impl Sender {
    /// Starts the search that the partition's sequencer waits for, if it does.
    pub(super) fn start_search(&mut self, key: &PartitionKey, partition: &mut Partition) {
        let Some(search) = partition.sequencer.start_search() else { return };
        let searcher = Searcher {
            client: self.intake.client.clone(),
            key: key.clone(),
            topic_id: partition.topic_id.filter(|id| !id.is_zero()),
            sent_to: partition.connection.as_ref().map(|connection| connection.address().clone()),
            may_still_arrive: mem::take(&mut partition.has_unanswered),
            search,
        };
        self.jobs.push(async move {
            let mut found = Found::default();
            found.doubt = match searcher.read(&mut found).await {
                Ok(true) => None,
                Ok(false) => Some(Error::new(ErrorKind::Timeout, NotResent)),
                Err(cause) => Some(Error::new(ErrorKind::Timeout, NotResent).because(cause)),
            };
            Event::Searched(searcher.key, searcher.search, found)
        });
    }
}

struct Searcher {
    client: Client,
    key: PartitionKey,
    topic_id: Option<Uuid>,
    /// The broker that left the batches in doubt.
    sent_to: Option<Address>,
    /// A request without a reply can reach that broker at any time, even when it leads the partition again.
    may_still_arrive: bool,
    search: Search,
}

impl Searcher {
    /// Notes the batches that are in the log, and tells whether the others certainly never will be.
    async fn read(&self, found: &mut Found) -> Result<bool> {
        let (topic, partition) = &self.key;
        let log =
            Log::open(&self.client, topic, *partition, self.topic_id, Limit::Deadline(self.search.deadline)).await?;
        let deadline = Deadline::from(self.search.deadline);
        let mut poller = Poller::new(&self.client, deadline);
        loop {
            let leader = log.current_leader().await?;
            // The broker that was sent a batch may have it above its high watermark, where no read sees it yet.
            let has_moved = Some(self.client.cluster().broker(leader.node)?) != self.sent_to;
            let is_replicated = has_moved || self.may_still_arrive || self.await_replication(deadline).await?;
            let from = self.search.from;
            let mut is_whole = self.read_once(&log, from, found).await?;
            // After an unclean election the log goes on from an earlier offset, so a batch can lie before `from`.
            if is_whole && from > 0 && leader.epoch != self.search.leader_epoch {
                let epoch_end = self.epoch_end(deadline).await?;
                if epoch_end < from {
                    is_whole = self.read_once(&log, epoch_end, found).await?;
                }
            }
            if log.current_leader().await? == leader {
                return Ok(is_whole && is_replicated && !self.may_still_arrive);
            }
            if !poller.wait().await {
                return Ok(false);
            }
        }
    }

    /// Waits for the high watermark to pass all that the leader has appended so far, and tells whether it has.
    async fn await_replication(&self, deadline: Deadline) -> Result<bool> {
        let leader = FanOut::new(&self.client).until(deadline);
        let ask = async |request: ListOffsets| {
            let partition = (self.key.0.to_string(), self.key.1);
            leader.ask(&request, vec![partition]).await.into_values().next().ok_or_else(left_out)?
        };
        let log_end = ask(ListOffsets::log_end()).await?;
        let mut poller = Poller::new(&self.client, deadline.halved());
        while ask(ListOffsets::high_watermark()).await? < log_end {
            if !poller.wait().await {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Where the leaders after the search's epoch began to write (KIP-320), or 0 if the leader cannot tell.
    async fn epoch_end(&self, deadline: Deadline) -> Result<i64> {
        let partition = (self.key.0.to_string(), self.key.1);
        let request = OffsetForLeaderEpoch { epochs: [(partition.clone(), self.search.leader_epoch)].into() };
        let leader = FanOut::new(&self.client).until(deadline);
        let end = leader.ask(&request, vec![partition]).await.into_values().next().ok_or_else(left_out)??;
        Ok(end.map_or(0, |end| end.offset))
    }

    /// Tells whether it has seen every offset from `from` on at which the batches could be.
    async fn read_once(&self, log: &Log, from: i64, found: &mut Found) -> Result<bool> {
        let Search { identity, sequences, .. } = &self.search;
        let mut reader = log.read(from..i64::MAX, Isolation::ReadUncommitted);
        let mut expected_offset = from;
        let mut is_whole = true;
        while let Some(batch) = reader.next().await? {
            // Retention and compaction leave gaps, and soon take old records.
            is_whole &= batch.base_offset() <= expected_offset;
            expected_offset = batch.last_offset() + 1;
            let is_own = batch.producer_id() == identity.id && batch.producer_epoch() == identity.epoch;
            if is_own && sequences.contains(&batch.base_sequence()) {
                let log_append_time = batch.is_log_append_time().then(|| batch.max_timestamp());
                let stored = Stored { offset: Some(batch.base_offset()), log_append_time };
                found.stored.insert(batch.base_sequence(), stored);
            }
            if found.stored.len() == sequences.len() || reader.bytes_read() > MOST_BYTES {
                return Ok(false);
            }
        }
        Ok(is_whole && expected_offset >= reader.end() && reader.end() >= from)
    }
}
