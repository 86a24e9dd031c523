//! What the snapshots count, beside what a proxy or a stub saw, and what a watcher hears of.

use std::time::Duration;

use fencepost_client::{
    Activity, Assignment, BrokerMetrics, Client, Consumer, ErrorKind, Failure, Failures, Producer, Record, Start,
};
use fencepost_harness::{Cluster, Flavor, Proxy, Reply, eventually, patiently, unique};
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_protocol::{ApiKey, ErrorCode};

use crate::consumer::next_batch;
use crate::producer::{deliver, producer_of};
use crate::traffic::{accepting_stub, attempts, reply};

fn only_broker(client: &Client) -> BrokerMetrics {
    let [broker] = client.metrics().brokers.try_into().unwrap();
    broker
}

async fn next_failure(failures: &mut Failures) -> Failure {
    patiently("a failure", failures.recv()).await.unwrap()
}

#[fencepost_harness::test]
async fn a_resent_batch_counts_once_and_the_brokers_counts_match_the_wire() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (name, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
    let client = Client::connect(proxy.bootstrap()).await.unwrap();
    let (topic, mut failures) = (client.topic(&name).await.unwrap(), client.failures());
    let producer = Producer::builder(&client).linger(Duration::from_secs(100)).build().await.unwrap();
    proxy.on::<ProduceRequest>().once().drop_reply();
    producer.enqueue_all(&topic, &[Record::new("a"), Record::new("b"), Record::new("c")]).await.unwrap();
    producer.flush().await.unwrap();

    let (sent, counts) = (attempts(&proxy), producer.metrics());
    assert_eq!((counts.records, counts.batches, counts.bytes), (3, 1, sent[0].bytes.len() as u64));
    assert_eq!((counts.retries, counts.failed_records), (sent.len() as u64 - 1, 0));
    assert_eq!((counts.in_flight, counts.buffer_used, counts.delivery_latency.count()), (0, 0, 1));
    assert_eq!(client.metrics().producers, [counts]);
    let failure = next_failure(&mut failures).await;
    assert_eq!((failure.activity, failure.error.kind()), (Activity::Connecting, ErrorKind::Disconnected));

    client.refresh().await.unwrap();
    let broker = only_broker(&client);
    // The handshake is not counted: ApiVersions, and the Metadata that asks for the cluster id.
    let after_versions = proxy.seen_keys().into_iter().filter(|key| *key != ApiKey::API_VERSIONS).count();
    let requests = (after_versions - proxy.connections()) as u64;
    assert_eq!((broker.requests, broker.request_latency.count(), broker.in_flight), (requests, requests - 1, 0));
    assert_eq!((broker.connects, broker.connections), (proxy.connections() as u64, broker.connects - 1));
    assert_eq!((broker.disconnects, broker.timeouts, broker.broker_id), (1, 0, Some(1)));
    assert!(broker.bytes_sent > 2 * sent[0].bytes.len() as u64 && broker.bytes_received > 0, "{broker:?}");

    producer.close().await.unwrap();
    eventually("the producer to leave the snapshot", || async { client.metrics().producers.is_empty() }).await;
}

#[fencepost_harness::test]
async fn a_consumer_counts_what_it_returned_and_how_far_behind_it_is() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, proxy, group) = (cluster.topic(1).await, Proxy::start(cluster).await, unique("group"));
    let (_, producer, handle) = producer_of(cluster.bootstrap(), &topic).await;
    for value in ["a", "b", "c"] {
        deliver(&producer, &handle, Record::new(value)).await.unwrap();
    }
    proxy.on::<FetchRequest>().once().drop_reply();
    let client = Client::connect(proxy.bootstrap()).await.unwrap();
    let builder = Consumer::builder(&client).group(&group);
    let mut consumer = builder.assign([Assignment::topic(&topic).start(Start::Beginning)]).await.unwrap();
    let batch = next_batch(&mut consumer).await;
    consumer.mark(&batch);
    consumer.commit().await.unwrap();

    let [counts] = client.metrics().consumers.try_into().unwrap();
    // A record with a value of one byte and no key takes eight.
    assert_eq!((counts.records, counts.batches, counts.bytes, counts.retries), (1, 1, 8, 1));
    assert_eq!((counts.group, counts.commit_latency.count(), counts.failed_commits), (Some(group), 1, 0));
    let [partition] = counts.partitions.try_into().unwrap();
    assert_eq!((partition.topic, partition.position, partition.lag), (topic, Some(1), Some(2)));
    assert!(counts.buffer_used > 0);

    next_batch(&mut consumer).await;
    next_batch(&mut consumer).await;
    let counts = consumer.metrics();
    assert_eq!((counts.records, counts.buffer_used, counts.partitions[0].lag), (3, 0, Some(0)));
    let _handle = consumer.handle();
    drop(consumer);
    eventually("the consumer to leave the snapshot", || async { client.metrics().consumers.is_empty() }).await;
}

