//! CreateTopics: makes topics.

use crate::wire::message;
use crate::{ErrorCode, Uuid};

message! {
    /// The topics to make.
    CreateTopicsRequest {
        topics: Vec<CreatableTopic>,
        timeout_ms: i32 = 60_000,
        validate_only: bool,
    }

    /// One topic to make.
    CreatableTopic {
        name: String,
        /// -1 leaves it to `assignments` or, from version 4, to the broker.
        num_partitions: i32,
        /// -1 leaves it to `assignments` or, from version 4, to the broker.
        replication_factor: i16,
        assignments: Vec<CreatableReplicaAssignment>,
        configs: Vec<CreatableTopicConfig>,
    }

    /// The brokers chosen for one partition.
    CreatableReplicaAssignment {
        partition_index: i32,
        broker_ids: Vec<i32>,
    }

    /// A setting for the new topic.
    CreatableTopicConfig {
        name: String,
        value: Option<String> = Some(String::new()),
    }

    /// Whether each topic was made.
    CreateTopicsResponse {
        throttle_time_ms: i32,
        topics: Vec<CreatableTopicResult>,
    }

    /// One topic's answer.
    CreatableTopicResult {
        name: String,
        topic_id: Uuid [7..],
        error: ErrorCode,
        error_message: Option<String> = Some(String::new()),
        num_partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Option<Vec<CreatableTopicConfigs>> [5..] = Some(Vec::new()),
    } tagged {
        /// Why `configs` is missing.
        0 => topic_config_error: ErrorCode [5..],
    }

    /// A setting that the new topic has.
    CreatableTopicConfigs {
        name: String,
        value: Option<String> = Some(String::new()),
        read_only: bool,
        config_source: i8 = -1,
        is_sensitive: bool,
    }
}
