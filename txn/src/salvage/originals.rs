//! Reads a transaction's own batches back from the log, one fetch at a time.

use fencepost_client::seam::{Compose, EARLIEST, Identity, Internals, fetch_partition, list_offsets};
use fencepost_client::{Client, Compression, Error, ErrorKind, Isolation, Record, Result, Topic};
use fencepost_protocol::records::{Batches, Decompressor, RawBatch};
use snafu::Snafu;
use tokio::time::Instant;

use crate::proof::{FETCH_BYTES, POLLING, damaged};
use crate::{Token, TokenPartition, Transaction};

/// No producer of ours makes a larger batch.
const LARGEST_BATCH: usize = 1 << 29;

/// What there is to copy.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// As stored.
    pub(super) bytes: u64,
    /// A record may fit its topic only when compressed as it was.
    pub(super) compression: Option<Compression>,
}

#[derive(Debug, Snafu)]
#[snafu(display(
    "{missing} of its {total} records are no longer in the log, the first of them from partition {partition} of \
     {topic:?}; nothing was republished"
))]
struct Lost {
    missing: u64,
    total: u64,
    topic: String,
    partition: i32,
}

/// Counts the records, and fails with kind `Lost` unless all are there.
pub(super) async fn survey(client: &Client, token: &Token) -> Result<Survey> {
    let (mut survey, mut found) = (Survey::default(), Vec::new());
    for written in token.partitions() {
        let mut originals = Originals::open(client, token.0.identity, written).await?;
        while let Some(batch) = originals.next().await? {
            survey.bytes += batch.as_bytes().len() as u64;
            let codec = batch.compression().map_err(damaged)?;
            survey.compression = Some(codec).filter(|codec| *codec != Compression::None).or(survey.compression);
        }
        found.push(originals.found);
    }
    check_whole(token, &found).map(|()| survey)
}

/// Sends every record again, and fails with kind `Lost` unless all were there.
pub(super) async fn copy(client: &Client, token: &Token, txn: &Transaction) -> Result<()> {
    let (mut decompressor, mut inflated, mut found) = (Decompressor::default(), Vec::new(), Vec::new());
    for written in token.partitions() {
        let mut originals = Originals::open(client, token.0.identity, written).await?;
        while let (Some(batch), Some(topic)) = (originals.next().await?, &originals.topic) {
            let stored = batch.payload();
            let payload = match batch.compression().map_err(damaged)? {
                Compression::None => &stored[..],
                codec => {
                    decompressor.decompress(codec, &stored, &mut inflated, LARGEST_BATCH).map_err(damaged)?;
                    &inflated
                }
            };
            let mut headers = Vec::new();
            for original in batch.records(payload) {
                let original = original.map_err(damaged)?;
                headers.clear();
                headers.extend(original.headers());
                let record = Record::from_parts(original.key(), original.value()).headers(&headers);
                txn.enqueue(topic, record.partition(written.partition).timestamp(original.timestamp())).await?;
            }
        }
        found.push(originals.found);
    }
    check_whole(token, &found)
}

fn check_whole(token: &Token, found: &[u64]) -> Result<()> {
    let short = || token.partitions().iter().zip(found).filter(|(written, found)| written.records != **found);
    let Some((first, _)) = short().next() else { return Ok(()) };
    let missing = short().fold(0_u64, |sum, (written, found)| sum.saturating_add(written.records.abs_diff(*found)));
    let lost =
        Lost { missing, total: token.record_count(), topic: first.topic().to_owned(), partition: first.partition };
    Err(Error::new(ErrorKind::Lost, lost))
}

/// The batches of one producer id and epoch in one partition's range.
struct Originals<'a> {
    client: &'a Client,
    writer: Identity,
    written: &'a TokenPartition,
    /// `None` if the topic is gone.
    topic: Option<Topic>,
    position: i64,
    fetched: Batches,
    found: u64,
}

impl<'a> Originals<'a> {
    async fn open(client: &'a Client, writer: Identity, written: &'a TokenPartition) -> Result<Self> {
        let topic = match client.topic(written.topic()).await {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => None,
            topic => Some(topic?),
        };
        let position = written.offsets.map_or(0, |(first, _)| first);
        Ok(Self { client, writer, written, topic, position, fetched: Batches::new(Default::default()), found: 0 })
    }

    async fn next(&mut self) -> Result<Option<RawBatch>> {
        let Some((_, last)) = self.written.offsets else { return Ok(None) };
        while self.position <= last {
            let Some(batch) = self.fetched.next().transpose().map_err(damaged)? else {
                if self.fetch().await? { continue } else { break }
            };
            let is_new = batch.last_offset() >= self.position;
            self.position = self.position.max(batch.last_offset().saturating_add(1));
            let is_ours = (batch.producer_id(), batch.producer_epoch()) == (self.writer.id, self.writer.epoch);
            if is_new && is_ours && !batch.is_control() && batch.last_offset() <= last {
                batch.verify_crc().map_err(damaged)?;
                self.found += batch.count() as u64;
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// Gets further, by new batches or by skipping what is deleted. `false` if this is no longer the log that had them.
    async fn fetch(&mut self) -> Result<bool> {
        let Some(topic) = &self.topic else { return Ok(false) };
        let (client, partition, isolation) = (self.client, self.written.partition, Isolation::ReadUncommitted);
        let deadline = Instant::now() + client.settings().timeout;
        for round in 1.. {
            let data = match fetch_partition(
                client,
                (topic, partition),
                self.position,
                isolation,
                FETCH_BYTES,
                deadline,
            )
            .await
            {
                _ if self.written.was_replaced_by(topic) => return Ok(false),
                Err(error) if error.kind() == ErrorKind::OffsetOutOfRange => {
                    let start = list_offsets(client, &[(topic, partition, EARLIEST)], isolation, deadline).await?[0];
                    return Ok(start > std::mem::replace(&mut self.position, start));
                }
                data => data?.records.unwrap_or_default(),
            };
            // A new leader answers with nothing until its high watermark has caught up, and that is no loss.
            if Batches::new(data.clone()).any(|batch| batch.map_or(true, |batch| batch.last_offset() >= self.position))
            {
                self.fetched = Batches::new(data);
                return Ok(true);
            }
            let again_at = Instant::now() + POLLING.pause(round, client.runtime().random());
            if again_at >= deadline {
                break;
            }
            client.runtime().sleep_until(again_at).await;
        }
        let operation = format!("read offset {} of partition {partition} of {:?}", self.position, topic.name());
        Err(Error::timed_out(client.settings().timeout, None).during(operation))
    }
}
