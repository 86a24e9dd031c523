//! Which broker leads each of many partitions, or coordinates each of many ids.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_protocol::messages::metadata::MetadataResponseTopic;
use snafu::Snafu;

use super::find_coordinator::{Locations, find_coordinators};
use super::metadata::existing;
use super::{Deadline, FanOut, KeyType, Partition, Route, left_out, metadata};
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::runtime::lock;

/// The broker that one key of a [`BatchedRequest`](super::BatchedRequest) is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// The broker with this id.
    Broker(i32),
    /// The leader of a topic's partition.
    Leader(String, i32),
    /// The coordinator of a group or a transactional id.
    Coordinator(KeyType, String),
}

/// Where a target was found.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) node: i32,
    /// A partition's leader epoch, or -1.
    pub(super) leader_epoch: i32,
}

impl Entry {
    pub(super) fn broker(node: i32) -> Self {
        Self { node, leader_epoch: -1 }
    }
}

#[derive(Debug, Snafu)]
enum NoBroker {
    #[snafu(display("the topic has no such partition; it has {count}, numbered from 0"))]
    NoPartition { count: usize },
    #[snafu(display("there is no leader; the replicas are on brokers {replicas:?}"))]
    NoLeader { replicas: Vec<i32> },
    #[snafu(display("a group or transactional id has 1 to 32,767 bytes"))]
    BadId,
}

impl FanOut<'_> {
    /// The id of each target's broker, after one attempt to find those that are not known yet.
    pub async fn locate(&self, targets: &[Target], deadline: Deadline) -> Vec<Result<i32>> {
        let mut topics = BTreeSet::new();
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        for target in targets.iter().filter(|target| !lock(&self.directory).contains_key(target)) {
            match target {
                Target::Leader(topic, _) if !self.handles.contains_key(topic) => drop(topics.insert(topic.clone())),
                Target::Coordinator(key_type, key) if is_id(key) => {
                    keys.entry(*key_type).or_default().push(key.clone());
                }
                _ => {}
            }
        }
        let topics = self.topics_until(&Vec::from_iter(topics), deadline).await;
        let mut coordinators = BTreeMap::new();
        for (key_type, keys) in keys {
            coordinators.insert(key_type, self.coordinators(key_type, &keys, deadline).await);
        }

        let find = |target: &Target| match target {
            Target::Broker(node) => Ok(Entry::broker(*node)),
            Target::Leader(topic, partition) => match self.handles.get(topic) {
                Some(handle) => {
                    handle.leader(*partition).map(|leader| Entry { node: leader.node, leader_epoch: leader.epoch })
                }
                None => leader(topics.get(topic).ok_or_else(moved)?.as_ref().map_err(Error::clone)?, *partition),
            },
            Target::Coordinator(_, key) if !is_id(key) => Err(Error::new(ErrorKind::InvalidInput, NoBroker::BadId)),
            Target::Coordinator(key_type, key) => {
                let found = coordinators.get(key_type).ok_or_else(moved)?.as_ref().map_err(Error::clone)?;
                let location = found.get(key).ok_or_else(moved)?.as_ref().map_err(Error::clone)?;
                Ok(Entry::broker(location.node))
            }
        };
        let mut directory = lock(&self.directory);
        let mut nodes = Vec::with_capacity(targets.len());
        for target in targets {
            let entry = match directory.get(target) {
                Some(entry) => Ok(*entry),
                None => find(target).inspect(|entry| _ = directory.insert(target.clone(), *entry)),
            };
            nodes.push(entry.map(|entry| entry.node));
        }
        nodes
    }

    /// Takes this broker for a partition's leader, at this leader epoch, until a request there fails.
    pub fn assume_leader(&self, (topic, index): Partition, node: i32, leader_epoch: i32) {
        lock(&self.directory).insert(Target::Leader(topic, index), Entry { node, leader_epoch });
    }

    /// Each of these topics, with its partitions in order, from a new Metadata request. Asking creates none.
    pub async fn topics(&self, names: &[String]) -> BTreeMap<String, Result<MetadataResponseTopic>> {
        self.topics_until(names, self.deadline()).await
    }

    /// Every topic that ACLs do not hide.
    pub async fn all_topics(&self) -> Result<BTreeMap<String, MetadataResponseTopic>> {
        self.metadata(None, self.deadline()).await
    }

    async fn topics_until(
        &self,
        names: &[String],
        deadline: Deadline,
    ) -> BTreeMap<String, Result<MetadataResponseTopic>> {
        if names.is_empty() {
            return BTreeMap::new();
        }
        let mut found = self.metadata(Some(names), deadline).await;
        let mut topic =
            |name: &String| existing(found.as_mut().map_err(|error| error.clone())?.remove(name).ok_or_else(left_out)?);
        BTreeSet::from_iter(names).into_iter().map(|name| (name.clone(), topic(name))).collect()
    }

    async fn metadata(
        &self,
        names: Option<&[String]>,
        deadline: Deadline,
    ) -> Result<BTreeMap<String, MetadataResponseTopic>> {
        let response = metadata(&mut self.call(deadline), Route::Any, names).await?;
        let mut topics = BTreeMap::new();
        for topic in response.topics {
            let name = topic.name.clone().unwrap_or_default();
            for partition in topic.partitions.iter().filter(|partition| partition.leader_id >= 0) {
                self.assume_leader(
                    (name.clone(), partition.partition_index),
                    partition.leader_id,
                    partition.leader_epoch,
                );
            }
            topics.insert(name, topic);
        }
        Ok(topics)
    }

    async fn coordinators(&self, key_type: KeyType, keys: &[String], deadline: Deadline) -> Result<Locations> {
        let mut call = self.call(deadline);
        loop {
            let connection = call.connection(Route::Any).await?;
            match find_coordinators(&call, &connection, key_type, keys).await {
                Ok(found) => return Ok(found),
                Err(error) => call.pause(Route::Any, error).await?,
            }
        }
    }
}

fn is_id(key: &str) -> bool {
    (1..=32_767).contains(&key.len())
}

/// The error for a target that was not looked up, because a concurrent request dropped its entry in the meantime.
fn moved() -> Error {
    left_out().classed(ErrorClass::Retriable)
}

fn leader(topic: &MetadataResponseTopic, index: i32) -> Result<Entry> {
    let Ok(position) = topic.partitions.binary_search_by_key(&index, |partition| partition.partition_index) else {
        return Err(Error::new(ErrorKind::UnknownTopic, NoBroker::NoPartition { count: topic.partitions.len() }));
    };
    let partition = &topic.partitions[position];
    if partition.leader_id < 0 {
        let cause = NoBroker::NoLeader { replicas: partition.replica_nodes.clone() };
        return Err(Error::new(ErrorKind::Broker, cause).classed(ErrorClass::Retriable));
    }
    Ok(Entry { node: partition.leader_id, leader_epoch: partition.leader_epoch })
}
