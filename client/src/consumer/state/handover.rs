//! Passes the group's decisions to the user, and the user's consent back.
//!
//! A change takes effect as its event is returned, and events come before records. So what the handles show is always
//! what the user has been told.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::{Next, Partition, State};
use crate::consumer::event::Event;
use crate::error::Error;
use crate::group::{GroupMember, Partitions};

#[derive(Debug)]
pub(in crate::consumer) enum Change {
    Assign(Vec<Partition>),
    Revoke(Partitions),
    Lose,
}

/// The part of the state that only a member of a group has.
#[derive(Debug)]
pub(in crate::consumer) struct Handover {
    changes: VecDeque<Change>,
    /// The slots of the last event, which the user's next call lets go of. After a loss there are none.
    shown: Option<Vec<usize>>,
    released: Option<Vec<usize>>,
    pub(in crate::consumer) member: Option<GroupMember>,
    /// From then on the partitions may be another's, though the member's task may not have had its turn to say so.
    pub(in crate::consumer) lease: Option<Instant>,
    /// When the user last asked for records.
    pub(in crate::consumer) read_at: Instant,
    /// What has ended the membership for good.
    pub(in crate::consumer) failure: Option<Error>,
    /// How often the partitions have been lost.
    pub(super) losses: u64,
}

impl Handover {
    pub(in crate::consumer) fn new(now: Instant) -> Self {
        Self {
            changes: VecDeque::new(),
            shown: None,
            released: None,
            member: None,
            lease: None,
            read_at: now,
            failure: None,
            losses: 0,
        }
    }

    pub(in crate::consumer) fn push(&mut self, change: Change) {
        if matches!(change, Change::Lose) {
            (self.shown, self.released, self.losses) = (None, None, self.losses + 1);
            self.changes.clear();
        }
        self.changes.push_back(change);
    }

    /// Whether the member's task has a release to take.
    pub(in crate::consumer) fn has_release(&self) -> bool {
        self.released.is_some()
    }

    /// The slots that the user has let go of. They are [removed](State::remove) once their marks are dealt with.
    pub(in crate::consumer) fn take_release(&mut self) -> Option<Vec<usize>> {
        self.released.take()
    }

    /// Whether there is a loss that the user has not heard of.
    pub(super) fn is_losing(&self) -> bool {
        matches!(self.changes.front(), Some(Change::Lose))
    }
}

impl State {
    /// What comes before any record, for a member of a group.
    pub(super) fn hand_over(&mut self, now: Instant) -> Option<Next> {
        loop {
            let handover = self.handover.as_mut()?;
            handover.read_at = now;
            if let Some(slots) = handover.shown.take() {
                handover.released = Some(slots.clone());
                for slot in slots {
                    self.partitions[slot].leaving = true;
                    self.rewind(slot);
                }
                continue;
            }
            match handover.changes.pop_front() {
                Some(change) => match self.apply(change) {
                    Some(event) => {
                        self.counts.rebalances += 1;
                        return Some(Next::Tell(event));
                    }
                    None => continue,
                },
                None if handover.failure.is_some() => return handover.failure.clone().map(Next::Fail),
                None => return handover.lease.is_some_and(|lease| now >= lease).then_some(Next::Wait),
            }
        }
    }

    fn apply(&mut self, change: Change) -> Option<Event> {
        match change {
            Change::Assign(partitions) => {
                let names = partitions.iter().map(Partition::name).collect();
                self.turn += 1;
                for partition in partitions {
                    self.partitions.insert(Partition { tenure: self.turn, ..partition });
                }
                self.replan = true;
                Some(Event::Assigned(names))
            }
            Change::Revoke(partitions) => {
                let slots = partitions.iter().filter_map(|(topic, index)| self.partitions.find(topic, *index));
                self.handover.as_mut()?.shown = Some(slots.collect());
                Some(Event::Revoking(partitions.into_iter().collect()))
            }
            Change::Lose => {
                let names = self.names();
                self.remove(&self.partitions.slots());
                let handover = self.handover.as_mut()?;
                (handover.shown, handover.member) = (Some(Vec::new()), None);
                (!names.is_empty()).then_some(Event::Lost(names))
            }
        }
    }

    /// Forgets partitions, with their marks and all that was fetched for them.
    pub(in crate::consumer) fn remove(&mut self, slots: &[usize]) {
        for &slot in slots {
            if self.partitions.get(slot).is_some() {
                self.rewind(slot);
                self.partitions.remove(slot);
            }
        }
    }
}
