//! ConsumerGroupHeartbeat: joins, stays in and leaves a group whose coordinator assigns the partitions (KIP-848).

use crate::wire::message;
use crate::{ErrorCode, Uuid};

message! {
    /// Goes to the group's coordinator. A null field, or a timeout of -1, is the same as in the last one.
    ConsumerGroupHeartbeatRequest {
        group_id: String,
        /// From version 1 the member makes it up.
        member_id: String,
        /// 0 joins, -1 leaves, and -2 leaves a static member's place open.
        member_epoch: i32,
        instance_id: Option<String>,
        rack_id: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        subscribed_topic_names: Option<Vec<String>>,
        /// In the syntax of RE2.
        subscribed_topic_regex: Option<String> [1..],
        server_assignor: Option<String>,
        /// What the member owns.
        topic_partitions: Option<Vec<TopicPartitions>>,
    }

    /// Some partitions of one topic.
    TopicPartitions {
        topic_id: Uuid,
        partitions: Vec<i32>,
    }

    /// The member's epoch, and what it is to own.
    ConsumerGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        /// Null if it has not changed.
        assignment: Option<Assignment>,
    }

    /// All that the member is to own.
    Assignment {
        topic_partitions: Vec<TopicPartitions>,
    }
}

crate::wire::nullable!(Assignment);
