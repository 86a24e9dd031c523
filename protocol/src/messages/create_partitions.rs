//! CreatePartitions: adds partitions to topics.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// The topics to grow.
    CreatePartitionsRequest {
        topics: Vec<CreatePartitionsTopic>,
        timeout_ms: i32,
        validate_only: bool,
    }

    /// One topic to grow.
    CreatePartitionsTopic {
        name: String,
        /// The number of partitions to end up with.
        count: i32,
        /// One for each new partition, or null to let the cluster choose.
        assignments: Option<Vec<CreatePartitionsAssignment>> = Some(Vec::new()),
    }

    /// The brokers chosen for one new partition.
    CreatePartitionsAssignment {
        broker_ids: Vec<i32>,
    }

    /// Whether each topic grew.
    CreatePartitionsResponse {
        throttle_time_ms: i32,
        results: Vec<CreatePartitionsTopicResult>,
    }

    /// One topic's answer.
    CreatePartitionsTopicResult {
        name: String,
        error: ErrorCode,
        error_message: Option<String>,
    }
}
