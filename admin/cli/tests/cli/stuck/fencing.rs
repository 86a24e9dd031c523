//! The printed repair cannot tear a transaction that the owner begins meanwhile.

use fencepost_harness::{Cluster, Flavor, Operation, Proxy, Resource, Wire, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::write_txn_markers::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult, WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
};

use super::stage::{finding, follow, hang, lax, visible, writer};
use crate::program::{Ran, run_at};

where_hangs_happen!([v2: V2, kafka39: Kafka39] the_owner_cannot_begin_between_the_check_and_the_marker);
where_hangs_happen!([v2: V2, kafka39: Kafka39] the_coordinator_writes_an_abort_marker_that_is_denied);

/// The printed repair for the transaction of [`hang`], through the proxy.
async fn abort(proxy: &Proxy, topic: &str, flags: &[&str]) -> Ran {
    let command = ["abort", "--topic", topic, "--partition", "0", "--start-offset", "1", "--yes"];
    run_at(&proxy.bootstrap(), &[&command, flags].concat(), "").await
}

async fn the_owner_cannot_begin_between_the_check_and_the_marker(cluster: &Cluster) {
    let (topic, writer) = hang(cluster).await;
    let proxy = Proxy::start(cluster).await;
    let marker = proxy.on::<WriteTxnMarkersRequest>().once().hold_request();
    let owner = async {
        let held = marker.held().await;
        assert!(writer.add_partition(&topic, 0).await.is_err());
        held.release().await;
    };
    tokio::join!(abort(&proxy, &topic, &[]), owner).0.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["before", "after"]);
}

async fn the_coordinator_writes_an_abort_marker_that_is_denied(cluster: &Cluster) {
    let proxy = Proxy::start(cluster).await;
    proxy.on::<WriteTxnMarkersRequest>().answer(|_, request| {
        let marker = &request.markers[0];
        let denied = WritableTxnMarkerPartitionResult::default().error(ErrorCode::CLUSTER_AUTHORIZATION_FAILED);
        let topic = WritableTxnMarkerTopicResult::default().name(&marker.topics[0].name).partitions(vec![denied]);
        let result = WritableTxnMarkerResult::default().producer_id(marker.producer_id).topics(vec![topic]);
        WriteTxnMarkersResponse::default().markers(vec![result])
    });
    let (topic, _) = hang(cluster).await;
    abort(&proxy, &topic, &[]).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["before", "after"]);

    // That takes the id from its writer, which is not done unasked to a writer of a later epoch.
    let (topic, old) = hang(cluster).await;
    writer(cluster, &old.transactional_id).await;
    abort(&proxy, &topic, &[]).await.exits(1).says("--fence-owner");
    abort(&proxy, &topic, &["--fence-owner"]).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["before", "after"]);
}

#[fencepost_harness::test]
async fn a_transaction_that_begins_just_before_the_fence_is_aborted_whole() {
    let cluster = lax(Flavor::V1).await;
    let (topic, mut writer) = hang(cluster).await;
    let proxy = Proxy::start(cluster).await;
    let fence = proxy.on::<InitProducerIdRequest>().once().hold_request();
    let owner = async {
        let held = fence.held().await;
        writer.add_partition(&topic, 0).await.unwrap();
        writer.produce(&topic, 0, &["first half"]).await.unwrap();
        held.release().await;
    };
    tokio::join!(abort(&proxy, &topic, &[]), owner).0.exits(0);
    assert!(writer.end(3, true).await.is_err());
    assert_eq!(visible(cluster, &topic).await, ["before", "after"]);
}

#[fencepost_harness::test]
async fn without_the_right_to_fence_a_person_chooses() {
    let cluster = lax(Flavor::V1).await;
    let (topic, writer) = hang(cluster).await;
    let proxy = Proxy::start(cluster).await;
    cluster.deny(Operation::Write, Resource::TransactionalId(&writer.transactional_id)).await;
    abort(&proxy, &topic, &[]).await.exits(5).says("may not fence");
    assert!(proxy.seen::<WriteTxnMarkersRequest>().is_empty());
    abort(&proxy, &topic, &["--force"]).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["before", "after"]);
}

#[fencepost_harness::test]
async fn an_owner_at_a_later_epoch_is_not_fenced() {
    let cluster = lax(Flavor::V2).await;
    let (topic, old) = hang(cluster).await;
    let successor = writer(cluster, &old.transactional_id).await;
    follow(cluster, &finding(cluster, &topic, "hanging").await, "abort", &[]).await.exits(0);
    successor.add_partition(&topic, 0).await.unwrap();
}

#[fencepost_harness::test]
async fn with_a_transaction_open_elsewhere_a_person_chooses() {
    let cluster = lax(Flavor::V1).await;
    let (topic, mut writer) = hang(cluster).await;
    let elsewhere = cluster.topic(1).await;
    let printed = finding(cluster, &topic, "hanging").await;
    writer.add_partition(&elsewhere, 0).await.unwrap();
    writer.produce(&elsewhere, 0, &["prepared"]).await.unwrap();
    follow(cluster, &printed, "abort", &[]).await.exits(5);
    writer.complete(true).await;
    assert_eq!(cluster.committed_values(&elsewhere).await, ["prepared"]);
}

/// To the coordinator and the partition, a write that was never added looks like a commit whose marker was lost.
#[fencepost_harness::test]
async fn a_repeated_init_does_not_make_committed_records_hanging() {
    let cluster = lax(Flavor::Kafka39).await;
    let topic = cluster.topic(2).await;
    let first = writer(cluster, &unique("billing")).await;
    let init = InitProducerIdRequest::default()
        .transactional_id(first.transactional_id.clone())
        .transaction_timeout_ms(900_000)
        .producer_id(first.producer_id)
        .producer_epoch(first.epoch);
    let mut coordinator = Wire::to_transaction_coordinator(&cluster.bootstrap(), &first.transactional_id).await;
    let mut writer = first.clone();
    writer.epoch = coordinator.call(4, &init).await.producer_epoch;
    writer.add_partition(&topic, 1).await.unwrap();
    writer.produce(&topic, 0, &["committed"]).await.unwrap();
    writer.complete(true).await;
    assert_eq!(coordinator.call(4, &init).await.producer_epoch, writer.epoch);

    let found = finding(cluster, &topic, "undecided").await;
    assert!(found["explanation"].as_str().unwrap().contains("Empty at epoch 1"), "{found:#}");
    follow(cluster, &found, "commit", &[]).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["committed"]);
}
