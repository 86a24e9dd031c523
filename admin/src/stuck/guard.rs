//! Which marker a verdict allows, and whether the owner is fenced before it.

use fencepost_client::seam::Compose;
use fencepost_client::{Error, ErrorKind};
use snafu::Snafu;

use super::Verdict;

/// Why no marker is written.
#[derive(Debug, PartialEq, Eq, Snafu)]
pub(super) enum Objection {
    #[snafu(display("no open transaction there fits; it may have ended already"))]
    Absent,
    #[snafu(display("the transaction there has {what} {found}, not {given}, so it is not the one that was diagnosed"))]
    Differs { what: &'static str, found: i64, given: i64 },
    #[snafu(display(
        "it is part of a transaction that its coordinator has open, and a marker would tear that; end it through its \
         transactional id"
    ))]
    Live,
    #[snafu(display("its owner has {decided} it, and only that marker may be written"))]
    Decided { decided: &'static str },
    #[snafu(display("it is hanging: no commit has covered its records, so they must not be published"))]
    NeverCommitted,
    #[snafu(display(
        "it is undecided: a late write and a commit whose marker was lost look the same, so the marker must be forced"
    ))]
    Undecided,
    #[snafu(display("no visible id owns it, so it may be committed or even live, and the marker must be forced"))]
    NoOwner,
    #[snafu(display("its producer is still writing, or the brokers' answers are missing or contradict each other"))]
    Unknown,
    #[snafu(display("there is no owner that can be fenced: none is visible, or it is waiting for this very marker"))]
    NobodyToFence,
    #[snafu(display(
        "its owner has another transaction open at the same epoch, which the marker could tear and a fence would abort; \
         stop the writer, ask for the fence, or force the marker"
    ))]
    OwnerIsBusy,
    #[snafu(display(
        "its owner could begin a transaction that the marker would tear, and this principal may not fence it; get that \
         right, or stop the writer and force the marker"
    ))]
    MayNotFence,
    #[snafu(display("its owner has changed since the check, so a fence could abort a new transaction"))]
    OwnerChanged,
}

impl Objection {
    pub(super) fn into_error(self) -> Error {
        Error::new(ErrorKind::Refused, self)
    }
}

/// Where the owner stands towards the open records, which decides whether a marker can reach its next transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// No owner is visible.
    Unseen,
    /// It lists the partition. Once it has decided, it can neither begin a transaction nor be fenced.
    ListsPartition,
    /// It has a higher epoch. After its first write the partition refuses a marker at the records' epoch.
    LaterEpoch,
    /// It has the records' epoch, and nothing open.
    Idle,
    /// It has the records' epoch, and a transaction open in other partitions.
    Busy,
}

/// Whether the owner is fenced before the marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fencing {
    No,
    /// Only while it has nothing open. `or_go_on` writes the marker even if the principal may not fence.
    IfIdle {
        or_go_on: bool,
    },
    /// Whatever it has open is aborted.
    Always,
}

/// A marker names no offset: it ends whatever the producer has open in the partition when it arrives. So an owner that
/// can still write at the records' epoch is fenced first, unless a person has chosen the risk.
pub(super) fn fencing(owner: Standing, force: bool, fence_owner: bool) -> Result<Fencing, Objection> {
    match owner {
        Standing::Unseen | Standing::ListsPartition if fence_owner => Err(Objection::NobodyToFence),
        _ if fence_owner => Ok(Fencing::Always),
        Standing::Idle => Ok(Fencing::IfIdle { or_go_on: force }),
        Standing::Busy if !force => Err(Objection::OwnerIsBusy),
        Standing::Busy | Standing::Unseen | Standing::ListsPartition | Standing::LaterEpoch => Ok(Fencing::No),
    }
}

pub(super) fn permit(verdict: Verdict, commit: bool, force: bool) -> Result<(), Objection> {
    match verdict {
        Verdict::Hanging if commit => Err(Objection::NeverCommitted),
        Verdict::UnmarkedCommit if !commit => Err(Objection::Decided { decided: "committed" }),
        Verdict::UnmarkedAbort if commit => Err(Objection::Decided { decided: "aborted" }),
        Verdict::Undecided if !force => Err(Objection::Undecided),
        Verdict::NoOwner if !force => Err(Objection::NoOwner),
        Verdict::Open | Verdict::Adopted => Err(Objection::Live),
        Verdict::Unknown => Err(Objection::Unknown),
        Verdict::Hanging | Verdict::UnmarkedCommit | Verdict::UnmarkedAbort | Verdict::Undecided | Verdict::NoOwner => {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn force_overrides_only_undecided_and_no_owner() {
        // Abort, commit, forced abort, forced commit.
        let table = [
            (Verdict::Hanging, [true, false, true, false]),
            (Verdict::UnmarkedCommit, [false, true, false, true]),
            (Verdict::UnmarkedAbort, [true, false, true, false]),
            (Verdict::Undecided, [false, false, true, true]),
            (Verdict::NoOwner, [false, false, true, true]),
            (Verdict::Adopted, [false; 4]),
            (Verdict::Open, [false; 4]),
            (Verdict::Unknown, [false; 4]),
        ];
        for (verdict, expected) in table {
            let asked = [(false, false), (true, false), (false, true), (true, true)];
            assert_eq!(asked.map(|(commit, force)| permit(verdict, commit, force).is_ok()), expected, "{verdict}");
        }
    }

    #[test]
    fn by_default_only_an_idle_owner_is_fenced_and_a_busy_one_needs_a_person() {
        assert_eq!(fencing(Standing::Idle, false, false), Ok(Fencing::IfIdle { or_go_on: false }));
        assert_eq!(fencing(Standing::Busy, false, false), Err(Objection::OwnerIsBusy));
        assert_eq!(fencing(Standing::Busy, true, false), Ok(Fencing::No));
        assert_eq!(fencing(Standing::Busy, true, true), Ok(Fencing::Always));
        for owner in [Standing::Unseen, Standing::ListsPartition, Standing::LaterEpoch] {
            assert_eq!(fencing(owner, false, false), Ok(Fencing::No));
        }
    }
}
