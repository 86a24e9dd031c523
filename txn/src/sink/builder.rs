//! The settings of a [`CheckpointSink`].

use std::sync::Arc;
use std::time::Duration;

use fencepost_client::seam::{Compose, Options, bounded, configure_batching};
use fencepost_client::{Client, Config, Error, ErrorKind, Result};
use snafu::Snafu;

use super::recovery::{OnAborted, Recovered, Recovery};
use super::{CheckpointSink, SinkState};
use crate::salvage::{Listener, Rules};
use crate::{OnSuperseded, SalvageProgress};

/// The settings of a [`CheckpointSink`], from [`CheckpointSink::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CheckpointSinkBuilder {
    pub(super) client: Client,
    pub(super) prefix: String,
    pub(super) run: u64,
    pub(super) worker: u32,
    pub(super) slots: usize,
    pub(super) transaction_timeout: Duration,
    pub(super) options: Options,
    pub(super) policy: OnAborted,
    pub(super) rules: Rules,
}

#[derive(Debug, Snafu)]
enum Unusable {
    #[snafu(display(
        "this is run {ours}, and the checkpoint is from run {theirs}; raise the run durably at each start"
    ))]
    RunNotRaised { ours: u64, theirs: u64 },
    #[snafu(display("a sink needs at least 3 slots: one that is written, one that is committed, and one that waits"))]
    TooFewSlots,
    #[snafu(display("the prefix of the transactional ids must have 1 to 32,000 bytes"))]
    BadPrefix,
}

impl CheckpointSinkBuilder {
    pub(super) fn new(client: &Client, prefix: String, run: u64, worker: u32) -> Self {
        Self {
            client: client.clone(),
            prefix,
            run,
            worker,
            slots: 16,
            transaction_timeout: Duration::from_secs(900),
            options: Options::default(),
            policy: OnAborted::default(),
            rules: Rules::default(),
        }
    }

    /// How many transactional ids the worker may use. Each is taken only when it is first needed. Default: 16.
    ///
    /// Each checkpoint with records holds one until a later checkpoint, taken after its commit, is durable.
    pub fn slots(mut self, slots: usize) -> Self {
        self.slots = slots;
        self
    }

    /// How long after its first record the broker aborts a transaction. Default: 15 minutes, a default broker's limit.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.transaction_timeout = bounded(timeout);
        self
    }

    /// What recovery does about a transaction that the broker has aborted. Default: salvage it.
    pub fn on_aborted(mut self, policy: OnAborted) -> Self {
        self.policy = policy;
        self
    }

    /// What a salvage during recovery does about records whose keys have newer committed values. Default: refuse.
    pub fn on_superseded(mut self, policy: OnSuperseded) -> Self {
        self.rules.on_superseded = policy;
        self
    }

    /// See [`Salvage::on_progress`](crate::Salvage::on_progress).
    pub fn on_salvage_progress(mut self, listener: impl Fn(SalvageProgress) + Send + Sync + 'static) -> Self {
        self.rules.listener = Some(Listener(Arc::new(listener)));
        self
    }

    /// See [`Salvage::receipt_retention`](crate::Salvage::receipt_retention).
    pub fn receipt_retention(mut self, retention: Duration) -> Self {
        self.rules.receipt_retention = Some(retention);
        self
    }

    fencepost_client::batching_setters!();

    /// Takes the producer's settings, and the transaction timeout, from a [`Config`].
    pub fn config(mut self, config: &Config) -> Self {
        configure_batching(&mut self.options, config);
        self.transaction_timeout = config.transaction_timeout().map_or(self.transaction_timeout, bounded);
        self
    }

    /// Ends the transactions that these states of the restored checkpoint name, and then gives the sink.
    ///
    /// Each old worker's state goes to one new worker, whichever; a first run passes none. An outcome that is unknown
    /// or torn fails it, and so does a loss, unless [`on_aborted`](Self::on_aborted) says to report that.
    /// It is safe to cancel and to repeat.
    pub async fn recover(mut self, states: &[SinkState]) -> Result<(CheckpointSink, Recovered)> {
        let invalid = |cause: Unusable| Error::new(ErrorKind::InvalidInput, cause);
        if let Some(state) = states.iter().find(|state| state.prefix == self.prefix && state.run >= self.run) {
            return Err(invalid(Unusable::RunNotRaised { ours: self.run, theirs: state.run }));
        }
        if self.slots < 3 {
            return Err(invalid(Unusable::TooFewSlots));
        }
        if !(1..=32_000).contains(&self.prefix.len()) {
            return Err(invalid(Unusable::BadPrefix));
        }
        self.options = self.options.checked()?;

        let recovered = Recovery::new(&self, states).run().await?;
        Ok((CheckpointSink::new(self), recovered))
    }
}
