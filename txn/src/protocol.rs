//! The two ways in which Kafka runs a transaction.

use std::fmt;

/// Which of Kafka's two transaction protocols a transaction runs under.
///
/// A producer follows the cluster's `transaction.version`, and changes over between two transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// That of `transaction.version` 0 and 1, and of brokers before 4.0. One epoch can serve many transactions.
    V1,
    /// That of `transaction.version` 2 (KIP-890). Each transaction has an epoch of its own.
    V2,
}

impl Protocol {
    pub(crate) fn at_level(level: i16) -> Self {
        if level >= 2 { Self::V2 } else { Self::V1 }
    }

    /// A broker offers the versions of v2 at every level, and the version alone tells it which protocol is meant.
    pub(crate) fn produce_versions(self) -> (i16, i16) {
        match self {
            Self::V1 => (3, 11),
            Self::V2 => (12, i16::MAX),
        }
    }
}

/// Writes `v1` or `v2`.
impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::V1 => "v1",
            Self::V2 => "v2",
        })
    }
}
