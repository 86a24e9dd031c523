//! DescribeProducers: the producers that a partition remembers.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Asks a replica, usually the leader, about its partitions.
    DescribeProducersRequest {
        topics: Vec<TopicRequest>,
    }

    /// The partitions to ask about in one topic.
    TopicRequest {
        name: String,
        partition_indexes: Vec<i32>,
    }

    /// The producers of each partition.
    DescribeProducersResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicResponse>,
    }

    /// One topic's answers.
    TopicResponse {
        name: String,
        partitions: Vec<PartitionResponse>,
    }

    /// One partition's producers.
    PartitionResponse {
        partition_index: i32,
        error: ErrorCode,
        error_message: Option<String>,
        active_producers: Vec<ProducerState>,
    }

    /// What a partition knows of one producer.
    ProducerState {
        producer_id: i64,
        /// Four bytes here, though two everywhere else.
        producer_epoch: i32,
        last_sequence: i32 = -1,
        last_timestamp: i64 = -1,
        coordinator_epoch: i32,
        /// -1 unless the producer has an open transaction in the partition.
        current_txn_start_offset: i64 = -1,
    }
}
