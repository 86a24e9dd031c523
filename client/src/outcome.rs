//! What became of a transaction.

use std::fmt;

/// What became of a transaction. It is never a guess.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It is committed.
    Committed,
    /// It is aborted: on purpose, by a timeout, or by another instance taking the id.
    Aborted,
    /// Some of its records are committed and others aborted. Somebody else ended it while it was being written.
    Torn,
    /// There is no proof either way.
    Unknown,
    /// It has not ended yet.
    Open,
}

impl Outcome {
    /// Whether it is proven committed.
    pub fn is_committed(self) -> bool {
        self == Self::Committed
    }

    /// Whether it is proven aborted.
    pub fn is_aborted(self) -> bool {
        self == Self::Aborted
    }
}

/// Writes `committed`, `aborted`, `torn`, `unknown` or `open`.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Committed => "committed",
            Self::Aborted => "aborted",
            Self::Torn => "torn",
            Self::Unknown => "unknown",
            Self::Open => "open",
        })
    }
}
