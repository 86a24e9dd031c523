//! TxnOffsetCommit: making a group's offsets part of a transaction.

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic, TxnOffsetCommitResponse,
};

use crate::consumer::Offsets;
use crate::group::GroupMember;
use crate::producer::Identity;

/// The request that stores offsets until the transaction's marker decides them. It names the `member`, if there is one,
/// so that the coordinator refuses a zombie's.
pub fn txn_offset_commit_request(
    id: &str,
    writer: Identity,
    group: &str,
    member: Option<&GroupMember>,
    offsets: &Offsets,
) -> TxnOffsetCommitRequest {
    TxnOffsetCommitRequest::default()
        .transactional_id(id)
        .group_id(group)
        .producer_id(writer.id)
        .producer_epoch(writer.epoch)
        .generation_id_or_member_epoch(member.map_or(-1, GroupMember::generation))
        .member_id(member.map_or("", GroupMember::member_id))
        .group_instance_id(member.and_then(GroupMember::instance_id).map(str::to_owned))
        .topics(offsets_by_topic(offsets))
}

/// The topic, the partition and the error code of each entry of the reply.
pub fn committed_partitions(
    response: &TxnOffsetCommitResponse,
) -> impl Iterator<Item = (&str, i32, ErrorCode)> + Clone {
    response
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|answer| (&*topic.name, answer.partition_index, answer.error)))
}

fn offsets_by_topic(offsets: &Offsets) -> Vec<TxnOffsetCommitRequestTopic> {
    let mut topics = Vec::<TxnOffsetCommitRequestTopic>::new();
    for (name, partition, offset) in offsets.iter() {
        let entry = TxnOffsetCommitRequestPartition::default()
            .partition_index(partition)
            .committed_offset(offset.next_offset())
            .committed_leader_epoch(offset.leader_epoch().unwrap_or(-1))
            .committed_metadata(offset.metadata().unwrap_or_default().to_owned());
        match topics.last_mut().filter(|topic| topic.name == name) {
            Some(topic) => topic.partitions.push(entry),
            None => topics.push(TxnOffsetCommitRequestTopic::default().name(name).partitions(vec![entry])),
        }
    }
    topics
}
