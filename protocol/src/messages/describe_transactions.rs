//! DescribeTransactions: what a coordinator holds for transactional ids.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Asks about ids that one broker coordinates.
    DescribeTransactionsRequest {
        transactional_ids: Vec<String>,
    }

    /// The state of each id.
    DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transaction_states: Vec<TransactionState>,
    }

    /// One id's current or latest transaction.
    TransactionState {
        error: ErrorCode,
        transactional_id: String,
        /// A name such as `Ongoing` or `CompleteCommit`.
        transaction_state: String,
        transaction_timeout_ms: i32,
        transaction_start_time_ms: i64,
        producer_id: i64,
        producer_epoch: i16,
        /// The partitions that have no marker yet.
        topics: Vec<TopicData>,
    }

    /// A transaction's partitions in one topic.
    TopicData {
        topic: String,
        partitions: Vec<i32>,
    }
}
