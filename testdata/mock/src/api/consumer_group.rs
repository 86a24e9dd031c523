//! ConsumerGroupHeartbeat.

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::consumer_group_heartbeat::*;

use super::{Call, Serve};
use crate::cluster::{Budget, Cluster, GROUP_WRITE_TIMEOUT, Refusal};
use crate::groups::{ASSIGNORS, AWAY, JOINING, Scene};

impl Serve for ConsumerGroupHeartbeatRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> ConsumerGroupHeartbeatResponse {
        let interval = if self.member_epoch < JOINING { 0 } else { cluster.settings.group_heartbeat_interval };
        match heartbeat(self, cluster, call) {
            Ok(response) => response.heartbeat_interval_ms(interval.try_into().unwrap_or(i32::MAX)),
            Err(refusal) => {
                ConsumerGroupHeartbeatResponse::default().error(refusal.code).error_message(refusal.message)
            }
        }
    }
}

fn heartbeat(
    request: &ConsumerGroupHeartbeatRequest,
    cluster: &mut Cluster,
    call: &Call,
) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
    call.admitted()?;
    check(request, call.version)?;
    cluster.check_group(&request.group_id, call.node)?;
    let joins = request.member_epoch == JOINING;
    if joins {
        let names = request.subscribed_topic_names.iter().flatten().chain([&request.member_id]);
        cluster.open_group(&request.group_id, names.map(|name| name.len() + Budget::ENTRY).sum())?;
    }
    let id = if request.member_id.is_empty() { cluster.new_member_id() } else { request.member_id.clone() };
    let (session_timeout, now) = (cluster.settings.group_session_timeout, cluster.now);
    // A deposed coordinator moves no partition: Kafka replicates a new epoch, an assignment or a leave before it answers.
    if cluster.is_stale {
        let needs_write = cluster.with_members(&request.group_id, |members, topics| {
            Some(members.consumer()?.needs_write(&id, request, &Scene { topics, session_timeout, now }))
        });
        if needs_write == Some(true) {
            cluster.check_replicated(GROUP_WRITE_TIMEOUT)?;
        }
    }
    let response = cluster.with_members(&request.group_id, |members, topics| {
        let group = if joins { members.make_consumer() } else { members.consumer() }?;
        Some(group.heartbeat(&id, request, &Scene { topics, session_timeout, now }))
    });
    let missing =
        "the group does not exist under the consumer protocol, and the embedded broker converts only empty ones";
    Ok(response.ok_or_else(|| Refusal::new(ErrorCode::GROUP_ID_NOT_FOUND, missing))??)
}

fn check(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<(), Refusal> {
    let epoch = request.member_epoch;
    let invalid = if request.member_id.is_empty() && (version >= 1 || epoch != JOINING) {
        "the member id is empty"
    } else if [Some(&request.group_id), request.instance_id.as_ref(), request.rack_id.as_ref()]
        .into_iter()
        .any(|id| id.is_some_and(String::is_empty))
    {
        "a group id, an instance id or a rack cannot be empty"
    } else if epoch < AWAY || (epoch == AWAY && request.instance_id.is_none()) {
        "the member epoch is below -1, which is only for a static member's -2"
    } else if request.subscribed_topic_regex.as_ref().is_some_and(|regex| !regex.is_empty()) {
        let message = "the embedded broker takes subscriptions by name only";
        return Err(Refusal::new(ErrorCode::INVALID_REGULAR_EXPRESSION, message));
    } else if epoch == JOINING && (request.rebalance_timeout_ms == -1 || request.subscribed_topic_names.is_none()) {
        "a member joins with a rebalance timeout and a subscription"
    } else if epoch == JOINING && request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()) {
        "a member joins with an empty list of partitions"
    } else if request.server_assignor.as_deref().is_some_and(|name| !ASSIGNORS.contains(&name)) {
        return Err(Refusal::new(ErrorCode::UNSUPPORTED_ASSIGNOR, format!("the assignors are {ASSIGNORS:?}")));
    } else {
        return Ok(());
    };
    Err(Refusal::new(ErrorCode::INVALID_REQUEST, invalid))
}
