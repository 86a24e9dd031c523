//! The ways in which Kafka itself fails, as calls that a test makes.

use crate::cluster::{Coordinated, Traffic};
use crate::error::{Cause, within};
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

    /// Cuts a running node off from its controller. The others drop it and take over its partitions, as after
    /// [`stop_node`](Self::stop_node), but it keeps its connections and answers from what it last knew.
    ///
    /// A write there times out, unless the node holds the partition's only replica. [`start_node`](Self::start_node) lets
    /// it rejoin.
    pub fn depose_node(&self, node: i32) -> Result<(), Error> {
        Ok(self.shared.change(|cluster| cluster.depose_node(node))?)
    }

    /// Makes a running node the leader of a partition, as if its replica had fallen behind. The batch that holds offset
    /// `end` is lost with everything after it, markers too, and later writes take those offsets.
    pub fn elect_unclean(&self, topic: &str, partition: i32, node: i32, end: i64) -> Result<(), Error> {
        Ok(self.shared.change(|cluster| cluster.elect_unclean(topic, partition, node, end))?)
    }

    /// Deletes a partition's records below an offset now, as retention would, whether or not their transaction is open.
    pub fn expire_records(&self, topic: &str, partition: i32, before: i64) -> Result<(), Error> {
        let expired = self.shared.change(|cluster| {
            within("the new start of the log", before, 0, cluster.find_partition(topic, partition)?.log.end())?;
            if Coordinated::is_internal(topic) {
                return Err(Cause::Internal { topic: topic.into() });
            }
            cluster.delete_records(topic, partition, before).expect("the partition has that offset");
            Ok(())
        });
        Ok(expired?)
    }

    /// Has every partition forget now the producers that are past the [`producer_expiry`](crate::BrokerBuilder::producer_expiry).
    pub fn expire_producers(&self) {
        self.shared.change(|cluster| cluster.expire_producers(cluster.now));
    }

    /// Drops the offsets of every group without members, as if the [`offsets_retention`](crate::BrokerBuilder::offsets_retention)
    /// had passed. An offset that OffsetCommit v2 to v4 gave a retention of its own stays until that is over.
    pub fn expire_offsets(&self) {
        self.shared.change(|cluster| cluster.expire_offsets(cluster.now, 0));
    }

    /// Has the coordinator forget now an id whose last transaction has ended.
    pub fn expire_transactional_id(&self, transactional_id: &str) -> Result<(), Error> {
        let expired = self.shared.change(|cluster| cluster.expire_id(transactional_id));
        Ok(expired.then_some(()).ok_or_else(|| Cause::NotIdle { id: transactional_id.into() })?)
    }

    /// Sets or lifts a client's `producer_byte_rate` on each node. A write above it is stored, its reply names a throttle
    /// time, and the connection is not read for that long.
    pub fn set_produce_quota(&self, client_id: &str, bytes_per_second: Option<u64>) -> Result<(), Error> {
        self.set_quota(Traffic::Produce, client_id, bytes_per_second)
    }

    /// Sets or lifts a client's `consumer_byte_rate` on each node. A fetch above it gets a throttle time and no partitions,
    /// and the connection is not read for that long.
    pub fn set_fetch_quota(&self, client_id: &str, bytes_per_second: Option<u64>) -> Result<(), Error> {
        self.set_quota(Traffic::Fetch, client_id, bytes_per_second)
    }

    /// Cuts every connection and puts a new cluster at the same addresses. It has the same settings, another id and no
    /// topics, and hands out the same producer ids again. Fault rules stay in force.
    pub fn replace_cluster(&self) {
        let nodes = self.shared.change(|cluster| {
            cluster.replace();
            cluster.nodes.len() as i32
        });
        (1..=nodes).for_each(|node| self.shared.cut_connections(node));
    }

    fn set_quota(&self, traffic: Traffic, client_id: &str, bytes_per_second: Option<u64>) -> Result<(), Error> {
        if let Some(rate) = bytes_per_second {
            within("a quota in bytes per second", i64::try_from(rate).unwrap_or(i64::MAX), 1, i64::MAX)?;
        }
        self.shared.change(|cluster| {
            cluster.quotas.set(traffic, client_id, bytes_per_second, cluster.settings.quota_window);
        });
        Ok(())
    }
}
