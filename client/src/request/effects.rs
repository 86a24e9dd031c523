//! Which refusals prove that a request changed nothing.
//!
//! A code is listed for an API only if Apache Kafka 2.8, 3.9 and 4.3 all give it before the change and never after. Any
//! other code, UNKNOWN_SERVER_ERROR and codes that this release does not know included, leaves the change open. A
//! refusal speaks for its own attempt, and for its own partition or topic, and says nothing of earlier attempts.

use fencepost_protocol::{ApiKey, ErrorCode};

/// A broker checks these before it hands any request to the part that serves it.
const ANY_REQUEST: &[ErrorCode] = &[
    ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
    ErrorCode::GROUP_AUTHORIZATION_FAILED,
    ErrorCode::TOPIC_AUTHORIZATION_FAILED,
    ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    ErrorCode::INVALID_REQUEST,
    ErrorCode::UNSUPPORTED_VERSION,
];

/// The checks of a producer id and epoch. Old request versions get INVALID_PRODUCER_EPOCH for PRODUCER_FENCED.
const WRONG_PRODUCER: &[ErrorCode] =
    &[ErrorCode::PRODUCER_FENCED, ErrorCode::INVALID_PRODUCER_EPOCH, ErrorCode::INVALID_PRODUCER_ID_MAPPING];

// A transaction coordinator appends to its log, waits for the replicas, and then looks the id up again. A failed wait
// becomes COORDINATOR_NOT_AVAILABLE or NOT_COORDINATOR, and a lookup during a reload COORDINATOR_LOAD_IN_PROGRESS. The
// entry is in the log in each case, so none of the three is listed for the next three APIs.

/// EndTxn repeats its checks after the append, but on a Prepare state that only its own markers can end, so they fail
/// only the first time. CONCURRENT_TRANSACTIONS is also the answer once the same decision has been made.
const END_TXN: &[ErrorCode] = &[ErrorCode::INVALID_TXN_STATE, ErrorCode::TRANSACTION_ABORTABLE];

/// CONCURRENT_TRANSACTIONS is how InitProducerId reports that it has just aborted the open transaction.
const INIT_PRODUCER_ID: &[ErrorCode] = &[ErrorCode::INVALID_TRANSACTION_TIMEOUT];

/// One unknown partition stops the whole request, and the others get OPERATION_NOT_ATTEMPTED.
const ADD_TO_TXN: &[ErrorCode] = &[
    ErrorCode::CONCURRENT_TRANSACTIONS,
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode::OPERATION_NOT_ATTEMPTED,
    ErrorCode::INVALID_TXN_STATE,
    ErrorCode::TRANSACTION_ABORTABLE,
];

/// A group coordinator says that it is loading only before it writes, but translates failed appends as the transaction
/// coordinator does. UNKNOWN_TOPIC_OR_PARTITION is not listed because the other partitions' offsets are stored.
const OFFSET_COMMIT: &[ErrorCode] = &[
    ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode::INVALID_GROUP_ID,
    ErrorCode::GROUP_ID_NOT_FOUND,
    ErrorCode::UNKNOWN_MEMBER_ID,
    ErrorCode::ILLEGAL_GENERATION,
    ErrorCode::REBALANCE_IN_PROGRESS,
    ErrorCode::FENCED_INSTANCE_ID,
    ErrorCode::STALE_MEMBER_EPOCH,
    ErrorCode::FENCED_MEMBER_EPOCH,
    ErrorCode::OFFSET_METADATA_TOO_LARGE,
    ErrorCode::INVALID_COMMIT_OFFSET_SIZE,
    ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT,
];

/// The verification of a transactional write with its coordinator. Under transaction version 2 that step adds the
/// partition to the transaction, which stays so when the write is then refused.
const VERIFICATION: &[ErrorCode] =
    &[ErrorCode::CONCURRENT_TRANSACTIONS, ErrorCode::INVALID_TXN_STATE, ErrorCode::TRANSACTION_ABORTABLE];

