//! Every decision of a consumer, with no socket and no clock.
//!
//! ```text
//!            plan                 fetched                take               delivered
//! cursor ----------> in flight ------------> queue ------------> unpacking ------------> position
//!    ^                                                                                      |
//!    +------------------------- a seek, a pause or an error rewinds ------------------------+
//! ```
//!
//! A rewind empties the partition's part of the queue and starts a new generation. What is in flight or being unpacked
//! carries a [`Claim`] on the old one, and is thrown away when it comes back.

mod answers;
mod handover;
mod marks;
mod metrics;
mod partition;
mod plan;
mod queue;
mod roster;
mod starts;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fencepost_protocol::Uuid;

pub(super) use handover::{Change, Handover};
pub(super) use partition::{NO_EPOCH, Partition};
pub(super) use plan::{Lane, Order};
pub(super) use queue::Next;

use super::assignment::Start;
use super::config::Config;
use super::problem::Problem;
use crate::backoff::Backoff;
use crate::error::Error;
use crate::metrics::ConsumerMetrics;
use crate::settings::Settings;
use partition::Phase;
use queue::Chunk;
use roster::Roster;

#[derive(Debug)]
pub(super) struct State {
    config: Config,
    timeout: Duration,
    backoff: Backoff,
    /// How long a replica is read before its leader is asked again.
    replica_lease: Duration,
    partitions: Roster,
    /// For a member of a group.
    pub(super) handover: Option<Handover>,
    queue: VecDeque<Chunk>,
    queued_bytes: usize,
    /// The request in flight on each broker's lanes, as the bytes that it may bring.
    in_flight: BTreeMap<(i32, Lane), usize>,
    /// The fetcher has something to ask for once the queue has shrunk to this.
    room_at: Option<usize>,
    /// The fetcher has something new to plan.
    replan: bool,
    /// A partition that has failed for the whole timeout. One error stands for all that fail together.
    overdue: Option<(usize, Error)>,
    /// A failure in the background that is about no one partition.
    notice: Option<Error>,
    /// Grows with every mark.
    revision: u64,
    turn: u64,
    closed: bool,
    pub(super) counts: ConsumerMetrics,
}

/// A partition, as of one generation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    slot: usize,
    generation: u64,
}

impl State {
    pub(super) fn new(
        config: Config,
        settings: &Settings,
        assigned: Vec<Partition>,
        handover: Option<Handover>,
    ) -> Self {
        let mut partitions = Roster::default();
        assigned.into_iter().for_each(|partition| partitions.insert(partition));
        Self {
            config,
            timeout: settings.timeout,
            backoff: settings.retry_backoff,
            replica_lease: settings.metadata_max_age,
            partitions,
            handover,
            notice: None,
            revision: 0,
            queue: VecDeque::new(),
            queued_bytes: 0,
            in_flight: BTreeMap::new(),
            room_at: None,
            replan: false,
            overdue: None,
            turn: 0,
            closed: false,
            counts: ConsumerMetrics::default(),
        }
    }

    pub(super) fn partition(&self, slot: usize) -> &Partition {
        &self.partitions[slot]
    }

    /// The topics and partitions, in order.
    pub(super) fn names(&self) -> Vec<(String, i32)> {
        self.partitions.slots().into_iter().map(|slot| self.partitions[slot].name()).collect()
    }

    pub(super) fn find(&self, topic: &str, partition: i32) -> Result<usize, Problem> {
        self.partitions
            .find(topic, partition)
            .ok_or_else(|| Problem::NotAssigned { topic: topic.to_owned(), partition })
    }

    pub(super) fn seek(&mut self, slot: usize, to: Start) {
        let partition = &mut self.partitions[slot];
        (partition.position, partition.epoch, partition.topic_id) = (to, NO_EPOCH, Uuid::ZERO);
        (partition.origin, partition.awaits_committed) = (None, false);
        partition.stored_epoch = NO_EPOCH;
        self.rewind(slot);
    }

    /// Makes the error the next thing that the user gets, once.
    pub(super) fn report(&mut self, error: Error) {
        self.notice = Some(error);
    }

    /// A paused partition keeps nothing in the queue, where it would take the others' room for an unknown time.
    pub(super) fn set_paused(&mut self, slot: usize, paused: bool) {
        if std::mem::replace(&mut self.partitions[slot].paused, paused) != paused {
            self.rewind(slot);
        }
    }

    /// Takes note that the fetcher is gone.
    pub(super) fn close(&mut self) {
        (self.closed, self.queue, self.queued_bytes) = (true, VecDeque::new(), 0);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether the fetcher has to be woken, which the caller then does.
    pub(super) fn take_replan(&mut self) -> bool {
        self.room_at.take_if(|room_at| self.queued_bytes <= *room_at).is_some() | std::mem::take(&mut self.replan)
    }

    fn rewind(&mut self, slot: usize) {
        let partition = &mut self.partitions[slot];
        partition.generation += 1;
        (partition.cursor, partition.cursor_epoch, partition.validated_in) =
            (partition.position, partition.epoch, NO_EPOCH);
        (partition.phase, partition.eager, partition.not_before, partition.failing) = (Phase::Idle, true, None, None);
        self.queue.retain(|chunk| chunk.slot != slot);
        self.queued_bytes = self.queue.iter().map(|chunk| chunk.bytes).sum();
        self.overdue.take_if(|(overdue, _)| *overdue == slot);
        self.replan = true;
    }

    fn claim(&self, slot: usize) -> Claim {
        Claim { slot, generation: self.partitions[slot].generation }
    }

    fn holds(&self, claim: Claim) -> bool {
        self.partitions.get(claim.slot).is_some_and(|partition| partition.generation == claim.generation)
    }
}
