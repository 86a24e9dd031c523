//! The two-phase sink of a stream engine with checkpoints.

mod builder;
mod ids;
mod recovery;
mod salvaging;
mod slots;
mod state;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use fencepost_client::seam::{Compose, Internals, lock};
use fencepost_client::{Activity, Client, Destination, Error, ErrorClass, ErrorKind, Record, Result};
use snafu::Snafu;
use tokio::sync::oneshot;

pub use builder::CheckpointSinkBuilder;
pub(crate) use ids::Abandoned;
pub use recovery::{OnAborted, Recovered};
pub use state::SinkState;

use self::slots::Slots;
use crate::coordinator::fence;
use crate::{Prepared, Token, Transaction, TransactionWriter, TransactionalProducer, resume};

/// One worker's exactly-once sink, for an engine that takes checkpoints and restores the last durable one.
///
/// The records between two snapshots are one transaction, which the second prepares and names in its [`SinkState`].
/// The engine's part:
///
/// - It raises `run` durably at each start, and never restores it from a checkpoint. It refuses a checkpoint that a
///   lower run tries to store.
/// - After an error from [`send`](Self::send) or [`snapshot`](Self::snapshot), or one from [`commit`](Self::commit)
///   that is not `Retriable` or `OutcomeUnknown`, it starts a new run from the last durable checkpoint.
///
/// ```no_run
/// # use fencepost_client::{Client, Record, Result};
/// # use fencepost_txn::{CheckpointSink, SinkState};
/// # async fn store(_: u64, _: &SinkState) {}
/// # async fn work(client: Client, run: u64, restored: Vec<SinkState>) -> Result<()> {
/// let (mut sink, _) = CheckpointSink::builder(&client, "orders", run, 0).recover(&restored).await?;
/// for checkpoint in 1.. {
///     sink.send("orders", Record::new("paid")).await?;
///     store(checkpoint, &sink.snapshot(checkpoint).await?).await;
///     sink.commit(checkpoint).await?;
///     sink.fence_earlier_runs().await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct CheckpointSink {
    settings: CheckpointSinkBuilder,
    ledger: Arc<Ledger>,
    producers: BTreeMap<u32, TransactionalProducer>,
    /// A slot whose transaction is being begun. If the call is cancelled, what became of its id is not known.
    beginning: Option<u32>,
    writing: Option<(u32, Transaction)>,
    last_checkpoint: Option<u64>,
    /// Why records that the sink took are in no transaction, so that no later checkpoint may be taken.
    broken: Option<Error>,
}

/// What the sink shares with its commits.
#[derive(Debug)]
struct Ledger {
    slots: Mutex<Slots<Pending>>,
    /// Held for a run of commits, so that they go oldest first.
    committing: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
struct Pending {
    token: Token,
    /// Until the first attempt to commit it.
    prepared: Option<Prepared>,
    /// It stays pending until its markers have been seen.
    is_committed: bool,
}

#[derive(Debug, Snafu)]
enum Misuse {
    #[snafu(display(
        "all {slots} slots are held by checkpoints that are not durable or not committed; call `commit` for each \
         durable checkpoint, or raise `slots`"
    ))]
    OutOfSlots { slots: usize },
    #[snafu(display("checkpoint {checkpoint} does not come after checkpoint {last}"))]
    NotRising { checkpoint: u64, last: u64 },
    #[snafu(display("checkpoint {checkpoint} has had no snapshot yet"))]
    NotTaken { checkpoint: u64 },
    #[snafu(display(
        "records since the last snapshot were not stored; start a new run from the last durable checkpoint"
    ))]
    Broken,
    #[snafu(display("this run has no durable checkpoint yet, so another worker may still need those transactions"))]
    TooEarly,
}

impl CheckpointSink {
    /// Settings for the sink of one worker. Its transactional ids are `{prefix}-{run}-{worker}-{slot}`.
    ///
    /// The prefix belongs to one sink of one job, and no two workers of a run share a number.
    pub fn builder(client: &Client, prefix: impl Into<String>, run: u64, worker: u32) -> CheckpointSinkBuilder {
        CheckpointSinkBuilder::new(client, prefix.into(), run, worker)
    }

    fn new(settings: CheckpointSinkBuilder) -> Self {
        let ledger = Arc::new(Ledger { slots: Mutex::new(Slots::new(settings.slots)), committing: Default::default() });
        Self {
            settings,
            ledger,
            producers: BTreeMap::new(),
            beginning: None,
            writing: None,
            last_checkpoint: None,
            broken: None,
        }
    }

