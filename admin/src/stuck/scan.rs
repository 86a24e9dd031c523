//! Taking the samples.
//!
//! ```text
//! leaders → coordinators → (settle) → leaders → offsets, log, groups → coordinators → leaders
//! ```
//!
//! A transaction counts only if it has the same start offset each time, so every look at its coordinator falls within
//! its life. The slow reads come early, so that a marker can follow the last two looks closely.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencepost_client::seam::request::{
    Answers, BatchedRequest, DescribeProducers, FanOut, ListOffsets, Partition, named,
};
use fencepost_client::seam::{Compose, Internals, bounded, side_by_side};
use fencepost_client::{Error, ErrorKind, Result};
use fencepost_protocol::messages::metadata::MetadataResponseTopic;
use snafu::Snafu;
use tokio::time::Instant;

use super::owners::Owners;
use super::verdict::{Samples, judge};
use super::{Blocker, Diagnosis, OFFSETS_TOPIC, Verdict, log};
use crate::{ActiveProducer, Admin, groups};

/// How far apart the clocks of two brokers are taken to be at most.
const CLOCK_SKEW: Duration = Duration::from_secs(10);

/// Where [`Admin::diagnose`] looks. By default that is every partition, `__consumer_offsets` included.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Scan {
    topics: Vec<String>,
    partition: Option<i32>,
    broker: Option<i32>,
    settle: Duration,
}

#[derive(Debug, Snafu)]
enum Nothing {
    #[snafu(display("topic {topic:?} has no partition {index}; it has {count}, numbered from 0"))]
    NoPartition { topic: String, index: i32, count: usize },
    #[snafu(display("broker {node} holds none of the partitions to scan"))]
    NoReplica { node: i32 },
}

impl Default for Scan {
    fn default() -> Self {
        Self { topics: Vec::new(), partition: None, broker: None, settle: Duration::from_secs(1) }
    }
}

impl Scan {
    /// The whole cluster.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only this topic, and any others given.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.push(topic.into());
        self
    }

    /// Only the partition with this number, of each topic.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Only the partitions that have a replica on this broker. Their leaders are still the ones asked.
    pub fn broker(self, broker_id: i32) -> Self {
        Self { broker: Some(broker_id), ..self }
    }

    /// How long a transaction must stay open to be reported. Default: one second.
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle: bounded(settle), ..self }
    }
}

impl Admin {
    /// Finds every transaction that holds readers back, and says why it is open. It changes nothing.
    ///
    /// A broker that fails is tried for a sixth of the client's timeout, and then becomes a [gap](Diagnosis::gaps).
    /// Record timestamps play no part. It needs the Read ACL on the topics and Describe on the transactional ids.
    ///
    /// ```no_run
    /// # async fn run(admin: fencepost_admin::Admin) -> fencepost_client::Result<()> {
    /// # use fencepost_admin as fencepost;
    /// use fencepost::{Repair, Scan, Verdict};
    ///
    /// for blocker in admin.diagnose(Scan::new()).await?.blockers() {
    ///     if blocker.verdict() == Verdict::Hanging {
    ///         admin.repair(&Repair::abort(blocker.topic(), blocker.partition()).of(blocker)).await?;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn diagnose(&self, scan: Scan) -> Result<Diagnosis> {
        let scanned = run(&FanOut::hurried(&self.client), &scan, |_| true).await;
        scanned.map_err(|error| error.during("look for stuck transactions"))
    }
}

/// Scans for the open transactions that `is_wanted` accepts.
pub(super) async fn run(
    fan_out: &FanOut<'_>,
    scan: &Scan,
    is_wanted: impl Fn(&ActiveProducer) -> bool,
) -> Result<Diagnosis> {
    let mut survey = Survey { fan_out, blockers: Vec::new(), writing: BTreeSet::new(), gaps: Vec::new() };
    let topics = survey.topics(scan).await?;
    let sampled = survey.ask(&DescribeProducers { replica: None }, partitions(scan, &topics)?).await;
    let partitions_scanned = sampled.len();
    let settled_at = Instant::now() + scan.settle;
    for (partition, producers) in sampled {
        let open = producers.into_iter().filter(&is_wanted).filter_map(|producer| candidate(&partition, producer));
        survey.blockers.extend(open);
    }
    survey.blockers.sort_by(|a, b| (&a.partition, a.start_offset).cmp(&(&b.partition, b.start_offset)));

    if !survey.blockers.is_empty() {
        let earlier = Owners::look(fan_out, survey.producer_ids(), &Owners::default()).await;
        fan_out.client.runtime().sleep_until(settled_at.max(Instant::now() + scan.settle / 2)).await;
        survey.sample_again().await;
        survey.measure().await;
        survey.read(&earlier).await;
        let owners = Owners::look(fan_out, survey.producer_ids(), &earlier).await;
        survey.sample_again().await;

        let one_broker = fan_out.client.cluster().brokers().len() == 1;
        let mut replicas = topics.iter().flat_map(|topic| &topic.partitions).map(|found| found.replica_nodes.len());
        let skew = if one_broker && replicas.all(|count| count == 1) { Duration::ZERO } else { CLOCK_SKEW };
        survey.conclude(&earlier, &owners, skew);
        survey.gaps.extend(earlier.gaps.into_iter().chain(owners.gaps));
    }
    let mut said = BTreeSet::new();
    survey.gaps.retain(|gap| said.insert(gap.to_string()));
    Ok(Diagnosis { blockers: survey.blockers, gaps: survey.gaps, partitions_scanned })
}

