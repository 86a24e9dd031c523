//! How the driver gets a transaction's records and offsets stored, checks that it is whole, and makes its token.

use std::sync::Arc;
use std::time::Duration;

use fencepost_client::seam::request::Deadline;
use fencepost_client::seam::{Compose, Internals, Report, millis};
use fencepost_client::{Error, ErrorClass, ErrorKind, Outcome, Result};
use fencepost_protocol::ErrorCode;
use snafu::Snafu;
use tokio::time::timeout_at;

use super::command::GroupOffsets;
use super::driver::{Driver, State, Stored};
use super::gate::reports_a_loss;
use crate::coordinator::TransactionStatus;
use crate::outcome::{Claim, Facts, Wait, find_loss, prove};
use crate::token::{Contents, Reopenable};
use crate::{Finding, Protocol, Resolution, Token, TokenPartition};

/// A transaction whose records were all stored within its commit, and sent within this time, is not checked for losses.
const MOMENTS_AGO: Duration = Duration::from_millis(250);

/// What a transaction is being stored for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Commit,
    Token,
}

#[derive(Debug, Snafu)]
enum Ended {
    #[snafu(display("the coordinator no longer holds it open: it has timed out, or somebody else has ended it"))]
    Whole,
    #[snafu(display(
        "somebody has ended it by its id while it was being written, and its later records began another"
    ))]
    InPart,
}

impl Driver {
    pub(super) async fn prepare(&mut self, offsets: GroupOffsets, deadline: Deadline) -> Result<Token> {
        self.store(offsets, Purpose::Token, deadline).await
    }

    /// Gets every record and offset acknowledged, or aborts.
    pub(super) async fn store(&mut self, offsets: GroupOffsets, purpose: Purpose, deadline: Deadline) -> Result<Token> {
        let State::Open { begun_at, .. } = self.state else { return Err(Error::closed("transaction")) };
        match self.try_store(offsets, begun_at, purpose, deadline).await {
            Ok(stored) => {
                let token = stored.token.clone();
                self.epoch.left_open = false;
                self.gate.ledger().seal(&token);
                self.state = if token.is_empty() { State::Idle } else { State::Unresolved(stored) };
                Ok(token)
            }
            Err(failure) => {
                let error = self.abort_after(failure, deadline).await;
                if reports_a_loss(&error) {
                    drop(self.gate.report_loss());
                }
                Err(error)
            }
        }
    }

    /// Aborts a transaction that cannot commit, and returns the error that says so.
    pub(super) async fn abort_after(&mut self, failure: Error, deadline: Deadline) -> Error {
        let class = class_of(&failure);
        let error = match self.abort(deadline).await {
            Ok(()) => {
                let mut aborted = Resolution::aborted_by_its_writer("it could not be stored whole");
                aborted.held = Resolution::from_error(&failure).map(|found| found.held.clone()).unwrap_or_default();
                failure.classed(class).ended(Outcome::Aborted, aborted)
            }
            Err(error) if error.outcome() == Some(Outcome::Committed) && !was_ended_elsewhere(&failure) => {
                return Resolution::committed_in_part().into_error(Some(failure));
            }
            Err(error) if error.class() == ErrorClass::Fenced || error.outcome().is_some() => return error,
            // No commit was sent, and the abort is finished in the background or by the next begin.
            Err(_) => failure.classed(class),
        };
        if error.class() == ErrorClass::Fenced {
            self.stop(&error);
        }
        error
    }

    async fn try_store(
        &mut self,
        offsets: GroupOffsets,
        begun_at: i64,
        purpose: Purpose,
        deadline: Deadline,
    ) -> Result<Stored> {
        let called_at = deadline.set_at();
        let groups = self.groups_of(&offsets);
        let (mut report, ()) =
            tokio::try_join!(biased; self.drain(deadline), self.gate.clear_groups(&groups, deadline))?;
        let has_offsets = !offsets.is_empty();
        let (unanswered, offsets_at_risk) = self.store_offsets(offsets, groups, deadline).await?;
        report.unanswered |= unanswered;
        let start_time_ms = if self.gate.has_addition_in_doubt() { self.start_time_ms(deadline).await } else { None };
        let token = self.token(&report, begun_at, has_offsets, start_time_ms);
        let stored_by = Arc::new(self.gate.ledger().stored_by(&report));
        let mut stored = Stored { token, stored_by, unanswered: report.unanswered, maybe_over: false, offsets_at_risk };
        if stored.token.is_empty() {
            return Ok(stored);
        }

        // The checks cost a round trip, which a transaction that has hardly existed is spared.
        let has_lasted = report.first_stored_at.is_some_and(|at| at < called_at)
            || report.first_sent_at.is_some_and(|at| at.elapsed() > MOMENTS_AGO);
        let may_be_split = self.epoch.protocol == Protocol::V1 && (has_lasted || self.gate.additions() > 1);
        let token = &stored.token;
        let loss = async {
            let looks = has_lasted || purpose == Purpose::Token;
            if looks { find_loss(&self.coordinator, token, &stored.stored_by, deadline).await } else { None }
        };
        let maybe_over = async {
            let looks = may_be_split || purpose == Purpose::Token;
            if looks { self.check_still_open(token, purpose, deadline).await } else { Ok(false) }
        };
        let (loss, maybe_over) = tokio::join!(biased; loss, maybe_over);
        stored.maybe_over = maybe_over?;
        loss.map_or(Ok(stored), Err)
    }

