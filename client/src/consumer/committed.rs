//! Reads and writes the offsets that a group has committed, without being a member of it.

use std::collections::BTreeMap;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponse,
};
use fencepost_protocol::messages::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics, OffsetFetchResponse,
};

use super::offsets::Offsets;
use super::problem::Problem;
use crate::client::Client;
use crate::error::{Compose, Error, Result};
use crate::routing::{Call, Coordinator, Route};

/// The last version of both APIs that names topics.
const LAST_WITH_NAMES: i16 = 9;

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
    let response = call
        .versions(2..=LAST_WITH_NAMES)
        .ask(Route::Coordinator(group), &request, fetch_error)
        .await
        .map_err(|error| error.during(format!("fetch the offsets of group {:?}", group.key())))?;

    let mut offsets = Offsets::new();
    let mut add = |topic: &str, partition, offset: i64, epoch, metadata: Option<String>| {
        if offset >= 0 {
            offsets.insert(topic, partition, offset).set_leader_epoch(epoch).set_metadata(metadata.unwrap_or_default());
        }
    };
    for topic in response.topics {
        for found in topic.partitions {
            add(
                &topic.name,
                found.partition_index,
                found.committed_offset,
                found.committed_leader_epoch,
                found.metadata,
            );
        }
    }
    for topic in response.groups.into_iter().flat_map(|group| group.topics) {
        for found in topic.partitions {
            add(
                &topic.name,
                found.partition_index,
                found.committed_offset,
                found.committed_leader_epoch,
                found.metadata,
            );
        }
    }
    Ok(offsets)
}

fn fetch_error(response: &OffsetFetchResponse) -> ErrorCode {
    let old = response.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error);
    let topics = response.groups.iter().flat_map(|group| &group.topics);
    let new = topics.flat_map(|topic| &topic.partitions).map(|partition| partition.error);
    gravest([response.error].into_iter().chain(response.groups.iter().map(|group| group.error)).chain(old).chain(new))
}

pub(super) async fn commit(call: Call<'_>, group: &Coordinator, offsets: &Offsets) -> Result<()> {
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
    let request = OffsetCommitRequest::default().group_id(group.key()).topics(topics.collect());
    let code = |response: &OffsetCommitResponse| {
        gravest(response.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error))
    };
    match call.versions(0..=LAST_WITH_NAMES).changes().ask(Route::Coordinator(group), &request, code).await {
        Ok(_) => Ok(()),
        Err(error) if error.code() == Some(ErrorCode::UNKNOWN_MEMBER_ID) => {
            Err(Error::from(Problem::GroupInUse).classed(error.class()).because(error))
        }
        Err(error) => Err(error),
    }
}

/// The first error that will not pass, or else the first that may.
fn gravest(codes: impl Iterator<Item = ErrorCode>) -> ErrorCode {
    codes.filter(|code| !code.is_ok()).min_by_key(|code| code.is_retriable()).unwrap_or(ErrorCode::NONE)
}