struct Survey<'a> {
    fan_out: &'a FanOut<'a>,
    /// The transactions that every sample so far has shown.
    blockers: Vec<Blocker>,
    /// The partitions and producer ids that have had a write since the first sample.
    writing: BTreeSet<(Partition, i64)>,
    gaps: Vec<Error>,
}

impl Survey<'_> {
    async fn topics(&mut self, scan: &Scan) -> Result<Vec<MetadataResponseTopic>> {
        if !scan.topics.is_empty() {
            return self.fan_out.topics(&scan.topics).await.into_values().collect();
        }
        let topics = self.fan_out.all_topics().await?;
        if !topics.contains_key(OFFSETS_TOPIC) {
            // A listing is silent about a hidden topic, but one that is asked for by name is not.
            let asked = self.fan_out.topics(&[OFFSETS_TOPIC.to_owned()]).await.into_values();
            let hidden = asked.filter_map(Result::err).filter(|error| error.kind() != ErrorKind::UnknownTopic);
            self.gaps.extend(hidden.map(|error| error.during(format!("scan topic {OFFSETS_TOPIC:?}"))));
        }
        // No transaction writes to Kafka's other topics.
        let is_wanted =
            |topic: &MetadataResponseTopic| !topic.is_internal || topic.name.as_deref() == Some(OFFSETS_TOPIC);
        Ok(topics.into_values().filter(is_wanted).collect())
    }

    /// The answers that came. Partitions that failed alike become one gap.
    async fn ask<Q>(&mut self, question: &Q, partitions: Vec<Partition>) -> BTreeMap<Partition, Q::Answer>
    where
        Q: BatchedRequest<Key = Partition>,
    {
        let answers: Answers<Q> = self.fan_out.ask(question, partitions).await;
        let (mut found, mut failures) = (BTreeMap::new(), BTreeMap::new());
        for (partition, answer) in answers {
            match answer {
                Ok(answer) => drop(found.insert(partition, answer)),
                // It was deleted meanwhile, and holds nobody back.
                Err(error) if error.kind() == ErrorKind::UnknownTopic && error.code().is_none() => {}
                Err(error) => failures.entry(error.to_string()).or_insert((partition, 0, error)).1 += 1,
            }
        }
        self.gaps.extend(failures.into_values().map(|(first, count, error)| match count {
            1 => error.during(format!("scan {}", named(&first))),
            _ => error.during(format!("scan {} and {} more", named(&first), count - 1)),
        }));
        found
    }

    fn partitions(&self) -> Vec<Partition> {
        crate::results::distinct(self.blockers.iter().map(|blocker| blocker.partition.clone()))
    }

    fn producer_ids(&self) -> BTreeSet<i64> {
        self.blockers.iter().map(Blocker::producer_id).collect()
    }

    async fn sample_again(&mut self) {
        let sampled = self.ask(&DescribeProducers { replica: None }, self.partitions()).await;
        self.blockers.retain_mut(|blocker| {
            let is_same = |now: &&ActiveProducer| {
                now.producer_id() == blocker.producer_id() && now.start_offset() == Some(blocker.start_offset)
            };
            let Some(now) = sampled.get(&blocker.partition).into_iter().flatten().find(is_same) else { return false };
            if (now.producer_epoch(), now.last_sequence())
                != (blocker.producer_epoch(), blocker.producer.last_sequence())
            {
                self.writing.insert((blocker.partition.clone(), blocker.producer_id()));
            }
            blocker.producer = *now;
            true
        });
    }

    /// Finds the ends of each log. Any replica describes producers, but only a leader answers this, so it also shows
    /// that the samples are a leader's.
    async fn measure(&mut self) {
        let starts = self.ask(&ListOffsets::log_start(), self.partitions()).await;
        let ends = self.ask(&ListOffsets::high_watermark(), starts.keys().cloned().collect()).await;
        self.blockers.retain_mut(|blocker| {
            let bounds = (starts.get(&blocker.partition), ends.get(&blocker.partition));
            let (Some(Some(start)), Some(Some(end))) = bounds else { return false };
            (blocker.log_start, blocker.high_watermark) = (*start, *end);
            true
        });
    }

    async fn read(&mut self, owners: &Owners) {
        let fan_out = self.fan_out;
        log::first_epochs(fan_out, &mut self.blockers).await;
        let partitions: Vec<_> = self.partitions().into_iter().filter(|(topic, _)| topic != OFFSETS_TOPIC).collect();
        let readers = &groups::readers(fan_out, &partitions).await;
        let reading = self.blockers.iter_mut().map(|blocker| async move {
            if !owners.lists(blocker.producer_id(), &blocker.partition) {
                blocker.markers = log::markers_before(fan_out, blocker).await;
            }
            if blocker.topic() == OFFSETS_TOPIC {
                blocker.groups = log::groups_written(fan_out, blocker).await;
                return;
            }
            let stopped = readers.iter().filter(|(_, offsets)| {
                let offset = offsets.get(blocker.topic(), blocker.partition());
                let offset = offset.filter(|offset| !offset.metadata().is_some_and(is_bookkeeping));
                offset.is_some_and(|offset| offset.next_offset() <= blocker.first_readable_offset())
            });
            blocker.groups = stopped.map(|(group, _)| group.clone()).collect();
        });
        side_by_side(8, reading.collect()).await;
    }

    fn conclude(&mut self, earlier: &Owners, owners: &Owners, skew: Duration) {
        for blocker in &mut self.blockers {
            let producer_id = blocker.producer_id();
            blocker.owner = owners.of(producer_id).cloned();
            let began = blocker.owner().and_then(|owner| owner.started_at()?.checked_add(skew));
            let abort =
                blocker.markers.last().filter(|marker| !marker.is_commit).and_then(|marker| marker.written_at());
            blocker.verdict = judge(&Samples {
                last_epoch: blocker.producer_epoch(),
                first_epoch: blocker.first_epoch,
                is_writing: self.writing.contains(&(blocker.partition.clone(), producer_id)),
                follows_latest_abort: abort.zip(began).is_some_and(|(abort, began)| abort > began),
                owner: owners.ownership(earlier, producer_id, &blocker.partition),
            });
        }
    }
}

