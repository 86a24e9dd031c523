//! A topic's handle, and what is known of its partitions.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_protocol::messages::metadata::{MetadataResponsePartition, MetadataResponseTopic};
use fencepost_protocol::{ErrorCode, Uuid};
use snafu::Snafu;
use tokio::time::Instant;

use super::MISSING_GRACE;
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::runtime::lock;

/// A topic of one [`Client`](crate::Client), from [`Client::topic`](crate::Client::topic).
///
/// The client keeps its partitions and their leaders up to date for as long as a handle exists. Cloning is cheap.
#[derive(Clone)]
pub struct Topic(Arc<Shared>);

struct Shared {
    name: Arc<str>,
    /// Tells one client's topics from another's.
    owner: u64,
    /// Small, and unique among the owner's live topics, so that a producer finds its buffers without a lookup.
    index: usize,
    /// How long brokers may go on calling it missing before they are believed.
    grace: Duration,
    /// Whether those who hold it only look at it, so that it is not created even under `auto_create_topics`.
    lookup_only: AtomicBool,
    partition_count: AtomicI32,
    layout: Mutex<Layout>,
}

/// A partition's leader, as of one metadata reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    /// The broker's id.
    pub(crate) node: i32,
    /// The leader epoch, or -1.
    pub(crate) epoch: i32,
    /// The topic's id, or zero where the cluster has none.
    pub(crate) topic_id: Uuid,
}

#[derive(Debug, Snafu)]
enum Absent {
    #[snafu(display("topic {topic:?} does not exist"))]
    Topic { topic: Arc<str> },
    #[snafu(display("topic {topic:?} has no partition {partition}: it has {count}, numbered from 0"))]
    Partition { topic: Arc<str>, partition: i32, count: usize },
    #[snafu(display("partition {partition} of topic {topic:?} has no leader"))]
    Leader { topic: Arc<str>, partition: i32 },
}

#[derive(Debug, Default)]
struct Layout {
    id: Uuid,
    /// Node and epoch, by partition.
    leaders: Vec<(i32, i32)>,
    trouble: Option<Trouble>,
}

/// The topic's error in an unbroken run of replies, and the times of the first and the last.
#[derive(Clone, Copy, Debug)]
struct Trouble {
    code: ErrorCode,
    first: Instant,
    last: Instant,
}

