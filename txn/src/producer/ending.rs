//! How the driver prepares, commits and aborts.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use fencepost_client::seam::{Compose, Coordinator, Internals, Report, millis};
use fencepost_client::{Error, ErrorClass, ErrorKind, Outcome, Result};
use fencepost_protocol::ErrorCode;
use snafu::Snafu;
use tokio::time::{Instant, timeout_at};

use super::driver::{Driver, GroupOffsets, LEVEL_MAX_AGE, State};
use super::epoch::Precaution;
use crate::coordinator::Decision;
use crate::resume::{self, Word, is_no_answer, judge, share_of};
use crate::token::Contents;
use crate::witness::{Patience, examine};
use crate::{Evidence, Resolution, Token, TokenPartition};

/// How long to look for markers that only add an outcome to an error whose class is already certain.
const COURTESY: Duration = Duration::from_secs(2);

#[derive(Debug, Snafu)]
#[snafu(display(
    "a batch of an aborted transaction went unanswered, and this broker would let it join the next one; the producer \
     gave up its epoch to shut it out, so build a new one"
))]
struct Surrendered;

impl Driver {
    pub(super) async fn commit(&mut self, offsets: GroupOffsets, deadline: Instant) -> Result<()> {
        let token = self.prepare(offsets, deadline).await?;
        self.decide(&token, Decision::Commit, false, deadline).await
    }

    /// Gets every record and offset acknowledged, or aborts.
    pub(super) async fn prepare(&mut self, offsets: GroupOffsets, deadline: Instant) -> Result<Token> {
        let State::Open { begun_at, .. } = self.state else { return Err(Error::closed("transaction")) };
        let has_offsets = !offsets.is_empty();
        let failure = match self.complete(offsets, deadline).await {
            Ok(report) => {
                let token = self.token(&report, begun_at, has_offsets);
                self.state = if token.is_empty() {
                    State::Idle
                } else {
                    State::Unresolved { token: token.clone(), unanswered: report.unanswered }
                };
                return Ok(token);
            }
            Err(failure) => failure,
        };
        let class = match failure.class() {
            class @ ErrorClass::Fenced => class,
            _ if matches!(failure.kind(), ErrorKind::Unsupported | ErrorKind::Closed) => ErrorClass::Fatal,
            _ if failure.code() == Some(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED) => ErrorClass::Fatal,
            _ => ErrorClass::Abortable,
        };
        match self.abort(deadline).await {
            Ok(()) => {
                let aborted = Resolution::new(Outcome::Aborted, Evidence::Coordinator, "a record or an offset failed");
                self.note_fencing(Err(failure.classed(class).ended(Outcome::Aborted, aborted)))
            }
            Err(error) if error.outcome() == Some(Outcome::Committed) => {
                let why = "somebody else committed the records that were stored, and not all were";
                Resolution::new(Outcome::Torn, Evidence::Log, why)
                    .expect(Decision::Commit, Some(failure))
                    .and(Err(error))
            }
            Err(error) if error.class() == ErrorClass::Fenced || error.outcome().is_some() => Err(error),
            // No commit was sent, and the next begin finishes the abort.
            Err(_) => self.note_fencing(Err(failure.classed(class))),
        }
    }

    async fn complete(&mut self, offsets: GroupOffsets, deadline: Instant) -> Result<Report> {
        // The rest of the time is for the abort.
        let (started, until) = (Instant::now(), share_of(deadline));
        let Ok(report) = timeout_at(until, self.engine.drain()).await else {
            let obstacle = self.engine.discard(until).await?.obstacle;
            return Err(
                Error::timed_out(until.saturating_duration_since(started), obstacle).during("store its records")
            );
        };
        let mut report = report?;
        if let Some(failure) = report.failure.take() {
            return Err(failure);
        }
        self.groups.retain(|group, _| offsets.is_empty() || offsets.contains_key(group));
        for (group, offsets) in offsets {
            self.epoch.left_open = true;
            let group = self.groups.entry(group).or_insert_with_key(|group| Coordinator::of_group(group));
            let sent =
                self.line.commit_offsets((self.epoch.identity, self.epoch.protocol), group, &offsets, until).await;
            report.unanswered |=
                sent.map_err(|error| error.during(format!("send the offsets of group {:?}", group.key())))?;
        }
        self.epoch.left_open = false;
        Ok(report)
    }

