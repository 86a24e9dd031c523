//! The settings of a [`TransactionalProducer`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fencepost_client::seam::{Compose, Engine, Internals, Options, bounded, configure_batching};
use fencepost_client::{Client, Config, Error, Result};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::driver::{Driver, State};
use super::epoch::Epoch;
use super::gate::Gate;
use super::ledger::Ledger;
use super::offsets::REQUEST_LIFETIME;
use super::{Mailbox, TransactionalProducer};
use crate::coordinator::TxnCoordinator;

/// The settings of a [`TransactionalProducer`], from [`TransactionalProducer::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TransactionalProducerBuilder {
    client: Client,
    transactional_id: String,
    transaction_timeout: Duration,
    options: Options,
}

impl TransactionalProducerBuilder {
    pub(super) fn new(client: &Client, transactional_id: String) -> Self {
        let transaction_timeout = Duration::from_secs(60);
        Self { client: client.clone(), transactional_id, transaction_timeout, options: Options::default() }
    }

    /// How long after its first record the broker aborts a transaction, prepared or not. Default: 60 s.
    ///
    /// It must cover a crash and the recovery after it. A default broker allows 15 minutes at most.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.transaction_timeout = bounded(timeout);
        self
    }

    /// Takes the producer's settings that `config` has, and leaves the others as they are.
    ///
    /// The id stays the one given to the builder. A transaction is always idempotent, with `acks=all`.
    pub fn config(mut self, config: &Config) -> Self {
        configure_batching(&mut self.options, config);
        self.transaction_timeout = config.transaction_timeout().unwrap_or(self.transaction_timeout);
        self
    }

    fencepost_client::batching_setters!();

    /// Takes the transactional id, which fences whoever had it and **aborts their open transaction, even a prepared
    /// one**. So [`resume`](crate::resume) the tokens of a checkpoint first.
    ///
    /// A call that fails or is cancelled may have done that all the same.
    pub async fn init(self) -> Result<TransactionalProducer> {
        let operation =
            format!("take the transactional id {:?}", self.transactional_id.chars().take(300).collect::<String>());
        let span = tracing::info_span!("transaction", id = self.transactional_id, call = "init");
        self.start().instrument(span).await.map_err(|error: Error| error.during(operation))
    }

    pub(crate) fn with_options(self, options: &Options) -> Self {
        Self { options: options.clone(), ..self }
    }

    async fn start(self) -> Result<TransactionalProducer> {
        let coordinator = Arc::new(TxnCoordinator::new(&self.client, &self.transactional_id)?);
        // Settings are checked before anybody is fenced.
        let engine = Engine::start(&self.client, self.options, coordinator.lane, Some(coordinator.id()))?;
        let deadline = coordinator.deadline();
        let protocol = coordinator.protocol(Duration::ZERO, deadline).await?;
        let (identity, predecessor) = coordinator.take_id(self.transaction_timeout, deadline).await?;
        let cluster_id = self.client.cluster_id().await?;

        // Giving up on a commit aborts what the broker would still have taken, so by default only the broker gives up.
        let settings = self.client.settings();
        let commit_timeout =
            if settings.timeout_is_chosen { settings.timeout } else { settings.timeout.max(self.transaction_timeout) };
        let meter = engine.meter();
        let driver = Driver {
            stray_offsets_until: predecessor.as_ref().map(|_| Instant::now() + REQUEST_LIFETIME),
            gate: Arc::new(Gate::new(coordinator.clone(), Ledger::new(identity, predecessor))),
            coordinator: coordinator.clone(),
            engine,
            cluster_id,
            transaction_timeout: self.transaction_timeout,
            commit_timeout,
            epoch: Epoch::new(identity, protocol),
            state: State::Idle,
            number: 0,
            groups: BTreeMap::new(),
        };
        let (commands, inbox) = mpsc::unbounded_channel();
        // Each command brings its own span.
        self.client.runtime().spawn(Span::none(), driver.run(inbox));
        tracing::info!(producer_id = identity.id, epoch = identity.epoch, %protocol, "took the transactional id");
        Ok(TransactionalProducer { mailbox: Mailbox { coordinator, commit_timeout, commands }, meter })
    }
}
