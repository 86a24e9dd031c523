//! A node of Apache Kafka that is cut off while it leads partitions and coordinates groups.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fencepost_client::{
    Acks, Client, ClientBuilder, Consumer, ErrorKind, GroupProtocol, OutOfRange, Producer, Record, Start,
};
use fencepost_harness::{Cluster, Flavor, Proxy, eventually, patiently};
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_protocol::messages::offset_fetch::OffsetFetchRequest;
use tokio::net::TcpStream;

use crate::consumer::{all_values, next_batch, next_values};
use crate::producer::deliver;

/// Longer than any test waits, so that neither the metadata's age nor a request's timeout can be what moves a client.
const NEVER: Duration = Duration::from_secs(3600);

#[fencepost_harness::test]
async fn clients_leave_a_deposed_broker() {
    leave(Flavor::V2, GroupProtocol::Consumer).await;
}

#[fencepost_harness::test(long)]
async fn clients_leave_a_deposed_broker_of_kafka_39() {
    leave(Flavor::Kafka39, GroupProtocol::Classic).await;
}

/// Node 2, which is to be deposed, comes first in the bootstrap list.
fn builder(cluster: &Cluster) -> ClientBuilder {
    Client::builder(format!("{},{}", cluster.address(2), cluster.address(1))).metadata_max_age(NEVER)
}

async fn connect(cluster: &Cluster) -> Client {
    builder(cluster).timeout(NEVER).request_timeout(NEVER).connect().await.unwrap()
}

async fn leave(flavor: Flavor, protocol: GroupProtocol) {
    let cluster = Cluster::pair(flavor).start().await;
    let read = cluster.topic_on(&[&[2, 1]]).await;
    let written = cluster.topic_on(&[&[2, 1]]).await;
    let replaced = cluster.topic_on(&[&[1]]).await;
    let group = cluster.group_on(2).await;
    let healthy_group = cluster.group_on(1).await;
    cluster.write(&read, ["1", "2", "3", "4", "5"]).await;

    let mut idle = Consumer::builder(&connect(&cluster).await).assign([&read]).await.unwrap();
    read_through(&mut idle, "5").await;
    let paused = Consumer::builder(&connect(&cluster).await).on_out_of_range(OutOfRange::Beginning);
    let mut paused = paused.assign([&read]).await.unwrap();
    paused.pause(&read, 0).unwrap();
    let member = Consumer::builder(&connect(&cluster).await).group(&group).group_protocol(protocol);
    let mut member = member.auto_commit_interval(NEVER).subscribe([&read]).await.unwrap();
    read_through(&mut member, "5").await;
    member.commit().await.unwrap();
    let writing_client = connect(&cluster).await;
    let topic = writing_client.topic(&written).await.unwrap();
    let producer = Producer::builder(&writing_client).delivery_timeout(NEVER).build().await.unwrap();
    deliver(&producer, &topic, Record::new("before")).await.unwrap();
    let careless_client = connect(&cluster).await;
    let careless = Producer::builder(&careless_client).acks(Acks::Leader).build().await.unwrap();
    let careless_topic = careless_client.topic(&replaced).await.unwrap();

    cluster.cut_off(2).await;
    cluster.write(&read, ["6", "7", "8"]).await;
    cluster.delete_topic(&replaced).await;
    cluster.topic_with(1).name(&replaced).on_nodes(&[1]).create().await;

    // Clients that were there before, and get no error from the deposed node.
    assert_eq!(read_through(&mut idle, "8").await, ["6", "7", "8"]);
    assert_eq!(read_through(&mut member, "8").await, ["6", "7", "8"]);
    patiently("a commit at the new coordinator", member.commit()).await.unwrap();
    assert_eq!(cluster.group_offset(&group, &read, 0).await, Some(8));
    deliver(&producer, &topic, Record::new("after")).await.unwrap();
    assert_eq!(cluster.committed_values(&written).await, ["before", "after"]);
    let old_id = careless_topic.id();
    careless_client.refresh().await.unwrap();
    assert_ne!(careless_topic.id(), old_id);
    deliver(&careless, &careless_topic, Record::new("new")).await.unwrap();

    // New clients, also one that knows only the deposed node.
    for client in [connect(&cluster).await, Client::connect(cluster.address(2).to_string()).await.unwrap()] {
        let mut consumer = Consumer::builder(&client).until_end(true).assign([&read]).await.unwrap();
        assert_eq!(all_values(&mut consumer).await.len(), 8);
        assert_eq!(client.call(&MetadataRequest::default()).await.unwrap().brokers.len(), 1);
        assert_eq!(client.committed_offsets(&group).await.unwrap().get(&read, 0).unwrap().next_offset(), 8);
    }

    // The deposed leader calls this offset out of range, and no leader epoch comes with it.
    cluster.write(&read, ["9"]).await;
    paused.seek(&read, 0, Start::Offset(8)).unwrap();
    paused.resume(&read, 0).unwrap();
    assert_eq!(next_values(&mut paused).await, ["9"]);

    old_metadata_is_not_taken_back(&cluster, &replaced).await;
    an_offset_of_a_later_leader_is_not_out_of_range(&cluster, &read, &healthy_group).await;
}

