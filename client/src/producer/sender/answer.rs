//! What a produce response says of one batch.

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::produce::PartitionProduceResponse;

use crate::error::{Compose, Error, ErrorClass};
use crate::producer::delivery::Stored;
use crate::producer::sequencer::Answer;

pub(super) fn read(response: &PartitionProduceResponse) -> Answer {
    let known = |value: i64| (value >= 0).then_some(value);
    if response.error.is_ok() {
        let (offset, log_append_time) = (known(response.base_offset), known(response.log_append_time_ms));
        return Answer::Stored(Stored { offset, log_append_time });
    }
    let culprit = response.record_errors.first().and_then(|record| record.batch_index_error_message.as_deref());
    let error = Error::refused_with(response.error, culprit.or(response.error_message.as_deref()));
    match response.error {
        ErrorCode::DUPLICATE_SEQUENCE_NUMBER => Answer::Stored(Stored::default()),
        ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER | ErrorCode::UNKNOWN_PRODUCER_ID => Answer::OutOfOrder(error),
        ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE => Answer::TooLarge(error),
        // These are decided before the append.
        ErrorCode::CONCURRENT_TRANSACTIONS | ErrorCode::NOT_ENOUGH_REPLICAS | ErrorCode::UNKNOWN_TOPIC_ID => {
            Answer::Retry { error, maybe_applied: false }
        }
        // Old brokers say CORRUPT_MESSAGE for an invalid record, and the same bytes would meet the same answer.
        ErrorCode::CORRUPT_MESSAGE
        | ErrorCode::INVALID_RECORD
        | ErrorCode::INVALID_TIMESTAMP
        | ErrorCode::INVALID_TOPIC_EXCEPTION
        | ErrorCode::INVALID_REQUIRED_ACKS
        | ErrorCode::INVALID_PRODUCER_EPOCH
        | ErrorCode::INVALID_PRODUCER_ID_MAPPING
        | ErrorCode::INVALID_TXN_STATE
        | ErrorCode::PRODUCER_FENCED
        | ErrorCode::TRANSACTION_ABORTABLE
        | ErrorCode::TOPIC_AUTHORIZATION_FAILED
        | ErrorCode::CLUSTER_AUTHORIZATION_FAILED
        | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        | ErrorCode::UNSUPPORTED_COMPRESSION_TYPE
        | ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT => {
            Answer::Refused { error: error.classed(ErrorClass::Fatal), maybe_applied: false }
        }
        // A leader that loses its place while it waits for its followers answers as if it had never had it.
        code if code.is_retriable() => Answer::Retry { error, maybe_applied: true },
        _ => Answer::Refused { error, maybe_applied: true },
    }
}

impl Answer {
    pub(super) fn error(&self) -> Option<&Error> {
        match self {
            Self::Stored(_) => None,
            Self::Retry { error, .. }
            | Self::Refused { error, .. }
            | Self::OutOfOrder(error)
            | Self::TooLarge(error) => Some(error),
        }
    }
}
