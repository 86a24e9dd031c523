//! How the crates of the workspace put an [`Error`] together.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use fencepost_protocol::ErrorCode;
use snafu::Snafu;

use super::refusal::Refusal;
use super::{Details, Error, ErrorClass, ErrorKind};
use crate::Outcome;

#[derive(Debug, Snafu)]
enum Common {
    #[snafu(display("timed out after {after:.1?}"))]
    TimedOut { after: Duration },
    #[snafu(display("the {what} is closed, or its runtime has stopped"))]
    Closed { what: &'static str },
}

/// Constructors and modifiers of [`Error`]. They are a trait so that users of the facade cannot name them.
pub trait Compose: Sized {
    /// An error of the class that is usual for its kind: `Retriable` for the network's, else `Fatal`.
    fn new(kind: ErrorKind, cause: impl std::error::Error + Send + Sync + 'static) -> Self;
    /// A broker's refusal.
    fn refused(code: ErrorCode) -> Self;
    /// A broker's refusal, with the broker's own words if it gave any.
    fn refused_with(code: ErrorCode, message: Option<&str>) -> Self;
    /// A deadline passed.
    fn timed_out(after: Duration, last_cause: Option<Error>) -> Self;
    /// The task behind `what` is gone.
    fn closed(what: &'static str) -> Self;
    /// Names the operation, in the words that follow "cannot".
    #[must_use]
    fn during(self, operation: impl Into<String>) -> Self;
    /// Sets the class.
    #[must_use]
    fn classed(self, class: ErrorClass) -> Self;
    /// Puts another error behind this one, and adopts its code.
    #[must_use]
    fn because(self, cause: Error) -> Self;
    /// Says what became of the transaction, and attaches the evidence.
    #[must_use]
    fn ended(self, outcome: Outcome, evidence: impl Any + Send + Sync) -> Self;
    /// The evidence attached by [`ended`](Self::ended).
    fn evidence<T: Any>(&self) -> Option<&T>;
    /// Whether its own cause is of this type.
    fn is<T: std::error::Error + 'static>(&self) -> bool;
}

impl Compose for Error {
    fn new(kind: ErrorKind, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        use ErrorKind::{Busy, Connect, Disconnected, Resolve, Timeout};
        let class = match kind {
            Resolve | Connect | Disconnected | Timeout | Busy => ErrorClass::Retriable,
            _ => ErrorClass::Fatal,
        };
        Self(Arc::new(Details {
            kind,
            class,
            code: None,
            operations: Vec::new(),
            cause: Arc::new(cause),
            last_cause: None,
            outcome: None,
            attachment: None,
        }))
    }

    fn refused(code: ErrorCode) -> Self {
        Self::refused_with(code, None)
    }

    fn refused_with(code: ErrorCode, message: Option<&str>) -> Self {
        let refusal = Refusal::new(code, message);
        let class = refusal.class();
        Self::new(refusal.kind(), refusal).edit(|details| {
            details.code = Some(code);
            details.class = class;
        })
    }

    fn timed_out(after: Duration, last_cause: Option<Error>) -> Self {
        Self::new(ErrorKind::Timeout, Common::TimedOut { after }).edit(|details| details.last_cause = last_cause)
    }

    fn closed(what: &'static str) -> Self {
        Self::new(ErrorKind::Closed, Common::Closed { what })
    }

    fn during(self, operation: impl Into<String>) -> Self {
        self.edit(|details| details.operations.insert(0, operation.into()))
    }

    fn classed(self, class: ErrorClass) -> Self {
        self.edit(|details| details.class = class)
    }

    fn because(self, cause: Error) -> Self {
        self.edit(|details| {
            details.code = details.code.or(cause.code());
            details.last_cause = Some(cause);
        })
    }

    fn ended(self, outcome: Outcome, evidence: impl Any + Send + Sync) -> Self {
        self.edit(|details| {
            details.outcome = Some(outcome);
            details.attachment = Some(Arc::new(evidence));
        })
    }

    fn evidence<T: Any>(&self) -> Option<&T> {
        self.0.attachment.as_deref()?.downcast_ref()
    }

    fn is<T: std::error::Error + 'static>(&self) -> bool {
        self.0.cause.is::<T>()
    }
}

impl Error {
    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}
