//! Loading an outside source into Kafka exactly once: its records and its positions commit together.

mod builder;
mod generations;
mod preflight;
mod shard;
mod store;

use std::mem;
use std::time::Duration;

use fencepost_client::seam::Compose;
use fencepost_client::{Client, Destination, Error, ErrorClass, ErrorKind, Record, Result};
use snafu::Snafu;
use tokio::time::Instant;

pub use builder::SourceWriterBuilder;
pub use shard::{Offered, SequencedShard};
pub use store::PositionStore;

use self::store::{Changes, Positions};
use crate::{Transaction, TransactionalProducer};

/// One task of a source that can be read again from a position, such as a file or a database's log.
///
/// A position is the source's own bytes under the source's own key. It commits in the same transaction as the records
/// before it, so a restart reads the positions and goes on, with nothing lost or repeated.
///
/// After an error of class `Abortable`, call [`abort`](Self::abort) and read the source again from the positions; until
/// then every call fails, so that nothing is skipped by accident. After `Fenced`, stop. After `OutcomeUnknown`, start
/// anew.
///
/// ```no_run
/// # use fencepost_client::{Client, Record, Result};
/// # use fencepost_txn::{PositionStore, SourceWriter};
/// # fn changes_after(_: Option<&[u8]>) -> Vec<(Vec<u8>, String)> { Vec::new() }
/// # async fn run(client: Client) -> Result<()> {
/// let mut writer = SourceWriter::builder(&client, "ledger", PositionStore::topic("positions")).start().await?;
/// loop {
///     for (position, change) in changes_after(writer.position("wal")) {
///         writer.send("ledger", Record::new(&change)).await?;
///         writer.set_position("wal", position);
///     }
///     writer.end_batch().await?;
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct SourceWriter {
    settings: SourceWriterBuilder,
    producer: TransactionalProducer,
    committed: Positions,
    changes: Changes,
    txn: Option<Transaction>,
    /// When the first record or position since the last commit came, and how many records have.
    since: Option<Instant>,
    records: u64,
    sizes: TransactionSizes,
    trouble: Option<Error>,
}

/// Where a [`SourceWriter`]'s transactions end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Boundary {
    /// At each [`end_batch`](SourceWriter::end_batch).
    #[default]
    Batch,
    /// At the first `end_batch` that comes this long after the transaction began.
    Interval(Duration),
    /// Only at [`commit`](SourceWriter::commit).
    Caller,
}

/// How many records a [`SourceWriter`]'s committed transactions had, not counting positions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionSizes {
    /// How many transactions were committed.
    pub transactions: u64,
    /// The records of them all.
    pub total: u64,
    /// The records of the smallest.
    pub min: u64,
    /// The records of the largest.
    pub max: u64,
}

#[derive(Debug, Snafu)]
enum Trouble {
    #[snafu(display("the transaction failed; abort it, and read the source again from its positions"))]
    NeedsAbort,
    #[snafu(display("a commit was cancelled, so the positions are not known; start the writer anew"))]
    Cancelled,
    #[snafu(display("a position's key is longer than 32,000 bytes"))]
    LongKey,
}

impl SourceWriter {
    /// Settings for a task of the source with this name.
    ///
    /// Its transactional id is `{name}-{task}-of-{count}`, or the name alone if the positions are in a group.
    pub fn builder(client: &Client, name: impl Into<String>, store: PositionStore) -> SourceWriterBuilder {
        SourceWriterBuilder::new(client, name.into(), store)
    }

    fn new(settings: SourceWriterBuilder, producer: TransactionalProducer, committed: Positions) -> Self {
        let (changes, sizes) = Default::default();
        Self { settings, producer, committed, changes, txn: None, since: None, records: 0, sizes, trouble: None }
    }

    /// The position under a key: the one last set, or else the one committed.
    pub fn position(&self, key: &str) -> Option<&[u8]> {
        self.changes.get(key).map_or_else(|| self.committed.get(key), Option::as_ref).map(Vec::as_slice)
    }

    /// The committed positions, by key. Those of other tasks are as they were when this one started.
    pub fn positions(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.committed.iter().map(|(key, position)| (key.as_str(), position.as_slice()))
    }

    /// Says how far the records sent so far reach. It is stored with the next commit.
    pub fn set_position(&mut self, key: &str, position: impl AsRef<[u8]>) {
        self.since.get_or_insert_with(Instant::now);
        match self.changes.get_mut(key) {
            Some(Some(kept)) => position.as_ref().clone_into(kept),
            _ => drop(self.changes.insert(key.to_owned(), Some(position.as_ref().to_vec()))),
        }
    }

    /// Forgets a position with the next commit, so that its part of the source is read from the start.
    pub fn reset_position(&mut self, key: &str) {
        self.since.get_or_insert_with(Instant::now);
        self.changes.insert(key.to_owned(), None);
    }