/// Marks and returns what comes up to and with `last`.
async fn read_through(consumer: &mut Consumer, last: &str) -> Vec<String> {
    let mut values = Vec::new();
    while values.last().is_none_or(|value| value != last) {
        let batch = next_batch(consumer).await;
        consumer.mark(&batch);
        values.extend(crate::consumer::values(&batch));
    }
    values
}

/// Settings for a client that can connect to the healthy node only while the flag is set.
fn behind_a_switch(cluster: &Cluster, is_reachable: &Arc<AtomicBool>) -> ClientBuilder {
    let healthy = cluster.address(1);
    let is_reachable = is_reachable.clone();
    builder(cluster).timeout(Duration::from_secs(4)).dialer(move |host, port| {
        let is_refused = port == healthy.port() && !is_reachable.load(Ordering::SeqCst);
        async move {
            if is_refused {
                Err(io::ErrorKind::ConnectionRefused.into())
            } else {
                TcpStream::connect((host, port)).await
            }
        }
    })
}

async fn old_metadata_is_not_taken_back(cluster: &Cluster, replaced: &str) {
    let is_reachable = Arc::new(AtomicBool::new(true));
    let builder = behind_a_switch(cluster, &is_reachable).connection_max_idle(Duration::from_millis(200));
    let client = builder.connect().await.unwrap();
    let topic = client.topic(replaced).await.unwrap();
    let id = topic.id();

    is_reachable.store(false, Ordering::SeqCst);
    eventually("the idle connections to close", || async {
        client.metrics().brokers.iter().all(|broker| broker.connections == 0)
    })
    .await;
    assert_eq!(client.refresh().await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(topic.id(), id);
    assert!(client.metrics().brokers.iter().all(|broker| broker.broker_id != Some(2)));
}

/// The group's coordinator is healthy, while the metadata comes from the deposed leader, whose log ends at 5.
async fn an_offset_of_a_later_leader_is_not_out_of_range(cluster: &Cluster, topic: &str, group: &str) {
    let mut first = Consumer::builder(&connect(cluster).await).group(group).assign([topic]).await.unwrap();
    read_through(&mut first, "9").await;
    first.commit().await.unwrap();
    cluster.write(topic, ["10"]).await;

    let proxy = Proxy::start(cluster).await;
    let no_news = proxy.on::<MetadataRequest>().to_node(1).drop_request();
    let client = Client::connect(proxy.address(2).to_string()).await.unwrap();
    no_news.remove();
    let names_topics = |request: &MetadataRequest| request.topics.as_ref().is_some_and(|topics| !topics.is_empty());
    let no_news = proxy.on::<MetadataRequest>().to_node(1).when(names_topics).drop_request();
    let builder = Consumer::builder(&client).group(group).on_out_of_range(OutOfRange::Beginning);
    let mut consumer = builder.assign([topic]).await.unwrap();
    proxy.wait_for::<OffsetFetchRequest>(1).await;
    proxy.wait_for::<MetadataRequest>(proxy.seen::<MetadataRequest>().len() + 5).await;
    assert!(proxy.seen::<FetchRequest>().is_empty());
    no_news.remove();
    assert_eq!(next_values(&mut consumer).await, ["10"]);
}
