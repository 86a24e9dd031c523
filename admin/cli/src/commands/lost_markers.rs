//! How `produce` and `copy` end when a transaction of their id lacks a marker, and so still holds readers back.

use fencepost::{Error, Outcome, Resolution, Token};
use serde_json::Value;

use super::held::Held;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output;

/// The failure, with exit code 3 and the repair, if the error names partitions that are held.
///
/// It prints `document`, which says what the command has done, with those partitions and the error added.
pub(super) fn held_back(context: &Context<'_>, error: &Error, document: &Value) -> Option<Failure> {
    report(context, &Held::of(context, error), error, document)
}

fn report(context: &Context<'_>, held: &Held<'_>, error: &Error, document: &Value) -> Option<Failure> {
    Resolution::from_error(error).filter(|resolution| !resolution.held_partitions().is_empty())?;
    let mut document = document.clone();
    document["error"] = error.to_string().into();
    held.add_to(&mut document);
    context.output.document_if_none(&document);
    Some(held.advise(Failure::new(Exit::NeedsPerson, error.to_string())))
}

/// Judges the wait for the markers of what was committed, whose outer error is an interruption.
///
/// `only` is the token of the committed transaction, if the wait was for no other. The repair is known then.
pub(super) fn check_visible(
    context: &Context<'_>,
    waited: Result<fencepost::Result<()>>,
    only: Option<&Token>,
    document: &Value,
) -> Result {
    match waited {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) => {
            let held = match only {
                Some(token) => {
                    Held::new(context, &error, (token.producer_id(), token.producer_epoch()), Outcome::Committed)
                }
                None => Held::of(context, &error),
            };
            if let Some(failure) = report(context, &held, &error, document) {
                return Err(failure);
            }
            output::warn(error);
            Ok(())
        }
        Err(_) => {
            let message = "interrupted before every partition had shown the commit's marker";
            let mut document = document.clone();
            document["error"] = message.into();
            context.output.document_if_none(&document);
            let look = format!("this shows whether readers are held back: {}", context.line(&["stuck"], &[]));
            Err(Failure::new(Exit::NeedsPerson, message).hint(look))
        }
    }
}
