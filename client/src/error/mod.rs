//! The one error type, and the two ways to ask what it means.

mod compose;
mod refusal;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use fencepost_protocol::ErrorCode;

pub use compose::Compose;
pub(crate) use refusal::printable;

use crate::Outcome;

/// The result of a call to this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any failure of this library.
///
/// [`class`](Self::class) says what to do next and [`kind`](Self::kind) what went wrong. The message is whole: it
/// names the operation and every cause below it. Cloning is cheap.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    class: ErrorClass,
    code: Option<ErrorCode>,
    /// What was being done, outermost first, each as the words that follow "cannot".
    operations: Vec<String>,
    cause: Arc<dyn std::error::Error + Send + Sync>,
    last_cause: Option<Error>,
    outcome: Option<Outcome>,
    attachment: Option<Arc<dyn Any + Send + Sync>>,
}

/// What the caller should do about an [`Error`].
///
/// The class follows from the operation and its history, never from the broker's code alone: a refusal that follows
/// an unanswered attempt does not show that the attempt failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorClass {
    /// Certainly not applied, and the retries ran out. Repeat the call.
    Retriable,
    /// This transaction cannot commit. Abort it and begin another.
    Abortable,
    /// Another instance owns the transactional id, or the broker timed it out. Stop.
    Fenced,
    /// May have been applied. After a commit, resume with the token that the error carries.
    OutcomeUnknown,
    /// Bad input, denied, unsupported or closed. Fix the cause.
    Fatal,
}

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A host name has no address.
    Resolve,
    /// No connection could be made.
    Connect,
    /// TLS could not be set up: a certificate was refused, or only one side speaks it.
    Tls,
    /// The login failed: wrong credentials, a mechanism that the broker lacks, or only one side uses SASL.
    Authentication,
    /// A connection was lost.
    Disconnected,
    /// A deadline passed. [`Error::last_cause`] tells what stood in the way.
    Timeout,
    /// The principal lacks a right.
    Denied,
    /// The topic, or that partition of it, does not exist.
    UnknownTopic,
    /// A record, a batch or a reply is over a limit.
    TooLarge,
    /// A call that never waits would have had to. Nothing was done.
    Busy,
    /// The handle was closed, or the runtime that served it has stopped.
    Closed,
    /// An argument or a setting is not valid.
    InvalidInput,
    /// A token or other stored state is damaged, of a newer format, or from another cluster.
    InvalidToken,
    /// The broker or this build cannot do what was asked.
    Unsupported,
    /// The peer's bytes are not valid Kafka: a damaged batch, or another kind of server.
    Malformed,
    /// The offset is not in the partition.
    OffsetOutOfRange,
    /// The state of a transaction forbids the call, or it ended otherwise than asked.
    Transaction,
    /// A safety check refused the call. Nothing was changed.
    Refused,
    /// Records that were to be republished are no longer in the log.
    Lost,
    /// The broker refused for another reason. [`Error::code`] tells which.
    Broker,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What to do about it.
    pub fn class(&self) -> ErrorClass {
        self.0.class
    }

    /// The broker's error code, if a broker refused. For a timeout, ask its [`last_cause`](Self::last_cause).
    pub fn code(&self) -> Option<ErrorCode> {
        self.0.code
    }

    /// What became of the transaction, if the failed call was to end one and has something to report.
    pub fn outcome(&self) -> Option<Outcome> {
        self.0.outcome
    }

    /// The failure behind this one, such as the last failed attempt before a timeout.
    pub fn last_cause(&self) -> Option<&Error> {
        self.0.last_cause.as_ref()
    }

    /// Whether TLS or the login failed, which another attempt would only repeat.
    pub(crate) fn is_locked_out(&self) -> bool {
        matches!(self.0.kind, ErrorKind::Tls | ErrorKind::Authentication)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for operation in &self.0.operations {
            write!(f, "cannot {operation}: ")?;
        }
        write!(f, "{}", self.0.cause)?;
        match &self.0.last_cause {
            Some(last) => write!(f, ": {last}"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?}, {:?}", self.0.kind, self.0.class)?;
        if let Some(outcome) = self.0.outcome {
            write!(f, ", {outcome}")?;
        }
        f.write_str(")")
    }
}

impl std::error::Error for Error {}
