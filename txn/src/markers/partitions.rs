//! What the leaders of data partitions show of earlier writes, from the cheapest evidence to the dearest.
//!
//! | Evidence | Needs | Shows |
//! |---|---|---|
//! | The last stable offset | Describe | Closed if it is past the records, and open if it stands at the first |
//! | DescribeProducers | Read | Either, whoever else has a transaction open |
//! | The leader epoch | Describe | Closed if there was no election since the write, since a partition then always had a leader |

use std::collections::BTreeMap;

use fencepost_client::seam::request::{
    ActiveProducer, Answers, BatchedRequest, DescribeProducers, FanOut, ListOffsets, OffsetForLeaderEpoch, Partition,
    metadata,
};
use fencepost_client::seam::{Compose, Internals, lock};
use fencepost_client::{Error, ErrorClass, ErrorKind, Result};
use fencepost_protocol::messages::metadata::{MetadataResponse, MetadataResponseTopic};
use fencepost_protocol::{ErrorCode, Uuid};

use super::{EarlierWrite, MarkerCheck, OpenRecords, Sighting};

/// One look at some partitions. Each step takes those that it can answer for out of `undecided`.
struct Look<'w> {
    undecided: BTreeMap<Partition, &'w EarlierWrite>,
    seen: BTreeMap<Partition, Result<Sighting>>,
}

impl MarkerCheck<'_> {
    pub(super) async fn look_at_partitions(
        &mut self,
        writes: BTreeMap<Partition, &EarlierWrite>,
    ) -> BTreeMap<Partition, Result<Sighting>> {
        let mut look = Look { undecided: writes, seen: BTreeMap::new() };
        if let Err(error) = self.take_steps(&mut look).await {
            look.seen.extend(look.undecided.into_keys().map(|partition| (partition, Err(error.clone()))));
        }
        look.seen
    }

    async fn take_steps(&mut self, look: &mut Look<'_>) -> Result<()> {
        let leaders = self.coordinator.fan_out(self.deadline).with_topics(self.topics);
        // A deposed leader has not seen what a predecessor wrote to its successor, and the client's own metadata may
        // still name it. A leader that has acknowledged this client's write knows at least as much as the client.
        if self.topics.is_empty() || look.undecided.values().any(|write| write.author.is_predecessor()) {
            self.ask_coordinator_for_leaders(look, &leaders).await?;
        } else {
            self.note_cached_leader_epochs(look);
        }
        let with_offsets = look.keys(|write| write.offsets.is_some());
        for (partition, stable) in look.ask(&leaders, &ListOffsets::last_stable(), with_offsets).await {
            if look.undecided[&partition].offsets.is_some_and(|(_, last)| stable > Some(last)) {
                look.settle(partition, Ok(Sighting::Closed));
            }
        }
        if look.undecided.is_empty() {
            return Ok(());
        }
        self.await_rest().await?;
        // A leader that was deposed before the marker came shows the records open for ever. So records count as open
        // only at the leader that the coordinator names.
        self.describe_producers(look, &leaders, |sighting| *sighting == Sighting::Closed).await;
        self.ask_coordinator_for_leaders(look, &leaders).await?;
        self.describe_producers(look, &leaders, |_| true).await;
        compare_with_elections(look, &leaders, &self.leader_epochs).await;
        Ok(())
    }

    /// ListOffsets names the cached leader epoch, and a leader that is at another refuses it.
    fn note_cached_leader_epochs(&mut self, look: &Look<'_>) {
        let cluster = self.coordinator.client.cluster();
        for partition in look.undecided.keys() {
            let topic = self.topics.iter().find(|topic| topic.name() == partition.0);
            if let Some((_, epoch)) = topic.and_then(|topic| cluster.leader_and_epoch(topic, partition.1)) {
                self.leader_epochs.insert(partition.clone(), epoch);
            }
        }
    }

    /// Takes the leaders from the coordinator's metadata, which is what decided whether it skipped a marker.
    async fn ask_coordinator_for_leaders(&mut self, look: &mut Look<'_>, leaders: &FanOut<'_>) -> Result<()> {
        if look.undecided.is_empty() {
            return Ok(());
        }
        let mut names: Vec<_> = look.undecided.keys().map(|(topic, _)| topic.clone()).collect();
        names.dedup();
        let mut call = self.coordinator.call(self.deadline);
        let current = metadata(&mut call, self.coordinator.route(), Some(&names)).await?;
        for (partition, write) in look.undecided.clone() {
            let topic = topic_in(&current, &partition.0);
            let is_replaced = topic.zip(write.topic_id).is_some_and(|(now, then)| is_another(now, then));
            // A topic that is gone holds nothing open, and one that is hidden cannot be written to.
            let is_beyond_reach = topic.is_some_and(|topic| {
                matches!(topic.error, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::TOPIC_AUTHORIZATION_FAILED)
            });
            match leader_in(&current, &partition.0, partition.1) {
                _ if is_replaced || is_beyond_reach => look.settle(partition, Ok(Sighting::Closed)),
                None => look.settle(partition, Err(Error::refused(ErrorCode::LEADER_NOT_AVAILABLE))),
                Some((node, epoch)) => {
                    leaders.assume_leader(partition.clone(), node, epoch);
                    self.leader_epochs.insert(partition, epoch);
                }
            }
        }
        Ok(())
    }

    /// Settles the partitions whose sighting is `believed`, and those that give an error.
    async fn describe_producers(&self, look: &mut Look<'_>, leaders: &FanOut<'_>, believed: fn(&Sighting) -> bool) {
        let mut partitions = look.keys(|_| true);
        if let Some(unreadable) = self.unreadable {
            partitions.retain(|(topic, _)| !lock(unreadable).contains(topic));
        }
        for (partition, answer) in leaders.ask_once(&DescribeProducers { replica: None }, partitions).await {
            match answer {
                Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => {
                    self.unreadable.inspect(|unreadable| _ = lock(unreadable).insert(partition.0));
                }
                answer => {
                    let write = look.undecided[&partition];
                    let sighting = answer.map(|producers| sighting(&partition, write, &producers, self.producer_id));
                    if sighting.as_ref().map_or(true, believed) {
                        look.settle(partition, sighting);
                    }
                }
            }
        }
    }
}

