//! How the driver ends a transaction whose records are all stored.

use std::future::pending;

use fencepost_client::seam::Compose;
use fencepost_client::{ErrorClass, Outcome, Result};
use tokio::time::Instant;

use super::command::GroupOffsets;
use super::driver::{Driver, LEVEL_MAX_AGE, State};
use super::ruling::{Case, Reading, Step};
use crate::coordinator::Decision;
use crate::proof::{COURTESY, Patience};
use crate::resume::{self, Word, share_of};
use crate::{Protocol, Resolution, Token};

impl Driver {
    pub(super) async fn commit(&mut self, offsets: GroupOffsets, deadline: Instant) -> Result<()> {
        // Reading the level while the records are stored saves EndTxn, and the next begin, a round trip.
        let line = self.line.clone();
        let reading = async {
            drop(line.protocol(LEVEL_MAX_AGE / 2, deadline).await);
            pending().await
        };
        let token = tokio::select! {
            biased;
            token = self.prepare(offsets, deadline) => token?,
            never = reading => never,
        };
        self.end(&token, Decision::Commit, false, deadline).await
    }

    /// With `handed_out`, others have the token and may have been first.
    pub(super) async fn end(
        &mut self,
        token: &Token,
        decision: Decision,
        handed_out: bool,
        deadline: Instant,
    ) -> Result<()> {
        let unanswered = match &self.state {
            State::Unresolved { token: current, unanswered } if current == token => *unanswered,
            // It is empty, or another process has ended it and this producer has moved on. It is as anybody's token.
            _ => return resume::end(&self.line, token, decision, deadline).await.map(drop),
        };
        let (writer, until) = ((token.0.identity, token.protocol()), share_of(deadline));
        // Under v2 an abort is also accepted after a commit that somebody made in the manner of v1.
        let maybe_over = (decision, token.protocol()) == (Decision::Abort, Protocol::V2)
            && !self.line.describe(until).await.is_ok_and(|described| described.is_ongoing_at(writer.0));
        let ending = self.line.end(writer, decision, LEVEL_MAX_AGE, until).await;
        let case = Case { decision, handed_out, unanswered, maybe_over, in_doubt: ending.in_doubt };
        if let Ok(next) = ending.result {
            self.epoch.ended(next, case.leaves_epoch_clean());
            self.state = State::Idle;
        }
        let refusal = ending.result.err();
        let resolution = match case.after_answer(refusal.as_ref()) {
            Step::Committed => {
                self.last_committed = Some(token.clone());
                return Ok(());
            }
            Step::Abort(refusal) => {
                let fenced = self.abort(deadline).await.err().filter(|error| error.class() == ErrorClass::Fenced);
                return Err(fenced.unwrap_or(refusal));
            }
            Step::AskLogs(word, reading) => self.ask_logs(token, word, reading, deadline).await,
        };

        if resolution.outcome == Outcome::Committed {
            self.last_committed = Some(token.clone());
        }
        let mut class = None;
        if let Some(refusal) = &refusal {
            let sequel = case.after_refusal(refusal, resolution.outcome);
            if sequel.fenced {
                self.stop(refusal);
            } else if resolution.outcome != Outcome::Unknown {
                self.epoch.spend();
                self.state = State::Idle;
            }
            class = sequel.class;
        }
        resolution.expect(decision, refusal).map(drop).map_err(|error| class.into_iter().fold(error, Compose::classed))
    }

    pub(super) async fn ask_logs(&self, token: &Token, word: Word, reading: Reading, deadline: Instant) -> Resolution {
        let (patience, until) = match reading {
            Reading::OnePass => (Patience::OnePass, deadline),
            Reading::ForMarkers => (Patience::ForMarkers, deadline),
            Reading::Courtesy => (Patience::ForMarkers, deadline.min(Instant::now() + COURTESY)),
        };
        resume::ask_logs(&self.line.client, token, word, patience, until).await
    }
}
