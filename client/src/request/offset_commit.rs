//! OffsetCommit: storing a group's offsets outside a transaction.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponse,
};

use super::reply::most_severe;
use super::{Call, Coordinator, Route, left_out};
use crate::consumer::Offsets;
use crate::error::{Compose, Error, Result};
use crate::group::GroupMember;

/// The last version that carries a retention, and the last that names topics.
const LAST_WITH_RETENTION: i16 = 4;
const LAST_WITH_NAMES: i16 = 9;

/// Offsets for [`offset_commit`], and the terms on which they are stored.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct OffsetCommit<'a> {
    offsets: &'a Offsets,
    member: Option<&'a GroupMember>,
    retention: Option<Duration>,
    skip_missing: bool,
}

impl<'a> OffsetCommit<'a> {
    /// Commits from outside the group, which the coordinator accepts only while the group has no members.
    pub fn new(offsets: &'a Offsets) -> Self {
        Self { offsets, member: None, retention: None, skip_missing: false }
    }

    /// Commits as this member.
    pub fn member(self, member: Option<&'a GroupMember>) -> Self {
        Self { member, ..self }
    }

    /// Keeps the offsets this long, whatever `offsets.retention.minutes` says. Only versions 2 to 4 can ask for that,
    /// and they store no leader epoch.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// Whether a partition that does not exist is passed over, and not an error.
    pub fn skip_missing(self, skip_missing: bool) -> Self {
        Self { skip_missing, ..self }
    }

    fn request(&self, group: &str) -> OffsetCommitRequest {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for (topic, partition, offset) in self.offsets.iter() {
            let entry = OffsetCommitRequestPartition::default()
                .partition_index(partition)
                .committed_offset(offset.next_offset())
                .committed_leader_epoch(offset.leader_epoch().unwrap_or(-1))
                .committed_metadata(offset.metadata().unwrap_or_default().to_owned());
            topics.entry(topic).or_default().push(entry);
        }
        let topic = |(name, all)| OffsetCommitRequestTopic::default().name(name).partitions(all);
        // The broker adds the retention to its clock, so half of the range is left for that.
        let retention_ms = self.retention.map_or(-1, |kept| kept.as_millis().min(i64::MAX as u128 / 2) as i64);
        OffsetCommitRequest::default()
            .group_id(group)
            .generation_id_or_member_epoch(self.member.map_or(-1, GroupMember::generation))
            .member_id(self.member.map_or("", GroupMember::member_id))
            .group_instance_id(self.member.and_then(GroupMember::instance_id).map(str::to_owned))
            .retention_time_ms(retention_ms)
            .topics(topics.into_iter().map(topic).collect())
    }

    fn read(&self, response: OffsetCommitResponse) -> Result<()> {
        let codes = response.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error);
        let is_complete = codes.clone().count() >= self.offsets.iter().count();
        let is_skipped = |code: &ErrorCode| self.skip_missing && *code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        match most_severe(codes.filter(|code| !code.is_ok() && !is_skipped(code)).map(Error::refused)) {
            Some(refusal) => Err(refusal),
            None if is_complete => Ok(()),
            None => Err(left_out()),
        }
    }
}

/// Stores the offsets in the group. After an error, those of some partitions may be stored and others not.
pub async fn offset_commit(call: &mut Call<'_>, group: &Coordinator, commit: &OffsetCommit<'_>) -> Result<()> {
    call.versions = if commit.retention.is_some() { 2..=LAST_WITH_RETENTION } else { 2..=LAST_WITH_NAMES };
    call.ask_for(Route::Coordinator(group), &commit.request(group.key()), |response| commit.read(response)).await
}
