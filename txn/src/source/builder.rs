//! The settings of a [`SourceWriter`], and how one starts.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_client::seam::request::{may_use_group, may_use_id};
use fencepost_client::seam::{Compose, Internals, Options, bounded, configure_batching};
use fencepost_client::{Client, Config, Error, ErrorKind, Result};
use snafu::Snafu;

use super::generations::{self, MOST_TASKS};
use super::preflight::{self, READ, WRITE};
use super::store::{Place, PositionStore};
use super::{Boundary, SourceWriter};
use crate::TransactionalProducer;

/// The settings of a [`SourceWriter`], from [`SourceWriter::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SourceWriterBuilder {
    pub(super) client: Client,
    pub(super) name: String,
    pub(super) store: PositionStore,
    pub(super) task: (u32, u32),
    pub(super) boundary: Boundary,
    transaction_timeout: Duration,
    options: Options,
}

#[derive(Debug, Snafu)]
enum Unusable {
    #[snafu(display("a source's name has 1 to 32,000 bytes, and none is '|'"))]
    Name,
    #[snafu(display("there is no task {task} of {count}: tasks are numbered from 0, and there are 1 to {MOST_TASKS}"))]
    Task { task: u32, count: u32 },
    #[snafu(display("a group holds the positions of one task; keep them in a topic, or give each task its own name"))]
    SharedGroup,
    #[snafu(display("the commit interval ({interval:?}) must be shorter than the transaction timeout ({timeout:?})"))]
    Interval { interval: Duration, timeout: Duration },
}

impl SourceWriterBuilder {
    pub(super) fn new(client: &Client, name: String, store: PositionStore) -> Self {
        let (boundary, transaction_timeout) = (Boundary::default(), Duration::from_secs(60));
        Self {
            client: client.clone(),
            name,
            store,
            task: (0, 1),
            boundary,
            transaction_timeout,
            options: Options::default(),
        }
    }

    /// Which of how many tasks this is. Default: task 0 of 1.
    ///
    /// All tasks see all positions. Each key must belong to one task for as long as the count stays the same.
    pub fn task(mut self, task: u32, count: u32) -> Self {
        self.task = (task, count);
        self
    }

    /// Where transactions end. Default: at each batch.
    pub fn boundary(mut self, boundary: Boundary) -> Self {
        self.boundary = boundary;
        self
    }

    /// How long after its first record the broker aborts a transaction. Default: 60 s.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.transaction_timeout = bounded(timeout);
        self
    }

    fencepost_client::batching_setters!();

    /// Takes the producer's settings, and the transaction timeout, from a [`Config`].
    pub fn config(mut self, config: &Config) -> Self {
        configure_batching(&mut self.options, config);
        self.transaction_timeout = config.transaction_timeout().map_or(self.transaction_timeout, bounded);
        self
    }

    /// Every missing right and bad setting that would stop this task from writing to these topics. It changes nothing.
    ///
    /// A setting that the principal may not read goes unchecked.
    pub async fn preflight(&self, topics: &[&str]) -> Vec<Error> {
        if let Err(error) = self.check().and(self.options.clone().checked()) {
            return vec![error];
        }
        if let Err(error) = self.client.cluster_id().await {
            return vec![error];
        }
        let client = &self.client;
        let mut checks = vec![
            may_use_id(client, &self.transactional_id()).await,
            preflight::transaction_timeout(client, self.transaction_timeout).await,
        ];
        for topic in topics {
            checks.push(preflight::topic(client, topic, &[WRITE]).await);
        }
        match &self.store.0 {
            Place::Topic(topic) => {
                let usable = preflight::topic(client, topic, &[READ, WRITE]).await;
                if !usable.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownTopic) {
                    checks.push(preflight::compacted(client, topic).await);
                }
                checks.push(match usable {
                    Ok(()) => generations::may_fence_others(client, topic, &self.name, self.task.1).await,
                    unusable => unusable,
                });
            }
            Place::Group { anchor } => {
                checks.push(preflight::topic(client, anchor, &[READ]).await);
                checks.push(may_use_group(client, &self.name).await);
            }
        }
        checks.into_iter().filter_map(Result::err).collect()
    }

    /// The source's committed positions. It fences nobody, so a running task may move them on at once.
    pub async fn positions(&self) -> Result<BTreeMap<String, Vec<u8>>> {
        self.check()?;
        // Another task that died holds the read back until its transaction times out.
        let patience = self.transaction_timeout + self.client.settings().timeout;
        let positions = self.store.read(&self.client, &self.name, patience).await;
        positions.map_err(|error| error.during(format!("read the positions of source {:?}", self.name)))
    }

    /// Fences this task's predecessor and every task that ran under another count, and then reads the positions.
    ///
    /// That read waits for the open transactions of other tasks, for up to the transaction timeout. It is safe to
    /// cancel. A positions topic whose settings show that retention would delete positions is refused.
    pub async fn start(self) -> Result<SourceWriter> {
        self.check()?;
        let (Place::Topic(topic) | Place::Group { anchor: topic }) = &self.store.0;
        let starting = |error: Error| error.during(format!("start source {:?}", self.name));
        let handle = self.client.topic(topic).await.map_err(starting)?;
        if let Place::Topic(topic) = &self.store.0 {
            preflight::compacted(&self.client, topic).await.map_err(starting)?;
        }
        let builder = TransactionalProducer::builder(&self.client, self.transactional_id());
        let producer = builder.transaction_timeout(self.transaction_timeout).with_options(&self.options).init().await?;
        if let Place::Topic(topic) = &self.store.0 {
            let fenced = generations::fence_others(&self.client, topic, &self.name, self.task.1).await;
            fenced.map_err(|error| error.during(format!("fence the earlier tasks of source {:?}", self.name)))?;
        }
        // A lost marker would hide the last positions, or records that the positions count as written.
        let recovered = match &self.store.0 {
            Place::Topic(topic) => producer.recover_partitions(vec![(topic.clone(), 0)]).await,
            Place::Group { anchor } => {
                producer.recover_group(&self.name, &[anchor]).await.and(producer.recover_markers(&handle).await)
            }
        };
        recovered.map_err(starting)?;
        let positions = self.positions().await?;
        Ok(SourceWriter::new(self, producer, positions))
    }

    fn transactional_id(&self) -> String {
        match self.store.0 {
            Place::Topic(_) => generations::id(&self.name, self.task.0, self.task.1),
            Place::Group { .. } => self.name.clone(),
        }
    }

    fn check(&self) -> Result<()> {
        let ((task, count), timeout) = (self.task, self.transaction_timeout);
        let unusable = match self.boundary {
            _ if !(1..=32_000).contains(&self.name.len()) || self.name.contains('|') => Unusable::Name,
            _ if task >= count || count > MOST_TASKS => Unusable::Task { task, count },
            _ if count > 1 && self.store.is_group() => Unusable::SharedGroup,
            Boundary::Interval(interval) if interval >= timeout => Unusable::Interval { interval, timeout },
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidInput, unusable))
    }
}
