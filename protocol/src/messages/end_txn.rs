//! EndTxn: commits or aborts a transaction.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// The decision. From version 5 the coordinator also moves the producer to its next epoch.
    EndTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        /// False aborts.
        committed: bool,
    }

    /// Whether the coordinator recorded the decision. The markers are written afterwards.
    EndTxnResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        /// With the epoch, what the next transaction runs under.
        producer_id: i64 [5..] = -1,
        producer_epoch: i16 [5..] = -1,
    }
}
