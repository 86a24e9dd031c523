//! JoinGroup: enters a group under the classic protocol, or takes part in its next generation.

use bytes::Bytes;

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Goes to the group's coordinator, which holds it until every member has joined or timed out.
    JoinGroupRequest {
        group_id: String,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32 [1..] = -1,
        /// Empty the first time.
        member_id: String,
        group_instance_id: Option<String> [5..],
        protocol_type: String,
        /// The most preferred comes first.
        protocols: Vec<JoinGroupRequestProtocol>,
        reason: Option<String> [8..],
    }

    /// An assignor that the member can run, and its subscription.
    JoinGroupRequestProtocol {
        name: String,
        metadata: Bytes,
    }

    /// The new generation.
    JoinGroupResponse {
        throttle_time_ms: i32 [2..],
        error: ErrorCode,
        generation_id: i32 = -1,
        protocol_type: Option<String> [7..],
        protocol_name: Option<String> null [7..] = Some(String::new()),
        leader: String,
        /// Tells a static leader that has come back that the assignment stands.
        skip_assignment: bool [9..],
        member_id: String,
        /// Empty for all but the leader.
        members: Vec<JoinGroupResponseMember>,
    }

    /// A member, and its subscription for the chosen assignor.
    JoinGroupResponseMember {
        member_id: String,
        group_instance_id: Option<String> [5..],
        metadata: Bytes,
    }
}
