//! The consumer of assigned partitions.
//!
//! One task, the fetcher, makes the requests that the shared `State` plans, and drops markers and aborted batches from
//! the replies. The rest waits in one queue, still compressed. `recv` checks and unpacks it on the user's own task.

mod assignment;
mod batch;
mod builder;
mod committed;
mod config;
mod fetch;
mod fetcher;
mod handle;
mod leader;
mod offsets;
mod problem;
mod record;
mod sift;
mod state;
mod unpack;
mod watermarks;

use std::ops::Deref;
use std::{fmt, mem};

use tokio::sync::oneshot;
use tokio::time::Instant;

pub use assignment::{Assignment, Start};
pub use batch::{Batch, BatchRecords};
pub use builder::ConsumerBuilder;
pub use config::{Isolation, OutOfRange};
pub use fetch::fetch_partition;
pub use handle::ConsumerHandle;
pub use offsets::{GroupOffset, Offsets};
pub use record::{ConsumedRecord, OwnedRecord};
pub use watermarks::{EARLIEST, LATEST, Watermarks, list_offsets};

use crate::client::Client;
use crate::error::Result;
use crate::runtime::lock;
use state::{Next, State};
use unpack::Unpacker;

/// Reads the partitions that it was assigned, each in order.
///
/// It fetches ahead in the background, within a budget, until it is dropped. Nothing is committed unless it is marked
/// and [`commit`](ConsumerHandle::commit) is called.
///
/// ```no_run
/// # use fencepost_client::{Client, Consumer, Result};
/// # async fn run(client: Client) -> Result<()> {
/// let mut consumer = Consumer::builder(&client).group("billing").until_end(true).assign(["orders"]).await?;
/// while let Some(batch) = consumer.recv().await? {
///     for record in batch.records() {
///         println!("{}: {:?}", record.offset(), record.value());
///     }
///     consumer.mark(&batch);
/// }
/// consumer.commit().await?;
/// # Ok(()) }
/// ```
pub struct Consumer {
    handle: ConsumerHandle,
    unpacker: Unpacker,
    /// The fetcher was woken, and on a runtime with one thread it runs only if `recv` gives way.
    give_way: bool,
    _held: oneshot::Sender<()>,
}

impl Consumer {
    /// Settings for a consumer on this client.
    pub fn builder(client: &Client) -> ConsumerBuilder {
        ConsumerBuilder::new(client)
    }

    fn start(handle: ConsumerHandle) -> Self {
        let (held, abandoned) = oneshot::channel();
        fetcher::start(&handle.0, abandoned);
        Self { unpacker: Unpacker::new(&handle.0.config), handle, give_way: false, _held: held }
    }

    /// Waits for the next batch. It is `None` only when every partition has reached the offset at which it was told
    /// to stop.
    ///
    /// An error is about one partition, and the consumer stays usable. Nothing is ever skipped: the partition stays at
    /// its position while the others go on, and the error comes again until its cause is gone or the partition is moved
    /// with [`seek`](ConsumerHandle::seek) or paused. Leader changes and lost connections are ridden out, and show only
    /// after the client's timeout, as an error of class `Retriable`.
    ///
    /// Cancelling loses nothing: a position passes a record only as that is returned.
    pub async fn recv(&mut self) -> Result<Option<Batch>> {
        loop {
            if mem::take(&mut self.give_way) {
                tokio::task::yield_now().await;
            }
            tokio::task::coop::consume_budget().await;
            // Nothing may be awaited between taking a batch and returning it.
            match self.update(|state| state.take(Instant::now())) {
                Next::Unpack(claim, packed) => {
                    let (offset, next_offset) =
                        (packed.raw.base_offset().max(packed.wanted.start), packed.next_offset());
                    match self.unpacker.unpack(packed) {
                        Ok(batch) => {
                            if self.update(|state| state.delivered(claim, next_offset)) && batch.is_some() {
                                return Ok(batch);
                            }
                        }
                        Err(problem) => {
                            let error =
                                self.update(|state| state.rejected(claim, offset, problem.into(), Instant::now()));
                            error.map_or(Ok(()), Err)?;
                        }
                    }
                }
                Next::Fail(error) => return Err(error),
                Next::Finish => return Ok(None),
                Next::Wait => {
                    self.give_way = false;
                    self.handle.0.news.notified().await;
                }
            }
        }
    }

    /// A handle for other tasks and threads.
    pub fn handle(&self) -> ConsumerHandle {
        self.handle.clone()
    }

    fn update<T>(&mut self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.handle.0.state);
        let result = change(&mut state);
        if state.take_replan() {
            self.handle.0.replan.notify_one();
            self.give_way = true;
        }
        result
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
