//! ListTransactions: the transactional ids that one broker coordinates.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Lists the ids that pass every filter. An empty filter passes all.
    ListTransactionsRequest {
        state_filters: Vec<String>,
        producer_id_filters: Vec<i64>,
        /// Keeps transactions that have run for more milliseconds than this. A negative value keeps all.
        duration_filter: i64 [1..] = -1,
        /// A regular expression.
        transactional_id_pattern: Option<String> [2..],
    }

    /// The ids found.
    ListTransactionsResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        unknown_state_filters: Vec<String>,
        transaction_states: Vec<TransactionState>,
    }

    /// One id and its state.
    TransactionState {
        transactional_id: String,
        producer_id: i64,
        transaction_state: String,
    }
}
