//! Waiting for the coordinator to finish writing a transaction's markers.

use std::sync::Arc;
use std::time::Duration;

use fencepost_client::seam::{Backoff, Compose, Hold, Internals, lock};
use fencepost_client::{Error, ErrorKind, Result};
use snafu::Snafu;
use tokio::time::Instant;

use super::{Described, Line, Phase};
use crate::proof::POLLING;

/// Under v2, a broker sleeps this long over a Produce that arrives before the last transaction's markers are written.
const STALL: Duration = Duration::from_millis(20);
/// Markers that take longer than this are left for the broker to wait for.
const PATIENCE: Duration = Duration::from_millis(100);
/// Markers take a few round trips, which is less than a timer can measure, so the first questions follow each other.
const EAGER_ROUNDS: u32 = 3;
/// While records wait, the later questions are a tick of the timer apart.
const TICKS: Backoff = Backoff::new(Duration::from_micros(1), Duration::from_micros(1));

/// What tells whether asking about markers is quicker than a stall.
#[derive(Debug, Default)]
pub(super) struct Pace {
    pub(super) ended_at: Option<Instant>,
    quickest_answer: Option<Duration>,
}

impl Pace {
    fn answered_after(&mut self, wait: Duration) {
        self.quickest_answer = Some(self.quickest_answer.map_or(wait, |known| known.min(wait)));
    }
}

#[derive(Debug, Snafu)]
#[snafu(display("the coordinator has not finished writing the markers of the id's last transaction"))]
struct StillMarking;

impl Line {
    /// As [`describe`](Self::describe), once no markers are being written.
    pub(crate) async fn describe_at_rest(&self, deadline: Instant) -> Result<Described> {
        self.outwait_markers(POLLING, deadline).await
    }

    async fn outwait_markers(&self, pauses: Backoff, deadline: Instant) -> Result<Described> {
        let (runtime, started, mut round) = (self.client.runtime(), Instant::now(), 0_u32);
        loop {
            let asked_at = Instant::now();
            let described = self.describe(deadline).await?;
            lock(&self.pace).answered_after(asked_at.elapsed());
            if !matches!(described, Described::Found { phase: Phase::Ending(_), .. }) {
                return Ok(described);
            }
            round += 1;
            let pause = pauses.pause(round.saturating_sub(EAGER_ROUNDS), runtime.random());
            let again_at = Instant::now() + pause;
            if again_at >= deadline {
                let cause = Error::new(ErrorKind::Timeout, StillMarking);
                return Err(Error::timed_out(deadline.saturating_duration_since(started), Some(cause)));
            }
            if !pause.is_zero() {
                runtime.sleep_until(again_at).await;
            }
        }
    }

    /// A wait for the markers of a transaction that has only just ended. It decides nothing: it only saves a stall.
    pub(crate) fn markers_in_the_way(self: &Arc<Self>) -> Option<Hold> {
        let pace = lock(&self.pace);
        let until = pace.ended_at? + PATIENCE;
        // A round trip to a distant coordinator costs as much, and gives the markers time anyway.
        let is_near = pace.quickest_answer.is_none_or(|answer| answer < STALL / 2);
        let line = (is_near && Instant::now() < until).then(|| self.clone())?;
        Some(Box::pin(async move { drop(line.outwait_markers(TICKS, until).await) }))
    }
}
