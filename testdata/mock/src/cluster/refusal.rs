//! An error code with the words that go beside it.

use std::fmt;

use fencepost_protocol::ErrorCode;

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) code: ErrorCode,
    pub(crate) message: Option<String>,
}

impl Refusal {
    /// The message may quote a request, so it is cut to what a string on the wire can hold.
    pub(crate) fn new(code: ErrorCode, message: impl fmt::Display) -> Self {
        Self { code, message: Some(message.to_string().chars().take(1000).collect()) }
    }

    /// The two fields that a response has for an outcome.
    pub(crate) fn fields<T>(outcome: &Result<T, Self>) -> (ErrorCode, Option<String>) {
        outcome.as_ref().err().map_or((ErrorCode::NONE, None), |refusal| (refusal.code, refusal.message.clone()))
    }
}

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None }
    }
}

impl From<Refusal> for ErrorCode {
    fn from(refusal: Refusal) -> Self {
        refusal.code
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => f.write_str(message),
            None => self.code.fmt(f),
        }
    }
}
