//! When an epoch may serve another transaction. It has no socket and no clock.

use fencepost_client::seam::Identity;

use crate::coordinator::{Decision, EXHAUSTED, Phase, TransactionStatus};
use crate::{Protocol, Token};

/// The producer's identity, and whether anything else could still act under it.
///
/// Under v1 no request names its transaction: a token, or a request that arrives late, acts on whichever is open at its
/// epoch. So an epoch is used again only after a commit of which every request was answered and no token exists.
#[derive(Debug)]
pub(super) struct Epoch {
    pub(super) identity: Identity,
    pub(super) protocol: Protocol,
    spent: bool,
    /// A transaction that was to be aborted may still be open.
    pub(super) left_open: bool,
    /// A write that was given up on may yet arrive, so the abort must raise the epoch.
    pub(super) has_stray: bool,
    /// An InitProducerId that failed may have been applied all the same.
    pub(super) asked_for_next: bool,
    /// The same, for one that was to abort the open transaction.
    pub(super) asked_for_abort: bool,
    /// The epoch's last transaction and its decision, if a late request of it may open the epoch again.
    pub(super) reopenable: Option<(Token, Option<Decision>)>,
}

/// What must happen before asking for a new epoch, which aborts whatever is open under the producer id.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Precaution {
    None,
    /// Our own leftover may be open, and asking first would fence us. The abort is refused if the id has another owner.
    Abort,
    /// The id has another owner, whose transaction asking would abort.
    Stop,
}

impl Epoch {
    pub(super) fn new(identity: Identity, protocol: Protocol) -> Self {
        Self {
            identity,
            protocol,
            spent: false,
            left_open: false,
            has_stray: false,
            asked_for_next: false,
            asked_for_abort: false,
            reopenable: None,
        }
    }

    /// Whether a transaction under `protocol` needs a new epoch first.
    ///
    /// Its end or its timeout takes the epoch one further, and that must not be the exhausted one either: a change of
    /// producer id is then never part of ending a transaction.
    pub(super) fn needs_renewal(&self, protocol: Protocol) -> bool {
        self.spent || self.left_open || protocol != self.protocol || self.identity.epoch >= EXHAUSTED - 1
    }

    pub(super) fn spend(&mut self) {
        self.spent = true;
    }

    /// The coordinator ended our transaction, and under v2 gave the `next` identity.
    pub(super) fn ended(&mut self, next: Option<Identity>, reusable: bool) {
        self.left_open = false;
        self.has_stray = false;
        match next {
            Some(next) => {
                self.identity = next;
                self.spent = false;
            }
            None => self.spent |= !reusable || self.protocol == Protocol::V2,
        }
    }

    /// A transaction that was stored whole is over. Its decision may not be known.
    pub(super) fn note_decision(&mut self, token: &Token, decision: Option<Decision>) {
        self.reopenable = token.0.reopenable.map(|_| (token.clone(), decision));
    }

    /// An epoch bump has aborted our transaction, and left the id at `next`.
    ///
    /// A successor's first InitProducerId does the same, so that epoch serves only to ask for another. The successor
    /// repeats its request until it has an epoch of its own, and so fences this producer in either order.
    pub(super) fn aborted_by_bump(&mut self, next: Option<Identity>) {
        *self = Self { spent: true, ..Self::new(next.unwrap_or(self.identity), self.protocol) };
    }

