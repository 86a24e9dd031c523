//! When a running pipeline begins, commits and aborts.

use std::time::Duration;

use fencepost_client::seam::request::Deadline;
use fencepost_client::seam::{Compose, Internals, mark_positions, readable_ends};
use fencepost_client::{
    Batch, Consumer, Error, ErrorClass, ErrorKind, Event, GroupMember, Isolation, Offsets, Outcome, Result,
};
use snafu::Snafu;
use tokio::time::Instant;

use super::causes::{for_good, is_passing, is_stale};
use super::{Pipeline, PipelineSummary};
use crate::{Token, Transaction, TransactionWriter, TransactionalProducer};

/// After this many failures with no commit between them, the cause is not a passing one.
const MOST_FAILURES: u32 = 20;

/// The pause before trying again what has just failed, or asking a consumer that has just finished.
const REST: Duration = Duration::from_millis(100);

/// How often positions that moved without input are committed.
const CATCH_UP: Duration = Duration::from_secs(1);

#[derive(Debug, Snafu)]
#[snafu(display(
    "the pipeline lost its partitions before it could commit; max_poll_interval must cover the slowest batch, and \
     session_timeout the longest silence of the coordinator"
))]
struct Lost;

/// Why a pipeline ends without an error.
#[derive(PartialEq, Eq)]
pub(super) enum Ending {
    Stopped,
    Reached,
}

/// Every batch that the consumer has returned since it last went back is committed, or is in the open transaction.
pub(super) struct Run<'a> {
    settings: &'a Pipeline,
    consumer: Consumer,
    producer: TransactionalProducer,
    open: Option<Open>,
    catch_up_at: Instant,
    failures_in_a_row: u32,
    /// The identity that the group refused last.
    refused: Option<GroupMember>,
    summary: PipelineSummary,
}

struct Open {
    txn: Transaction,
    records: u64,
    due: Instant,
}

impl<'a> Run<'a> {
    /// Also returns where the input ends, if that matters.
    pub(super) async fn start(settings: &'a Pipeline, names: &[String]) -> Result<(Self, Offsets)> {
        // A misspelt topic fences nobody.
        let mut topics = Vec::new();
        for name in names {
            topics.push(settings.client.topic(name).await?);
        }
        // The consumer finds its own ends later, so it never stops short of these.
        let mut ends = Offsets::new();
        if settings.until_end {
            let deadline = Deadline::of(&settings.client);
            ends = readable_ends(&settings.client, &topics, Isolation::ReadCommitted, deadline).await?;
        }
        // Taking the id first aborts a predecessor's transaction, whose pending offsets would hold the consumer up.
        let producer = settings.producer.clone().init().await?;
        producer.recover_group(&settings.group, names).await?;
        for name in &settings.output_topics {
            producer.recover_markers(&settings.client.topic(name).await?).await?;
        }
        let consumer = settings.consumer.clone().group(&settings.group).isolation(Isolation::ReadCommitted);
        let consumer = consumer.auto_commit(false).until_end(settings.until_end).subscribe(names.to_vec()).await?;
        let (catch_up_at, summary) = (Instant::now() + CATCH_UP, PipelineSummary::default());
        let run = Self {
            settings,
            consumer,
            producer,
            open: None,
            catch_up_at,
            failures_in_a_row: 0,
            refused: None,
            summary,
        };
        Ok((run, ends))
    }

    /// The next input, after whatever commits and aborts come first, or `None` after the last commit.
    pub(super) async fn next_batch(
        &mut self,
        ending: &mut (impl Future<Output = Result<Ending>> + Unpin),
    ) -> Result<Option<Batch>> {
        let (runtime, full) = (self.settings.client.runtime(), self.settings.commit_records);
        // A consumer that has finished says so at once, and is asked again because it may be given more.
        let mut finished = false;
        loop {
            if self.open.as_ref().is_some_and(|open| finished || open.records >= full || open.due <= Instant::now()) {
                self.commit().await?;
            }
            if self.open.is_none() && (finished || self.catch_up_at <= Instant::now()) {
                self.catch_up().await?;
            }
            let due = self.open.as_ref().map_or(self.catch_up_at, |open| open.due);
            let event = tokio::select! {
                biased;
                ending = &mut *ending => {
                    self.commit().await?;
                    self.summary.reached_end = ending? == Ending::Reached;
                    return Ok(None);
                }
                event = self.consumer.next_event(), if !finished => event,
                () = runtime.sleep_until(if finished { Instant::now() + REST } else { due }) => {
                    finished = false;
                    continue;
                }
            };
            match event {
                Ok(Some(Event::Batch(batch))) => return Ok(Some(batch)),
                // The partitions stay ours until the next event is asked for.
                Ok(Some(Event::Revoking(_))) => self.commit().await?,
                Ok(Some(Event::Lost(_))) if self.open.is_some() => self.fail(lost()).await?,
                Ok(Some(_)) => {}
                Ok(None) => finished = true,
                Err(error) if error.class() == ErrorClass::Retriable => tracing::warn!(%error, "the pipeline waits"),
                Err(error) => return Err(error),
            }
        }
    }

