//! Reads a transaction's own batches back from the log.

use std::time::Duration;

use fencepost_client::seam::log::{LeaderCheck, Limit, Log, Reader, RecordDecoder, damaged};
use fencepost_client::seam::request::{Deadline, Retries};
use fencepost_client::seam::{Compose, Identity, Internals};
use fencepost_client::{Compression, Error, ErrorKind, Isolation, Result};
use fencepost_protocol::records::RawBatch;
use snafu::Snafu;

use super::earlier::opening;
use super::progress::Tracker;
use super::{Salvage, SalvageStep};
use crate::TokenPartition;

/// What there is to copy.
#[derive(Debug, Default)]
pub(super) struct Survey {
    /// The size of the batches as they are stored.
    pub(super) bytes: u64,
    /// A record may fit its topic only when compressed as it was.
    pub(super) compression: Option<Compression>,
    /// For each of the token's partitions, whether any of its records has a key.
    pub(super) has_keys: Vec<bool>,
    /// For each of the token's partitions, the [`opening`] of its first batch.
    pub(super) openings: Vec<Option<u64>>,
}

#[derive(Debug, Snafu)]
#[snafu(display(
    "{missing} of its {total} records are no longer in the log, the first of them from partition {partition} of \
     {topic:?}"
))]
struct Missing {
    missing: u64,
    total: u64,
    topic: String,
    partition: i32,
}

impl Salvage {
    /// Counts the records, and fails with kind `Lost` unless all are there.
    pub(super) async fn survey(&self) -> Result<Survey> {
        let mut tracker = Tracker::start(self, SalvageStep::Counting, self.token.record_count());
        let mut decoder = RecordDecoder::default();
        let mut survey = Survey::default();
        let mut found = Vec::new();
        for written in self.token.partitions() {
            let mut originals = self.originals(written, self.client.settings().timeout).await?;
            let mut has_keys = false;
            let mut first = None;
            while let Some(batch) = originals.next().await? {
                survey.bytes += batch.as_bytes().len() as u64;
                match batch.compression().map_err(damaged)? {
                    Compression::None => {}
                    codec => survey.compression = Some(codec),
                }
                if first.is_none() {
                    first = Some(opening(&mut decoder, &batch)?);
                }
                has_keys = has_keys || has_a_key(&mut decoder, &batch)?;
                tracker.advance(batch.count() as u64);
            }
            survey.has_keys.push(has_keys);
            survey.openings.push(first);
            found.push((written, originals.found()));
        }
        self.check_whole(&found)?;
        Ok(survey)
    }

    /// Fails with kind `Lost` unless each of these partitions still had all of its records.
    pub(super) fn check_whole(&self, found: &[(&TokenPartition, u64)]) -> Result<()> {
        let short = || found.iter().filter(|(written, found)| written.records != *found);
        let Some((first, _)) = short().next() else { return Ok(()) };
        let missing = Missing {
            missing: short().fold(0, |sum, (written, found)| sum.saturating_add(written.records.abs_diff(*found))),
            total: self.token.record_count(),
            topic: first.topic().to_owned(),
            partition: first.partition,
        };
        Err(Error::new(ErrorKind::Lost, missing))
    }

    /// The log that a partition's records went to. A read fails once it has made no headway for `stall`.
    pub(super) async fn log(&self, written: &TokenPartition, stall: Duration) -> Result<Log> {
        Log::open(&self.client, written.topic(), written.partition, written.topic_id(), Limit::Stall(stall)).await
    }

    pub(super) async fn originals<'a>(&'a self, written: &'a TokenPartition, stall: Duration) -> Result<Originals<'a>> {
        let mut originals = Originals { salvage: self, written, reader: None, leader_epoch: None, found: 0 };
        if let Some((log, leader_epoch)) = unless_topic_is_gone(self.log_and_epoch(written, stall).await)? {
            let (first, last) = written.offsets.unwrap_or((0, -1));
            originals.reader = Some(log.read(first..last.saturating_add(1), Isolation::ReadUncommitted));
            originals.leader_epoch = Some(leader_epoch);
        }
        Ok(originals)
    }

    /// The log, with the epoch of the leader that is about to be read.
    pub(super) async fn log_and_epoch(&self, written: &TokenPartition, stall: Duration) -> Result<(Log, i32)> {
        let log = self.log(written, stall).await?;
        let leader_epoch = log.leader_epoch().await?;
        Ok((log, leader_epoch))
    }

    /// Fails unless other brokers bear out a read at this leader epoch or, without one, that the topic is gone.
    ///
    /// A deposed leader serves its old log, so that records are missing from it proves nothing.
    pub(super) async fn confirm_read(
        &self,
        leaders: &LeaderCheck<'_>,
        written: &TokenPartition,
        leader_epoch: Option<i32>,
    ) -> Result<()> {
        let topic = written.topic();
        let mut retries = Retries::new(&self.client, Deadline::of(&self.client));
        loop {
            let confirmed = match leader_epoch {
                Some(epoch) => leaders.confirm_partition(topic, written.topic_id(), written.partition, epoch).await,
                None => leaders.confirm_deleted(topic, written.topic_id(), written.partition).await,
            };
            match confirmed {
                Ok(()) => return Ok(()),
                Err(error) => retries.pause(error).await?,
            }
        }
    }
}

/// The batches of one producer id and epoch in one partition's range.
#[derive(Debug)]
pub(super) struct Originals<'a> {
    salvage: &'a Salvage,
    written: &'a TokenPartition,
    /// Both are `None` once the topic is gone.
    reader: Option<Reader>,
    leader_epoch: Option<i32>,
    found: u64,
}

impl Originals<'_> {
    pub(super) async fn next(&mut self) -> Result<Option<RawBatch>> {
        while let Some(reader) = &mut self.reader {
            let Some(next) = unless_topic_is_gone(reader.next().await)? else {
                self.reader = None;
                self.leader_epoch = None;
                break;
            };
            let Some(batch) = next else { break };
            if writer_of(&batch) == self.salvage.token.0.identity && !batch.is_control() {
                // DeleteRecords can cut a batch, which a broker still serves whole.
                let deleted = reader.log_start().saturating_sub(batch.base_offset()).max(0);
                self.found += (i64::from(batch.count()) - deleted).max(0) as u64;
                return Ok(Some(batch));
            }
        }
        if self.found < self.written.records {
            let leaders = LeaderCheck::new(&self.salvage.client, [self.written.topic()]);
            self.salvage.confirm_read(&leaders, self.written, self.leader_epoch).await?;
        }
        Ok(None)
    }

    /// How many records have been found so far.
    pub(super) fn found(&self) -> u64 {
        self.found
    }
}

pub(super) fn writer_of(batch: &RawBatch) -> Identity {
    Identity { id: batch.producer_id(), epoch: batch.producer_epoch() }
}

/// `None` in place of the error that says that a topic is deleted or replaced.
pub(super) fn unless_topic_is_gone<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::UnknownTopic => Ok(None),
        result => result.map(Some),
    }
}

fn has_a_key(decoder: &mut RecordDecoder, batch: &RawBatch) -> Result<bool> {
    for record in decoder.records(batch)? {
        if record?.key().is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
