//! The consumer, of partitions that the user or a group assigns.
//!
//! One task, the fetcher, makes the requests that the shared `State` plans, and drops markers and aborted batches from
//! the replies. The rest waits in one queue, still compressed. `recv` checks and unpacks it on the user's own task.
//! A consumer that subscribes has a second task, which keeps it in its group.

mod assignment;
mod batch;
mod builder;
mod committed;
mod committer;
mod config;
mod ends;
mod epochs;
mod event;
mod fetch;
mod fetcher;
mod handle;
mod leader;
mod offsets;
mod problem;
mod record;
mod session;
mod sift;
mod state;
mod subscription;
mod unpack;
mod watermarks;

use std::future::poll_fn;
use std::ops::Deref;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, mem};

use tokio::sync::oneshot;
use tokio::time::Instant;

pub use assignment::{Assignment, Start};
pub use batch::{Batch, BatchRecords};
pub use builder::ConsumerBuilder;
pub use config::{Isolation, OutOfRange};
pub use ends::{group_reaches, mark_positions, readable_ends};
pub use event::Event;
pub use handle::ConsumerHandle;
pub(crate) use handle::Shared;
pub use offsets::{GroupOffset, Offsets};
pub use record::{ConsumedRecord, OwnedRecord};
pub use sift::visible_offsets;
pub use watermarks::Watermarks;
pub(crate) use watermarks::list_offsets;

use crate::client::{Client, Internals};
use crate::error::{Compose, Error, Result};
use crate::request::Call;
use crate::runtime::{bounded, lock};
use committer::Cause;
use state::{Handover, Next, State};
use subscription::{Farewell, Subscription};
use unpack::Unpacker;

/// Reads the partitions that it was [assigned](ConsumerBuilder::assign), or its share of the topics that it
/// [subscribes](ConsumerBuilder::subscribe) to, each partition in order.
///
/// It fetches ahead in the background, within a budget. Nothing is committed unless it is marked. With the `stream`
/// feature it is also a `Stream` of what [`recv`](Self::recv) returns.
///
/// Dropping it never waits and commits nothing; a member's task takes up to a second to tell the group.
///
/// ```no_run
/// # use fencepost_client::{Client, Consumer, Result};
/// # async fn run(client: Client) -> Result<()> {
/// let mut consumer = Consumer::builder(&client).group("billing").subscribe(["orders"]).await?;
/// while let Some(batch) = consumer.recv().await? {
///     for record in batch.records() {
///         println!("{}: {:?}", record.offset(), record.value());
///     }
///     consumer.mark(&batch);
/// }
/// consumer.close().await?;
/// # Ok(()) }
/// ```
pub struct Consumer {
    handle: ConsumerHandle,
    unpacker: Unpacker,
    /// The fetcher was woken, and on a runtime with one thread it runs only if `recv` gives way.
    give_way: bool,
    farewell: Option<oneshot::Sender<Farewell>>,
    _held: oneshot::Sender<()>,
}

impl Consumer {
    /// Settings for a consumer on this client.
    pub fn builder(client: &Client) -> ConsumerBuilder {
        ConsumerBuilder::new(client)
    }

    fn start(handle: ConsumerHandle, subscription: Option<Subscription>) -> Self {
        let (held, abandoned) = oneshot::channel();
        fetcher::start(&handle.0, abandoned);
        let farewell = subscription.map(|subscription| {
            let (farewell, heard) = oneshot::channel();
            subscription::start(&handle.0, subscription, heard);
            farewell
        });
        Self { unpacker: Unpacker::new(&handle.0.config), handle, give_way: false, farewell, _held: held }
    }

    /// Waits for the next batch. It is `None` only when every partition has reached the offset at which it was told
    /// to stop.
    ///
    /// An error is about one partition, and the consumer stays usable. Nothing is ever skipped: the partition stays at
    /// its position while the others go on, and the error comes again until its cause is gone or the partition is moved
    /// with [`seek`](ConsumerHandle::seek) or paused. Leader changes and lost connections are ridden out, and show only
    /// after the client's timeout, as an error of class `Retriable`.
    ///
    /// A member of a group gives up partitions only inside this call, after committing their marks if commits are
    /// [automatic](ConsumerBuilder::auto_commit). If the group refuses it for good, every call returns that error.
    ///
    /// Cancelling loses nothing: a position passes a record only as that is returned.
    pub async fn recv(&mut self) -> Result<Option<Batch>> {
        poll_fn(|context| self.poll_batch(context)).await
    }

