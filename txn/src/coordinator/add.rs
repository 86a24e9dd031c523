//! Making partitions and a group's offsets part of the open transaction.

use fencepost_client::seam::request::{
    ADD_PARTITIONS_VERSIONS, Coordinator, Deadline, Partition, Route, add_group_request, add_partitions_request,
    added_partitions, committed_partitions, existing_topic, txn_offset_commit_request,
};
use fencepost_client::seam::{Compose, Identity, lock};
use fencepost_client::{Error, GroupMember, Offsets, Result};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::txn_offset_commit::TxnOffsetCommitRequest;

use super::{TransactionStatus, TxnCoordinator, class_fencing};
use crate::Protocol;

/// The first TxnOffsetCommit version of protocol v2, which came with Kafka 4.0.
const ADDS_THE_GROUP: i16 = 5;

/// Something that the coordinator has added to a transaction.
#[derive(Clone, Debug)]
pub(super) enum Added {
    Partition(Partition),
    Group(String),
}

/// What came of sending a group's offsets.
pub(crate) struct OffsetsSent {
    pub(crate) result: Result<()>,
    /// Whether an attempt may still arrive.
    pub(crate) unanswered: bool,
}

impl TxnCoordinator {
    /// AddPartitionsToTxn, for partitions given in order. Tells whether an attempt went unanswered.
    pub(crate) async fn add_partitions(
        &self,
        identity: Identity,
        partitions: &[Partition],
        deadline: Deadline,
    ) -> Result<bool> {
        let request = add_partitions_request(self.id(), identity, partitions);
        let mut call = self.call(deadline).versions(ADD_PARTITIONS_VERSIONS);
        loop {
            let response = call.send(self.route(), &request).await?;
            let Some(refusal) = first_refusal(added_partitions(&response), partitions.len()) else {
                self.note_added(partitions.last().cloned().map(Added::Partition));
                return Ok(call.unanswered());
            };
            let error = self.explain(refusal, deadline).await?;
            self.retry(&mut call, error).await?;
        }
    }

    /// AddOffsetsToTxn. Tells whether an attempt went unanswered.
    pub(crate) async fn add_group(&self, identity: Identity, group: &str, deadline: Deadline) -> Result<bool> {
        let request = add_group_request(self.id(), identity, group);
        let mut call = self.call(deadline);
        loop {
            let response = call.send(self.route(), &request).await?;
            if response.error.is_ok() {
                self.note_added(Some(Added::Group(group.to_owned())));
                return Ok(call.unanswered());
            }
            self.retry(&mut call, Error::refused(response.error)).await?;
        }
    }

    /// Opens a transaction of no partitions under v1. A refusal comes with a partition, so only the state shows one.
    pub(crate) async fn open_empty(&self, identity: Identity, deadline: Deadline) -> Result<()> {
        let mut call = self.call(deadline);
        loop {
            self.add_partitions(identity, &[], deadline).await?;
            let code = match self.describe_own(identity, deadline).await? {
                status if status.is_ongoing_at(identity) => return Ok(()),
                TransactionStatus::Found { identity: now, .. } if now == identity => {
                    ErrorCode::COORDINATOR_NOT_AVAILABLE
                }
                _ => ErrorCode::PRODUCER_FENCED,
            };
            call.pause(self.route(), Error::refused(code)).await.map_err(class_fencing)?;
        }
    }

    /// Adds again what was added last. That leaves an open transaction as it is, and fails unless the epoch is current.
    pub(crate) async fn add_again(&self, identity: Identity, deadline: Deadline) -> Result<()> {
        let last = lock(&self.last_added).clone();
        match last {
            Some((Added::Partition(key), _)) => self.add_partitions(identity, &[key], deadline).await.map(drop),
            Some((Added::Group(group), _)) => self.add_group(identity, &group, deadline).await.map(drop),
            None => Ok(()),
        }
    }

    /// TxnOffsetCommit. Under v1 the group must have been added.
    pub(crate) async fn commit_offsets(
        &self,
        (identity, protocol): (Identity, Protocol),
        (group, member): (&Coordinator, Option<&GroupMember>),
        offsets: &Offsets,
        deadline: Deadline,
    ) -> OffsetsSent {
        let request = txn_offset_commit_request(self.id(), identity, group.key(), member, offsets);
        // Before version 3 the member is left out, and a zombie's offsets would be accepted.
        let oldest = if member.is_some() { 3 } else { 0 };
        let versions = match protocol {
            Protocol::V1 => oldest..=ADDS_THE_GROUP - 1,
            Protocol::V2 => ADDS_THE_GROUP..=ADDS_THE_GROUP,
        };
        let mut call = self.call(deadline).versions(versions);
        let sending = async {
            loop {
                let response = call.send(Route::Coordinator(group), &request).await?;
                let answers = committed_partitions(&response);
                let Some(refusal) = first_refusal(answers, offsets.iter().count()) else { return Ok(()) };
                let error = self.explain(refusal, deadline).await?;
                self.retry_at(group, &mut call, error).await?;
            }
        };
        let result = sending.await;
        OffsetsSent { result, unanswered: call.unanswered() }
    }

    /// Whether a group's coordinator is older than Kafka 4.0.
    pub(crate) async fn is_before_kafka_4(&self, group: &Coordinator, deadline: Deadline) -> Result<bool> {
        let connection = self.call(deadline).connection(Route::Coordinator(group)).await?;
        Ok(connection.version::<TxnOffsetCommitRequest>(ADDS_THE_GROUP..=i16::MAX).is_err())
    }

    fn note_added(&self, added: Option<Added>) {
        *lock(&self.last_added) = added.map(|added| (added, self.location.cached()));
    }

    /// The error for a partition's refusal. It fails with that error if the partition does not exist: a broker calls a
    /// partition unknown both before it has heard of it and when there is none, and only metadata tells which.
    async fn explain(&self, (topic, partition, code): Refusal<'_>, deadline: Deadline) -> Result<Error> {
        let mut error = Error::refused(code);
        if matches!(code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::TOPIC_AUTHORIZATION_FAILED) {
            error = error.during(format!("use partition {partition} of {topic:?}"));
        }
        if code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
            let count = async {
                self.client.refresh().await?;
                existing_topic(&self.client, topic).await.map(|topic| topic.partition_count())
            };
            match tokio::time::timeout_at(deadline.instant(), count).await {
                Ok(Ok(count)) if !(0..count).contains(&partition) => return Err(error),
                Ok(Err(missing)) => return Err(missing),
                _ => {}
            }
        }
        Ok(error)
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
