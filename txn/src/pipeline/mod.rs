//! Exactly-once consume, transform and produce.
//!
//! The group's committed offsets are the only record of progress. They commit with the output, under the member's
//! generation, and after any transaction that is not known to be committed the consumer goes back to them.

mod causes;
mod run;

use std::pin::pin;
use std::time::Duration;

use fencepost_client::seam::{bounded, group_reaches};
use fencepost_client::{Batch, Client, Consumer, ConsumerBuilder, Error, Result};

use self::causes::is_passing;
use self::run::{Ending, Run};
use crate::{TransactionWriter, TransactionalProducer, TransactionalProducerBuilder};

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
    until_end: bool,
    output_topics: Vec<String>,
}

/// What a [`Pipeline`] did before it ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PipelineSummary {
    /// The input records of the transactions that are known to be committed.
    pub records: u64,
    /// Those transactions.
    pub commits: u64,
    /// The other transactions that had input, after each of which it went back to the group's offsets.
    pub aborts: u64,
    /// Whether it ended because the group had [reached the end](Pipeline::until_end), and not because it was stopped.
    pub reached_end: bool,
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
            until_end: false,
            output_topics: Vec::new(),
        }
    }

    /// Changes the consumer's settings. It always reads committed records, in this group, and never commits by itself.
    /// Where it ends is for [`until_end`](Self::until_end) to say.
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

    /// Whether it ends once the group's offsets have reached what was readable at the start. Default: no.
    ///
    /// That is on every partition, whoever owns it. An instance that has finished its share, or has none, stays in the
    /// group until then, and takes over from any that dies.
    pub fn until_end(self, stop: bool) -> Self {
        Self { until_end: stop, ..self }
    }

    /// Topics that it writes to, which are [checked for lost markers](TransactionalProducer::recover_markers) at the
    /// start. Default: none, and each partition is checked before its first write.
    pub fn output_topics(self, topics: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { output_topics: topics.into_iter().map(Into::into).collect(), ..self }
    }

    /// Runs until an error, or [until the end](Self::until_end). See [`run_until`](Self::run_until).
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
        let topics: Vec<_> = topics.into_iter().map(|topic| topic.as_ref().to_owned()).collect();
        let mut stop = pin!(stop);
        let (mut run, ends) = tokio::select! {
            biased;
            _ = &mut stop => return Ok(PipelineSummary::default()),
            started = Run::start(&self, &topics) => started?,
        };
        let mut ending = pin!(async {
            tokio::select! {
                biased;
                _ = stop => Ok(Ending::Stopped),
                reached = group_reaches(&self.client, &self.group, &ends), if self.until_end => {
                    reached.map(|()| Ending::Reached)
                }
            }
        });

        let result = async {
            while let Some(batch) = run.next_batch(&mut ending).await? {
                let Some(writer) = run.admit(&batch).await? else { continue };
                if let Err(error) = transform(batch, writer.clone()).await {
                    // The function only passes on the failure of a transaction that had already failed.
                    let failure = writer.failure().filter(is_passing).ok_or(error)?;
                    run.fail(failure).await?;
                }
            }
            Ok::<_, E>(())
        }
        .await;
        let closed = run.close().await;
        result.and(closed.map_err(E::from))
    }
}
