//! What became of the transaction that holds one batch, at a cost that does not grow with the log behind it.
//!
//! The marker can be gigabytes away, but a read_committed fetch at the batch tells the same: the broker returns the
//! batch only once its transaction has ended, and lists the transaction if it was aborted.

use fencepost_protocol::records::RawBatch;

use super::fetch::{Fetched, Reply, Watermarks};
use super::{Log, damaged};
use crate::consumer::Isolation;
use crate::error::{ErrorKind, Result};
use crate::request::{DescribeProducers, FanOut, left_out};

/// What a partition's log shows of the transaction that holds a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The producer's next marker after the batch is a commit.
    Committed,
    /// The producer's next marker after the batch is an abort.
    Aborted,
    /// No marker of the producer follows the batch yet.
    Open,
    /// The log has no records of the producer there, so it proves nothing.
    Gone,
}

/// Asks after the transaction of one batch. Asking again while it is open repeats no reading.
#[derive(Clone, Debug)]
pub struct Probe {
    batch: BatchId,
    /// The batch's last offset, which can still be fetched after DeleteRecords has taken its first.
    offset: i64,
    /// No marker of the producer lies between the batch and this offset.
    unmarked_until: i64,
    first_offset: Option<i64>,
    marker_offset: Option<i64>,
}

/// Tells a batch from one that has taken its offsets after a truncation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct BatchId {
    producer_id: i64,
    producer_epoch: i16,
    base_sequence: i32,
    base_offset: i64,
}

impl BatchId {
    /// `None` unless the batch has transactional records. The cleaner keeps a producer's last batch, emptied, even
    /// after it has dropped the marker and the entry among the aborted transactions.
    fn of(batch: &RawBatch) -> Option<Self> {
        (batch.is_transactional() && !batch.is_control() && batch.count() > 0).then(|| Self {
            producer_id: batch.producer_id(),
            producer_epoch: batch.producer_epoch(),
            base_sequence: batch.base_sequence(),
            base_offset: batch.base_offset(),
        })
    }
}

impl Log {
    /// What became of the producer's transaction that has a record at this offset. See [`Probe::ask`].
    pub async fn fate_at(&self, producer_id: i64, offset: i64) -> Result<Fate> {
        let batch = self.batch_at(offset).await?.filter(|batch| batch.producer_id() == producer_id);
        match batch.as_ref().and_then(Probe::of) {
            Some(mut probe) => probe.ask(self).await,
            None => Ok(Fate::Gone),
        }
    }

    /// The batch that spans the offset, if the log has one. Nothing else is fetched.
    pub async fn batch_at(&self, offset: i64) -> Result<Option<RawBatch>> {
        let mut reader = self.read(offset..offset.saturating_add(1), Isolation::ReadUncommitted).single_batch();
        reader.next().await
    }
}

impl Probe {
    /// A probe for a batch that was just read, unless that holds no records of a transaction.
    pub fn of(batch: &RawBatch) -> Option<Self> {
        Some(Self {
            batch: BatchId::of(batch)?,
            offset: batch.last_offset(),
            unmarked_until: batch.last_offset() + 1,
            first_offset: None,
            marker_offset: None,
        })
    }

    /// Says that the caller has read from the batch up to this offset, and has met no marker of the producer.
    pub fn unmarked_until(&mut self, offset: i64) {
        self.unmarked_until = self.unmarked_until.max(offset);
    }

    /// The offset of the transaction's first record in this partition, if the broker has listed it as aborted.
    pub fn first_offset(&self) -> Option<i64> {
        self.first_offset
    }

    /// The offset of the marker, if the log had to be read up to it.
    pub fn marker_offset(&self) -> Option<i64> {
        self.marker_offset
    }

    /// Asks the leader, which takes a few small requests.
    ///
    /// Behind somebody else's open transaction a read_committed fetch gets nothing. Only there does it read on towards
    /// the marker, and only if this transaction has ended or the broker has no DescribeProducers.
    pub async fn ask(&mut self, log: &Log) -> Result<Fate> {
        loop {
            let watermarks = match self.fetch_committed(log).await? {
                Fetched::Batches(reply) => return self.fate_of_stable(log, reply).await,
                Fetched::Nothing(watermarks) if watermarks.end <= self.offset => watermarks,
                _ => return Ok(Fate::Gone),
            };
            if self.holds_stable_offset(log, watermarks).await? || self.is_described_as_open(log).await? {
                return Ok(Fate::Open);
            }
            if let Some(fate) = self.scan(log).await? {
                return Ok(fate);
            }
        }
    }

