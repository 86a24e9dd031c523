//! An operator's view of transactions: ListTransactions, DescribeTransactions, DescribeProducers and WriteTxnMarkers.

use std::ops::RangeInclusive;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::describe_producers::*;
use fencepost_protocol::messages::describe_transactions::{self as describe, DescribeTransactionsRequest};
use fencepost_protocol::messages::list_transactions::{self as list, ListTransactionsRequest};
use fencepost_protocol::messages::write_txn_markers::*;

use super::transactions::check_id;
use super::{Call, Serve, code};
use crate::cluster::{Cluster, Coordinated, check_name};
use crate::coordinator::Identity;
use crate::log::Ending;

const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

impl Serve for ListTransactionsRequest {
    /// Version 2 filters by regular expression.
    const SERVED: RangeInclusive<i16> = 0..=1;

    fn serve(&self, cluster: &mut Cluster, call: &Call) -> list::ListTransactionsResponse {
        if let Err(code) = call.admitted() {
            return list::ListTransactionsResponse::default().error(code);
        }
        let (states, producers) = (&self.state_filters, &self.producer_id_filters);
        let listed = cluster.transactions.iter().filter(|(id, txn)| {
            cluster.coordinator(Coordinated::Transaction, id) == Some(call.node)
                && (states.is_empty() || states.iter().any(|state| state == txn.state.name()))
                && (producers.is_empty() || producers.contains(&txn.producer.id))
                && (self.duration_filter < 0 || cluster.now - txn.started_at > self.duration_filter)
        });
        let listed = listed.map(|(id, txn)| {
            let state = list::TransactionState::default().transactional_id(id);
            state.producer_id(txn.producer.id).transaction_state(txn.state.name())
        });
        list::ListTransactionsResponse::default()
            .unknown_state_filters(states.iter().filter(|state| !STATES.contains(&state.as_str())).cloned().collect())
            .transaction_states(listed.collect())
    }
}

impl Serve for DescribeTransactionsRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> describe::DescribeTransactionsResponse {
        let states = self.transactional_ids.iter().map(|id| {
            let state = describe::TransactionState::default().transactional_id(id);
            let found = cluster.transactions.get(id).map_err(|_| ErrorCode::TRANSACTIONAL_ID_NOT_FOUND);
            let txn = match check_id(cluster, call, id).and(found) {
                Ok(txn) => txn,
                Err(code) => return state.error(code),
            };
            let keys = Vec::from_iter(&txn.partitions);
            let topics = keys.chunk_by(|a, b| a.0 == b.0).map(|keys| {
                describe::TopicData::default().topic(&keys[0].0).partitions(keys.iter().map(|key| key.1).collect())
            });
            state
                .transaction_state(txn.state.name())
                .transaction_timeout_ms(txn.timeout)
                .transaction_start_time_ms(txn.started_at)
                .producer_id(txn.producer.id)
                .producer_epoch(txn.producer.epoch)
                .topics(topics.collect())
        });
        describe::DescribeTransactionsResponse::default().transaction_states(states.collect())
    }
}

impl Serve for DescribeProducersRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> DescribeProducersResponse {
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().map(|&index| {
                let outcome = describe_producers(cluster, call, &topic.name, index);
                let answer = PartitionResponse::default().partition_index(index).error(code(&outcome));
                answer.active_producers(outcome.unwrap_or_default())
            });
            TopicResponse::default().name(&topic.name).partitions(partitions.collect())
        });
        DescribeProducersResponse::default().topics(topics.collect())
    }
}

/// Any replica answers, and not the leader alone.
fn describe_producers(
    cluster: &Cluster,
    call: &Call,
    topic: &str,
    index: i32,
) -> Result<Vec<ProducerState>, ErrorCode> {
    call.admitted()?;
    check_name(topic)?;
    let partition = cluster.partition(topic, index)?;
    if partition.offline || !partition.replicas.contains(&call.node) {
        return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
    }
    let producers = partition.log.producers.iter().map(|(id, producer)| {
        ProducerState::default()
            .producer_id(id)
            .producer_epoch(producer.epoch.into())
            .last_sequence(producer.last_sequence())
            .last_timestamp(producer.last_timestamp)
            .coordinator_epoch(producer.coordinator_epoch)
            .current_txn_start_offset(producer.open_since.unwrap_or(-1))
    });
    Ok(producers.collect())
}

impl Serve for WriteTxnMarkersRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> WriteTxnMarkersResponse {
        let markers = self.markers.iter().map(|marker| {
            let ending = Ending {
                producer: Identity { id: marker.producer_id, epoch: marker.producer_epoch },
                committed: marker.transaction_result,
                coordinator_epoch: marker.coordinator_epoch,
                v2: marker.transaction_version >= 2,
            };
            let topics = marker.topics.iter().map(|topic| {
                let partitions = topic.partition_indexes.iter().map(|&index| {
                    let outcome = call.admitted().and_then(|()| {
                        cluster.check_writable(&topic.name, index, call.node)?;
                        cluster.write_operators_marker(&topic.name, index, ending)?;
                        cluster.mirror_log(&topic.name, index, call.node);
                        Ok(())
                    });
                    WritableTxnMarkerPartitionResult::default().partition_index(index).error(code(&outcome))
                });
                WritableTxnMarkerTopicResult::default().name(&topic.name).partitions(partitions.collect())
            });
            WritableTxnMarkerResult::default().producer_id(marker.producer_id).topics(topics.collect())
        });
        WriteTxnMarkersResponse::default().markers(markers.collect())
    }
}
