//! What a sender is told when records are not stored.

use std::time::Duration;

use fencepost_client::{Acks, Client, Compression, Error, ErrorClass, ErrorKind, Producer, Record};
use fencepost_harness::{Cluster, Flavor, Proxy, Reply, Stub, on_every_broker};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::fetch::{FetchRequest, FetchResponse};
use fencepost_protocol::messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use fencepost_protocol::messages::produce::ProduceRequest;

use super::{FOREVER, deliver, fate, numbered, producer_of};
use crate::traffic::{accepting_stub, attempts, reply};

/// The class and the last cause of a record that times out once `fault` has been arranged.
async fn timeout_after(fault: impl AsyncFnOnce(&Stub, &Client)) -> (ErrorClass, Error) {
    let stub = accepting_stub(1, 1).await;
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let topic = client.topic("orders").await.unwrap();
    fault(&stub, &client).await;
    let producer = Producer::builder(&client).delivery_timeout(Duration::from_secs(1)).build_lazy().unwrap();
    let error = deliver(&producer, &topic, Record::new("x")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
    assert!(error.to_string().contains("partition 0 of \"orders\""), "{error}");
    (error.class(), error.last_cause().unwrap_or_else(|| panic!("no cause: {error}")).clone())
}

fn assert_timeout((class, cause): (ErrorClass, Error), expected: ErrorClass, words: &str) {
    assert_eq!(class, expected, "{cause}");
    assert!(cause.to_string().contains(words), "{cause}");
}

#[tokio::test]
async fn a_record_that_times_out_unsent_is_retriable_and_says_what_it_lacked() {
    let (refused, stalled, leaderless, nameless) = tokio::join!(
        timeout_after(async |stub, _| stub.refuse_connections()),
        timeout_after(async |stub, _| stub.stop_reading()),
        timeout_after(async |stub, client| {
            stub.edit_metadata(|metadata| metadata.topics[0].partitions[0].leader_id = -1);
            client.refresh().await.unwrap();
        }),
        timeout_after(async |stub, _| stub.script::<InitProducerIdRequest>(|_, _| Reply::Silence)),
    );
    assert_timeout(refused, ErrorClass::Retriable, "lost the connection to");
    assert_timeout(stalled, ErrorClass::Retriable, "no connection to");
    assert_timeout(leaderless, ErrorClass::Retriable, "has no leader");
    assert_timeout(nameless, ErrorClass::Retriable, "producer id");
}

#[tokio::test]
async fn a_record_that_times_out_after_it_was_sent_is_unknown() {
    let late = ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND;
    let (silent, cut, refused) = tokio::join!(
        timeout_after(async |stub, _| stub.script::<ProduceRequest>(|_, _| Reply::Silence)),
        timeout_after(async |stub, _| stub.script::<ProduceRequest>(|_, _| Reply::Close)),
        timeout_after(async |stub, _| stub.on::<ProduceRequest>(move |_, request| reply(&request, late))),
    );
    assert_timeout(silent, ErrorClass::OutcomeUnknown, "has not answered");
    assert_timeout(cut, ErrorClass::OutcomeUnknown, "lost the connection to");
    assert_timeout(refused, ErrorClass::OutcomeUnknown, "NOT_ENOUGH_REPLICAS_AFTER_APPEND");
}

#[tokio::test]
async fn a_record_that_times_out_behind_a_throttle_is_retriable_and_never_sent() {
    let stub = accepting_stub(1, 1).await;
    stub.on::<FetchRequest>(|_, _| FetchResponse::default().throttle_time_ms(3000));
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let producer = Producer::builder(&client).delivery_timeout(Duration::from_secs(1)).build().await.unwrap();
    let topic = client.topic("orders").await.unwrap();
    deliver(&producer, &topic, Record::new("before")).await.unwrap();
    client.call(&FetchRequest::default()).await.unwrap();
    let error = deliver(&producer, &topic, Record::new("held back")).await.unwrap_err();
    assert_eq!(error.class(), ErrorClass::Retriable, "{error}");
    assert!(error.to_string().contains("is throttling this client"), "{error}");

    client.refresh().await.unwrap();
    deliver(&producer, &topic, Record::new("after")).await.unwrap();
    assert_eq!(attempts(&stub).len(), 2);
}

#[tokio::test]
async fn a_denied_producer_id_fails_the_build_or_else_the_first_record() {
    let stub = accepting_stub(1, 1).await;
    let denied = ErrorCode::CLUSTER_AUTHORIZATION_FAILED;
    stub.on::<InitProducerIdRequest>(move |_, _| InitProducerIdResponse::default().error(denied));
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let (lazy, topic) = (Producer::builder(&client).build_lazy().unwrap(), client.topic("orders").await.unwrap());
    let eager = Producer::builder(&client).build().await.unwrap_err();
    for error in [eager, deliver(&lazy, &topic, Record::new("x")).await.unwrap_err()] {
        assert_eq!((error.kind(), error.class()), (ErrorKind::Denied, ErrorClass::Fatal));
        assert!(error.to_string().contains("IdempotentWrite"), "{error}");
    }
}

#[tokio::test]
async fn idempotence_without_all_acks_is_refused() {
    let client = Client::builder(Stub::start().await.bootstrap()).build_lazy().unwrap();
    let error = Producer::builder(&client).acks(Acks::Leader).idempotent(true).build_lazy().unwrap_err();
    assert!(error.to_string().contains("acks=all"), "{error}");
}

#[tokio::test]
async fn flush_reports_once_the_failures_that_no_delivery_has_told() {
    let stub = accepting_stub(1, 1).await;
    stub.on::<ProduceRequest>(|_, request| reply(&request, ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    let (_, producer, topic) = producer_of(stub.bootstrap(), "orders").await;
    deliver(&producer, &topic, Record::new("told")).await.unwrap_err();
    producer.flush().await.unwrap();

    producer.enqueue(&topic, Record::new("no delivery")).await.unwrap();
    drop(producer.send(&topic, Record::new("dropped delivery")).await.unwrap());
    let error = producer.flush().await.unwrap_err();
    assert_eq!((error.kind(), error.class()), (ErrorKind::Denied, ErrorClass::Fatal));
    assert!(error.to_string().starts_with("2 of the records sent failed"), "{error}");
    producer.flush().await.unwrap();

    producer.enqueue(&topic, Record::new("last")).await.unwrap();
    assert_eq!(producer.close().await.unwrap_err().kind(), ErrorKind::Denied);
}

#[tokio::test]
async fn a_record_over_the_producers_limit_is_refused_by_send() {
    let stub = accepting_stub(1, 1).await;
    let (_, producer, topic) = producer_of(stub.bootstrap(), "orders").await;
    let error = producer.send(&topic, Record::new(&vec![0; 1 << 20])).await.unwrap_err();
    assert_eq!((error.kind(), error.class()), (ErrorKind::TooLarge, ErrorClass::Fatal));
    assert!(error.to_string().contains("max_record_bytes"), "{error}");
    producer.close().await.unwrap();
    assert!(attempts(&stub).is_empty());
}

on_every_broker! {
    async fn a_batch_too_large_for_the_topic_is_split_until_only_the_oversized_record_fails(cluster) {
        for codec in [Compression::None, Compression::Lz4] {
            let name = cluster.topic_with(1).set("max.message.bytes", 1000).create().await;
            let proxy = Proxy::start(cluster).await;
            let client = Client::connect(proxy.bootstrap()).await.unwrap();
            let producer = Producer::builder(&client).compression(codec).linger(FOREVER).build().await.unwrap();
            let (mut values, mut deliveries) = (numbered(100, 30), Vec::new());
            values[61] = (0..500_u32).map(|n| format!("{:08x}", n.wrapping_mul(0x9e37_79b9))).collect();
            for value in &values {
                deliveries.push(producer.send(&name, Record::new(value)).await.unwrap());
            }
            assert!(producer.flush().await.unwrap_err().to_string().starts_with("1 of the records"));

            let error = fate(deliveries.remove(61)).await.unwrap_err();
            assert_eq!((error.kind(), error.class()), (ErrorKind::TooLarge, ErrorClass::Fatal));
            assert!(error.to_string().contains("max.message.bytes"), "{error}");
            for (offset, delivery) in (0..).zip(deliveries) {
                assert_eq!(fate(delivery).await.unwrap().offset(), Some(offset));
            }
            values.remove(61);
            assert_eq!(cluster.committed_values(&name).await, values);
            assert_eq!(attempts(&proxy).iter().take(2).map(|attempt| attempt.count).collect::<Vec<_>>(), [100, 50]);
        }
    }
}

#[fencepost_harness::test]
async fn sends_go_on_in_order_after_an_outage_in_which_some_expired() {
    let cluster = Cluster::builder(Flavor::V2).start().await;
    let (name, proxy) = (cluster.topic(1).await, Proxy::start(&cluster).await);
    let client = Client::connect(proxy.bootstrap()).await.unwrap();
    let builder = Producer::builder(&client).delivery_timeout(Duration::from_secs(5)).batch_bytes(0);
    let (producer, topic) = (builder.build().await.unwrap(), client.topic(&name).await.unwrap());
    cluster.write(&name, ["java"]).await;
    deliver(&producer, &topic, Record::new("before")).await.unwrap();

    // This batch takes a sequence that the broker never sees.
    let numbered_one = proxy.on::<ProduceRequest>().swallow_request();
    let sent = producer.send(&topic, Record::new("sent")).await.unwrap();
    numbered_one.hit().await;
    cluster.kill(1).await;
    numbered_one.remove();
    proxy.cut_connections();
    producer.enqueue_all(&topic, &[Record::new("expired"); 3]).await.unwrap();
    assert_eq!(fate(sent).await.unwrap_err().class(), ErrorClass::OutcomeUnknown);
    assert!(producer.flush().await.unwrap_err().to_string().starts_with("3 of the records"));

    cluster.start(1).await;
    // A broker that has just started can take longer than the delivery timeout over its first write.
    cluster.write(&name, ["java"]).await;
    producer.enqueue_all(&topic, &["a", "b", "c"].map(Record::new)).await.unwrap();
    producer.close().await.unwrap();
    assert_eq!(cluster.committed_values(&name).await, ["java", "before", "java", "a", "b", "c"]);
}
