//! How the driver aborts a transaction for which nobody has a token and no commit can have been applied.

use std::mem;

use fencepost_client::seam::Compose;
use fencepost_client::{Error, ErrorClass, ErrorKind, Outcome, Result};
use fencepost_protocol::ErrorCode;
use snafu::Snafu;
use tokio::time::Instant;

use super::driver::{Driver, LEVEL_MAX_AGE, State};
use super::epoch::Precaution;
use super::ruling::Reading;
use crate::coordinator::{Decision, Described};
use crate::resume::{Word, is_no_answer};
use crate::{Resolution, Token};

#[derive(Debug, Snafu)]
#[snafu(display(
    "a write of an aborted transaction went unanswered, and this broker would let it join the next one; the producer \
     gave up its epoch to shut it out, so build a new one"
))]
struct Surrendered;

impl Driver {
    pub(super) async fn abort(&mut self, deadline: Instant) -> Result<()> {
        let token = match mem::replace(&mut self.state, State::Idle) {
            State::Open { inlet, begun_at } => {
                inlet.seal();
                let patience = deadline.saturating_duration_since(Instant::now()) / 2;
                let report = self.engine.discard(Instant::now() + patience).await?;
                self.epoch.left_open |= report.touched;
                self.epoch.has_stray |= report.gave_up && report.unanswered && report.unverified;
                self.token(&report, begun_at, false)
            }
            State::Unresolved { token, .. } => {
                self.epoch.left_open = true;
                token
            }
            other => {
                self.state = other;
                return Ok(());
            }
        };
        if self.epoch.has_stray {
            return self.surrender(deadline).await;
        }
        match self.send_abort(!token.is_empty(), deadline).await {
            Err(refusal) if !is_no_answer(&refusal) => self.explain_refusal(&token, refusal, deadline).await,
            result => result,
        }
    }

    /// Ends whatever an earlier abort left open.
    pub(super) async fn finish_abort(&mut self, deadline: Instant) -> Result<()> {
        match self.send_abort(false, deadline).await {
            Err(error) if error.code() == Some(ErrorCode::INVALID_TXN_STATE) => Ok(()),
            result => result,
        }
    }

    /// Under v2 the answer has the next epoch, which is taken only if the coordinator is known to have had our
    /// transaction open. Otherwise that epoch can be a successor's, whose abort in the manner of v1 makes ours look like
    /// a retry. The InitProducerId that then follows is refused unless the epoch is ours.
    async fn send_abort(&mut self, was_open: bool, deadline: Instant) -> Result<()> {
        if !self.epoch.left_open {
            return Ok(());
        }
        self.epoch.spend();
        let writer = (self.epoch.identity, self.epoch.protocol);
        let ending = self.line.end(writer, Decision::Abort, LEVEL_MAX_AGE, deadline).await;
        match &ending.result {
            Ok(next) => self.epoch.ended(next.filter(|_| was_open), false),
            Err(error) if error.code() == Some(ErrorCode::INVALID_TXN_STATE) => self.epoch.ended(None, false),
            Err(_) => {}
        }
        self.note_fencing(ending.result.map(drop))
    }

    /// The transaction was not open. Either it never reached the coordinator, or somebody else has ended it.
    async fn explain_refusal(&self, token: &Token, refusal: Error, deadline: Instant) -> Result<()> {
        if token.is_empty() && refusal.code() == Some(ErrorCode::INVALID_TXN_STATE) {
            return Ok(());
        }
        let fenced = refusal.class() == ErrorClass::Fenced;
        let reading = if fenced { Reading::Courtesy } else { Reading::ForMarkers };
        // Its token would name part of a transaction, which nobody must commit.
        let resolution = Resolution { token: None, ..self.ask_logs(token, Word::Nothing, reading, deadline).await };
        match resolution.outcome {
            Outcome::Aborted if fenced => Err(refusal.ended(Outcome::Aborted, resolution)),
            Outcome::Unknown if fenced => Err(refusal),
            _ => resolution.expect(Decision::Abort, Some(refusal)).map(drop),
        }
    }

    /// Aborts by InitProducerId, whose markers carry the next epoch and so shut out a write that is still on its way.
    async fn surrender(&mut self, deadline: Instant) -> Result<()> {
        self.epoch.left_open = false;
        self.state = State::Fenced(Error::new(ErrorKind::Transaction, Surrendered).classed(ErrorClass::Fenced));
        // That request would abort a successor's transaction just as well.
        match self.line.describe(deadline).await? {
            Described::CannotSay => self.line.add_again(self.epoch.identity, deadline).await?,
            described if self.epoch.precaution(described) == Precaution::Stop => {
                return Err(Error::refused(ErrorCode::PRODUCER_FENCED).classed(ErrorClass::Fenced));
            }
            _ => {}
        }
        match self.line.init(self.transaction_timeout, Some(self.epoch.identity), deadline).await {
            // The abort raises the epoch, and the coordinator then takes our own retry for a zombie's.
            Err(error) if error.class() != ErrorClass::Fenced => Err(error),
            _ => Ok(()),
        }
    }
}
