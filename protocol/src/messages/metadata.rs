//! Metadata: the brokers of a cluster and the leaders of its partitions.

use crate::wire::message;
use crate::{ErrorCode, Uuid};

message! {
    /// Asks for the brokers, and for some or all topics.
    MetadataRequest {
        /// Null asks for all topics and empty for none, except that in version 0 empty asks for all.
        topics: Option<Vec<MetadataRequestTopic>> null [1..] = Some(Vec::new()),
        allow_auto_topic_creation: bool [4..] = true,
        include_cluster_authorized_operations: bool [8..=10],
        include_topic_authorized_operations: bool [8..],
    }

    /// A topic to describe.
    MetadataRequestTopic {
        topic_id: Uuid [10..],
        name: Option<String> null [10..] = Some(String::new()),
    }

    /// The cluster as one broker sees it.
    MetadataResponse {
        throttle_time_ms: i32 [3..],
        brokers: Vec<MetadataResponseBroker>,
        cluster_id: Option<String> [2..],
        controller_id: i32 [1..] = -1,
        topics: Vec<MetadataResponseTopic>,
        cluster_authorized_operations: i32 [8..=10] = i32::MIN,
        error: ErrorCode [13..],
    }

    /// A live broker and its advertised address.
    MetadataResponseBroker {
        node_id: i32,
        host: String,
        port: i32,
        rack: Option<String> [1..],
    }

    /// A topic and its partitions.
    MetadataResponseTopic {
        error: ErrorCode,
        /// Null when the topic was asked for by an id that does not exist.
        name: Option<String> null [12..] = Some(String::new()),
        topic_id: Uuid [10..],
        is_internal: bool [1..],
        /// In no particular order.
        partitions: Vec<MetadataResponsePartition>,
        topic_authorized_operations: i32 [8..] = i32::MIN,
    }

    /// A partition's leader and replicas.
    MetadataResponsePartition {
        error: ErrorCode,
        partition_index: i32,
        /// -1 while there is no leader.
        leader_id: i32,
        leader_epoch: i32 [7..] = -1,
        replica_nodes: Vec<i32>,
        isr_nodes: Vec<i32>,
        offline_replicas: Vec<i32> [5..],
    }
}
