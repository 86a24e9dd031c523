//! Making topics.

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};

use super::{Cluster, ready};
use crate::wait::until;
use crate::wire::Role;
use crate::{Wire, unique};

impl Cluster {
    /// Makes a topic with a name of its own, waits until its leaders serve it, and returns the name.
    pub async fn topic(&self, partitions: i32) -> String {
        self.topic_with(partitions).create().await
    }

    /// Describes a topic that needs more than [`topic`](Self::topic) gives.
    pub fn topic_with(&self, partitions: i32) -> TopicBuilder<'_> {
        let topic = CreatableTopic::default().name(unique("topic")).num_partitions(partitions).replication_factor(-1);
        TopicBuilder { cluster: self, partitions, topic }
    }

    /// Makes a topic with one partition for each list of nodes, whose first is the leader.
    ///
    /// Kafka wants the lists equally long. The topic takes writes with one replica in sync.
    pub async fn topic_on(&self, replicas: &[&[i32]]) -> String {
        self.topic_with(replicas.len() as i32).assign(replicas).set("min.insync.replicas", 1).create().await
    }

    /// The node that leads a partition. After a kill or a freeze, this waits for the successor.
    pub async fn leader(&self, topic: &str, partition: i32) -> i32 {
        self.node_in(Role::Leader { topic, partition }).await
    }

    /// The node that coordinates a transactional id. After a kill or a freeze, this waits for the successor.
    pub async fn transaction_coordinator(&self, transactional_id: &str) -> i32 {
        self.node_in(Role::TransactionCoordinator(transactional_id)).await
    }

    /// The node that coordinates a group. After a kill or a freeze, this waits for the successor.
    pub async fn group_coordinator(&self, group: &str) -> i32 {
        self.node_in(Role::GroupCoordinator(group)).await
    }

    async fn node_in(&self, role: Role<'_>) -> i32 {
        until(format!("a node that serves as {role:?}"), || async {
            let (id, _) = role.holder(&self.internal_bootstrap()).await?;
            self.is_serving(self.node(id)).then_some(id).ok_or_else(|| format!("node {id}, which is down"))
        })
        .await
    }
}

/// Describes a topic. [`Cluster::topic_with`] makes one.
#[derive(Debug)]
#[must_use]
pub struct TopicBuilder<'a> {
    cluster: &'a Cluster,
    partitions: i32,
    topic: CreatableTopic,
}

impl TopicBuilder<'_> {
    /// Uses this name, for instance that of a deleted topic.
    pub fn name(self, name: &str) -> Self {
        Self { topic: self.topic.name(name), ..self }
    }

    /// Sets a topic property, such as `max.message.bytes`.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.topic.configs.push(CreatableTopicConfig::default().name(key).value(value.to_string()));
        self
    }

    /// Sets the replication factor.
    pub fn replicas(self, replicas: i16) -> Self {
        Self { topic: self.topic.replication_factor(replicas), ..self }
    }

    /// Puts every partition on these nodes, with the first as its leader.
    pub fn on_nodes(self, nodes: &[i32]) -> Self {
        let replicas = vec![nodes; self.partitions as usize];
        self.assign(&replicas)
    }

    /// Puts each partition on its own list of nodes, with the first as its leader.
    pub fn assign(self, replicas: &[&[i32]]) -> Self {
        assert_eq!(replicas.len(), self.partitions as usize, "each partition needs its list of nodes");
        let place = |(index, nodes): (i32, &&[i32])| {
            CreatableReplicaAssignment::default().partition_index(index).broker_ids(nodes.to_vec())
        };
        let assignments = (0..).zip(replicas).map(place).collect();
        Self { topic: self.topic.assignments(assignments).num_partitions(-1).replication_factor(-1), ..self }
    }

    /// Makes the topic, waits until its leaders serve it, and returns its name.
    pub async fn create(self) -> String {
        let name = self.topic.name.clone();
        let request = CreateTopicsRequest::default().topics(vec![self.topic]);
        until(format!("a controller to create topic {name}"), || async {
            for node in self.cluster.serving() {
                let mut wire = Wire::connect(node.internal_address()).await;
                let listed = wire.metadata(&[&name]).await.topics[0].error != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
                let answer = wire.call(5, &request).await.topics.remove(0);
                let reason = answer.error_message.unwrap_or_default();
                match answer.error {
                    // After a timeout the controller goes on creating it.
                    ErrorCode::NONE | ErrorCode::REQUEST_TIMED_OUT => return Ok(()),
                    ErrorCode::NOT_CONTROLLER => {}
                    // ZooKeeper keeps a deleted topic for a moment after the brokers have forgotten it.
                    ErrorCode::TOPIC_ALREADY_EXISTS if !listed => return Err(reason),
                    error => panic!("cannot create topic {name}: {error}: {reason}"),
                }
            }
            Err(ErrorCode::NOT_CONTROLLER.to_string())
        })
        .await;
        ready::topic(self.cluster, &name, self.partitions).await;
        name
    }
}
