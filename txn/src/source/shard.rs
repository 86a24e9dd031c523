//! Writing numbered records exactly once and in order, however often and in whatever order they arrive.

use std::collections::BTreeMap;

use fencepost_client::seam::{Compose, StoredRecord};
use fencepost_client::{Destination, Error, ErrorKind, Record, Result};
use snafu::Snafu;

use super::SourceWriter;

/// One shard of an engine that numbers its records from 0 and may deliver any of them again, or early.
///
/// The next number commits with the records, as the position `shard-{task}` of its [`SourceWriter`]. Each shard has its
/// own numbers, so shards can be added and removed between runs. The engine must keep every record from
/// [`committed`](Self::committed) on, and offer them again after a restart or an [`abort`](Self::abort).
///
/// ```no_run
/// # use fencepost_client::{Client, Record, Result};
/// # use fencepost_txn::{PositionStore, SequencedShard, SourceWriter};
/// # async fn run(client: Client, bundle: Vec<(u64, String)>) -> Result<()> {
/// let writer = SourceWriter::builder(&client, "export", PositionStore::topic("positions")).task(2, 8).start().await?;
/// let mut shard = SequencedShard::new(writer)?;
/// for (number, line) in bundle {
///     shard.offer(number, "export", Record::new(&line)).await?;
/// }
/// shard.commit().await?;
/// println!("records below {} need not be kept", shard.committed());
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct SequencedShard {
    writer: SourceWriter,
    key: String,
    committed: u64,
    next: u64,
    early: BTreeMap<u64, StoredRecord>,
    early_bytes: usize,
    early_limit: usize,
}

/// What a [`SequencedShard`] did with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offered {
    /// It was next, and is in the transaction, with any early ones that follow it.
    Written,
    /// It is early, and waits in memory.
    Waiting,
    /// Its number is already written or waiting.
    Repeated,
}

#[derive(Debug, Snafu)]
enum Trouble {
    #[snafu(display(
        "record {number} is early, and the {limit} bytes for early records are full while {next} is missing"
    ))]
    Full { number: u64, next: u64, limit: usize },
    #[snafu(display("the position {key:?} is not a number, so it is not a shard's"))]
    Foreign { key: String },
    #[snafu(display("the number {} is not usable", u64::MAX))]
    LastNumber,
    #[snafu(display("the writer has records or positions that are not committed; commit or abort them first"))]
    Uncommitted,
}

impl SequencedShard {
    /// The shard that has the number of the writer's task. It goes on from the number that is committed.
    pub fn new(writer: SourceWriter) -> Result<Self> {
        if writer.since.is_some() {
            return Err(Error::new(ErrorKind::InvalidInput, Trouble::Uncommitted));
        }
        let key = format!("shard-{}", writer.settings.task.0);
        let next = writer.position(&key).map_or(Some(0), |digits| str::from_utf8(digits).ok()?.parse().ok());
        let next = next.ok_or_else(|| Error::new(ErrorKind::InvalidInput, Trouble::Foreign { key: key.clone() }))?;
        Ok(Self { writer, key, committed: next, next, early: BTreeMap::new(), early_bytes: 0, early_limit: 32 << 20 })
    }

    /// The memory for early records. Default: 32 MiB.
    #[must_use]
    pub fn buffer_bytes(self, bytes: usize) -> Self {
        Self { early_limit: bytes, ..self }
    }

    /// The number below which every record is committed.
    pub fn committed(&self) -> u64 {
        self.committed
    }

    /// The number that the shard waits for.
    pub fn next_number(&self) -> u64 {
        self.next
    }

    /// Writes the record if it is next, keeps it if it is early, and drops it if it came before.
    ///
    /// An early record that finds no room is an error of kind `Busy`, and nothing has changed. It is safe to cancel.
    pub async fn offer<'t>(
        &mut self,
        number: u64,
        topic: impl Into<Destination<'t>>,
        record: Record<'_>,
    ) -> Result<Offered> {
        self.writer.check()?;
        self.catch_up().await?;
        if number < self.next || self.early.contains_key(&number) {
            return Ok(Offered::Repeated);
        }
        if number == u64::MAX {
            return Err(Error::new(ErrorKind::InvalidInput, Trouble::LastNumber));
        }
        if number > self.next {
            let early = StoredRecord::new(topic.into(), record);
            if self.early_bytes + early.size() > self.early_limit {
                return Err(Error::new(
                    ErrorKind::Busy,
                    Trouble::Full { number, next: self.next, limit: self.early_limit },
                ));
            }
            self.early_bytes += early.size();
            self.early.insert(number, early);
            return Ok(Offered::Waiting);
        }
        self.writer.send(topic, record).await?;
        self.next += 1;
        self.catch_up().await.map(|()| Offered::Written)
    }

    /// Commits if the writer's [`Boundary`](super::Boundary) is reached. See [`SourceWriter::end_batch`].
    pub async fn end_batch(&mut self) -> Result<Option<u64>> {
        self.note_position().await?;
        let records = self.writer.end_batch().await?;
        self.committed = if records.is_some() { self.next } else { self.committed };
        Ok(records)
    }

    /// Commits the records written so far, and returns how many that was. Early ones go on waiting.
    ///
    /// It fails and is cancelled as [`SourceWriter::commit`] is.
    pub async fn commit(&mut self) -> Result<u64> {
        self.note_position().await?;
        let records = self.writer.commit().await?;
        self.committed = self.next;
        Ok(records)
    }

    /// Drops the records written since the last commit, and the early ones. All must be offered again.
    ///
    /// It fails and is cancelled as [`SourceWriter::abort`] is.
    pub async fn abort(&mut self) -> Result<()> {
        (self.next, self.early, self.early_bytes) = (self.committed, BTreeMap::new(), 0);
        self.writer.abort().await
    }

    /// See [`SourceWriter::close`].
    pub async fn close(self) -> Result<()> {
        self.writer.close().await
    }

    async fn catch_up(&mut self) -> Result<()> {
        while let Some(early) = self.early.get(&self.next) {
            let headers = early.headers();
            self.writer.send(early.topic(), early.record(&headers)).await?;
            self.early_bytes -= early.size();
            self.early.remove(&self.next);
            self.next += 1;
        }
        Ok(())
    }

    async fn note_position(&mut self) -> Result<()> {
        self.catch_up().await?;
        if self.next != self.committed {
            self.writer.set_position(&self.key, self.next.to_string());
        }
        Ok(())
    }
}
