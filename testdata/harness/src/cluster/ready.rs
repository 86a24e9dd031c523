//! Waiting until a change has reached every node that serves.

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};
use fencepost_protocol::messages::metadata::MetadataResponsePartition;
use fencepost_protocol::messages::offset_fetch::OffsetFetchRequest;

use super::{Cluster, Node};
use crate::Wire;
use crate::wait::until;

/// Every node lists the nodes that have just started.
pub(super) async fn membership(cluster: &Cluster, started: &[&Node]) {
    on_every_node(cluster, "list the started nodes", |_, mut wire| async move {
        let brokers = wire.metadata(&[]).await.brokers;
        let listed = started.iter().all(|node| brokers.iter().any(|broker| broker.node_id == node.id));
        listed.then_some(()).ok_or_else(|| format!("{brokers:?}"))
    })
    .await;
}

/// No node that serves lists this one any more, so its partitions have other leaders or none.
pub(super) async fn dropped(cluster: &Cluster, node: i32) {
    on_every_node(cluster, &format!("drop node {node}"), |_, wire| is_unlisted(node, wire)).await;
}

/// The one controller has fenced a node. Node 1 knows that at once, even while its own broker is cut off.
pub(super) async fn fenced(cluster: &Cluster, node: i32) {
    until(format!("the controller to fence node {node}"), || async {
        is_unlisted(node, Wire::connect(cluster.node(1).internal_address()).await).await
    })
    .await;
}

async fn is_unlisted(node: i32, mut wire: Wire) -> Result<(), String> {
    let brokers = wire.metadata(&[]).await.brokers;
    brokers.iter().all(|broker| broker.node_id != node).then_some(()).ok_or_else(|| format!("{brokers:?}"))
}

/// Every node's metadata of a partition meets a condition.
pub(super) async fn partition(
    cluster: &Cluster,
    topic: &str,
    index: i32,
    what: &str,
    condition: impl Fn(&MetadataResponsePartition) -> bool,
) {
    let condition = &condition;
    on_every_node(cluster, &format!("see {topic}-{index} {what}"), |_, mut wire| async move {
        let partitions = wire.metadata(&[topic]).await.topics.remove(0).partitions;
        let found = partitions.iter().find(|found| found.partition_index == index);
        found.is_some_and(condition).then_some(()).ok_or_else(|| format!("{found:?}"))
    })
    .await;
}

/// A restarted 2.8 broker hears of the other brokers first, and then of all topics at once.
pub(super) async fn topics_remembered(cluster: &Cluster) {
    on_every_node(cluster, "list the topics", |_, mut wire| async move {
        expect(wire.metadata(&["__consumer_offsets"]).await.topics[0].error, ErrorCode::NONE)
    })
    .await;
}

/// The internal topics exist, their coordinators have loaded them, and producer ids are at hand.
///
/// The probes leave no transactional id and no group behind.
pub(super) async fn coordinators(cluster: &Cluster) {
    const PROBE: &str = "probe";
    let bootstrap = &cluster.internal_bootstrap();
    let transactions = until("the transaction coordinator", || async {
        let mut wire = Wire::to_transaction_coordinator(bootstrap, PROBE).await;
        let answer = wire.call(2, &EndTxnRequest::default().transactional_id(PROBE)).await;
        expect(answer.error, ErrorCode::INVALID_PRODUCER_ID_MAPPING)
    });
    let groups = until("the group coordinator", || async {
        let mut wire = Wire::to_group_coordinator(bootstrap, PROBE).await;
        expect(wire.call(5, &OffsetFetchRequest::default().group_id(PROBE)).await.error, ErrorCode::NONE)
    });
    let producer_ids = on_every_node(cluster, "give out producer ids", |_, mut wire| async move {
        expect(wire.call(2, &InitProducerIdRequest::default().transactional_id(None)).await.error, ErrorCode::NONE)
    });
    tokio::join!(transactions, groups, producer_ids);
    topic(cluster, "__transaction_state", 1).await;
    topic(cluster, "__consumer_offsets", 1).await;
}

/// Every node knows at least `count` partitions of the topic and their leaders, and serves those that it leads.
pub(super) async fn topic(cluster: &Cluster, name: &str, count: i32) {
    on_every_node(cluster, &format!("serve topic {name}"), |node, mut wire| async move {
        let topic = wire.metadata(&[name]).await.topics.remove(0);
        if topic.partitions.len() < count as usize || topic.partitions.iter().any(|found| found.leader_id < 0) {
            return Err(format!("{topic:?}"));
        }
        let led = topic.partitions.iter().filter(|partition| partition.leader_id == node);
        let ends = led.map(|led| ListOffsetsPartition::default().partition_index(led.partition_index).timestamp(-1));
        let topics = vec![ListOffsetsTopic::default().name(name).partitions(ends.collect())];
        let answer = wire.call(5, &ListOffsetsRequest::default().replica_id(-1).topics(topics)).await;
        answer.topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|end| expect(end.error, ErrorCode::NONE))
    })
    .await;
}

pub(super) async fn topic_gone(cluster: &Cluster, name: &str) {
    on_every_node(cluster, &format!("forget topic {name}"), |_, mut wire| async move {
        expect(wire.metadata(&[name]).await.topics[0].error, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    })
    .await;
}

pub(super) async fn transaction_version(cluster: &Cluster, level: i16) {
    on_every_node(cluster, &format!("announce transaction.version {level}"), |_, mut wire| async move {
        let request = ApiVersionsRequest::default().client_software_name("harness").client_software_version("0");
        let features = wire.call(3, &request).await.finalized_features;
        let feature = features.iter().find(|feature| feature.name == "transaction.version");
        let announced = feature.map_or(0, |feature| feature.max_version_level);
        (announced == level).then_some(()).ok_or_else(|| format!("level {announced}"))
    })
    .await;
}

async fn on_every_node<F>(cluster: &Cluster, what: &str, check: impl Fn(i32, Wire) -> F)
where
    F: Future<Output = Result<(), String>>,
{
    for node in cluster.serving() {
        until(format!("node {} to {what}", node.id), || async {
            let wire = Wire::try_connect(node.internal_address()).await.map_err(|error| error.to_string())?;
            check(node.id, wire).await
        })
        .await;
    }
}

fn expect(error: ErrorCode, expected: ErrorCode) -> Result<(), String> {
    (error == expected).then_some(()).ok_or_else(|| error.to_string())
}