/// What a partition's producers say of a write.
pub(super) fn sighting(
    partition: &Partition,
    write: &EarlierWrite,
    producers: &[ActiveProducer],
    producer_id: i64,
) -> Sighting {
    let Some(producer) = producers.iter().find(|producer| producer.producer_id() == producer_id) else {
        return Sighting::Closed;
    };
    let Some(start_offset) = producer.start_offset() else { return Sighting::Closed };
    let is_a_successors = producer.producer_epoch() > write.author.last_epoch()
        && write.offsets.is_none_or(|(_, last)| start_offset > last);
    let is_a_predecessors = write.is_a_guess && producer.producer_epoch() < write.author.last_epoch();
    if is_a_successors || is_a_predecessors {
        return Sighting::Closed;
    }
    Sighting::Open(OpenRecords { partition: partition.clone(), start_offset, producer: Some(*producer) })
}

/// Decides the rest by stable offsets and leader epochs alone.
async fn compare_with_elections(look: &mut Look<'_>, leaders: &FanOut<'_>, leader_epochs: &BTreeMap<Partition, i32>) {
    // The high watermark comes first, so that a write between the two answers is not taken for an open transaction.
    let high = look.ask(leaders, &ListOffsets::high_watermark(), look.keys(|write| write.offsets.is_none())).await;
    let stable = look.ask(leaders, &ListOffsets::last_stable(), look.keys(|_| true)).await;
    // For each partition that is left, an offset that the write, if it is open, does not come before.
    let mut open_since = BTreeMap::new();
    for (partition, write) in look.undecided.clone() {
        let stable = stable[&partition].unwrap_or(0);
        let epoch = leader_epochs[&partition];
        match write.offsets {
            Some((first, _)) if stable == first => {
                let open = OpenRecords { partition: partition.clone(), start_offset: first, producer: None };
                look.settle(partition, Ok(Sighting::Open(open)));
            }
            Some((_, last)) if stable > last => look.settle(partition, Ok(Sighting::Closed)),
            None if Some(stable) >= high[&partition] => look.settle(partition, Ok(Sighting::Closed)),
            _ if write.may_follow_its_abort => look.settle(partition, Ok(Sighting::Suspected)),
            _ if epoch <= 0 || write.leader_epoch == Some(epoch) => look.settle(partition, Ok(Sighting::Closed)),
            offsets => drop(open_since.insert(partition, offsets.map_or(stable, |(first, _)| first))),
        }
    }
    let epochs = open_since.keys().map(|partition| (partition.clone(), leader_epochs[partition] - 1)).collect();
    for (partition, end) in look.ask(leaders, &OffsetForLeaderEpoch { epochs }, look.keys(|_| true)).await {
        let elected_since = end.is_some_and(|end| end.offset > open_since[&partition]);
        if elected_since || !look.undecided[&partition].author.is_predecessor() {
            look.settle(partition, Ok(if elected_since { Sighting::Suspected } else { Sighting::Closed }));
        }
    }
    // Retention raises the stable offset and the ends of old leader epochs to the log's start, which hides an election.
    // Records may still follow it: a leader does not verify a fenced writer's v1 batch while its transaction is open there.
    for (partition, start) in look.ask(leaders, &ListOffsets::log_start(), look.keys(|_| true)).await {
        let may_be_older = start.is_some_and(|start| start > 0 && start >= open_since[&partition]);
        look.settle(partition, Ok(if may_be_older { Sighting::Suspected } else { Sighting::Closed }));
    }
}

