//! Commits a consumer's marks: by hand, periodically, and before partitions are given up.

use fencepost_protocol::ErrorCode;
use tokio::time::Instant;

use super::handle::Shared;
use super::problem::Problem;
use crate::client::Internals;
use crate::error::{Compose, Error, ErrorClass, Result};
use crate::failures::Activity;
use crate::request::{Call, OffsetCommit, Route, offset_commit};
use crate::runtime::lock;

/// Who wants a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    User,
    /// Nothing is sent unless there is a new mark, and the marks of a deleted topic are let go.
    Automatic,
}

impl Shared {
    pub(super) async fn commit(&self, mut call: Call<'_>, cause: Cause) -> Result<()> {
        let group = self.group.as_ref().ok_or_else(|| Error::from(Problem::NoGroup).during("commit offsets"))?;
        let losses = lock(&self.state).losses();
        let result = match self.client.runtime().within(call.deadline(), self.committing.lock()).await {
            Some(mut turn) => {
                call = call.changes();
                self.commit_in_turn(&mut call, &mut turn, losses, cause).await
            }
            None => Err(call.timed_out()),
        };
        lock(&self.state).counts.failed_commits += u64::from(result.is_err());
        result.map_err(|error| error.during(format!("commit offsets to group {:?}", group.key())))
    }

    async fn commit_in_turn(
        &self,
        call: &mut Call<'_>,
        committed_revision: &mut u64,
        losses: u64,
        cause: Cause,
    ) -> Result<()> {
        let group = self.group.as_ref().ok_or(Problem::NoGroup)?;
        let started = Instant::now();
        loop {
            let marks = lock(&self.state).marks(losses).map_err(|lost| unless_applied(call, lost.into()))?;
            if marks.offsets.is_empty() || (cause == Cause::Automatic && marks.revision == *committed_revision) {
                return Ok(());
            }
            let member = marks.member.as_ref();
            let commit = OffsetCommit::new(&marks.offsets).member(member).skip_missing(cause == Cause::Automatic);
            let Err(error) = offset_commit(call, group, &commit).await else {
                *committed_revision = marks.revision;
                lock(&self.state).counts.commit_latency.record(started.elapsed());
                tracing::debug!(group = group.key(), partitions = marks.offsets.iter().count(), "committed offsets");
                return Ok(());
            };
            match (error.code(), member) {
                (Some(ErrorCode::UNKNOWN_MEMBER_ID), None) => {
                    return Err(Error::from(Problem::GroupInUse).classed(error.class()).because(error));
                }
                (Some(ErrorCode::UNKNOWN_MEMBER_ID), Some(_)) => {
                    return Err(unless_applied(call, Error::from(Problem::Lost).because(error)));
                }
                // The member is between two generations. It comes out with the next, or hears that it is out.
                (
                    Some(
                        ErrorCode::REBALANCE_IN_PROGRESS
                        | ErrorCode::ILLEGAL_GENERATION
                        | ErrorCode::STALE_MEMBER_EPOCH
                        | ErrorCode::FENCED_MEMBER_EPOCH,
                    ),
                    Some(_),
                ) => call.pause(Route::Coordinator(group), error.classed(ErrorClass::Retriable)).await?,
                _ => return Err(error),
            }
        }
    }

    /// Commits if commits are automatic. A failure goes to `recv`, unless it only says that the partitions were lost.
    pub(super) async fn commit_automatically(&self) {
        if self.config.auto_commit.is_none() {
            return;
        }
        let losses = lock(&self.state).losses();
        if let Err(error) = self.commit(Call::new(&self.client), Cause::Automatic).await {
            self.client.report(Activity::Committing, "an automatic commit failed", &error);
            let mut state = lock(&self.state);
            if error.code() != Some(ErrorCode::UNKNOWN_MEMBER_ID) && state.marks(losses).is_ok() {
                state.report(error);
                drop(state);
                self.wake_reader();
            }
        }
    }

    /// Runs for ever, on the client's runtime.
    pub(super) async fn commit_periodically(&self) {
        let Some(interval) = self.config.auto_commit else { return std::future::pending().await };
        loop {
            tokio::time::sleep(interval).await;
            self.commit_automatically().await;
        }
    }
}

fn unless_applied(call: &Call<'_>, error: Error) -> Error {
    if call.maybe_applied() { error.classed(ErrorClass::OutcomeUnknown) } else { error }
}
