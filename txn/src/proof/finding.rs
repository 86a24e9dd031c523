//! What one partition's log shows of a transaction.

use std::fmt;
use std::sync::Arc;

use fencepost_client::{Error, ErrorClass};

use crate::TokenPartition;

/// What one partition's log shows.
#[derive(Clone, Debug)]
pub struct PartitionFinding {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
    pub(crate) finding: Finding,
    pub(crate) missing_records: u64,
    pub(crate) survivors: Survivors,
    pub(crate) error: Option<Error>,
}

/// What a log shows of a transaction's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// A commit marker follows them.
    Committed,
    /// An abort marker follows them.
    Aborted,
    /// A marker lies among them.
    Torn,
    /// The log has lost some of them, and not by retention, compaction or deletion. An unclean election does that.
    Truncated,
    /// No marker follows them yet.
    Unmarked,
    /// They are not to be found: retention, compaction or deletion took them, so a later marker would prove nothing.
    Gone,
    /// The principal may not read the topic.
    Denied,
    /// The log could not be read in time.
    Unreadable,
}

/// What became of the records that a truncated log still holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Survivors {
    /// A commit marker follows some of them.
    Committed,
    /// There are none, or they are aborted or open.
    NotCommitted,
    /// Their marker has not been read, or the log is not truncated.
    Unknown,
}

impl PartitionFinding {
    /// Whether the log could not be read, for a reason that may pass.
    pub(crate) fn may_become_readable(&self) -> bool {
        let is_retriable = self.error.as_ref().is_none_or(|error| error.class() == ErrorClass::Retriable);
        self.finding == Finding::Unreadable && is_retriable
    }

    pub(crate) fn new(written: &TokenPartition, finding: Finding) -> Self {
        Self {
            topic: written.topic.clone(),
            partition: written.partition,
            finding,
            missing_records: 0,
            survivors: Survivors::Unknown,
            error: None,
        }
    }

    pub(super) fn of_deleted_topic(written: &TokenPartition, error: Error) -> Self {
        Self { missing_records: written.records, error: Some(error), ..Self::new(written, Finding::Gone) }
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// What its log shows.
    pub fn finding(&self) -> Finding {
        self.finding
    }

    /// How many of the transaction's records the partition is known not to hold any more: the log was truncated,
    /// retention or DeleteRecords took them, or the topic was deleted. What compaction may have removed is not counted.
    pub fn missing_records(&self) -> u64 {
        self.missing_records
    }

    /// Why it could not be read, if so.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

/// Writes the variant's name in lower case.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Committed => "committed",
            Self::Aborted => "aborted",
            Self::Torn => "torn",
            Self::Truncated => "truncated",
            Self::Unmarked => "unmarked",
            Self::Gone => "gone",
            Self::Denied => "denied",
            Self::Unreadable => "unreadable",
        })
    }
}
