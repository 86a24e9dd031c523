//! ListGroups: the groups that one broker coordinates.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Lists the groups that pass both filters. An empty filter passes all.
    ListGroupsRequest {
        states_filter: Vec<String> [4..],
        types_filter: Vec<String> [5..],
    }

    /// The groups found.
    ListGroupsResponse {
        throttle_time_ms: i32 [1..],
        error: ErrorCode,
        groups: Vec<ListedGroup>,
    }

    /// One group.
    ListedGroup {
        group_id: String,
        protocol_type: String,
        group_state: String [4..],
        group_type: String [5..],
    }
}
