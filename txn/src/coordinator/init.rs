//! InitProducerId: taking the id, and taking its next epoch.

use std::sync::atomic::Ordering;
use std::time::Duration;

use fencepost_client::seam::request::{Call, Deadline, Partition, try_init_producer_id};
use fencepost_client::seam::{Compose, Identity};
use fencepost_client::{Error, ErrorClass, ErrorKind, Result};
use fencepost_protocol::ErrorCode;
use snafu::Snafu;

use super::{Decision, TransactionStatus, TxnCoordinator};

/// At this epoch a coordinator has no next one, and answers an InitProducerId with a new producer id.
pub(crate) const EXHAUSTED: i16 = i16::MAX - 1;

#[derive(Debug, Snafu)]
#[snafu(display(
    "at transaction.version 0 a coordinator cannot take up an id that was last used at level 2; use another id, or \
     raise the level and restart that broker"
))]
struct Downgraded;

#[derive(Debug, Snafu)]
#[snafu(display(
    "the id is at its last epoch, and nothing tells whether this producer or a successor got it; init a new producer"
))]
struct LastEpochTaken;

/// What the coordinator said of the id's last transaction just before the id was taken, which makes it forget that.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Predecessor {
    /// The decision of a transaction that was seen unfinished, and the partitions that it listed then, in order.
    pub(crate) unfinished: Option<(Decision, Vec<Partition>)>,
}

impl Predecessor {
    /// From the first and the last status before the InitProducerId that gave `taken`.
    ///
    /// The decision of a transaction that was already complete is of no use. The coordinator shows neither its partitions
    /// nor its protocol, and under v1, which a client may use on any cluster, an epoch serves many transactions.
    fn new(first: &TransactionStatus, last: &TransactionStatus, taken: Identity) -> Self {
        // Any other distance means that something happened between the last look and the InitProducerId.
        let Some((_, -1)) = last.decision_since(taken) else { return Self::default() };
        let decision = last.decision_of(first).filter(|_| !first.partitions().is_empty());
        Self { unfinished: decision.map(|decision| (decision, first.partitions().to_vec())) }
    }
}

impl TxnCoordinator {
    /// Takes the id from whoever has it, which aborts their open transaction.
    ///
    /// The predecessor is `None` for a new producer id, which no partition can hold records of.
    pub(crate) async fn take_id(
        &self,
        timeout: Duration,
        deadline: Deadline,
    ) -> Result<(Identity, Option<Predecessor>)> {
        let mut call = self.call(deadline);
        let first = self.describe(deadline).await?;
        let mut last = first.clone();
        loop {
            match self.try_init(&mut call, timeout, None).await {
                Ok(taken) => {
                    return Ok((taken, (taken.epoch > 0).then(|| Predecessor::new(&first, &last, taken))));
                }
                Err(error) => self.retry(&mut call, error).await?,
            }
            last = self.describe_at_rest(deadline).await?;
        }
    }

    /// Asks for the epoch after the `current` one. That aborts whatever is open under the producer id.
    pub(crate) async fn bump_epoch(
        &self,
        timeout: Duration,
        current: Identity,
        deadline: Deadline,
    ) -> Result<Identity> {
        let mut call = self.call(deadline);
        loop {
            match self.try_init(&mut call, timeout, Some(current)).await {
                Ok(next) => return Ok(next),
                Err(error) => self.retry(&mut call, error).await?,
            }
        }
    }

    /// One attempt.
    pub(super) async fn try_init(
        &self,
        call: &mut Call<'_>,
        timeout: Duration,
        current: Option<Identity>,
    ) -> Result<Identity> {
        let result = try_init_producer_id(call, &self.location, timeout, current).await;
        self.stray_init.fetch_or(call.unanswered(), Ordering::Relaxed);
        let identity = result.map_err(|error| match error.code() {
            Some(ErrorCode::UNSUPPORTED_VERSION) => Error::new(ErrorKind::Unsupported, Downgraded).because(error),
            // A coordinator at the exhausted epoch fails before it can tell a retry from a zombie's request.
            Some(ErrorCode::UNKNOWN_SERVER_ERROR) if current.is_some_and(|current| current.epoch == EXHAUSTED - 1) => {
                Error::new(ErrorKind::Transaction, LastEpochTaken).because(error).classed(ErrorClass::Fenced)
            }
            _ => error,
        })?;
        tracing::debug!(producer_id = identity.id, epoch = identity.epoch, "new epoch");
        Ok(identity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coordinator::Phase;

    const TAKEN: Identity = Identity { id: 7, epoch: 5 };

    fn listing(epoch: i16, phase: Phase, start_time_ms: i64) -> TransactionStatus {
        let identity = Identity { id: 7, epoch };
        let partitions = vec![("orders".to_owned(), 0)];
        TransactionStatus::Found { identity, phase, start_time_ms, timeout: Duration::ZERO, partitions }
    }

    #[test]
    fn a_transaction_that_was_complete_proves_nothing() {
        let committed = TransactionStatus::example(7, 4, Phase::Complete(Decision::Commit));
        assert_eq!(Predecessor::new(&committed, &committed, TAKEN), Predecessor::default());
    }

    #[test]
    fn an_open_transaction_is_known_once_its_own_end_was_seen() {
        let open = listing(3, Phase::Ongoing, 1000);
        let aborted = TransactionStatus::example(7, 4, Phase::Complete(Decision::Abort));
        let unfinished = |first, last| Predecessor::new(first, last, TAKEN).unfinished;
        assert_eq!(unfinished(&open, &aborted), Some((Decision::Abort, vec![("orders".to_owned(), 0)])));
        // A token's holder may have committed it between the look and the InitProducerId.
        assert_eq!(unfinished(&open, &open), None);
        // Its writer has committed it, and the transaction that was aborted is the next one.
        let older = listing(3, Phase::Ongoing, 900);
        assert_eq!(unfinished(&older, &aborted), None);
    }

    #[test]
    fn nothing_is_known_if_another_epoch_came_between() {
        let open = listing(2, Phase::Ongoing, 1000);
        let aborted = TransactionStatus::example(7, 3, Phase::Complete(Decision::Abort));
        assert_eq!(Predecessor::new(&open, &aborted, TAKEN), Predecessor::default());
    }
}
