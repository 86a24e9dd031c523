//! What shows of an earlier write to `__consumer_offsets`, which few principals may read.
//!
//! Until a transaction's marker reaches the group's coordinator, its offsets are pending, and a stable OffsetFetch
//! refuses their partitions with UNSTABLE_OFFSET_COMMIT. That needs no right but the one to use the group.

use std::sync::Arc;

use fencepost_client::seam::Compose;
use fencepost_client::seam::request::{
    Coordinator, DescribeProducers, OffsetFetch, Partition, committed_offsets, metadata, offset_fetch,
    offset_fetch_unconfirmed, partition_for,
};
use fencepost_client::{Error, ErrorKind, Offsets, Result};
use fencepost_protocol::ErrorCode;

use super::partitions::{leader_in, sighting, topic_in};
use super::{EarlierWrite, MarkerCheck, Place, Sighting};
use crate::coordinator::{Decision, TransactionStatus};

/// The topic that holds the groups' offsets.
pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// The offsets that a transaction has, or may have, sent to a group.
#[derive(Clone, Debug)]
pub(crate) struct GroupWrite {
    pub(crate) coordinator: Arc<Coordinator>,
    /// Their partitions, less those that have been seen stable since.
    pub(crate) partitions: Vec<Partition>,
    /// The offsets themselves, if this process has sent them.
    pub(crate) sent: Offsets,
}

impl GroupWrite {
    /// A write of unknown offsets for these partitions.
    pub(crate) fn new(coordinator: Arc<Coordinator>, partitions: Vec<Partition>) -> Self {
        Self { coordinator, partitions, sent: Offsets::new() }
    }
}

impl MarkerCheck<'_> {
    pub(super) async fn look_at_group(&mut self, write: &mut EarlierWrite) -> Result<Sighting> {
        let is_one_transaction = !write.author.is_predecessor();
        let Some(group) = &mut write.group else { return Ok(Sighting::Closed) };
        // One marker ends all the offsets of a transaction, so one stable partition speaks for the rest.
        // A deposed coordinator has not seen what a predecessor sent to its successor. One that took this producer's
        // own offsets shows them pending until it has seen their marker.
        let any_is_stable = self.drop_stable(group, !is_one_transaction).await?;
        if is_one_transaction && (any_is_stable || group.partitions.is_empty()) {
            return Ok(Sighting::Closed);
        }
        if is_one_transaction && self.at_rest.is_none() {
            self.await_rest().await?;
            if self.drop_stable(group, false).await? {
                return Ok(Sighting::Closed);
            }
        }
        self.await_rest().await?;
        // A coordinator that was deposed before the marker came shows the offsets pending for ever.
        if is_one_transaction && self.drop_stable(group, true).await? {
            return Ok(Sighting::Closed);
        }
        let group = group.clone();
        match self.describe_offsets_partition(group.coordinator.key(), write).await {
            Err(error)
                if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported | ErrorKind::UnknownTopic) =>
            {
                let is_suspect = self.may_be_own_offsets(&group, write).await?;
                Ok(if is_suspect { Sighting::Suspected } else { Sighting::Closed })
            }
            sighting => sighting,
        }
    }

    /// Whether pending offsets that cannot be traced may be those of the write, and not another writer's.
    async fn may_be_own_offsets(&self, group: &GroupWrite, write: &EarlierWrite) -> Result<bool> {
        if group.partitions.is_empty() {
            return Ok(false);
        }
        let place = Place::Group(group.coordinator.key().to_owned());
        if write.author.decision(&place) == Some(Decision::Commit) && self.group_has_offsets_sent(group).await? {
            return Ok(false);
        }
        // A coordinator before 4.0 skips no marker. One before 3.0 cannot say whether it is still writing them.
        let may_be_on_its_way = self.at_rest == Some(TransactionStatus::Unsupported) && !write.author.is_predecessor();
        Ok(may_be_on_its_way || !self.coordinator.is_before_kafka_4(&group.coordinator, self.deadline).await?)
    }

    /// Whether the group's committed offsets are those that were sent. No later marker can then change them.
    async fn group_has_offsets_sent(&self, group: &GroupWrite) -> Result<bool> {
        let fetch = OffsetFetch { partitions: Some(&group.partitions), stable: false };
        let committed =
            committed_offsets(&mut self.coordinator.call(self.deadline), &group.coordinator, &fetch).await?;
        Ok(group.partitions.iter().all(|(topic, partition)| {
            let both = group.sent.get(topic, *partition).zip(committed.get(topic, *partition));
            both.is_some_and(|(sent, kept)| {
                sent.next_offset() == kept.next_offset()
                    && sent.metadata().unwrap_or_default() == kept.metadata().unwrap_or_default()
            })
        }))
    }

    /// Forgets the partitions that have no pending offset, and tells whether there was one.
    async fn drop_stable(&self, group: &mut GroupWrite, confirm: bool) -> Result<bool> {
        let fetch = OffsetFetch { partitions: Some(&group.partitions), stable: true };
        let mut call = self.coordinator.call(self.deadline);
        let fetched = if confirm {
            offset_fetch(&mut call, &group.coordinator, &fetch).await
        } else {
            offset_fetch_unconfirmed(&mut call, &group.coordinator, &fetch).await
        };
        let fetched = match fetched {
            // A principal that may not see the group cannot write to it either.
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => Default::default(),
            fetched => fetched?,
        };
        let any_is_stable = group.partitions.iter().any(|partition| !fetched.refused.contains_key(partition));
        let is_unstable = |partition: &Partition| {
            fetched.refused.get(partition).is_some_and(|error| error.code() == Some(ErrorCode::UNSTABLE_OFFSET_COMMIT))
        };
        group.partitions.retain(is_unstable);
        Ok(any_is_stable)
    }

    async fn describe_offsets_partition(&self, group: &str, write: &EarlierWrite) -> Result<Sighting> {
        // A deposed broker still names itself as the leader, so the leader comes from the coordinator's metadata.
        let mut call = self.coordinator.call(self.deadline);
        let names = [OFFSETS_TOPIC.to_owned()];
        let current = metadata(&mut call, self.coordinator.route(), Some(&names)).await?;
        let no_leader = || Error::refused(ErrorCode::LEADER_NOT_AVAILABLE);
        let topic = topic_in(&current, OFFSETS_TOPIC).ok_or_else(no_leader)?;
        if !topic.error.is_ok() {
            return Err(Error::refused(topic.error));
        }
        let partition = (OFFSETS_TOPIC.to_owned(), partition_for(group, topic.partitions.len()));
        let (node, epoch) = leader_in(&current, OFFSETS_TOPIC, partition.1).ok_or_else(no_leader)?;
        let leaders = self.coordinator.fan_out(self.deadline);
        leaders.assume_leader(partition.clone(), node, epoch);
        let mut answers = leaders.ask_once(&DescribeProducers { replica: None }, vec![partition.clone()]).await;
        let producers = answers.remove(&partition).unwrap_or(Ok(Vec::new()))?;
        Ok(sighting(&partition, write, &producers, self.producer_id))
    }
}
