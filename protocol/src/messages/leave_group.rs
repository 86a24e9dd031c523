//! LeaveGroup: takes members out of a group under the classic protocol.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Names one member or, from version 3, several.
    LeaveGroupRequest {
        group_id: String,
        member_id: String [0..=2],
        members: Vec<MemberIdentity> [3..],
    }

    /// One member that leaves.
    MemberIdentity {
        member_id: String,
        group_instance_id: Option<String>,
        reason: Option<String> [5..],
    }

    /// Whether they left.
    LeaveGroupResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode,
        members: Vec<MemberResponse> [3..],
    }

    /// One member's answer.
    MemberResponse {
        member_id: String,
        group_instance_id: Option<String> = Some(String::new()),
        error: ErrorCode,
    }
}
