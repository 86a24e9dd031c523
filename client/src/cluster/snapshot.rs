//! One broker's account of the cluster, and which of two accounts is the newer.
//!
//! A broker that has lost its controller is deposed: the others fence it and take over its partitions, but it is never
//! told, and goes on answering from its old metadata with no error. Only another broker's account shows that.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use fencepost_protocol::Uuid;
use fencepost_protocol::messages::metadata::MetadataResponse;

use crate::network::Address;

#[derive(Debug)]
pub(super) struct Snapshot {
    /// The broker that gave it.
    pub(super) source: Address,
    /// How far that broker had read the cluster's metadata log, just before it answered.
    ///
    /// A KRaft broker gives this as the `FinalizedFeaturesEpoch` of ApiVersions. It rises twice a second even in an
    /// idle cluster. Other brokers give a number that hardly ever changes, or none.
    pub(super) metadata_offset: Option<i64>,
    pub(super) brokers: BTreeMap<i32, Address>,
    pub(super) reply: MetadataResponse,
}

/// The leader epoch of each partition, by topic name, topic id and partition.
type LeaderEpochs<'a> = BTreeMap<(Option<&'a str>, Uuid, i32), i32>;

impl Snapshot {
    pub(super) fn new(source: Address, metadata_offset: Option<i64>, reply: MetadataResponse) -> Self {
        let brokers = reply
            .brokers
            .iter()
            .filter_map(|broker| Some((broker.node_id, Address::advertised(&broker.host, broker.port)?)))
            .collect();
        Self { source, metadata_offset, brokers, reply }
    }

    pub(super) fn lists(&self, address: &Address) -> bool {
        self.brokers.values().any(|listed| listed == address)
    }

    /// Whether it differs from `other`, which answers the same request, and is evidently the newer.
    pub(super) fn supersedes(&self, other: &Self) -> bool {
        let ours = self.leader_epochs();
        let theirs = other.leader_epochs();
        if self.brokers == other.brokers && ours == theirs {
            return false;
        }
        let by_offset = self.metadata_offset.zip(other.metadata_offset).map(|(ours, theirs)| ours.cmp(&theirs));
        match by_offset.filter(|order| order.is_ne()).or_else(|| compare_epochs(&ours, &theirs)) {
            Some(order) => order.is_gt(),
            // A deposed broker still lists itself and the others, while they no longer list it.
            None => other.lists(&other.source) && other.lists(&self.source) && !self.lists(&other.source),
        }
    }

    fn leader_epochs(&self) -> LeaderEpochs<'_> {
        let mut epochs = LeaderEpochs::new();
        for topic in &self.reply.topics {
            for partition in &topic.partitions {
                let key = (topic.name.as_deref(), topic.topic_id, partition.partition_index);
                epochs.insert(key, partition.leader_epoch);
            }
        }
        epochs
    }
}

/// The order of the first leader epochs that differ. Without a topic id, they may be those of two different topics.
fn compare_epochs(ours: &LeaderEpochs<'_>, theirs: &LeaderEpochs<'_>) -> Option<Ordering> {
    ours.iter()
        .filter(|((_, topic_id, _), epoch)| !topic_id.is_zero() && **epoch >= 0)
        .filter_map(|(key, epoch)| Some(epoch.cmp(theirs.get(key).filter(|epoch| **epoch >= 0)?)))
        .find(|order| order.is_ne())
}
