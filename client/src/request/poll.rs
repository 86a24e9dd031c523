//! Looking again and again at something that a broker is about to do.

use std::time::Duration;

use tokio::time::Instant;

use super::Deadline;
use crate::backoff::Backoff;
use crate::client::{Client, Internals};
use crate::error::{Error, Result};

const PAUSES: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(250));

/// The pauses of a loop that waits for a condition. The first is empty, and the rest grow from 2 ms to 250 ms.
#[derive(Debug)]
pub struct Poller<'a> {
    client: &'a Client,
    deadline: Deadline,
    pauses: Backoff,
    eager_rounds: u32,
    round: u32,
}

impl<'a> Poller<'a> {
    /// Polls until the deadline.
    pub fn new(client: &'a Client, deadline: impl Into<Deadline>) -> Self {
        Self { client, deadline: deadline.into(), pauses: PAUSES, eager_rounds: 0, round: 0 }
    }

    /// Uses other pauses.
    #[must_use]
    pub fn pauses(self, pauses: Backoff) -> Self {
        Self { pauses, ..self }
    }

    /// Begins with this many more empty pauses, for something that takes less time than a timer can measure.
    #[must_use]
    pub fn eager(self, eager_rounds: u32) -> Self {
        Self { eager_rounds, ..self }
    }

    /// Waits until it is time to look again. If that would be at or after the deadline, it returns `false` at once.
    pub async fn wait(&mut self) -> bool {
        let runtime = self.client.runtime();
        self.round = self.round.saturating_add(1);
        let pause = self.pauses.pause(self.round.saturating_sub(self.eager_rounds), runtime.random());
        let again_at = Instant::now() + pause;
        if again_at >= self.deadline.instant() {
            return false;
        }
        if !pause.is_zero() {
            runtime.sleep_until(again_at).await;
        }
        true
    }

    /// As [`wait`](Self::wait), but the deadline is a timeout, with `cause` as what was still awaited.
    pub async fn wait_or(&mut self, cause: Error) -> Result<()> {
        if self.wait().await { Ok(()) } else { Err(self.deadline.timed_out(Some(cause))) }
    }
}
