//! What a produce response says of one batch.

use fencepost_protocol::messages::produce::PartitionProduceResponse;
use fencepost_protocol::{ApiKey, ErrorCode};

use crate::error::{Compose, Error, ErrorClass};
use crate::producer::delivery::Stored;
use crate::producer::sequencer::Answer;
use crate::request::may_have_applied;

pub(super) fn read(response: &PartitionProduceResponse) -> Answer {
    let known = |value: i64| (value >= 0).then_some(value);
    if response.error.is_ok() {
        let (offset, log_append_time) = (known(response.base_offset), known(response.log_append_time_ms));
        return Answer::Stored(Stored { offset, log_append_time });
    }
    let culprit = response.record_errors.first().and_then(|record| record.batch_index_error_message.as_deref());
    let error = Error::refused_with(response.error, culprit.or(response.error_message.as_deref()));
    let maybe_applied = may_have_applied(ApiKey::PRODUCE, response.error);
    match response.error {
        ErrorCode::DUPLICATE_SEQUENCE_NUMBER => Answer::Stored(Stored::default()),
        ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER | ErrorCode::UNKNOWN_PRODUCER_ID => Answer::OutOfOrder(error),
        ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE => Answer::TooLarge(error),
        // Old brokers say CORRUPT_MESSAGE for an invalid record, and the same bytes would meet the same answer.
        ErrorCode::CORRUPT_MESSAGE => Answer::Refused { error: error.classed(ErrorClass::Fatal), maybe_applied },
        code if code.is_retriable() => Answer::Retry { error, maybe_applied },
        _ => Answer::Refused { error, maybe_applied },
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
