//! Steers a consumer from any task or thread.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use tokio::sync::Notify;
use tracing::Span;

use super::assignment::Start;
use super::batch::Batch;
use super::committer::Cause;
use super::config::Config;
use super::offsets::Offsets;
use super::problem::{Problem, check_offset, check_start};
use super::state::{NO_EPOCH, Partition, State};
use super::watermarks::Watermarks;
use crate::client::{Client, Internals};
use crate::error::{Compose, Error, Result};
use crate::group::GroupMember;
use crate::metrics::ConsumerMetrics;
use crate::request::{Call, Coordinator};
use crate::runtime::lock;

/// Marks, commits, seeks and pauses for a [`Consumer`](super::Consumer), which has all these methods too.
///
/// It is cheap to clone, and works on any thread and executor while another task waits in `recv`. That of an assigned
/// consumer can still commit after the consumer is dropped.
///
/// Marking, seeking, pausing or resuming a partition that the consumer does not have is an error of kind
/// `InvalidInput`. So is committing without a group.
#[derive(Clone)]
pub struct ConsumerHandle(pub(super) Arc<Shared>);

/// What the consumer, its handles and its fetcher share.
pub(crate) struct Shared {
    number: u64,
    pub(super) client: Client,
    pub(super) config: Config,
    pub(super) state: Mutex<State>,
    /// Wakes the fetcher.
    pub(super) replan: Notify,
    /// Wakes the member's task.
    pub(super) released: Notify,
    /// Wakes `recv`. It is set under the state's lock, so that no change can slip in before it.
    pub(super) reader: Mutex<Option<Waker>>,
    /// Empty for none.
    pub(super) rack: String,
    pub(super) group: Option<Coordinator>,
    /// The revision of the marks last committed. It is held through a commit, so that the retry of an older one cannot
    /// undo a newer one.
    pub(super) committing: tokio::sync::Mutex<u64>,
}

impl Shared {
    /// The span of its tasks.
    pub(super) fn span(&self) -> Span {
        let (client, group) = (&self.client.settings().client_id, self.group.as_ref().map(Coordinator::key));
        tracing::info_span!(parent: None, "consumer", client, number = self.number, group)
    }

    pub(crate) fn is_running(&self) -> bool {
        !lock(&self.state).is_closed()
    }

    pub(crate) fn metrics(&self) -> ConsumerMetrics {
        let group = self.group.as_ref().map(|group| group.key().to_owned());
        ConsumerMetrics { number: self.number, group, ..lock(&self.state).metrics() }
    }

    pub(super) fn wake_reader(&self) {
        let reader = lock(&self.reader).take();
        reader.into_iter().for_each(Waker::wake);
    }
}

impl ConsumerHandle {
    pub(super) fn new(client: Client, config: Config, rack: String, group: Option<Coordinator>, state: State) -> Self {
        Self(client.consumers().enrol(|number| Shared {
            number,
            client: client.clone(),
            config,
            state: Mutex::new(state),
            replan: Notify::new(),
            released: Notify::new(),
            reader: Mutex::default(),
            rack,
            group,
            committing: tokio::sync::Mutex::default(),
        }))
    }

    /// Notes that the batch, and all before it in its partition, has been handled. The last mark made is the one that
    /// counts, so mark a partition's batches in order.
    ///
    /// It does nothing if the partition has been given up, lost or [rewound](Self::rewind) since the batch was read.
    pub fn mark(&self, batch: &Batch) {
        lock(&self.0.state).mark_batch(batch);
    }

    /// Notes that everything before `next_offset` in an assigned partition has been handled.
    pub fn mark_offset(&self, topic: &str, partition: i32, next_offset: i64) -> Result<()> {
        check_offset(next_offset)?;
        self.steer(topic, partition, |state, slot| state.mark(slot, next_offset, NO_EPOCH))
    }

    /// The last mark of each partition that the consumer has, committed or not.
    pub fn marked(&self) -> Offsets {
        lock(&self.0.state).marked()
    }

    /// Commits the [marks](Self::marked) to the consumer's group. What was received and not marked is not committed.
    ///
    /// If it fails or is cancelled, some or all of the offsets may be committed, and repeating it is safe. It fails for
    /// a member that has lost its partitions; the consumer stays usable, and joins again when it next reads.
    pub async fn commit(&self) -> Result<()> {
        self.0.commit(Call::new(&self.0.client), Cause::User).await
    }

