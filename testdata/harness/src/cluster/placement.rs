//! Choosing which nodes hold a partition, and which coordinate a transactional id or a group.

use fencepost_protocol::messages::metadata::MetadataResponsePartition;

use super::{Cluster, ready};
use crate::{Wire, unique};

impl Cluster {
    /// A new transactional id that a node coordinates. If the node coordinates none, it is first made to.
    pub async fn transactional_id_on(&self, node: i32) -> String {
        self.key_on(node, "__transaction_state", "id").await
    }

    /// A new group name that a node coordinates. If the node coordinates none, it is first made to.
    pub async fn group_on(&self, node: i32) -> String {
        self.key_on(node, "__consumer_offsets", "group").await
    }

    /// The partition of `__consumer_offsets` that holds a group's offsets.
    pub fn offsets_partition(&self, group: &str) -> i32 {
        let configured = self.plan.settings.get("offsets.topic.num.partitions");
        partition_for(group, configured.map_or(self.plan.nodes, |count| count.parse().expect("a count is a number")))
    }

    /// Moves a partition to these nodes, with the first as its leader. It works on the internal topics too.
    ///
    /// Moving it to a single node also lowers the topic's `min.insync.replicas` to 1.
    pub async fn move_replicas(&self, topic: &str, partition: i32, nodes: &[i32]) {
        self.assert_private();
        // With a higher minimum, Kafka 4.4.0 never gives the partition its leader back after that node is killed.
        if nodes.len() == 1 {
            self.configure_topic(topic, "min.insync.replicas", 1).await;
        }
        self.admin("move-replicas", |command| {
            nodes.iter().fold(command.with(topic).with(partition).with(nodes.len()), |command, node| command.with(node))
        })
        .await;
        ready::partition(self, topic, partition, "have moved", |found| found.replica_nodes == nodes).await;
        self.lead(topic, partition, nodes[0]).await;
    }

    /// A partition's leader, leader epoch and replicas, as a node that serves has them now.
    pub async fn partition(&self, topic: &str, partition: i32) -> MetadataResponsePartition {
        let found = self.partitions(topic).await.into_iter().find(|found| found.partition_index == partition);
        found.unwrap_or_else(|| panic!("there is no partition {topic}-{partition}"))
    }

    async fn partitions(&self, topic: &str) -> Vec<MetadataResponsePartition> {
        Wire::connect(self.internal_bootstrap()).await.metadata(&[topic]).await.topics.remove(0).partitions
    }

    async fn key_on(&self, node: i32, topic: &str, prefix: &str) -> String {
        let partitions = self.partitions(topic).await;
        let led = partitions.iter().find(|found| found.leader_id == node);
        let preferred = partitions.iter().find(|found| found.replica_nodes[0] == node);
        let held = partitions.iter().find(|found| found.replica_nodes.contains(&node));
        let chosen = led.or(preferred).or(held).unwrap_or_else(|| panic!("node {node} has no replica of {topic}"));
        if chosen.leader_id != node {
            self.lead(topic, chosen.partition_index, node).await;
        }
        loop {
            let key = unique(prefix);
            if partition_for(&key, partitions.len() as i32) == chosen.partition_index {
                return key;
            }
        }
    }

    async fn lead(&self, topic: &str, partition: i32, node: i32) {
        self.move_leader(topic, partition, node).await;
        ready::partition(self, topic, partition, "have its new leader", |found| found.leader_id == node).await;
    }
}

/// Both coordinators place a key by Java's `String.hashCode`.
fn partition_for(key: &str, partitions: i32) -> i32 {
    let hash = key.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions
}
