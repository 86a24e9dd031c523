//! What became of a transaction, as JSON.

use fencepost::{Error, ErrorClass, Outcome, PartitionFinding, Resolution};
use serde_json::{Value, json};

pub(super) fn document(transactional_id: &str, resolution: &Resolution) -> Value {
    let partition = |found: &PartitionFinding| {
        json!({
            "topic": found.topic(),
            "partition": found.partition(),
            "finding": found.finding().to_string(),
        })
    };
    json!({
        "transactional_id": transactional_id,
        "outcome": resolution.outcome().to_string(),
        "likely": resolution.likely().map(|likely| likely.to_string()),
        "evidence": resolution.evidence().to_string(),
        "explanation": resolution.to_string(),
        "partitions": resolution.partitions().iter().map(partition).collect::<Value>(),
    })
}

/// The document of a commit or abort that failed, if it has an outcome to report.
pub(super) fn document_of_error(transactional_id: &str, error: &Error) -> Option<Value> {
    let in_doubt = (error.class() == ErrorClass::OutcomeUnknown).then_some(Outcome::Unknown);
    let bare = |outcome: Outcome| json!({ "transactional_id": transactional_id, "outcome": outcome.to_string() });
    let whole = Resolution::from_error(error).map(|resolution| document(transactional_id, resolution));
    let mut document = whole.or_else(|| error.outcome().or(in_doubt).map(bare))?;
    document["error"] = error.to_string().into();
    Some(document)
}
