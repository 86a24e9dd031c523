//! DeleteTopics: removes topics and their records.

use crate::wire::message;
use crate::{ErrorCode, Uuid};

message! {
    /// The topics to remove.
    DeleteTopicsRequest {
        topics: Vec<DeleteTopicState> [6..],
        topic_names: Vec<String> [0..=5],
        timeout_ms: i32,
    }

    /// A topic by name or by id. Brokers refuse an entry that has both.
    DeleteTopicState {
        name: Option<String>,
        topic_id: Uuid,
    }

    /// Whether each topic was removed.
    DeleteTopicsResponse {
        throttle_time_ms: i32,
        responses: Vec<DeletableTopicResult>,
    }

    /// One topic's answer.
    DeletableTopicResult {
        name: Option<String> null [6..] = Some(String::new()),
        topic_id: Uuid [6..],
        error: ErrorCode,
        error_message: Option<String> [5..],
    }
}
