//! FindCoordinator: which broker looks after a group or a transactional id.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Asks for one key's coordinator or, from version 4, for several.
    FindCoordinatorRequest {
        key: String [0..=3],
        /// 0 for a group and 1 for a transactional id.
        key_type: i8 [1..],
        coordinator_keys: Vec<String> [4..],
    }

    /// The coordinator or, from version 4, a list of them.
    FindCoordinatorResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode [0..=3],
        error_message: Option<String> [1..=3] = Some(String::new()),
        node_id: i32 [0..=3],
        host: String [0..=3],
        port: i32 [0..=3],
        coordinators: Vec<Coordinator> [4..],
    }

    /// One key's coordinator.
    Coordinator {
        key: String,
        node_id: i32,
        host: String,
        port: i32,
        error: ErrorCode,
        error_message: Option<String> = Some(String::new()),
    }
}
