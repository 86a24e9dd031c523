//! Every decision of a group's member. Answers and the time go in; actions and the next deadline come out.
//!
//! ```text
//!            Assign               Revoke                 released
//! nothing -----------> owned ---------------> revoking ------------> nothing
//!                        |                       |                      ^
//!                        +-------- Lose ---------+----> losing ---------+
//!                                                            released
//! ```
//!
//! The coordinator hears that a partition is free only after `released`. After a loss the member stays out of the group
//! until then, so the user never holds old records and a new identity at once.

mod classic;
mod leader;
mod problem;
mod reconciler;
mod seat;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use fencepost_protocol::Uuid;
use fencepost_protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use fencepost_protocol::messages::heartbeat::{HeartbeatRequest, HeartbeatResponse};
use fencepost_protocol::messages::join_group::{JoinGroupRequest, JoinGroupResponse};
use fencepost_protocol::messages::leave_group::LeaveGroupRequest;
use fencepost_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};
use tokio::time::Instant;

use super::{GroupMember, GroupProtocol, GroupSettings, Partitions};
use crate::error::{Error, ErrorClass, Result};
use classic::Classic;
pub(crate) use problem::Loss;
pub use problem::is_loss;
use reconciler::Reconciler;
use seat::{Handover, Seat};

/// What the metadata says of some topics.
pub(crate) type Catalog = BTreeMap<String, Shape>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) id: Uuid,
    /// Zero for a topic that does not exist.
    pub(crate) partitions: i32,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// Ask, and report with [`Membership::answered`].
    Ask(Box<Question>),
    /// Drop every question and release that is under way, and report none of them.
    Forget,
    /// Fetch the metadata again.
    Refresh,
    /// Commit under this identity from now on.
    Identify(GroupMember),
    Assign(Partitions),
    /// Tell the user, and call [`Membership::released`] when they have come back.
    Revoke(Partitions),
    /// As `Revoke`, for all the partitions, which may have other owners already. It has no cause if a `Fail` follows.
    Lose(Option<Loss>),
    /// Tell the user of a failure that may pass.
    Report(Error),
    /// Nothing more is done.
    Fail(Error),
}

#[derive(Debug)]
pub(crate) enum Question {
    Join(JoinGroupRequest),
    /// Look these topics up, and keep watching them.
    Describe(BTreeSet<String>),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    Reconcile(ConsumerGroupHeartbeatRequest),
    Leave(LeaveGroupRequest),
    Depart(ConsumerGroupHeartbeatRequest),
}

/// A reply whose error, if it has one, does not pass by asking again.
#[derive(Debug)]
pub(crate) enum Answer {
    Joined(Result<JoinGroupResponse>),
    Described(Result<Catalog>),
    Synced(Result<SyncGroupResponse>),
    Heartbeat(Result<HeartbeatResponse>),
    Reconciled(Result<ConsumerGroupHeartbeatResponse>),
    Left(Result<()>),
}

#[derive(Debug)]
pub(crate) struct Membership {
    seat: Seat,
    protocol: Protocol,
}

#[derive(Debug)]
enum Protocol {
    Classic(Classic),
    Consumer(Reconciler),
}

impl Membership {
    /// `id` is random, and names the member where the coordinator does not.
    pub(crate) fn new(group: String, settings: GroupSettings, topics: Catalog, id: Uuid, now: Instant) -> Self {
        let protocol = match settings.protocol {
            GroupProtocol::Classic => Protocol::Classic(Classic::default()),
            GroupProtocol::Consumer => Protocol::Consumer(Reconciler::new(id)),
        };
        Self { seat: Seat::new(group, settings, topics, now), protocol }
    }

