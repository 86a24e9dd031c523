//! DeleteRecords: moves the start of partitions forward.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Goes to the partitions' leader.
    DeleteRecordsRequest {
        topics: Vec<DeleteRecordsTopic>,
        timeout_ms: i32,
    }

    /// The partitions to trim in one topic.
    DeleteRecordsTopic {
        name: String,
        partitions: Vec<DeleteRecordsPartition>,
    }

    /// Where one partition is to start.
    DeleteRecordsPartition {
        partition_index: i32,
        /// The first offset to keep, or -1 for the high watermark.
        offset: i64,
    }

    /// Where each partition starts now.
    DeleteRecordsResponse {
        throttle_time_ms: i32,
        topics: Vec<DeleteRecordsTopicResult>,
    }

    /// One topic's answers.
    DeleteRecordsTopicResult {
        name: String,
        partitions: Vec<DeleteRecordsPartitionResult>,
    }

    /// One partition's answer.
    DeleteRecordsPartitionResult {
        partition_index: i32,
        low_watermark: i64,
        error: ErrorCode,
    }
}
