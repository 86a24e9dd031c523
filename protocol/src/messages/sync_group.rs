//! SyncGroup: hands out a generation's assignment under the classic protocol.

use bytes::Bytes;

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Goes to the group's coordinator, which holds it until the leader has sent its own.
    SyncGroupRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        /// Empty for all but the leader.
        assignments: Vec<SyncGroupRequestAssignment>,
    }

    /// What the leader gives one member.
    SyncGroupRequestAssignment {
        member_id: String,
        assignment: Bytes,
    }

    /// The member's own assignment.
    SyncGroupResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode,
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignment: Bytes,
    }
}
