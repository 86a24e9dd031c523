//! What a partition remembers of each producer: its epoch, its last batches and its open transaction.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fencepost_protocol::ErrorCode;
use fencepost_protocol::records::{Marker, RawBatch};

use super::Appended;
use crate::cluster::{Millis, Refusal};
use crate::coordinator::Identity;

const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Default)]
pub(crate) struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// The first offset of each open transaction.
    open: BTreeSet<i64>,
    expected: BTreeMap<i64, Expected>,
}

#[derive(Clone)]
pub(crate) struct Producer {
    pub(crate) epoch: i16,
    pub(crate) coordinator_epoch: i32,
    pub(crate) last_timestamp: Millis,
    pub(crate) open_since: Option<i64>,
    /// Of this epoch only, oldest first.
    recent: VecDeque<Remembered>,
}

#[derive(Clone)]
struct Remembered {
    sequences: (i32, i32),
    appended: Appended,
}

/// The lowest batch that was offered as the first of a transaction. No later one may overtake it.
#[derive(Clone)]
struct Expected {
    epoch: i16,
    sequence: i32,
    v2: bool,
}

/// A marker that is yet to be written.
#[derive(Clone, Copy)]
pub(crate) struct Ending {
    pub(crate) producer: Identity,
    pub(crate) committed: bool,
    pub(crate) coordinator_epoch: i32,
    pub(crate) v2: bool,
}

impl Producer {
    pub(crate) fn last_sequence(&self) -> i32 {
        self.recent.back().map_or(-1, |batch| batch.sequences.1)
    }
}

impl Producers {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (i64, &Producer)> {
        self.by_id.iter().map(|(&id, producer)| (id, producer))
    }

    pub(super) fn first_open_offset(&self) -> Option<i64> {
        self.open.first().copied()
    }

    pub(crate) fn is_open(&self, producer: Identity) -> bool {
        self.by_id.get(&producer.id).is_some_and(|known| known.epoch == producer.epoch && known.open_since.is_some())
    }

    /// Forgets each producer that has nothing open, and whose last batch or marker is stamped `cutoff` or earlier.
    pub(crate) fn expire(&mut self, cutoff: Millis) {
        self.by_id.retain(|_, producer| producer.open_since.is_some() || producer.last_timestamp > cutoff);
    }

    /// Takes note of a batch or a marker that is in the log already.
    pub(super) fn replay(&mut self, batch: &RawBatch) {
        match batch.marker() {
            Ok(Some(marker)) => drop(self.record_marker(batch, marker)),
            _ => self.record_batch(batch),
        }
    }

    pub(crate) fn expect(&mut self, producer: Identity, sequence: i32, v2: bool) {
        let offered = || Expected { epoch: producer.epoch, sequence, v2 };
        let expected = self.expected.entry(producer.id).or_insert_with(offered);
        if producer.epoch > expected.epoch || producer.epoch == expected.epoch && sequence < expected.sequence {
            *expected = offered();
        }
    }

    /// Where an earlier copy of this batch went. A leader that restarted when the log ended at `reloaded_at` knows
    /// only the last of the batches before that.
    pub(crate) fn duplicate(&self, batch: &RawBatch, reloaded_at: i64) -> Option<Appended> {
        let known = self.by_id.get(&batch.producer_id()).filter(|known| known.epoch == batch.producer_epoch())?;
        let older = known.recent.partition_point(|earlier| earlier.appended.base_offset < reloaded_at);
        let mut remembered = known.recent.iter().skip(older.saturating_sub(1));
        remembered.find(|earlier| earlier.sequences == sequences(batch)).map(|earlier| earlier.appended)
    }

    pub(crate) fn check_epoch(&self, producer: Identity) -> Result<(), ErrorCode> {
        let stale = self.by_id.get(&producer.id).is_some_and(|known| producer.epoch < known.epoch);
        if stale { Err(ErrorCode::INVALID_PRODUCER_EPOCH) } else { Ok(()) }
    }

