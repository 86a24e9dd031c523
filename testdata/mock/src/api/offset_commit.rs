//! OffsetCommit and TxnOffsetCommit.

use std::ops::RangeInclusive;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::offset_commit::*;
use fencepost_protocol::messages::txn_offset_commit::*;

use super::{Call, Serve, code};
use crate::cluster::{Cluster, Coordinated, Enlisting, PartitionKey, Writer};
use crate::coordinator::Identity;
use crate::groups::{Claim, Commit, Committed};

/// Kafka's `offset.metadata.max.bytes`.
const MAX_METADATA_BYTES: usize = 4096;

/// One partition of a request, or why it is left out of the commit.
type Offered = Result<(PartitionKey, Committed), ErrorCode>;

impl Serve for OffsetCommitRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> OffsetCommitResponse {
        let offered = self.topics.iter().flat_map(|topic| {
            let cluster = &*cluster;
            let name = call.admitted().and(cluster.topic_name(call.version >= 10, &topic.name, topic.topic_id));
            topic.partitions.iter().map(move |it| {
                let position = (it.committed_offset, it.committed_leader_epoch);
                offer(
                    cluster,
                    name.as_ref().map_err(|code| *code)?,
                    it.partition_index,
                    position,
                    &it.committed_metadata,
                )
            })
        });
        let mut codes = settle(offered.collect(), |mut offsets| {
            let expires_at = (self.retention_time_ms != -1).then(|| cluster.now.wrapping_add(self.retention_time_ms));
            offsets.iter_mut().for_each(|(_, committed)| committed.expires_at = expires_at);
            let (generation, instance_id) = (self.generation_id_or_member_epoch, self.group_instance_id.as_deref());
            let claim = Claim { generation, member_id: &self.member_id, instance_id };
            cluster.check_coordinator(Coordinated::Group, &self.group_id, call.node)?;
            cluster.check_committer(&self.group_id, claim, Commit::Plain { version: call.version }, &offsets)?;
            cluster.commit_offsets(&self.group_id, offsets)
        });
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut codes).map(|(offered, code)| {
                OffsetCommitResponsePartition::default().partition_index(offered.partition_index).error(code)
            });
            let partitions = partitions.collect();
            OffsetCommitResponseTopic::default().name(&topic.name).topic_id(topic.topic_id).partitions(partitions)
        });
        OffsetCommitResponse::default().topics(topics.collect())
    }
}

impl Serve for TxnOffsetCommitRequest {
    const SERVED: RangeInclusive<i16> = 0..=5;

    fn serve(&self, cluster: &mut Cluster, call: &Call) -> TxnOffsetCommitResponse {
        let offered = self.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                call.admitted()?;
                let position = (it.committed_offset, it.committed_leader_epoch);
                offer(cluster, &topic.name, it.partition_index, position, &it.committed_metadata)
            })
        });
        let mut codes = settle(offered.collect(), |offsets| stage(self, cluster, call, offsets));
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut codes).map(|(offered, code)| {
                TxnOffsetCommitResponsePartition::default().partition_index(offered.partition_index).error(code)
            });
            TxnOffsetCommitResponseTopic::default().name(&topic.name).partitions(partitions.collect())
        });
        TxnOffsetCommitResponse::default().topics(topics.collect())
    }
}

fn stage(
    request: &TxnOffsetCommitRequest,
    cluster: &mut Cluster,
    call: &Call,
    offsets: Vec<(PartitionKey, Committed)>,
) -> Result<(), ErrorCode> {
    let group = &request.group_id;
    cluster.check_group(group, call.node)?;
    let producer = Identity { id: request.producer_id, epoch: request.producer_epoch };
    let enlisting = match call.version {
        ..=3 => Enlisting::Verify(ErrorCode::INVALID_TXN_STATE),
        4 => Enlisting::Verify(ErrorCode::TRANSACTION_ABORTABLE),
        _ => Enlisting::Add,
    };
    cluster.enlist_group(
        group,
        producer,
        Writer { transactional_id: &request.transactional_id, enlisting, node: call.node },
    )?;
    let (generation, instance_id) = (request.generation_id_or_member_epoch, request.group_instance_id.as_deref());
    let claim = Claim { generation, member_id: &request.member_id, instance_id };
    cluster.check_committer(group, claim, Commit::Transactional, &offsets)?;
    cluster.stage_offsets(group, producer, offsets)
}

fn offer(
    cluster: &Cluster,
    topic: &str,
    index: i32,
    (offset, leader_epoch): (i64, i32),
    metadata: &Option<String>,
) -> Offered {
    cluster.partition(topic, index)?;
    let metadata = metadata.clone().unwrap_or_default();
    if metadata.len() > MAX_METADATA_BYTES {
        return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
    }
    Ok((
        (topic.into(), index),
        Committed { offset, leader_epoch, metadata, committed_at: cluster.now, expires_at: None },
    ))
}

/// Commits what can be committed, and gives each partition's answer in the order of the request.
fn settle<F>(offered: Vec<Offered>, commit: F) -> std::vec::IntoIter<ErrorCode>
where
    F: FnOnce(Vec<(PartitionKey, Committed)>) -> Result<(), ErrorCode>,
{
    let accepted: Vec<_> = offered.iter().flatten().cloned().collect();
    let outcome = if accepted.is_empty() { Ok(()) } else { commit(accepted) };
    Vec::from_iter(offered.into_iter().map(|offered| code(&offered.and(outcome)))).into_iter()
}
