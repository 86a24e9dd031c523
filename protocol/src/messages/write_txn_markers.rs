//! WriteTxnMarkers: ends a transaction in its partitions, without asking its coordinator.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Sent to leaders by a coordinator, or by an operator who aborts a hanging transaction.
    WriteTxnMarkersRequest {
        markers: Vec<WritableTxnMarker>,
    }

    /// One transaction's marker and where to write it.
    WritableTxnMarker {
        producer_id: i64,
        producer_epoch: i16,
        /// True commits and false aborts.
        transaction_result: bool,
        topics: Vec<WritableTxnMarkerTopic>,
        coordinator_epoch: i32,
        transaction_version: i8 [2..],
    }

    /// The partitions to mark in one topic.
    WritableTxnMarkerTopic {
        name: String,
        partition_indexes: Vec<i32>,
    }

    /// Whether each marker was written.
    WriteTxnMarkersResponse {
        markers: Vec<WritableTxnMarkerResult>,
    }

    /// One transaction's answers.
    WritableTxnMarkerResult {
        producer_id: i64,
        topics: Vec<WritableTxnMarkerTopicResult>,
    }

    /// One topic's answers.
    WritableTxnMarkerTopicResult {
        name: String,
        partitions: Vec<WritableTxnMarkerPartitionResult>,
    }

    /// One partition's answer.
    WritableTxnMarkerPartitionResult {
        partition_index: i32,
        error: ErrorCode,
    }
}
