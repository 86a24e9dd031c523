//! Heartbeat: keeps a member in its group under the classic protocol.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Goes to the group's coordinator.
    HeartbeatRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
    }

    /// `REBALANCE_IN_PROGRESS` asks the member to join again.
    HeartbeatResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode,
    }
}
