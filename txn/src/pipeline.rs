//! Exactly-once consume, transform and produce.
//!
//! The group's committed offsets are the only record of progress. They commit with the output, under the member's
//! generation, and after any transaction that is not known to be committed the consumer goes back to them.

use std::pin::pin;
use std::time::Duration;

use fencepost_client::seam::{Internals, bounded};
use fencepost_client::{
    Batch, Client, Consumer, ConsumerBuilder, Error, ErrorClass, ErrorKind, Event, Isolation, Result,
};
use fencepost_protocol::ErrorCode;
use tokio::time::Instant;

use crate::{Token, Transaction, TransactionWriter, TransactionalProducer, TransactionalProducerBuilder, resume};

/// After this many aborts with no commit between them, the cause is not a passing one.
const MOST_ABORTS: u32 = 20;

/// Reads topics as a member of a group, and writes what a function makes of them, so that each input counts once.
///
/// Run any number of instances, each with a transactional id of its own that stays the same over its restarts. They
/// share the partitions, and may be killed, frozen and restarted at any time.
///
/// The function may be given a batch again after an abort, and only its last output for it is ever visible. So
/// exactly-once covers nothing that it does outside Kafka, and no input that its producer wrote twice.
///
/// ```no_run
/// # use fencepost_client::{Client, Error, Record};
/// # use fencepost_txn::Pipeline;
/// # async fn run(client: Client) -> Result<(), Error> {
/// let pipeline = Pipeline::new(&client, "shouting", "shouting-0");
/// pipeline.run(["words"], |batch, output| async move {
///     for record in batch.records() {
///         output.enqueue("shouts", Record::new(&record.value().unwrap_or_default().to_ascii_uppercase())).await?;
///     }
///     Ok::<_, Error>(())
/// })
/// .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Pipeline {
    client: Client,
    group: String,
    consumer: ConsumerBuilder,
    producer: TransactionalProducerBuilder,
    commit_interval: Duration,
    commit_records: u64,
}

/// What a [`Pipeline`] did before it ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PipelineSummary {
    /// The input records of the transactions that are known to be committed.
    pub records: u64,
    /// Those transactions.
    pub commits: u64,
    /// The other transactions, after each of which it went back to the group's offsets.
    pub aborts: u64,
}

impl Pipeline {
    /// One instance of the group's pipeline.
    pub fn new(client: &Client, group: impl Into<String>, transactional_id: impl Into<String>) -> Self {
        Self {
            client: client.clone(),
            group: group.into(),
            consumer: Consumer::builder(client),
            producer: TransactionalProducer::builder(client, transactional_id),
            commit_interval: Duration::from_millis(100),
            commit_records: u64::MAX,
        }
    }

    /// Changes the consumer's settings. It always reads committed records, in this group, and never commits by itself.
    pub fn consumer(self, change: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder) -> Self {
        Self { consumer: change(self.consumer), ..self }
    }

    /// Changes the producer's settings. The transaction timeout must cover the interval and the slowest batch.
    pub fn producer(self, change: impl FnOnce(TransactionalProducerBuilder) -> TransactionalProducerBuilder) -> Self {
        Self { producer: change(self.producer), ..self }
    }

    /// How long after its first batch a transaction is committed. Default: 100 ms.
    pub fn commit_interval(self, interval: Duration) -> Self {
        Self { commit_interval: bounded(interval), ..self }
    }

    /// Commits sooner, after the batch that brings a transaction's input to this many records. Default: no limit.
    pub fn commit_records(self, records: u64) -> Self {
        Self { commit_records: records, ..self }
    }

    /// Runs until an error, or until a consumer that was told to stop at the end has. See [`run_until`](Self::run_until).
    pub async fn run<E, F>(
        self,
        topics: impl IntoIterator<Item: AsRef<str>>,
        transform: impl FnMut(Batch, TransactionWriter) -> F,
    ) -> Result<PipelineSummary, E>
    where
        E: From<Error>,
        F: Future<Output = Result<(), E>>,
    {
        self.run_until(topics, std::future::pending::<()>(), transform).await
    }

