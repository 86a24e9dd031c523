//! What became of a transaction, in words and as JSON.

use fencepost::{Error, ErrorClass, Outcome, PartitionFinding, Resolution};
use serde_json::{Value, json};

use crate::output::text;

/// The outcome and its evidence, which never passes over records that the logs no longer hold.
pub(super) fn sentence(resolution: &Resolution) -> String {
    let affected = resolution.partitions().iter().filter(|found| found.missing_records() > 0);
    let partitions = text::count(affected.count() as u64, "partition");
    match missing_records(resolution) {
        0 => resolution.to_string(),
        missing => format!("{resolution}; no longer in the log: {} in {partitions}", text::count(missing, "record")),
    }
}

fn missing_records(resolution: &Resolution) -> u64 {
    resolution.partitions().iter().map(PartitionFinding::missing_records).sum()
}

pub(super) fn document(transactional_id: &str, resolution: &Resolution) -> Value {
    let partition = |found: &PartitionFinding| {
        json!({
            "topic": found.topic(),
            "partition": found.partition(),
            "finding": found.finding().to_string(),
            "missing_records": found.missing_records(),
        })
    };
    json!({
        "transactional_id": transactional_id,
        "outcome": resolution.outcome().to_string(),
        "likely": resolution.likely().map(|likely| likely.to_string()),
        "evidence": resolution.evidence().to_string(),
        "explanation": sentence(resolution),
        "missing_records": missing_records(resolution),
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
