//! What every API's reply can do wrong.

use fencepost_protocol::ErrorCode;
use snafu::Snafu;

use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};

#[derive(Debug, Snafu)]
#[snafu(display("the broker's reply leaves it out"))]
struct LeftOut;

/// The error for a partition, id or group that a request named and its reply does not. Silence is never an answer.
pub fn left_out() -> Error {
    Error::new(ErrorKind::Malformed, LeftOut)
}

/// `value`, unless the code that came with it is an error.
pub fn unless_refused<T>(code: ErrorCode, value: T) -> Result<T> {
    if code.is_ok() { Ok(value) } else { Err(Error::refused(code)) }
}

/// The first error that is not retriable, or else the first of all.
pub(super) fn most_severe(errors: impl IntoIterator<Item = Error>) -> Option<Error> {
    errors.into_iter().min_by_key(|error| error.class() == ErrorClass::Retriable)
}
