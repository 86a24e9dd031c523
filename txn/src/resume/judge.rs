//! From what the coordinator said and what the logs show, to an outcome. Nothing here guesses.

use fencepost_client::Outcome;

use crate::coordinator::Decision;
use crate::{Evidence, Finding, PartitionFinding, Protocol, Resolution, Token};

/// What the coordinator has to say of the transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Word {
    /// It ended it this way, and nothing but a log could show otherwise.
    Decided(Decision),
    /// It says something that is usually, but not only, true of a transaction that ended this way.
    Suggests(Decision),
    /// It holds a transaction open under the token's epoch.
    Open,
    /// It cannot be asked without changing something.
    Unasked,
    /// It refused, gave no answer, or has moved on.
    Nothing,
}

pub(crate) fn judge(token: &Token, word: Word, partitions: Vec<PartitionFinding>) -> Resolution {
    let findings: Vec<_> = partitions.iter().map(PartitionFinding::finding).collect();
    let mut resolution = weigh(token.protocol(), word, &findings);
    if resolution.outcome == Outcome::Unknown {
        let wanting = partitions.iter().find(|found| !matches!(found.finding, Finding::Committed | Finding::Aborted));
        resolution.explanation += &wanting.map(why_no_proof).unwrap_or_default();
    }
    Resolution { partitions, token: Some(token.clone()), ..resolution }
}

fn weigh(protocol: Protocol, word: Word, findings: &[Finding]) -> Resolution {
    let any = |wanted| findings.contains(&wanted);
    let all = |wanted| any(wanted) && findings.iter().all(|finding| *finding == wanted);
    let by_log = |outcome, why| Resolution::new(outcome, Evidence::Log, why);
    let marked = match (any(Finding::Committed), any(Finding::Aborted)) {
        _ if any(Finding::Torn) => return by_log(Outcome::Torn, "a marker lies among its records"),
        _ if any(Finding::Truncated) => return by_log(Outcome::Torn, "a partition has lost some of its records"),
        (true, true) => {
            return by_log(Outcome::Torn, "some partitions have a commit marker and others an abort marker");
        }
        _ if all(Finding::Committed) => return by_log(Outcome::Committed, "every partition has its commit marker"),
        _ if all(Finding::Aborted) => return by_log(Outcome::Aborted, "every partition has its abort marker"),
        (true, false) => Some(Decision::Commit),
        (false, true) => Some(Decision::Abort),
        (false, false) => None,
    };
    // Under v1 a late request can open an ended epoch again, and the coordinator then speaks of that new transaction.
    // The markers of the first would be in every partition, so any one log rules it out.
    let unconfirmed =
        protocol == Protocol::V1 && any(Finding::Unreadable) && marked.is_none() && !any(Finding::Unmarked);
    match (word, marked) {
        (Word::Decided(said), Some(marked)) if said != marked => {
            Resolution::unknown(None, "the coordinator and a partition's marker disagree")
        }
        (Word::Decided(said), _) if unconfirmed => Resolution::unknown(
            Some(said.outcome()),
            "the coordinator agreed, but under protocol v1 a log must confirm it",
        ),
        (Word::Decided(said), _) => Resolution::new(said.outcome(), Evidence::Coordinator, "the coordinator says so"),
        (_, Some(marked)) => Resolution::unknown(Some(marked.outcome()), "only some partitions show a marker"),
        (Word::Open, None) => Resolution::new(Outcome::Open, Evidence::Coordinator, "the coordinator holds it open"),
        (Word::Unasked, None) if all(Finding::Unmarked) => by_log(Outcome::Open, "no partition has a marker yet"),
        (word, None) => {
            let likely = if let Word::Suggests(said) = word { Some(said.outcome()) } else { None };
            let why = if findings.is_empty() { "it has no records, so no log can tell" } else { "no log proves one" };
            Resolution::unknown(likely, why)
        }
    }
}

fn why_no_proof(found: &PartitionFinding) -> String {
    let state = match (found.finding, &found.error) {
        (Finding::Gone, _) => "no longer holds its records".to_owned(),
        (Finding::Unmarked, _) => "has no marker yet".to_owned(),
        (_, Some(error)) => format!("cannot be read: {error}"),
        (_, None) => "cannot be read up to its records".to_owned(),
    };
    format!("; partition {} of {:?} {state}", found.partition, found.topic)
}

#[cfg(test)]
mod tests {
    use super::*;
    use Finding::{Aborted, Committed, Denied, Gone, Torn, Unmarked, Unreadable};

    const COMMIT_OK: Word = Word::Decided(Decision::Commit);

    #[test]
    fn no_mix_of_findings_gives_an_outcome_that_a_log_contradicts_or_nothing_supports() {
        let findings = [Committed, Aborted, Torn, Unmarked, Gone, Denied, Unreadable];
        let decisions = [Decision::Commit, Decision::Abort];
        let words = [
            &decisions.map(Word::Decided)[..],
            &decisions.map(Word::Suggests),
            &[Word::Open, Word::Unasked, Word::Nothing],
        ];
        let pairs = findings.iter().flat_map(|a| findings.map(|b| vec![*a, b]));
        for mix in pairs.chain([vec![]]) {
            for (word, protocol) in
                words.concat().into_iter().flat_map(|word| [(word, Protocol::V1), (word, Protocol::V2)])
            {
                let (decision, marker, opposite) = match weigh(protocol, word, &mix).outcome {
                    Outcome::Committed => (Decision::Commit, Committed, Aborted),
                    Outcome::Aborted => (Decision::Abort, Aborted, Committed),
                    _ => continue,
                };
                assert!(!mix.contains(&opposite) && !mix.contains(&Torn), "{word:?} {mix:?}");
                assert!(word == Word::Decided(decision) || mix == [marker; 2], "{word:?} {mix:?}");
            }
        }
    }

    #[test]
    fn the_log_wins_over_an_accepted_commit() {
        assert_eq!(weigh(Protocol::V1, COMMIT_OK, &[Aborted, Aborted]).outcome, Outcome::Aborted);
        assert_eq!(weigh(Protocol::V2, COMMIT_OK, &[Aborted, Committed]).outcome, Outcome::Torn);
    }

    #[test]
    fn only_under_v1_does_an_accepted_commit_wait_for_a_log_that_may_come_back() {
        assert_eq!(weigh(Protocol::V1, COMMIT_OK, &[Unreadable]).outcome, Outcome::Unknown);
        assert_eq!(weigh(Protocol::V1, COMMIT_OK, &[Unreadable, Unmarked]).outcome, Outcome::Committed);
        assert_eq!(weigh(Protocol::V1, COMMIT_OK, &[Denied]).outcome, Outcome::Committed);
        assert_eq!(weigh(Protocol::V2, COMMIT_OK, &[Unreadable]).outcome, Outcome::Committed);
    }
}
