//! Waiting for the coordinator to finish writing a transaction's markers.

use std::time::Duration;

use fencepost_client::seam::request::{Deadline, Poller};
use fencepost_client::seam::{Backoff, Compose, lock};
use fencepost_client::{Error, ErrorKind, Result};
use snafu::Snafu;
use tokio::time::Instant;

use super::{TransactionStatus, TxnCoordinator};

/// Under v2, a broker sleeps this long over a Produce that arrives before the last transaction's markers are written.
const STALL: Duration = Duration::from_millis(20);
/// Markers that take longer than this are left for the broker to wait for.
const EAGER_WAIT: Duration = Duration::from_millis(100);
/// Markers take a few round trips, which is less than a timer can measure, so the first questions follow each other.
const EAGER_ROUNDS: u32 = 3;
/// While records wait, the later questions are a tick of the timer apart.
const TICKS: Backoff = Backoff::new(Duration::from_micros(1), Duration::from_micros(1));

/// What tells whether asking about markers is quicker than a stall.
#[derive(Debug, Default)]
pub(super) struct Pace {
    /// When the coordinator accepted an EndTxn whose markers have not been waited for.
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
struct StillWritingMarkers;

impl TxnCoordinator {
    /// As [`describe`](Self::describe), once no markers are being written.
    pub(crate) async fn describe_at_rest(&self, deadline: Deadline) -> Result<TransactionStatus> {
        self.poll_until_at_rest(Poller::new(&self.client, deadline), deadline).await
    }

    /// As [`describe_confirmed`](Self::describe_confirmed), once no markers are being written or the time is nearly up.
    pub(crate) async fn describe_confirmed_after_markers(&self, deadline: Deadline) -> Result<TransactionStatus> {
        let mut poller = Poller::new(&self.client, deadline).eager(EAGER_ROUNDS);
        let mut status = self.describe_confirmed(deadline).await?;
        while status.is_writing_markers() && poller.wait().await {
            status = self.describe_confirmed(deadline).await.unwrap_or(status);
        }
        Ok(status)
    }

    /// Briefly waits for the markers of a transaction that has only just ended, and returns the status if they are done.
    ///
    /// That saves the next transaction a stall. A round trip to a distant coordinator costs as much as the stall, and
    /// gives the markers time anyway, so a distant one is not asked.
    pub(crate) async fn await_recent_markers(&self) -> Option<TransactionStatus> {
        let deadline = {
            let mut pace = lock(&self.pace);
            let until = pace.ended_at.take()? + EAGER_WAIT;
            let is_near = pace.quickest_answer.is_none_or(|answer| answer < STALL / 2);
            (is_near && Instant::now() < until).then(|| Deadline::from(until))?
        };
        self.poll_until_at_rest(Poller::new(&self.client, deadline).pauses(TICKS), deadline).await.ok()
    }

    async fn poll_until_at_rest(&self, poller: Poller<'_>, deadline: Deadline) -> Result<TransactionStatus> {
        let mut poller = poller.eager(EAGER_ROUNDS);
        loop {
            let asked_at = Instant::now();
            let status = self.describe(deadline).await?;
            lock(&self.pace).answered_after(asked_at.elapsed());
            if !status.is_writing_markers() {
                return Ok(status);
            }
            poller.wait_or(Error::new(ErrorKind::Timeout, StillWritingMarkers)).await?;
        }
    }
}
