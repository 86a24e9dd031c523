//! Fetch: reads record batches from partitions.

use bytes::Bytes;

use crate::wire::message;
use crate::{ErrorCode, Uuid};

message! {
    /// Asks one broker for records, and lets it wait for them.
    FetchRequest {
        replica_id: i32 [0..=14] = -1,
        max_wait_ms: i32,
        min_bytes: i32,
        /// The first batch is returned whole even if it is larger.
        max_bytes: i32 = i32::MAX,
        /// 0 reads uncommitted records; 1 stops at the last stable offset.
        isolation_level: i8,
        session_id: i32 [7..],
        /// -1 uses no session and 0 opens one.
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten_topics_data: Vec<ForgottenTopic> [7..],
        rack_id: String [11..],
    } tagged {
        0 => cluster_id: Option<String> [12..],
        1 => replica_state: ReplicaState [15..],
    }

    /// Identifies a follower. Consumers leave it at its default.
    ReplicaState {
        replica_id: i32 = -1,
        replica_epoch: i64 = -1,
    }

    /// The partitions to read from one topic.
    FetchTopic {
        topic: String [0..=12],
        topic_id: Uuid [13..],
        partitions: Vec<FetchPartition>,
    }

    /// Where to read one partition.
    FetchPartition {
        partition: i32,
        current_leader_epoch: i32 [9..] = -1,
        fetch_offset: i64,
        last_fetched_epoch: i32 [12..] = -1,
        log_start_offset: i64 [5..] = -1,
        partition_max_bytes: i32,
    } tagged {
        0 => replica_directory_id: Uuid [17..],
        1 => high_watermark: i64 [18..] = i64::MAX,
    }

    /// Partitions to drop from the session.
    ForgottenTopic {
        topic: String [0..=12],
        topic_id: Uuid [13..],
        partitions: Vec<i32>,
    }

    /// The records found.
    FetchResponse {
        throttle_time_ms: i32,
        error: ErrorCode [7..],
        session_id: i32 [7..],
        responses: Vec<FetchableTopicResponse>,
    } tagged {
        /// The addresses of the leaders that the partitions' answers point to.
        0 => node_endpoints: Vec<NodeEndpoint> [16..],
    }

    /// One topic's answers.
    FetchableTopicResponse {
        topic: String [0..=12],
        topic_id: Uuid [13..],
        partitions: Vec<PartitionData>,
    }

    /// One partition's records and offsets.
    PartitionData {
        partition_index: i32,
        error: ErrorCode,
        high_watermark: i64,
        last_stable_offset: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        aborted_transactions: Option<Vec<AbortedTransaction>> = Some(Vec::new()),
        preferred_read_replica: i32 [11..] = -1,
        /// Batches back to back. The last may be cut off.
        records: Option<Bytes>,
    } tagged {
        0 => diverging_epoch: EpochEndOffset [12..],
        1 => current_leader: LeaderIdAndEpoch [12..],
        2 => snapshot_id: SnapshotId [12..],
    }

    /// An aborted transaction, which runs from `first_offset` to its producer's next abort marker.
    AbortedTransaction {
        producer_id: i64,
        first_offset: i64,
    }

    /// The point up to which the reader's log agrees with the leader's.
    EpochEndOffset {
        epoch: i32 = -1,
        end_offset: i64 = -1,
    }

    /// Where a partition's leadership has gone.
    LeaderIdAndEpoch {
        leader_id: i32 = -1,
        leader_epoch: i32 = -1,
    }

    /// The snapshot that a replica of the metadata log should load.
    SnapshotId {
        end_offset: i64 = -1,
        epoch: i32 = -1,
    }

    /// A broker's advertised address.
    NodeEndpoint {
        node_id: i32,
        host: String,
        port: i32,
        rack: Option<String>,
    }
}
