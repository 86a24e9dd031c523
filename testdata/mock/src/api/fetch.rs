//! Fetch.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::frame::encode_response;
use fencepost_protocol::messages::fetch::*;

use super::{Call, Hold, Progress};
use crate::cluster::{Cluster, Millis, Traffic};
use crate::log::Log;

/// Kafka's `fetch.max.bytes`.
const MAX_REPLY_BYTES: usize = 55 << 20;

impl Hold for FetchRequest {
    /// With all the partitions of its session.
    type Held = Result<Self, ErrorCode>;

    fn begin(mut self, cluster: &mut Cluster, call: &Call) -> Self::Held {
        if let Some(code @ (ErrorCode::FETCH_SESSION_ID_NOT_FOUND | ErrorCode::INVALID_FETCH_SESSION_EPOCH)) =
            call.refusal
        {
            return Err(code);
        }
        if let Some(quota) = cluster.quotas.get(Traffic::Fetch, call.client_id.as_deref()) {
            self.max_bytes = self.max_bytes.min(quota.burst().try_into().unwrap_or(i32::MAX));
            self.min_bytes = self.min_bytes.min(self.max_bytes);
        }
        cluster.sessions.widen(&mut self, (call.node, call.version), call.refusal.is_some())?;
        Ok(self)
    }

    fn resume(held: &Self::Held, cluster: &mut Cluster, call: &Call) -> Progress<FetchResponse> {
        let request = match held {
            Ok(request) => request,
            Err(code) => return Progress::Ready(FetchResponse::default().error(*code)),
        };
        if let Some(until) = held_until(request, cluster, call).filter(|until| *until > cluster.now) {
            return Progress::Waiting(Some(until));
        }
        let mut response = read(request, cluster, call).session_id(request.session_id);
        if let throttle @ 1.. = throttle(&response, cluster, call) {
            // The response names no partition, and opens no session.
            let session_id = if request.session_epoch > 0 { request.session_id } else { 0 };
            return Progress::Ready(FetchResponse::default().session_id(session_id).throttle_time_ms(throttle));
        }
        cluster.sessions.narrow(request.session_id, &mut response.responses);
        Progress::Ready(response)
    }
}

/// Counts a response against the client's quota, unless that would exceed it.
fn throttle(response: &FetchResponse, cluster: &mut Cluster, call: &Call) -> i32 {
    let now = cluster.now;
    let Some(quota) = cluster.quotas.get(Traffic::Fetch, call.client_id.as_deref()) else { return 0 };
    let bytes = encode_response::<FetchRequest>(response, call.version, 0).map_or(0, |frame| frame.remaining());
    let throttle = quota.record(call.node, bytes, now);
    if throttle > 0 {
        quota.unrecord(call.node, bytes);
    }
    throttle
}

fn held_until(request: &FetchRequest, cluster: &Cluster, call: &Call) -> Option<Millis> {
    let mut missing = size(request.min_bytes).min(MAX_REPLY_BYTES);
    for topic in &request.topics {
        for wanted in &topic.partitions {
            let log = locate(cluster, call, topic, wanted).ok()?;
            let (end, limit) = (log.visible_end(request.isolation_level == 1), size(wanted.partition_max_bytes));
            let mut ready = 0;
            for batch in log.batches_from(wanted.fetch_offset).take_while(|batch| batch.last_offset() < end) {
                ready += batch.as_bytes().len();
                if ready >= missing.min(limit) {
                    break;
                }
            }
            missing = missing.saturating_sub(ready);
        }
    }
    (missing > 0 && !request.topics.is_empty()).then_some(call.received_at + Millis::from(request.max_wait_ms))
}