    /// Runs until `stop` ends, and then finishes the batch at hand, commits, and leaves the group.
    ///
    /// `transform` gets one batch at a time, and must have sent all its output when it returns. An error from it aborts
    /// the transaction and is returned. Rebalances, outages and timeouts abort, rewind and go on. An error of class
    /// `Fenced` means that another instance has the id or, under protocol v1, that a transaction timed out.
    ///
    /// Cancelling is as a crash: nothing is lost or repeated.
    pub async fn run_until<E, F>(
        self,
        topics: impl IntoIterator<Item: AsRef<str>>,
        stop: impl Future,
        mut transform: impl FnMut(Batch, TransactionWriter) -> F,
    ) -> Result<PipelineSummary, E>
    where
        E: From<Error>,
        F: Future<Output = Result<(), E>>,
    {
        let consumer = self.consumer.clone().group(&self.group).isolation(Isolation::ReadCommitted).auto_commit(false);
        let (subscribing, mut stop) = (consumer.subscribe(topics), pin!(stop));
        // Taking the id first aborts a predecessor's transaction, whose pending offsets would hold the consumer up.
        let producer = self.producer.clone().init().await?;
        let (consumer, summary) = (subscribing.await?, PipelineSummary::default());
        let mut run = Run { settings: &self, consumer, producer, open: None, aborts_in_a_row: 0, summary };

        let result = async {
            while let Some(batch) = run.next_batch(&mut stop).await? {
                let Some(writer) = run.admit(&batch).await? else { continue };
                if let Err(error) = transform(batch, writer.clone()).await {
                    // The function only passes on the failure of a transaction that had already failed.
                    let failure = writer.failure().filter(is_passing).ok_or(error)?;
                    run.start_over(Some(failure)).await?;
                }
            }
            Ok::<_, E>(())
        }
        .await;
        let closed = run.close().await;
        result.and(closed.map_err(E::from))
    }
}

struct Run<'a> {
    settings: &'a Pipeline,
    consumer: Consumer,
    producer: TransactionalProducer,
    open: Option<Open>,
    aborts_in_a_row: u32,
    summary: PipelineSummary,
}

struct Open {
    txn: Transaction,
    records: u64,
    due: Instant,
}

