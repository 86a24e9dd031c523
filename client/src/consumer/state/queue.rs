//! Hands the queue to the user, and moves the positions.

use std::collections::VecDeque;
use std::time::Duration;

use fencepost_protocol::records::RawBatch;
use tokio::time::Instant;

use super::{Claim, Partition, State};
use crate::consumer::assignment::Start;
use crate::consumer::batch::Batch;
use crate::consumer::config::OutOfRange;
use crate::consumer::event::Event;
use crate::consumer::unpack::Packed;
use crate::error::{Compose, Error, ErrorKind};

/// How long a partition rests after the user got its error, so that a loop that only logs errors does not spin.
const REST: Duration = Duration::from_millis(100);

/// One partition's part of one reply.
#[derive(Debug)]
pub(super) struct Chunk {
    pub(super) slot: usize,
    pub(super) bytes: usize,
    pub(super) content: Content,
}

#[derive(Debug)]
pub(super) enum Content {
    /// The visible batches, and the offset and leader epoch after them and after whatever was dropped.
    Batches(VecDeque<RawBatch>, (i64, i32)),
    Error(Error),
}

/// What `recv` is to do.
#[derive(Debug)]
pub(in crate::consumer) enum Next {
    /// Unpack the batch and report with `delivered` or `rejected`, before taking anything else.
    Unpack(Claim, Packed),
    Tell(Event),
    Fail(Error),
    Finish,
    Wait,
}

impl State {
    pub(in crate::consumer) fn take(&mut self, now: Instant) -> Next {
        match (self.hand_over(now), self.notice.take()) {
            (None | Some(Next::Wait), Some(error)) => return Next::Fail(error),
            (Some(next), notice) => {
                self.notice = notice;
                return next;
            }
            (None, None) => {}
        }
        if let Some((_, error)) = self.overdue.take() {
            for (since, _) in self.partitions.iter_mut().filter_map(|partition| partition.failing.as_mut()) {
                *since = now;
            }
            return Next::Fail(error);
        }
        while let Some(Chunk { slot, content, .. }) = self.queue.front_mut() {
            let (slot, partition) = (*slot, &self.partitions[*slot]);
            match content {
                Content::Batches(batches, _) => match (batches.pop_front(), partition.offset()) {
                    (Some(raw), Some(position)) => {
                        let (topic, wanted) = (partition.topic.shared_name().clone(), position..partition.until);
                        return Next::Unpack(
                            self.claim(slot),
                            Packed { topic, partition: partition.index, raw, wanted },
                        );
                    }
                    _ => self.pass_spent_chunk(),
                },
                Content::Error(error) => {
                    let error = error.clone();
                    let reset = match self.config.out_of_range {
                        OutOfRange::Beginning if error.kind() == ErrorKind::OffsetOutOfRange => Start::Beginning,
                        OutOfRange::End if error.kind() == ErrorKind::OffsetOutOfRange => Start::End,
                        _ => {
                            self.rest(slot, now);
                            return Next::Fail(error);
                        }
                    };
                    let (topic, partition, from) = (partition.topic.name(), partition.index, partition.offset());
                    tracing::warn!(topic, partition, from, to = ?reset, "the position is out of range");
                    self.seek(slot, reset);
                }
            }
        }
        let awaits_partitions = self.handover.is_some() && self.partitions.is_empty();
        if !awaits_partitions && self.partitions.iter().all(Partition::is_finished) {
            Next::Finish
        } else if self.closed {
            Next::Fail(Error::closed("consumer"))
        } else {
            Next::Wait
        }
    }

    /// Moves the position past a batch, and returns its wanted records if the user may still have them.
    pub(in crate::consumer) fn delivered(
        &mut self,
        claim: Claim,
        (next_offset, epoch): (i64, i32),
        batch: Option<Batch>,
    ) -> Option<Batch> {
        if !self.holds(claim) {
            return None;
        }
        let partition = &mut self.partitions[claim.slot];
        (partition.position, partition.epoch) = (Start::Offset(next_offset), epoch);
        let tenure = partition.tenure;
        self.pass_spent_chunk();
        let mut batch = batch?;
        (batch.tenure, batch.member) = (tenure, self.member());
        self.counts.records += batch.len() as u64;
        self.counts.batches += 1;
        self.counts.bytes += batch.payload.len() as u64;
        Some(batch)
    }

    /// Stays in front of a batch that cannot be read, and returns the error if it still matters.
    pub(in crate::consumer) fn rejected(
        &mut self,
        claim: Claim,
        offset: i64,
        error: Error,
        now: Instant,
    ) -> Option<Error> {
        self.holds(claim).then(|| {
            self.rest(claim.slot, now);
            self.partitions[claim.slot].blame(Start::Offset(offset), error)
        })
    }

    /// Fetches from the position again after a while, which repeats an error unless its cause has gone.
    fn rest(&mut self, slot: usize, now: Instant) {
        self.rewind(slot);
        self.partitions[slot].not_before = Some(now + REST);
    }

    /// Drops the first chunk if it has no batch left, and steps over the markers and aborted records at its end.
    fn pass_spent_chunk(&mut self) {
        if let Some(Chunk { slot, bytes, content: Content::Batches(batches, (next_offset, epoch)) }) =
            self.queue.front()
            && batches.is_empty()
        {
            let partition = &mut self.partitions[*slot];
            (partition.position, partition.epoch) = (Start::Offset(*next_offset), *epoch);
            self.queued_bytes -= bytes;
            self.queue.pop_front();
        }
    }
}