    /// The identity under which a member owns its partitions, or `None` before it has joined and after a loss.
    ///
    /// It follows the group's generations for as long as the partitions are kept, and never moves past a revocation or
    /// a loss until that [event](super::Event) has been returned. So it covers every batch read since the last such
    /// event. [`recv`](super::Consumer::recv) passes over events; with it, use [`Batch::member`].
    pub fn member(&self) -> Option<GroupMember> {
        lock(&self.0.state).member()
    }

    /// Sends every partition back to the group's committed offset or, where there is none, to where reading started.
    /// Marks are dropped, and no later `recv` returns anything that was fetched before.
    ///
    /// It does not wait: the offsets are fetched in the background, each once no open transaction holds it.
    pub fn rewind(&self) -> Result<()> {
        if self.0.group.is_none() {
            return Err(Error::from(Problem::NoGroup).during("rewind"));
        }
        lock(&self.0.state).return_to_committed();
        self.0.replan.notify_one();
        Ok(())
    }

    /// Moves an assigned partition's position. No later `recv` returns anything that was fetched for the old one.
    ///
    /// It does not wait: a time or an end is looked up in the background, and an offset that the partition does not
    /// hold shows in `recv`. The partition's mark and its `until` stay as they are.
    pub fn seek(&self, topic: &str, partition: i32, to: Start) -> Result<()> {
        check_start(to)?;
        tracing::debug!(topic, partition, ?to, "seek");
        self.steer(topic, partition, |state, slot| state.seek(slot, to))
    }

    /// Stops returning an assigned partition's records. What was prefetched for it is fetched again on resuming.
    pub fn pause(&self, topic: &str, partition: i32) -> Result<()> {
        self.steer(topic, partition, |state, slot| state.set_paused(slot, true))
    }

    /// Goes on with a paused partition, from its position.
    pub fn resume(&self, topic: &str, partition: i32) -> Result<()> {
        self.steer(topic, partition, |state, slot| state.set_paused(slot, false))
    }

    /// The offset from which `recv` goes on in a partition.
    ///
    /// It is `None` for a partition that is not assigned, and while the offset is being looked up.
    pub fn position(&self, topic: &str, partition: i32) -> Option<i64> {
        self.inspect(topic, partition, Partition::offset)
    }

    /// The assigned topics and partitions, in order.
    pub fn partitions(&self) -> Vec<(String, i32)> {
        lock(&self.0.state).names()
    }

    /// How many offsets lie between a partition's position and its readable end as of the latest fetch. It does no I/O.
    pub fn lag(&self, topic: &str, partition: i32) -> Option<i64> {
        self.inspect(topic, partition, |partition| partition.lag(self.0.config.isolation))
    }

    /// What it has done so far, and how far behind each partition is. It does no I/O.
    pub fn metrics(&self) -> ConsumerMetrics {
        self.0.metrics()
    }

    /// Asks a partition's leader where it begins and ends.
    pub async fn watermarks(&self, topic: &str, partition: i32) -> Result<Watermarks> {
        self.0.client.watermarks(topic, partition).await
    }

    /// The watermarks that came with an assigned partition's latest fetch, if there has been one. It does no I/O.
    pub fn seen_watermarks(&self, topic: &str, partition: i32) -> Option<Watermarks> {
        self.inspect(topic, partition, Partition::watermarks)
    }

    fn inspect<T>(&self, topic: &str, partition: i32, read: impl FnOnce(&Partition) -> Option<T>) -> Option<T> {
        let state = lock(&self.0.state);
        read(state.partition(state.find(topic, partition).ok()?))
    }

    fn steer(&self, topic: &str, partition: i32, change: impl FnOnce(&mut State, usize)) -> Result<()> {
        let mut state = lock(&self.0.state);
        let slot = state.find(topic, partition)?;
        change(&mut state, slot);
        if state.take_replan() {
            self.0.replan.notify_one();
        }
        Ok(())
    }
}

impl fmt::Debug for ConsumerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerHandle")
            .field("group", &self.0.group.as_ref().map(Coordinator::key))
            .field("partitions", &self.partitions())
            .finish_non_exhaustive()
    }
}
