//! How the driver begins a transaction, and takes a new epoch first if it needs one.

use std::sync::atomic::Ordering;

use fencepost_client::seam::request::Deadline;
use fencepost_client::seam::{Admit, Compose, Inlet, Internals, Session};
use fencepost_client::{Error, ErrorClass, ErrorKind, Outcome, Result};
use fencepost_protocol::ErrorCode;
use snafu::Snafu;

use super::driver::{Driver, State, Stored};
use super::epoch::Precaution;
use crate::Protocol;
use crate::coordinator::{Decision, LEVEL_MAX_AGE, TransactionStatus};
use crate::outcome::{Claim, Facts, Wait, decide, has_adopted_a_commit, prove};

#[derive(Debug, Snafu)]
enum Obstacle {
    #[snafu(display("another one is open; commit it or abort it first"))]
    Open,
    #[snafu(display(
        "the previous transaction is prepared or of unknown outcome, and not known to have ended; end it by its token"
    ))]
    Unresolved,
    #[snafu(display("another instance owns the id, or it has expired"))]
    Taken,
}

impl Driver {
    pub(super) async fn begin(&mut self, deadline: Deadline) -> Result<Inlet> {
        match &self.state {
            State::Idle => {}
            State::Open { .. } => return Err(Error::new(ErrorKind::Transaction, Obstacle::Open)),
            State::Fenced(error) => return Err(error.clone()),
            State::Unresolved(stored) => {
                let decision = self.check_ended(stored, deadline).await?;
                self.gate.ledger().finish(decision);
                self.epoch.note_decision(&stored.token, decision);
                self.epoch.spend();
                self.state = State::Idle;
            }
        }
        self.ready_epoch(deadline).await?;
        self.look_for_lost_aborts(deadline).await;
        self.write_lost_aborts(deadline).await?;

        let identity = self.epoch.identity;
        let protocol = self.epoch.protocol;
        let gate = self.gate.clone();
        let patience = self.commit_timeout;
        let admit: Admit = Box::new(move |joining| {
            let gate = gate.clone();
            Box::pin(async move { gate.admit_partitions(joining, protocol, Deadline::after(patience)).await })
        });
        let inlet = self.engine.reopen(Session {
            identity: Some(identity),
            transactional_id: Some(self.coordinator.id().to_owned()),
            produce_versions: protocol.produce_versions(),
            admit: Some(admit),
            renew: None,
        });
        self.number += 1;
        self.state = State::Open { inlet: inlet.clone(), begun_at: self.coordinator.client.runtime().timestamp() };
        tracing::debug!(producer_id = identity.id, epoch = identity.epoch, %protocol, "began");
        Ok(inlet)
    }

    /// Gets an epoch under which nothing else can act, in the cluster's protocol, and opens the gate for it.
    pub(super) async fn ready_epoch(&mut self, deadline: Deadline) -> Result<()> {
        if self.coordinator.stray_marker.swap(false, Ordering::Relaxed) {
            self.epoch.spend();
        }
        let protocol = self.coordinator.protocol(LEVEL_MAX_AGE, deadline).await?;
        while self.epoch.needs_renewal(protocol) {
            let renewed = self.renew(protocol, deadline).await;
            self.note_fencing(renewed)?;
        }
        self.gate.open(self.epoch.identity);
        Ok(())
    }

    /// Fails unless another process, or the broker's timeout, has ended the transaction. It changes nothing.
    ///
    /// It returns the decision if the coordinator's state tells it, which the next epoch makes the coordinator forget.
    async fn check_ended(&self, stored: &Stored, deadline: Deadline) -> Result<Option<Decision>> {
        let token = &stored.token;
        let writer = token.0.identity;
        let resolution = match self.coordinator.describe_confirmed(deadline).await? {
            // The other process's commit returns before its markers are written.
            TransactionStatus::Unsupported => {
                prove(&self.coordinator, token, Facts::of(Claim::CannotDescribe), Wait::Briefly, deadline).await
            }
            // A transaction with another start time was opened by a late request, and `renew` ends it.
            status if status.is_ongoing_at(writer) && token.is_succeeded_in(&status) != Some(true) => {
                decide(Some(token), Facts::of(Claim::Open), Vec::new())
            }
            // This producer has begun nothing since, so the decision is this transaction's, unless a late request has
            // opened another.
            status => {
                let own_distance = if token.protocol() == Protocol::V2 { 1 } else { 0 };
                let last = status.decision_since(writer).filter(|(_, distance)| *distance == own_distance);
                return Ok(last.map(|(decision, _)| decision).filter(|_| !stored.unanswered));
            }
        };
        match resolution.outcome {
            Outcome::Committed => Ok(Some(Decision::Commit)),
            Outcome::Aborted => Ok(Some(Decision::Abort)),
            outcome => Err(Error::new(ErrorKind::Transaction, Obstacle::Unresolved).ended(outcome, resolution)),
        }
    }

