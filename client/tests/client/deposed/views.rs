//! Which broker's metadata a client believes, with scripted brokers that disagree.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_client::seam::Connection;
use fencepost_client::seam::request::{Call, Coordinator, Route};
use fencepost_client::{Client, Consumer, OutOfRange, Producer, Record, Start};
use fencepost_harness::{Cluster, Flavor, Proxy, Reply, Stub, eventually, patiently, unique};
use fencepost_protocol::ApiKey;
use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::heartbeat::{HeartbeatRequest, HeartbeatResponse};
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_protocol::messages::offset_fetch::OffsetFetchRequest;
use fencepost_protocol::messages::produce::ProduceRequest;

use crate::consumer::{assert_says, next_error, next_values};
use crate::producer::{deliver, fate};
use crate::traffic::{accepting_stub, attempts};

const NEVER: Duration = Duration::from_secs(3600);

/// Freezes what these nodes say, and has the others drop them and give partition 0 to the last node.
fn depose(stub: &Stub, nodes: &'static [i32]) {
    let old = stub.metadata();
    stub.script::<MetadataRequest>(move |incoming, request| {
        let mut reply = old.clone();
        reply.topics.retain(|topic| request.topics.iter().flatten().any(|asked| asked.name == topic.name));
        if nodes.contains(&incoming.node) { Reply::Answer(reply) } else { Reply::Pass }
    });
    stub.edit_metadata(|metadata| {
        metadata.brokers.retain(|broker| !nodes.contains(&broker.node_id));
        let partition = &mut metadata.topics[0].partitions[0];
        partition.leader_id = metadata.brokers.last().unwrap().node_id;
        partition.leader_epoch += 1;
    });
}

/// Has every node give the metadata offset that `offset_of` returns for it.
async fn give_offsets(stub: &Stub, offset_of: impl Fn(i32) -> i64 + Send + 'static) {
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let versions = client.call_broker(1, &Connection::api_versions_request()).await.unwrap();
    stub.script::<ApiVersionsRequest>(move |incoming, _| {
        Reply::Answer(versions.clone().finalized_features_epoch(offset_of(incoming.node)))
    });
}

async fn live_brokers(client: &Client) -> BTreeSet<i32> {
    let brokers = client.call(&MetadataRequest::default()).await.unwrap().brokers;
    brokers.iter().map(|broker| broker.node_id).collect()
}

#[tokio::test]
async fn without_metadata_offsets_one_refresh_leaves_a_deposed_broker_for_good() {
    let stub = accepting_stub(2, 1).await;
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let topic = client.topic("orders").await.unwrap();
    let producer = Producer::builder(&client).build().await.unwrap();
    depose(&stub, &[1]);
    for _ in 0..3 {
        client.refresh().await.unwrap();
        deliver(&producer, &topic, Record::new("x")).await.unwrap();
        assert_eq!(live_brokers(&client).await, [2].into());
    }
    assert!(attempts(&stub).iter().all(|attempt| attempt.node == 2));
    // With no topic in use, the lists of brokers alone tell.
    assert_eq!(live_brokers(&Client::connect(stub.bootstrap()).await.unwrap()).await, [2].into());
}

#[tokio::test]
async fn a_coordinator_that_has_left_the_cluster_is_looked_up_again_without_any_error() {
    let stub = accepting_stub(2, 1).await;
    stub.on::<HeartbeatRequest>(|_, _| HeartbeatResponse::default());
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let group = Coordinator::of_group("readers");
    let beat = async || {
        Call::new(&client).send(Route::Coordinator(&group), &HeartbeatRequest::default()).await.unwrap();
        stub.requests().into_iter().rfind(|request| request.header.api_key == ApiKey::HEARTBEAT).unwrap().node
    };
    assert_eq!(beat().await, 1);
    depose(&stub, &[1]);
    eventually("a heartbeat at the new coordinator", || async { beat().await == 2 }).await;
}

#[tokio::test]
async fn a_slow_healthy_broker_is_waited_for_when_only_the_deposed_one_is_quick() {
    let stub = accepting_stub(2, 1).await;
    depose(&stub, &[1]);
    let new_id = stub.topic("orders", 1);
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let topic = client.topic("orders").await.unwrap();
    let healthy = stub.metadata();
    stub.script::<MetadataRequest>(move |incoming, _| match incoming.node {
        2 => Reply::After(Duration::from_millis(2500), healthy.clone()),
        _ => Reply::Pass,
    });
    client.refresh().await.unwrap();
    assert_eq!(topic.id(), Some(new_id));
}

#[tokio::test]
async fn two_deposed_brokers_that_agree_do_not_keep_a_client() {
    let stub = accepting_stub(4, 1).await;
    let client = Client::connect(stub.address(1).to_string()).await.unwrap();
    depose(&stub, &[1, 2, 3]);
    eventually("the client to find the healthy broker", || async {
        client.refresh().await.unwrap();
        live_brokers(&client).await == [4].into()
    })
    .await;
}

