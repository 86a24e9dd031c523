//! What the samples of one open transaction in one partition amount to.

use std::fmt;

use fencepost_client::seam::log::Proof;

use crate::TransactionState;

/// Why a transaction is open in a partition, and so what may be done about it.
///
/// Its *owner* is the transactional id that has the records' producer id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// No coordinator will end it, and no commit can have covered its records. An abort marker is safe.
    Hanging,
    /// Its owner has committed it, and the marker is held up or was lost. A commit marker is safe.
    UnmarkedCommit,
    /// Its owner has aborted it, and the marker is held up or was lost. An abort marker is safe.
    UnmarkedAbort,
    /// No coordinator will end it, but its owner may have committed it. Nothing that could be read tells a write that
    /// arrived late from a commit whose marker was lost, so a person must choose the marker.
    Undecided,
    /// No visible id has its producer id: the id has expired, ACLs hide it, or the brokers are older than 3.0. The
    /// transaction may even be live. A person must choose.
    NoOwner,
    /// Its owner's open transaction has taken in records of an older epoch, and will commit or abort them with its own.
    Adopted,
    /// The evidence is incomplete, or contradicts itself. No marker is allowed.
    Unknown,
    /// Its owner has it open. A live writer, a crashed one and a prepared transaction look the same.
    Open,
}

/// What is known of a transaction that had the same start offset before and after its coordinator was asked.
#[derive(Clone, Debug)]
pub(super) struct Samples {
    /// The epoch of the producer's last batch in the partition.
    pub(super) last_epoch: i16,
    /// The epoch of the batch at the start offset, if that could be read.
    pub(super) first_epoch: Option<i16>,
    /// Whether the producer wrote to the partition between the samples.
    pub(super) is_writing: bool,
    /// Whether the log has an abort marker before the start offset that was written after the owner's latest
    /// transaction began, and so belongs to that one.
    pub(super) follows_latest_abort: bool,
    /// What the transaction log or the producer's other partitions prove.
    pub(super) proof: Option<Proof>,
    /// Whether other brokers agree that the samples came from the partition's leader.
    pub(super) is_leader_confirmed: bool,
    pub(super) owner: Ownership,
}

#[derive(Clone, Debug)]
pub(super) enum Ownership {
    /// A broker that had to be asked gave no answer, or other brokers do not agree that it is the coordinator.
    Unanswered,
    /// Every coordinator answered, or none can, and no id has the producer id.
    Missing,
    Found {
        state: TransactionState,
        epoch: i16,
        lists_partition: bool,
        /// Whether an earlier look showed the same transaction in the same state.
        is_steady: bool,
    },
}

pub(super) fn judge(samples: &Samples) -> Verdict {
    use TransactionState::{CompleteAbort, CompleteCommit, Empty, Ongoing, PrepareAbort, PrepareCommit};

    // A broker that has lost its controller goes on answering from its old state.
    if !samples.is_leader_confirmed {
        return Verdict::Unknown;
    }
    let (state, epoch, lists_partition, is_steady) = match &samples.owner {
        Ownership::Unanswered => return Verdict::Unknown,
        // Whoever is still writing has an owner, although it cannot be seen.
        Ownership::Missing if samples.is_writing => return Verdict::Unknown,
        Ownership::Missing => return Verdict::NoOwner,
        Ownership::Found { state, epoch, lists_partition, is_steady } => (state, *epoch, *lists_partition, *is_steady),
    };
    // Epochs come from the coordinator, so one that is behind the records is answering from an old state.
    if samples.last_epoch > epoch {
        return Verdict::Unknown;
    }
    if lists_partition {
        return match state {
            Ongoing if samples.first_epoch.unwrap_or(samples.last_epoch) < epoch => Verdict::Adopted,
            PrepareCommit if is_steady => Verdict::UnmarkedCommit,
            PrepareAbort if is_steady => Verdict::UnmarkedAbort,
            _ if state.is_unfinished() => Verdict::Open,
            _ => Verdict::Unknown,
        };
    }
    // The coordinator shows nothing of earlier epochs, so any record from one of them may be committed.
    let all_at_owners_epoch = samples.first_epoch == Some(epoch) && samples.last_epoch == epoch;
    match state {
        // A write that overtook the last look at the coordinator may belong to a transaction begun since.
        _ if samples.is_writing => Verdict::Unknown,
        // A delayed copy of the InitProducerId that began an epoch makes the id Empty again, and keeps the epoch. So
        // above epoch 0, Empty can hide a commit.
        Empty if all_at_owners_epoch && epoch == 0 => Verdict::Hanging,
        // Under protocol v1 an epoch serves many transactions, so that the latest was aborted is not enough: the one
        // before may have been committed. Records that follow its marker came after all of them.
        CompleteAbort if all_at_owners_epoch && samples.follows_latest_abort => Verdict::Hanging,
        Empty | Ongoing | PrepareCommit | PrepareAbort | CompleteCommit | CompleteAbort => match samples.proof {
            Some(Proof::Committed) => Verdict::UnmarkedCommit,
            Some(Proof::Aborted) => Verdict::UnmarkedAbort,
            Some(Proof::NeverBegun) => Verdict::Hanging,
            None => Verdict::Undecided,
        },
        _ => Verdict::Unknown,
    }
}

/// Writes `open`, `adopted`, `unmarked-commit`, `unmarked-abort`, `hanging`, `undecided`, `no-owner` or `unknown`.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Open => "open",
            Self::Adopted => "adopted",
            Self::UnmarkedCommit => "unmarked-commit",
            Self::UnmarkedAbort => "unmarked-abort",
            Self::Hanging => "hanging",
            Self::Undecided => "undecided",
            Self::NoOwner => "no-owner",
            Self::Unknown => "unknown",
        })
    }
}

#[cfg(test)]
mod tests;
