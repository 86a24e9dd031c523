//! Staging Kafka's own failures: a partition with no leader, a deposed broker and an unclean election.

use fencepost_protocol::messages::metadata::MetadataResponsePartition;

use super::controller_relay::ControllerRelay;
use super::{Cluster, ready};

impl Cluster {
    /// Waits until every node that serves says that a partition has no leader, as it will once all its replicas are
    /// killed or cut off. Kafka 4 skips that partition's marker if a transaction ends now.
    pub async fn leaderless(&self, topic: &str, partition: i32) {
        ready::partition(self, topic, partition, "have no leader", |found| found.leader_id < 0).await;
    }

    /// Cuts a node off from the controllers, and waits until the other nodes, if any serve, have taken over from it.
    ///
    /// It goes on answering at its [`address`](Self::address) from the state that it had, as a leader and as a
    /// coordinator. Only a node that is the one controller learns that it is fenced. The methods here avoid it.
    pub async fn cut_off(&self, node: i32) {
        self.relay().cut_off(node);
        if self.nodes.iter().any(|other| self.is_serving(other)) {
            ready::dropped(self, node).await;
        }
    }

    /// Undoes [`cut_off`](Self::cut_off), and waits until the node has caught up with the cluster's metadata.
    pub async fn heal(&self, node: i32) {
        self.relay().heal(node);
        ready::membership(self, &[self.node(node)]).await;
        self.spread_metadata().await;
        if self.serving().len() == self.nodes.len() {
            ready::coordinators(self).await;
        }
    }

    /// Kills the followers of a partition, and waits until its leader acknowledges writes without them.
    ///
    /// What is written from now on is what [`elect_unclean`](Self::elect_unclean) loses. The controllers must keep their
    /// majority, so put the topic on two nodes: on a [`pair`](Self::pair), with node 1 as the leader.
    pub async fn stop_followers(&self, topic: &str, partition: i32) {
        self.configure_topic(topic, "min.insync.replicas", 1).await;
        let before = self.partition(topic, partition).await;
        for follower in followers(&before) {
            self.kill(follower).await;
        }
        let is_alone = |found: &MetadataResponsePartition| found.isr_nodes == [before.leader_id];
        ready::partition(self, topic, partition, "have only its leader in sync", is_alone).await;
    }

    /// Makes a follower that [`stop_followers`](Self::stop_followers) killed the leader, which cuts the log back to what
    /// that follower holds. It returns once every node serves again, and the old leader has truncated its copy.
    pub async fn elect_unclean(&self, topic: &str, partition: i32) {
        let before = self.partition(topic, partition).await;
        let old_leader = before.leader_id;
        let followers: Vec<_> = followers(&before).map(|follower| self.node(follower)).collect();
        let is_the_controller = self.plan.controller_count() == 1 && old_leader == 1;
        if is_the_controller {
            self.relay().cut_off(old_leader);
        } else {
            self.kill(old_leader).await;
        }
        // A follower that found the old leader still in office would catch up with it.
        if self.plan.controller_count() == 1 {
            ready::fenced(self, old_leader).await;
        }
        self.launch(&followers).await.unwrap_or_else(|failure| panic!("cannot start the followers: {failure}"));
        self.admin("elect-unclean", |command| command.with(topic).with(partition).with(old_leader)).await;
        if is_the_controller {
            self.heal(old_leader).await;
        } else {
            self.start(old_leader).await;
        }
        self.in_sync().await;
    }

    fn relay(&self) -> &ControllerRelay {
        self.controller_relay.as_ref().expect("only a private KRaft cluster of several nodes can be cut apart")
    }
}

fn followers(partition: &MetadataResponsePartition) -> impl Iterator<Item = i32> {
    partition.replica_nodes.iter().copied().filter(|&replica| replica != partition.leader_id)
}
