//! How the driver aborts a transaction that no commit can have been applied to.

use std::mem;

use fencepost_client::seam::Compose;
use fencepost_client::seam::request::Deadline;
use fencepost_client::{Error, ErrorClass, ErrorKind, Outcome, Result};
use fencepost_protocol::ErrorCode;
use snafu::Snafu;

use super::driver::{Driver, State};
use super::epoch::Precaution;
use crate::coordinator::{Decision, LEVEL_MAX_AGE, TransactionStatus};
use crate::outcome::{BRIEF_WAIT, Claim, Facts, Wait, is_no_answer, prove};
use crate::{Protocol, Resolution, Token};

#[derive(Debug, Snafu)]
#[snafu(display(
    "a write of an aborted transaction went unanswered, and this broker may let it join the next one; the producer \
     gave up its epoch to shut it out, so build a new one"
))]
struct GaveUpTheEpoch;

impl Driver {
    pub(super) async fn abort(&mut self, deadline: Deadline) -> Result<()> {
        let token = match mem::replace(&mut self.state, State::Idle) {
            State::Open { inlet, begun_at } => {
                inlet.seal();
                self.gate.cancel();
                let for_answers = deadline.capped(self.coordinator.client_timeout()).halved();
                let report = self.engine.discard(for_answers.instant()).await?;
                self.epoch.left_open |= report.touched || self.gate.additions() > 0;
                // Under v2 the abort's markers carry the next epoch anyway.
                self.epoch.has_stray |= report.gave_up && report.unanswered && self.epoch.protocol == Protocol::V1;
                self.token(&report, begun_at, false, None)
            }
            State::Unresolved(stored) => {
                self.epoch.left_open = true;
                stored.token
            }
            other => {
                self.state = other;
                return Ok(());
            }
        };
        self.gate.ledger().seal(&token);
        if !self.epoch.left_open {
            self.gate.ledger().finish(Some(Decision::Abort));
        }
        let is_split = self.is_split(&token, deadline.halved()).await;
        if is_split {
            self.gate.ledger().finish(None);
        }
        match self.send_abort(!token.is_empty(), deadline).await {
            Ok(()) if is_split => {
                self.read_logs(&token, Wait::IfUnproven, deadline).await.expect(Decision::Abort, None).map(drop)
            }
            Err(refusal) if !is_no_answer(&refusal) => self.explain_refusal(&token, refusal, deadline).await,
            result => result,
        }
    }

    /// Whether somebody has ended the first part of a v1 transaction by its id, so that an abort takes only the rest.
    async fn is_split(&self, token: &Token, deadline: Deadline) -> bool {
        if self.gate.additions() < 2 || token.partitions().is_empty() {
            return false;
        }
        let status = self.coordinator.describe(deadline).await;
        status.is_ok_and(|status| status.is_ongoing_at(self.epoch.identity) && !status.lists_all(token))
    }

    async fn read_logs(&self, token: &Token, wait: Wait, deadline: Deadline) -> Resolution {
        let deadline = deadline.capped(self.coordinator.client_timeout());
        let resolution = prove(&self.coordinator, token, Facts::of(Claim::Nothing), wait, deadline).await;
        // Its token would name part of a transaction, which nobody must commit.
        Resolution { token: None, ..resolution }
    }

    /// Ends whatever an earlier abort left open.
    pub(super) async fn finish_abort(&mut self, deadline: Deadline) -> Result<()> {
        match self.send_abort(false, deadline).await {
            Err(error) if error.code() == Some(ErrorCode::INVALID_TXN_STATE) => Ok(()),
            result => result,
        }
    }

    /// Under v2 the answer has the next epoch, which is taken only if the coordinator is known to have had our
    /// transaction open. Otherwise that epoch can be a successor's, whose abort in the manner of v1 makes ours look like
    /// a retry. The InitProducerId that then follows is refused unless the epoch is ours.
    pub(super) async fn send_abort(&mut self, was_open: bool, deadline: Deadline) -> Result<()> {
        if !self.epoch.left_open {
            return Ok(());
        }
        self.epoch.spend();
        let mut result = if self.epoch.has_stray {
            self.shut_out_stray(deadline).await.map(|()| None)
        } else {
            let writer = self.epoch.identity;
            self.coordinator.end(writer, self.epoch.protocol, Decision::Abort, LEVEL_MAX_AGE, deadline).await.result
        };
        if result.as_ref().is_err_and(|error| error.class() == ErrorClass::Fenced) && self.has_timed_out(deadline).await
        {
            result = Ok(None);
        }
        match &result {
            Ok(next) => {
                self.gate.ledger().finish(Some(Decision::Abort));
                self.epoch.ended(next.filter(|_| was_open), false);
            }
            // Nothing was open, or somebody has committed it by id.
            Err(error) if error.code() == Some(ErrorCode::INVALID_TXN_STATE) => {
                self.gate.ledger().finish(None);
                self.epoch.ended(None, false);
            }
            // A timeout or a successor has aborted it.
            Err(error) if error.class() == ErrorClass::Fenced => self.gate.ledger().finish(Some(Decision::Abort)),
            Err(_) => {}
        }
        self.note_fencing(result.map(drop))
    }