    /// Waits until every record is stored.
    async fn drain(&self, deadline: Deadline) -> Result<Report> {
        let Ok(report) = timeout_at(deadline.instant(), self.engine.drain()).await else {
            let obstacle = self.engine.discard(deadline.instant()).await?.obstacle;
            return Err(deadline.timed_out(obstacle).during("store its records"));
        };
        let mut report = report?;
        report.failure.take().map_or(Ok(report), Err)
    }

    /// Fails if the transaction must not be committed or given a token. Otherwise it tells whether somebody else has
    /// ended it or a part of it, so that the logs must confirm the commit.
    ///
    /// Under v1 an EndTxn by id ends what has been written so far and leaves the epoch valid. The writer's next
    /// AddPartitionsToTxn then opens another transaction, which does not list the earlier partitions.
    async fn check_still_open(&self, token: &Token, purpose: Purpose, deadline: Deadline) -> Result<bool> {
        let writer = token.0.identity;
        let status = match self.coordinator.describe_own(writer, deadline).await {
            // Its records are stored, so the caller whose deadline has passed gets the token.
            Err(error) if purpose == Purpose::Commit && error.kind() == ErrorKind::Timeout => return Ok(true),
            status => status?,
        };
        if status == TransactionStatus::Unsupported {
            if purpose == Purpose::Token {
                self.coordinator.add_again(writer, deadline).await?;
            }
            return Ok(false);
        }
        if !status.is_ongoing_at(writer) {
            return if purpose == Purpose::Token {
                Err(Error::new(ErrorKind::Transaction, Ended::Whole))
            } else {
                Ok(true)
            };
        }
        if status.lists_all(token) {
            return Ok(false);
        }
        let found = prove(&self.coordinator, token, Facts::of(Claim::Nothing), Wait::No, deadline).await;
        let mut ended = found.partitions.iter().filter(|found| !status.lists(found.topic(), found.partition()));
        // If the first part is committed, committing the rest is the only way to make it whole.
        if ended.all(|found| found.finding() == Finding::Committed) {
            return Ok(true);
        }
        Err(Error::new(ErrorKind::Transaction, Ended::InPart))
    }

    /// When the open transaction began, by the coordinator's clock. A deposed one may name an earlier transaction's.
    async fn start_time_ms(&self, deadline: Deadline) -> Option<i64> {
        let status = self.coordinator.describe_confirmed(deadline.halved()).await.ok()?;
        status.start_time_ms().filter(|_| status.is_ongoing_at(self.epoch.identity))
    }

    pub(super) fn token(&self, report: &Report, begun_at: i64, has_offsets: bool, start_time_ms: Option<i64>) -> Token {
        let partitions = report.written.iter().map(|((topic, partition), written)| TokenPartition {
            topic: topic.clone(),
            topic_id: written.topic_id,
            partition: *partition,
            offsets: written.offsets,
            records: written.count,
        });
        Token(Arc::new(Contents {
            cluster_id: self.cluster_id.clone(),
            transactional_id: self.coordinator.id().to_owned(),
            identity: self.epoch.identity,
            protocol: self.epoch.protocol,
            begun_at: begun_at.max(0) as u64,
            prepared_at: self.coordinator.client.runtime().timestamp().max(0) as u64,
            timeout_ms: millis(self.transaction_timeout) as u32,
            has_offsets,
            reopenable: self.gate.has_addition_in_doubt().then_some(Reopenable { start_time_ms }),
            partitions: partitions.collect(),
        }))
    }
}

/// Whether the transaction failed because the broker's timeout, or somebody else, had ended it.
pub(crate) fn was_ended_elsewhere(error: &Error) -> bool {
    error.is::<Ended>()
}

/// The class of a failure that came before any commit was sent.
fn class_of(failure: &Error) -> ErrorClass {
    let denied = [ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, ErrorCode::CLUSTER_AUTHORIZATION_FAILED];
    match failure.class() {
        ErrorClass::Fenced => ErrorClass::Fenced,
        _ if reports_a_loss(failure) => ErrorClass::Fatal,
        // The next transaction would meet the same lost marker.
        ErrorClass::Fatal if failure.kind() == ErrorKind::Refused => ErrorClass::Fatal,
        _ if matches!(failure.kind(), ErrorKind::Unsupported | ErrorKind::Closed) => ErrorClass::Fatal,
        _ if matches!(failure.kind(), ErrorKind::Tls | ErrorKind::Authentication) => ErrorClass::Fatal,
        _ if failure.code().is_some_and(|code| denied.contains(&code)) => ErrorClass::Fatal,
        _ => ErrorClass::Abortable,
    }
}
