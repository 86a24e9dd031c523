//! What a member of a group is told.

use super::batch::Batch;

/// Records, or a change in what a consumer owns, from [`Consumer::next_event`](super::Consumer::next_event).
///
/// Partitions come as topics and numbers, in order, and no list is empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Records of a partition that the consumer owns.
    Batch(Batch),
    /// These are the consumer's from now on. None of their records has been returned, so this is the time to
    /// [`seek`](super::ConsumerHandle::seek) to offsets that are kept elsewhere.
    Assigned(Vec<(String, i32)>),
    /// The group wants these back. They stay the consumer's until its next call for records or events, so this is the
    /// time to finish with their records, mark and commit.
    Revoking(Vec<(String, i32)>),
    /// These were taken away, and may have other owners already. Their marks are dropped, and it is too late to commit.
    Lost(Vec<(String, i32)>),
}
