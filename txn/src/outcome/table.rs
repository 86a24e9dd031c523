//! The one table that turns the coordinator's claim and the logs' findings into an outcome. Nothing here guesses.

use fencepost_client::Outcome;

use super::Claim;
use crate::coordinator::Decision;
use crate::proof::Survivors;
use crate::{Evidence, Finding, PartitionFinding, Protocol, Resolution, Token};

/// How far a confirmed coordinator had got with the transaction before the logs were read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// It is still open, or the coordinator was not asked.
    Unknown,
    WritingMarkers,
    /// No further marker will come, so a partition that has none has lost it.
    Complete,
}

/// Everything but the logs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts {
    pub(crate) claim: Claim,
    pub(crate) progress: Progress,
    /// This call saw the transaction open, so records that are missing went before it was decided.
    pub(crate) was_open: bool,
}

impl Facts {
    pub(crate) fn of(claim: Claim) -> Self {
        Self { claim, progress: Progress::Unknown, was_open: false }
    }
}

/// The outcome of a token's transaction, or without a token of one whose partitions are unknown.
pub(crate) fn decide(token: Option<&Token>, facts: Facts, partitions: Vec<PartitionFinding>) -> Resolution {
    let findings: Vec<_> = partitions.iter().map(PartitionFinding::finding).collect();
    let mut resolution = weigh(token.map(Token::protocol), facts, &findings);
    // An unclean election can cut a commit marker, and the id's next abort in that partition then takes its place. The
    // records that another election has left in a truncated log keep their commit.
    if resolution.outcome == Outcome::Aborted && partitions.iter().any(|found| found.survivors == Survivors::Committed)
    {
        resolution =
            Resolution::new(Outcome::Torn, Evidence::Log, "a truncated log has records of it that are committed");
    }
    // Retention and deletion may take committed records at any time. Before the commit, that tears the transaction.
    let lost = partitions.iter().filter(|found| found.finding == Finding::Truncated || facts.was_open);
    let lost = lost.fold(0_u64, |sum, found| sum.saturating_add(found.missing_records()));
    let is_truncated = findings.contains(&Finding::Truncated);
    if (lost > 0 || is_truncated) && resolution.outcome != Outcome::Aborted {
        if resolution.outcome == Outcome::Committed {
            resolution = Resolution::new(Outcome::Torn, Evidence::Log, "the decision was to commit");
        }
        let total = token.map_or(0, Token::record_count);
        resolution.explanation += &format!("; Kafka has lost {lost} of its {total} records");
        resolution.has_lost_records = true;
    }
    if resolution.outcome == Outcome::Unknown {
        let wanting = partitions.iter().find(|found| !matches!(found.finding, Finding::Committed | Finding::Aborted));
        resolution.explanation += &wanting.map(why_no_proof).unwrap_or_default();
    }
    Resolution { partitions, token: token.cloned(), ..resolution }
}

