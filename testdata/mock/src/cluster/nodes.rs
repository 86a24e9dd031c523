//! Which nodes run, and what each leads and coordinates.

use std::collections::BTreeSet;

use fencepost_protocol::ErrorCode;

use super::{Cluster, Partition};
use crate::error::{Cause, within};

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) id: i32,
    pub(crate) port: u16,
    pub(crate) running: bool,
}

/// What a coordinator looks after.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coordinated {
    Group,
    Transaction,
}

impl Coordinated {
    pub(crate) const ALL: [Self; 2] = [Self::Group, Self::Transaction];

    pub(crate) fn topic(self) -> &'static str {
        match self {
            Self::Group => "__consumer_offsets",
            Self::Transaction => "__transaction_state",
        }
    }

    pub(crate) fn is_internal(topic: &str) -> bool {
        Self::ALL.iter().any(|kind| kind.topic() == topic)
    }
}

impl Cluster {
    pub(crate) fn node(&self, id: i32) -> Option<&Node> {
        self.nodes.iter().find(|node| node.id == id)
    }

    /// The id, host and port of each of these nodes that exists, for a reply that names them as leaders.
    pub(crate) fn endpoints<T>(&self, nodes: BTreeSet<i32>, endpoint: fn(i32, &str, i32) -> T) -> Vec<T> {
        let nodes = nodes.into_iter().filter_map(|node| self.node(node));
        nodes.map(|node| endpoint(node.id, self.host, node.port.into())).collect()
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.running)
    }

    pub(crate) fn is_running(&self, id: i32) -> bool {
        self.node(id).is_some_and(|node| node.running)
    }

    pub(crate) fn controller(&self) -> i32 {
        self.running().next().map_or(-1, |node| node.id)
    }

    /// The partition of an internal topic that a group or transactional id belongs to, by Java's `hashCode`.
    pub(crate) fn shard(&self, key: &str) -> i32 {
        let hash = key.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        hash.checked_abs().unwrap_or(0) % self.nodes.len() as i32
    }

    pub(crate) fn coordinator(&self, kind: Coordinated, key: &str) -> Option<i32> {
        self.partition(kind.topic(), self.shard(key)).ok()?.leader
    }

    pub(crate) fn check_coordinator(&self, kind: Coordinated, key: &str, node: i32) -> Result<(), ErrorCode> {
        if self.coordinator(kind, key) == Some(node) { Ok(()) } else { Err(ErrorCode::NOT_COORDINATOR) }
    }

    /// A partition that `node` leads, for a client that believes in `leader_epoch`, or in none if that is negative.
    pub(crate) fn led(&self, topic: &str, index: i32, node: i32, leader_epoch: i32) -> Result<&Partition, ErrorCode> {
        let partition = self.partition(topic, index)?;
        let known = leader_epoch >= 0 && partition.replicas.contains(&node);
        if known && leader_epoch < partition.leader_epoch {
            Err(ErrorCode::FENCED_LEADER_EPOCH)
        } else if known && leader_epoch > partition.leader_epoch {
            Err(ErrorCode::UNKNOWN_LEADER_EPOCH)
        } else if partition.leader != Some(node) {
            Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)
        } else {
            Ok(partition)
        }
    }

    pub(crate) fn move_leader(&mut self, topic: &str, index: i32, node: i32) -> Result<(), Cause> {
        self.find_partition(topic, index)?;
        if !self.find_node(node)?.running {
            return Err(Cause::Stopped { node });
        }
        self.elect(topic, index, Some(node));
        self.reschedule_transactions();
        Ok(())
    }

    /// Elects a replica whose log ends at `end`, or at the start of the batch that holds it.
    pub(crate) fn elect_unclean(&mut self, topic: &str, index: i32, node: i32, end: i64) -> Result<(), Cause> {
        let log = &self.find_partition(topic, index)?.log;
        within("the new end of the log", end, log.start(), log.end())?;
        if Coordinated::is_internal(topic) {
            return Err(Cause::Internal { topic: topic.into() });
        }
        self.move_leader(topic, index, node)?;
        if let Ok(partition) = self.partition_mut(topic, index) {
            let size = partition.log.size();
            partition.log.truncate(end);
            partition.reloaded_at.clear();
            let freed = size - partition.log.size();
            self.budget.refund(freed);
        }
        Ok(())
    }

    pub(crate) fn remove_leader(&mut self, topic: &str, index: i32) -> Result<(), Cause> {
        if self.find_partition(topic, index)?.leader.is_some() {
            self.elect(topic, index, None);
        }
        if let Ok(partition) = self.partition_mut(topic, index) {
            partition.offline = true;
        }
        self.reschedule_transactions();
        Ok(())
    }

    pub(crate) fn move_replicas(&mut self, topic: &str, index: i32, nodes: &[i32]) -> Result<(), Cause> {
        let leader = self.find_partition(topic, index)?.leader;
        within("the number of replicas", nodes.len() as i64, 1, self.nodes.len() as i64)?;
        let mut replicas = Vec::new();
        for &node in nodes {
            self.find_node(node)?;
            if !replicas.contains(&node) {
                replicas.push(node);
            }
        }
        if let Ok(partition) = self.partition_mut(topic, index) {
            partition.replicas = replicas;
        }
        if leader.is_some_and(|leader| !nodes.contains(&leader)) {
            let successor = nodes.iter().copied().find(|&node| self.is_running(node));
            self.elect(topic, index, successor);
        }
        self.hold_elections();
        Ok(())
    }

    pub(crate) fn stop_node(&mut self, node: i32) -> Result<(), Cause> {
        self.find_node(node)?.running = false;
        self.stale_views.remove(&node);
        self.sessions.forget_node(node);
        self.hold_elections();
        Ok(())
    }

    pub(crate) fn start_node(&mut self, node: i32) -> Result<(), Cause> {
        if !std::mem::replace(&mut self.find_node(node)?.running, true) {
            let was_deposed = self.stale_views.remove(&node).is_some();
            if !was_deposed {
                for partition in self.topics.values_mut().flat_map(|topic| &mut topic.partitions) {
                    partition.reloaded_at.insert(node, partition.log.end());
                }
            }
            self.hold_elections();
        }
        Ok(())
    }

    pub(super) fn find_node(&mut self, node: i32) -> Result<&mut Node, Cause> {
        let nodes = self.nodes.len();
        self.nodes.iter_mut().find(|found| found.id == node).ok_or(Cause::NoSuchNode { node, nodes })
    }

    /// Gives each partition that has no running leader to its first running replica.
    fn hold_elections(&mut self) {
        self.metadata_offset += 1;
        let mut elected = Vec::new();
        for (name, topic) in &self.topics {
            for (index, partition) in (0..).zip(&topic.partitions) {
                let mut candidates = partition.leader.iter().chain(&partition.replicas).copied();
                let leader = candidates.find(|&node| self.is_running(node));
                if leader != partition.leader && !partition.offline {
                    elected.push((name.clone(), index, leader));
                }
            }
        }
        for (topic, index, leader) in elected {
            self.elect(&topic, index, leader);
        }
        self.reschedule_transactions();
    }

    fn elect(&mut self, topic: &str, index: i32, leader: Option<i32>) {
        self.metadata_offset += 1;
        let Ok(partition) = self.partition_mut(topic, index) else { return };
        if let Some(node) = leader.filter(|node| !partition.replicas.contains(node)) {
            partition.replicas.pop();
            partition.replicas.insert(0, node);
        }
        partition.leader = leader;
        partition.offline = false;
        partition.leader_epoch += 1;
        if leader.is_some() {
            partition.last_led_epoch = partition.leader_epoch;
        }
        if topic == Coordinated::Transaction.topic() {
            self.reload_transactions(index);
        } else if topic == Coordinated::Group.topic() {
            self.reload_groups(index);
        }
    }
}
