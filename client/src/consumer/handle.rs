//! Steers a consumer from any task or thread.

use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::assignment::Start;
use super::batch::Batch;
use super::committed;
use super::config::Config;
use super::offsets::Offsets;
use super::problem::{Problem, check_offset};
use super::state::{Partition, State};
use super::watermarks::Watermarks;
use crate::client::{Client, Internals};
use crate::error::{Compose, Error, Result};
use crate::routing::{Call, Coordinator};
use crate::runtime::lock;

/// Marks, commits, seeks and pauses for a [`Consumer`](super::Consumer), which has all these methods too.
///
/// It is cheap to clone, and works on any thread and executor while another task waits in `recv`. It can still commit
/// after the consumer is dropped.
#[derive(Clone)]
pub struct ConsumerHandle(pub(super) Arc<Shared>);

/// What the consumer, its handles and its fetcher share.
pub(super) struct Shared {
    pub(super) client: Client,
    pub(super) config: Config,
    pub(super) state: Mutex<State>,
    /// Wakes the fetcher.
    pub(super) replan: Notify,
    /// Wakes `recv`.
    pub(super) news: Notify,
    group: Option<Coordinator>,
    marks: Mutex<Offsets>,
    /// Held through a commit, so that the retry of an older one cannot undo a newer one.
    committing: tokio::sync::Mutex<()>,
}

impl ConsumerHandle {
    pub(super) fn new(client: Client, config: Config, group: Option<Coordinator>, partitions: Vec<Partition>) -> Self {
        let state = State::new(config, client.settings().timeout, client.settings().retry_backoff, partitions);
        Self(Arc::new(Shared {
            client,
            config,
            state: Mutex::new(state),
            replan: Notify::new(),
            news: Notify::new(),
            group,
            marks: Mutex::default(),
            committing: tokio::sync::Mutex::default(),
        }))
    }

    /// Notes that the batch, and all before it in its partition, has been handled. The last mark made is the one that
    /// counts, so mark a partition's batches in order.
    pub fn mark(&self, batch: &Batch) {
        lock(&self.0.marks).mark(batch);
    }

    /// Notes that everything before `next_offset` in an assigned partition has been handled.
    pub fn mark_offset(&self, topic: &str, partition: i32, next_offset: i64) -> Result<()> {
        check_offset(next_offset)?;
        lock(&self.0.state).find(topic, partition)?;
        lock(&self.0.marks).insert(topic, partition, next_offset);
        Ok(())
    }

    /// The last mark of each partition, committed or not.
    pub fn marked(&self) -> Offsets {
        lock(&self.0.marks).clone()
    }

    /// Commits the marks to the consumer's group. What was received and not marked is not committed.
    ///
    /// If it fails or is cancelled, some or all of the offsets may be committed, and repeating it is safe.
    pub async fn commit(&self) -> Result<()> {
        let Shared { client, group, committing, .. } = &*self.0;
        let group = group.as_ref().ok_or_else(|| Error::from(Problem::NoGroup).during("commit offsets"))?;
        let call = Call::new(client);
        let result = match client.runtime().within(call.deadline(), committing.lock()).await {
            Some(_turn) => match self.marked() {
                marks if marks.is_empty() => Ok(()),
                marks => committed::commit(call, group, &marks).await,
            },
            None => Err(call.timed_out()),
        };
        result.map_err(|error| error.during(format!("commit offsets to group {:?}", group.key())))
    }

    /// Moves an assigned partition's position. No later `recv` returns anything that was fetched for the old one.
    ///
    /// It does not wait: the beginning or end is looked up in the background, and an offset that the partition does not
    /// hold shows in `recv`. The partition's mark and its `until` stay as they are.
    pub fn seek(&self, topic: &str, partition: i32, to: Start) -> Result<()> {
        if let Start::Offset(offset) = to {
            check_offset(offset)?;
        }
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
    /// It is `None` for a partition that is not assigned, and while a seek to either end is being looked up.
    pub fn position(&self, topic: &str, partition: i32) -> Option<i64> {
        self.inspect(topic, partition, Partition::offset)
    }

    /// The assigned topics and partitions, in order.
    pub fn partitions(&self) -> Vec<(String, i32)> {
        let state = lock(&self.0.state);
        state.partitions().iter().map(Partition::key).map(|(topic, index)| (topic.to_owned(), index)).collect()
    }

    /// Asks a partition's leader where it begins and ends.
    pub async fn watermarks(&self, topic: &str, partition: i32) -> Result<Watermarks> {
        self.0.client.watermarks(topic, partition).await
    }

    /// The watermarks that came with an assigned partition's latest fetch, if there has been one. It does no I/O.
    pub fn seen_watermarks(&self, topic: &str, partition: i32) -> Option<Watermarks> {
        self.inspect(topic, partition, Partition::watermarks)
    }

    fn inspect<T>(&self, topic: &str, partition: i32, read: fn(&Partition) -> Option<T>) -> Option<T> {
        let state = lock(&self.0.state);
        read(&state.partitions()[state.find(topic, partition).ok()?])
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
