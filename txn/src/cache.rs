//! Sharing producers among the short tasks of one process.

use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use fencepost_client::seam::{Internals, bounded, is_usable, lock};
use fencepost_client::{Client, ClientBuilder, Config, Producer, Result};
use tokio::time::Instant;

/// Producers by their settings, for an executor whose tasks come and go.
///
/// Tasks with equal settings share one [`Producer`]. It is never closed while a task holds it, it is closed once none
/// has for the idle time, and one that has failed is replaced. Clones share the cache.
///
/// ```no_run
/// # use fencepost_client::{Config, Record, Result};
/// # async fn task(cache: fencepost_txn::ProducerCache, config: Config) -> Result<()> {
/// let producer = cache.acquire(&config)?;
/// producer.send("orders", Record::new("paid")).await?.await?;
/// # Ok(()) }
/// ```
///
/// A flush reports a failure once, to whichever task asks first, so tasks that share a producer await their own
/// deliveries.
#[derive(Clone, Debug)]
pub struct ProducerCache {
    entries: Arc<Mutex<Vec<Arc<Entry>>>>,
    idle: Duration,
}

#[derive(Debug)]
struct Entry {
    config: Config,
    client: Client,
    producer: Producer,
    usage: Mutex<Usage>,
}

#[derive(Debug, Default)]
struct Usage {
    holders: usize,
    released_at: Option<Instant>,
    /// Whether a task is waiting to close it.
    watched: bool,
}

impl ProducerCache {
    /// A cache that closes a producer `idle` after its last release.
    pub fn new(idle: Duration) -> Self {
        Self { entries: Arc::default(), idle: bounded(idle) }
    }

    /// The producer for these settings, which include `bootstrap.servers`. It never waits.
    ///
    /// A new one has a client of its own on the current tokio runtime, and connects when it is first used.
    pub fn acquire(&self, config: &Config) -> Result<CachedProducer> {
        let mut entries = lock(&self.entries);
        entries.retain(|entry| is_usable(&entry.producer));
        let entry = match entries.iter().find(|entry| entry.config == *config) {
            Some(entry) => entry.clone(),
            None => {
                let client = ClientBuilder::from_config(config).build_lazy()?;
                let producer = Producer::builder(&client).config(config).build_lazy()?;
                let entry = Arc::new(Entry { config: config.clone(), client, producer, usage: Mutex::default() });
                entries.push(entry.clone());
                entry
            }
        };
        lock(&entry.usage).holders += 1;
        Ok(CachedProducer { entry, entries: Arc::downgrade(&self.entries), idle: self.idle })
    }

    /// How many producers the cache has, in use or idle.
    pub fn producer_count(&self) -> usize {
        lock(&self.entries).len()
    }
}

/// A task's hold on a producer of a [`ProducerCache`]. Dropping it releases the producer.
#[derive(Debug)]
pub struct CachedProducer {
    entry: Arc<Entry>,
    entries: Weak<Mutex<Vec<Arc<Entry>>>>,
    idle: Duration,
}

impl CachedProducer {
    /// Releases it as failed: later tasks get a new one, and those that hold it keep it until they are done.
    pub fn discard(self) {
        if let Some(entries) = self.entries.upgrade() {
            lock(&entries).retain(|entry| !Arc::ptr_eq(entry, &self.entry));
        }
    }
}

impl Deref for CachedProducer {
    type Target = Producer;

    fn deref(&self) -> &Producer {
        &self.entry.producer
    }
}

impl Drop for CachedProducer {
    fn drop(&mut self) {
        let mut usage = lock(&self.entry.usage);
        usage.holders -= 1;
        usage.released_at = Some(Instant::now());
        if usage.holders == 0 && !std::mem::replace(&mut usage.watched, true) {
            drop(usage);
            self.entry.client.runtime().spawn(
                tracing::Span::none(),
                close_when_idle(Arc::downgrade(&self.entry), self.entries.clone(), self.idle),
            );
        }
    }
}

/// Takes the entry out of the cache. Its producer then sends what it still has, and ends.
async fn close_when_idle(entry: Weak<Entry>, entries: Weak<Mutex<Vec<Arc<Entry>>>>, idle: Duration) {
    let look = || {
        let (entry, entries) = (entry.upgrade()?, entries.upgrade()?);
        let mut entries = lock(&entries);
        let mut usage = lock(&entry.usage);
        let due = usage.released_at.filter(|_| usage.holders == 0).map(|released_at| released_at + idle);
        if due.is_some_and(|due| due <= Instant::now()) {
            entries.retain(|kept| !Arc::ptr_eq(kept, &entry));
            return None;
        }
        usage.watched = due.is_some();
        due
    };
    while let Some(due) = look() {
        tokio::time::sleep_until(due).await;
    }
}
