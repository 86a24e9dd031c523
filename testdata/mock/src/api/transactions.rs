//! What a producer asks of its coordinator: InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use std::ops::RangeInclusive;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::add_offsets_to_txn::*;
use fencepost_protocol::messages::add_partitions_to_txn::*;
use fencepost_protocol::messages::end_txn::*;
use fencepost_protocol::messages::init_producer_id::*;

use super::{Call, Serve, code};
use crate::cluster::{Cluster, Coordinated, MAX_TRANSACTION_TIMEOUT};
use crate::coordinator::Identity;

impl Serve for InitProducerIdRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> InitProducerIdResponse {
        let outcome = call.admitted().and_then(|()| init(self, cluster, call).map_err(fenced_since(4, call)));
        let producer = outcome.unwrap_or(Identity::NONE);
        InitProducerIdResponse::default().error(code(&outcome)).producer_id(producer.id).producer_epoch(producer.epoch)
    }
}

fn init(request: &InitProducerIdRequest, cluster: &mut Cluster, call: &Call) -> Result<Identity, ErrorCode> {
    let current = match (request.producer_id, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::INVALID_REQUEST),
        (id, epoch) => Some(Identity { id, epoch }),
    };
    let Some(id) = &request.transactional_id else {
        return Ok(Identity { id: cluster.transactions.producer_ids.take(), epoch: 0 });
    };
    if !id.is_empty() && !(1..=MAX_TRANSACTION_TIMEOUT).contains(&request.transaction_timeout_ms) {
        return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT);
    }
    check_id(cluster, call, id)?;
    cluster.init_transactions(id, request.transaction_timeout_ms, current)
}

impl Serve for AddPartitionsToTxnRequest {
    /// The later versions are for brokers to send to each other.
    const SERVED: RangeInclusive<i16> = 0..=3;

    fn serve(&self, cluster: &mut Cluster, call: &Call) -> AddPartitionsToTxnResponse {
        let (id, topics) = (&self.v3_and_below_transactional_id, &self.v3_and_below_topics);
        let producer = Identity { id: self.v3_and_below_producer_id, epoch: self.v3_and_below_producer_epoch };
        let keys = || topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (&topic.name, index)));
        let outcome = call.admitted().and_then(|()| {
            if keys().any(|(topic, index)| cluster.partition(topic, index).is_err()) {
                return Err(ErrorCode::OPERATION_NOT_ATTEMPTED);
            }
            check_id(cluster, call, id)?;
            let keys = keys().map(|(topic, index)| (topic.clone(), index)).collect();
            cluster.add_to_transaction(id, producer, keys, false).map_err(fenced_since(2, call))
        });
        let results = topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|&index| {
                let outcome = call.admitted().and(cluster.partition(&topic.name, index)).and(outcome);
                AddPartitionsToTxnPartitionResult::default().partition_index(index).partition_error(code(&outcome))
            });
            AddPartitionsToTxnTopicResult::default().name(&topic.name).results_by_partition(partitions.collect())
        });
        AddPartitionsToTxnResponse::default().results_by_topic_v3_and_below(results.collect())
    }
}

impl Serve for AddOffsetsToTxnRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> AddOffsetsToTxnResponse {
        let (id, producer) = (&self.transactional_id, Identity { id: self.producer_id, epoch: self.producer_epoch });
        let key = (Coordinated::Group.topic().into(), cluster.shard(&self.group_id));
        let outcome = check_id(cluster, call, id)
            .and_then(|()| cluster.add_to_transaction(id, producer, vec![key], false).map_err(fenced_since(2, call)));
        AddOffsetsToTxnResponse::default().error(code(&outcome))
    }
}

impl Serve for EndTxnRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> EndTxnResponse {
        let (id, producer) = (&self.transactional_id, Identity { id: self.producer_id, epoch: self.producer_epoch });
        let outcome = check_id(cluster, call, id).and_then(|()| {
            cluster.end_transaction(id, producer, self.committed, call.version >= 5).map_err(fenced_since(2, call))
        });
        let next = outcome.unwrap_or(Identity::NONE);
        EndTxnResponse::default().error(code(&outcome)).producer_id(next.id).producer_epoch(next.epoch)
    }
}

pub(super) fn check_id(cluster: &Cluster, call: &Call, id: &str) -> Result<(), ErrorCode> {
    call.admitted()?;
    if id.is_empty() {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    cluster.check_coordinator(Coordinated::Transaction, id, call.node)
}

/// Before `version`, an API has INVALID_PRODUCER_EPOCH in place of PRODUCER_FENCED.
fn fenced_since(version: i16, call: &Call) -> impl Fn(ErrorCode) -> ErrorCode {
    let too_old = call.version < version;
    move |code| if too_old && code == ErrorCode::PRODUCER_FENCED { ErrorCode::INVALID_PRODUCER_EPOCH } else { code }
}
