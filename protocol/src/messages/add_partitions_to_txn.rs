//! AddPartitionsToTxn: tells the coordinator which partitions a transaction writes to.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Clients stop at version 3. Later versions are for brokers, and need a broker's rights.
    AddPartitionsToTxnRequest {
        transactions: Vec<AddPartitionsToTxnTransaction> [4..],
        v3_and_below_transactional_id: String [0..=3],
        v3_and_below_producer_id: i64 [0..=3],
        v3_and_below_producer_epoch: i16 [0..=3],
        v3_and_below_topics: Vec<AddPartitionsToTxnTopic> [0..=3],
    }

    /// One transaction in a broker's request.
    AddPartitionsToTxnTransaction {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        verify_only: bool,
        topics: Vec<AddPartitionsToTxnTopic>,
    }

    /// The partitions to add from one topic.
    AddPartitionsToTxnTopic {
        name: String,
        partitions: Vec<i32>,
    }

    /// Whether each partition was added.
    AddPartitionsToTxnResponse {
        throttle_time_ms: i32,
        error: ErrorCode [4..],
        results_by_transaction: Vec<AddPartitionsToTxnResult> [4..],
        results_by_topic_v3_and_below: Vec<AddPartitionsToTxnTopicResult> [0..=3],
    }

    /// One transaction's answers.
    AddPartitionsToTxnResult {
        transactional_id: String,
        topic_results: Vec<AddPartitionsToTxnTopicResult>,
    }

    /// One topic's answers.
    AddPartitionsToTxnTopicResult {
        name: String,
        results_by_partition: Vec<AddPartitionsToTxnPartitionResult>,
    }

    /// One partition's answer.
    AddPartitionsToTxnPartitionResult {
        partition_index: i32,
        partition_error: ErrorCode,
    }
}