    fn token(&self, report: &Report, begun_at: i64, has_offsets: bool) -> Token {
        let partitions = report.written.iter().map(|((topic, partition), written)| TokenPartition {
            topic: topic.clone(),
            topic_id: written.topic_id,
            partition: *partition,
            offsets: written.offsets,
            records: written.count,
        });
        Token(Arc::new(Contents {
            cluster_id: self.cluster_id.clone(),
            transactional_id: self.line.id().to_owned(),
            identity: self.epoch.identity,
            protocol: self.epoch.protocol,
            begun_at: begun_at.max(0) as u64,
            prepared_at: self.line.client.runtime().timestamp().max(0) as u64,
            timeout_ms: millis(self.transaction_timeout) as u32,
            has_offsets,
            partitions: partitions.collect(),
        }))
    }

    pub(super) async fn end_prepared(&mut self, token: &Token, decision: Decision, deadline: Instant) -> Result<()> {
        match &self.state {
            State::Unresolved { token: current, .. } if current == token => {
                self.decide(token, decision, true, deadline).await
            }
            // Another process has ended it and this producer has moved on, so it is as anybody's token.
            _ => resume::end(&self.line, token, decision, deadline).await.map(drop),
        }
    }

    /// Ends the unresolved transaction. With `handed_out`, others have its token and may have been first.
    async fn decide(&mut self, token: &Token, decision: Decision, handed_out: bool, deadline: Instant) -> Result<()> {
        let State::Unresolved { unanswered, .. } = self.state else { return Ok(()) };
        let ending =
            self.line.end((token.0.identity, token.protocol()), decision, LEVEL_MAX_AGE, share_of(deadline)).await;
        let contested = handed_out || ending.in_doubt;
        let (word, patience, until) = match &ending.result {
            Ok(next) => {
                self.epoch.ended(*next, decision == Decision::Commit && !contested && !unanswered);
                self.state = State::Idle;
                // An accepted commit can mislead only if another process ended the transaction, and a late request
                // of ours then opened its epoch again.
                if decision == Decision::Commit && !(handed_out && unanswered) {
                    self.last_committed = Some(token.clone());
                    return Ok(());
                } else if decision == Decision::Abort && unanswered {
                    (Word::Suggests(decision), Patience::ForMarkers, deadline)
                } else {
                    (Word::Decided(decision), Patience::OnePass, deadline)
                }
            }
            Err(error) if !contested && error.code() == Some(ErrorCode::TRANSACTION_ABORTABLE) => {
                let error = error.clone().classed(ErrorClass::Abortable);
                return Err(self
                    .abort(deadline)
                    .await
                    .err()
                    .filter(|e| e.class() == ErrorClass::Fenced)
                    .unwrap_or(error));
            }
            Err(error) if !contested && error.class() == ErrorClass::Fenced => {
                (Word::Nothing, Patience::ForMarkers, deadline.min(Instant::now() + COURTESY))
            }
            Err(error) if !ending.in_doubt && is_no_answer(error) => (Word::Nothing, Patience::OnePass, deadline),
            Err(_) => (Word::Nothing, Patience::ForMarkers, deadline),
        };
        let resolution = judge(token, word, examine(&self.line.client, token, patience, until).await);
        let (outcome, refusal) = (resolution.outcome, ending.result.err());
        if outcome == Outcome::Committed {
            self.last_committed = Some(token.clone());
        }
        let fenced = refusal.clone().filter(|error| error.class() == ErrorClass::Fenced);
        if refusal.is_some() && outcome != Outcome::Unknown {
            self.epoch.spend();
            self.state = State::Idle;
        }
        let result = resolution.expect(decision, refusal).map(drop);
        match (outcome, fenced) {
            // A refusal after a commit of ours, or of a token's holder, is no sign of a rival. The next begin finds out.
            (Outcome::Committed, _) | (_, None) => result,
            (Outcome::Unknown, _) if contested => result,
            (_, Some(fenced)) => {
                let _ends_the_producer = self.note_fencing::<()>(Err(fenced));
                result.map_err(|error| if outcome == Outcome::Torn { error } else { error.classed(ErrorClass::Fenced) })
            }
        }
    }

