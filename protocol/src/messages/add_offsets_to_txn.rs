//! AddOffsetsToTxn: tells the coordinator that a transaction commits a group's offsets.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Adds the partition that holds a group's offsets to the transaction.
    AddOffsetsToTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        group_id: String,
    }

    /// Whether the group was added.
    AddOffsetsToTxnResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
    }
}
