//! OffsetForLeaderEpoch: where an epoch ends in a leader's log, which shows whether the log was truncated.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Goes to the partitions' leader.
    OffsetForLeaderEpochRequest {
        /// -1 for a consumer.
        replica_id: i32 [3..] = -2,
        topics: Vec<OffsetForLeaderTopic>,
    }

    /// One topic's questions.
    OffsetForLeaderTopic {
        topic: String,
        partitions: Vec<OffsetForLeaderPartition>,
    }

    /// The epoch to look up in one partition.
    OffsetForLeaderPartition {
        partition: i32,
        current_leader_epoch: i32 = -1,
        leader_epoch: i32,
    }

    /// Where each epoch ends.
    OffsetForLeaderEpochResponse {
        throttle_time_ms: i32,
        topics: Vec<OffsetForLeaderTopicResult>,
    }

    /// One topic's answers.
    OffsetForLeaderTopicResult {
        topic: String,
        partitions: Vec<EpochEndOffset>,
    }

    /// The log's latest epoch that is not after the one asked for, and the offset after its last record.
    EpochEndOffset {
        error: ErrorCode,
        partition: i32,
        leader_epoch: i32 = -1,
        end_offset: i64 = -1,
    }
}
