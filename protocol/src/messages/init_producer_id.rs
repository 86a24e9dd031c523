//! InitProducerId: gets a producer id and epoch, and fences earlier holders of a transactional id.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Starts a producer, or moves one to its next epoch.
    InitProducerIdRequest {
        /// A producer without transactions must set null: brokers refuse an empty id.
        transactional_id: Option<String> = Some(String::new()),
        transaction_timeout_ms: i32,
        /// Set, with the epoch, by a producer that already has an id.
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }

    /// The producer id and epoch to write with.
    InitProducerIdResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        producer_id: i64 = -1,
        producer_epoch: i16,
    }
}