    /// Adds a record to the transaction, waiting for room if need be. Cancelling takes no record.
    #[inline]
    pub async fn send<'t>(&mut self, topic: impl Into<Destination<'t>>, record: Record<'_>) -> Result<()> {
        let sent = match (&self.txn, &self.trouble) {
            (Some(txn), None) => txn.enqueue(topic, record).await,
            _ => Box::pin(self.transaction()).await?.enqueue(topic, record).await,
        };
        self.records += 1;
        sent.map_err(|error| self.fail(error))
    }

    /// Says that the positions now cover every record sent, and commits if the [`Boundary`] is reached.
    ///
    /// Call it after a poll that found nothing too, so that an interval ends on time. Returns as
    /// [`commit`](Self::commit) does, or `None` if the transaction goes on.
    pub async fn end_batch(&mut self) -> Result<Option<u64>> {
        self.check()?;
        match (self.settings.boundary, self.since) {
            (Boundary::Batch, Some(_)) => self.commit().await.map(Some),
            (Boundary::Interval(interval), Some(since)) if since.elapsed() >= interval => self.commit().await.map(Some),
            _ => Ok(None),
        }
    }

    /// Commits the records and the positions, and returns how many records that was.
    ///
    /// If the call is cancelled the commit may go on, and the writer must be started anew.
    pub async fn commit(&mut self) -> Result<u64> {
        self.check()?;
        if self.since.is_none() {
            return Ok(0);
        }
        self.transaction().await?;
        self.trouble = Some(Error::new(ErrorKind::Transaction, Trouble::Cancelled).classed(ErrorClass::OutcomeUnknown));
        let committed = self.commit_transaction().await;
        self.trouble = None;
        committed.map_err(|error| self.fail(error))?;

        apply(&mut self.committed, mem::take(&mut self.changes));
        let (records, TransactionSizes { transactions, total, min, max }) = (mem::take(&mut self.records), self.sizes);
        let min = if transactions == 0 { records } else { min.min(records) };
        self.sizes =
            TransactionSizes { transactions: transactions + 1, total: total + records, min, max: max.max(records) };
        self.since = None;
        Ok(records)
    }

    /// Drops the records and positions since the last commit. The caller then reads its source again from the
    /// positions.
    ///
    /// The abort goes on if the call is cancelled.
    pub async fn abort(&mut self) -> Result<()> {
        self.trouble.take_if(|trouble| !is_lasting(trouble));
        self.check()?;
        (self.changes, self.since, self.records) = (Changes::new(), None, 0);
        match self.txn.take() {
            Some(txn) => txn.abort().await.inspect_err(|error| self.trouble = is_lasting(error).then(|| error.clone())),
            None => Ok(()),
        }
    }

    /// The sizes of the transactions committed since the start.
    pub fn transaction_sizes(&self) -> TransactionSizes {
        self.sizes
    }

    /// Aborts what is not committed, and waits until readers can see what is.
    ///
    /// Cancelling is as dropping the writer, which queues the abort.
    pub async fn close(mut self) -> Result<()> {
        drop(self.txn.take());
        self.producer.wait_for_markers().await.and(self.producer.close().await)
    }

    async fn transaction(&mut self) -> Result<&Transaction> {
        self.check()?;
        let txn = match self.txn.take() {
            Some(txn) => txn,
            None => self.producer.begin().await.map_err(|error| self.fail(error))?,
        };
        self.since.get_or_insert_with(Instant::now);
        Ok(self.txn.insert(txn))
    }

    async fn commit_transaction(&mut self) -> Result<()> {
        let Some(txn) = self.txn.take() else { return Ok(()) };
        if self.changes.keys().any(|key| key.len() > 32_000) {
            return Err(Error::new(ErrorKind::InvalidInput, Trouble::LongKey));
        }
        self.settings.store.write(&txn, &self.settings.name, &self.changes, || self.all_positions()).await?;
        txn.commit_or_resume().await
    }

    fn all_positions(&self) -> Positions {
        let mut all = self.committed.clone();
        apply(&mut all, self.changes.clone());
        all
    }

    /// Whatever went wrong, a record or position may be missing, so the transaction cannot go on.
    fn fail(&mut self, error: Error) -> Error {
        let error = if error.class() == ErrorClass::Retriable { error.classed(ErrorClass::Abortable) } else { error };
        self.trouble.get_or_insert_with(|| match is_lasting(&error) {
            true => error.clone(),
            false => Error::new(ErrorKind::Transaction, Trouble::NeedsAbort)
                .classed(ErrorClass::Abortable)
                .because(error.clone()),
        });
        error
    }

    fn check(&self) -> Result<()> {
        self.trouble.clone().map_or(Ok(()), Err)
    }
}

fn apply(positions: &mut Positions, changes: Changes) {
    for (key, position) in changes {
        match position {
            Some(position) => positions.insert(key, position),
            None => positions.remove(&key),
        };
    }
}

/// Whether the committed positions that we hold may no longer be the true ones.
fn is_lasting(error: &Error) -> bool {
    matches!(error.class(), ErrorClass::Fenced | ErrorClass::OutcomeUnknown)
        || error.outcome().is_some_and(|outcome| !outcome.is_aborted())
}
