//! One member's way from what it holds to its target.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;

use super::{AWAY, JOINING, PartitionId, Scene};
use crate::cluster::{Budget, Millis};

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Member {
    pub(super) instance_id: Option<String>,
    pub(super) topics: BTreeSet<String>,
    pub(super) assignor: Option<String>,
    pub(super) epoch: i32,
    pub(super) target: BTreeSet<PartitionId>,
    /// Each with the epoch at which the member got it.
    pub(super) assigned: BTreeMap<PartitionId, i32>,
    /// Those that it has been told to give up.
    revoking: BTreeMap<PartitionId, i32>,
    previous_epoch: i32,
    session_timeout: Millis,
    rebalance_timeout: Millis,
    heard_at: Millis,
    revoking_since: Millis,
}

impl Member {
    /// The epoch before the present one will do for a member that may have missed an answer.
    pub(super) fn check_epoch(&self, epoch: i32, owned: Option<&BTreeSet<PartitionId>>) -> Result<(), ErrorCode> {
        let owns_no_more = owned.is_some_and(|owned| owned.iter().all(|it| self.assigned.contains_key(it)));
        let missed = epoch < self.epoch && epoch == self.previous_epoch && owns_no_more;
        if epoch == self.epoch || epoch == JOINING || missed { Ok(()) } else { Err(ErrorCode::FENCED_MEMBER_EPOCH) }
    }

    /// Takes the fields that a heartbeat has, and tells whether they call for a new assignment.
    pub(super) fn update(&mut self, request: &ConsumerGroupHeartbeatRequest, scene: &Scene<'_>) -> bool {
        (self.heard_at, self.session_timeout) = (scene.now, scene.session_timeout);
        if request.rebalance_timeout_ms != -1 {
            self.rebalance_timeout = request.rebalance_timeout_ms.into();
        }
        self.assignor = request.server_assignor.clone().or(self.assignor.take());
        let topics = request.subscribed_topic_names.as_ref().map(|names| names.iter().cloned().collect());
        topics.is_some_and(|topics| std::mem::replace(&mut self.topics, topics) != self.topics)
    }

    /// Takes the next step, and tells whether the assigned partitions have changed.
    pub(super) fn reconcile(
        &mut self,
        group_epoch: i32,
        owned: Option<&BTreeSet<PartitionId>>,
        held_by_others: &BTreeSet<PartitionId>,
        now: Millis,
    ) -> bool {
        let may_own = |partition: &PartitionId| owned.is_none_or(|owned| owned.contains(partition));
        if self.revoking.keys().any(may_own) || self.is_settled(group_epoch) {
            return false;
        }
        let before = std::mem::take(&mut self.assigned);
        (self.assigned, self.revoking) = before.iter().partition(|(partition, _)| self.target.contains(partition));
        if self.revoking.keys().any(may_own) {
            (self.previous_epoch, self.revoking_since) = (self.epoch, now);
            return true;
        }
        self.revoking.clear();
        self.previous_epoch = std::mem::replace(&mut self.epoch, group_epoch);
        for partition in self.target.difference(held_by_others) {
            self.assigned.entry(*partition).or_insert(group_epoch);
        }
        self.assigned != before
    }

    /// Keeps the partitions for the static member's next life, which may commit them under any epoch.
    pub(super) fn step_out(&mut self) {
        self.epoch = AWAY;
        self.revoking.clear();
        self.assigned.values_mut().for_each(|since| *since = JOINING);
    }

    pub(super) fn is_settled(&self, group_epoch: i32) -> bool {
        self.epoch == group_epoch && self.revoking.is_empty() && self.assigned.keys().eq(&self.target)
    }

    pub(super) fn held(&self) -> impl Iterator<Item = PartitionId> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub(super) fn held_since(&self, partition: PartitionId) -> Option<i32> {
        self.assigned.get(&partition).or(self.revoking.get(&partition)).copied()
    }

    /// When it is removed, for silence or for keeping what it was told to give up.
    pub(super) fn deadline(&self) -> Millis {
        let revoked_by =
            if self.revoking.is_empty() { Millis::MAX } else { self.revoking_since + self.rebalance_timeout };
        revoked_by.min(self.heard_at + self.session_timeout)
    }

    pub(super) fn restart_timers(&mut self, now: Millis) {
        (self.heard_at, self.revoking_since) = (now, now);
    }

    pub(super) fn size(&self) -> usize {
        self.topics.iter().chain(&self.instance_id).map(|name| name.len() + Budget::ENTRY).sum::<usize>()
            + Budget::ENTRY
    }
}
