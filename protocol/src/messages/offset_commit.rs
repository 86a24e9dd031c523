//! OffsetCommit: stores a group's offsets.

use crate::wire::message;
use crate::{ErrorCode, Uuid};

message! {
    /// Goes to the group's coordinator.
    OffsetCommitRequest {
        group_id: String,
        /// -1 for a caller that is not a member.
        generation_id_or_member_epoch: i32 = -1,
        member_id: String,
        group_instance_id: Option<String> [7..],
        retention_time_ms: i64 [0..=4] = -1,
        topics: Vec<OffsetCommitRequestTopic>,
    }

    /// One topic's offsets.
    OffsetCommitRequestTopic {
        name: String [0..=9],
        topic_id: Uuid [10..],
        partitions: Vec<OffsetCommitRequestPartition>,
    }

    /// The next offset to read from one partition.
    OffsetCommitRequestPartition {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [6..] = -1,
        committed_metadata: Option<String> = Some(String::new()),
    }

    /// Whether each offset was stored.
    OffsetCommitResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<OffsetCommitResponseTopic>,
    }

    /// One topic's answers.
    OffsetCommitResponseTopic {
        name: String [0..=9],
        topic_id: Uuid [10..],
        partitions: Vec<OffsetCommitResponsePartition>,
    }

    /// One partition's answer.
    OffsetCommitResponsePartition {
        partition_index: i32,
        error: ErrorCode,
    }
}
