//! Takes in what the brokers answer.

use std::time::Duration;

use fencepost_protocol::ErrorCode;
use tokio::time::Instant;

use super::partition::{Phase, Replica};
use super::queue::{Chunk, Content};
use super::{Lane, Order, State};
use crate::consumer::assignment::Start;
use crate::consumer::fetch::Fetched;
use crate::consumer::leader::Target;
use crate::consumer::problem::Problem;
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};

/// The least time between polls that bring nothing, whether or not the broker holds them.
const IDLE_PACE: Duration = Duration::from_millis(10);
/// About what a reply spends on describing one partition.
const DESCRIPTION_BYTES: usize = 64;

impl State {
    /// Takes one answer for each target of a fetch.
    pub(in crate::consumer) fn fetched(
        &mut self,
        order: &Order,
        answers: Vec<Result<Fetched>>,
        now: Instant,
        random: u64,
    ) {
        let record_bytes: usize = answers.iter().flatten().map(|fetched| fetched.bytes).sum();
        let (fruitful, queued_before) = (record_bytes > 0, self.queued_bytes);
        let reply_bytes = record_bytes + answers.len() * DESCRIPTION_BYTES;
        self.settle(order, answers, now, random, |state, slot, target, fetched| {
            let Fetched { sifted, bytes, watermarks, replica } = fetched;
            let partition = &mut state.partitions[slot];
            partition.watermarks = watermarks.or(partition.watermarks);
            partition.eager = fruitful || order.lane == Lane::Poll;
            partition.not_before = (!fruitful && order.lane == Lane::Poll).then(|| order.sent + IDLE_PACE);
            if let Some(node) = replica.filter(|node| *node != order.node) {
                let (leader_epoch, until) = (target.leader.epoch, now + state.replica_lease);
                (partition.replica, partition.eager) = (Some(Replica { node, leader_epoch, until }), true);
            }
            let end = partition.watermarks.map_or(0, |watermarks| watermarks.end(state.config.isolation));
            partition.passed_over = fruitful && sifted.next_offset == target.at && target.at < end;
            if sifted.next_offset != target.at {
                state.turn += 1;
                (partition.cursor, partition.served) = (Start::Offset(sifted.next_offset), state.turn);
                (partition.cursor_epoch, partition.validated_in) = (sifted.epoch, target.leader.epoch);
                state.enqueue(slot, bytes, Content::Batches(sifted.batches, (sifted.next_offset, sifted.epoch)));
            }
            if let Some(damage) = sifted.damage {
                state.halt(slot, damage.into());
            }
        });
        // One small batch keeps the whole reply in memory, so the reply's last chunk pays for the rest.
        if let Some(last) = self.queue.back_mut().filter(|_| self.queued_bytes > queued_before) {
            last.bytes += queued_before + reply_bytes - self.queued_bytes;
            self.queued_bytes = queued_before + reply_bytes;
        }
    }

    pub(super) fn settle<T>(
        &mut self,
        order: &Order,
        answers: Vec<Result<T>>,
        now: Instant,
        random: u64,
        mut succeeded: impl FnMut(&mut Self, usize, &Target, T),
    ) {
        self.in_flight.remove(&(order.node, order.lane));
        let hold = if order.lane == Lane::Poll { self.config.fetch_max_wait } else { Duration::ZERO };
        for ((&claim, target), answer) in order.claims.iter().zip(&order.targets).zip(answers) {
            if !self.holds(claim) {
                continue;
            }
            self.partitions[claim.slot].phase = Phase::Idle;
            match answer {
                Ok(answer) => {
                    self.partitions[claim.slot].failing = None;
                    self.overdue.take_if(|(slot, _)| *slot == claim.slot);
                    succeeded(self, claim.slot, target, answer);
                }
                Err(error) => self.fail(claim.slot, error, now.min(order.sent + hold), now, random),
            }
        }
    }

    /// Schedules another attempt if the error may pass. `due` is when the failed one should have been answered.
    pub(super) fn fail(&mut self, slot: usize, error: Error, due: Instant, now: Instant, random: u64) {
        let from_follower = self.partitions[slot].replica.take().is_some();
        match error.kind() {
            // A follower may be behind, or gone. Only the leader's word counts.
            _ if from_follower => {}
            ErrorKind::OffsetOutOfRange => return self.halt(slot, Error::from(Problem::OutOfRange).because(error)),
            // A topic that was there at first may be on its way back.
            ErrorKind::UnknownTopic => {}
            _ if error.class() == ErrorClass::Retriable => {}
            _ => return self.halt(slot, error),
        }
        self.counts.retries += 1;
        let partition = &mut self.partitions[slot];
        // An outage would otherwise cost a line for every partition and attempt.
        match (partition.key(), partition.failing) {
            ((topic, partition), None) => tracing::debug!(topic, partition, %error, "will fetch again"),
            ((topic, partition), Some(_)) => tracing::trace!(topic, partition, %error, "will fetch again"),
        }
        let (since, failures) = partition.failing.get_or_insert((due, 0));
        // The transaction ends by its own timeout, which may be longer than the client's.
        if error.code() == Some(ErrorCode::UNSTABLE_OFFSET_COMMIT) {
            *since = now;
        }
        *failures = failures.saturating_add(1);
        partition.not_before = Some(now + self.backoff.pause(*failures, random));
        partition.eager = true;
        if now.saturating_duration_since(*since) >= self.timeout && self.overdue.is_none() {
            let error = Error::timed_out(self.timeout, Some(error));
            self.overdue = Some((slot, partition.blame(partition.cursor, error)));
        }
    }

    /// Queues the error behind the partition's records.
    pub(super) fn halt(&mut self, slot: usize, error: Error) {
        let partition = &mut self.partitions[slot];
        partition.phase = Phase::Halted;
        let error = partition.blame(partition.cursor, error);
        self.enqueue(slot, 0, Content::Error(error));
    }

    fn enqueue(&mut self, slot: usize, bytes: usize, content: Content) {
        self.queued_bytes += bytes;
        self.queue.push_back(Chunk { slot, bytes, content });
    }
}
