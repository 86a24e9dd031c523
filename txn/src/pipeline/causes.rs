//! Which failures of a transaction a pipeline rides out.

use fencepost_client::seam::Compose;
use fencepost_client::{Error, ErrorClass, ErrorKind};
use fencepost_protocol::ErrorCode;

use crate::producer::{next_begin_mends, was_ended_elsewhere};

/// The group has moved on without the member.
const STALE: [ErrorCode; 5] = [
    ErrorCode::ILLEGAL_GENERATION,
    ErrorCode::UNKNOWN_MEMBER_ID,
    ErrorCode::REBALANCE_IN_PROGRESS,
    ErrorCode::FENCED_MEMBER_EPOCH,
    ErrorCode::STALE_MEMBER_EPOCH,
];

/// The transaction is spoilt, and its records are not at fault.
const SPOILT: [ErrorCode; 6] = [
    ErrorCode::INVALID_PRODUCER_EPOCH,
    ErrorCode::INVALID_PRODUCER_ID_MAPPING,
    ErrorCode::INVALID_TXN_STATE,
    ErrorCode::TRANSACTION_ABORTABLE,
    ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
    ErrorCode::UNKNOWN_PRODUCER_ID,
];

/// Whether the same input may well succeed in another transaction.
pub(super) fn is_passing(error: &Error) -> bool {
    match error.class() {
        ErrorClass::Retriable | ErrorClass::OutcomeUnknown => true,
        ErrorClass::Abortable => {
            is_stale(error)
                // What may be a lost marker may also be another writer's transaction, which will end.
                || error.kind() == ErrorKind::Refused
                || std::iter::successors(Some(error), |error| error.last_cause()).any(|error| {
                    error.kind() == ErrorKind::Timeout
                        || next_begin_mends(error)
                        || was_ended_elsewhere(error)
                        || error.code().is_some_and(|code| SPOILT.contains(&code))
                })
        }
        _ => false,
    }
}

/// Another instance with the member's instance id ends the pipeline, though the producer could go on.
pub(super) fn for_good(error: Error) -> Error {
    if error.code() == Some(ErrorCode::FENCED_INSTANCE_ID) { error.classed(ErrorClass::Fenced) } else { error }
}

/// Whether the group refused the identity under which the offsets were sent.
pub(super) fn is_stale(error: &Error) -> bool {
    error.code().is_some_and(|code| STALE.contains(&code))
}