fn weigh(protocol: Option<Protocol>, facts: Facts, findings: &[Finding]) -> Resolution {
    let any = |wanted| findings.contains(&wanted);
    let only = |wanted: &[Finding]| !findings.is_empty() && findings.iter().all(|finding| wanted.contains(finding));
    let by_log = |outcome, why| Resolution::new(outcome, Evidence::Log, why);
    let by_coordinator = |outcome, why| Resolution::new(outcome, Evidence::Coordinator, why);

    if any(Finding::Torn) {
        return by_log(Outcome::Torn, "a marker lies among its records");
    }
    let marked = match (any(Finding::Committed), any(Finding::Aborted)) {
        (true, true) => {
            return by_log(Outcome::Torn, "some partitions have a commit marker and others an abort marker");
        }
        (true, false) => Some((Decision::Commit, Finding::Committed)),
        (false, true) => Some((Decision::Abort, Finding::Aborted)),
        (false, false) => None,
    };
    let is_complete = facts.progress == Progress::Complete;

    if let Some((decision, marker)) = marked {
        return match facts.claim {
            _ if only(&[marker]) && decision == Decision::Commit => {
                by_log(Outcome::Committed, "every partition has its commit marker")
            }
            _ if only(&[marker]) => by_log(Outcome::Aborted, "every partition has its abort marker"),
            Claim::Decided(said) if said == decision => by_coordinator(said.outcome(), "the coordinator says so"),
            Claim::Decided(_) => Resolution::unknown(None, "the coordinator and a partition's marker disagree"),
            _ if only(&[marker, Finding::Truncated]) => by_log(decision.outcome(), "every whole log has its marker"),
            _ if is_complete && only(&[marker, Finding::Truncated, Finding::Unmarked]) => {
                by_log(decision.outcome(), "some partitions have its marker, and Kafka has lost the others")
            }
            Claim::Aborted if decision == Decision::Abort && !any(Finding::Gone) && !any(Finding::Denied) => {
                by_coordinator(Outcome::Aborted, "the coordinator says so, and a partition's marker bears it out")
            }
            _ => Resolution::unknown(Some(decision.outcome()), "only some partitions show a marker"),
        };
    }

    // Under v1 a late request can open an ended epoch again, and the coordinator then speaks of that new transaction.
    // Any log may hold the marker of the first, so all must be read, and after the coordinator has named its decision.
    let may_hide_a_marker = any(Finding::Unreadable) || (any(Finding::Unmarked) && facts.progress == Progress::Unknown);
    let unproven = if findings.is_empty() { "it has no records, so no log can tell" } else { "no log proves one" };
    match facts.claim {
        Claim::Decided(said) if protocol == Some(Protocol::V1) && may_hide_a_marker => Resolution::unknown(
            Some(said.outcome()),
            "the coordinator agreed, but under protocol v1 a log must confirm it",
        ),
        Claim::Decided(said) => by_coordinator(said.outcome(), "the coordinator says so"),
        Claim::Aborted if facts.progress != Progress::Unknown && only(&[Finding::Unmarked]) => {
            by_coordinator(Outcome::Aborted, "the coordinator says so, and no partition has another marker")
        }
        Claim::Aborted => Resolution::unknown(Some(Outcome::Aborted), unproven),
        Claim::Suggests(said) => Resolution::unknown(Some(said.outcome()), unproven),
        Claim::Open => by_coordinator(Outcome::Open, "the coordinator holds it open"),
        Claim::CannotDescribe if any(Finding::Unmarked) && only(&[Finding::Unmarked, Finding::Gone]) => {
            by_log(Outcome::Open, "no partition has a marker yet")
        }
        Claim::CannotDescribe | Claim::Nothing => Resolution::unknown(None, unproven),
    }
}

/// The outcomes that need no log, because the live writer has seen them come about.
impl Resolution {
    /// The coordinator has accepted the writer's abort of a transaction that could not commit, for this reason.
    pub(crate) fn aborted_by_its_writer(why: &str) -> Self {
        Self::new(Outcome::Aborted, Evidence::Coordinator, why)
    }

    /// The logs show a commit that the writer never sent, and some records had failed.
    pub(crate) fn committed_in_part() -> Self {
        Self::new(
            Outcome::Torn,
            Evidence::Log,
            "somebody else committed the records that were stored, and not all were",
        )
    }

    /// The commit was accepted, and the group does not have the transaction's offsets.
    pub(crate) fn committed_without_offsets() -> Self {
        let why = "its records are committed, but the group's coordinator has dropped its offsets";
        Self::new(Outcome::Torn, Evidence::Coordinator, why)
    }
}

fn why_no_proof(found: &PartitionFinding) -> String {
    let state = match (found.finding, &found.error) {
        (Finding::Gone, _) => "no longer holds its records".to_owned(),
        (Finding::Truncated, _) => "was truncated".to_owned(),
        (Finding::Unmarked, _) => "has no marker yet".to_owned(),
        (_, Some(error)) => format!("cannot be read: {error}"),
        (_, None) => "cannot be read up to its records".to_owned(),
    };
    format!("; partition {} of {:?} {state}", found.partition, found.topic)
}

#[cfg(test)]
mod tests {
    use super::*;
    use Finding::{Aborted, Committed, Denied, Gone, Torn, Truncated, Unmarked, Unreadable};
    use Protocol::{V1, V2};

