//! What became of a transaction, and how that is known.

use std::fmt;

use fencepost_client::seam::Compose;
use fencepost_client::{Error, ErrorClass, ErrorKind, Outcome, Result};

use crate::HeldPartition;
use crate::coordinator::Decision;
use crate::{PartitionFinding, Token};

/// What became of a transaction, with the evidence. Its `Display` is one sentence for people.
#[derive(Clone, Debug)]
pub struct Resolution {
    pub(crate) outcome: Outcome,
    pub(crate) likely: Option<Outcome>,
    pub(crate) evidence: Evidence,
    pub(crate) explanation: String,
    pub(crate) partitions: Vec<PartitionFinding>,
    pub(crate) held: Vec<HeldPartition>,
    pub(crate) token: Option<Token>,
    /// Kafka has lost some of its records, and it is not proven aborted.
    pub(crate) has_lost_records: bool,
    /// The coordinator had written every marker that it ever will before the logs were read.
    pub(crate) is_complete: bool,
}

/// What an outcome rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Evidence {
    /// The partitions' logs, which are what readers see.
    Log,
    /// The word of the transaction coordinator, which no log that could be read contradicts.
    Coordinator,
    /// The transaction is empty, so either outcome is true of it.
    Empty,
    /// Nothing: the outcome is unknown.
    None,
}

impl Resolution {
    pub(crate) fn new(outcome: Outcome, evidence: Evidence, explanation: impl Into<String>) -> Self {
        Self {
            outcome,
            likely: None,
            evidence,
            explanation: explanation.into(),
            partitions: Vec::new(),
            held: Vec::new(),
            token: None,
            has_lost_records: false,
            is_complete: false,
        }
    }

    pub(crate) fn unknown(likely: Option<Outcome>, explanation: impl Into<String>) -> Self {
        Self { likely, ..Self::new(Outcome::Unknown, Evidence::None, explanation) }
    }

    /// The resolution inside the error of a commit or abort, if it got far enough to have one.
    pub fn from_error(error: &Error) -> Option<&Self> {
        error.evidence()
    }

    /// The outcome.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// For an unknown outcome, the one that the signs point to. It is for a person to weigh, and proves nothing.
    pub fn likely(&self) -> Option<Outcome> {
        self.likely
    }

    /// What the outcome rests on.
    pub fn evidence(&self) -> Evidence {
        self.evidence
    }

    /// What each partition's log shows, if the logs were read.
    pub fn partitions(&self) -> &[PartitionFinding] {
        &self.partitions
    }

    /// The partitions in which an ended transaction still holds readers back, because Kafka has lost its marker there
    /// and the library could not write it. `fencepost stuck` prints the repair.
    pub fn held_partitions(&self) -> &[HeldPartition] {
        &self.held
    }

    /// The transaction's token, if it has one.
    pub fn token(&self) -> Option<&Token> {
        self.token.as_ref()
    }

    /// `Ok` only if the transaction ended as decided. `cause` is the coordinator's refusal, or why it gave no answer.
    pub(crate) fn expect(self, decision: Decision, cause: Option<Error>) -> Result<Self> {
        if self.outcome == decision.outcome() { Ok(self) } else { Err(self.into_error(cause)) }
    }

    /// The error of a call that wanted another outcome.
    pub(crate) fn into_error(self, cause: Option<Error>) -> Error {
        let class = match self.outcome {
            Outcome::Aborted => ErrorClass::Abortable,
            Outcome::Committed | Outcome::Torn => ErrorClass::Fatal,
            _ => ErrorClass::OutcomeUnknown,
        };
        let kind = if self.has_lost_records { ErrorKind::Lost } else { ErrorKind::Transaction };
        let error = Error::new(kind, Otherwise(self.to_string())).classed(class);
        cause.into_iter().fold(error, Compose::because).ended(self.outcome, self)
    }
}

impl Decision {
    pub(crate) fn outcome(self) -> Outcome {
        match self {
            Self::Commit => Outcome::Committed,
            Self::Abort => Outcome::Aborted,
        }
    }

    /// The operation, for an error's message.
    pub(crate) fn of(self, transactional_id: &str) -> String {
        format!("{} transaction {transactional_id:?}", if self == Self::Commit { "commit" } else { "abort" })
    }
}

impl fmt::Display for Resolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.outcome, self.likely) {
            (Outcome::Unknown, Some(likely)) => write!(f, "its outcome is unknown, likely {likely}")?,
            (Outcome::Unknown, None) => f.write_str("its outcome is unknown")?,
            (outcome, _) => write!(f, "it is {outcome}")?,
        }
        write!(f, " ({})", self.explanation)
    }
}

/// Writes `log`, `coordinator`, `empty` or `none`.
impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Log => "log",
            Self::Coordinator => "coordinator",
            Self::Empty => "empty",
            Self::None => "none",
        })
    }
}

#[derive(Debug)]
struct Otherwise(String);

impl fmt::Display for Otherwise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Otherwise {}