impl Look<'_> {
    fn keys(&self, wanted: impl Fn(&EarlierWrite) -> bool) -> Vec<Partition> {
        self.undecided.iter().filter(|(_, write)| wanted(write)).map(|(partition, _)| partition.clone()).collect()
    }

    fn settle(&mut self, partition: Partition, sighting: Result<Sighting>) {
        self.undecided.remove(&partition);
        self.seen.insert(partition, sighting);
    }

    /// The answers of one attempt. A partition that gets an error is settled with it.
    async fn ask<R: BatchedRequest<Key = Partition>>(
        &mut self,
        leaders: &FanOut<'_>,
        request: &R,
        partitions: Vec<Partition>,
    ) -> BTreeMap<Partition, R::Answer> {
        let replies: Answers<R> = leaders.ask_once(request, partitions).await;
        let mut answers = BTreeMap::new();
        for (partition, reply) in replies {
            match reply {
                Ok(answer) => drop(answers.insert(partition, answer)),
                // The next round asks the coordinator's metadata, which tells a deleted or hidden topic from a moved one.
                Err(error) if matches!(error.kind(), ErrorKind::UnknownTopic | ErrorKind::Denied) => {
                    self.settle(partition, Err(error.classed(ErrorClass::Retriable)));
                }
                Err(error) => self.settle(partition, Err(error)),
            }
        }
        answers
    }
}

/// A partition's leader and leader epoch in a Metadata reply, if it has a leader.
pub(crate) fn leader_in(reply: &MetadataResponse, topic: &str, partition: i32) -> Option<(i32, i32)> {
    let partitions = &topic_in(reply, topic)?.partitions;
    let found = &partitions[partitions.binary_search_by_key(&partition, |found| found.partition_index).ok()?];
    (found.leader_id >= 0).then_some((found.leader_id, found.leader_epoch))
}

pub(super) fn topic_in<'r>(reply: &'r MetadataResponse, topic: &str) -> Option<&'r MetadataResponseTopic> {
    reply.topics.iter().find(|found| found.name.as_deref() == Some(topic))
}

fn is_another(topic: &MetadataResponseTopic, id: Uuid) -> bool {
    !topic.topic_id.is_zero() && topic.topic_id != id
}