    const COMMIT_OK: Claim = Claim::Decided(Decision::Commit);

    fn outcome(protocol: Protocol, claim: Claim, progress: Progress, findings: &[Finding]) -> Outcome {
        weigh(Some(protocol), Facts { claim, progress, was_open: false }, findings).outcome
    }

    fn every_case() -> Vec<(Protocol, Claim, Progress, Vec<Finding>)> {
        let findings = [Committed, Aborted, Torn, Truncated, Unmarked, Gone, Denied, Unreadable];
        let decisions = [Decision::Commit, Decision::Abort];
        let others = [Claim::Aborted, Claim::Open, Claim::CannotDescribe, Claim::Nothing];
        let claims = [&decisions.map(Claim::Decided)[..], &decisions.map(Claim::Suggests), &others].concat();
        let mut cases = Vec::new();
        for mix in findings.iter().flat_map(|a| findings.map(|b| vec![*a, b])).chain([vec![]]) {
            for claim in &claims {
                for progress in [Progress::Unknown, Progress::WritingMarkers, Progress::Complete] {
                    cases.extend([V1, V2].map(|protocol| (protocol, *claim, progress, mix.clone())));
                }
            }
        }
        cases
    }

    #[test]
    fn no_mix_of_findings_gives_an_outcome_that_a_log_contradicts_or_nothing_supports() {
        for (protocol, claim, progress, mix) in every_case() {
            let (decision, marker, opposite) = match outcome(protocol, claim, progress, &mix) {
                Outcome::Committed => (Decision::Commit, Committed, Aborted),
                Outcome::Aborted => (Decision::Abort, Aborted, Committed),
                _ => continue,
            };
            assert!(!mix.contains(&opposite) && !mix.contains(&Torn), "{claim:?} {mix:?}");
            let marker_is_lost = progress == Progress::Complete && mix.contains(&Unmarked);
            let by_logs = mix.contains(&marker) && (mix == [marker; 2] || mix.contains(&Truncated) || marker_is_lost);
            let by_both = (claim, decision) == (Claim::Aborted, Decision::Abort)
                && (mix.contains(&Aborted) || mix == [Unmarked; 2]);
            assert!(claim == Claim::Decided(decision) || by_logs || by_both, "{claim:?} {progress:?} {mix:?}");
        }
    }

    #[test]
    fn the_log_wins_over_an_accepted_commit() {
        assert_eq!(outcome(V1, COMMIT_OK, Progress::Unknown, &[Aborted, Aborted]), Outcome::Aborted);
        assert_eq!(outcome(V2, COMMIT_OK, Progress::Unknown, &[Aborted, Committed]), Outcome::Torn);
    }

    #[test]
    fn only_under_v1_does_an_accepted_commit_wait_for_a_marker() {
        for unconfirmed in [&[Unreadable][..], &[Unmarked], &[Unreadable, Unmarked]] {
            assert_eq!(outcome(V1, COMMIT_OK, Progress::Unknown, unconfirmed), Outcome::Unknown);
            assert_eq!(outcome(V2, COMMIT_OK, Progress::Unknown, unconfirmed), Outcome::Committed);
        }
        assert_eq!(outcome(V1, COMMIT_OK, Progress::Unknown, &[Unreadable, Committed]), Outcome::Committed);
        assert_eq!(outcome(V1, COMMIT_OK, Progress::Unknown, &[Denied]), Outcome::Committed);
        assert_eq!(outcome(V1, COMMIT_OK, Progress::Complete, &[Unmarked]), Outcome::Committed);
        assert_eq!(outcome(V1, COMMIT_OK, Progress::Complete, &[Unreadable, Unmarked]), Outcome::Unknown);
    }

    #[test]
    fn a_siblings_marker_proves_a_lost_one_only_once_the_coordinator_is_done() {
        for (marker, proven) in [(Committed, Outcome::Committed), (Aborted, Outcome::Aborted)] {
            assert_eq!(outcome(V1, Claim::Nothing, Progress::Complete, &[marker, Unmarked]), proven);
            assert_eq!(outcome(V1, Claim::Nothing, Progress::Unknown, &[marker, Unmarked]), Outcome::Unknown);
        }
    }
}
