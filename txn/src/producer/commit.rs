//! How the driver ends a transaction whose records are all stored.

use std::future::pending;

use fencepost_client::seam::Compose;
use fencepost_client::seam::request::Deadline;
use fencepost_client::{Error, ErrorClass, Outcome, Result};

use super::command::GroupOffsets;
use super::driver::{Driver, State, Stored};
use super::prepare::Purpose;
use crate::coordinator::{Decision, LEVEL_MAX_AGE};
use crate::outcome::{self, Ended, History, coordinators_share, find_loss};
use crate::{Protocol, Resolution, Token, resume};

impl Driver {
    pub(super) async fn commit(&mut self, offsets: GroupOffsets, deadline: Deadline) -> Result<()> {
        let at_risk = self.commit_once(offsets, deadline).await?;
        self.keep_offsets(at_risk, deadline).await
    }

    /// Stores and commits the open transaction, and returns the offsets that may have been dropped.
    pub(super) async fn commit_once(&mut self, offsets: GroupOffsets, deadline: Deadline) -> Result<GroupOffsets> {
        // Reading the level while the records are stored saves EndTxn, and the next begin, a round trip.
        let coordinator = self.coordinator.clone();
        let reading = async {
            drop(coordinator.level(LEVEL_MAX_AGE / 2, deadline).await);
            pending().await
        };
        tokio::select! {
            biased;
            stored = self.store(offsets, Purpose::Commit, deadline) => stored?,
            never = reading => never,
        };
        let State::Unresolved(stored) = &self.state else { return Ok(GroupOffsets::new()) };
        let stored = stored.clone();
        self.end(&stored, Decision::Commit, false, deadline).await?;
        Ok(stored.offsets_at_risk)
    }

    /// Ends a transaction whose token others have.
    pub(super) async fn end_prepared(&mut self, token: &Token, decision: Decision, deadline: Deadline) -> Result<()> {
        let stored = match &self.state {
            State::Unresolved(stored) if stored.token == *token => stored.clone(),
            // It is empty, or another process has ended it and this producer has moved on. It is as anybody's token.
            _ => {
                let deadline = deadline.capped(self.coordinator.client_timeout());
                return resume::end(&self.coordinator, token, decision, deadline).await.map(drop);
            }
        };
        if decision == Decision::Abort {
            return self.end(&stored, decision, true, deadline).await;
        }
        if let Some(loss) = find_loss(&self.coordinator, token, &stored.stored_by, coordinators_share(deadline)).await
            && self.coordinator.describe_own(token.0.identity, deadline).await?.may_be_open_at(token.0.identity)
        {
            return match self.end(&stored, Decision::Abort, true, deadline).await {
                // A holder of the token has committed it since the look.
                Err(error) if error.outcome() == Some(Outcome::Committed) => Ok(()),
                Err(error) => Err(error.because(loss)),
                Ok(()) => Err(aborted_for(loss, token)),
            };
        }
        self.end(&stored, decision, true, deadline).await?;
        self.keep_offsets(stored.offsets_at_risk, deadline).await
    }

    async fn keep_offsets(&mut self, at_risk: GroupOffsets, deadline: Deadline) -> Result<()> {
        if at_risk.is_empty() {
            return Ok(());
        }
        let deadline = deadline.capped(self.coordinator.client_timeout());
        Box::pin(self.restore_offsets(at_risk, deadline)).await
    }

    /// With `handed_out`, others have the token and may have been first.
    async fn end(&mut self, stored: &Stored, decision: Decision, handed_out: bool, deadline: Deadline) -> Result<()> {
        let Stored { token, unanswered, maybe_over, .. } = stored;
        let history = History {
            decision,
            by_writer: true,
            handed_out,
            unanswered: *unanswered,
            maybe_over: *maybe_over,
            in_doubt: false,
        };
        let before = match decision {
            // A holder of the token may have aborted it, and the late request opened another.
            Decision::Commit if handed_out && *unanswered && token.protocol() == Protocol::V1 => {
                self.coordinator.describe_confirmed(coordinators_share(deadline).halved()).await.ok()
            }
            Decision::Commit => None,
            Decision::Abort => self.coordinator.describe_own(token.0.identity, coordinators_share(deadline)).await.ok(),
        };
        let log_time = self.coordinator.client_timeout();
        let ended = outcome::end(&self.coordinator, token, history, before.as_ref(), log_time, deadline).await;
        let mut refusal = ended.refusal().cloned();
        let Ended { history, answer, bumped, is_own_commit, resolution } = ended;
        let Some(resolution) = resolution else {
            let fenced = self.abort(deadline).await.err().filter(|error| error.class() == ErrorClass::Fenced);
            let refusal = refusal.map(|refusal| refusal.classed(ErrorClass::Abortable));
            return fenced.or(refusal).map_or(Ok(()), Err);
        };

        let mut class = None;
        let mut is_over = resolution.outcome != Outcome::Unknown;
        if refusal.as_ref().is_some_and(|refusal| refusal.class() == ErrorClass::Fenced)
            && self.has_timed_out(deadline).await
        {
            refusal = refusal.map(|refusal| refusal.classed(ErrorClass::Abortable));
            is_over |= !history.is_contested();
            class = is_over.then_some(ErrorClass::Abortable).filter(|_| resolution.outcome == Outcome::Unknown);
        }
        let consequence = refusal.as_ref().map(|refusal| history.after_refusal(refusal, resolution.outcome));
        let is_fenced = consequence.as_ref().is_some_and(|consequence| consequence.fenced);
        class = class.or(consequence.and_then(|consequence| consequence.class));

        let is_accepted = matches!(answer, Some(Ok(_)));
        if is_accepted || is_over || is_fenced {
            let known = match resolution.outcome {
                Outcome::Committed => Some(Decision::Commit),
                Outcome::Aborted => Some(Decision::Abort),
                // Nobody can have committed it, so a timeout or a successor has aborted it.
                Outcome::Unknown if !is_accepted && !history.is_contested() && !history.maybe_over => {
                    Some(Decision::Abort)
                }
                _ => None,
            };
            self.gate.ledger().finish(known);
            // A partition without a leader can neither prove the commit nor get its marker. If a late request then adopts
            // its records, only this note keeps the next `begin` from aborting them.
            self.epoch.note_decision(token, known.or(is_own_commit.then_some(Decision::Commit)));
            self.state = State::Idle;
        }
        match (answer, &refusal) {
            (Some(Ok(next)), _) if bumped => self.epoch.aborted_by_bump(next),
            (Some(Ok(next)), _) => self.epoch.ended(next, history.leaves_epoch_clean()),
            (_, Some(refusal)) if is_fenced => self.stop(refusal),
            _ if is_over => self.epoch.spend(),
            _ => {}
        }
        resolution.expect(decision, refusal).map(drop).map_err(|error| match class {
            Some(class) => error.classed(class),
            None => error,
        })
    }
}

fn aborted_for(loss: Error, token: &Token) -> Error {
    let mut aborted = Resolution::aborted_by_its_writer("it was no longer whole");
    aborted.token = Some(token.clone());
    loss.classed(ErrorClass::Abortable).ended(Outcome::Aborted, aborted)
}
