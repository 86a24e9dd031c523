//! How a consumer reads.

use std::time::Duration;

use super::assignment::Start;

/// Which records of transactions a consumer sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Only committed ones. An open transaction holds back everything behind its first record in the partition.
    #[default]
    ReadCommitted,
    /// All of them, open and aborted ones included.
    ReadUncommitted,
}

impl Isolation {
    pub(crate) fn level(self) -> i8 {
        match self {
            Self::ReadUncommitted => 0,
            Self::ReadCommitted => 1,
        }
    }
}

/// What a consumer does when its position is not in the partition: the records were deleted, the offset is past the
/// end, or the topic was deleted and created again.
///
/// If a new leader has dropped records that were already read, every policy but `Fail` goes on where the logs part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutOfRange {
    /// Gives errors of kind [`OffsetOutOfRange`](crate::ErrorKind::OffsetOutOfRange) until the next seek.
    #[default]
    Fail,
    /// Goes on from the oldest record.
    Beginning,
    /// Goes on from the end.
    End,
}

/// The settings that [`ConsumerBuilder`](super::ConsumerBuilder) documents.
#[derive(Clone, Copy, Debug)]
pub(super) struct Config {
    pub(super) isolation: Isolation,
    pub(super) start: Start,
    /// The time between automatic commits, if there are any.
    pub(super) auto_commit: Option<Duration>,
    pub(super) out_of_range: OutOfRange,
    pub(super) check_crcs: bool,
    pub(super) fetch_min_bytes: usize,
    pub(super) fetch_max_wait: Duration,
    pub(super) fetch_max_bytes: usize,
    pub(super) partition_fetch_bytes: usize,
    pub(super) prefetch_bytes: usize,
    pub(super) max_decompressed_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            isolation: Isolation::default(),
            start: Start::default(),
            auto_commit: None,
            out_of_range: OutOfRange::default(),
            check_crcs: true,
            fetch_min_bytes: 1,
            fetch_max_wait: Duration::from_millis(500),
            fetch_max_bytes: 50 << 20,
            partition_fetch_bytes: 1 << 20,
            prefetch_bytes: 16 << 20,
            max_decompressed_bytes: 128 << 20,
        }
    }
}