    /// Makes the batch part of a transaction, unless none can be begun just now.
    pub(super) async fn admit(&mut self, batch: &Batch) -> Result<Option<TransactionWriter>> {
        if self.open.is_none() {
            self.begin().await?;
        }
        Ok(self.open.as_mut().map(|open| {
            open.records += batch.len() as u64;
            self.consumer.mark(batch);
            open.txn.writer()
        }))
    }

    /// Sees to the last markers, and commits positions that moved without input.
    async fn catch_up(&mut self) -> Result<()> {
        // A lost marker holds readers back, this pipeline's own consumer too, until the next write to its partition.
        match self.producer.wait_for_markers_within(CATCH_UP).await {
            Err(error) if error.class() == ErrorClass::Fatal => return Err(error),
            Err(error) => tracing::debug!(%error, "the pipeline has not seen its last markers"),
            Ok(()) => {}
        }
        self.catch_up_at = Instant::now() + CATCH_UP;
        if mark_positions(&self.consumer) {
            self.begin().await?;
            self.commit().await?;
        }
        Ok(())
    }

    /// Afterwards a transaction is open, or the consumer has gone back.
    async fn begin(&mut self) -> Result<()> {
        match self.producer.begin().await {
            Ok(txn) => self.open = Some(Open { txn, records: 0, due: Instant::now() + self.settings.commit_interval }),
            Err(error) if is_passing(&error) => self.fail(error).await?,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Afterwards everything read so far is committed, or the consumer has gone back.
    async fn commit(&mut self) -> Result<()> {
        let Some(member) = self.consumer.member() else {
            return if self.open.is_some() { self.fail(lost()).await } else { Ok(()) };
        };
        let Some(Open { txn, records, .. }) = self.open.take() else { return Ok(()) };
        txn.send_member_offsets(&member, &self.consumer.marked());
        let Err(error) = txn.commit_or_resume().await else {
            if records > 0 {
                self.summary.records += records;
                self.summary.commits += 1;
                self.failures_in_a_row = 0;
            }
            return Ok(());
        };
        // Every record of a transaction that had a token was stored, so none of them is why it was aborted.
        let was_stored = Token::from_error(&error).is_some() && error.class() == ErrorClass::Abortable;
        if !(is_passing(&error) || (was_stored && error.outcome() == Some(Outcome::Aborted))) {
            return Err(for_good(error));
        }
        self.summary.aborts += u64::from(records > 0);
        // A member is refused until its next heartbeat tells it why, however many transactions fit into that time.
        let repeated = is_stale(&error) && self.refused.replace(member.clone()) == Some(member);
        self.go_back(error, records > 0 && !repeated).await
    }

    /// Aborts, and reads again from the group's offsets.
    pub(super) async fn fail(&mut self, cause: Error) -> Result<()> {
        if let Some(open) = self.open.take() {
            self.summary.aborts += u64::from(open.records > 0);
            // One that fails in passing is finished by the next begin.
            open.txn.abort().await.or_else(|error| if is_passing(&error) { Ok(()) } else { Err(error) })?;
        }
        self.go_back(cause, true).await
    }

    async fn go_back(&mut self, cause: Error, counts: bool) -> Result<()> {
        tracing::warn!(%cause, "the pipeline goes back to the group's offsets");
        self.failures_in_a_row += u32::from(counts);
        if self.failures_in_a_row >= MOST_FAILURES {
            return Err(cause);
        }
        self.consumer.rewind()?;
        self.settings.client.runtime().sleep_until(Instant::now() + REST).await;
        Ok(())
    }

    pub(super) async fn close(mut self) -> Result<PipelineSummary> {
        drop(self.open.take());
        let visible = self.producer.wait_for_markers().await;
        let closed = visible.and(self.producer.close().await);
        // Its offsets are committed, so a member that cannot say goodbye only makes the others wait.
        if let Err(error) = self.consumer.close().await {
            tracing::warn!(%error, "the pipeline could not leave its group");
        }
        closed.map(|()| self.summary)
    }
}

fn lost() -> Error {
    Error::new(ErrorKind::Transaction, Lost).classed(ErrorClass::Abortable)
}
