//! Which broker leads each of many partitions, or coordinates each of many ids.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_client::seam::{Call, Compose, Route, lock, side_by_side};
use fencepost_client::{Error, ErrorClass, ErrorKind, Result};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::find_coordinator::FindCoordinatorRequest;
use fencepost_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponseTopic};
use snafu::Snafu;
use tokio::time::Instant;

use super::{BATCH, Errand, left_out};

/// The first version of FindCoordinator that takes many keys.
const MANY_KEYS: i16 = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Broker(i32),
    Leader(String, i32),
    Coordinator(Kind, String),
}

/// FindCoordinator's key types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Group = 0,
    Transaction = 1,
}

#[derive(Debug, Snafu)]
enum Nowhere {
    #[snafu(display("topic {topic:?} does not exist"))]
    NoTopic { topic: String },
    #[snafu(display("the topic has no such partition; it has {count}, numbered from 0"))]
    NoPartition { count: usize },
    #[snafu(display("there is no leader; the replicas are on brokers {replicas:?}"))]
    NoLeader { replicas: Vec<i32> },
    #[snafu(display("a group or transactional id has 1 to 32,767 bytes"))]
    BadId,
}

impl Errand<'_> {
    /// The broker of each place, after one attempt to find those that are not known yet.
    pub(crate) async fn locate(&self, places: &[Place], deadline: Instant) -> Vec<Result<i32>> {
        let (mut topics, mut keys) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
        for place in places.iter().filter(|place| !lock(&self.directory).contains_key(place)) {
            match place {
                Place::Leader(topic, _) => drop(topics.insert(topic.clone())),
                Place::Coordinator(kind, key) if is_id(key) => keys.entry(*kind).or_default().push(key.clone()),
                _ => {}
            }
        }
        let topics = self.topics(&Vec::from_iter(topics), deadline).await;
        let mut coordinators = BTreeMap::new();
        for (kind, keys) in keys {
            coordinators.insert(kind, self.coordinators(kind, &keys, deadline).await);
        }

        let find = |place: &Place| match place {
            Place::Broker(node) => Ok(*node),
            Place::Leader(topic, partition) => {
                leader(topics.get(topic).ok_or_else(left_out)?.as_ref().map_err(Error::clone)?, *partition)
            }
            Place::Coordinator(_, key) if !is_id(key) => Err(Error::new(ErrorKind::InvalidInput, Nowhere::BadId)),
            Place::Coordinator(kind, key) => {
                let found = coordinators.get(kind).ok_or_else(left_out)?.as_ref().map_err(Error::clone)?;
                found.get(key).ok_or_else(left_out)?.clone()
            }
        };
        let mut directory = lock(&self.directory);
        let mut node = |place| match directory.get(place) {
            Some(node) => Ok(*node),
            None => find(place).inspect(|node| _ = directory.insert(place.clone(), *node)),
        };
        places.iter().map(&mut node).collect()
    }

    /// Each of these topics, with its partitions in order. Asking creates none.
    pub(crate) async fn topics(
        &self,
        names: &[String],
        deadline: Instant,
    ) -> BTreeMap<String, Result<MetadataResponseTopic>> {
        if names.is_empty() {
            return BTreeMap::new();
        }
        let wanted = names.iter().map(|name| MetadataRequestTopic::default().name(Some(name.clone()))).collect();
        let mut found = self.metadata(Some(wanted), deadline).await;
        let mut topic = |name: &String| {
            let topic = found.as_mut().map_err(|error| error.clone())?.remove(name).ok_or_else(left_out)?;
            match topic.error {
                ErrorCode::NONE => Ok(topic),
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => {
                    Err(Error::new(ErrorKind::UnknownTopic, Nowhere::NoTopic { topic: name.clone() }))
                }
                code => Err(Error::refused(code)),
            }
        };
        names.iter().map(|name| (name.clone(), topic(name))).collect()
    }

    /// Every topic that ACLs do not hide.
    pub(crate) async fn all_topics(&self) -> Result<BTreeMap<String, MetadataResponseTopic>> {
        self.metadata(None, Call::new(self.client).deadline()).await
    }

    async fn metadata(
        &self,
        wanted: Option<Vec<MetadataRequestTopic>>,
        deadline: Instant,
    ) -> Result<BTreeMap<String, MetadataResponseTopic>> {
        let request = MetadataRequest::default().topics(wanted).allow_auto_topic_creation(false);
        // An older version would create the topics.
        let mut call = Call::new(self.client).until(deadline).versions(4..=i16::MAX);
        let response = call.ask(Route::Any, &request, |response| response.error).await?;
        let (mut directory, mut topics) = (lock(&self.directory), BTreeMap::new());
        for mut topic in response.topics {
            let name = topic.name.clone().unwrap_or_default();
            topic.partitions.sort_by_key(|partition| partition.partition_index);
            for partition in topic.partitions.iter().filter(|partition| partition.leader_id >= 0) {
                directory.insert(Place::Leader(name.clone(), partition.partition_index), partition.leader_id);
            }
            topics.insert(name, topic);
        }
        Ok(topics)
    }

    async fn coordinators(
        &self,
        kind: Kind,
        keys: &[String],
        deadline: Instant,
    ) -> Result<BTreeMap<String, Result<i32>>> {
        let call = || Call::new(self.client).until(deadline);
        let version = call().connection(Route::Any).await?.version::<FindCoordinatorRequest>(1..=i16::MAX)?;
        let (size, lowest) = if version >= MANY_KEYS { (BATCH, MANY_KEYS) } else { (1, 1) };
        let asking = keys.chunks(size).map(|keys| async move {
            let request = FindCoordinatorRequest::default().key_type(kind as i8).key(&keys[0]);
            let request = request.coordinator_keys(keys.to_vec());
            let response = call().versions(lowest..=i16::MAX).send(Route::Any, &request).await?;
            let node = |code: ErrorCode, node| super::unless_refused(code, node);
            if response.coordinators.is_empty() && size == 1 {
                return Ok(vec![(keys[0].clone(), node(response.error, response.node_id))]);
            }
            Ok(response.coordinators.into_iter().map(|found| (found.key, node(found.error, found.node_id))).collect())
        });
        let found: Result<Vec<Vec<_>>> = side_by_side(16, asking.collect()).await.into_iter().collect();
        Ok(found?.into_iter().flatten().collect())
    }
}

fn is_id(key: &str) -> bool {
    (1..=32_767).contains(&key.len())
}

fn leader(topic: &MetadataResponseTopic, index: i32) -> Result<i32> {
    let Ok(position) = topic.partitions.binary_search_by_key(&index, |partition| partition.partition_index) else {
        return Err(Error::new(ErrorKind::UnknownTopic, Nowhere::NoPartition { count: topic.partitions.len() }));
    };
    let partition = &topic.partitions[position];
    if partition.leader_id < 0 {
        let cause = Nowhere::NoLeader { replicas: partition.replica_nodes.clone() };
        return Err(Error::new(ErrorKind::Broker, cause).classed(ErrorClass::Retriable));
    }
    Ok(partition.leader_id)
}
