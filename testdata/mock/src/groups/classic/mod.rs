//! A group under the classic protocol.
//!
//! ```text
//!         a join                 all have joined                 the leader's sync
//! Empty ---------> Preparing ---------------------> Completing --------------------> Stable
//!   ^               |    ^                              |                              |
//!   +- nobody left -+    +------ a member comes, changes, leaves or times out ---------+
//! ```

mod join;
mod member;
mod sync;

use std::collections::BTreeMap;

use fencepost_protocol::ErrorCode;

use self::member::Member;
pub(crate) use self::member::{Reply, refused_join, refused_sync};
use super::membership::{Claim, Commit, Summary};
use crate::cluster::{Budget, Millis};

#[derive(Clone, Default)]
pub(crate) struct ClassicGroup {
    state: State,
    roll: Roll,
    /// As Kafka writes it to its log, which is when a rebalance ends. A new coordinator knows no more.
    stored: Roll,
    /// Ids that were handed out and have not joined yet, and when each lapses.
    promised: BTreeMap<String, Millis>,
    /// When those who have not joined, or have not synced, are left behind.
    phase_ends: Option<Millis>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Empty,
    Preparing,
    Completing,
    Stable,
}

#[derive(Clone, Default)]
struct Roll {
    generation: i32,
    protocol_type: String,
    protocol: Option<String>,
    leader: String,
    members: BTreeMap<String, Member>,
}

impl ClassicGroup {
    pub(crate) fn heartbeat(&mut self, claim: Claim<'_>, now: Millis) -> Result<(), ErrorCode> {
        self.current_member(claim)?.hear(now);
        if self.state == State::Preparing { Err(ErrorCode::REBALANCE_IN_PROGRESS) } else { Ok(()) }
    }

    /// A static member may be named by its instance id alone.
    pub(crate) fn leave(&mut self, id: &str, instance_id: Option<&str>, now: Millis) -> Result<(), ErrorCode> {
        if self.promised.remove(id).is_some() {
            self.complete_join_if_ready(now);
            return Ok(());
        }
        let id = instance_id.filter(|_| id.is_empty()).and_then(|it| self.holder(it)).unwrap_or(id).to_owned();
        self.member(&id, instance_id)?;
        self.remove(|member_id, _| member_id == id);
        self.rebalance(now);
        Ok(())
    }

    pub(in crate::groups) fn check_commit(
        &mut self,
        claim: Claim<'_>,
        commit: Commit,
        now: Millis,
    ) -> Result<(), ErrorCode> {
        let (state, transactional) = (self.state, commit == Commit::Transactional);
        if (claim.generation < 0 && state == State::Empty) || (claim.is_anonymous() && transactional) {
            return Ok(());
        }
        let member = self.current_member(claim)?;
        match state {
            _ if transactional => {}
            State::Completing => return Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => member.hear(now),
        }
        Ok(())
    }

    pub(in crate::groups) fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    pub(in crate::groups) fn summary(&self) -> Summary<'_> {
        let state = match self.state {
            State::Empty => "Empty",
            State::Preparing => "PreparingRebalance",
            State::Completing => "CompletingRebalance",
            State::Stable => "Stable",
        };
        Summary { state, group_type: "classic", protocol_type: &self.roll.protocol_type }
    }

    pub(in crate::groups) fn deadline(&self) -> Option<Millis> {
        let sessions = self.roll.members.values().filter_map(Member::session_ends);
        sessions.chain(self.promised.values().copied()).chain(self.phase_ends).min()
    }

    pub(in crate::groups) fn attend(&mut self, now: Millis) {
        self.promised.retain(|_, lapses| *lapses > now);
        if self.remove(|_, member| member.session_ends().is_some_and(|end| end <= now)) {
            self.rebalance(now);
        }
        self.complete_join_if_ready(now);
        if self.phase_ends.take_if(|end| *end <= now).is_none() {
            return;
        }
        if self.state == State::Preparing {
            self.complete_join(now);
        } else if self.remove(|_, member| !member.synced) {
            self.rebalance(now);
        }
    }

    pub(in crate::groups) fn reload(&mut self, now: Millis) {
        self.roll.members.values_mut().for_each(|member| member.refuse(ErrorCode::NOT_COORDINATOR));
        let stored = std::mem::take(&mut self.stored);
        let state = if stored.members.is_empty() { State::Empty } else { State::Stable };
        *self = Self { state, roll: stored.clone(), stored, ..Self::default() };
        self.roll.members.values_mut().for_each(|member| member.hear(now));
    }

    pub(in crate::groups) fn size(&self) -> usize {
        let members = self.roll.members.values().chain(self.stored.members.values());
        members.map(Member::size).sum::<usize>() + self.promised.len() * Budget::ENTRY
    }

    /// The member id that an instance id stands for.
    fn holder(&self, instance_id: &str) -> Option<&str> {
        let found = self.roll.members.iter().find(|(_, member)| member.instance_id.as_deref() == Some(instance_id));
        found.map(|(id, _)| id.as_str())
    }

    fn member(&mut self, id: &str, instance_id: Option<&str>) -> Result<&mut Member, ErrorCode> {
        match instance_id.map(|instance_id| self.holder(instance_id)) {
            Some(None) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            Some(Some(holder)) if holder != id => Err(ErrorCode::FENCED_INSTANCE_ID),
            _ => self.roll.members.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    fn current_member(&mut self, claim: Claim<'_>) -> Result<&mut Member, ErrorCode> {
        let current = claim.generation == self.roll.generation;
        let member = self.member(claim.member_id, claim.instance_id)?;
        if current { Ok(member) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    /// Tells whether it removed anybody.
    fn remove(&mut self, goes: impl Fn(&str, &Member) -> bool) -> bool {
        let before = self.roll.members.len();
        self.roll.members.retain(|id, member| {
            let goes = goes(id, member);
            if goes {
                member.refuse(ErrorCode::UNKNOWN_MEMBER_ID);
            }
            !goes
        });
        self.roll.members.len() < before
    }

    fn start_phase(&mut self, state: State, now: Millis) {
        let longest = self.roll.members.values().map(|member| member.rebalance_timeout).max();
        // A phase takes some time, so that one which starts itself again cannot hold the clock still.
        (self.state, self.phase_ends) = (state, Some(now + longest.unwrap_or(0).max(1)));
    }
}
