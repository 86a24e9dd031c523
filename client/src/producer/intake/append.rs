//! The hot path: one record into its partition's batch. Nothing here waits.

use std::sync::atomic::Ordering;

use fencepost_protocol::records::{BatchBuilder, HEADER_LEN};
use snafu::Snafu;
use tokio::time::Instant;

use super::{Inbox, Intake, Notice, OpenBatch, Slot, TopicSlots};
use crate::client::Internals;
use crate::cluster::Topic;
use crate::error::{Compose, Error, ErrorKind};
use crate::producer::budget::Room;
use crate::producer::delivery::Promise;
use crate::producer::record::Record;
use crate::runtime::lock;

/// Why a record was not appended.
pub(super) enum Stop {
    /// Its batch was full and has been sealed. Trying again will do, best after letting the sender run.
    Sealed,
    /// It needs a buffer of this size, and the budget has none.
    NeedsRoom(usize),
    /// The topic has no such partition, as far as we know.
    NoPartition(i32),
    /// The record is at fault.
    Rejected(Error),
    /// The gate is closed.
    Closed(Error),
}

#[derive(Debug, Snafu)]
enum Unsendable {
    #[snafu(display(
        "the record takes {size} bytes, over the producer's limit of {limit} (max_record_bytes, or max.request.size); \
         the topic's max.message.bytes must allow it too"
    ))]
    TooLarge { size: usize, limit: usize },
    #[snafu(display("the timestamp {timestamp} is negative"))]
    Timestamp { timestamp: i64 },
    #[snafu(display("the topic's handle is from another client"))]
    ForeignTopic,
    #[snafu(display("its transaction has ended"))]
    Ended,
}

/// What all the records of one call share.
pub(super) struct Appender<'a> {
    pub(super) intake: &'a Intake,
    pub(super) generation: u64,
    pub(super) topic: &'a Topic,
    pub(super) now: i64,
    /// A buffer that the caller waited for.
    pub(super) room: Option<Room>,
}

impl<'a> Appender<'a> {
    /// Appends one record, and lets `take` look at its promise.
    #[inline]
    pub(super) fn one<T>(&mut self, record: &Record<'_>, take: impl FnOnce(&Promise) -> T) -> Result<T, Stop> {
        let slots = self.slots()?;
        let partition = self.partition(slots, record)?;
        let mut slot = lock(slots.partitions.get(partition as usize));
        self.push(slots, &mut slot, partition, record).map(take)
    }

    /// As [`one`](Self::one), if the record only has to be copied into an open batch.
    #[inline]
    pub(super) fn at_once<T>(&self, record: &Record<'_>, take: impl FnOnce(&Promise) -> T) -> Option<T> {
        // A partitioner of the user's may count its calls, and a record that does not fit is partitioned again.
        if self.intake.options.partitioner.is_custom() {
            return None;
        }
        let slots = self.slots().ok()?;
        let partition = self.partition(slots, record).ok()?;
        let mut slot = lock(slots.partitions.get(partition as usize));
        let open = slot.open.as_mut().filter(|open| self.fits(open, record))?;
        Some(take(self.copy(open, record)))
    }

    /// Appends records and takes them off the front of the slice, keeping the lock while the partition stays the same.
    pub(super) fn many(&mut self, records: &mut &[Record<'_>]) -> Result<(), Stop> {
        let slots = self.slots()?;
        let mut held = None;
        while let Some((record, rest)) = records.split_first() {
            if self.intake.options.partitioner.is_custom() {
                held = None;
            }
            let partition = self.partition(slots, record)?;
            held.take_if(|(locked, _)| *locked != partition);
            let (_, slot) = held.get_or_insert_with(|| (partition, lock(slots.partitions.get(partition as usize))));
            self.push(slots, slot, partition, record)?;
            *records = rest;
        }
        Ok(())
    }

    #[inline]
    fn slots(&self) -> Result<&'a TopicSlots, Stop> {
        if !self.intake.client.cluster().owns(self.topic) {
            return Err(rejected(Unsendable::ForeignTopic));
        }
        Ok(self.intake.topics.get(self.topic.index()))
    }

    #[inline]
    fn partition(&self, slots: &TopicSlots, record: &Record<'_>) -> Result<i32, Stop> {
        let count = self.topic.partition_count();
        let chosen = record
            .partition
            .or_else(|| self.intake.options.partitioner.partition(self.topic.name(), record.key, count));
        let partition = chosen.unwrap_or_else(|| slots.sticky.load(Ordering::Relaxed));
        match chosen {
            _ if (0..count).contains(&partition) => Ok(partition),
            None if count > 0 => Ok(self.next_sticky(slots, count)),
            _ => Err(Stop::NoPartition(partition)),
        }
    }

    #[cold]
    fn next_sticky(&self, slots: &TopicSlots, count: i32) -> i32 {
        let last = match slots.last_sticky.load(Ordering::Relaxed) {
            -1 => (self.intake.client.runtime().random() % count as u64) as i32,
            last => last % count,
        };
        let mut in_turn = (last + 1..count).chain(0..=last);
        let partition = in_turn.find(|partition| self.topic.leader(*partition).is_ok()).unwrap_or(last);
        slots.last_sticky.store(partition, Ordering::Relaxed);
        slots.sticky.store(partition, Ordering::Relaxed);
        partition
    }

