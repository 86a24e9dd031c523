//! Why a command ends with another exit code than 0.

use fencepost::{Error, ErrorClass, ErrorKind, Outcome};

use crate::output::{self, text};

pub(crate) type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// The exit codes. Scripts depend on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Failed = 1,
    BadInput = 2,
    NeedsPerson = 3,
    Unknown = 4,
    Refused = 5,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) exit: Exit,
    pub(crate) message: String,
    /// What state things are left in, and what to do next.
    pub(crate) hints: Vec<String>,
}

impl Failure {
    pub(crate) fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self { exit, message: message.into(), hints: Vec::new() }
    }

    pub(crate) fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    pub(crate) fn at_line(self, line: u64) -> Self {
        Self { message: format!("line {line}: {}", self.message), ..self }
    }
}

/// Reports all of the failures. The exit code is theirs if they share one.
pub(crate) fn all(mut failures: Vec<Failure>) -> Result {
    let Some(mut last) = failures.pop() else { return Ok(()) };
    if failures.iter().any(|failure| failure.exit != last.exit) {
        last.exit = Exit::Failed;
    }
    failures.iter().for_each(output::report);
    Err(last)
}

/// Fails, with every reason, if there are gaps in `what` was printed.
pub(crate) fn incomplete(what: &str, gaps: &[Error]) -> Result {
    const SHOWN: usize = 10;
    if gaps.is_empty() {
        return Ok(());
    }
    let mut failure = Failure::new(Exit::Failed, format!("the {what} is incomplete"));
    failure.hints.extend(gaps.iter().take(SHOWN).map(Error::to_string));
    if gaps.len() > SHOWN {
        failure.hints.push(format!("and {}", text::count((gaps.len() - SHOWN) as u64, "more failure")));
    }
    Err(failure)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = match (error.outcome(), error.class(), error.kind()) {
            (Some(Outcome::Committed | Outcome::Aborted | Outcome::Torn), ..) => Exit::NeedsPerson,
            (Some(Outcome::Unknown), ..) | (_, ErrorClass::OutcomeUnknown, _) => Exit::Unknown,
            (.., ErrorKind::InvalidInput | ErrorKind::InvalidToken) => Exit::BadInput,
            (.., ErrorKind::Refused) => Exit::Refused,
            _ => Exit::Failed,
        };
        Self::new(exit, error.to_string())
    }
}
