//! Who belongs to a group. All that offsets and listings need to know of members passes through here.

use fencepost_protocol::ErrorCode;

use super::classic::ClassicGroup;
use super::consumer::ConsumerGroup;
use crate::cluster::{Millis, PartitionKey};

/// A group changes its protocol only while it is empty.
#[derive(Clone)]
pub(crate) enum Membership {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

/// Who a request says that it is from.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    /// Or the member epoch. Negative for a consumer that assigns itself partitions.
    pub(crate) generation: i32,
    pub(crate) member_id: &'a str,
    pub(crate) instance_id: Option<&'a str>,
}

/// How offsets are committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Commit {
    Plain { version: i16 },
    Transactional,
}

/// A group as ListGroups gives it.
pub(crate) struct Summary<'a> {
    pub(crate) state: &'static str,
    pub(crate) group_type: &'static str,
    pub(crate) protocol_type: &'a str,
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(ClassicGroup::default())
    }
}

impl Claim<'_> {
    pub(super) fn is_anonymous(&self) -> bool {
        self.generation < 0 && self.member_id.is_empty() && self.instance_id.is_none()
    }
}

impl Membership {
    pub(crate) fn summary(&self) -> Summary<'_> {
        match self {
            Self::Classic(group) => group.summary(),
            Self::Consumer(group) => group.summary(),
        }
    }

    /// The group under the classic protocol, unless it has members under the other.
    pub(crate) fn make_classic(&mut self) -> Option<&mut ClassicGroup> {
        if matches!(self, Self::Consumer(group) if group.is_empty()) {
            *self = Self::default();
        }
        self.classic()
    }

    /// The group under the consumer protocol, unless it has members under the other.
    pub(crate) fn make_consumer(&mut self) -> Option<&mut ConsumerGroup> {
        if matches!(self, Self::Classic(group) if group.is_empty()) {
            *self = Self::Consumer(ConsumerGroup::default());
        }
        self.consumer()
    }

    pub(crate) fn classic(&mut self) -> Option<&mut ClassicGroup> {
        if let Self::Classic(group) = self { Some(group) } else { None }
    }

    pub(crate) fn consumer(&mut self) -> Option<&mut ConsumerGroup> {
        if let Self::Consumer(group) = self { Some(group) } else { None }
    }

    pub(crate) fn check_commit<'a>(
        &mut self,
        claim: Claim<'_>,
        commit: Commit,
        partitions: impl Iterator<Item = &'a PartitionKey>,
        now: Millis,
    ) -> Result<(), ErrorCode> {
        match self {
            Self::Classic(group) => group.check_commit(claim, commit, now),
            Self::Consumer(group) => group.check_commit(claim, commit, partitions),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(group) => group.is_empty(),
        }
    }

    pub(super) fn deadline(&self) -> Option<Millis> {
        match self {
            Self::Classic(group) => group.deadline(),
            Self::Consumer(group) => group.deadline(),
        }
    }

    /// Acts on every timeout that has run out.
    pub(super) fn attend(&mut self, now: Millis) {
        match self {
            Self::Classic(group) => group.attend(now),
            Self::Consumer(group) => group.attend(now),
        }
    }

    /// What a new coordinator makes of the group.
    pub(super) fn reload(&mut self, now: Millis) {
        match self {
            Self::Classic(group) => group.reload(now),
            Self::Consumer(group) => group.reload(now),
        }
    }

    /// What the members count for in the memory limit.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Classic(group) => group.size(),
            Self::Consumer(group) => group.size(),
        }
    }
}
