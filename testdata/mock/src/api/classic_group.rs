//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::ops::RangeInclusive;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::heartbeat::*;
use fencepost_protocol::messages::join_group::*;
use fencepost_protocol::messages::leave_group::*;
use fencepost_protocol::messages::sync_group::*;

use super::{Call, Hold, Progress, Serve, code};
use crate::cluster::{Budget, Cluster};
use crate::groups::{Claim, ClassicGroup, Reply, refused_join, refused_sync};

/// Up to Kafka's `group.max.session.timeout.ms`. Tests want short ones, so there is no least.
const SESSION_TIMEOUTS: RangeInclusive<i32> = 1..=1_800_000;

impl Hold for JoinGroupRequest {
    type Held = Reply<JoinGroupResponse>;

    fn begin(self, cluster: &mut Cluster, call: &Call) -> Self::Held {
        let reply = Reply::default();
        if let Err(code) = join(&self, cluster, call, &reply) {
            reply.get_or_init(|| refused_join(code).member_id(self.member_id));
        }
        reply
    }

    fn resume(reply: &Self::Held, _: &mut Cluster, _: &Call) -> Progress<JoinGroupResponse> {
        reply.get().cloned().map_or(Progress::Waiting(None), Progress::Ready)
    }
}

fn join(
    request: &JoinGroupRequest,
    cluster: &mut Cluster,
    call: &Call,
    reply: &Reply<JoinGroupResponse>,
) -> Result<(), ErrorCode> {
    call.admitted()?;
    cluster.check_group(&request.group_id, call.node)?;
    if !SESSION_TIMEOUTS.contains(&request.session_timeout_ms) {
        return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
    }
    if request.member_id.is_empty() || cluster.groups.exists(&request.group_id) {
        let sizes = request.protocols.iter().map(|it| Budget::ENTRY + it.name.len() + it.metadata.len());
        cluster.open_group(&request.group_id, sizes.sum())?;
    }
    let (new_id, now) = (cluster.new_member_id(), cluster.now);
    let joined = cluster.with_members(&request.group_id, |members, _| match members.make_classic() {
        Some(group) => Some(group.join((request, call.version), new_id, reply, now)),
        None => Some(Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)),
    });
    joined.unwrap_or(Err(ErrorCode::UNKNOWN_MEMBER_ID))
}

impl Hold for SyncGroupRequest {
    type Held = Reply<SyncGroupResponse>;

    fn begin(self, cluster: &mut Cluster, call: &Call) -> Self::Held {
        let (reply, now) = (Reply::default(), cluster.now);
        let is_deposed = cluster.is_stale;
        let sync = |group: &mut ClassicGroup| group.sync(&self, &reply, is_deposed, now);
        if call.version >= 5 && (self.protocol_type.is_none() || self.protocol_name.is_none()) {
            reply.get_or_init(|| refused_sync(ErrorCode::INCONSISTENT_GROUP_PROTOCOL));
        } else if let Err(code) = in_group(cluster, call, &self.group_id, sync) {
            reply.get_or_init(|| refused_sync(code));
        }
        reply
    }

    fn resume(reply: &Self::Held, _: &mut Cluster, _: &Call) -> Progress<SyncGroupResponse> {
        reply.get().cloned().map_or(Progress::Waiting(None), Progress::Ready)
    }
}

impl Serve for HeartbeatRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> HeartbeatResponse {
        let (instance_id, now) = (self.group_instance_id.as_deref(), cluster.now);
        let claim = Claim { generation: self.generation_id, member_id: &self.member_id, instance_id };
        let heard = in_group(cluster, call, &self.group_id, |group| group.heartbeat(claim, now));
        HeartbeatResponse::default().error(code(&heard))
    }
}

impl Serve for LeaveGroupRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> LeaveGroupResponse {
        let now = cluster.now;
        if call.version < 3 {
            let left = in_group(cluster, call, &self.group_id, |group| group.leave(&self.member_id, None, now));
            return LeaveGroupResponse::default().error(code(&left));
        }
        if let Err(code) = call.admitted().and(cluster.check_group(&self.group_id, call.node)) {
            return LeaveGroupResponse::default().error(code);
        }
        let members = self.members.iter().map(|it| {
            let leave = |group: &mut ClassicGroup| group.leave(&it.member_id, it.group_instance_id.as_deref(), now);
            let response = MemberResponse::default().error(code(&in_group(cluster, call, &self.group_id, leave)));
            response.member_id(&it.member_id).group_instance_id(it.group_instance_id.clone())
        });
        LeaveGroupResponse::default().members(members.collect())
    }
}

fn in_group(
    cluster: &mut Cluster,
    call: &Call,
    group: &str,
    change: impl FnOnce(&mut ClassicGroup) -> Result<(), ErrorCode>,
) -> Result<(), ErrorCode> {
    call.admitted()?;
    cluster.check_group(group, call.node)?;
    cluster.with_members(group, |members, _| members.classic().map(change)).unwrap_or(Err(ErrorCode::UNKNOWN_MEMBER_ID))
}
