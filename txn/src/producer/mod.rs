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
mod begin;
mod builder;
mod command;
mod commit;
mod driver;
mod epoch;
mod gate;
mod ledger;
mod offsets;
mod prepare;
mod recovery;
mod transaction;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fencepost_client::seam::request::{Deadline, Partition};
use fencepost_client::seam::{Compose, Meter};
use fencepost_client::{Client, Error, ProducerMetrics, Result, Topic};
use tokio::sync::{mpsc, oneshot};
use tracing::Span;

pub use builder::TransactionalProducerBuilder;
pub use transaction::{Prepared, Transaction, TransactionWriter};

use self::command::{Command, MarkerScope};
pub(crate) use self::gate::next_begin_mends;
pub(crate) use self::prepare::was_ended_elsewhere;
use crate::coordinator::TxnCoordinator;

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
        self.mailbox.coordinator.id()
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
        // The driver may still be making an abort that an earlier call had no time for, under a deadline of its own.
        let coordinator = &self.mailbox.coordinator;
        let limit = Deadline::after(coordinator.client_timeout().saturating_add(TIME_TO_ANSWER));
        let begun = limit.within(&coordinator.client, begun);
        begun.await.map_err(|error| error.during(format!("begin a transaction for {:?}", self.transactional_id())))
    }

    /// Waits until the partitions' leaders show the markers of this producer's ended transactions, so that readers see
    /// the committed records. A commit returns a few milliseconds before that, once the decision is durable.
    ///
    /// Kafka 4.x skips the marker of a partition that has no leader at that moment. This call writes such a marker once
    /// the partition is back, where that is safe. Otherwise it fails, with kind `Refused` or `Timeout`, and
    /// [`Resolution::held_partitions`](crate::Resolution::held_partitions) says where readers are held back.
    pub async fn wait_for_markers(&self) -> Result<()> {
        self.check_markers(MarkerScope::OwnTransactions, self.mailbox.coordinator.client_timeout()).await
    }

    /// As [`wait_for_markers`](Self::wait_for_markers), for what any holder of this id has written to a topic.
    ///
    /// A partition is checked anyway before its first write. Call this after a restart to free the readers of
    /// partitions that may get no further write.
    pub async fn recover_markers(&self, topic: &Topic) -> Result<()> {
        self.recover_partitions((0..topic.partition_count()).map(|index| (topic.name().to_owned(), index)).collect())
            .await
    }

    pub(crate) async fn recover_partitions(&self, partitions: Vec<Partition>) -> Result<()> {
        self.check_markers(MarkerScope::Partitions(partitions), self.mailbox.coordinator.client_timeout()).await
    }

    /// As [`recover_markers`](Self::recover_markers), for a group's offsets of these topics.
    pub(crate) async fn recover_group(&self, group: &str, topics: &[impl AsRef<str>]) -> Result<()> {
        let partitions = topics.iter().map(|topic| (topic.as_ref().to_owned(), 0)).collect();
        let scope = MarkerScope::Group(group.to_owned(), partitions);
        // Offsets that another member has left pending look the same, until its transaction has timed out.
        self.check_markers(scope, self.mailbox.commit_timeout + self.mailbox.coordinator.client_timeout()).await
    }

    /// As [`wait_for_markers`](Self::wait_for_markers), with a timeout of its own.
    pub(crate) async fn wait_for_markers_within(&self, timeout: Duration) -> Result<()> {
        self.check_markers(MarkerScope::OwnTransactions, timeout).await
    }

    async fn check_markers(&self, scope: MarkerScope, timeout: Duration) -> Result<()> {
        self.mailbox.ask_within(timeout, |deadline, reply| Command::CheckMarkers { scope, deadline, reply }).await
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
        self.mailbox.coordinator.stray_init.load(Ordering::Relaxed)
    }
}

/// How long past its deadline a call waits for the driver's own error, which names the cause.
const TIME_TO_ANSWER: Duration = Duration::from_millis(10);

/// The way to the driver, which ends when the last of these is gone.
#[derive(Clone, Debug)]
struct Mailbox {
    coordinator: Arc<TxnCoordinator>,
    /// How long a commit may take unless its caller says otherwise.
    commit_timeout: Duration,
    commands: mpsc::UnboundedSender<(Command, Span)>,
}

type Reply<T> = oneshot::Sender<Result<T>>;

impl Mailbox {
    fn ask<T>(&self, command: impl FnOnce(Deadline, Reply<T>) -> Command) -> Answer<T> {
        self.ask_within(self.coordinator.client_timeout(), command)
    }

    /// Posts the command at once, and not when the future is first polled.
    fn ask_within<T>(&self, timeout: Duration, command: impl FnOnce(Deadline, Reply<T>) -> Command) -> Answer<T> {
        let (reply, answer) = oneshot::channel();
        let command = command(Deadline::after(timeout), reply);
        // Made here, so that the driver's work shows under the caller's span.
        let span = tracing::info_span!("transaction", id = self.coordinator.id(), call = command.name());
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
