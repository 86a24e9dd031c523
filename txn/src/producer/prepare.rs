//! How the driver gets a transaction's records and offsets stored, and makes its token.

use std::sync::Arc;

use fencepost_client::seam::{Compose, Coordinator, Internals, Report, millis};
use fencepost_client::{Error, ErrorClass, ErrorKind, Outcome, Result};
use fencepost_protocol::ErrorCode;
use tokio::time::{Instant, timeout_at};

use super::command::GroupOffsets;
use super::driver::{Driver, State};
use crate::resume::share_of;
use crate::token::Contents;
use crate::{Evidence, Resolution, Token, TokenPartition};

impl Driver {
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
        let class = class_of(&failure);
        match self.abort(deadline).await {
            Ok(()) => {
                let aborted = Resolution::new(Outcome::Aborted, Evidence::Coordinator, "a record or an offset failed");
                self.note_fencing(Err(failure.classed(class).ended(Outcome::Aborted, aborted)))
            }
            Err(error) if error.outcome() == Some(Outcome::Committed) => {
                let why = "somebody else committed the records that were stored, and not all were";
                Err(Resolution::new(Outcome::Torn, Evidence::Log, why).into_error(Some(failure)))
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
        for (group, (member, offsets)) in offsets {
            self.epoch.left_open = true;
            let group = self.groups.entry(group).or_insert_with_key(|group| Coordinator::of_group(group));
            let writer = (self.epoch.identity, self.epoch.protocol);
            let sent = self.line.commit_offsets(writer, (group, member.as_ref()), &offsets, until).await;
            report.unanswered |= sent.unanswered;
            self.epoch.has_stray |= sent.result.is_err() && sent.unverified;
            sent.result.map_err(|error| error.during(format!("send the offsets of group {:?}", group.key())))?;
        }
        self.epoch.left_open = false;
        Ok(report)
    }

    pub(super) fn token(&self, report: &Report, begun_at: i64, has_offsets: bool) -> Token {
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
}

/// The class of a failure that came before any commit was sent.
fn class_of(failure: &Error) -> ErrorClass {
    let denied = [ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, ErrorCode::CLUSTER_AUTHORIZATION_FAILED];
    match failure.class() {
        ErrorClass::Fenced => ErrorClass::Fenced,
        _ if matches!(failure.kind(), ErrorKind::Unsupported | ErrorKind::Closed) => ErrorClass::Fatal,
        _ if matches!(failure.kind(), ErrorKind::Tls | ErrorKind::Authentication) => ErrorClass::Fatal,
        _ if failure.code().is_some_and(|code| denied.contains(&code)) => ErrorClass::Fatal,
        _ => ErrorClass::Abortable,
    }
}
