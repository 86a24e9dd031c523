//! The transactional producer.
//!
//! The handles only post commands. One task, the driver, carries them out in order, so a decision that was posted
//! stands whatever becomes of the caller.
//!
//! ```text
//!            begin              prepare
//!   Idle ───────────▶ Open ───────────────▶ Unresolved ◀── a commit without proof
//!    ▲                 │ commit, abort          │ commit, abort, or ended by another process
//!    └─────────────────┴────────────────────────┘                      any ──▶ Fenced
//! ```

mod abort;
mod builder;
mod command;
mod decide;
mod driver;
mod epoch;
mod prepare;
mod ruling;
mod transaction;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use fencepost_client::seam::{Compose, Meter};
use fencepost_client::{Client, Error, ProducerMetrics, Result};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tracing::Span;

pub use builder::TransactionalProducerBuilder;
pub use transaction::{Prepared, Transaction, TransactionWriter};

use self::command::Command;
use crate::coordinator::Line;

/// Writes transactions, one at a time, under one transactional id.
///
/// ```no_run
/// # use fencepost_client::{Client, Record};
/// # use fencepost_txn::TransactionalProducer;
/// # async fn run(client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let producer = TransactionalProducer::builder(&client, "billing-0").init().await?;
/// let txn = producer.begin().await?;
/// txn.send("orders", Record::new("paid").key("order-7")).await?;
/// let prepared = txn.prepare().await?;
/// std::fs::write("checkpoint", prepared.token().to_string())?; // From here on, any process can commit it.
/// prepared.commit().await?;
/// # Ok(()) }
/// ```
///
/// # From many tasks
///
/// Tasks that write one transaction together each take a [`TransactionWriter`]. Tasks with transactions of their own
/// take turns, since [`begin`](Self::begin) does not wait for a transaction that is open. To run several at once, keep
/// a pool of producers with an id for each; they share the client's connections.
///
/// ```no_run
/// # use fencepost_client::{Record, Result};
/// # use fencepost_txn::TransactionalProducer;
/// async fn transfer(producer: &tokio::sync::Mutex<TransactionalProducer>) -> Result<()> {
///     let producer = producer.lock().await;
///     let txn = producer.begin().await?;
///     txn.enqueue("ledger", Record::new("-1250").key("account-7")).await?;
///     txn.enqueue("ledger", Record::new("+1250").key("account-8")).await?;
///     txn.commit().await
/// }
/// ```
#[derive(Debug)]
pub struct TransactionalProducer {
    mailbox: Mailbox,
    meter: Meter,
}

impl TransactionalProducer {
    /// Settings for a producer that will own `transactional_id`.
    pub fn builder(client: &Client, transactional_id: impl Into<String>) -> TransactionalProducerBuilder {
        TransactionalProducerBuilder::new(client, transactional_id.into())
    }

    /// Its transactional id.
    pub fn transactional_id(&self) -> &str {
        self.mailbox.line.id()
    }

    /// What it has done so far. It does no I/O.
    pub fn metrics(&self) -> ProducerMetrics {
        self.meter.read()
    }

    /// Begins a transaction, after the one before has ended. The broker's timeout starts with its first record.
    ///
    /// It fails while a transaction is open, and while one that is prepared or of unknown outcome is still open at the
    /// coordinator: new records would join it. After an error of class `Fenced` it fails for good, since the library
    /// never takes an id back by itself. Cancelling leaves no transaction open.
    pub async fn begin(&self) -> Result<Transaction> {
        let begun =
            self.mailbox.ask(|deadline, reply| Command::Begin { mailbox: self.mailbox.clone(), deadline, reply });
        begun.await.map_err(|error| error.during(format!("begin a transaction for {:?}", self.transactional_id())))
    }

    /// Waits until the markers of the last committed transaction are written, so that readers see its records.
    ///
    /// A commit returns a few milliseconds before that, once the decision is durable.
    pub async fn wait_for_markers(&self) -> Result<()> {
        self.mailbox.ask(|deadline, reply| Command::WaitForMarkers { deadline, reply }).await
    }

    /// Waits for the commits and aborts that are under way, and reports an abort that could not be made.
    ///
    /// A prepared transaction stays open. Dropping the producer does the same in the background, for as long as the
    /// runtime lives; what is left open then holds readers back until the broker's timeout.
    ///
    /// Cancelling is as dropping it.
    pub async fn close(self) -> Result<()> {
        self.mailbox.ask(|deadline, reply| Command::Close { deadline, reply }).await
    }

    /// Whether an InitProducerId went unanswered, which may still abort one of its transactions.
    pub(crate) fn has_stray_init(&self) -> bool {
        self.mailbox.line.stray_init.load(Ordering::Relaxed)
    }
}

/// The way to the driver, which ends when the last of these is gone.
#[derive(Clone, Debug)]
struct Mailbox {
    line: Arc<Line>,
    commands: mpsc::UnboundedSender<(Command, Span)>,
}

type Reply<T> = oneshot::Sender<Result<T>>;

impl Mailbox {
    /// Posts the command at once, and not when the future is first polled.
    fn ask<T, F>(&self, command: F) -> Answer<T>
    where
        F: FnOnce(Instant, Reply<T>) -> Command,
    {
        let (reply, answer) = oneshot::channel();
        let command = command(self.line.deadline(), reply);
        // Made here, so that the driver's work shows under the caller's span.
        let span = tracing::info_span!("transaction", id = self.line.id(), call = command.name());
        drop(self.commands.send((command, span)));
        Answer(answer)
    }
}

/// The driver's reply, or the news that the driver is gone.
struct Answer<T>(oneshot::Receiver<Result<T>>);

impl<T> Future for Answer<T> {
    type Output = Result<T>;

    fn poll(mut self: std::pin::Pin<&mut Self>, context: &mut std::task::Context<'_>) -> std::task::Poll<Result<T>> {
        std::pin::Pin::new(&mut self.0)
            .poll(context)
            .map(|answer| answer.unwrap_or_else(|_| Err(Error::closed("producer"))))
    }
}
