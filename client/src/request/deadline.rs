//! When an operation gives up.

use std::time::Duration;

use tokio::time::Instant;

use crate::client::{Client, Internals};
use crate::error::{Compose, Error, Result};
use crate::runtime::bounded;

/// The instant at which an operation gives up. It remembers when it was set, so that a timeout can say how long it took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    set_at: Instant,
    instant: Instant,
}

impl Deadline {
    /// The client's timeout from now.
    pub fn of(client: &Client) -> Self {
        Self::after(client.settings().timeout)
    }

    /// This long from now.
    pub fn after(timeout: Duration) -> Self {
        let set_at = Instant::now();
        Self { set_at, instant: set_at + bounded(timeout) }
    }

    /// This deadline, or `limit` from now if that comes sooner.
    #[must_use]
    pub fn capped(self, limit: Duration) -> Self {
        let cap = Self::after(limit);
        if cap.instant < self.instant { cap } else { self }
    }

    /// The moment halfway from now to this deadline.
    #[must_use]
    pub fn halved(self) -> Self {
        self.capped(self.instant.saturating_duration_since(Instant::now()) / 2)
    }

    /// When it was set, which for a call's deadline is when the call was made.
    pub fn set_at(self) -> Instant {
        self.set_at
    }

    /// When it is.
    pub fn instant(self) -> Instant {
        self.instant
    }

    /// Whether it has come.
    pub fn has_passed(self) -> bool {
        Instant::now() >= self.instant
    }

    /// The error of an operation that has reached it.
    pub fn timed_out(self, last_cause: Option<Error>) -> Error {
        Error::timed_out(self.instant.saturating_duration_since(self.set_at), last_cause)
    }

    /// The result of `work`, or a timeout if the deadline comes first.
    pub async fn within<T>(self, client: &Client, work: impl Future<Output = Result<T>>) -> Result<T> {
        client.runtime().within(self.instant, work).await.unwrap_or_else(|| Err(self.timed_out(None)))
    }
}

impl From<Instant> for Deadline {
    fn from(instant: Instant) -> Self {
        Self { set_at: Instant::now(), instant }
    }
}
