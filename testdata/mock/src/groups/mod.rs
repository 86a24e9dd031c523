//! The group coordinator: members, committed offsets, and those that wait for a transaction's marker.

mod classic;
mod consumer;
mod membership;
mod record;

use std::collections::{BTreeMap, BTreeSet};

use fencepost_protocol::ErrorCode;

pub(crate) use self::classic::{ClassicGroup, Reply, refused_join, refused_sync};
pub(crate) use self::consumer::{ASSIGNORS, AWAY, JOINING, Scene};
pub(crate) use self::membership::{Claim, Commit, Membership};
pub(crate) use self::record::offsets_batch;
use crate::cluster::{Budget, Millis, PartitionKey};

#[derive(Clone, Default)]
pub(crate) struct Groups {
    by_id: BTreeMap<String, Group>,
    /// By producer id and partition of the offsets topic, which is what a marker names.
    pending: BTreeMap<(i64, i32), BTreeMap<(String, PartitionKey), Written>>,
    writes: u64,
    /// Each group's next timeout.
    deadlines: BTreeSet<(Millis, String)>,
}

#[derive(Clone, Default)]
struct Group {
    membership: Membership,
    offsets: BTreeMap<PartitionKey, Written>,
    /// When it was last seen with a member.
    occupied_at: Millis,
}

#[derive(Clone)]
pub(crate) struct Committed {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: String,
    pub(crate) committed_at: Millis,
    /// Set by OffsetCommit v2 to v4, in place of the broker's retention.
    pub(crate) expires_at: Option<Millis>,
}

#[derive(Clone)]
struct Written {
    committed: Committed,
    /// Of two offsets the one that was written later stands, whichever was committed later.
    order: u64,
    cost: usize,
}