    /// Aborts a transaction for which nobody has a token and no commit can have been applied.
    pub(super) async fn abort(&mut self, deadline: Instant) -> Result<()> {
        let token = match mem::replace(&mut self.state, State::Idle) {
            State::Open { inlet, begun_at } => {
                inlet.seal();
                let patience = deadline.saturating_duration_since(Instant::now()) / 2;
                let report = self.engine.discard(Instant::now() + patience).await?;
                self.epoch.left_open |= report.touched;
                if report.gave_up && report.unanswered && report.unverified {
                    return self.surrender(deadline).await;
                }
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
        let refusal = match self.send_abort(deadline).await {
            Err(error) if !is_no_answer(&error) => error,
            result => return result,
        };
        // The transaction was not open. Either it never reached the coordinator, or somebody else has ended it.
        let fenced = refusal.class() == ErrorClass::Fenced;
        if token.is_empty() && !fenced && !self.epoch.left_open {
            return Ok(());
        }
        let until = if fenced { deadline.min(Instant::now() + COURTESY) } else { deadline };
        let resolution =
            judge(&token, Word::Nothing, examine(&self.line.client, &token, Patience::ForMarkers, until).await);
        // Its token would name part of a transaction, which nobody must commit.
        let resolution = Resolution { token: None, ..resolution };
        match resolution.outcome {
            Outcome::Aborted if fenced => Err(refusal.ended(Outcome::Aborted, resolution)),
            Outcome::Unknown if fenced => Err(refusal),
            _ => resolution.expect(Decision::Abort, Some(refusal)).map(drop),
        }
    }

    /// Ends whatever an earlier abort left open.
    pub(super) async fn finish_abort(&mut self, deadline: Instant) -> Result<()> {
        match self.send_abort(deadline).await {
            Err(_) if !self.epoch.left_open && !matches!(self.state, State::Fenced(_)) => Ok(()),
            result => result,
        }
    }

    async fn send_abort(&mut self, deadline: Instant) -> Result<()> {
        if !self.epoch.left_open {
            return Ok(());
        }
        self.epoch.spend();
        let writer = (self.epoch.identity, self.epoch.protocol);
        let ending = self.line.end(writer, Decision::Abort, LEVEL_MAX_AGE, deadline).await;
        match &ending.result {
            Ok(next) => self.epoch.ended(*next, false),
            Err(error) if error.code() == Some(ErrorCode::INVALID_TXN_STATE) => self.epoch.ended(None, false),
            Err(_) => {}
        }
        self.note_fencing(ending.result.map(drop))
    }

    /// Aborts by InitProducerId, whose markers carry the next epoch and so shut out a batch that is still on its way.
    async fn surrender(&mut self, deadline: Instant) -> Result<()> {
        self.epoch.left_open = false;
        self.state = State::Fenced(Error::new(ErrorKind::Transaction, Surrendered).classed(ErrorClass::Fenced));
        let described = self.line.describe(deadline).await?;
        if self.epoch.precaution(described) == Precaution::Stop {
            return Err(Error::refused(ErrorCode::PRODUCER_FENCED).classed(ErrorClass::Fenced));
        }
        match self.line.init(self.transaction_timeout, Some(self.epoch.identity), deadline).await {
            // The abort raises the epoch, and the coordinator then takes our own retry for a zombie's.
            Err(error) if error.class() != ErrorClass::Fenced => Err(error),
            _ => Ok(()),
        }
    }
}
