//! Each failure as one call, for Apache Kafka and for the embedded broker.

use fencepost_harness::{Cluster, Wire, unique};
use fencepost_mock::Broker;
use fencepost_protocol::messages::create_topics::{CreatableReplicaAssignment, CreateTopicsRequest};

use super::super::probe::new_topic;

/// Two nodes, of which node 2 can fail.
#[derive(Clone, Copy)]
pub(super) enum Stage<'a> {
    Kafka(&'a Cluster),
    Embedded(&'a Broker),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outage {
    Kill,
    CutOff,
}

impl Stage<'_> {
    pub(super) fn address(self, node: i32) -> String {
        let bootstrap = match self {
            Self::Kafka(kafka) => kafka.bootstrap(),
            Self::Embedded(mock) => mock.bootstrap(),
        };
        bootstrap.split(',').nth(node as usize - 1).unwrap().to_owned()
    }

    /// A topic of one partition on these nodes, with the first as its leader.
    pub(super) async fn topic(self, replicas: &[i32]) -> String {
        self.topic_with(replicas, &[]).await
    }

    pub(super) async fn topic_with(self, replicas: &[i32], settings: &[(&str, &str)]) -> String {
        if let Self::Kafka(kafka) = self {
            let topic = kafka.topic_with(1).on_nodes(replicas);
            return settings.iter().fold(topic, |topic, (key, value)| topic.set(key, value)).create().await;
        }
        let name = unique("conform");
        let assignments = vec![CreatableReplicaAssignment::default().broker_ids(replicas.to_vec())];
        let topic = new_topic(&name, -1, settings).replication_factor(-1).assignments(assignments);
        let request = CreateTopicsRequest::default().topics(vec![topic]);
        assert!(Wire::connect(self.address(1)).await.call(7, &request).await.topics[0].error.is_ok());
        name
    }

    pub(super) async fn transactional_id_on(self, node: i32) -> String {
        match self {
            Self::Kafka(kafka) => kafka.transactional_id_on(node).await,
            Self::Embedded(mock) => name_for(|id| mock.transaction_coordinator(id) == Some(node)),
        }
    }

    pub(super) async fn group_on(self, node: i32) -> String {
        match self {
            Self::Kafka(kafka) => kafka.group_on(node).await,
            Self::Embedded(mock) => name_for(|group| mock.group_coordinator(group) == Some(node)),
        }
    }

    /// Puts the partition that holds a group's offsets on these nodes.
    pub(super) async fn move_offsets(self, group: &str, nodes: &[i32]) {
        const TOPIC: &str = "__consumer_offsets";
        match self {
            Self::Kafka(kafka) => kafka.move_replicas(TOPIC, kafka.offsets_partition(group), nodes).await,
            Self::Embedded(mock) => mock.move_replicas(TOPIC, mock.offsets_partition(group), nodes).unwrap(),
        }
    }

    /// Takes node 2 out, and waits until node 1 has taken over what it can.
    pub(super) async fn begin(self, outage: Outage) {
        match (self, outage) {
            (Self::Kafka(kafka), Outage::Kill) => {
                let sentinel = self.topic(&[2]).await;
                kafka.kill(2).await;
                kafka.leaderless(&sentinel, 0).await;
            }
            (Self::Kafka(kafka), Outage::CutOff) => kafka.cut_off(2).await,
            (Self::Embedded(mock), Outage::Kill) => mock.stop_node(2).unwrap(),
            (Self::Embedded(mock), Outage::CutOff) => mock.depose_node(2).unwrap(),
        }
    }

    /// Brings node 2 back, and waits until it is in sync.
    pub(super) async fn end(self, outage: Outage) {
        match (self, outage) {
            (Self::Kafka(kafka), Outage::Kill) => kafka.start(2).await,
            (Self::Kafka(kafka), Outage::CutOff) => kafka.heal(2).await,
            (Self::Embedded(mock), _) => mock.start_node(2).unwrap(),
        }
        if let Self::Kafka(kafka) = self {
            kafka.in_sync().await;
        }
    }

    /// From now on, what node 1 writes to a topic does not reach its replica on node 2.
    pub(super) async fn stop_follower(self, topic: &str) {
        if let Self::Kafka(kafka) = self {
            kafka.stop_followers(topic, 0).await;
        }
    }

    /// Makes that replica the leader, after a time with none. Its log ends at `end`.
    pub(super) async fn elect_unclean(self, topic: &str, end: i64) {
        match self {
            Self::Kafka(kafka) => kafka.elect_unclean(topic, 0).await,
            Self::Embedded(mock) => {
                mock.remove_leader(topic, 0).unwrap();
                mock.elect_unclean(topic, 0, 2, end).unwrap();
            }
        }
    }

    /// Limits both a client's writes and its reads.
    pub(super) async fn set_quotas(self, client_id: &str, bytes_per_second: u32) {
        match self {
            Self::Kafka(kafka) => {
                kafka.set_quota(client_id, "producer_byte_rate", bytes_per_second.into()).await;
                kafka.set_quota(client_id, "consumer_byte_rate", bytes_per_second.into()).await;
            }
            Self::Embedded(mock) => {
                mock.set_produce_quota(client_id, Some(bytes_per_second.into())).unwrap();
                mock.set_fetch_quota(client_id, Some(bytes_per_second.into())).unwrap();
            }
        }
    }

    pub(super) async fn replace(self) {
        match self {
            Self::Kafka(kafka) => kafka.replace().await,
            Self::Embedded(mock) => mock.replace_cluster(),
        }
    }
}

fn name_for(suits: impl Fn(&str) -> bool) -> String {
    (0..100).map(|_| unique("conform")).find(|name| suits(name)).expect("the node coordinates something")
}
