//! Produce.

use std::collections::BTreeSet;
use std::io;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::produce::*;
use fencepost_protocol::records::Compression;

use super::{Call, Hold, Progress};
use crate::cluster::{Cluster, Enlisting, Millis, PartitionKey, Refusal, Traffic, Writer};
use crate::log::{Appended, only_batch};

/// How long a leader waits for the last transaction's markers before it passes CONCURRENT_TRANSACTIONS on.
const ADD_PARTITION_PATIENCE: Millis = 100;

impl Hold for ProduceRequest {
    type Held = Self;

    fn begin(self, _: &mut Cluster, _: &Call) -> Self {
        self
    }

    fn resume(request: &Self, cluster: &mut Cluster, call: &Call) -> Progress<ProduceResponse> {
        let txn = request.transactional_id.as_deref().and_then(|id| cluster.transactions.get(id).ok());
        let unsettled = call.version >= 12 && txn.is_some_and(|txn| txn.check_settled().is_err());
        let until = call.received_at + ADD_PARTITION_PATIENCE;
        if unsettled && call.refusal.is_none() && until > cluster.now {
            return Progress::Waiting(Some(until));
        }
        let until = call.received_at + Millis::from(request.timeout_ms);
        if request.acks == -1 && until > cluster.now && waits_for_followers(request, cluster, call) {
            return Progress::Waiting(Some(until));
        }
        let response = write(request, cluster, call);
        let now = cluster.now;
        let quota = cluster.quotas.get(Traffic::Produce, call.client_id.as_deref());
        Progress::Ready(response.throttle_time_ms(quota.map_or(0, |quota| quota.record(call.node, call.size, now))))
    }

    /// With `acks=0`, a closed connection is the only way to tell the client of an error.
    fn is_answered(request: &Self, response: &ProduceResponse) -> io::Result<bool> {
        let mut answers = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        if request.acks == 0 && answers.any(|answer| !answer.error.is_ok()) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(request.acks != 0)
    }
}

fn waits_for_followers(request: &ProduceRequest, cluster: &Cluster, call: &Call) -> bool {
    let is_unreplicated = |topic: &TopicProduceData| {
        let Ok(name) = cluster.seen_by(call.node).topic_name(call.version >= 13, &topic.name, topic.topic_id) else {
            return false;
        };
        let mut checked = topic.partition_data.iter().map(|data| cluster.check_writable(&name, data.index, call.node));
        checked.any(|outcome| outcome == Err(ErrorCode::REQUEST_TIMED_OUT))
    };
    cluster.is_deposed(call.node) && call.refusal.is_none() && request.topic_data.iter().any(is_unreplicated)
}

fn write(request: &ProduceRequest, cluster: &mut Cluster, call: &Call) -> ProduceResponse {
    let mut leaders = BTreeSet::new();
    let topics = request.topic_data.iter().map(|topic| {
        let name = cluster.seen_by(call.node).topic_name(call.version >= 13, &topic.name, topic.topic_id);
        let partitions = topic.partition_data.iter().map(|data| {
            let key = call.admitted().and(name.clone()).map(|name| (name, data.index));
            let outcome = key.map_err(Refusal::from).and_then(|key| append(request, cluster, call, &key, data));
            let (error, message) = Refusal::fields(&outcome);
            let mut answer = PartitionProduceResponse::default().index(data.index).base_offset(-1);
            let partition =
                name.as_ref().ok().and_then(|name| cluster.seen_by(call.node).partition(name, data.index).ok());
            match (outcome, partition) {
                (Ok(appended), Some(partition)) => {
                    answer.base_offset = appended.base_offset;
                    answer.log_append_time_ms = appended.log_append_time;
                    answer.log_start_offset = partition.log.start();
                }
                (_, Some(partition)) if error == ErrorCode::NOT_LEADER_OR_FOLLOWER => {
                    leaders.extend(partition.leader);
                    answer.current_leader.leader_id = partition.leader.unwrap_or(-1);
                    answer.current_leader.leader_epoch = partition.leader_epoch;
                }
                // The leader has appended the batch to its own log, and has waited in vain for the followers.
                (_, Some(partition)) if error == ErrorCode::REQUEST_TIMED_OUT && cluster.is_deposed(call.node) => {
                    answer.base_offset = partition.log.end();
                }
                _ => {}
            }
            answer.error(error).error_message(message)
        });
        let partitions = partitions.collect();
        TopicProduceResponse::default().name(&topic.name).topic_id(topic.topic_id).partition_responses(partitions)
    });
    let topics = topics.collect();
    let endpoints =
        cluster.endpoints(leaders, |id, host, port| NodeEndpoint::default().node_id(id).host(host).port(port));
    ProduceResponse::default().responses(topics).node_endpoints(endpoints)
}

fn append(
    request: &ProduceRequest,
    cluster: &mut Cluster,
    call: &Call,
    key: &PartitionKey,
    data: &PartitionProduceData,
) -> Result<Appended, Refusal> {
    let batch = only_batch(data.records.as_ref());
    if request.transactional_id.is_none() && batch.as_ref().is_ok_and(|batch| batch.is_transactional()) {
        return Err(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED.into());
    }
    let log_end = cluster.seen_by(call.node).partition(&key.0, key.1)?.log.end();
    let batch = batch?;
    if call.version < 7 && batch.compression() == Ok(Compression::Zstd) {
        return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE.into());
    }
    if !(-1..=1).contains(&request.acks) {
        return Err(ErrorCode::INVALID_REQUIRED_ACKS.into());
    }
    match cluster.check_writable(&key.0, key.1, call.node) {
        // A deposed leader that waits for nobody acknowledges the batch, and drops it when it rejoins.
        Err(ErrorCode::REQUEST_TIMED_OUT) if request.acks != -1 => {
            return Ok(Appended { base_offset: log_end, log_append_time: -1 });
        }
        checked => checked?,
    }
    let enlisting = match call.version {
        ..=10 => Enlisting::Verify(ErrorCode::INVALID_TXN_STATE),
        11 => Enlisting::Verify(ErrorCode::TRANSACTION_ABORTABLE),
        _ => Enlisting::Add,
    };
    let transactional_id = request.transactional_id.as_deref().unwrap_or_default();
    let writer = Writer { transactional_id, enlisting, node: call.node };
    let appended = cluster.produce(key, &batch, writer, request.acks == -1)?;
    cluster.mirror_log(&key.0, key.1, call.node);
    Ok(appended)
}