    async fn fetch_committed(&self, log: &Log) -> Result<Fetched> {
        let fetched = log.fetch(self.offset, Isolation::ReadCommitted, 1, log.limit.deadline()).await;
        fetched.map_err(|error| log.failed_at(self.offset, error))
    }

    async fn fate_of_stable(&mut self, log: &Log, reply: Reply) -> Result<Fate> {
        // The cleaner drops an aborted transaction from the list along with its records.
        if BatchId::of(&reply.first_batch_from(self.offset)?) != Some(self.batch) {
            return Ok(Fate::Gone);
        }
        // The list leaves out transactions that ended before the offset, but it also has the producer's later ones.
        let own = reply.aborted.iter().filter(|aborted| aborted.producer_id == self.batch.producer_id);
        self.first_offset = own.map(|aborted| aborted.first_offset).find(|first| *first <= self.offset);
        if self.first_offset.is_some() {
            return Ok(Fate::Aborted);
        }
        // The broker reads the batch and then the list, and the cleaner can swap segments between the two.
        self.unless_gone(log, Fate::Committed).await
    }

    /// Whether the last stable offset stands at this very batch, because its transaction is open.
    async fn holds_stable_offset(&self, log: &Log, watermarks: Watermarks) -> Result<bool> {
        // The last stable offset also stands at the log start for somebody's transaction that began before that.
        let is_clamped = watermarks.end == watermarks.log_start && watermarks.log_start > 0;
        if watermarks.end != self.batch.base_offset || is_clamped || watermarks.high <= self.offset {
            return Ok(false);
        }
        // A new leader may have the marker above a high watermark that still lags.
        let last_stable = log.end(Isolation::ReadCommitted, log.limit.deadline()).await;
        Ok(last_stable.map_err(|error| log.failed_at(self.offset, error))? == self.batch.base_offset)
    }

    /// Whether the leader's state of the producer has a transaction open that began at or before the batch. It is
    /// `false` where the broker cannot or will not tell.
    async fn is_described_as_open(&self, log: &Log) -> Result<bool> {
        let fan_out = FanOut::new(&log.client).until(log.limit.deadline()).with_topics([&log.topic]);
        let partition = (log.topic.name().to_owned(), log.partition);
        let mut answers = fan_out.ask(&DescribeProducers { replica: None }, vec![partition]).await;
        let producers = match answers.pop_first().ok_or_else(left_out)?.1 {
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Denied) => return Ok(false),
            producers => producers.map_err(|error| log.failed_at(self.offset, error))?,
        };
        let own = producers.iter().find(|producer| producer.producer_id() == self.batch.producer_id);
        Ok(own.and_then(|producer| producer.start_offset()).is_some_and(|start| start <= self.offset))
    }

    /// Reads on to the producer's next marker. It stops with `None` as soon as a fetch at the batch can tell.
    async fn scan(&mut self, log: &Log) -> Result<Option<Fate>> {
        let mut reader = log.read(self.unmarked_until..i64::MAX, Isolation::ReadUncommitted);
        while let Some(batch) = reader.next().await? {
            if batch.is_control() && batch.producer_id() == self.batch.producer_id {
                self.marker_offset = Some(batch.base_offset());
                let fate = match batch.marker().map_err(damaged)? {
                    Some(marker) if marker.committed => Fate::Committed,
                    Some(_) => Fate::Aborted,
                    // The cleaner empties a marker only after the last record of its transaction.
                    None => Fate::Gone,
                };
                // Once the batch is gone, so may its marker be, and this one is then a later transaction's.
                return self.unless_gone(log, fate).await.map(Some);
            }
            self.unmarked_until = reader.position();
            if reader.last_stable() > self.offset {
                return Ok(None);
            }
        }
        if reader.log_start() > self.offset {
            return Ok(Some(Fate::Gone));
        }
        Ok(Some(Fate::Open))
    }

    async fn unless_gone(&self, log: &Log, fate: Fate) -> Result<Fate> {
        let batch = log.batch_at(self.offset).await?;
        Ok(if batch.as_ref().and_then(BatchId::of) == Some(self.batch) { fate } else { Fate::Gone })
    }
}
