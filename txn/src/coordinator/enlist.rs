//! Making partitions and a group's offsets part of the open transaction.

use fencepost_client::seam::{Call, Compose, Coordinator, Identity, PartitionKey, Route, lock};
use fencepost_client::{Error, GroupMember, Offsets, Result};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::add_offsets_to_txn::AddOffsetsToTxnRequest;
use fencepost_protocol::messages::add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnTopic};
use fencepost_protocol::messages::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use tokio::time::Instant;

use super::{Described, Line, fencing};
use crate::Protocol;

/// The first TxnOffsetCommit version whose broker checks that the offsets belong to an open transaction.
const VERIFYING: i16 = 4;

/// Something that the coordinator has added to a transaction.
#[derive(Clone, Debug)]
pub(super) enum Enlisted {
    Partition(PartitionKey),
    Group(String),
}

/// What came of sending a group's offsets.
pub(crate) struct OffsetsSent {
    pub(crate) result: Result<()>,
    /// Whether an attempt may still arrive.
    pub(crate) unanswered: bool,
    /// Whether such an attempt went to a broker that would take it even after the transaction has ended.
    pub(crate) unverified: bool,
}

impl Line {
    /// Adds partitions, given in order, under v1. Tells whether an attempt went unanswered.
    pub(crate) async fn add_partitions(
        &self,
        identity: Identity,
        keys: &[PartitionKey],
        deadline: Instant,
    ) -> Result<bool> {
        let topics = keys.chunk_by(|a, b| a.0 == b.0).map(|keys| {
            AddPartitionsToTxnTopic::default()
                .name(&*keys[0].0)
                .partitions(keys.iter().map(|key| key.1).collect::<Vec<_>>())
        });
        let request = AddPartitionsToTxnRequest::default()
            .v3_and_below_transactional_id(self.id())
            .v3_and_below_producer_id(identity.id)
            .v3_and_below_producer_epoch(identity.epoch)
            .v3_and_below_topics(topics.collect::<Vec<_>>());
        let mut call = self.call(deadline).versions(0..=3);
        loop {
            let response = call.send(self.route(), &request).await?;
            let answers = response.results_by_topic_v3_and_below.iter().flat_map(|topic| {
                topic
                    .results_by_partition
                    .iter()
                    .map(|answer| (&*topic.name, answer.partition_index, answer.partition_error))
            });
            match first_refusal(answers, keys.len()) {
                None => {
                    *lock(&self.last_added) = keys.last().cloned().map(Enlisted::Partition);
                    return Ok(call.unanswered());
                }
                Some(refusal) => self.retry_after(&mut call, self.route(), refusal).await.map_err(fencing)?,
            }
        }
    }

    /// Opens a transaction of no partitions under v1. A refusal comes with a partition, so only the state shows one.
    pub(crate) async fn open_empty(&self, identity: Identity, deadline: Instant) -> Result<()> {
        let mut call = self.call(deadline);
        loop {
            self.add_partitions(identity, &[], deadline).await?;
            let code = match self.describe(deadline).await? {
                described if described.is_ongoing_at(identity) => return Ok(()),
                Described::Found { identity: now, .. } if now == identity => ErrorCode::COORDINATOR_NOT_AVAILABLE,
                _ => ErrorCode::PRODUCER_FENCED,
            };
            call.pause(self.route(), Error::refused(code)).await.map_err(fencing)?;
        }
    }