#[fencepost_harness::test]
async fn a_member_that_stops_reading_is_reported_without_anybody_calling_it() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, group) = (cluster.topic(1).await, unique("group"));
    let client = Client::connect(cluster.bootstrap()).await.unwrap();
    let builder = Consumer::builder(&client).group(&group).max_poll_interval(Duration::from_secs(1));
    let (mut failures, mut consumer) = (client.failures(), builder.subscribe([&topic]).await.unwrap());
    patiently("an assignment", consumer.next_event()).await.unwrap();
    assert_eq!(consumer.metrics().rebalances, 1);

    let failure = next_failure(&mut failures).await;
    assert_eq!(failure.activity, Activity::Joining);
    crate::consumer::assert_says(&failure.error, &[&group, "nothing was read for 1s", "max.poll.interval.ms"]);
}

#[tokio::test]
async fn a_silent_broker_shows_as_requests_in_flight_a_full_buffer_and_a_timeout() {
    let stub = accepting_stub(1, 1).await;
    stub.script::<ProduceRequest>(|_, _| Reply::Silence);
    let client = Client::builder(stub.bootstrap()).request_timeout(Duration::from_secs(1)).connect().await.unwrap();
    let producer = Producer::builder(&client).buffer_bytes(4096).build().await.unwrap();
    let sender = producer.clone();
    tokio::spawn(async move { while sender.enqueue("orders", Record::new(&[0; 3000])).await.is_ok() {} });

    eventually("the producer to be stuck", || async {
        let counts = producer.metrics();
        (counts.in_flight, counts.buffer_used, counts.buffer_size, counts.waiting_sends) == (1, 4096, 4096, 1)
            && only_broker(&client).in_flight == 1
    })
    .await;
    eventually("a timeout", || async { only_broker(&client).timeouts > 0 }).await;
    assert_eq!(producer.metrics().records, 0);
}

#[tokio::test]
async fn a_broker_that_stays_away_is_reported_once() {
    let stub = accepting_stub(1, 1).await;
    stub.refuse_connections();
    let pause = Duration::from_millis(1);
    let client = Client::builder(stub.bootstrap()).reconnect_backoff(pause, pause).build_lazy().unwrap();
    let mut failures = client.failures();
    for _ in 0..3 {
        client.refresh().await.unwrap_err();
    }
    let broker = only_broker(&client);
    assert_eq!((broker.connect_failures, broker.connects, broker.broker_id), (3, 0, None));

    drop(client);
    let mut heard = Vec::new();
    while let Some(failure) = patiently("a failure or the end", failures.recv()).await {
        heard.push(failure.activity);
    }
    assert_eq!(heard, [Activity::Connecting, Activity::Discovering]);
}

#[tokio::test]
async fn a_slow_watcher_learns_how_much_it_missed_and_takes_no_error_from_the_flush() {
    let stub = accepting_stub(1, 1).await;
    stub.on::<ProduceRequest>(|_, request| reply(&request, ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    let client = Client::builder(stub.bootstrap()).retry_backoff(Duration::ZERO, Duration::ZERO).build_lazy().unwrap();
    let (producer, mut failures) = (Producer::builder(&client).build().await.unwrap(), client.failures());
    for _ in 0..70 {
        producer.enqueue("orders", Record::new("x")).await.unwrap();
        assert_eq!(producer.flush().await.unwrap_err().kind(), ErrorKind::Denied);
    }
    let first = next_failure(&mut failures).await;
    assert_eq!((first.activity, first.error.kind(), first.missed), (Activity::Producing, ErrorKind::Denied, 6));
    assert_eq!(next_failure(&mut failures).await.missed, 0);
    assert_eq!((producer.metrics().failed_records, producer.metrics().records), (70, 0));
}
