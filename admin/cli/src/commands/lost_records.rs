//! How `produce` and `copy` end when Kafka has lost records that they committed, as in an unclean election.
//!
//! The stored progress still counts those records, so another run would succeed without them. Exit code 1 would invite it.

use fencepost::{Error, ErrorClass, ErrorKind, Outcome};
use serde_json::Value;

use crate::context::Context;
use crate::failure::{Exit, Failure};

/// Whether the error reports such a loss. One that is found before the commit is abortable, and the next run mends it.
pub(super) fn is_committed_loss(error: &Error) -> bool {
    error.kind() == ErrorKind::Lost && error.class() == ErrorClass::Fatal && error.outcome() != Some(Outcome::Open)
}

/// The failure, with exit code 3, if the error reports such a loss. It prints `document` with the error added.
pub(super) fn committed_loss(context: &Context<'_>, error: &Error, document: &Value) -> Option<Failure> {
    if !is_committed_loss(error) {
        return None;
    }
    let mut document = document.clone();
    document["error"] = error.to_string().into();
    context.output.document_if_none(&document);
    Some(Failure::new(Exit::NeedsPerson, error.to_string()))
}