    pub(crate) fn check_batch(&self, batch: &RawBatch) -> Result<(), Refusal> {
        let (producer, sequence) = (Identity::of(batch), batch.base_sequence());
        self.check_epoch(producer)?;
        let known = self.by_id.get(&producer.id);
        let expected = self.expected.get(&producer.id);
        let due = match known {
            Some(known) if known.epoch == producer.epoch => Some(after(known.last_sequence(), 1)),
            Some(_) => Some(0),
            None => expected.is_some_and(|expected| expected.v2).then_some(0),
        };
        let overtaken = expected.map(|expected| expected.sequence).filter(|&lowest| lowest < sequence);
        if let Some(due) = due.filter(|&due| due != sequence).or(overtaken) {
            let message = format!("producer {} sent sequence {sequence} where {due} is due", producer.id);
            return Err(Refusal::new(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, message));
        }
        if !batch.is_transactional() && known.is_some_and(|known| known.open_since.is_some()) {
            let message = format!("producer {} has a transaction open, and this batch is not part of it", producer.id);
            return Err(Refusal::new(ErrorCode::INVALID_TXN_STATE, message));
        }
        Ok(())
    }

    pub(crate) fn check_marker(&self, ending: Ending) -> Result<(), ErrorCode> {
        self.check_epoch(ending.producer)?;
        // A v2 marker is an epoch ahead of its records, so one at their epoch is left over from the transaction before.
        if ending.v2 && self.is_open(ending.producer) && ending.producer.epoch < i16::MAX {
            return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
        }
        match self.by_id.get(&ending.producer.id) {
            Some(known) if ending.coordinator_epoch < known.coordinator_epoch => {
                Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn record_batch(&mut self, batch: &RawBatch) {
        if batch.producer_id() < 0 {
            return;
        }
        let base_offset = batch.base_offset();
        let producer = self.touch(batch);
        if producer.recent.len() == REMEMBERED_BATCHES {
            producer.recent.pop_front();
        }
        // Kafka answers a duplicate with the batch's timestamp, whoever set it.
        let appended = Appended { base_offset, log_append_time: batch.max_timestamp() };
        producer.recent.push_back(Remembered { sequences: sequences(batch), appended });
        if batch.is_transactional() {
            let first = *producer.open_since.get_or_insert(base_offset);
            self.open.insert(first);
            self.expected.remove(&batch.producer_id());
        }
    }

    /// Returns the first offset of the transaction that the marker ends, if one was open.
    pub(super) fn record_marker(&mut self, batch: &RawBatch, marker: Marker) -> Option<i64> {
        // Under v2 the next transaction has the marker's epoch, and may have knocked already.
        if !self.expected.get(&batch.producer_id()).is_some_and(|next| next.v2 && next.epoch == batch.producer_epoch())
        {
            self.expected.remove(&batch.producer_id());
        }
        let producer = self.touch(batch);
        producer.coordinator_epoch = marker.coordinator_epoch;
        let first = producer.open_since.take()?;
        self.open.take(&first)
    }

    fn touch(&mut self, batch: &RawBatch) -> &mut Producer {
        let epoch = batch.producer_epoch();
        let new = || Producer { epoch, coordinator_epoch: -1, last_timestamp: -1, open_since: None, recent: [].into() };
        let producer = self.by_id.entry(batch.producer_id()).or_insert_with(new);
        if std::mem::replace(&mut producer.epoch, epoch) != epoch {
            producer.recent.clear();
        }
        producer.last_timestamp = batch.max_timestamp();
        producer
    }
}

fn sequences(batch: &RawBatch) -> (i32, i32) {
    (batch.base_sequence(), after(batch.base_sequence(), batch.count() - 1))
}

/// Sequence numbers wrap to 0.
fn after(sequence: i32, steps: i32) -> i32 {
    sequence.wrapping_add(steps) & i32::MAX
}
