//! What the state that a coordinator describes is worth as evidence about one transaction. There is no I/O here.

use fencepost_client::seam::Identity;

use crate::coordinator::{Decision, TransactionStatus};
use crate::{Protocol, Token};

/// What the coordinator has to say of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// It ended the transaction this way, and nothing but a log could show otherwise.
    Decided(Decision),
    /// It aborted the transaction. A coordinator also records an abort when nothing is open, so a log must bear it out.
    Aborted,
    /// It says something that is usually, but not only, true of a transaction that ended this way.
    Suggests(Decision),
    /// It holds a transaction open under the writer's epoch.
    Open,
    /// It is older than Kafka 3.0, and cannot be asked without changing something.
    CannotDescribe,
    /// It refused, gave no answer, or has moved on.
    Nothing,
}

/// The transaction that is asked about.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Subject {
    pub(crate) writer: Identity,
    /// The writer's protocol, if it is known.
    pub(crate) protocol: Option<Protocol>,
    /// Whether a token names it. It was then open once, and it is the last transaction of its epoch.
    pub(crate) has_token: bool,
    /// A time by which it had begun. It is by another clock than the coordinator's, so it serves only for hints.
    pub(crate) began_by_ms: Option<u64>,
}

impl Subject {
    pub(crate) fn of(token: &Token) -> Self {
        Self {
            writer: token.0.identity,
            protocol: Some(token.protocol()),
            has_token: true,
            began_by_ms: Some(token.0.prepared_at),
        }
    }

    /// Whether the coordinator's latest transaction began in time to be this one, if that can be told.
    pub(crate) fn began_in_time(&self, status: &TransactionStatus) -> Option<bool> {
        Some(status.start_time_ms()? as u64 <= self.began_by_ms?)
    }

    /// What a confirmed coordinator's `status` says of it, on a cluster that now runs the `cluster` protocol.
    pub(crate) fn claim(&self, status: &TransactionStatus, cluster: Protocol) -> Claim {
        if *status == TransactionStatus::Unsupported {
            return Claim::CannotDescribe;
        }
        if status.is_ongoing_at(self.writer) {
            return Claim::Open;
        }
        // Under v2 only a transaction's end leads to the next epoch. Below level 2, InitProducerId gives that epoch to a
        // successor, whose own transactions end without raising it.
        let ends_at_next_epoch = self.protocol == Some(Protocol::V2) && cluster == Protocol::V2;
        let began_in_time = self.began_in_time(status) == Some(true);
        match status.decision_since(self.writer) {
            Some((Decision::Commit, 0)) if self.has_token && self.protocol == Some(Protocol::V1) => {
                Claim::Decided(Decision::Commit)
            }
            // Under v2 a decision at the writer's own epoch is that of the transaction before it.
            Some((_, 0)) if ends_at_next_epoch && !self.has_token => Claim::Nothing,
            Some((decision, 0)) => Claim::Suggests(decision),
            Some((Decision::Commit, 1)) if ends_at_next_epoch => Claim::Decided(Decision::Commit),
            Some((Decision::Commit, 1)) if self.protocol == Some(Protocol::V2) && began_in_time => {
                Claim::Suggests(Decision::Commit)
            }
            Some((Decision::Commit, 1)) if self.protocol.is_none() && cluster == Protocol::V2 => {
                Claim::Suggests(Decision::Commit)
            }
            // An abort at the next epoch is a timeout, or the abort of a transaction that followed a v1 commit.
            Some((Decision::Abort, 1)) if ends_at_next_epoch && self.has_token && began_in_time => Claim::Aborted,
            Some((Decision::Abort, 1)) if began_in_time || (ends_at_next_epoch && self.has_token) => {
                Claim::Suggests(Decision::Abort)
            }
            _ => Claim::Nothing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coordinator::Phase;
    use Decision::{Abort, Commit};
    use Protocol::{V1, V2};

    /// Producer 7 at epoch 3. The coordinator's latest transaction began at time 1000.
    fn subject(protocol: Option<Protocol>, has_token: bool, began_by_ms: Option<u64>) -> Subject {
        Subject { writer: Identity { id: 7, epoch: 3 }, protocol, has_token, began_by_ms }
    }

    fn complete(epoch: i16, decision: Decision) -> TransactionStatus {
        TransactionStatus::example(7, epoch, Phase::Complete(decision))
    }

    #[test]
    fn a_commit_at_the_next_epoch_is_proof_only_for_a_v2_writer_on_a_v2_cluster() {
        for (writer, cluster) in [(Some(V1), V1), (Some(V1), V2), (Some(V2), V1), (None, V1), (None, V2)] {
            let claim = subject(writer, true, Some(2000)).claim(&complete(4, Commit), cluster);
            assert_ne!(claim, Claim::Decided(Commit), "{writer:?} on {cluster}");
        }
        assert_eq!(subject(Some(V2), false, None).claim(&complete(4, Commit), V2), Claim::Decided(Commit));
    }

    #[test]
    fn a_commit_at_the_same_epoch_is_proof_only_with_a_v1_token() {
        assert_eq!(subject(Some(V1), true, None).claim(&complete(3, Commit), V1), Claim::Decided(Commit));
        assert_eq!(subject(Some(V1), false, None).claim(&complete(3, Commit), V1), Claim::Suggests(Commit));
        assert_eq!(subject(Some(V2), false, None).claim(&complete(3, Commit), V2), Claim::Nothing);
    }

    #[test]
    fn an_abort_at_the_next_epoch_is_no_hint_unless_its_transaction_began_in_time() {
        for (writer, cluster) in [(None, V1), (None, V2), (Some(V1), V1), (Some(V2), V2)] {
            assert_eq!(subject(writer, false, None).claim(&complete(4, Abort), cluster), Claim::Nothing);
            assert_eq!(subject(writer, false, Some(2000)).claim(&complete(4, Abort), cluster), Claim::Suggests(Abort));
        }
        assert_eq!(subject(Some(V1), true, Some(900)).claim(&complete(4, Abort), V1), Claim::Nothing);
    }
}
