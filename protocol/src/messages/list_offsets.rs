//! ListOffsets: finds the start or end of a partition, or the offset for a time.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Asks a leader for offsets.
    ListOffsetsRequest {
        /// A consumer must set -1: the default, 0, is a broker's id, and brokers are shown uncommitted offsets.
        replica_id: i32,
        /// With 1, the end of a partition is its last stable offset.
        isolation_level: i8 [2..],
        topics: Vec<ListOffsetsTopic>,
        timeout_ms: i32 [10..],
    }

    /// The partitions to look up in one topic.
    ListOffsetsTopic {
        name: String,
        partitions: Vec<ListOffsetsPartition>,
    }

    /// What to look up in one partition.
    ListOffsetsPartition {
        partition_index: i32,
        current_leader_epoch: i32 [4..] = -1,
        /// Milliseconds since 1970, or -1 for the end and -2 for the start.
        timestamp: i64,
    }

    /// The offsets found.
    ListOffsetsResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<ListOffsetsTopicResponse>,
    }

    /// One topic's answers.
    ListOffsetsTopicResponse {
        name: String,
        partitions: Vec<ListOffsetsPartitionResponse>,
    }

    /// One partition's answer.
    ListOffsetsPartitionResponse {
        partition_index: i32,
        error: ErrorCode,
        timestamp: i64 = -1,
        offset: i64 = -1,
        leader_epoch: i32 [4..] = -1,
    }
}
