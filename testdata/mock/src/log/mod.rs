//! One partition's batches, and what readers may see of them.

mod batch;
mod producers;

use std::collections::{BTreeMap, VecDeque};

use fencepost_protocol::ErrorCode;
use fencepost_protocol::records::{Batches, RawBatch, set_base_offset};

pub(crate) use self::batch::{for_each_record, only_batch, set_time, validate};
pub(crate) use self::producers::{Ending, Producers};
use crate::cluster::{Budget, Millis};

#[derive(Clone, Default)]
pub(crate) struct Log {
    pub(crate) producers: Producers,
    /// The producers as they were before the first batch that is left, from which a truncation rebuilds them.
    snapshot: Producers,
    batches: VecDeque<RawBatch>,
    /// In the order of their markers.
    aborted: VecDeque<Aborted>,
    start: i64,
    end: i64,
    size: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Aborted {
    pub(crate) producer_id: i64,
    pub(crate) first_offset: i64,
    marker_offset: i64,
}

#[derive(Clone, Copy)]
pub(crate) struct Appended {
    pub(crate) base_offset: i64,
    /// -1 where the producer's own timestamps stand.
    pub(crate) log_append_time: Millis,
}

/// A record that ListOffsets has found.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub(crate) offset: i64,
    pub(crate) timestamp: Millis,
    pub(crate) leader_epoch: i32,
}

impl Log {
    pub(crate) fn start(&self) -> i64 {
        self.start
    }

    pub(crate) fn end(&self) -> i64 {
        self.end
    }

    /// As in Kafka, it is where a batch begins, and so lies below the start when that is inside an open batch.
    pub(crate) fn last_stable_offset(&self) -> i64 {
        let first_batch = self.batches.front().map_or(self.end, RawBatch::base_offset);
        self.producers.first_open_offset().map_or(self.end, |offset| offset.max(first_batch))
    }

    /// The offset that a reader gets nothing from or after.
    pub(crate) fn visible_end(&self, read_committed: bool) -> i64 {
        if read_committed { self.last_stable_offset() } else { self.end }
    }

    /// What the batches count for in the memory limit.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Stores a batch that has passed its checks.
    pub(crate) fn append(&mut self, mut bytes: Vec<u8>, leader_epoch: i32) -> Result<Appended, ErrorCode> {
        set_base_offset(&mut bytes, self.end);
        batch::set_leader_epoch(&mut bytes, leader_epoch);
        let batch = Batches::new(bytes.into()).next().and_then(Result::ok).ok_or(ErrorCode::CORRUPT_MESSAGE)?;
        match batch.marker().map_err(|_| ErrorCode::CORRUPT_MESSAGE)? {
            None => self.producers.record_batch(&batch),
            Some(marker) => {
                let ended = self.producers.record_marker(&batch, marker).filter(|_| !marker.committed);
                let (producer_id, marker_offset) = (batch.producer_id(), self.end);
                self.aborted.extend(ended.map(|first_offset| Aborted { producer_id, first_offset, marker_offset }));
            }
        }
        let log_append_time = if batch.is_log_append_time() { batch.max_timestamp() } else { -1 };
        let appended = Appended { base_offset: self.end, log_append_time };
        self.end = batch.last_offset() + 1;
        self.size += batch.as_bytes().len() + Budget::ENTRY;
        self.batches.push_back(batch);
        Ok(appended)
    }

    pub(crate) fn delete_before(&mut self, offset: i64) {
        self.start = self.start.max(offset);
        let gone = self.batches.partition_point(|batch| batch.last_offset() < offset);
        for batch in self.batches.drain(..gone) {
            self.size -= batch.as_bytes().len() + Budget::ENTRY;
            self.snapshot.replay(&batch);
        }
        self.aborted.retain(|aborted| aborted.marker_offset >= offset);
    }

    /// Drops the batch that holds `offset` and those after it. A transaction that loses its marker is open again.
    pub(crate) fn truncate(&mut self, offset: i64) {
        let kept = self.batches.partition_point(|batch| batch.last_offset() < offset);
        self.end = self.batches.get(kept).map_or(self.end, RawBatch::base_offset);
        self.start = self.start.min(self.end);
        self.size -= self.batches.drain(kept..).map(|batch| batch.as_bytes().len() + Budget::ENTRY).sum::<usize>();
        self.aborted.retain(|aborted| aborted.marker_offset < self.end);
        self.producers = self.snapshot.clone();
        self.batches.iter().for_each(|batch| self.producers.replay(batch));
    }

    /// The batch that holds `offset`, and those after it.
    pub(crate) fn batches_from(&self, offset: i64) -> impl Iterator<Item = &RawBatch> {
        self.batches.range(self.batches.partition_point(|batch| batch.last_offset() < offset)..)
    }

    /// The aborted transactions that reach `offset` or lie after it.
    pub(crate) fn aborted_from(&self, offset: i64) -> impl Iterator<Item = &Aborted> {
        self.aborted.range(self.aborted.partition_point(|aborted| aborted.marker_offset < offset)..)
    }

    pub(crate) fn committed_batches(&self) -> Vec<RawBatch> {
        let aborted: BTreeMap<_, _> =
            self.aborted.iter().map(|it| ((it.producer_id, it.first_offset), it.marker_offset)).collect();
        let is_aborted = |batch: &RawBatch| {
            let (id, offset) = (batch.producer_id(), batch.base_offset());
            aborted.range((id, 0)..=(id, offset)).next_back().is_some_and(|(_, &marker)| offset < marker)
        };
        let stable = self.last_stable_offset();
        let batches = self.batches.iter().take_while(|batch| batch.last_offset() < stable);
        batches.filter(|batch| !batch.is_control() && !is_aborted(batch)).cloned().collect()
    }

    /// The first record that is stamped `timestamp` or later.
    pub(crate) fn find_time(&self, timestamp: Millis) -> Option<Found> {
        self.batches.iter().filter(|batch| batch.max_timestamp() >= timestamp).find_map(|batch| {
            let mut found = None;
            let read = for_each_record(batch, |record| {
                let (offset, leader_epoch) = (record.offset(), batch.leader_epoch());
                if record.timestamp() >= timestamp && offset >= self.start {
                    found.get_or_insert(Found { offset, timestamp: record.timestamp(), leader_epoch });
                }
            });
            read.ok().and(found)
        })
    }

    pub(crate) fn find_latest_time(&self) -> Option<Found> {
        self.find_time(self.batches.iter().map(RawBatch::max_timestamp).max()?)
    }
}
