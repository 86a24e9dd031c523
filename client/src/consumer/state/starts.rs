//! Settles where a partition is read from: the group's offset, a lookup, and whether the log still leads there.

use tokio::time::Instant;

use super::partition::NO_EPOCH;
use super::{Order, State};
use crate::consumer::assignment::Start;
use crate::consumer::config::OutOfRange;
use crate::consumer::offsets::GroupOffset;
use crate::consumer::problem::Problem;
use crate::error::Result;
use crate::request::EpochEnd;

impl State {
    /// Sends every partition back to the group's offset, and voids its marks and the batches that the user still has.
    pub(in crate::consumer) fn return_to_committed(&mut self) {
        self.turn += 1;
        for slot in self.partitions.slots() {
            let partition = &mut self.partitions[slot];
            // Looking up the end again would skip what has been read since.
            partition.position = partition.origin.map_or(partition.position, Start::Offset);
            (partition.epoch, partition.awaits_committed) = (NO_EPOCH, true);
            (partition.mark, partition.tenure) = (None, self.turn);
            self.rewind(slot);
        }
    }

    /// Takes the group's offset, if it has one, for each target.
    pub(in crate::consumer) fn recalled(
        &mut self,
        order: &Order,
        answers: Vec<Result<Option<GroupOffset>>>,
        now: Instant,
        random: u64,
    ) {
        self.settle(order, answers, now, random, |state, slot, _, committed| {
            let partition = &mut state.partitions[slot];
            partition.awaits_committed = false;
            if let Some(committed) = committed {
                partition.place(committed.next_offset(), committed.leader_epoch().unwrap_or(NO_EPOCH));
                partition.stored_epoch = partition.epoch;
            }
        });
    }

    /// Takes one answer for each target of a lookup.
    pub(in crate::consumer) fn looked_up(
        &mut self,
        order: &Order,
        answers: Vec<Result<i64>>,
        now: Instant,
        random: u64,
    ) {
        self.settle(order, answers, now, random, |state, slot, _, offset| {
            state.partitions[slot].place(offset, NO_EPOCH);
        });
    }

    /// Takes, for each target, where the epoch before its cursor ends, if the leader can tell.
    pub(in crate::consumer) fn validated(
        &mut self,
        order: &Order,
        answers: Vec<Result<Option<EpochEnd>>>,
        now: Instant,
        random: u64,
    ) {
        self.settle(order, answers, now, random, |state, slot, target, end| {
            let partition = &mut state.partitions[slot];
            match end.filter(|end| end.offset < target.at) {
                None => partition.validated_in = target.leader.epoch,
                // What the user has not seen is simply fetched again, after the position has been checked in turn.
                Some(_) if partition.position != partition.cursor => state.rewind(slot),
                Some(end) if state.config.out_of_range == OutOfRange::Fail => {
                    state.halt(slot, Problem::Truncated { end: end.offset }.into());
                }
                Some(end) => {
                    let (topic, index) = partition.key();
                    tracing::warn!(
                        topic,
                        partition = index,
                        from = target.at,
                        to = end.offset,
                        "the log was truncated"
                    );
                    partition.place(end.offset, end.epoch);
                    partition.validated_in = target.leader.epoch;
                }
            }
        });
    }
}
