//! The way from a request to a group's members.

use std::collections::BTreeMap;

use fencepost_protocol::ErrorCode;

use super::{Cluster, Coordinated, GROUP_WRITE_TIMEOUT, PartitionKey, Topic, scramble};
use crate::groups::{Claim, Commit, Committed, Membership};

impl Cluster {
    /// Checks that `node` coordinates a group of this name.
    pub(crate) fn check_group(&self, group: &str, node: i32) -> Result<(), ErrorCode> {
        if group.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        self.check_coordinator(Coordinated::Group, group, node)
    }

    /// Creates the group if need be, and checks that there is room for a member of this size.
    pub(crate) fn open_group(&mut self, group: &str, bytes: usize) -> Result<(), ErrorCode> {
        self.check_replicated(GROUP_WRITE_TIMEOUT)?;
        self.budget.check(group.len() + bytes)?;
        self.groups.create(group, &mut self.budget);
        Ok(())
    }

    /// Gives `None` if there is no such group.
    pub(crate) fn with_members<T>(
        &mut self,
        group: &str,
        change: impl FnOnce(&mut Membership, &BTreeMap<String, Topic>) -> Option<T>,
    ) -> Option<T> {
        self.groups.change(group, &mut self.budget, |membership| change(membership, &self.topics))?
    }

    pub(crate) fn new_member_id(&mut self) -> String {
        self.members_named += 1;
        scramble(u128::from_be_bytes(*self.id.as_bytes()) ^ u128::from(self.members_named) << 64).to_string()
    }

    pub(crate) fn check_committer(
        &mut self,
        group: &str,
        claim: Claim<'_>,
        commit: Commit,
        offsets: &[(PartitionKey, Committed)],
    ) -> Result<(), ErrorCode> {
        let (partitions, now) = (offsets.iter().map(|(key, _)| key), self.now);
        let checked = self.with_members(group, |members, _| Some(members.check_commit(claim, commit, partitions, now)));
        checked.unwrap_or(match commit {
            _ if claim.generation < 0 => Ok(()),
            Commit::Plain { version: 9.. } => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            _ => Err(ErrorCode::ILLEGAL_GENERATION),
        })
    }

    /// The groups of a partition of the offsets topic have a new coordinator.
    pub(super) fn reload_groups(&mut self, shard: i32) {
        let moved = self.groups.iter().filter(|(id, _)| self.shard(id) == shard);
        for id in Vec::from_iter(moved.map(|(id, _)| id.to_owned())) {
            self.groups.reload(&id, self.now, &mut self.budget);
        }
    }
}
