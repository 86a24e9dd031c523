//! A group under the consumer protocol (KIP-848).
//!
//! Each change of members, subscriptions or topics starts a group epoch, with a target for every member. A member
//! reaches that epoch once it has given up what its target lacks, and gets each partition once nobody else holds it.

mod assignor;
mod member;

use std::collections::{BTreeMap, BTreeSet};

use fencepost_protocol::messages::consumer_group_heartbeat::*;
use fencepost_protocol::{ErrorCode, Uuid};

pub(crate) use self::assignor::ASSIGNORS;
use self::member::Member;
use super::membership::{Claim, Commit, Summary};
use crate::cluster::{Millis, PartitionKey, Topic};

pub(crate) const JOINING: i32 = 0;
/// The epoch of a static member that has left and means to come back.
pub(crate) const AWAY: i32 = -2;

/// A topic's id and a partition's index.
type PartitionId = (Uuid, i32);

/// The id and the number of partitions of each topic that somebody subscribes to.
type Shapes = BTreeMap<String, (Uuid, i32)>;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ConsumerGroup {
    epoch: i32,
    /// Kafka works out an epoch's targets at the first heartbeat in it.
    assigned_epoch: i32,
    members: BTreeMap<String, Member>,
    shapes: Shapes,
}

/// What a heartbeat meets.
pub(crate) struct Scene<'a> {
    pub(crate) topics: &'a BTreeMap<String, Topic>,
    pub(crate) session_timeout: Millis,
    pub(crate) now: Millis,
}

impl Default for ConsumerGroup {
    fn default() -> Self {
        Self { epoch: 1, assigned_epoch: 1, members: BTreeMap::new(), shapes: Shapes::new() }
    }
}

impl ConsumerGroup {
    pub(crate) fn heartbeat(
        &mut self,
        id: &str,
        request: &ConsumerGroupHeartbeatRequest,
        scene: &Scene<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, ErrorCode> {
        let response = ConsumerGroupHeartbeatResponse::default().member_id(id.to_owned());
        let is_new = request.member_epoch == JOINING && self.admit(id, request.instance_id.as_deref())?;
        let member = self.member(id, request.instance_id.as_deref())?;
        if request.member_epoch < JOINING {
            if request.member_epoch == AWAY {
                member.step_out();
            } else {
                self.members.remove(id);
                self.start_epoch();
            }
            return Ok(response.member_epoch(request.member_epoch));
        }
        let owned = request.topic_partitions.as_deref().map(flatten);
        member.check_epoch(request.member_epoch, owned.as_ref())?;
        let changed = member.update(request, scene);
        if self.survey(scene.topics) || changed || is_new {
            self.start_epoch();
        }
        self.assigned_epoch = self.epoch;

        let others = self.members.iter().filter(|(other, _)| *other != id);
        let (held, epoch) = (others.flat_map(|(_, member)| member.held()).collect(), self.epoch);
        let member = self.member(id, None)?;
        let moved = member.reconcile(epoch, owned.as_ref(), &held, scene.now);
        let is_full = request.rebalance_timeout_ms != -1 && request.subscribed_topic_names.is_some() && owned.is_some();
        let assignment = (moved || is_full).then(|| by_topic(member.assigned.keys()));
        Ok(response.member_epoch(member.epoch).assignment(assignment))
    }

    /// Whether a heartbeat would change more than the timers, so that Kafka answers it only after a write to its log.
    pub(crate) fn needs_write(&self, id: &str, request: &ConsumerGroupHeartbeatRequest, scene: &Scene<'_>) -> bool {
        let (mut before, mut after) = (self.clone(), self.clone());
        let is_accepted = after.heartbeat(id, request, scene).is_ok();
        before.reload(scene.now);
        after.reload(scene.now);
        is_accepted && before != after
    }

    /// An older epoch will do for partitions that the member has held ever since.
    pub(in crate::groups) fn check_commit<'a>(
        &self,
        claim: Claim<'_>,
        commit: Commit,
        mut partitions: impl Iterator<Item = &'a PartitionKey>,
    ) -> Result<(), ErrorCode> {
        if (claim.generation < 0 && self.is_empty()) || (claim.is_anonymous() && commit == Commit::Transactional) {
            return Ok(());
        }
        let member = self.members.get(claim.member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        let kept = |(topic, index): &PartitionKey| {
            let since = self.shapes.get(topic).and_then(|(id, _)| member.held_since((*id, *index)));
            since.is_some_and(|since| since <= claim.generation)
        };
        match commit {
            Commit::Plain { version: ..9 } => Err(ErrorCode::UNSUPPORTED_VERSION),
            _ if claim.generation == member.epoch => Ok(()),
            _ if claim.generation < member.epoch && partitions.all(kept) => Ok(()),
            Commit::Plain { .. } => Err(ErrorCode::STALE_MEMBER_EPOCH),
            Commit::Transactional => Err(ErrorCode::ILLEGAL_GENERATION),
        }
    }

    /// Anybody may read the offsets, but one who claims to be a member must be right.
    pub(in crate::groups) fn check_reader(&self, member_id: Option<&str>, epoch: i32) -> Result<(), ErrorCode> {
        if member_id.is_none() && epoch < 0 {
            return Ok(());
        }
        let member = member_id.and_then(|id| self.members.get(id)).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if member.epoch == epoch { Ok(()) } else { Err(ErrorCode::STALE_MEMBER_EPOCH) }
    }

    pub(in crate::groups) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(in crate::groups) fn summary(&self) -> Summary<'_> {
        let settled = self.members.values().all(|member| member.is_settled(self.epoch));
        let state = match settled {
            _ if self.is_empty() => "Empty",
            _ if self.assigned_epoch < self.epoch => "Assigning",
            true => "Stable",
            false => "Reconciling",
        };
        Summary { state, group_type: "consumer", protocol_type: "consumer" }
    }

