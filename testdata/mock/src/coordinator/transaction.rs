//! What the coordinator knows of one transactional id, and how it answers.
//!
//! ```text
//!         add             end, fence, timeout             markers
//! Empty ───────► Ongoing ─────────────────────► Prepare ───────────► Complete
//!   ▲               ▲                              ▲                  │ │ │
//!   │               │                              └─── v2 abort ─────┘ │ │
//!   │               └─────────────────────── add ───────────────────────┘ │
//!   └─────────────────────────────────────── init ────────────────────────┘
//! ```
//!
//! The order of the checks in each method decides which error a request gets, and is Kafka's.

use std::collections::BTreeSet;

use fencepost_protocol::ErrorCode;

use super::{Identity, ProducerIds};
use crate::cluster::{Millis, PartitionKey};

/// The last epoch that a producer is given. The one above it is kept for the markers that end it.
const LAST_EPOCH: i16 = i16::MAX - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Empty,
    Ongoing,
    Prepare { commit: bool },
    Complete { commit: bool },
}

impl State {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepare { commit: true } => "PrepareCommit",
            Self::Prepare { commit: false } => "PrepareAbort",
            Self::Complete { commit: true } => "CompleteCommit",
            Self::Complete { commit: false } => "CompleteAbort",
        }
    }
}

/// What a decision needs from outside the transaction.
pub(crate) struct World<'a> {
    pub(crate) now: Millis,
    /// The finalized `transaction.version`.
    pub(crate) level: i16,
    pub(crate) producer_ids: &'a mut ProducerIds,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Transaction {
    pub(crate) producer: Identity,
    pub(crate) state: State,
    pub(crate) timeout: i32,
    pub(crate) started_at: Millis,
    pub(crate) updated_at: Millis,
    /// In a Prepare state, those that still lack their marker.
    pub(crate) partitions: BTreeSet<PartitionKey>,
    pub(crate) ended_by_v2: bool,
    /// A change was begun and cannot be finished: a marker was refused, or a v2 request came at level 0. Nothing moves
    /// until a coordinator loads the id anew.
    pub(crate) stuck: bool,
    /// The latest change has no record in `__transaction_state` yet.
    pub(crate) unlogged: bool,
    /// The epoch before this one, if its holder asked for the change and so may ask again.
    last_epoch: Option<i16>,
    /// The producer id before this one, until the next change.
    previous_id: Option<i64>,
    /// The producer id that takes over once the markers are written.
    next_id: Option<i64>,
}

impl Transaction {
    pub(crate) fn new(producer: Identity, timeout: i32, now: Millis) -> Self {
        Self {
            producer,
            state: State::Empty,
            timeout,
            started_at: -1,
            updated_at: now,
            partitions: BTreeSet::new(),
            ended_by_v2: false,
            stuck: false,
            unlogged: true,
            last_epoch: None,
            previous_id: None,
            next_id: None,
        }
    }

