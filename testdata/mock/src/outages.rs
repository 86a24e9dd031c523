//! The ways in which Kafka itself fails, as calls that a test makes.

use crate::{Broker, Error};

impl Broker {
    /// Leaves a partition with no leader, in a new leader epoch, until [`move_leader`](Self::move_leader) gives it one.
    /// The nodes go on running, and the log is kept.
    ///
    /// A transaction that ends meanwhile gets no marker there: see
    /// [`skip_leaderless_markers`](crate::BrokerBuilder::skip_leaderless_markers). The internal topics can be named.
    pub fn remove_leader(&self, topic: &str, partition: i32) -> Result<(), Error> {
        Ok(self.shared.change(|cluster| cluster.remove_leader(topic, partition))?)
    }

    /// Puts a partition on these nodes. Its leader stays if it is among them. With one node, the partition has no
    /// leader while that node is stopped.
    pub fn move_replicas(&self, topic: &str, partition: i32, nodes: &[i32]) -> Result<(), Error> {
        Ok(self.shared.change(|cluster| cluster.move_replicas(topic, partition, nodes))?)
    }

    /// The partition of `__consumer_offsets` that holds a group's offsets.
    pub fn offsets_partition(&self, group: &str) -> i32 {
        self.shared.read(|cluster| cluster.shard(group))
    }
}
