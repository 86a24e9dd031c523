//! Produce: appends record batches to partitions.

use bytes::Bytes;

use crate::wire::message;
use crate::{ErrorCode, Uuid};

message! {
    /// Batches for partitions that one broker leads.
    ProduceRequest {
        transactional_id: Option<String>,
        /// -1 waits for all in-sync replicas and 1 for the leader; 0 gets no response.
        acks: i16,
        timeout_ms: i32,
        topic_data: Vec<TopicProduceData>,
    }

    /// The batches for one topic.
    TopicProduceData {
        name: String [0..=12],
        topic_id: Uuid [13..],
        partition_data: Vec<PartitionProduceData>,
    }

    /// The batch for one partition.
    PartitionProduceData {
        index: i32,
        records: Option<Bytes>,
    }

    /// What became of each batch.
    ProduceResponse {
        responses: Vec<TopicProduceResponse>,
        throttle_time_ms: i32,
    } tagged {
        /// The addresses of the leaders that the partitions' answers point to.
        0 => node_endpoints: Vec<NodeEndpoint> [10..],
    }

    /// One topic's answers.
    TopicProduceResponse {
        name: String [0..=12],
        topic_id: Uuid [13..],
        partition_responses: Vec<PartitionProduceResponse>,
    }

    /// One partition's answer.
    PartitionProduceResponse {
        index: i32,
        error: ErrorCode,
        base_offset: i64,
        /// -1 unless the topic stamps records with the broker's time.
        log_append_time_ms: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        record_errors: Vec<BatchIndexAndErrorMessage> [8..],
        error_message: Option<String> [8..],
    } tagged {
        0 => current_leader: LeaderIdAndEpoch [10..],
    }

    /// A record that made the broker refuse its batch.
    BatchIndexAndErrorMessage {
        batch_index: i32,
        batch_index_error_message: Option<String>,
    }

    /// Where a partition's leadership has gone.
    LeaderIdAndEpoch {
        leader_id: i32 = -1,
        leader_epoch: i32 = -1,
    }

    /// A broker's advertised address.
    NodeEndpoint {
        node_id: i32,
        host: String,
        port: i32,
        rack: Option<String>,
    }
}
