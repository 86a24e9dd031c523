//! Where things are: Metadata, DescribeCluster and FindCoordinator.

use std::collections::BTreeSet;

use fencepost_protocol::messages::describe_cluster::*;
use fencepost_protocol::messages::find_coordinator::*;
use fencepost_protocol::messages::metadata::*;
use fencepost_protocol::{ErrorCode, Uuid};

use super::{Call, Serve};
use crate::cluster::{Cluster, Coordinated, NewTopic, Node, Partition, check_name};

const BROKER_ENDPOINTS: i8 = 1;

impl Serve for MetadataRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> MetadataResponse {
        // Version 0 has no null, and asks for every topic with an empty list.
        let wanted: BTreeSet<(Option<String>, Uuid)> = match &self.topics {
            Some(topics) if call.version > 0 || !topics.is_empty() => {
                topics.iter().map(|topic| (topic.name.clone(), topic.topic_id)).collect()
            }
            _ => cluster.topics.keys().map(|name| (Some(name.clone()), Uuid::ZERO)).collect(),
        };
        let create = self.allow_auto_topic_creation && cluster.settings.auto_create_topics && !cluster.is_stale;
        let topics = wanted.into_iter().map(|(name, id)| {
            let described = call.admitted().and_then(|()| {
                let name = cluster.topic_name(!id.is_zero(), name.as_deref().unwrap_or_default(), id)?;
                describe_topic(cluster, name, create)
            });
            let name = name.filter(|_| id.is_zero()).or((call.version < 12).then(String::new));
            described.unwrap_or_else(|code| MetadataResponseTopic::default().name(name).topic_id(id).error(code))
        });
        let topics = topics.collect();
        let broker =
            |node: &Node| MetadataResponseBroker::default().node_id(node.id).host(cluster.host).port(node.port.into());
        MetadataResponse::default()
            .brokers(cluster.running().map(broker).collect())
            .cluster_id(cluster.id.to_string())
            .controller_id(cluster.controller())
            .topics(topics)
    }
}

fn describe_topic(cluster: &mut Cluster, name: String, create: bool) -> Result<MetadataResponseTopic, ErrorCode> {
    check_name(&name)?;
    let Some(topic) = cluster.topics.get(&name) else {
        if create {
            let replicas = cluster.place(0, 1, -1)?;
            cluster.create_topic(NewTopic { name: &name, replicas, config: Default::default() })?;
        }
        // Kafka, too, answers the request that creates a topic before the topic is there.
        return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    };
    let partition = |(index, partition): (i32, &Partition)| {
        let (in_sync, offline) = partition.replicas.iter().partition(|&&node| cluster.is_running(node));
        MetadataResponsePartition::default()
            .error(if partition.leader.is_some() { ErrorCode::NONE } else { ErrorCode::LEADER_NOT_AVAILABLE })
            .partition_index(index)
            .leader_id(partition.leader.unwrap_or(-1))
            .leader_epoch(partition.leader_epoch)
            .replica_nodes(partition.replicas.clone())
            .isr_nodes(in_sync)
            .offline_replicas(offline)
    };
    Ok(MetadataResponseTopic::default()
        .is_internal(Coordinated::is_internal(&name))
        .name(name)
        .topic_id(topic.id)
        .partitions((0..).zip(&topic.partitions).map(partition).collect()))
}

impl Serve for DescribeClusterRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> DescribeClusterResponse {
        let mismatched = (self.endpoint_type != BROKER_ENDPOINTS).then_some(ErrorCode::MISMATCHED_ENDPOINT_TYPE);
        if let Some(code) = call.refusal.or(mismatched) {
            return DescribeClusterResponse::default().error(code);
        }
        let brokers = cluster.nodes.iter().filter(|node| node.running || self.include_fenced_brokers).map(|node| {
            let broker = DescribeClusterBroker::default().broker_id(node.id).is_fenced(!node.running);
            broker.host(cluster.host).port(node.port.into())
        });
        DescribeClusterResponse::default()
            .cluster_id(cluster.id.to_string())
            .controller_id(cluster.controller())
            .brokers(brokers.collect())
    }
}

impl Serve for FindCoordinatorRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> FindCoordinatorResponse {
        let find = |key: &String| {
            let node = call.admitted().and_then(|()| {
                let kind = match self.key_type {
                    0 => Coordinated::Group,
                    1 => Coordinated::Transaction,
                    _ => return Err(ErrorCode::INVALID_REQUEST),
                };
                let node = cluster.coordinator(kind, key).and_then(|node| cluster.node(node));
                node.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
            });
            let answer = Coordinator::default().key(key);
            match node {
                Ok(node) => answer.node_id(node.id).host(cluster.host).port(node.port.into()),
                Err(code) => answer.node_id(-1).port(-1).error(code),
            }
        };
        let only = find(&self.key);
        FindCoordinatorResponse::default()
            .error(only.error)
            .node_id(only.node_id)
            .host(only.host)
            .port(only.port)
            .coordinators(self.coordinator_keys.iter().map(find).collect())
    }
}
