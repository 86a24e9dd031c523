//! Another cluster takes the address of a live client.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_client::{Client, Consumer, ErrorClass, Producer, Record};
use fencepost_harness::{Cluster, Flavor, Proxy, Stub, eventually, unique};
use fencepost_protocol::ApiKey;
use fencepost_protocol::messages::delete_topics::DeleteTopicsRequest;
use fencepost_protocol::messages::metadata::MetadataRequest;
use tokio::net::TcpStream;

use crate::consumer::{assert_says, next_error, next_values};
use crate::producer::deliver;

const TIMEOUT: Duration = Duration::from_secs(5);

#[fencepost_harness::test]
async fn another_cluster_is_asked_only_who_it_is_and_work_goes_on_when_ours_is_back() {
    let ours = Cluster::shared(Flavor::V2).await;
    let theirs = Cluster::shared(Flavor::V1).await;
    let name = ours.topic(1).await;
    theirs.topic_with(1).name(&name).create().await;
    theirs.write(&name, ["theirs 0", "theirs 1"]).await;
    let our_proxy = Proxy::start(ours).await;
    let their_proxy = Proxy::start(theirs).await;
    let target = Arc::new(Mutex::new(our_proxy.address(1)));
    let dialed = target.clone();
    let builder = Client::builder(our_proxy.bootstrap()).timeout(TIMEOUT).auto_create_topics(true);
    let client = builder.dialer(move |_, _| TcpStream::connect(*dialed.lock().unwrap())).connect().await.unwrap();
    let topic = client.topic(&name).await.unwrap();
    let producer = Producer::builder(&client).delivery_timeout(TIMEOUT).build().await.unwrap();
    deliver(&producer, &topic, Record::new("ours 0")).await.unwrap();
    let mut consumer = Consumer::builder(&client).group(unique("group")).assign([&name]).await.unwrap();
    assert_eq!(next_values(&mut consumer).await, ["ours 0"]);
    consumer.mark_offset(&name, 0, 1).unwrap();

    *target.lock().unwrap() = their_proxy.address(1);
    our_proxy.cut_connections();
    eventually("the client to see the cut", || async {
        client.metrics().brokers.iter().all(|broker| broker.connections == 0)
    })
    .await;
    let handle = consumer.handle();
    let deletion = DeleteTopicsRequest::default();
    let (read, written, committed, deleted) = tokio::join!(
        next_error(&mut consumer),
        deliver(&producer, &topic, Record::new("astray")),
        handle.commit(),
        client.call(&deletion),
    );
    for error in [read, written.unwrap_err(), committed.unwrap_err(), deleted.unwrap_err()] {
        assert_says(&error, &["belongs to cluster", &theirs.id(), &ours.id()]);
    }
    assert!(their_proxy.seen_keys().iter().all(|key| [ApiKey::API_VERSIONS, ApiKey::METADATA].contains(key)));
    assert!(their_proxy.seen::<MetadataRequest>().iter().all(|(_, request)| request.topics == Some(Vec::new())));

    *target.lock().unwrap() = our_proxy.address(1);
    client.refresh().await.unwrap();
    deliver(&producer, &topic, Record::new("ours 1")).await.unwrap();
    assert_eq!(ours.committed_values(&name).await, ["ours 0", "ours 1"]);
    assert_eq!(theirs.committed_values(&name).await, ["theirs 0", "theirs 1"]);
}

#[tokio::test]
async fn a_broker_that_gives_no_cluster_id_is_not_taken_for_ours() {
    let stub = Stub::start().await;
    let client = Client::builder(stub.bootstrap()).timeout(Duration::from_secs(2)).connect().await.unwrap();
    stub.edit_metadata(|metadata| metadata.cluster_id = None);
    let error = client.call(&DeleteTopicsRequest::default()).await.unwrap_err();
    assert_says(&error, &["gives no cluster id"]);
    assert_eq!(error.class(), ErrorClass::Retriable);
}

#[tokio::test]
async fn a_connection_is_identified_once_and_not_for_each_request() {
    let stub = Stub::start().await;
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    stub.forget_seen();
    for _ in 0..3 {
        Producer::builder(&client).build().await.unwrap();
    }
    let keys = stub.seen_keys();
    let count = |wanted| keys.iter().filter(|key| **key == wanted).count();
    assert_eq!(count(ApiKey::INIT_PRODUCER_ID), 3);
    assert_eq!(count(ApiKey::METADATA), stub.connections() - 1);
}