/// What a leader checks before it appends a batch or a marker. While it waits for its followers, it can lose the
/// partition, and then answers NOT_LEADER_OR_FOLLOWER or UNKNOWN_TOPIC_OR_PARTITION as if it had never had it.
const APPEND: &[ErrorCode] = &[
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::MESSAGE_TOO_LARGE,
    ErrorCode::RECORD_LIST_TOO_LARGE,
    ErrorCode::CORRUPT_MESSAGE,
    ErrorCode::INVALID_RECORD,
    ErrorCode::INVALID_TIMESTAMP,
    ErrorCode::INVALID_TOPIC_EXCEPTION,
    ErrorCode::INVALID_REQUIRED_ACKS,
    ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
    ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT,
    ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
    ErrorCode::UNKNOWN_PRODUCER_ID,
    ErrorCode::TRANSACTION_COORDINATOR_FENCED,
    ErrorCode::UNKNOWN_TOPIC_ID,
];

/// A leader moves its log start before it waits for its followers, so the errors of a lost partition are not listed.
const DELETE_RECORDS: &[ErrorCode] =
    &[ErrorCode::OFFSET_OUT_OF_RANGE, ErrorCode::POLICY_VIOLATION, ErrorCode::INVALID_TOPIC_EXCEPTION];

/// What a controller checks before it writes. NOT_CONTROLLER is not listed: a KRaft controller that loses its place
/// gives it for the records that it has appended, which its successor may commit.
///
/// The broker that forwards a request sends it again to that successor, unseen by the client. So the code with which a
/// controller refuses a repeat is not listed for its API: TOPIC_ALREADY_EXISTS for CreateTopics, INVALID_PARTITIONS
/// for CreatePartitions, and an unknown topic for DeleteTopics.
const CONTROLLER: &[ErrorCode] = &[
    ErrorCode::THROTTLING_QUOTA_EXCEEDED,
    ErrorCode::POLICY_VIOLATION,
    ErrorCode::INVALID_TOPIC_EXCEPTION,
    ErrorCode::INVALID_REPLICATION_FACTOR,
    ErrorCode::INVALID_REPLICA_ASSIGNMENT,
    ErrorCode::INVALID_CONFIG,
    ErrorCode::REASSIGNMENT_IN_PROGRESS,
    ErrorCode::TOPIC_DELETION_DISABLED,
];

/// Whether a request that was answered with this code may have taken effect.
///
/// It is `false` for the APIs that only read, and for those of group membership, which nothing rests on.
pub fn may_have_applied(api: ApiKey, code: ErrorCode) -> bool {
    let before_any_change: &[&[ErrorCode]] = match api {
        ApiKey::END_TXN => &[WRONG_PRODUCER, END_TXN],
        ApiKey::INIT_PRODUCER_ID => &[WRONG_PRODUCER, INIT_PRODUCER_ID],
        ApiKey::ADD_PARTITIONS_TO_TXN | ApiKey::ADD_OFFSETS_TO_TXN => &[WRONG_PRODUCER, ADD_TO_TXN],
        ApiKey::OFFSET_COMMIT => &[OFFSET_COMMIT],
        ApiKey::TXN_OFFSET_COMMIT => &[WRONG_PRODUCER, VERIFICATION, OFFSET_COMMIT],
        ApiKey::PRODUCE => &[WRONG_PRODUCER, VERIFICATION, APPEND],
        ApiKey::WRITE_TXN_MARKERS => &[WRONG_PRODUCER, APPEND],
        ApiKey::DELETE_RECORDS => &[DELETE_RECORDS],
        ApiKey::CREATE_TOPICS => &[CONTROLLER, &[ErrorCode::INVALID_PARTITIONS]],
        ApiKey::CREATE_PARTITIONS | ApiKey::INCREMENTAL_ALTER_CONFIGS => {
            &[CONTROLLER, &[ErrorCode::UNKNOWN_TOPIC_OR_PARTITION]]
        }
        ApiKey::DELETE_TOPICS => &[CONTROLLER],
        _ => return false,
    };
    !ANY_REQUEST.contains(&code) && !before_any_change.iter().any(|codes| codes.contains(&code))
}