    /// An owner that has nothing open now may have by the time that a request arrives, so any sign of one stops us.
    pub(super) fn precaution(&self, status: &TransactionStatus) -> Precaution {
        let (identity, phase) = match *status {
            TransactionStatus::Unsupported => return Precaution::Abort,
            TransactionStatus::NotFound => return Precaution::Stop,
            TransactionStatus::Found { identity, phase, .. } => (identity, phase),
        };
        let is_next = if self.identity.epoch >= EXHAUSTED {
            identity.id != self.identity.id && identity.epoch == 0
        } else {
            identity == Identity { epoch: self.identity.epoch + 1, ..self.identity }
        };
        match phase {
            Phase::Ongoing if identity == self.identity => Precaution::Abort,
            _ if identity == self.identity => Precaution::None,
            Phase::Empty if is_next && self.asked_for_next => Precaution::None,
            Phase::Prepare(_) | Phase::Complete(_) if is_next && self.protocol == Protocol::V2 => Precaution::None,
            _ => Precaution::Stop,
        }
    }

    /// Whether the next transaction is the first under v1, while the coordinator is still at our epoch.
    pub(super) fn leaves_v2(&self, protocol: Protocol, status: &TransactionStatus) -> bool {
        (self.protocol, protocol) == (Protocol::V2, Protocol::V1)
            && matches!(status, TransactionStatus::Found { identity, .. } if *identity == self.identity)
    }

    /// Adopts the answer to an InitProducerId, unless it shows that the id expired: another may have had it since.
    pub(super) fn renewed(&mut self, next: Identity, protocol: Protocol) -> bool {
        let ours = next.id == self.identity.id || self.identity.epoch >= EXHAUSTED;
        if ours {
            // A coordinator takes a v1 commit one epoch after a v2 token for that token's own, so skip that epoch.
            let spent = (self.protocol, protocol) == (Protocol::V2, Protocol::V1);
            *self = Self { spent, ..Self::new(next, protocol) };
        }
        ours
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(epoch: i16, protocol: Protocol) -> Epoch {
        Epoch::new(Identity { id: 7, epoch }, protocol)
    }

    #[test]
    fn a_new_producer_id_is_accepted_only_at_the_exhausted_epoch() {
        let fresh = Identity { id: 8, epoch: 0 };
        assert!(!at(32_765, Protocol::V1).renewed(fresh, Protocol::V1));
        assert!(at(32_766, Protocol::V1).renewed(fresh, Protocol::V1));
    }

    #[test]
    fn only_a_state_that_our_own_requests_explain_lets_us_ask_for_an_epoch() {
        use crate::coordinator::Decision::Commit;
        let found = TransactionStatus::example;
        let (v1, v2) = (at(3, Protocol::V1), at(3, Protocol::V2));
        let retrying = Epoch { asked_for_next: true, ..at(3, Protocol::V1) };
        let rotating = Epoch { asked_for_next: true, ..at(EXHAUSTED, Protocol::V1) };
        let cases = [
            (&v1, found(7, 3, Phase::Complete(Commit)), Precaution::None),
            (&v1, found(7, 3, Phase::Ongoing), Precaution::Abort),
            (&v1, TransactionStatus::Unsupported, Precaution::Abort),
            (&v1, TransactionStatus::NotFound, Precaution::Stop),
            (&v1, found(7, 4, Phase::Complete(Commit)), Precaution::Stop),
            (&v2, found(7, 4, Phase::Complete(Commit)), Precaution::None),
            (&v2, found(7, 5, Phase::Complete(Commit)), Precaution::Stop),
            (&v2, found(7, 4, Phase::Empty), Precaution::Stop),
            (&v2, found(8, 3, Phase::Empty), Precaution::Stop),
            (&retrying, found(7, 4, Phase::Empty), Precaution::None),
            (&retrying, found(7, 4, Phase::Ongoing), Precaution::Stop),
            (&rotating, found(8, 0, Phase::Empty), Precaution::None),
        ];
        for (epoch, status, expected) in cases {
            assert_eq!(epoch.precaution(&status), expected, "{epoch:?} {status:?}");
        }
    }

    #[test]
    fn a_v2_transaction_that_ended_without_a_next_epoch_spends_its_own() {
        let mut epoch = at(3, Protocol::V2);
        epoch.ended(None, true);
        assert!(epoch.needs_renewal(Protocol::V2));
    }
}
