//! What the coordinator's answer to a live producer's EndTxn is worth. It has no socket and no clock.

use fencepost_client::seam::Compose;
use fencepost_client::{Error, ErrorClass, ErrorKind, Outcome};
use fencepost_protocol::ErrorCode;

use crate::coordinator::Decision;
use crate::resume::{Word, is_no_answer};

/// The history of one transaction, up to the answer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Case {
    pub(super) decision: Decision,
    /// Others have its token.
    pub(super) handed_out: bool,
    /// One of its writes may still arrive, and under v1 open its epoch again after it has ended.
    pub(super) unanswered: bool,
    /// The coordinator may accept an abort although the transaction is already over.
    pub(super) maybe_over: bool,
    /// An earlier attempt at this EndTxn may have taken effect, or may yet.
    pub(super) in_doubt: bool,
}

#[derive(Debug)]
pub(super) enum Step {
    Committed,
    /// It is certainly not committed and cannot be. This is the error to report.
    Abort(Error),
    AskLogs(Word, Reading),
}

/// How long to read the logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    OnePass,
    ForMarkers,
    /// For markers, but briefly, since the error's class is already certain.
    Courtesy,
}

/// What follows from a refusal, once the logs are read.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Sequel {
    /// The producer is finished.
    pub(super) fenced: bool,
    /// The class of the error, if not the one that goes with the outcome.
    pub(super) class: Option<ErrorClass>,
}

impl Case {
    /// Whether nothing is left, once the coordinator has agreed, that could act on a later transaction of the epoch.
    pub(super) fn leaves_epoch_clean(self) -> bool {
        self.decision == Decision::Commit && !self.is_contested() && !self.unanswered
    }

    pub(super) fn after_answer(self, refusal: Option<&Error>) -> Step {
        let decision = self.decision;
        match (refusal, decision) {
            // Another process may have aborted it, and a late write of ours opened its epoch again.
            (None, Decision::Commit) if self.handed_out && self.unanswered => {
                Step::AskLogs(Word::Decided(decision), Reading::OnePass)
            }
            (None, Decision::Commit) => Step::Committed,
            (None, Decision::Abort) if self.unanswered || self.maybe_over => {
                Step::AskLogs(Word::Suggests(decision), Reading::ForMarkers)
            }
            (None, Decision::Abort) => Step::AskLogs(Word::Decided(decision), Reading::OnePass),
            (Some(error), _) if !self.is_contested() && error.code() == Some(ErrorCode::TRANSACTION_ABORTABLE) => {
                Step::Abort(error.clone().classed(ErrorClass::Abortable))
            }
            (Some(error), _) if !self.is_contested() && error.class() == ErrorClass::Fenced => {
                Step::AskLogs(Word::Nothing, Reading::Courtesy)
            }
            (Some(error), _) if !self.in_doubt && is_no_answer(error) => Step::AskLogs(Word::Nothing, Reading::OnePass),
            (Some(_), _) => Step::AskLogs(Word::Nothing, Reading::ForMarkers),
        }
    }

    pub(super) fn after_refusal(self, refusal: &Error, outcome: Outcome) -> Sequel {
        let (fenced, class) = match outcome {
            // A refusal after a commit of ours, or of a token's holder, is no sign of a rival.
            Outcome::Committed => (false, None),
            Outcome::Unknown if self.is_contested() => (false, None),
            Outcome::Torn => (refusal.class() == ErrorClass::Fenced, None),
            _ if refusal.class() == ErrorClass::Fenced => (true, Some(ErrorClass::Fenced)),
            Outcome::Unknown if matches!(refusal.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => {
                (false, Some(ErrorClass::Fatal))
            }
            Outcome::Unknown if matches!(refusal.kind(), ErrorKind::Tls | ErrorKind::Authentication) => {
                (false, Some(ErrorClass::Fatal))
            }
            _ => (false, None),
        };
        Sequel { fenced, class }
    }

    /// Whether a commit may have come before the answer.
    fn is_contested(self) -> bool {
        self.handed_out || self.in_doubt
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cases() -> impl Iterator<Item = Case> {
        (0..32).map(|bits| Case {
            decision: if bits & 1 == 0 { Decision::Commit } else { Decision::Abort },
            handed_out: bits & 2 != 0,
            unanswered: bits & 4 != 0,
            maybe_over: bits & 8 != 0,
            in_doubt: bits & 16 != 0,
        })
    }

    fn refusals() -> impl Iterator<Item = Error> {
        let codes = [
            ErrorCode::INVALID_TXN_STATE,
            ErrorCode::TRANSACTION_ABORTABLE,
            ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
            ErrorCode::UNKNOWN_SERVER_ERROR,
        ];
        let fenced = Error::refused(ErrorCode::PRODUCER_FENCED).classed(ErrorClass::Fenced);
        codes.map(Error::refused).into_iter().chain([fenced, Error::timed_out(Default::default(), None)])
    }

    #[test]
    fn a_refusal_is_never_taken_for_the_coordinators_word() {
        for (case, refusal) in cases().flat_map(|case| refusals().map(move |refusal| (case, refusal))) {
            match case.after_answer(Some(&refusal)) {
                Step::AskLogs(word, _) => assert_eq!(word, Word::Nothing, "{case:?} {refusal}"),
                Step::Abort(_) => assert!(!case.handed_out && !case.in_doubt, "{case:?} {refusal}"),
                Step::Committed => panic!("{case:?} {refusal}"),
            }
        }
    }

    #[test]
    fn where_a_commit_may_have_happened_an_unknown_outcome_keeps_its_class() {
        for case in cases().filter(|case| case.handed_out || case.in_doubt) {
            for refusal in refusals() {
                let sequel = case.after_refusal(&refusal, Outcome::Unknown);
                assert_eq!(sequel, Sequel { fenced: false, class: None }, "{case:?} {refusal}");
            }
        }
    }

    #[test]
    fn only_a_plain_answered_commit_leaves_its_epoch_for_the_next_transaction() {
        for case in cases() {
            let plain = case.decision == Decision::Commit && !(case.handed_out || case.unanswered || case.in_doubt);
            assert_eq!(case.leaves_epoch_clean(), plain, "{case:?}");
        }
    }
}
