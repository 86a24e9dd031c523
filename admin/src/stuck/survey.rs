//! Taking the samples.
//!
//! ```text
//! leaders → coordinators → (settle) → leaders → offsets, logs, groups, proofs → coordinators → leaders
//! ```
//!
//! A transaction counts only if it has the same start offset each time, so every look at its coordinator falls within
//! its life. The slow reads come early, so that a marker can follow the last two looks closely.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use fencepost_client::seam::log::LeaderCheck;
use fencepost_client::seam::log::Proof;
use fencepost_client::seam::request::{
    Answers, BatchedRequest, DescribeProducers, FanOut, ListOffsets, Partition, Retries, named,
};
use fencepost_client::seam::{Compose, Internals, lock, side_by_side};
use fencepost_client::{Client, Error, ErrorClass, ErrorKind, Result};
use tokio::time::Instant;

use super::epoch_scan::EpochScan;
use super::guard::Standing;
use super::owners::Owners;
use super::proof;
use super::verdict::{Samples, judge};
use super::{Blocker, Diagnosis, OFFSETS_TOPIC, Scan, Verdict, evidence};
use crate::results::distinct;
use crate::{ActiveProducer, groups};

/// How many logs are read at once.
const WIDTH: usize = 8;

/// A transaction that every sample so far has shown, with the evidence that its verdict will rest on.
pub(super) struct Candidate {
    pub(super) blocker: Blocker,
    /// Whether the producer has written to the partition since the first sample.
    is_writing: bool,
    is_leader_confirmed: bool,
    pub(super) before_start: Option<EpochScan>,
    pub(super) proof: Option<Proof>,
}

struct Survey<'a> {
    fan_out: &'a FanOut<'a>,
    candidates: Vec<Candidate>,
    gaps: Vec<Error>,
    /// Whether one broker has every role and replica. Then none can have taken over from it, and a marker's time and a
    /// transaction's are from one clock.
    is_one_broker: bool,
}

/// What the leaders show, and which of them other brokers do not confirm.
struct Sample {
    producers: BTreeMap<Partition, Vec<ActiveProducer>>,
    unconfirmed: BTreeSet<Partition>,
}

/// Scans for the open transactions that `is_wanted` accepts.
pub(super) async fn run(
    fan_out: &FanOut<'_>,
    scan: &Scan,
    is_wanted: impl Fn(&ActiveProducer) -> bool,
) -> Result<Diagnosis> {
    let mut gaps = Vec::new();
    let topics = scan.topics(fan_out, &mut gaps).await?;
    let mut replicas = topics.iter().flat_map(|topic| &topic.partitions).map(|found| found.replica_nodes.len());
    let is_one_broker = fan_out.client.cluster().brokers().len() == 1 && replicas.all(|count| count == 1);
    let mut survey = Survey { fan_out, candidates: Vec::new(), gaps, is_one_broker };

    let sample = survey.confirmed_sample(scan.partitions(&topics)?).await;
    let partitions_scanned = sample.producers.len();
    let settled_at = Instant::now() + scan.settle;
    for (partition, mut producers) in sample.producers {
        producers.sort_by_key(ActiveProducer::start_offset);
        let open = producers.into_iter().filter(&is_wanted).filter_map(|producer| Candidate::new(&partition, producer));
        survey.candidates.extend(open);
    }

    if !survey.candidates.is_empty() {
        let earlier = Owners::look(fan_out, survey.producer_ids(), &Owners::default()).await;
        fan_out.client.runtime().sleep_until(settled_at.max(Instant::now() + scan.settle / 2)).await;
        let producers = survey.ask(&DescribeProducers { replica: None }, survey.partitions()).await;
        survey.follow(Sample { producers, unconfirmed: sample.unconfirmed });
        survey.measure().await;
        survey.read_logs(&earlier).await;
        survey.find_stopped_groups().await;
        survey.conclude(&earlier, &earlier);
        proof::prove(fan_out, survey.candidates.iter_mut().filter(|found| found.needs_proof()).collect()).await;

        let owners = Owners::look(fan_out, survey.producer_ids(), &earlier).await;
        let sample = survey.confirmed_sample(survey.partitions()).await;
        survey.follow(sample);
        survey.conclude(&earlier, &owners);
        survey.gaps.extend(earlier.gaps.into_iter().chain(owners.gaps));
    }
    let mut said = BTreeSet::new();
    survey.gaps.retain(|gap| said.insert(gap.to_string()));
    let blockers = survey.candidates.into_iter().map(|candidate| candidate.blocker).collect();
    Ok(Diagnosis { blockers, gaps: survey.gaps, partitions_scanned })
}

