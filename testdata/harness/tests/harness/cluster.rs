//! Private clusters, and what can be done to them.

use std::net::Ipv4Addr;

use fencepost_harness::{Cluster, Flavor, Operation, Proxy, Resource, Wire, eventually};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::api_versions::ApiVersionsRequest;

use crate::proxy::produce;

async fn transaction_version(cluster: &Cluster) -> i16 {
    let request = ApiVersionsRequest::default().client_software_name("test").client_software_version("0");
    let features = Wire::connect(cluster.bootstrap()).await.call(3, &request).await.finalized_features;
    features.iter().find(|feature| feature.name == "transaction.version").map_or(0, |found| found.max_version_level)
}

async fn topic_error(cluster: &Cluster, topic: &str) -> ErrorCode {
    Wire::connect(cluster.bootstrap()).await.metadata(&[topic]).await.topics[0].error
}

async fn denial_binds_clients_alone_and_survives_a_move(cluster: &Cluster) {
    let topic = cluster.topic(1).await;
    cluster.deny(Operation::All, Resource::Topic(&topic)).await;
    cluster.write(&topic, ["kept"]).await;

    let old = cluster.address(1);
    cluster.restart_all_on(Ipv4Addr::new(127, 0, 0, 2)).await;
    assert!(Wire::try_connect(old).await.is_err());
    assert_eq!(Wire::connect(cluster.bootstrap()).await.metadata(&[]).await.brokers[0].host, "127.0.0.2");
    assert_eq!(cluster.committed_values(&topic).await, ["kept"]);

    assert_eq!(topic_error(cluster, &topic).await, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    cluster.allow(Operation::All, Resource::Topic(&topic)).await;
    assert_eq!(topic_error(cluster, &topic).await, ErrorCode::NONE);
}

#[fencepost_harness::test]
async fn kraft_node_can_be_upgraded_restricted_and_moved() {
    let cluster = Cluster::builder(Flavor::V2).transaction_version(0).authorizer().start().await;
    assert_eq!(transaction_version(&cluster).await, 0);
    for level in [2, 1, 0] {
        cluster.set_transaction_version(level).await;
        assert_eq!(transaction_version(&cluster).await, level);
    }
    denial_binds_clients_alone_and_survives_a_move(&cluster).await;
}

#[fencepost_harness::test]
async fn zookeeper_node_can_be_restricted_and_moved() {
    let cluster = Cluster::builder(Flavor::Kafka28).authorizer().start().await;
    denial_binds_clients_alone_and_survives_a_move(&cluster).await;
}

#[fencepost_harness::test]
async fn three_nodes_are_proxied_fail_over_and_stop_on_drop() {
    let cluster = Cluster::builder(Flavor::V2).nodes(3).start().await;
    let topic = cluster.topic_with(1).on_nodes(&[2, 3, 1]).create().await;
    cluster.write(&topic, ["before"]).await;
    assert_eq!(cluster.leader(&topic, 0).await, 2);

    let proxy = Proxy::start(&cluster).await;
    let hint = Wire::connect(proxy.address(3)).await.call(10, &produce(&topic, "misrouted")).await.node_endpoints;
    assert_eq!((hint[0].node_id, hint[0].port), (2, proxy.address(2).port().into()));

    cluster.freeze(2).await;
    assert_ne!(cluster.leader(&topic, 0).await, 2);
    cluster.thaw(2).await;
    assert!(!Wire::connect(cluster.address(2)).await.metadata(&[]).await.brokers.is_empty());
    assert_eq!(cluster.committed_values(&topic).await, ["before"]);

    cluster.freeze(1).await;
    let addresses: Vec<_> = cluster.node_ids().map(|node| cluster.address(node)).collect();
    drop(cluster);
    for address in addresses {
        eventually("the node to stop", || async { Wire::try_connect(address).await.is_err() }).await;
    }
}

#[fencepost_harness::test]
#[should_panic(expected = "num.io.threads")]
async fn failed_start_shows_the_log() {
    Cluster::builder(Flavor::Kafka39).set("num.io.threads", "many").start().await;
}