    /// Whether PRODUCER_FENCED only means that a v2 transaction has timed out, as it does from brokers with KAFKA-20785.
    ///
    /// A successor that is still taking the id leaves the same state, and fences this producer once it has it.
    pub(super) async fn has_timed_out(&self, deadline: Deadline) -> bool {
        if self.epoch.protocol != Protocol::V2 {
            return false;
        }
        let status = self.coordinator.describe_confirmed(deadline.capped(BRIEF_WAIT)).await;
        status.is_ok_and(|status| status.decision_since(self.epoch.identity) == Some((Decision::Abort, 1)))
    }

    /// The transaction was not open. Either it never reached the coordinator, or somebody else has ended it.
    async fn explain_refusal(&self, token: &Token, refusal: Error, deadline: Deadline) -> Result<()> {
        if token.is_empty() && refusal.code() == Some(ErrorCode::INVALID_TXN_STATE) {
            return Ok(());
        }
        let fenced = refusal.class() == ErrorClass::Fenced;
        let wait = if fenced { Wait::Briefly } else { Wait::IfUnproven };
        let resolution = self.read_logs(token, wait, deadline).await;
        match resolution.outcome {
            Outcome::Aborted if fenced => Err(resolution.into_error(Some(refusal)).classed(ErrorClass::Fenced)),
            Outcome::Unknown if fenced => Err(refusal),
            _ => resolution.expect(Decision::Abort, Some(refusal)).map(drop),
        }
    }

    /// Aborts by an epoch bump, for a write that was given up on and may still arrive.
    ///
    /// A v1 abort leaves the epoch valid, so that write would be stored after the marker and join the next transaction,
    /// unless the broker verifies partitions. That is a setting, which no version of any request reveals.
    async fn shut_out_stray(&mut self, deadline: Deadline) -> Result<()> {
        let writer = self.epoch.identity;
        let status = self.coordinator.describe_own(writer, deadline).await?;
        let next = match &status {
            TransactionStatus::Unsupported => return self.give_up_the_epoch(deadline).await,
            open if open.is_ongoing_at(writer) => {
                self.epoch.asked_for_abort = true;
                self.coordinator.abort_by_epoch_bump(open, deadline).await.result?
            }
            // The answer to an earlier attempt was lost.
            TransactionStatus::Found { identity, .. }
                if self.epoch.asked_for_abort && status.decision_since(writer) == Some((Decision::Abort, 1)) =>
            {
                Some(*identity)
            }
            _ if self.epoch.precaution(&status) == Precaution::Stop => {
                return Err(Error::refused(ErrorCode::PRODUCER_FENCED).classed(ErrorClass::Fenced));
            }
            // Somebody has ended it by id, or the coordinator never opened it. No marker can be had for it any more.
            _ => {
                self.epoch.has_stray = false;
                return Err(Error::refused(ErrorCode::INVALID_TXN_STATE));
            }
        };
        self.gate.ledger().finish(Some(Decision::Abort));
        self.epoch.aborted_by_bump(next);
        Ok(())
    }

    /// As [`shut_out_stray`](Self::shut_out_stray), on a broker that cannot tell whose abort the next epoch is from.
    async fn give_up_the_epoch(&mut self, deadline: Deadline) -> Result<()> {
        let writer = self.epoch.identity;
        // InitProducerId would abort a successor's transaction just as well, so the epoch must still be ours.
        self.coordinator.add_again(writer, deadline).await?;
        match self.coordinator.bump_epoch(self.transaction_timeout, writer, deadline).await {
            // The abort raises the epoch, and the coordinator then takes our own retry for a zombie's.
            Err(error) if error.class() != ErrorClass::Fenced => return Err(error),
            _ => {}
        }
        self.state = State::Fenced(Error::new(ErrorKind::Transaction, GaveUpTheEpoch).classed(ErrorClass::Fenced));
        Ok(())
    }
}
