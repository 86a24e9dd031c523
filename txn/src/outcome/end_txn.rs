//! What the coordinator's answer to EndTxn is worth. There is no I/O here.

use fencepost_client::{Error, ErrorClass, ErrorKind, Outcome};
use fencepost_protocol::ErrorCode;

use super::{Claim, Wait};
use crate::coordinator::Decision;

/// What is known of a transaction up to the answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct History {
    pub(crate) decision: Decision,
    /// The caller is its live writer, who alone may give up the epoch.
    pub(crate) by_writer: bool,
    /// Others have its token, and may have ended it first.
    pub(crate) handed_out: bool,
    /// One of its writes may still arrive, and under v1 open its epoch again after it has ended.
    pub(crate) unanswered: bool,
    /// The coordinator may accept the request although the transaction is already over.
    pub(crate) maybe_over: bool,
    /// An earlier attempt at this EndTxn may have taken effect, or may yet.
    pub(crate) in_doubt: bool,
}

/// What follows the answer.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// The answer alone proves the commit.
    Committed,
    /// The transaction is certainly not committed and cannot be. Its writer must abort it.
    MustAbort,
    ReadLogs(Claim, Wait),
}

/// What follows from a refusal for the live writer, once the logs are read.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Consequence {
    /// The producer is finished.
    pub(crate) fenced: bool,
    /// The class of the error, if not the one that goes with the outcome.
    pub(crate) class: Option<ErrorClass>,
}

impl History {
    /// The history as a token's holder must assume it, since the token does not tell.
    pub(crate) fn of_token(decision: Decision) -> Self {
        Self { decision, by_writer: false, handed_out: true, unanswered: true, maybe_over: false, in_doubt: false }
    }

    /// Whether nothing is left, once the coordinator has agreed, that could act on a later transaction of the epoch.
    pub(crate) fn leaves_epoch_clean(self) -> bool {
        self.decision == Decision::Commit && !self.is_contested() && !self.unanswered && !self.maybe_over
    }

    pub(super) fn after_answer(self, refusal: Option<&Error>) -> Step {
        let decided = Claim::Decided(self.decision);
        match (refusal, self.decision) {
            // Another process may have aborted it, and a later write opened its epoch again.
            (None, Decision::Commit) if self.maybe_over || (self.handed_out && self.unanswered) => {
                Step::ReadLogs(decided, Wait::IfUnproven)
            }
            (None, Decision::Commit) => Step::Committed,
            (None, Decision::Abort) if self.maybe_over => {
                Step::ReadLogs(Claim::Suggests(Decision::Abort), Wait::IfUnproven)
            }
            (None, Decision::Abort) if self.unanswered => Step::ReadLogs(Claim::Aborted, Wait::IfUnproven),
            (None, Decision::Abort) => Step::ReadLogs(decided, Wait::IfUnproven),
            (Some(error), _) if !self.is_contested() && error.code() == Some(ErrorCode::TRANSACTION_ABORTABLE) => {
                Step::MustAbort
            }
            // The error's class is already certain, so the logs only add the outcome.
            (Some(error), _) if !self.is_contested() && error.class() == ErrorClass::Fenced => {
                Step::ReadLogs(Claim::Nothing, Wait::Briefly)
            }
            (Some(error), _) if !self.in_doubt && is_no_answer(error) => Step::ReadLogs(Claim::Nothing, Wait::No),
            (Some(_), _) => Step::ReadLogs(Claim::Nothing, Wait::IfUnproven),
        }
    }

    pub(crate) fn after_refusal(self, refusal: &Error, outcome: Outcome) -> Consequence {
        let is_fencing = refusal.class() == ErrorClass::Fenced;
        let needs_a_fix = matches!(
            refusal.kind(),
            ErrorKind::Denied | ErrorKind::Unsupported | ErrorKind::Tls | ErrorKind::Authentication
        );
        let goes_on = Consequence { fenced: false, class: None };
        match outcome {
            // A refusal after a commit of ours, or of a token's holder, is no sign of a rival.
            Outcome::Committed => goes_on,
            Outcome::Unknown if self.is_contested() => goes_on,
            Outcome::Torn => Consequence { fenced: is_fencing, class: None },
            _ if is_fencing => Consequence { fenced: true, class: Some(ErrorClass::Fenced) },
            Outcome::Unknown if needs_a_fix => Consequence { fenced: false, class: Some(ErrorClass::Fatal) },
            _ => goes_on,
        }
    }

    /// Whether a commit may have come before the answer.
    pub(crate) fn is_contested(self) -> bool {
        self.handed_out || self.in_doubt
    }
}

/// Whether the coordinator never considered the request, as against refusing it.
pub(crate) fn is_no_answer(error: &Error) -> bool {
    error.code().is_none()
        || matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported)
        || error.class() == ErrorClass::Retriable
}

#[cfg(test)]
mod tests {
    use fencepost_client::seam::Compose;

    use super::*;

    fn histories() -> impl Iterator<Item = History> {
        (0..32).map(|bits| History {
            decision: if bits & 1 == 0 { Decision::Commit } else { Decision::Abort },
            by_writer: true,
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
    fn a_refusal_is_never_taken_for_the_coordinators_claim() {
        for (history, refusal) in histories().flat_map(|history| refusals().map(move |refusal| (history, refusal))) {
            match history.after_answer(Some(&refusal)) {
                Step::ReadLogs(claim, _) => assert_eq!(claim, Claim::Nothing, "{history:?} {refusal}"),
                Step::MustAbort => assert!(!history.handed_out && !history.in_doubt, "{history:?} {refusal}"),
                Step::Committed => panic!("{history:?} {refusal}"),
            }
        }
    }

    #[test]
    fn where_a_commit_may_have_happened_an_unknown_outcome_keeps_its_class() {
        for history in histories().filter(|history| history.handed_out || history.in_doubt) {
            for refusal in refusals() {
                let consequence = history.after_refusal(&refusal, Outcome::Unknown);
                assert_eq!(consequence, Consequence { fenced: false, class: None }, "{history:?} {refusal}");
            }
        }
    }

    #[test]
    fn only_a_plain_answered_commit_leaves_its_epoch_for_the_next_transaction() {
        for history in histories() {
            let doubts = [history.handed_out, history.unanswered, history.in_doubt, history.maybe_over];
            let plain = history.decision == Decision::Commit && doubts == [false; 4];
            assert_eq!(history.leaves_epoch_clean(), plain, "{history:?}");
        }
    }
}