    pub(crate) fn init(
        &mut self,
        timeout: i32,
        current: Option<Identity>,
        world: &mut World<'_>,
    ) -> Result<Identity, ErrorCode> {
        self.check_settled()?;
        let rotated = |theirs: Identity| Some(theirs.id) == self.previous_id && theirs.epoch >= LAST_EPOCH;
        if current.is_some_and(|theirs| theirs.id != self.producer.id && !rotated(theirs)) {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        // The epoch is not looked at, so a stale Init aborts its successor's transaction.
        if self.time_out(world) {
            return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
        }
        let epoch = current.map(|theirs| theirs.epoch);
        let exhausted = self.producer.epoch >= LAST_EPOCH;
        let next = if epoch.is_none_or(|epoch| epoch == self.producer.epoch) {
            self.last_epoch = epoch;
            match exhausted {
                true => Identity { id: world.producer_ids.take(), epoch: 0 },
                false => Identity { epoch: self.producer.epoch + 1, ..self.producer },
            }
        } else if exhausted {
            return Err(ErrorCode::UNKNOWN_SERVER_ERROR);
        } else if epoch == self.last_epoch {
            self.producer
        } else {
            return Err(ErrorCode::PRODUCER_FENCED);
        };
        (self.timeout, self.started_at) = (timeout, -1);
        self.enter(State::Empty, next, world.now);
        Ok(next)
    }

    pub(crate) fn add(
        &mut self,
        producer: Identity,
        partitions: Vec<PartitionKey>,
        v2: bool,
        world: &World<'_>,
    ) -> Result<(), ErrorCode> {
        self.check_settled()?;
        self.check_producer(producer)?;
        if self.state == State::Ongoing && partitions.iter().all(|key| self.partitions.contains(key)) {
            return Ok(());
        }
        if v2 {
            self.check_v2_can_be_stored(world)?;
        }
        if self.state != State::Ongoing {
            self.started_at = world.now;
        }
        self.partitions.extend(partitions);
        self.enter(State::Ongoing, self.producer, world.now);
        Ok(())
    }

    pub(crate) fn verify(&self, producer: Identity, key: &PartitionKey, absent: ErrorCode) -> Result<(), ErrorCode> {
        self.check_producer(producer)?;
        match self.state {
            State::Prepare { .. } => Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            _ if self.partitions.contains(key) => Ok(()),
            _ => Err(absent),
        }
    }

    pub(crate) fn end_v1(
        &mut self,
        producer: Identity,
        commit: bool,
        world: &World<'_>,
    ) -> Result<Identity, ErrorCode> {
        self.check_producer(producer)?;
        self.check_settled()?;
        match self.state {
            State::Ongoing => {
                self.ended_by_v2 = false;
                self.enter(State::Prepare { commit }, producer, world.now);
            }
            State::Complete { commit: committed } if committed == commit => {}
            _ => return Err(ErrorCode::INVALID_TXN_STATE),
        }
        Ok(producer)
    }

    pub(crate) fn end_v2(
        &mut self,
        producer: Identity,
        commit: bool,
        world: &mut World<'_>,
    ) -> Result<Identity, ErrorCode> {
        self.check_settled()?;
        let rotated = Some(producer.id) == self.previous_id && producer.epoch == LAST_EPOCH && self.producer.epoch == 0;
        let bumped = producer.id == self.producer.id && producer.epoch.checked_add(1) == Some(self.producer.epoch);
        match self.state {
            State::Complete { commit: committed } if rotated || bumped => {
                return if committed == commit { Ok(self.producer) } else { Err(ErrorCode::INVALID_TXN_STATE) };
            }
            _ if rotated => return Err(ErrorCode::PRODUCER_FENCED),
            _ => self.check_producer(producer)?,
        }
        if commit && self.state != State::Ongoing {
            return Err(ErrorCode::INVALID_TXN_STATE);
        }
        self.check_v2_can_be_stored(world)?;
        if self.state != State::Ongoing {
            self.started_at = world.now;
        }
        self.prepare_in_next_epoch(commit, true, world);
        Ok(self.successor())
    }

    /// Aborts an open transaction in the next epoch, which fences its writer. Tells whether there was one.
    pub(crate) fn time_out(&mut self, world: &mut World<'_>) -> bool {
        let open = self.state == State::Ongoing && !self.stuck;
        if open {
            self.prepare_in_next_epoch(false, world.level >= 2, world);
        }
        open
    }

    /// Takes note of an attempt at the markers.
    pub(crate) fn marked(&mut self, unmarked: BTreeSet<PartitionKey>, refused: bool, now: Millis) {
        (self.partitions, self.stuck) = (unmarked, refused);
        if let (State::Prepare { commit }, true) = (self.state, self.partitions.is_empty()) {
            self.enter(State::Complete { commit }, self.successor(), now);
            self.next_id = None;
        }
    }

    pub(crate) fn check_settled(&self) -> Result<(), ErrorCode> {
        let changing = self.stuck || matches!(self.state, State::Prepare { .. });
        if changing { Err(ErrorCode::CONCURRENT_TRANSACTIONS) } else { Ok(()) }
    }

    fn check_producer(&self, producer: Identity) -> Result<(), ErrorCode> {
        if producer.id != self.producer.id {
            Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
        } else if producer.epoch != self.producer.epoch {
            Err(ErrorCode::PRODUCER_FENCED)
        } else {
            Ok(())
        }
    }

    /// Level 0 has no format for a v2 change, and Kafka finds that out only after it has begun the change.
    fn check_v2_can_be_stored(&mut self, world: &World<'_>) -> Result<(), ErrorCode> {
        self.stuck = world.level == 0;
        if self.stuck { Err(ErrorCode::UNSUPPORTED_VERSION) } else { Ok(()) }
    }

    fn prepare_in_next_epoch(&mut self, commit: bool, v2: bool, world: &mut World<'_>) {
        self.next_id = (v2 && self.producer.epoch >= LAST_EPOCH).then(|| world.producer_ids.take());
        self.last_epoch = v2.then_some(self.producer.epoch);
        self.ended_by_v2 = v2;
        let next = Identity { epoch: self.producer.epoch.saturating_add(1), ..self.producer };
        self.enter(State::Prepare { commit }, next, world.now);
    }

    fn successor(&self) -> Identity {
        self.next_id.map_or(self.producer, |id| Identity { id, epoch: 0 })
    }

    fn enter(&mut self, state: State, producer: Identity, now: Millis) {
        self.previous_id = Some(self.producer.id).filter(|&id| id != producer.id);
        (self.state, self.producer, self.updated_at) = (state, producer, now);
        self.unlogged = true;
    }
}
