//! Starting, killing and freezing the nodes of a cluster.

use std::net::Ipv4Addr;

use super::{Cluster, Node, new_cluster_id, ready, settings};

impl Cluster {
    /// Kills a node with SIGKILL, if it runs. Its data stays, and the others miss it after about four seconds.
    pub async fn kill(&self, node: i32) {
        self.private_node(node).server.kill().await;
    }

    /// Kills every node.
    async fn kill_all(&self) {
        for node in self.node_ids() {
            self.kill(node).await;
        }
    }

    /// Starts a killed node and waits until it serves. On KRaft that takes a majority of the nodes, so after losing
    /// the majority use [`start_all`](Self::start_all).
    pub async fn start(&self, node: i32) {
        self.start_again(&[self.private_node(node)]).await;
    }

    /// Starts every killed node at once, and waits until they serve.
    pub async fn start_all(&self) {
        let killed: Vec<_> = self.nodes.iter().filter(|node| node.server.pid().is_none()).collect();
        self.start_again(&killed).await;
    }

    /// Kills every node and starts them all again, serving clients on another loopback address.
    pub async fn restart_all_on(&self, host: Ipv4Addr) {
        self.kill_all().await;
        self.nodes.iter().for_each(|node| node.move_to(host));
        self.start_all().await;
    }

    /// Puts a new, empty cluster with another id at the same addresses. It hands out the same producer ids again.
    pub async fn replace(&self) {
        self.kill_all().await;
        self.nodes.iter().for_each(|node| node.server.erase_data());
        if let Some(zookeeper) = &self.zookeeper {
            zookeeper.server.kill().await;
            zookeeper.server.erase_data();
        }
        *self.id.lock().unwrap() = new_cluster_id();
        self.boot().await.unwrap_or_else(|failure| panic!("cannot start the new cluster: {failure}"));
        ready::coordinators(self).await;
    }

    /// Stops a node with SIGSTOP: its connections stay open and nothing is answered.
    pub async fn freeze(&self, node: i32) {
        self.private_node(node).server.freeze().await;
    }

    /// Lets a frozen node go on.
    pub async fn thaw(&self, node: i32) {
        self.private_node(node).server.thaw().await;
    }

    pub(super) async fn boot(&self) -> Result<(), String> {
        if let Some(zookeeper) = &self.zookeeper {
            zookeeper.start(&self.jvm, &self.scratch).await?;
        }
        self.launch(&self.nodes.iter().collect::<Vec<_>>()).await
    }

    async fn start_again(&self, nodes: &[&Node]) {
        if let Some(zookeeper) = &self.zookeeper {
            for node in nodes {
                zookeeper.forgets(node.id).await;
            }
        }
        self.launch(nodes).await.unwrap_or_else(|failure| panic!("cannot start Kafka again: {failure}"));
        ready::topics_remembered(self).await;
        // With a node still down, a partition may stay without a leader.
        if self.serving().len() == self.nodes.len() {
            ready::coordinators(self).await;
        }
    }

    pub(super) async fn launch(&self, nodes: &[&Node]) -> Result<(), String> {
        for node in nodes {
            let settings = settings::broker(self, node);
            node.server.launch(&self.jvm, &self.scratch, "kafka.Kafka", &settings, &self.format_arguments(node));
        }
        for node in nodes {
            node.server.started(&["Kafka Server started", &format!("[KafkaServer id={}] started", node.id)]).await?;
        }
        ready::membership(self, nodes).await;
        Ok(())
    }

    fn format_arguments(&self, node: &Node) -> Vec<String> {
        if self.zookeeper.is_some() || node.server.data().exists() {
            return Vec::new();
        }
        let mut arguments = vec![
            "format".to_owned(),
            format!("--cluster-id={}", self.id()),
            format!("--config={}", node.server.properties().display()),
        ];
        arguments.extend(self.plan.transaction_version.map(|level| format!("--feature=transaction.version={level}")));
        arguments
    }

    fn private_node(&self, node: i32) -> &Node {
        self.assert_private();
        self.node(node)
    }
}