#[tokio::test]
async fn a_write_that_a_deposed_leader_holds_goes_to_its_successor() {
    let stub = accepting_stub(2, 1).await;
    stub.script::<ProduceRequest>(|incoming, _| if incoming.node == 1 { Reply::Silence } else { Reply::Pass });
    let client = Client::builder(stub.bootstrap()).request_timeout(NEVER).connect().await.unwrap();
    let producer = Producer::builder(&client).delivery_timeout(NEVER).build().await.unwrap();
    let delivery = producer.send("orders", Record::new("x")).await.unwrap();
    stub.wait_for::<ProduceRequest>(1).await;
    depose(&stub, &[1]);
    fate(delivery).await.unwrap();
    assert_eq!(attempts(&stub).iter().map(|attempt| attempt.node).collect::<Vec<_>>(), [1, 2]);
}

#[tokio::test]
async fn another_brokers_lower_metadata_offset_is_believed_only_once_it_rises() {
    let stub = accepting_stub(2, 1).await;
    let offset = Arc::new(AtomicI64::new(10));
    let given = offset.clone();
    give_offsets(&stub, move |node| if node == 1 { 1000 } else { given.load(Ordering::SeqCst) }).await;
    let client = Client::builder(stub.address(1).to_string()).timeout(Duration::from_secs(3)).connect().await.unwrap();
    let topic = client.topic("orders").await.unwrap();
    let first_id = topic.id();

    stub.script::<MetadataRequest>(|incoming, _| if incoming.node == 1 { Reply::Close } else { Reply::Pass });
    let second_id = stub.topic("orders", 1);
    assert_says(&client.refresh().await.unwrap_err(), &["has older metadata than this client has seen"]);
    assert_eq!(topic.id(), first_id);
    offset.store(11, Ordering::SeqCst);
    client.refresh().await.unwrap();
    assert_eq!(topic.id(), Some(second_id));
}

#[tokio::test]
async fn brokers_whose_own_metadata_offsets_fall_are_still_believed() {
    let stub = accepting_stub(2, 1).await;
    let offset = Arc::new(AtomicI64::new(1000));
    let given = offset.clone();
    give_offsets(&stub, move |_| given.load(Ordering::SeqCst)).await;
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let topic = client.topic("orders").await.unwrap();

    offset.store(10, Ordering::SeqCst);
    let second_id = stub.topic("orders", 1);
    client.refresh().await.unwrap();
    assert_eq!(topic.id(), Some(second_id));
}

#[tokio::test]
async fn a_silent_second_broker_does_not_fail_a_refresh() {
    let stub = accepting_stub(2, 1).await;
    stub.script::<MetadataRequest>(|incoming, _| if incoming.node == 2 { Reply::Silence } else { Reply::Pass });
    let client = Client::builder(stub.address(1).to_string()).request_timeout(NEVER).connect().await.unwrap();
    // If each of these waited for it, they would outlast the test's patience.
    patiently("the lookups", async {
        for number in 0..400 {
            let name = format!("topic-{number}");
            stub.topic(&name, 1);
            client.topic(&name).await.unwrap();
        }
    })
    .await;
}

#[fencepost_harness::test]
async fn a_groups_offset_waits_for_metadata_of_its_leader_epoch() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let group = unique("group");
    cluster.write(&topic, ["old", "next"]).await;
    let proxy = Proxy::start(cluster).await;
    let client = Client::builder(proxy.bootstrap()).timeout(Duration::from_secs(5)).connect().await.unwrap();
    let builder = Consumer::builder(&client).group(&group).on_out_of_range(OutOfRange::Beginning);
    let marker = builder.clone().start(Start::End).assign([&topic]).await.unwrap();
    marker.mark_offset(&topic, 0, 1).unwrap();
    marker.commit().await.unwrap();
    marker.close().await.unwrap();

    proxy.on::<OffsetFetchRequest>().rewrite_reply(|reply| {
        reply.groups[0].topics[0].partitions[0].committed_leader_epoch = 1;
    });
    let epoch = Arc::new(Mutex::new(0));
    let given = epoch.clone();
    proxy.on::<MetadataRequest>().rewrite_reply(move |reply| {
        for partition in reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.leader_epoch = *given.lock().unwrap();
        }
    });
    proxy.on::<FetchRequest>().rewrite_request(|request| {
        for partition in request.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.current_leader_epoch = -1;
        }
    });
    let mut consumer = builder.assign([&topic]).await.unwrap();
    assert_says(&next_error(&mut consumer).await, &["stored in leader epoch 1", "know only epoch 0"]);
    *epoch.lock().unwrap() = 1;
    assert_eq!(next_values(&mut consumer).await, ["next"]);
}
