//! When an epoch may serve another transaction. It has no socket and no clock.

use fencepost_client::seam::Identity;

use crate::Protocol;
use crate::coordinator::{Described, Phase};

/// At this epoch a coordinator has no next one, and answers an InitProducerId with a new producer id.
const EXHAUSTED: i16 = i16::MAX - 1;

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
}

/// What must happen before asking for a new epoch, which aborts whatever is open under the producer id.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Precaution {
    None,
    /// Our own leftover is open. Asking first would fence us.
    Abort,
    /// The id has another owner, whose transaction asking would abort.
    Stop,
}

impl Epoch {
    pub(super) fn new(identity: Identity, protocol: Protocol) -> Self {
        Self { identity, protocol, spent: false, left_open: false }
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
        match next {
            Some(next) => (self.identity, self.spent) = (next, false),
            None => self.spent |= !reusable || self.protocol == Protocol::V2,
        }
    }

    pub(super) fn precaution(&self, described: Described) -> Precaution {
        match described {
            Described::CannotSay if self.left_open => Precaution::Abort,
            Described::CannotSay => Precaution::None,
            Described::NoSuchId => Precaution::Stop,
            _ if described.is_ongoing_at(self.identity) => Precaution::Abort,
            Described::Found { phase: Phase::Ongoing, .. } => Precaution::Stop,
            Described::Found { .. } => Precaution::None,
        }
    }

    /// Adopts the answer to an InitProducerId, unless it shows that the id expired: somebody else may have had it since.
    pub(super) fn renewed(&mut self, next: Identity, protocol: Protocol) -> bool {
        let ours = next.id == self.identity.id || self.identity.epoch >= EXHAUSTED;
        if ours {
            *self = Self::new(next, protocol);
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
    fn a_v2_transaction_that_ended_without_a_next_epoch_spends_its_own() {
        let mut epoch = at(3, Protocol::V2);
        epoch.ended(None, true);
        assert!(epoch.needs_renewal(Protocol::V2));
    }
}
