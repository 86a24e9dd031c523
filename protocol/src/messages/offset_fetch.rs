//! OffsetFetch: reads the offsets that groups have committed.

use crate::wire::message;
use crate::{ErrorCode, Uuid};

message! {
    /// Asks about one group or, from version 8, about several.
    OffsetFetchRequest {
        group_id: String [0..=7],
        /// Null asks for all topics.
        topics: Option<Vec<OffsetFetchRequestTopic>> [0..=7] null [2..] = Some(Vec::new()),
        groups: Vec<OffsetFetchRequestGroup> [8..],
        /// Makes a partition answer `UNSTABLE_OFFSET_COMMIT` while an open transaction holds an offset for it.
        require_stable: bool [7..],
    }

    /// The partitions of one topic, up to version 7.
    OffsetFetchRequestTopic {
        name: String,
        partition_indexes: Vec<i32>,
    }

    /// One group to ask about.
    OffsetFetchRequestGroup {
        group_id: String,
        member_id: Option<String> [9..],
        member_epoch: i32 [9..] = -1,
        /// Null asks for all topics.
        topics: Option<Vec<OffsetFetchRequestTopics>> = Some(Vec::new()),
    }

    /// The partitions of one topic, from version 8.
    OffsetFetchRequestTopics {
        name: String [0..=9],
        topic_id: Uuid [10..],
        partition_indexes: Vec<i32>,
    }

    /// The offsets of one group or, from version 8, of several.
    OffsetFetchResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<OffsetFetchResponseTopic> [0..=7],
        error: ErrorCode [2..=7],
        groups: Vec<OffsetFetchResponseGroup> [8..],
    }

    /// One topic's offsets, up to version 7.
    OffsetFetchResponseTopic {
        name: String,
        partitions: Vec<OffsetFetchResponsePartition>,
    }

    /// One partition's offset, up to version 7.
    OffsetFetchResponsePartition {
        partition_index: i32,
        /// -1 if the group has committed none.
        committed_offset: i64,
        committed_leader_epoch: i32 [5..] = -1,
        metadata: Option<String> = Some(String::new()),
        error: ErrorCode,
    }

    /// One group's offsets.
    OffsetFetchResponseGroup {
        group_id: String,
        topics: Vec<OffsetFetchResponseTopics>,
        error: ErrorCode,
    }

    /// One topic's offsets, from version 8.
    OffsetFetchResponseTopics {
        name: String [0..=9],
        topic_id: Uuid [10..],
        partitions: Vec<OffsetFetchResponsePartitions>,
    }

    /// One partition's offset, from version 8.
    OffsetFetchResponsePartitions {
        partition_index: i32,
        /// -1 if the group has committed none.
        committed_offset: i64,
        committed_leader_epoch: i32 = -1,
        metadata: Option<String> = Some(String::new()),
        error: ErrorCode,
    }
}