impl Topic {
    pub(super) fn new(name: Arc<str>, owner: u64, index: usize, grace: Duration) -> Self {
        let (partition_count, layout) = (AtomicI32::new(0), Mutex::default());
        Self(Arc::new(Shared {
            name,
            owner,
            index,
            grace,
            lookup_only: AtomicBool::new(false),
            partition_count,
            layout,
        }))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How many partitions it had when the client last looked.
    #[inline]
    pub fn partition_count(&self) -> i32 {
        self.0.partition_count.load(Ordering::Relaxed)
    }

    /// Its id, which tells it from an earlier topic of the same name, if the cluster gives one.
    pub fn id(&self) -> Option<Uuid> {
        Some(lock(&self.0.layout).id).filter(|id| !id.is_zero())
    }

    pub(crate) fn shared_name(&self) -> &Arc<str> {
        &self.0.name
    }

    #[inline]
    pub(crate) fn owner(&self) -> u64 {
        self.0.owner
    }

    #[inline]
    pub(crate) fn index(&self) -> usize {
        self.0.index
    }

    pub(super) fn is_held_elsewhere(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(super) fn set_lookup_only(&self, lookup_only: bool) {
        self.0.lookup_only.store(lookup_only, Ordering::Relaxed);
    }

    /// Whether somebody wants it created under `auto_create_topics`. One that has existed and that nobody holds any
    /// more stays deleted. Ask only the view's own handle.
    pub(super) fn may_be_created(&self) -> bool {
        let is_wanted = self.is_held_elsewhere() || self.partition_count() == 0;
        is_wanted && !self.0.lookup_only.load(Ordering::Relaxed)
    }

    fn grace(&self) -> Duration {
        if self.0.lookup_only.load(Ordering::Relaxed) { MISSING_GRACE } else { self.0.grace }
    }

    /// Whether the last reply described it. The error is `Retriable` while another look may still find it.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_layout(&lock(&self.0.layout))
    }

    /// Who leads a partition. The error is `Retriable` while another look may still find a leader.
    pub(crate) fn leader(&self, partition: i32) -> Result<Leader> {
        let layout = lock(&self.0.layout);
        self.check_layout(&layout)?;
        match usize::try_from(partition).ok().and_then(|index| layout.leaders.get(index)) {
            Some(&(node, epoch)) if node >= 0 => Ok(Leader { node, epoch, topic_id: layout.id }),
            Some(_) => Err(self.leaderless(partition)),
            None => Err(self.no_such_partition(partition)),
        }
    }

    pub(crate) fn leaderless(&self, partition: i32) -> Error {
        let absent = Absent::Leader { topic: self.0.name.clone(), partition };
        Error::new(ErrorKind::Broker, absent).classed(ErrorClass::Retriable)
    }

    pub(crate) fn no_such_partition(&self, partition: i32) -> Error {
        let count = self.partition_count() as usize;
        Error::new(ErrorKind::UnknownTopic, Absent::Partition { topic: self.0.name.clone(), partition, count })
    }

    fn check_layout(&self, layout: &Layout) -> Result<()> {
        let missing = || Error::new(ErrorKind::UnknownTopic, Absent::Topic { topic: self.0.name.clone() });
        match layout.trouble {
            None if layout.leaders.is_empty() => Err(missing().classed(ErrorClass::Retriable)),
            None => Ok(()),
            Some(Trouble { code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, first, last }) => {
                Err(if last - first < self.grace() { missing().classed(ErrorClass::Retriable) } else { missing() })
            }
            Some(Trouble { code, .. }) => Err(Error::refused(code).during(format!("look up topic {:?}", self.0.name))),
        }
    }

    /// Makes the error of a missing topic `Retriable` until the grace has run from `since`, for a caller who may have
    /// created it just before then. Each caller has its own grace, so that a stream of them cannot put off the answer.
    pub(crate) fn doubt(&self, error: Error, since: Instant) -> Error {
        match lock(&self.0.layout).trouble {
            Some(Trouble { code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, last, .. }) if last < since + self.grace() => {
                error.classed(ErrorClass::Retriable)
            }
            _ => error,
        }
    }

    /// Whether the reply is about this very topic, and gives a partition a lower leader epoch than is known.
    pub(super) fn is_ahead_of(&self, reply: &MetadataResponseTopic) -> bool {
        let layout = lock(&self.0.layout);
        let is_lower = |partition: &MetadataResponsePartition| {
            let known = usize::try_from(partition.partition_index).ok().and_then(|index| layout.leaders.get(index));
            known.is_some_and(|(_, epoch)| (0..*epoch).contains(&partition.leader_epoch))
        };
        !layout.id.is_zero() && layout.id == reply.topic_id && reply.partitions.iter().any(is_lower)
    }

    pub(super) fn update(&self, reply: &MetadataResponseTopic, now: Instant) {
        let mut layout = lock(&self.0.layout);
        layout.update(reply, now);
        if !layout.leaders.is_empty() {
            self.0.partition_count.store(layout.leaders.len() as i32, Ordering::Relaxed);
        }
    }
}

impl Layout {
    fn update(&mut self, reply: &MetadataResponseTopic, now: Instant) {
        if !reply.error.is_ok() {
            let first = self.trouble.filter(|trouble| trouble.code == reply.error).map_or(now, |trouble| trouble.first);
            self.trouble = Some(Trouble { code: reply.error, first, last: now });
            if reply.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
                // Where topics have no ids, this is the only sign that epochs will start again.
                self.leaders.clear();
            }
            return;
        }
        self.trouble = None;
        if !reply.topic_id.is_zero() && reply.topic_id != self.id {
            self.id = reply.topic_id;
            self.leaders.clear();
        }
        // A topic never loses partitions, so a shorter list comes from a broker that is behind.
        self.leaders.resize(self.leaders.len().max(reply.partitions.len()), (-1, -1));
        for partition in &reply.partitions {
            let known = usize::try_from(partition.partition_index).ok().and_then(|index| self.leaders.get_mut(index));
            // Without an id, a lower epoch may as well be a topic that was created anew between two looks.
            let newer = |epoch: i32| self.id.is_zero() || partition.leader_epoch < 0 || partition.leader_epoch >= epoch;
            if let Some(known) = known.filter(|(_, epoch)| newer(*epoch)) {
                *known = (partition.leader_id, partition.leader_epoch);
            }
        }
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topic").field("name", &self.name()).field("partitions", &self.partition_count()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(id: u8, node: i32, epoch: i32) -> MetadataResponseTopic {
        let partition = MetadataResponsePartition::default().leader_id(node).leader_epoch(epoch);
        MetadataResponseTopic::default().topic_id(Uuid::from_bytes([id; 16])).partitions(vec![partition])
    }

    #[test]
    fn an_older_leader_epoch_is_ignored_unless_the_topic_is_new() {
        let (topic, now) = (Topic::new("t".into(), 0, 0, MISSING_GRACE), Instant::now());
        topic.update(&reply(1, 10, 5), now);
        topic.update(&reply(1, 11, 4), now);
        assert_eq!(topic.leader(0).unwrap().node, 10);
        topic.update(&reply(2, 12, 0), now);
        assert_eq!(topic.leader(0).unwrap().node, 12);
    }

    #[test]
    fn a_topic_is_missing_only_when_replies_say_so_for_a_while() {
        let (topic, now) = (Topic::new("t".into(), 0, 0, MISSING_GRACE), Instant::now());
        let missing = MetadataResponseTopic::default().error(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        topic.update(&missing, now);
        assert_eq!(topic.check().unwrap_err().class(), ErrorClass::Retriable);
        topic.update(&missing, now + MISSING_GRACE);
        let error = topic.check().unwrap_err();
        assert_eq!(topic.doubt(error.clone(), now + MISSING_GRACE / 2).class(), ErrorClass::Retriable);
        assert_eq!(topic.doubt(error, now).class(), ErrorClass::Fatal);
    }
}
