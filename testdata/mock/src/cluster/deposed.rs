//! A node that has lost its controller.
//!
//! The others fence it and elect new leaders, and it hears of none of that. It answers from a copy of the cluster as it
//! last knew it. Whatever needs another replica fails there, because its followers have left and it cannot shrink an
//! ISR without the controller. A partition whose only replica it holds goes on taking writes, and keeps them.

use fencepost_protocol::ErrorCode;

use super::{Cluster, Coordinated, Millis};
use crate::coordinator::ProducerIds;
use crate::error::Cause;

impl Cluster {
    pub(crate) fn depose_node(&mut self, node: i32) -> Result<(), Cause> {
        if !self.find_node(node)?.running {
            return Err(Cause::Stopped { node });
        }
        let others = std::mem::take(&mut self.stale_views);
        let mut view = self.clone();
        self.stale_views = others;
        view.is_stale = true;
        // Each broker hands out producer ids from a block of its own.
        view.transactions.producer_ids = ProducerIds::starting_at(self.metadata_offset << 32);
        self.stop_node(node)?;
        self.stale_views.insert(node, view);
        Ok(())
    }

    /// Whether a node takes connections, which a deposed one does.
    pub(crate) fn is_reachable(&self, node: i32) -> bool {
        self.is_running(node) || self.is_deposed(node)
    }

    pub(crate) fn is_deposed(&self, node: i32) -> bool {
        self.stale_views.contains_key(&node)
    }

    /// The cluster as a node believes it to be.
    pub(crate) fn seen_by(&self, node: i32) -> &Self {
        self.stale_views.get(&node).unwrap_or(self)
    }

    /// As [`seen_by`](Self::seen_by). Time passes in a stale view, but nothing falls due, since that would need a write.
    pub(crate) fn seen_by_mut(&mut self, node: i32) -> &mut Self {
        let now = self.now;
        if !self.is_deposed(node) {
            return self;
        }
        let view = self.stale_views.get_mut(&node).expect("a deposed node has a view");
        view.now = now;
        view
    }

    /// Checks that a node takes itself for a partition's leader, and that a write there would reach every replica that
    /// it waits for.
    pub(crate) fn check_writable(&self, topic: &str, index: i32, node: i32) -> Result<(), ErrorCode> {
        let view = self.seen_by(node);
        let believed = view.led(topic, index, node, -1)?;
        if !view.is_stale {
            return Ok(());
        }
        let has_followers = believed.replicas.iter().any(|&replica| replica != node && view.is_running(replica));
        let actual = self.partition(topic, index)?;
        let has_successor = actual.leader.is_some() || actual.last_led_epoch != believed.leader_epoch;
        let is_replaced = self.topics[topic].id != view.topics[topic].id;
        if has_followers || has_successor || is_replaced { Err(ErrorCode::REQUEST_TIMED_OUT) } else { Ok(()) }
    }

    /// Shows a deposed node what it has just written.
    pub(crate) fn mirror_log(&mut self, topic: &str, index: i32, node: i32) {
        if !self.is_deposed(node) {
            return;
        }
        let Ok(log) = self.partition(topic, index).map(|partition| partition.log.clone()) else { return };
        if let Ok(partition) = self.seen_by_mut(node).partition_mut(topic, index) {
            partition.log = log;
        }
    }

    /// Whether a leader that verifies a transaction asks the node that coordinates it.
    pub(crate) fn finds_coordinator(&self, transactional_id: &str, node: i32) -> bool {
        let believed = self.seen_by(node).coordinator(Coordinated::Transaction, transactional_id);
        believed.is_some() && believed == self.coordinator(Coordinated::Transaction, transactional_id)
    }

    /// Fails a coordinator's write in a stale view. The request is answered once `timeout` has passed.
    pub(crate) fn check_replicated(&mut self, timeout: Millis) -> Result<(), ErrorCode> {
        if !self.is_stale {
            return Ok(());
        }
        self.replication_wait = Some(timeout);
        Err(ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }
}