fn partitions(scan: &Scan, topics: &[MetadataResponseTopic]) -> Result<Vec<Partition>> {
    let mut chosen = Vec::new();
    for found in topics {
        let (topic, count) = (found.name.clone().unwrap_or_default(), found.partitions.len());
        let is_missing = |index: &i32| !scan.topics.is_empty() && !usize::try_from(*index).is_ok_and(|at| at < count);
        if let Some(index) = scan.partition.filter(is_missing) {
            return Err(Error::new(ErrorKind::UnknownTopic, Nothing::NoPartition { topic, index, count }));
        }
        let wanted = found.partitions.iter().filter(|partition| {
            scan.partition.is_none_or(|index| index == partition.partition_index)
                && scan.broker.is_none_or(|node| partition.replica_nodes.contains(&node))
        });
        chosen.extend(wanted.map(|partition| (topic.clone(), partition.partition_index)));
    }
    match scan.broker {
        Some(node) if chosen.is_empty() => Err(Error::new(ErrorKind::InvalidInput, Nothing::NoReplica { node })),
        _ => Ok(chosen),
    }
}

/// Whether an offset with this metadata holds a salvage's receipt or a source's positions, and so is no reader's.
fn is_bookkeeping(metadata: &str) -> bool {
    ["fencepost-receipt ", "fencepost-positions_"].iter().any(|prefix| metadata.starts_with(prefix))
}

fn candidate(partition: &Partition, producer: ActiveProducer) -> Option<Blocker> {
    Some(Blocker {
        verdict: Verdict::Unknown,
        partition: partition.clone(),
        start_offset: producer.start_offset()?,
        producer,
        owner: None,
        log_start: 0,
        high_watermark: 0,
        first_epoch: None,
        markers: Vec::new(),
        groups: Vec::new(),
    })
}
