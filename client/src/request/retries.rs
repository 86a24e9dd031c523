//! What happens between a failed attempt and the next.

use std::time::Duration;

use fencepost_protocol::ErrorCode;
use tokio::time::Instant;

use super::{Deadline, Route};
use crate::client::{Client, Internals};
use crate::error::{Error, ErrorClass, ErrorKind, Result};

/// How long a retry waits for fresh metadata. The connection that fetches it may have died as silently as the call's.
const METADATA_WAIT: Duration = Duration::from_secs(1);
/// How many refusals for markers that are being written do not count towards a pause. Those take a few round trips,
/// which nearby is less than a timer can measure.
const EAGER_RETRIES: u32 = 6;
/// The refusals of a broker that is the right one to ask, and only needs time.
const BUSY: [ErrorCode; 3] =
    [ErrorCode::CONCURRENT_TRANSACTIONS, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS, ErrorCode::UNSTABLE_OFFSET_COMMIT];

/// Backs off and refreshes the metadata after each retriable error, until a deadline.
#[derive(Debug)]
pub struct Retries<'a> {
    client: &'a Client,
    pub(super) deadline: Deadline,
    pub(super) last_failure: Option<Error>,
    failures: u32,
    eager_retries: u32,
}

impl<'a> Retries<'a> {
    /// Retries until the deadline.
    pub fn new(client: &'a Client, deadline: impl Into<Deadline>) -> Self {
        Self { client, deadline: deadline.into(), last_failure: None, failures: 0, eager_retries: 0 }
    }

    /// Waits until the next attempt is due. It fails with `error` if that is not retriable, and at the deadline.
    pub async fn pause(&mut self, error: Error) -> Result<()> {
        self.pause_on(Route::Any, error).await
    }

    /// As [`pause`](Self::pause). A coordinator that may have moved is forgotten.
    pub(super) async fn pause_on(&mut self, route: Route<'_>, error: Error) -> Result<()> {
        let client = self.client;
        // A cluster that has never answered is far more likely a wrong address than an outage.
        let never_reached = client.cluster().answering().is_none() && error.kind() != ErrorKind::Timeout;
        if error.class() != ErrorClass::Retriable || never_reached {
            return Err(error);
        }
        tracing::debug!(%error, "will retry");
        let mut refresh = !error.code().is_some_and(|code| BUSY.contains(&code));
        if refresh && let Route::Coordinator(coordinator) = route {
            coordinator.forget();
            // FindCoordinator will name the new coordinator. Metadata matters only if a broker has stopped answering.
            refresh = error.code().is_none();
        }
        if error.code() == Some(ErrorCode::CONCURRENT_TRANSACTIONS) && self.eager_retries < EAGER_RETRIES {
            self.eager_retries += 1;
        } else {
            self.failures = self.failures.saturating_add(1);
        }
        self.last_failure = Some(error);
        let pause = client.settings().retry_backoff.pause(self.failures, client.runtime().random());
        let resume_at = Instant::now() + pause;
        if refresh {
            self.refresh_metadata().await?;
        }
        if !pause.is_zero() {
            client.runtime().sleep_until(resume_at.min(self.deadline.instant())).await;
        }
        if self.deadline.has_passed() { Err(self.deadline.timed_out(self.last_failure.clone())) } else { Ok(()) }
    }

    async fn refresh_metadata(&mut self) -> Result<()> {
        let client = self.client;
        let refresh_by = self.deadline.capped(METADATA_WAIT.min(client.settings().timeout / 8));
        if let Some(Err(error)) = client.runtime().within(refresh_by.instant(), client.cluster().refresh()).await {
            if error.kind() == ErrorKind::Closed || error.is_locked_out() {
                return Err(error);
            }
            self.last_failure = Some(error);
        }
        Ok(())
    }
}
