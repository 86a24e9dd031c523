//! Telling the caller how far a salvage is.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fencepost_client::Client;
use tokio::time::Instant;

use super::Salvage;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// How far a salvage is, for [`Salvage::on_progress`]. Its `Display` is one line for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SalvageProgress {
    /// What it is doing. A step can come again, and then counts from zero.
    pub step: SalvageStep,
    /// The records that this step has read or stored.
    pub done: u64,
    /// The records that it has to.
    pub total: u64,
    /// The pauses that brokers have asked of the client during this step, because of a quota.
    pub throttled: Duration,
}

/// A part of a salvage that can take long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SalvageStep {
    /// It reads the transaction's records, to see that all are there.
    Counting,
    /// It reads what was written after them, for newer values of their keys and for an earlier salvage's copies.
    Checking,
    /// It writes the copies.
    Copying,
}

impl fmt::Display for SalvageProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { done, total, .. } = self;
        match self.step {
            SalvageStep::Counting => write!(f, "found {done} of {total} records")?,
            SalvageStep::Checking => write!(f, "checked {done} of {total} later records")?,
            SalvageStep::Copying => write!(f, "copied {done} of {total} records")?,
        }
        if !self.throttled.is_zero() {
            write!(f, ", throttled for {:.1?} by a quota", self.throttled)?;
        }
        Ok(())
    }
}

/// The caller's function.
#[derive(Clone)]
pub(crate) struct Listener(pub(crate) Arc<dyn Fn(SalvageProgress) + Send + Sync>);

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listener")
    }
}

/// Counts the records of one step, and reports them once a second and when the last is done.
pub(super) struct Tracker<'a> {
    salvage: &'a Salvage,
    step: SalvageStep,
    done: u64,
    total: u64,
    throttled_before: Duration,
    reported_at: Instant,
}

impl<'a> Tracker<'a> {
    pub(super) fn start(salvage: &'a Salvage, step: SalvageStep, total: u64) -> Self {
        let throttled_before = throttled(&salvage.client);
        Self { salvage, step, done: 0, total, throttled_before, reported_at: Instant::now() }
    }

    /// Adds work that was not foreseen.
    pub(super) fn extend(&mut self, records: u64) {
        self.total = self.total.saturating_add(records);
    }

    /// Counts more records as done. It returns the report, if one was due.
    pub(super) fn advance(&mut self, records: u64) -> Option<SalvageProgress> {
        let before = self.done;
        self.done = self.done.saturating_add(records).min(self.total);
        let has_finished = before < self.total && self.done == self.total;
        if !has_finished && self.reported_at.elapsed() < REPORT_INTERVAL {
            return None;
        }
        self.reported_at = Instant::now();
        let progress = self.progress();
        tracing::info!(id = ?self.salvage.token.transactional_id(), %progress, "salvaging");
        if let Some(listener) = &self.salvage.rules.listener {
            (listener.0)(progress);
        }
        Some(progress)
    }

    pub(super) fn progress(&self) -> SalvageProgress {
        let throttled = throttled(&self.salvage.client).saturating_sub(self.throttled_before);
        SalvageProgress { step: self.step, done: self.done, total: self.total, throttled }
    }
}

fn throttled(client: &Client) -> Duration {
    client.metrics().brokers.iter().map(|broker| broker.throttled).sum()
}