    pub(in crate::groups) fn deadline(&self) -> Option<Millis> {
        self.members.values().map(Member::deadline).min()
    }

    pub(in crate::groups) fn attend(&mut self, now: Millis) {
        let before = self.members.len();
        self.members.retain(|_, member| member.deadline() > now);
        if self.members.len() < before {
            self.start_epoch();
        }
    }

    /// Everything but the timers is in Kafka's log.
    pub(in crate::groups) fn reload(&mut self, now: Millis) {
        self.members.values_mut().for_each(|member| member.restart_timers(now));
    }

    pub(in crate::groups) fn size(&self) -> usize {
        self.members.iter().map(|(id, member)| id.len() + member.size()).sum()
    }

    /// Gives one who joins a place, and tells whether it is a new one.
    fn admit(&mut self, id: &str, instance_id: Option<&str>) -> Result<bool, ErrorCode> {
        let Some((old_id, old)) = instance_id.and_then(|it| self.holder(it)) else {
            let is_new = !self.members.contains_key(id);
            self.members.entry(id.into()).or_default().instance_id = instance_id.map(str::to_owned);
            return Ok(is_new);
        };
        // Kafka refuses even the holder itself, when it has missed the answer to its join.
        if old.epoch != AWAY {
            return Err(ErrorCode::UNRELEASED_INSTANCE_ID);
        }
        let mut member = self.members.remove(&old_id.clone()).unwrap_or_default();
        member.epoch = JOINING;
        self.members.insert(id.into(), member);
        Ok(false)
    }

    fn holder(&self, instance_id: &str) -> Option<(&String, &Member)> {
        self.members.iter().find(|(_, member)| member.instance_id.as_deref() == Some(instance_id))
    }

    fn member(&mut self, id: &str, instance_id: Option<&str>) -> Result<&mut Member, ErrorCode> {
        match instance_id.map(|instance_id| self.holder(instance_id)) {
            Some(None) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            Some(Some((holder, _))) if holder != id => Err(ErrorCode::FENCED_INSTANCE_ID),
            _ => self.members.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    /// Looks at the subscribed topics, and tells whether one has come, grown or gone.
    fn survey(&mut self, topics: &BTreeMap<String, Topic>) -> bool {
        let names = self.members.values().flat_map(|member| &member.topics);
        let found = names.filter_map(|name| topics.get_key_value(name));
        let shapes = found.map(|(name, topic)| (name.clone(), (topic.id, topic.partitions.len() as i32))).collect();
        std::mem::replace(&mut self.shapes, shapes) != self.shapes
    }

    fn start_epoch(&mut self) {
        self.epoch += 1;
        assignor::assign(&mut Vec::from_iter(self.members.values_mut()), &self.shapes);
    }
}

fn flatten(topics: &[TopicPartitions]) -> BTreeSet<PartitionId> {
    topics.iter().flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index))).collect()
}

fn by_topic<'a>(sorted: impl Iterator<Item = &'a PartitionId>) -> Assignment {
    let all = Vec::from_iter(sorted);
    let topics = all.chunk_by(|a, b| a.0 == b.0).map(|same| {
        TopicPartitions::default().topic_id(same[0].0).partitions(same.iter().map(|(_, index)| *index).collect())
    });
    Assignment::default().topic_partitions(topics.collect())
}
