//! Which marker a verdict allows.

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
    #[snafu(display("its producer is still writing, or its coordinator's answer is missing or inconclusive"))]
    Unknown,
    #[snafu(display("there is no owner that can be fenced: none is visible, or it is waiting for this very marker"))]
    NobodyToFence,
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
}