    /// What to do now. `read_at` is when the user last asked for records.
    pub(crate) fn actions(&mut self, read_at: Instant, now: Instant) -> Vec<Action> {
        let seat = &mut self.seat;
        if seat.is_active() && now >= read_at + seat.settings.max_poll_interval {
            let limit = seat.settings.max_poll_interval;
            let farewell = self.leave(Some(Loss::Unread { limit }));
            self.seat.actions.extend(farewell.map(Box::new).map(Action::Ask));
        } else if seat.is_active() && self.lease().is_some_and(|lease| now >= lease) {
            self.seat.lose(Some(Loss::Unanswered { limit: self.seat.settings.session_timeout }));
        }
        match &mut self.protocol {
            Protocol::Classic(classic) if self.seat.is_active() => classic.advance(&mut self.seat, now),
            Protocol::Consumer(reconciler) if self.seat.is_active() => reconciler.advance(&mut self.seat, now),
            Protocol::Classic(classic) => classic.reset(),
            Protocol::Consumer(reconciler) => reconciler.reset(),
        }
        std::mem::take(&mut self.seat.actions)
    }

    /// When to ask for [`actions`](Self::actions) again, if nothing happens before.
    pub(crate) fn deadline(&self, read_at: Instant, now: Instant) -> Option<Instant> {
        let seat = &self.seat;
        // A user who waits for records is woken half way, and so shows that they still do.
        let (patience, beat_at) = (seat.settings.max_poll_interval, seat.beat_at);
        let times = [read_at + patience / 2, read_at + patience, beat_at, seat.not_before];
        times.into_iter().chain(self.lease()).filter(|time| *time > now && seat.is_active()).min()
    }

    /// Until when the coordinator certainly counts the member in, if it owns anything.
    pub(crate) fn lease(&self) -> Option<Instant> {
        (!self.seat.owned.is_empty()).then_some(self.seat.lease)
    }

    /// Takes the answer to a question that was asked at `sent`.
    pub(crate) fn answered(&mut self, answer: Answer, sent: Instant) {
        let seat = &mut self.seat;
        let result = match (answer, &mut self.protocol) {
            (Answer::Joined(reply), Protocol::Classic(classic)) => classic.joined(seat, reply),
            (Answer::Described(reply), Protocol::Classic(classic)) => classic.described(seat, reply),
            (Answer::Synced(reply), Protocol::Classic(classic)) => classic.synced(seat, reply, sent),
            (Answer::Heartbeat(reply), Protocol::Classic(classic)) => classic.heard(seat, reply, sent),
            (Answer::Reconciled(reply), Protocol::Consumer(reconciler)) => reconciler.heard(seat, reply, sent),
            _ => Ok(()),
        };
        match result {
            Ok(()) => {}
            Err(error) if error.class() == ErrorClass::Retriable => seat.actions.push(Action::Report(error)),
            Err(error) => {
                let farewell = self.leave(None);
                self.seat.failed = true;
                self.seat.actions.extend(farewell.map(Box::new).map(Action::Ask));
                self.seat.actions.push(Action::Fail(error));
            }
        }
    }

    /// Takes new metadata: that of the subscribed topics, and of those last asked for by [`Question::Describe`].
    pub(crate) fn surveyed(&mut self, subscribed: Catalog, described: &Catalog) {
        let changed = !subscribed.keys().eq(self.seat.topics.keys());
        self.seat.topics = subscribed;
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.surveyed(changed, described),
            Protocol::Consumer(reconciler) => reconciler.surveyed(changed),
        }
    }

    /// The user has let go of what was revoked or lost.
    pub(crate) fn released(&mut self) {
        if let Handover::Revoking(partitions) = std::mem::replace(&mut self.seat.handover, Handover::None) {
            self.seat.owned.retain(|partition, _| !partitions.contains(partition));
        }
    }

    /// Gives everything up at once, and returns what tells the coordinator, if anything does.
    pub(crate) fn leave(&mut self, cause: Option<Loss>) -> Option<Question> {
        self.seat.lose(cause);
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.leave(&self.seat).map(Question::Leave),
            Protocol::Consumer(reconciler) => reconciler.leave(&self.seat).map(Question::Depart),
        }
    }
}
