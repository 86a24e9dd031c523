//! Group offsets, plain and in transactions.

use fencepost_harness::unique;
use fencepost_protocol::messages::add_offsets_to_txn::AddOffsetsToTxnRequest;
use fencepost_protocol::messages::list_groups::ListGroupsRequest;
use fencepost_protocol::messages::offset_commit::*;
use fencepost_protocol::messages::offset_fetch::*;
use fencepost_protocol::messages::txn_offset_commit::*;

use super::{Probe, alone, conform};
use crate::requests::Writer;

pub(super) fn commit(
    group: &str,
    topic: &str,
    partition: i32,
    offset: i64,
    metadata: Option<String>,
) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().partition_index(partition).committed_offset(offset);
    let partitions = vec![partition.committed_leader_epoch(3).committed_metadata(metadata)];
    let topics = vec![OffsetCommitRequestTopic::default().name(topic).partitions(partitions)];
    OffsetCommitRequest::default().group_id(group).topics(topics)
}

fn in_transaction(writer: &Writer, group: &str, topic: &str, offset: i64) -> TxnOffsetCommitRequest {
    let partitions = vec![TxnOffsetCommitRequestPartition::default().committed_offset(offset)];
    TxnOffsetCommitRequest::default()
        .transactional_id(writer.name())
        .producer_id(writer.producer)
        .producer_epoch(writer.epoch)
        .group_id(group)
        .topics(vec![TxnOffsetCommitRequestTopic::default().name(topic).partitions(partitions)])
}

pub(super) struct Committer<'a> {
    pub(super) group: &'a str,
    pub(super) generation: i32,
    pub(super) member_id: &'a str,
    pub(super) instance_id: Option<String>,
}

impl Probe {
    /// Commits plainly in an old version and a new one, and in a transaction.
    pub(super) async fn commit_as(&mut self, by: Committer<'_>, topic: &str, partition: i32) {
        let Committer { group, generation, member_id, instance_id } = by;
        let plain = commit(group, topic, partition, 1, None).generation_id_or_member_epoch(generation);
        let plain = plain.member_id(member_id).group_instance_id(instance_id.clone());
        for version in [8, 9] {
            self.commit(&format!("in {generation}"), version, &plain).await;
        }
        let writer = self.lasting_writer().await;
        let mut request = in_transaction(&writer, group, topic, 1).generation_id_or_member_epoch(generation);
        request.topics[0].partitions[0].partition_index = partition;
        let response = self.wire.call(5, &request.member_id(member_id).group_instance_id(instance_id)).await;
        self.note(format!("commit in a transaction, in {generation}"), response.topics[0].partitions[0].error);
    }

    pub(super) async fn group_state(&mut self, group: &str) {
        let mut listed = self.wire.call(5, &ListGroupsRequest::default()).await.groups.into_iter();
        self.note("group", listed.find(|it| it.group_id == group).map(|it| it.group_id("")));
    }

    pub(super) async fn commit(&mut self, what: &str, version: i16, request: &OffsetCommitRequest) {
        let error = self.wire.call(version, request).await.topics[0].partitions[0].error;
        self.note(format!("v{version} commit, {what}"), error);
    }

    pub(super) async fn add_offsets(&mut self, writer: &Writer, group: &str) {
        let request = AddOffsetsToTxnRequest::default().transactional_id(writer.name()).group_id(group);
        let error = self.wire.call(3, &request.producer_id(writer.producer).producer_epoch(writer.epoch)).await.error;
        self.note("add offsets", error);
    }

    pub(super) async fn commit_in_transaction(&mut self, version: i16, by: &Writer, group: &str, topic: &str, at: i64) {
        let error = self.wire.call(version, &in_transaction(by, group, topic, at)).await.topics[0].partitions[0].error;
        self.note(format!("v{version} offset {at} at epoch {}", by.epoch), error);
    }

    /// Asks for two partitions and for all, with and without `require_stable`, in the old layout and the new.
    pub(super) async fn offsets(&mut self, group: &str, topic: &str) {
        for (stable, all) in [(false, false), (true, false), (true, true)] {
            let old = OffsetFetchRequestTopic::default().name(topic).partition_indexes(vec![0, 1]);
            let new = OffsetFetchRequestTopics::default().name(topic).partition_indexes(vec![0, 1]);
            let new = OffsetFetchRequestGroup::default().group_id(group).topics((!all).then(|| vec![new]));
            let request = OffsetFetchRequest::default().group_id(group).topics((!all).then(|| vec![old]));
            let request = request.groups(vec![new]).require_stable(stable);
            let old = self.wire.call(7, &request).await;
            let new = self.wire.call(9, &request).await.groups.remove(0);
            let what = format!("offsets, stable: {stable}, all: {all}");
            self.note(&what, (old.error, Vec::from_iter(old.topics.iter().map(|topic| &topic.partitions))));
            self.note(&what, (new.error, Vec::from_iter(new.topics.iter().map(|topic| &topic.partitions))));
        }
    }
}

