//! The settings of a [`Consumer`], and finding where each of its partitions starts and stops.

mod subscribe;

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::assignment::{Assignment, Start};
use super::config::{Config, Isolation, OutOfRange};
use super::handle::ConsumerHandle;
use super::offsets::Offsets;
use super::problem::{check_offset, check_start};
use super::state::{Handover, NO_EPOCH, Partition, State};
use super::subscription::Subscription;
use super::watermarks::list_offsets;
use super::{Consumer, committed};
use crate::client::{Client, Internals};
use crate::cluster::Topic;
use crate::error::Result;
use crate::group::GroupSettings;
use crate::request::{Call, Coordinator, Deadline, LATEST, OffsetFetch, committed_offsets};
use crate::runtime::bounded;

/// The settings of a [`Consumer`], from [`Consumer::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    config: Config,
    group: Option<String>,
    membership: GroupSettings,
    auto_commit: Option<bool>,
    auto_commit_interval: Duration,
    until_end: bool,
}

/// One partition of an [`Assignment`].
struct Wanted {
    topic: Topic,
    partition: i32,
    start: Option<Start>,
    until: Option<i64>,
}

impl ConsumerBuilder {
    pub(super) fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            config: Config::default(),
            group: None,
            membership: GroupSettings::default(),
            auto_commit: None,
            auto_commit_interval: Duration::from_secs(5),
            until_end: false,
        }
    }

    /// Which records of transactions are returned. Default: only committed ones.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.config.isolation = isolation;
        self
    }

    /// The group whose offsets the consumer starts from and commits to. It joins the group only if it
    /// [subscribes](Self::subscribe).
    pub fn group(mut self, id: impl Into<String>) -> Self {
        self.group = Some(id.into());
        self
    }

    /// Whether marks are committed without being asked: periodically, before partitions are given up, and by
    /// [`close`](Consumer::close). Default: yes for a consumer that subscribes, and no for one that is assigned.
    pub fn auto_commit(mut self, commit: bool) -> Self {
        self.auto_commit = Some(commit);
        self
    }

    /// The time between automatic commits. Default: 5 s.
    pub fn auto_commit_interval(mut self, interval: Duration) -> Self {
        self.auto_commit_interval = bounded(interval).max(Duration::from_millis(1));
        self
    }

    /// The rack that the consumer runs in. A broker with a `replica.selector.class` then sends it to a replica there.
    pub fn rack(mut self, rack: impl Into<String>) -> Self {
        self.membership.rack = Some(rack.into()).filter(|rack| !rack.is_empty());
        self
    }

    /// Where a partition starts if neither its [`Assignment`] nor the group says. Default: the beginning.
    pub fn start(mut self, start: Start) -> Self {
        self.config.start = start;
        self
    }

    /// What happens when a position is not in its partition. Default: an error.
    pub fn on_out_of_range(mut self, policy: OutOfRange) -> Self {
        self.config.out_of_range = policy;
        self
    }

    /// Whether each partition stops, at the latest, after what was readable when the consumer was built. Default: no.
    ///
    /// A member of a group ends when it owns partitions and all of those have stopped, whatever the others have left.
    pub fn until_end(mut self, stop: bool) -> Self {
        self.until_end = stop;
        self
    }

    /// Whether batches are checked against their checksums. Default: yes.
    pub fn check_crcs(mut self, check: bool) -> Self {
        self.config.check_crcs = check;
        self
    }

    /// How much a broker gathers before it answers a fetch. Default: 1 byte.
    pub fn fetch_min_bytes(mut self, bytes: usize) -> Self {
        self.config.fetch_min_bytes = bytes;
        self
    }

    /// How long a broker may take to gather that much. Default: 500 ms.
    pub fn fetch_max_wait(mut self, wait: Duration) -> Self {
        self.config.fetch_max_wait = bounded(wait);
        self
    }

    /// The most that one fetch asks for, if the prefetch budget allows it. A larger batch still comes whole.
    /// Default: 50 MiB.
    pub fn fetch_max_bytes(mut self, bytes: usize) -> Self {
        self.config.fetch_max_bytes = bytes;
        self
    }

    /// The most that one fetch asks for from one partition. A larger batch still comes whole. Default: 1 MiB.
    pub fn partition_fetch_bytes(mut self, bytes: usize) -> Self {
        self.config.partition_fetch_bytes = bytes;
        self
    }

    /// The budget for what is in flight or waits for `recv`. Default: 16 MiB.
    ///
    /// Batches wait compressed. A fetch overdraws its share of the budget only to bring one batch that is larger.
    pub fn prefetch_bytes(mut self, bytes: usize) -> Self {
        self.config.prefetch_bytes = bytes;
        self
    }

    /// The most that one batch may decompress to. Default: 128 MiB.
    pub fn max_decompressed_bytes(mut self, bytes: usize) -> Self {
        self.config.max_decompressed_bytes = bytes;
        self
    }

    /// Finds where each partition starts, and begins to fetch. Where assignments overlap, the later one counts.
    ///
    /// A topic or partition that does not exist is an error of kind [`UnknownTopic`](crate::ErrorKind::UnknownTopic).
    /// While an open transaction holds the group's offset for a partition, this waits for it to end, up to the client's
    /// timeout. Cancelling leaves nothing behind.
    pub fn assign<A>(self, assignments: A) -> impl Future<Output = Result<Consumer>> + Send + use<A>
    where
        A: IntoIterator<Item: Into<Assignment>>,
    {
        self.build(assignments.into_iter().map(Into::into).collect())
    }

    async fn build(self, assignments: Vec<Assignment>) -> Result<Consumer> {
        let deadline = Deadline::of(&self.client);
        let group = self.group.as_deref().map(committed::coordinator).transpose()?;
        assignments
            .iter()
            .filter_map(|assignment| assignment.start)
            .chain([self.config.start])
            .try_for_each(check_start)?;
        assignments.iter().filter_map(|assignment| assignment.until).try_for_each(check_offset)?;

        let wanted = self.expand(&assignments).await?;
        let starts = self.starts(&wanted, group.as_ref(), deadline).await?;
        let ends = self.ends(&wanted, deadline).await?;
        let partitions = wanted.into_iter().zip(starts).enumerate().map(|(index, (wanted, (start, epoch)))| {
            let until = wanted.until.into_iter().chain(ends.get(index).copied()).min();
            tracing::debug!(topic = wanted.topic.name(), partition = wanted.partition, start, until, "assigned");
            Partition::new(wanted.topic, wanted.partition, (start, epoch), until)
        });
        Ok(self.start_consumer(group, partitions.collect(), None))
    }

    fn start_consumer(
        self,
        group: Option<Coordinator>,
        partitions: Vec<Partition>,
        subscription: Option<Subscription>,
    ) -> Consumer {
        let (mut config, settings) = (self.config, self.client.settings());
        // A reply also holds each partition's description, and must fit the client's limit with it.
        config.fetch_max_bytes = config.fetch_max_bytes.min(settings.max_reply_bytes / 2);
        let automatic = group.is_some() && self.auto_commit.unwrap_or(subscription.is_some());
        config.auto_commit = automatic.then_some(self.auto_commit_interval);
        let handover = subscription.is_some().then(|| Handover::new(Instant::now()));
        let state = State::new(config, settings, partitions, handover);
        let rack = self.membership.rack.unwrap_or_default();
        Consumer::start(ConsumerHandle::new(self.client, config, rack, group, state), subscription)
    }

    async fn expand(&self, assignments: &[Assignment]) -> Result<Vec<Wanted>> {
        // One round finds all the topics, and the partitions that known ones have gained.
        let tracked = assignments.iter().map(|assignment| self.client.cluster().track(&assignment.topic));
        let _held = tracked.collect::<Result<Vec<_>>>()?;
        self.client.refresh().await?;
        let mut wanted = BTreeMap::new();
        for &Assignment { topic: ref name, partition, start, until } in assignments {
            let topic = self.client.topic(name).await?;
            let all = 0..topic.partition_count();
            let partitions = match partition {
                None => all,
                Some(partition) if all.contains(&partition) => partition..partition + 1,
                Some(partition) => return Err(topic.no_such_partition(partition)),
            };
            for partition in partitions {
                wanted.insert((name, partition), Wanted { topic: topic.clone(), partition, start, until });
            }
        }
        Ok(wanted.into_values().collect())
    }

    /// Each partition's first offset, and the leader epoch of the record before it.
    async fn starts(
        &self,
        wanted: &[Wanted],
        group: Option<&Coordinator>,
        deadline: Deadline,
    ) -> Result<Vec<(i64, i32)>> {
        let open = wanted.iter().filter(|wanted| wanted.start.is_none());
        let open: Vec<_> = open.map(|wanted| (wanted.topic.name().to_owned(), wanted.partition)).collect();
        let fetch = OffsetFetch { partitions: Some(&open), stable: true };
        let committed = match group.filter(|_| !open.is_empty()) {
            Some(group) => committed_offsets(&mut Call::new(&self.client).until(deadline), group, &fetch).await?,
            None => Offsets::new(),
        };
        let mut starts = vec![(0, NO_EPOCH); wanted.len()];
        let (mut unknown, mut questions) = (Vec::new(), Vec::new());
        for (index, Wanted { topic, partition, start, .. }) in wanted.iter().enumerate() {
            match (start.unwrap_or(self.config.start), committed.get(topic.name(), *partition)) {
                (_, Some(offset)) if start.is_none() => {
                    starts[index] = (offset.next_offset(), offset.leader_epoch().unwrap_or(NO_EPOCH));
                }
                (Start::Offset(offset), _) => starts[index].0 = offset,
                (start, _) => {
                    unknown.push(index);
                    questions.push((topic, *partition, start.timestamp()));
                }
            }
        }
        // A time after the last record stands for the end, which is asked for first so that no record falls between.
        let timed = questions.iter().filter(|(.., at)| *at >= 0);
        let timed: Vec<_> = timed.map(|&(topic, partition, _)| (topic, partition, LATEST)).collect();
        let mut ends = list_offsets(&self.client, &timed, self.config.isolation, deadline).await?.into_iter();
        let answers = list_offsets(&self.client, &questions, self.config.isolation, deadline).await?;
        for ((index, (.., at)), offset) in unknown.into_iter().zip(questions).zip(answers) {
            let end = if at >= 0 { ends.next() } else { None };
            starts[index].0 = end.filter(|_| offset < 0).unwrap_or(offset);
        }
        Ok(starts)
    }

    /// Each partition's end, or nothing for a consumer that does not stop there.
    async fn ends(&self, wanted: &[Wanted], deadline: Deadline) -> Result<Vec<i64>> {
        let stopping = if self.until_end { wanted } else { &[] };
        let questions: Vec<_> = stopping.iter().map(|wanted| (&wanted.topic, wanted.partition, LATEST)).collect();
        list_offsets(&self.client, &questions, self.config.isolation, deadline).await
    }
}