    /// As [`recv`](Self::recv), but it also tells when a member gains and loses partitions. Cancelling loses nothing.
    ///
    /// ```no_run
    /// # use fencepost_client::{Consumer, Event, Result, Start};
    /// # async fn saved_offset(topic: &str, partition: i32) -> i64 { 0 }
    /// # async fn run(mut consumer: Consumer) -> Result<()> {
    /// while let Some(event) = consumer.next_event().await? {
    ///     match event {
    ///         Event::Assigned(partitions) => {
    ///             for (topic, partition) in partitions {
    ///                 consumer.seek(&topic, partition, Start::Offset(saved_offset(&topic, partition).await))?;
    ///             }
    ///         }
    ///         Event::Batch(batch) => println!("save {} records, and offset {}", batch.len(), batch.next_offset()),
    ///         _ => {}
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn next_event(&mut self) -> Result<Option<Event>> {
        poll_fn(|context| self.poll_event(context)).await
    }

    /// Commits the marks if commits are [automatic](ConsumerBuilder::auto_commit), and leaves the group, all within the
    /// client's timeout. It returns the first failure. Cancelling is as dropping the consumer.
    pub async fn close(self) -> Result<()> {
        let timeout = self.handle.0.client.settings().timeout;
        self.close_within(timeout).await
    }

    /// As [`close`](Self::close), with a deadline of its own.
    pub async fn close_within(mut self, timeout: Duration) -> Result<()> {
        let (shared, deadline) = (&self.handle.0, Instant::now() + bounded(timeout));
        let committed = match shared.config.auto_commit {
            Some(_) => shared.commit(Call::new(&shared.client).until(deadline), Cause::Automatic).await,
            None => Ok(()),
        };
        let Some(farewell) = self.farewell.take() else { return committed };
        let (reply, left) = oneshot::channel();
        drop(farewell.send((deadline, reply)));
        let left = left.await.unwrap_or_else(|_| Err(Error::closed("consumer")));
        committed.and(left)
    }

    fn poll_batch(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Batch>>> {
        loop {
            match ready!(self.poll_event(context))? {
                Some(Event::Batch(batch)) => return Poll::Ready(Ok(Some(batch))),
                Some(_) => {}
                None => return Poll::Ready(Ok(None)),
            }
        }
    }

    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        loop {
            // Neither future has anything to remember: each arranges a wake-up, and is done with.
            if mem::take(&mut self.give_way) {
                ready!(pin!(tokio::task::yield_now()).poll(context));
            }
            ready!(pin!(tokio::task::coop::consume_budget()).poll(context));
            let next = self.update(|state, shared| {
                let next = state.take(Instant::now());
                if matches!(next, Next::Wait) {
                    *lock(&shared.reader) = Some(context.waker().clone());
                }
                next
            });
            match next {
                Next::Unpack(claim, packed) => {
                    let offset = packed.raw.base_offset().max(packed.wanted.start);
                    let after = (packed.next_offset(), packed.raw.leader_epoch());
                    match self.unpacker.unpack(packed) {
                        Ok(batch) => {
                            if let Some(batch) = self.update(|state, _| state.delivered(claim, after, batch)) {
                                return Poll::Ready(Ok(Some(Event::Batch(batch))));
                            }
                        }
                        Err(problem) => {
                            let error =
                                self.update(|state, _| state.rejected(claim, offset, problem.into(), Instant::now()));
                            error.map_or(Ok(()), Err)?;
                        }
                    }
                }
                Next::Tell(event) => return Poll::Ready(Ok(Some(event))),
                Next::Fail(error) => return Poll::Ready(Err(error)),
                Next::Finish => return Poll::Ready(Ok(None)),
                Next::Wait => {
                    self.give_way = false;
                    return Poll::Pending;
                }
            }
        }
    }

    /// A handle for other tasks and threads.
    pub fn handle(&self) -> ConsumerHandle {
        self.handle.clone()
    }

    fn update<T>(&mut self, change: impl FnOnce(&mut State, &Shared) -> T) -> T {
        let shared = &*self.handle.0;
        let mut state = lock(&shared.state);
        let result = change(&mut state, shared);
        if state.take_replan() {
            shared.replan.notify_one();
            self.give_way = true;
        }
        if state.handover.as_ref().is_some_and(Handover::has_release) {
            shared.released.notify_one();
        }
        result
    }
}

#[cfg(feature = "stream")]
impl futures_core::Stream for Consumer {
    type Item = Result<Batch>;

    fn poll_next(self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_batch(context).map(Result::transpose)
    }
}

impl Deref for Consumer {
    type Target = ConsumerHandle;

    fn deref(&self) -> &ConsumerHandle {
        &self.handle
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Consumer").field(&self.handle).finish()
    }
}