    async fn renew(&mut self, protocol: Protocol, deadline: Deadline) -> Result<()> {
        let taken = || Error::new(ErrorKind::Transaction, Obstacle::Taken).classed(ErrorClass::Fenced);
        // An attempt that fails may still be applied, so the old epoch is done for in any case.
        self.epoch.spend();
        if self.epoch.has_stray {
            self.finish_abort(deadline).await?;
        }
        // While markers are written an InitProducerId is refused, and its retries would go on blind.
        let mut status = self.coordinator.describe_at_rest(deadline).await?;
        if self.epoch.precaution(&status) == Precaution::Stop {
            status = self.coordinator.describe_confirmed(deadline).await?;
        }
        match self.epoch.precaution(&status) {
            Precaution::None => {
                // Nothing is open, so an abort whose answer was lost has been made, or a timeout has made it.
                let was_aborting = self.epoch.left_open
                    && !matches!(status.decision_since(self.epoch.identity), Some((Decision::Commit, _)));
                self.gate.ledger().finish(was_aborting.then_some(Decision::Abort));
                if self.epoch.leaves_v2(protocol, &status) {
                    self.leave_v2(deadline).await?;
                }
            }
            Precaution::Stop => return Err(taken()),
            Precaution::Abort => {
                if self.follows_a_commit(&status, deadline).await {
                    self.commit_reopened(deadline).await?;
                } else {
                    self.epoch.left_open = true;
                    self.finish_abort(deadline).await?;
                }
            }
        }
        self.epoch.asked_for_next = true;
        let next = self.coordinator.bump_epoch(self.transaction_timeout, self.epoch.identity, deadline).await?;
        if self.epoch.renewed(next, protocol) { Ok(()) } else { Err(taken()) }
    }

    /// Whether a late request has opened the epoch again after a commit.
    ///
    /// If Kafka has skipped that commit's marker, the open transaction has adopted the records, and an abort would
    /// discard them.
    async fn follows_a_commit(&self, status: &TransactionStatus, deadline: Deadline) -> bool {
        match &self.epoch.reopenable {
            _ if !status.is_ongoing_at(self.epoch.identity) => false,
            Some((_, Some(decision))) => *decision == Decision::Commit,
            Some((token, None)) => {
                let found = prove(&self.coordinator, token, Facts::of(Claim::Nothing), Wait::No, deadline.halved());
                has_adopted_a_commit(token, status, &Box::pin(found).await)
            }
            None => false,
        }
    }

    async fn commit_reopened(&self, deadline: Deadline) -> Result<()> {
        let writer = self.epoch.identity;
        match self.coordinator.end(writer, Protocol::V1, Decision::Commit, LEVEL_MAX_AGE, deadline).await.result {
            // Somebody has aborted it since the look.
            Err(error) if error.code() == Some(ErrorCode::INVALID_TXN_STATE) => Ok(()),
            result => result.map(drop),
        }
    }

    /// Runs an empty transaction in the manner of v1. At level 0 a coordinator cannot store an id that is still marked
    /// as v2, and an InitProducerId would jam it until the broker restarts.
    async fn leave_v2(&mut self, deadline: Deadline) -> Result<()> {
        let writer = self.epoch.identity;
        self.coordinator.open_empty(writer, deadline).await?;
        self.coordinator.end(writer, Protocol::V1, Decision::Abort, LEVEL_MAX_AGE, deadline).await.result.map(drop)
    }
}
