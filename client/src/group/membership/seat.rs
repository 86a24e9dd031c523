//! What a member holds, under either protocol.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_protocol::Uuid;
use tokio::time::Instant;

use super::{Action, Catalog, Loss, Question};
use crate::group::{GroupMember, GroupSettings, Partitions};

/// The least time between requests that a refusal repeats at once.
const PACE: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct Seat {
    pub(super) group: String,
    pub(super) settings: GroupSettings,
    /// The subscription.
    pub(super) topics: Catalog,
    /// Each partition with the id of its topic. One that is being revoked is still here.
    pub(super) owned: BTreeMap<(String, i32), Uuid>,
    pub(super) handover: Handover,
    /// A session timeout after the last request that the coordinator accepted was sent.
    pub(super) lease: Instant,
    pub(super) beat_at: Instant,
    pub(super) not_before: Instant,
    pub(super) failed: bool,
    pub(super) actions: Vec<Action>,
}

/// What the user has yet to let go of.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Handover {
    None,
    Revoking(Partitions),
    Losing,
}

impl Seat {
    pub(super) fn new(group: String, settings: GroupSettings, topics: Catalog, now: Instant) -> Self {
        Self {
            group,
            settings,
            topics,
            owned: BTreeMap::new(),
            handover: Handover::None,
            lease: now,
            beat_at: now,
            not_before: now,
            failed: false,
            actions: Vec::new(),
        }
    }

    /// Whether it is in the group, or trying to be.
    pub(super) fn is_active(&self) -> bool {
        !self.failed && self.handover != Handover::Losing
    }

    pub(super) fn ask(&mut self, question: Question) {
        self.actions.push(Action::Ask(Box::new(question)));
    }

    /// Whether a request that a refusal may repeat can go now, in which case it counts as gone.
    pub(super) fn take_turn(&mut self, now: Instant) -> bool {
        let due = now >= self.not_before;
        if due {
            self.not_before = now + PACE;
        }
        due
    }

    pub(super) fn identify(&mut self, generation: i32, member_id: &str) {
        tracing::debug!(group = self.group, generation, member_id, "a member of the group");
        let instance_id = self.settings.instance_id.clone();
        let member = GroupMember::new(self.group.clone(), generation, member_id.to_owned(), instance_id);
        self.actions.push(Action::Identify(member));
    }

    /// Takes those of the partitions that it does not own yet.
    pub(super) fn assign(&mut self, mut partitions: BTreeMap<(String, i32), Uuid>) {
        partitions.retain(|partition, _| !self.owned.contains_key(partition));
        if !partitions.is_empty() {
            self.actions.push(Action::Assign(partitions.keys().cloned().collect()));
            self.owned.append(&mut partitions);
        }
    }

    /// Begins to give up the owned partitions that `keep` refuses, and tells whether there are any.
    pub(super) fn revoke(&mut self, keep: impl Fn(&(String, i32), Uuid) -> bool) -> bool {
        let leaving = self.owned.iter().filter(|(partition, id)| !keep(partition, **id));
        let leaving: Partitions = leaving.map(|(partition, _)| partition.clone()).collect();
        if leaving.is_empty() {
            return false;
        }
        self.actions.push(Action::Revoke(leaving.clone()));
        self.handover = Handover::Revoking(leaving);
        true
    }

    pub(super) fn lose(&mut self, cause: Option<Loss>) {
        self.owned.clear();
        self.handover = Handover::Losing;
        self.actions.extend([Action::Forget, Action::Lose(cause)]);
    }
}