    /// Adds a record to the next checkpoint, waiting for room if need be. A later failure shows in the snapshot.
    ///
    /// Cancelling takes no record.
    #[inline]
    pub async fn send<'t>(&mut self, topic: impl Into<Destination<'t>>, record: Record<'_>) -> Result<()> {
        match &self.writing {
            Some((_, txn)) => txn.enqueue(topic, record).await,
            None => Box::pin(self.writer()).await?.enqueue(topic, record).await,
        }
    }

    /// A handle with every way to send, from any task, that is good until the next snapshot.
    ///
    /// It begins the checkpoint's transaction if need be, and a failure of that breaks the sink. It is safe to cancel.
    pub async fn writer(&mut self) -> Result<TransactionWriter> {
        self.check()?;
        if self.writing.is_none() {
            // A record that finds no transaction is as lost as one that fails in it.
            self.writing = Some(self.begin().await.inspect_err(|error| self.broken = Some(error.clone()))?);
        }
        self.writing.as_ref().map(|(_, txn)| txn.writer()).ok_or_else(|| Error::closed("sink"))
    }

    /// Waits until the records sent so far are stored, and gives the state for the checkpoint. Its numbers must rise.
    ///
    /// With no records since the last one, it makes no request. Cancelling it breaks the sink, as a failure does.
    pub async fn snapshot(&mut self, checkpoint: u64) -> Result<SinkState> {
        self.check()?;
        if let Some(last) = self.last_checkpoint.filter(|last| checkpoint <= *last) {
            return Err(Error::new(ErrorKind::InvalidInput, Misuse::NotRising { checkpoint, last }));
        }
        if let Some((slot, txn)) = self.writing.take() {
            self.broken = Some(Error::closed("snapshot"));
            let prepared = txn.prepare().await.inspect_err(|error| self.broken = Some(error.clone()))?;
            self.broken = None;
            let (token, mut slots) = (prepared.token().clone(), lock(&self.ledger.slots));
            if token.is_empty() {
                slots.release(slot);
            } else {
                slots.prepared(slot, checkpoint, Pending { token, prepared: Some(prepared), is_committed: false });
            }
        }
        self.last_checkpoint = Some(checkpoint);
        let tokens = lock(&self.ledger.slots).snapshot(checkpoint).map(|pending| pending.token.clone()).collect();
        let CheckpointSinkBuilder { prefix, run, worker, .. } = &self.settings;
        Ok(SinkState { prefix: prefix.clone(), run: *run, worker: *worker, checkpoint, tokens })
    }

    /// Says that a checkpoint is durable, and commits its transaction and all before it, oldest first.
    ///
    /// The commits start with the call and go on if the future is dropped, so writing need not wait for them. One that
    /// fails, or whose markers cannot be seen, stays in the state, and the next call tries it again.
    pub fn commit(&self, checkpoint: u64) -> impl Future<Output = Result<()>> + Send + use<> {
        let (reply, committed) = oneshot::channel();
        if Some(checkpoint) > self.last_checkpoint {
            drop(reply.send(Err(Error::new(ErrorKind::InvalidInput, Misuse::NotTaken { checkpoint }))));
        } else {
            lock(&self.ledger.slots).became_durable(checkpoint);
            let (ledger, client) = (self.ledger.clone(), self.settings.client.clone());
            let span = tracing::info_span!("checkpoint", sink = self.settings.prefix, checkpoint);
            self.settings.client.runtime().spawn(span, async move {
                if let Err(Err(error)) = reply.send(ledger.commit_due(&client).await) {
                    client.report(Activity::Transacting, "a commit that nobody waits for failed", &error);
                }
            });
        }
        async { committed.await.unwrap_or_else(|_| Err(Error::closed("sink").classed(ErrorClass::OutcomeUnknown))) }
    }

    /// Aborts the transactions that earlier runs of this prefix have open, and returns their ids.
    ///
    /// Those hold readers back until their timeout, so have one worker call this after each commit; repeating it
    /// catches zombies. It is refused before this run's first durable checkpoint, which shows that every worker has
    /// recovered. Kafka 2.8 cannot list transactions: use [`fence_grid`](Self::fence_grid) there.
    pub fn fence_earlier_runs(&self) -> impl Future<Output = Result<Vec<String>>> + Send + use<> {
        let (allowed, CheckpointSinkBuilder { client, prefix, run, .. }) = (self.may_fence(), self.settings.clone());
        async move {
            allowed?;
            let open = ids::open_before(&client, &prefix, run).await?;
            fence(&client, &open).await.map(|()| open)
        }
    }

    /// As [`fence_earlier_runs`](Self::fence_earlier_runs), for every id of these runs, workers and slots, open or not.
    ///
    /// Runs from this one on are left out. A worker's slot numbers go past its `slots` by one for each id that it
    /// retired.
    pub fn fence_grid(
        &self,
        runs: Range<u64>,
        workers: u32,
        slots: u32,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let (allowed, CheckpointSinkBuilder { client, prefix, run: ours, .. }) =
            (self.may_fence(), self.settings.clone());
        async move {
            allowed?;
            for run in runs.start..runs.end.min(ours) {
                for worker in 0..workers {
                    fence(&client, &(0..slots).map(|slot| ids::id(&prefix, run, worker, slot)).collect::<Vec<_>>())
                        .await?;
                }
            }
            Ok(())
        }
    }

    /// Aborts what was sent since the last snapshot, and waits for the commits under way. Prepared transactions stay.
    ///
    /// If it fails or is cancelled, the next run's recovery finishes those commits.
    pub async fn close(mut self) -> Result<()> {
        let aborted = match self.writing.take() {
            Some((_, txn)) => txn.abort().await,
            None => Ok(()),
        };
        self.ledger.commit_due(&self.settings.client).await.and(aborted)
    }

    /// A transaction under an id of which no InitProducerId is still on its way, since that would abort it once
    /// prepared.
    async fn begin(&mut self) -> Result<(u32, Transaction)> {
        for retired in 0.. {
            if let Some(slot) = self.beginning.take() {
                self.producers.remove(&slot);
                lock(&self.ledger.slots).retire();
            }
            let out_of_slots = || Error::new(ErrorKind::Transaction, Misuse::OutOfSlots { slots: self.settings.slots });
            let slot = *self.beginning.insert(lock(&self.ledger.slots).take().ok_or_else(out_of_slots)?);
            if !self.producers.contains_key(&slot) {
                let CheckpointSinkBuilder { client, prefix, run, worker, .. } = &self.settings;
                let builder = TransactionalProducer::builder(client, ids::id(prefix, *run, *worker, slot));
                let builder =
                    builder.transaction_timeout(self.settings.transaction_timeout).with_options(&self.settings.options);
                self.producers.insert(slot, builder.init().await?);
            }
            let producer = &self.producers[&slot];
            match producer.begin().await {
                Ok(txn) if !producer.has_stray_init() => {
                    self.beginning = None;
                    return Ok((slot, txn));
                }
                // An id that was idle for days has expired, and a fresh one does as well.
                Err(error) if error.class() != ErrorClass::Fenced || retired > self.settings.slots => {
                    return Err(error);
                }
                _ if retired > self.settings.slots + 8 => break,
                _ => tracing::info!(id = ?producer.transactional_id(), "retiring a transactional id"),
            }
        }
        Err(Error::timed_out(self.settings.client.settings().request_timeout, None)
            .during("get an InitProducerId answered"))
    }

    fn check(&self) -> Result<()> {
        self.broken
            .clone()
            .map_or(Ok(()), |cause| Err(Error::new(ErrorKind::Transaction, Misuse::Broken).because(cause)))
    }

    fn may_fence(&self) -> Result<()> {
        let allowed = lock(&self.ledger.slots).has_durable_checkpoint();
        if allowed {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Refused, Misuse::TooEarly).during("fence earlier runs"))
        }
    }
}

impl Ledger {
    async fn commit_due(&self, client: &Client) -> Result<()> {
        let _turn = self.committing.lock().await;
        while let Some((token, prepared)) = self.next_to_commit() {
            match prepared {
                Some(prepared) => prepared.commit().await?,
                None => drop(resume(client, &token).commit().await?),
            }
            if let Some(pending) = lock(&self.slots).all_due().find(|pending| !pending.is_committed) {
                pending.is_committed = true;
            }
        }
        // Kafka 4.x skips the marker of a leaderless partition. The next run has other ids, so only the token in a
        // checkpoint can lead it to such a marker.
        while let Some(token) = self.next_to_confirm() {
            resume(client, &token).wait_for_markers().await?;
            lock(&self.slots).committed();
        }
        Ok(())
    }

    fn next_to_commit(&self) -> Option<(Token, Option<Prepared>)> {
        let mut slots = lock(&self.slots);
        let pending = slots.all_due().find(|pending| !pending.is_committed)?;
        Some((pending.token.clone(), pending.prepared.take()))
    }

    fn next_to_confirm(&self) -> Option<Token> {
        lock(&self.slots).due().filter(|pending| pending.is_committed).map(|pending| pending.token.clone())
    }
}