impl Survey<'_> {
    /// The answers that came. The failures become gaps.
    async fn ask<R>(&mut self, request: &R, partitions: Vec<Partition>) -> BTreeMap<Partition, R::Answer>
    where
        R: BatchedRequest<Key = Partition>,
    {
        let answers: Answers<R> = self.fan_out.ask(request, partitions).await;
        let mut found = BTreeMap::new();
        let mut failures = Vec::new();
        for (partition, answer) in answers {
            match answer {
                Ok(answer) => drop(found.insert(partition, answer)),
                Err(error) => failures.push((partition, error)),
            }
        }
        self.add_gaps(failures);
        found
    }

    /// Partitions that failed alike become one gap.
    fn add_gaps(&mut self, failures: impl IntoIterator<Item = (Partition, Error)>) {
        let mut alike = BTreeMap::new();
        for (partition, error) in failures {
            // A topic that was deleted meanwhile holds nobody back.
            if error.kind() != ErrorKind::UnknownTopic || error.code().is_some() {
                alike.entry(error.to_string()).or_insert((partition, 0, error)).1 += 1;
            }
        }
        self.gaps.extend(alike.into_values().map(|(first, count, error)| match count {
            1 => error.during(format!("scan {}", named(&first))),
            _ => error.during(format!("scan {} and {} more", named(&first), count - 1)),
        }));
    }

    /// A broker that has lost its controller still describes the partitions that it led, so others must confirm it. A
    /// partition is sampled again while they do not, since its leader may only have moved.
    async fn confirmed_sample(&mut self, mut partitions: Vec<Partition>) -> Sample {
        let client = self.fan_out.client;
        let mut producers = BTreeMap::new();
        let mut retries = None;
        loop {
            let sampled = self.ask(&DescribeProducers { replica: None }, partitions).await;
            let to_confirm = sampled.keys().filter(|_| !self.is_one_broker).collect();
            let doubts = unconfirmed_leaders(self.fan_out, to_confirm).await;
            producers.extend(sampled);
            let Some(error) = doubts.values().next().cloned() else {
                return Sample { producers, unconfirmed: BTreeSet::new() };
            };
            let retries = retries
                .get_or_insert_with(|| Retries::new(client, self.fan_out.retry_deadline(self.fan_out.deadline())));
            if retries.pause(error).await.is_err() {
                let unconfirmed = doubts.keys().cloned().collect();
                self.add_gaps(doubts);
                return Sample { producers, unconfirmed };
            }
            producers.retain(|partition, _| !doubts.contains_key(partition));
            partitions = doubts.into_keys().collect();
            // This tells the fan-out of the new leaders.
            self.fan_out.topics(&distinct(partitions.iter().map(|(topic, _)| topic.clone()))).await;
        }
    }

    fn partitions(&self) -> Vec<Partition> {
        distinct(self.candidates.iter().map(|candidate| candidate.blocker.partition.clone()))
    }

    fn producer_ids(&self) -> BTreeSet<i64> {
        self.candidates.iter().map(|candidate| candidate.blocker.producer_id()).collect()
    }

    /// Keeps the candidates that a new sample still shows.
    fn follow(&mut self, sample: Sample) {
        self.candidates.retain_mut(|candidate| {
            let blocker = &mut candidate.blocker;
            let mut producers = sample.producers.get(&blocker.partition).into_iter().flatten();
            let Some(now) = producers.find(|now| blocker.is_shown_by(now)) else { return false };
            candidate.is_writing |= *now != blocker.producer;
            candidate.is_leader_confirmed &= !sample.unconfirmed.contains(&blocker.partition);
            blocker.producer = *now;
            true
        });
    }

    /// Finds the ends of each log.
    async fn measure(&mut self) {
        let starts = self.ask(&ListOffsets::log_start(), self.partitions()).await;
        let ends = self.ask(&ListOffsets::high_watermark(), starts.keys().cloned().collect()).await;
        self.candidates.retain_mut(|Candidate { blocker, .. }| {
            let Some(Some(start)) = starts.get(&blocker.partition) else { return false };
            let Some(Some(end)) = ends.get(&blocker.partition) else { return false };
            blocker.log_start = *start;
            blocker.high_watermark = *end;
            true
        });
    }

    /// A log that cannot be read is a gap, and leaves its candidate with the verdict that needs the least evidence.
    async fn read_logs(&mut self, owners: &Owners) {
        let client = self.fan_out.client;
        // After one read has waited in vain, thousands more do not each wait as long.
        let given_up = &Mutex::new(None::<Error>);
        let reading =
            self.candidates.iter_mut().filter(|found| found.is_leader_confirmed).map(|candidate| async move {
                candidate.blocker.owner = owners.of(candidate.blocker.producer_id()).cloned();
                let earlier_failure = lock(given_up).clone();
                let error = match earlier_failure {
                    Some(error) => error,
                    // Boxed, so that only the reads under way take memory.
                    None => Box::pin(candidate.read_log(client)).await.err()?,
                };
                if error.class() == ErrorClass::Retriable {
                    lock(given_up).get_or_insert(error.clone());
                }
                Some((candidate.blocker.partition.clone(), error))
            });
        let failures = side_by_side(WIDTH, reading.collect()).await;
        self.add_gaps(failures.into_iter().flatten());
    }

    async fn find_stopped_groups(&mut self) {
        let partitions: Vec<_> = self.partitions().into_iter().filter(|(topic, _)| topic != OFFSETS_TOPIC).collect();
        let readers = groups::readers(self.fan_out, &partitions).await;
        let blockers = self.candidates.iter_mut().map(|candidate| &mut candidate.blocker);
        for blocker in blockers.filter(|blocker| blocker.topic() != OFFSETS_TOPIC) {
            let stopped = readers.iter().filter(|(_, offsets)| {
                let offset = offsets.get(blocker.topic(), blocker.partition());
                let offset = offset.filter(|offset| !offset.metadata().is_some_and(is_bookkeeping));
                offset.is_some_and(|offset| offset.next_offset() <= blocker.first_readable_offset())
            });
            blocker.groups = stopped.map(|(group, _)| group.clone()).collect();
        }
    }

    fn conclude(&mut self, earlier: &Owners, owners: &Owners) {
        for Candidate { blocker, is_writing, is_leader_confirmed, proof, .. } in &mut self.candidates {
            blocker.owner = owners.of(blocker.producer_id()).cloned();
            let began = blocker.owner().and_then(|owner| owner.started_at()).filter(|_| self.is_one_broker);
            let last_abort = blocker.markers.last().filter(|marker| !marker.is_commit);
            let aborted = last_abort.and_then(|marker| marker.written_at());
            blocker.verdict = judge(&Samples {
                last_epoch: blocker.producer_epoch(),
                first_epoch: blocker.first_epoch,
                is_writing: *is_writing,
                follows_latest_abort: aborted.zip(began).is_some_and(|(aborted, began)| aborted > began),
                proof: *proof,
                is_leader_confirmed: *is_leader_confirmed,
                owner: owners.ownership(earlier, blocker.producer_id(), &blocker.partition),
            });
        }
    }
}