conform! {
    async fn offsets_are_committed_and_fetched(probe) {
        let (topic, group) = (probe.topic(2, &[]).await, unique("group"));
        probe.offsets(&group, &topic).await;
        let plain = commit(&group, &topic, 0, 5, Some("note".into()));
        for version in [8, 9] {
            probe.commit("a member of no group", version, &plain.clone().generation_id_or_member_epoch(1)).await;
        }
        probe.commit("plain", 8, &plain).await;
        probe.offsets(&group, &topic).await;
        probe.commit("no member", 9, &plain.clone().generation_id_or_member_epoch(1).member_id("m")).await;
        probe.commit("a member id alone", 9, &plain.clone().member_id("m")).await;
        probe.commit("no such partition", 8, &commit(&group, &topic, 2, 5, None)).await;
        probe.commit("long metadata", 8, &commit(&group, &topic, 0, 6, Some("x".repeat(4097)))).await;
        probe.commit("backwards", 2, &commit(&group, &topic, 0, 1, None)).await;
        probe.offsets(&group, &topic).await;

        let mut by_id = commit(&group, &topic, 0, 9, None);
        by_id.topics[0].topic_id = probe.wire.metadata(&[&topic]).await.topics[0].topic_id;
        probe.commit("by topic id", 10, &by_id).await;
        probe.offsets(&group, &topic).await;

        for (states, types) in [(vec![], vec![]), (vec!["empty"], vec!["Classic"]), (vec!["Stable"], vec![])] {
            let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
            let request = ListGroupsRequest::default().states_filter(owned(&states)).types_filter(owned(&types));
            let listed = probe.wire.call(5, &request).await.groups.into_iter().find(|it| it.group_id == group);
            probe.note(format!("groups {states:?} {types:?}"), listed.map(|it| it.group_id("")));
        }
    }

    async fn v2_offsets_add_their_group_and_the_later_write_stands(probe) {
        let (topic, group, writer) = (probe.topic(2, &[]).await, unique("group"), probe.writer().await);
        probe.commit_in_transaction(5, &writer, &group, &topic, 5).await;
        probe.settle(&writer).await;
        probe.commit("while one is pending", 8, &commit(&group, &topic, 0, 2, None)).await;
        let next = probe.end(5, &writer, true).await;
        probe.offsets(&group, &topic).await;

        probe.step("late").commit_in_transaction(5, &writer, &group, &topic, 6).await;
        probe.step("no such topic").commit_in_transaction(5, &next, &group, &unique("none"), 6).await;
        probe.settle(&next).await;
        for group in [group.clone(), unique("group")] {
            let member = in_transaction(&next, &group, &topic, 6).generation_id_or_member_epoch(1).member_id("m");
            let error = probe.wire.call(5, &member).await.topics[0].partitions[0].error;
            probe.step("no member").note("commit", error);
        }
        probe.settle(&next).await;
        probe.step("twice").commit_in_transaction(5, &next, &group, &topic, 8).await;
        probe.commit_in_transaction(5, &next, &group, &topic, 7).await;
        probe.end(5, &next, true).await;
        probe.offsets(&group, &topic).await;
    }
}

#[fencepost_harness::test]
async fn v1_offsets_wait_for_the_marker() {
    alone(async |probe| {
        let (topic, group, writer) = (probe.topic(2, &[]).await, unique("group"), probe.writer().await);
        for version in [3, 4] {
            probe.step("not added").commit_in_transaction(version, &writer, &group, &topic, 1).await;
        }
        for (offset, commit) in [(5, true), (9, false)] {
            probe.step(format!("commit: {commit}")).add_offsets(&writer, &group).await;
            probe.commit_in_transaction(4, &writer, &group, &topic, offset).await;
            probe.offsets(&group, &topic).await;
            probe.end(4, &writer, commit).await;
            probe.offsets(&group, &topic).await;
        }
        let next = probe.step("fenced").init(&writer).await;
        for asker in [&writer, &next.stranger()] {
            probe.add_offsets(asker, &group).await;
            probe.commit_in_transaction(4, asker, &group, &topic, 11).await;
        }
    })
    .await;
}
