//! Reads and writes the offsets that a group has committed.

use std::collections::BTreeMap;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponse,
};
use fencepost_protocol::messages::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics, OffsetFetchResponse,
};

use super::leader::Target;
use super::offsets::{GroupOffset, Offsets};
use super::problem::Problem;
use crate::client::Client;
use crate::error::{Compose, Error, Result};
use crate::group::GroupMember;
use crate::routing::{Call, Coordinator, Route};

/// The last version of both APIs that names topics.
pub(super) const LAST_WITH_NAMES: i16 = 9;

impl Client {
    /// Every offset that a group has committed. A group that does not exist has none.
    ///
    /// While an open transaction holds offsets for the group, this waits for it to end, up to the client's timeout.
    pub async fn committed_offsets(&self, group: &str) -> Result<Offsets> {
        fetch(Call::new(self), &coordinator(group)?, None).await
    }
}

pub(super) fn coordinator(group: &str) -> Result<Coordinator> {
    if group.is_empty() { Err(Problem::EmptyGroup.into()) } else { Ok(Coordinator::of_group(group)) }
}

/// The group's stable offsets for these partitions of each topic, or for all.
pub(super) async fn fetch(
    call: Call<'_>,
    group: &Coordinator,
    wanted: Option<&BTreeMap<&str, Vec<i32>>>,
) -> Result<Offsets> {
    let code =
        |response: &_| gravest([group_error(response)].into_iter().chain(entries(response).map(|entry| entry.error)));
    Ok(offsets(&ask(call, group, wanted, code).await?))
}

/// The group's stable offset for each target, if it has one. A partition that a transaction holds fails alone.
pub(super) async fn look_up(
    client: &Client,
    group: Option<&Coordinator>,
    targets: &[Target],
) -> Vec<Result<Option<GroupOffset>>> {
    let Some(group) = group else { return vec![Ok(None); targets.len()] };
    let mut wanted = BTreeMap::<_, Vec<_>>::new();
    for target in targets {
        wanted.entry(target.topic.name()).or_default().push(target.partition);
    }
    let response = match ask(Call::new(client), group, Some(&wanted), group_error).await {
        Ok(response) => response,
        Err(error) => return vec![Err(error); targets.len()],
    };
    let codes: BTreeMap<_, _> = entries(&response).map(|entry| ((entry.topic, entry.partition), entry.error)).collect();
    let offsets = offsets(&response);
    let answer = |target: &Target| match codes.get(&(target.topic.name(), target.partition)) {
        None => Err(Problem::LeftOut.into()),
        Some(&ErrorCode::NONE) => Ok(offsets.get(target.topic.name(), target.partition).cloned()),
        Some(code) => Err(Error::refused(*code)),
    };
    targets.iter().map(answer).collect()
}

async fn ask(
    call: Call<'_>,
    group: &Coordinator,
    wanted: Option<&BTreeMap<&str, Vec<i32>>>,
    code: impl Fn(&OffsetFetchResponse) -> ErrorCode,
) -> Result<OffsetFetchResponse> {
    let old =
        |(name, all): (&&str, &Vec<_>)| OffsetFetchRequestTopic::default().name(*name).partition_indexes(all.clone());
    let new =
        |(name, all): (&&str, &Vec<_>)| OffsetFetchRequestTopics::default().name(*name).partition_indexes(all.clone());
    let one_group = OffsetFetchRequestGroup::default()
        .group_id(group.key())
        .topics(wanted.map(|topics| topics.iter().map(new).collect()));
    let request = OffsetFetchRequest::default()
        .group_id(group.key())
        .topics(wanted.map(|topics| topics.iter().map(old).collect()))
        .groups(vec![one_group])
        .require_stable(true);
    let response = call.versions(2..=LAST_WITH_NAMES).ask(Route::Coordinator(group), &request, code).await;
    response.map_err(|error| error.during(format!("fetch the offsets of group {:?}", group.key())))
}

/// One partition's answer, in either layout of the response.
struct Entry<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    epoch: i32,
    metadata: Option<&'a str>,
    error: ErrorCode,
}

fn entries(response: &OffsetFetchResponse) -> impl Iterator<Item = Entry<'_>> {
    macro_rules! entries {
        ($topics:expr) => {
            $topics.flat_map(|topic| {
                topic.partitions.iter().map(|found| Entry {
                    topic: &topic.name,
                    partition: found.partition_index,
                    offset: found.committed_offset,
                    epoch: found.committed_leader_epoch,
                    metadata: found.metadata.as_deref(),
                    error: found.error,
                })
            })
        };
    }
    entries!(response.topics.iter()).chain(entries!(response.groups.iter().flat_map(|group| &group.topics)))
}

fn offsets(response: &OffsetFetchResponse) -> Offsets {
    let mut offsets = Offsets::new();
    for Entry { topic, partition, offset, epoch, metadata, .. } in entries(response).filter(|entry| entry.offset >= 0) {
        offsets.insert(topic, partition, offset).set_leader_epoch(epoch).set_metadata(metadata.unwrap_or_default());
    }
    offsets
}

fn group_error(response: &OffsetFetchResponse) -> ErrorCode {
    gravest([response.error].into_iter().chain(response.groups.iter().map(|group| group.error)))
}

/// Commits as a member, or from outside the group. With `pass_missing`, a partition that does not exist is no error.
pub(super) async fn commit(
    call: &mut Call<'_>,
    group: &Coordinator,
    member: Option<&GroupMember>,
    offsets: &Offsets,
    pass_missing: bool,
) -> Result<()> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (topic, partition, offset) in offsets.iter() {
        let entry = OffsetCommitRequestPartition::default()
            .partition_index(partition)
            .committed_offset(offset.next_offset())
            .committed_leader_epoch(offset.leader_epoch().unwrap_or(-1))
            .committed_metadata(offset.metadata().unwrap_or_default().to_owned());
        topics.entry(topic).or_default().push(entry);
    }
    let topics = topics.into_iter().map(|(name, all)| OffsetCommitRequestTopic::default().name(name).partitions(all));
    let request = OffsetCommitRequest::default()
        .group_id(group.key())
        .generation_id_or_member_epoch(member.map_or(-1, GroupMember::generation))
        .member_id(member.map_or("", GroupMember::member_id))
        .group_instance_id(member.and_then(GroupMember::instance_id).map(str::to_owned))
        .topics(topics.collect());
    let code = |response: &OffsetCommitResponse| {
        let codes = response.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error);
        gravest(codes.filter(|code| !(pass_missing && *code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)))
    };
    call.ask(Route::Coordinator(group), &request, code).await.map(drop)
}

/// The first error that will not pass, or else the first that may.
fn gravest(codes: impl Iterator<Item = ErrorCode>) -> ErrorCode {
    codes.filter(|code| !code.is_ok()).min_by_key(|code| code.is_retriable()).unwrap_or(ErrorCode::NONE)
}