fn read(request: &FetchRequest, cluster: &Cluster, call: &Call) -> FetchResponse {
    let mut reply = Reply { room: size(request.max_bytes).min(MAX_REPLY_BYTES), empty: true };
    let mut leaders = BTreeSet::new();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let answer = match locate(cluster, call, topic, wanted) {
                Ok(log) => reply.read(log, wanted, request.isolation_level == 1),
                Err(code) => refused(cluster, call, topic, wanted, code),
            };
            leaders.insert(answer.current_leader.leader_id);
            answer.partition_index(wanted.partition)
        });
        let partitions = partitions.collect();
        FetchableTopicResponse::default().topic(&topic.topic).topic_id(topic.topic_id).partitions(partitions)
    });
    let topics = topics.collect();
    let endpoints =
        cluster.endpoints(leaders, |id, host, port| NodeEndpoint::default().node_id(id).host(host).port(port));
    FetchResponse::default().responses(topics).node_endpoints(endpoints)
}

fn locate<'a>(
    cluster: &'a Cluster,
    call: &Call,
    topic: &FetchTopic,
    wanted: &FetchPartition,
) -> Result<&'a Log, ErrorCode> {
    call.admitted()?;
    let name = cluster.topic_name(call.version >= 13, &topic.topic, topic.topic_id)?;
    let log = &cluster.led(&name, wanted.partition, call.node, wanted.current_leader_epoch)?.log;
    if (log.start()..=log.end()).contains(&wanted.fetch_offset) { Ok(log) } else { Err(ErrorCode::OFFSET_OUT_OF_RANGE) }
}

fn refused(
    cluster: &Cluster,
    call: &Call,
    topic: &FetchTopic,
    wanted: &FetchPartition,
    code: ErrorCode,
) -> PartitionData {
    let mut answer = PartitionData::default().error(code).high_watermark(-1).records(Bytes::new());
    if !matches!(code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID) {
        answer.aborted_transactions = None;
    }
    let name = cluster.topic_name(call.version >= 13, &topic.topic, topic.topic_id);
    let moved =
        call.version >= 16 && matches!(code, ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH);
    if let (true, Ok(partition)) = (moved, name.and_then(|name| cluster.partition(&name, wanted.partition))) {
        answer.current_leader.leader_id = partition.leader.unwrap_or(-1);
        answer.current_leader.leader_epoch = partition.leader_epoch;
    }
    answer
}

/// The room that is left for records in a response.
struct Reply {
    room: usize,
    empty: bool,
}

impl Reply {
    /// A response's first batch is whole, whatever the limits. After it, a limit cuts through a batch.
    fn read(&mut self, log: &Log, wanted: &FetchPartition, read_committed: bool) -> PartitionData {
        let end = log.visible_end(read_committed);
        let mut batches =
            log.batches_from(wanted.fetch_offset).take_while(|batch| batch.last_offset() < end).peekable();
        let first = batches.peek().map_or(0, |batch| batch.as_bytes().len());
        let limit = match size(wanted.partition_max_bytes).min(self.room) {
            limit if limit >= first => limit,
            _ if self.empty => first,
            _ => 0,
        };
        let mut records = Vec::new();
        let mut reached = log.end();
        for batch in batches {
            let bytes = batch.as_bytes();
            records.extend_from_slice(&bytes[..bytes.len().min(limit - records.len())]);
            if records.len() == limit {
                reached = batch.last_offset() + 1;
                break;
            }
        }
        self.room = self.room.saturating_sub(records.len());
        self.empty &= records.is_empty();

        // As in Kafka, the list may go beyond the records that come with it.
        let aborted =
            log.aborted_from(wanted.fetch_offset).filter(|it| it.first_offset < reached && !records.is_empty());
        let aborted =
            aborted.map(|it| AbortedTransaction::default().producer_id(it.producer_id).first_offset(it.first_offset));
        PartitionData::default()
            .high_watermark(log.end())
            .last_stable_offset(log.last_stable_offset())
            .log_start_offset(log.start())
            .aborted_transactions(read_committed.then(|| aborted.collect()))
            .records(Bytes::from(records))
    }
}

fn size(bytes: i32) -> usize {
    usize::try_from(bytes).unwrap_or(0)
}