impl Groups {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Membership)> {
        self.by_id.iter().map(|(id, group)| (id.as_str(), &group.membership))
    }

    pub(crate) fn exists(&self, group: &str) -> bool {
        self.by_id.contains_key(group)
    }

    pub(crate) fn create(&mut self, group: &str, budget: &mut Budget) {
        if !self.exists(group) {
            budget.charge(group.len() + Budget::ENTRY);
            self.by_id.insert(group.into(), Group::default());
        }
    }

    /// Every change of members comes this way, which keeps their deadline and their cost up to date.
    pub(crate) fn change<T>(
        &mut self,
        group: &str,
        budget: &mut Budget,
        change: impl FnOnce(&mut Membership) -> T,
    ) -> Option<T> {
        let membership = &mut self.by_id.get_mut(group)?.membership;
        if let Some(due) = membership.deadline() {
            self.deadlines.remove(&(due, group.into()));
        }
        budget.refund(membership.size());
        let outcome = change(membership);
        budget.charge(membership.size());
        self.deadlines.extend(membership.deadline().map(|due| (due, group.into())));
        Some(outcome)
    }

    pub(crate) fn next_deadline(&self) -> Option<Millis> {
        self.deadlines.first().map(|(due, _)| *due)
    }

    /// Acts on each timeout up to `now`, at its own moment. Tells whether there was any.
    pub(crate) fn advance(&mut self, now: Millis, budget: &mut Budget) -> bool {
        let mut acted = false;
        while let Some((due, group)) = self.deadlines.first().filter(|(due, _)| *due <= now).cloned() {
            self.change(&group, budget, |membership| membership.attend(due));
            acted = true;
        }
        acted
    }

    pub(crate) fn reload(&mut self, group: &str, now: Millis, budget: &mut Budget) {
        self.change(group, budget, |membership| membership.reload(now));
    }

    pub(crate) fn check_reader(&self, group: &str, member_id: Option<&str>, epoch: i32) -> Result<(), ErrorCode> {
        match self.by_id.get(group).map(|group| &group.membership) {
            Some(Membership::Consumer(group)) => group.check_reader(member_id, epoch),
            _ => Ok(()),
        }
    }

    pub(crate) fn committed(&self, group: &str, key: &PartitionKey) -> Option<&Committed> {
        self.by_id.get(group)?.offsets.get(key).map(|written| &written.committed)
    }

    pub(crate) fn partitions(&self, group: &str) -> impl Iterator<Item = &PartitionKey> {
        self.by_id.get(group).into_iter().flat_map(|group| group.offsets.keys())
    }

    pub(crate) fn is_pending(&self, group: &str, key: &PartitionKey) -> bool {
        let key = (group.to_owned(), key.clone());
        self.pending.values().any(|offsets| offsets.contains_key(&key))
    }

    /// A plain commit that replaces offsets by ones of the same size needs no room.
    pub(crate) fn check_room(
        &self,
        group: &str,
        offsets: &[(PartitionKey, Committed)],
        staged: bool,
        budget: &Budget,
    ) -> Result<(), ErrorCode> {
        let growth = offsets.iter().map(|(key, new)| match self.committed(group, key) {
            Some(old) if !staged => new.metadata.len().saturating_sub(old.metadata.len()),
            _ => 2 * cost(group, key, new),
        });
        Ok(budget.check(growth.sum())?)
    }

    pub(crate) fn commit(&mut self, group: &str, offsets: Vec<(PartitionKey, Committed)>, budget: &mut Budget) {
        for (key, committed) in offsets {
            let written = self.write(group, &key, committed, budget);
            self.store(group, key, written, budget);
        }
    }

    pub(crate) fn stage(
        &mut self,
        group: &str,
        marker: (i64, i32),
        offsets: Vec<(PartitionKey, Committed)>,
        budget: &mut Budget,
    ) {
        for (key, committed) in offsets {
            let written = self.write(group, &key, committed, budget);
            let replaced = self.pending.entry(marker).or_default().insert((group.into(), key), written);
            budget.refund(replaced.map_or(0, |old| old.cost));
        }
    }

    pub(crate) fn resolve(&mut self, producer_id: i64, shard: i32, committed: bool, budget: &mut Budget) {
        for ((group, key), written) in self.pending.remove(&(producer_id, shard)).unwrap_or_default() {
            if committed { self.store(&group, key, written, budget) } else { budget.refund(written.cost) }
        }
    }

    /// Drops the offsets of groups without members that have outlived their own retention, or else `retention`. One that
    /// a transaction is about to replace is kept. A group that is left with nothing goes too.
    pub(crate) fn expire_offsets(&mut self, now: Millis, retention: Millis, budget: &mut Budget) {
        for (id, group) in &mut self.by_id {
            if !group.membership.is_empty() {
                group.occupied_at = now;
                continue;
            }
            group.offsets.retain(|key, Written { committed, cost, .. }| {
                let by_default = committed.committed_at.max(group.occupied_at) + retention;
                let pending_key = (id.clone(), key.clone());
                let is_pending = self.pending.values().any(|offsets| offsets.contains_key(&pending_key));
                let kept = is_pending || now < committed.expires_at.unwrap_or(by_default);
                budget.refund(if kept { 0 } else { *cost });
                kept
            });
        }
        self.by_id.retain(|id, group| {
            let has_pending = self.pending.values().flat_map(BTreeMap::keys).any(|(pending, _)| pending == id);
            let has_members = !group.membership.is_empty() || group.membership.deadline().is_some();
            let kept = has_members || has_pending || !group.offsets.is_empty();
            budget.refund(if kept { 0 } else { id.len() + Budget::ENTRY + group.membership.size() });
            kept
        });
    }

    pub(crate) fn forget_topic(&mut self, topic: &str, budget: &mut Budget) {
        let mut keep = |key: &PartitionKey, written: &Written| {
            budget.refund(if key.0 == topic { written.cost } else { 0 });
            key.0 != topic
        };
        self.by_id.values_mut().for_each(|group| group.offsets.retain(|key, written| keep(key, written)));
        self.pending.values_mut().for_each(|offsets| offsets.retain(|(_, key), written| keep(key, written)));
    }

    fn write(&mut self, group: &str, key: &PartitionKey, committed: Committed, budget: &mut Budget) -> Written {
        self.create(group, budget);
        self.writes += 1;
        let cost = cost(group, key, &committed);
        budget.charge(cost);
        Written { committed, order: self.writes, cost }
    }

    fn store(&mut self, group: &str, key: PartitionKey, written: Written, budget: &mut Budget) {
        let Some(Group { offsets, .. }) = self.by_id.get_mut(group) else { return };
        let outdated = offsets.get(&key).is_some_and(|standing| standing.order > written.order);
        let dropped = if outdated { Some(written) } else { offsets.insert(key, written) };
        budget.refund(dropped.map_or(0, |dropped| dropped.cost));
    }
}

fn cost(group: &str, key: &PartitionKey, committed: &Committed) -> usize {
    group.len() + key.0.len() + committed.metadata.len() + Budget::ENTRY
}