    /// Sends a group's offsets.
    pub(crate) async fn commit_offsets(
        &self,
        (identity, protocol): (Identity, Protocol),
        (group, member): (&Coordinator, Option<&GroupMember>),
        offsets: &Offsets,
        deadline: Instant,
    ) -> OffsetsSent {
        let request = TxnOffsetCommitRequest::default()
            .transactional_id(self.id())
            .group_id(group.key())
            .producer_id(identity.id)
            .producer_epoch(identity.epoch)
            .generation_id_or_member_epoch(member.map_or(-1, GroupMember::generation))
            .member_id(member.map_or("", GroupMember::member_id))
            .group_instance_id(member.and_then(GroupMember::instance_id).map(str::to_owned))
            .topics(by_topic(offsets));
        // Before version 3 the member is left out, and a zombie's offsets would be accepted.
        let oldest = if member.is_some() { 3 } else { 0 };
        let mut adding = self.call(deadline);
        let mut call = self.call(deadline).versions(if protocol == Protocol::V1 { oldest..=4 } else { 5..=5 });
        let sending = async {
            if protocol == Protocol::V1 {
                self.add_group(&mut adding, identity, group.key()).await?;
            }
            loop {
                let response = call.send(Route::Coordinator(group), &request).await?;
                let answers = response.topics.iter().flat_map(|topic| {
                    topic.partitions.iter().map(|answer| (&*topic.name, answer.partition_index, answer.error))
                });
                match first_refusal(answers, offsets.iter().count()) {
                    None => return Ok(()),
                    Some(refusal) => self.retry_after(&mut call, Route::Coordinator(group), refusal).await?,
                }
            }
        };
        let result = sending.await;
        let unverified = call.unanswered() && call.version() < VERIFYING;
        OffsetsSent { result, unanswered: adding.unanswered() || call.unanswered(), unverified }
    }

    /// Adds again what was added last. That leaves an open transaction as it is, and fails unless the epoch is current.
    pub(crate) async fn add_again(&self, identity: Identity, deadline: Instant) -> Result<()> {
        let mut call = self.call(deadline);
        let last = lock(&self.last_added).clone();
        match last {
            Some(Enlisted::Partition(key)) => self.add_partitions(identity, &[key], deadline).await.map(drop),
            Some(Enlisted::Group(group)) => self.add_group(&mut call, identity, &group).await,
            None => Ok(()),
        }
    }

    async fn add_group(&self, call: &mut Call<'_>, identity: Identity, group: &str) -> Result<()> {
        let request = AddOffsetsToTxnRequest::default()
            .transactional_id(self.id())
            .producer_id(identity.id)
            .producer_epoch(identity.epoch)
            .group_id(group);
        call.ask(self.route(), &request, |response| response.error).await.map_err(fencing)?;
        *lock(&self.last_added) = Some(Enlisted::Group(group.to_owned()));
        Ok(())
    }

    /// A broker calls a partition unknown both before it has heard of it and when there is none. Metadata tells which.
    async fn retry_after(
        &self,
        call: &mut Call<'_>,
        route: Route<'_>,
        (topic, partition, code): Refusal<'_>,
    ) -> Result<()> {
        let mut error = Error::refused(code);
        if matches!(code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::TOPIC_AUTHORIZATION_FAILED) {
            error = error.during(format!("use partition {partition} of {topic:?}"));
        }
        if code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
            let count = async {
                self.client.refresh().await?;
                self.client.topic(topic).await.map(|topic| topic.partition_count())
            };
            match tokio::time::timeout_at(call.deadline(), count).await {
                Ok(Ok(count)) if !(0..count).contains(&partition) => return Err(error),
                Ok(Err(missing)) => return Err(missing),
                _ => {}
            }
        }
        call.retry(route, error).await
    }
}

type Refusal<'a> = (&'a str, i32, ErrorCode);

/// The answer that says why the request failed. A reply that leaves a partition out has not accepted it.
fn first_refusal<'a>(answers: impl Iterator<Item = Refusal<'a>> + Clone, expected: usize) -> Option<Refusal<'a>> {
    let incomplete = (answers.clone().count() != expected).then_some(("", -1, ErrorCode::UNKNOWN_SERVER_ERROR));
    let refusals = answers.filter(|(_, _, code)| !code.is_ok());
    refusals
        .min_by_key(|(_, _, code)| (*code == ErrorCode::OPERATION_NOT_ATTEMPTED, code.is_retriable()))
        .or(incomplete)
}

fn by_topic(offsets: &Offsets) -> Vec<TxnOffsetCommitRequestTopic> {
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