impl Run<'_> {
    /// The next input, after whatever commits and aborts come first, or `None` when everything is committed at the end.
    async fn next_batch(&mut self, stop: &mut (impl Future + Unpin)) -> Result<Option<Batch>> {
        loop {
            let (runtime, full) = (self.settings.client.runtime(), self.settings.commit_records);
            if self.open.as_ref().is_some_and(|open| open.records >= full || open.due <= Instant::now()) {
                self.commit().await?;
            }
            let due = self.open.as_ref().map(|open| open.due);
            let event = tokio::select! {
                biased;
                _ = &mut *stop => return self.commit().await.map(|_| None),
                () = async { runtime.sleep_until(due.unwrap_or_else(Instant::now)).await }, if due.is_some() => {
                    self.commit().await?;
                    continue;
                }
                event = self.consumer.next_event() => event,
            };
            match event {
                Ok(Some(Event::Batch(batch))) => return Ok(Some(batch)),
                // The partitions stay ours until the next event is asked for.
                Ok(Some(Event::Revoking(_))) => drop(self.commit().await?),
                Ok(Some(Event::Lost(_))) if self.open.is_some() => self.start_over(None).await?,
                Ok(Some(_)) => {}
                Ok(None) if self.commit().await? => return Ok(None),
                Ok(None) => {}
                Err(error) if error.class() == ErrorClass::Retriable => tracing::warn!(%error, "the pipeline waits"),
                Err(error) => return Err(error),
            }
        }
    }

    /// Makes the batch part of a transaction, unless none can be begun just now.
    async fn admit(&mut self, batch: &Batch) -> Result<Option<TransactionWriter>> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => match self.producer.begin().await {
                Ok(txn) => Open { txn, records: 0, due: Instant::now() + self.settings.commit_interval },
                Err(error) if is_passing(&error) => return self.start_over(Some(error)).await.map(|()| None),
                Err(error) => return Err(error),
            },
        };
        open.records += batch.len() as u64;
        self.consumer.mark(batch);
        Ok(Some(self.open.insert(open).txn.writer()))
    }

    /// Whether everything read so far is committed. If not, the consumer has gone back.
    async fn commit(&mut self) -> Result<bool> {
        let Some(member) = self.consumer.member().filter(|_| self.open.is_some()) else {
            let was_idle = self.open.is_none();
            return if was_idle { Ok(true) } else { self.start_over(None).await.map(|()| false) };
        };
        let Some(Open { txn, records, .. }) = self.open.take() else { return Ok(true) };
        txn.send_member_offsets(&member, &self.consumer.marked());
        let mut result = txn.commit().await;
        let in_doubt = result.as_ref().err().filter(|error| error.class() == ErrorClass::OutcomeUnknown);
        if let Some(token) = in_doubt.and_then(Token::from_error) {
            result = resume(&self.settings.client, token).commit().await.map(drop);
        }
        match result {
            Ok(()) => {
                (self.summary.records, self.summary.commits) =
                    (self.summary.records + records, self.summary.commits + 1);
                self.aborts_in_a_row = 0;
                Ok(true)
            }
            Err(error) if is_passing(&error) => self.start_over(Some(error)).await.map(|()| false),
            Err(error) => Err(error),
        }
    }

    /// Aborts, and reads again from the group's offsets.
    async fn start_over(&mut self, cause: Option<Error>) -> Result<()> {
        tracing::warn!(
            cause = cause.as_ref().map(tracing::field::display),
            "the pipeline goes back to the group's offsets"
        );
        (self.summary.aborts, self.aborts_in_a_row) = (self.summary.aborts + 1, self.aborts_in_a_row + 1);
        if let Some(open) = self.open.take() {
            // One that fails in passing is finished by the next begin.
            open.txn.abort().await.or_else(|error| if is_passing(&error) { Ok(()) } else { Err(error) })?;
        }
        match cause {
            Some(cause) if self.aborts_in_a_row >= MOST_ABORTS => Err(cause),
            _ => self.consumer.rewind(),
        }
    }

    async fn close(mut self) -> Result<PipelineSummary> {
        drop(self.open.take());
        if let Err(error) = self.producer.wait_for_markers().await {
            tracing::warn!(%error, "the last commit is not visible yet");
        }
        let closed = self.producer.close().await;
        // Its offsets are committed, so a member that cannot say goodbye only makes the others wait.
        if let Err(error) = self.consumer.close().await {
            tracing::warn!(%error, "the pipeline could not leave its group");
        }
        closed.map(|()| self.summary)
    }
}

/// Whether the same input may well succeed in another transaction.
fn is_passing(error: &Error) -> bool {
    const PASSING: [ErrorCode; 10] = [
        ErrorCode::ILLEGAL_GENERATION,
        ErrorCode::UNKNOWN_MEMBER_ID,
        ErrorCode::REBALANCE_IN_PROGRESS,
        ErrorCode::FENCED_MEMBER_EPOCH,
        ErrorCode::STALE_MEMBER_EPOCH,
        ErrorCode::INVALID_PRODUCER_EPOCH,
        ErrorCode::INVALID_TXN_STATE,
        ErrorCode::TRANSACTION_ABORTABLE,
        ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
        ErrorCode::UNKNOWN_PRODUCER_ID,
    ];
    match error.class() {
        ErrorClass::Retriable | ErrorClass::OutcomeUnknown => true,
        ErrorClass::Abortable => {
            std::iter::successors(Some(error), |error| error.last_cause())
                .any(|error| error.kind() == ErrorKind::Timeout)
                || error.code().is_some_and(|code| PASSING.contains(&code))
        }
        _ => false,
    }
}