    #[inline]
    fn push<'s>(
        &mut self,
        slots: &TopicSlots,
        slot: &'s mut Slot,
        partition: i32,
        record: &Record<'_>,
    ) -> Result<&'s Promise, Stop> {
        if !slot.open.as_ref().is_some_and(|open| self.fits(open, record)) {
            self.make_room(slots, slot, partition, record, self.timestamp(record))?;
        }
        let Some(open) = &mut slot.open else { unreachable!("making room leaves a batch open") };
        Ok(self.copy(open, record))
    }

    #[inline]
    fn timestamp(&self, record: &Record<'_>) -> i64 {
        record.timestamp.unwrap_or(self.now)
    }

    #[inline]
    fn fits(&self, open: &OpenBatch, record: &Record<'_>) -> bool {
        let has_room = open.builder.len() + record.size_bound() <= open.room;
        has_room && open.generation == self.generation && self.timestamp(record) >= -1
    }

    #[inline]
    fn copy<'b>(&self, open: &'b mut OpenBatch, record: &Record<'_>) -> &'b Promise {
        open.builder.append(self.timestamp(record), record.key, record.value, record.headers);
        open.promise.add_record();
        &open.promise
    }

    /// Leaves the slot with an open batch that can take the record, by moving it to a larger buffer or opening one.
    #[cold]
    fn make_room(
        &mut self,
        slots: &TopicSlots,
        slot: &mut Slot,
        partition: i32,
        record: &Record<'_>,
        timestamp: i64,
    ) -> Result<(), Stop> {
        let intake = self.intake;
        self.check_gate(&lock(&intake.inbox))?;
        if timestamp < -1 {
            return Err(rejected(Unsendable::Timestamp { timestamp }));
        }
        let limit =
            slot.learned_limit.map_or(intake.options.batch_bytes, |limit| limit.min(intake.options.batch_bytes));
        let size_in = |builder: &BatchBuilder| {
            builder.len() + builder.record_len(timestamp, record.key, record.value, record.headers)
        };
        if let Some(open) = slot.open.take_if(|open| size_in(&open.builder) > limit) {
            let batch = intake.seal(slots, slot, partition, open);
            intake.post(Notice::Sealed { topic: self.topic.clone(), partition, batch });
            return Err(Stop::Sealed);
        }
        if let Some(open) = &mut slot.open {
            let size = size_in(&open.builder);
            if size > open.builder.capacity() {
                let room = self.take_room(size.max((open.builder.capacity() * 4).min(limit)))?;
                drop(intake.budget.recycling(open.builder.move_to(room.buffer)));
                open.lease = room.lease;
                open.room = open.builder.capacity().min(limit);
            }
            return Ok(());
        }

        let mut size = HEADER_LEN + record.size_bound();
        if size > intake.options.max_record_bytes {
            size = size_in(&BatchBuilder::new(Vec::new()));
        }
        if size > intake.options.max_record_bytes {
            let too_large = Unsendable::TooLarge { size, limit: intake.options.max_record_bytes };
            return Err(Stop::Rejected(Error::new(ErrorKind::TooLarge, too_large)));
        }
        let Room { buffer, lease } = self.take_room(size.max(slot.last_len.min(limit)))?;
        let (id, opened_at) = self.announce(partition, size >= limit)?;
        let (room, builder) = (buffer.capacity().min(limit), BatchBuilder::new(buffer));
        let (generation, promise) = (self.generation, Promise::new(partition));
        slot.open = Some(OpenBatch { builder, room, generation, id, opened_at, lease, promise });
        Ok(())
    }

    fn take_room(&mut self, size: usize) -> Result<Room, Stop> {
        let waited_for = self.room.take().filter(|room| room.buffer.capacity() >= size);
        waited_for.or_else(|| self.intake.budget.try_take(size)).ok_or(Stop::NeedsRoom(size))
    }

    /// Passes the gate and tells the sender of a new batch, in one step.
    fn announce(&self, partition: i32, is_full: bool) -> Result<(u64, Instant), Stop> {
        let at = Instant::now();
        let mut inbox = lock(&self.intake.inbox);
        self.check_gate(&inbox)?;
        inbox.batches_opened += 1;
        let id = inbox.batches_opened;
        inbox.notices.push(Notice::Opened { topic: self.topic.clone(), partition, id, at, is_full });
        drop(inbox);
        self.intake.wake.notify_one();
        Ok((id, at))
    }

    fn check_gate(&self, inbox: &Inbox) -> Result<(), Stop> {
        inbox.admits(self.generation).map_err(Stop::Closed)
    }
}

impl Inbox {
    pub(super) fn admits(&self, generation: u64) -> Result<(), Error> {
        if generation != self.generation {
            return Err(ended());
        }
        self.closed.clone().map_or(Ok(()), Err)
    }
}

/// The error of a send that comes after its transaction.
pub(super) fn ended() -> Error {
    Error::new(ErrorKind::Transaction, Unsendable::Ended)
}

#[cold]
fn rejected(cause: Unsendable) -> Stop {
    Stop::Rejected(Error::new(ErrorKind::InvalidInput, cause))
}