impl Candidate {
    fn new(partition: &Partition, producer: ActiveProducer) -> Option<Self> {
        let blocker = Blocker {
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
        };
        Some(Self { blocker, is_writing: false, is_leader_confirmed: true, before_start: None, proof: None })
    }

    async fn read_log(&mut self, client: &Client) -> Result<()> {
        let blocker = &mut self.blocker;
        let log = evidence::open(client, &blocker.partition).await?;
        let is_listed = blocker.standing() == Standing::ListsPartition;
        blocker.first_epoch = match blocker.producer_epoch() {
            // No epoch is lower, so a healthy transaction needs no fetch.
            0 if is_listed => Some(0),
            _ => evidence::first_epoch(&log, blocker).await?,
        };
        if !is_listed {
            self.before_start = evidence::before_start(&log, blocker).await?;
            blocker.markers = self.before_start.iter().flat_map(|scan| scan.markers.clone()).collect();
        }
        if blocker.topic() == OFFSETS_TOPIC {
            blocker.groups = evidence::groups_written(&log, blocker).await?;
        }
        Ok(())
    }

    /// Records of several epochs belong to several transactions, for which no one marker can be proven right.
    fn needs_proof(&self) -> bool {
        self.blocker.verdict == Verdict::Undecided && self.blocker.first_epoch == Some(self.blocker.producer_epoch())
    }
}

/// Those of the partitions whose leader, as the fan-out last found it, other brokers do not confirm.
async fn unconfirmed_leaders(fan_out: &FanOut<'_>, partitions: Vec<&Partition>) -> BTreeMap<Partition, Error> {
    let check = LeaderCheck::new(fan_out.client, partitions.iter().map(|(topic, _)| topic.as_str()));
    let deadline = fan_out.deadline();
    let mut doubts = BTreeMap::new();
    for partition in partitions {
        let (topic, index) = partition;
        let confirming = check.confirm_partition(topic, None, *index, fan_out.leader_epoch(topic, *index));
        if let Err(error) = deadline.within(fan_out.client, confirming).await {
            doubts.insert(partition.clone(), error);
        }
    }
    doubts
}

/// Whether an offset with this metadata holds a salvage's receipt or a source's positions, and so is no reader's.
fn is_bookkeeping(metadata: &str) -> bool {
    ["fencepost-receipt ", "fencepost-positions_"].iter().any(|prefix| metadata.starts_with(prefix))
}
