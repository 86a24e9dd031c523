//! Linger, and the limit on memory.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use fencepost_client::{Client, Compression, ErrorClass, ErrorKind, Producer, Record, Topic};
use fencepost_harness::{Cluster, Flavor, Proxy, eventually, patiently};
use fencepost_protocol::messages::produce::ProduceRequest;
use tokio::task::JoinSet;

use super::{FOREVER, deliver, fate, numbered};
use crate::traffic::{accepting_stub, attempts, numbers};

const BUFFER: usize = 16 << 10;

fn is_pending(future: Pin<&mut impl Future>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

/// Sends until the buffer is full, and returns the values that were taken.
fn fill(producer: &Producer, topic: &Topic) -> Vec<String> {
    let mut taken = Vec::new();
    for value in numbered(BUFFER / 900 + 1, 900) {
        if let Err(error) = producer.try_send(topic, Record::new(&value)) {
            assert_eq!((error.kind(), error.class()), (ErrorKind::Busy, ErrorClass::Retriable));
            return taken;
        }
        taken.push(value);
    }
    panic!("the producer took more than its buffer holds");
}

#[tokio::test]
async fn records_that_come_within_the_linger_share_a_batch() {
    const LINGER: Duration = Duration::from_secs(1);
    let stub = accepting_stub(1, 1).await;
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let producer = Producer::builder(&client).linger(LINGER).build().await.unwrap();
    let (topic, start) = (client.topic("orders").await.unwrap(), Instant::now());
    producer.enqueue(&topic, Record::new("first")).await.unwrap();
    tokio::task::yield_now().await;
    deliver(&producer, &topic, Record::new("second")).await.unwrap();
    assert!(start.elapsed() >= LINGER);
    assert_eq!(attempts(&stub).iter().map(|attempt| attempt.count).collect::<Vec<_>>(), [2]);
}

#[tokio::test]
async fn neither_a_full_batch_nor_a_flush_waits_for_the_linger() {
    let stub = accepting_stub(1, 1).await;
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let producer = Producer::builder(&client).linger(FOREVER).batch_bytes(1000).build().await.unwrap();
    let full = producer.send("orders", Record::new(&[0; 600])).await.unwrap();
    let mut lingering = producer.send("orders", Record::new(&[0; 600])).await.unwrap();
    fate(full).await.unwrap();
    assert!(is_pending(Pin::new(&mut lingering)));
    patiently("the flush", producer.flush()).await.unwrap();
    assert!(!is_pending(Pin::new(&mut lingering)));
    assert_eq!(attempts(&stub).len(), 2);
}

#[fencepost_harness::test]
async fn behind_five_requests_a_batch_goes_on_filling_until_another_request_takes_it_along() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (name, proxy) = (cluster.topic(7).await, Proxy::start(cluster).await);
    let client = Client::connect(proxy.bootstrap()).await.unwrap();
    let producer = Producer::builder(&client).batch_bytes(1000).linger(Duration::ZERO).build().await.unwrap();
    let topic = client.topic(&name).await.unwrap();
    let send = async |partition, bytes| {
        producer.enqueue(&topic, Record::new(&vec![0; bytes]).partition(partition)).await.unwrap();
    };
    let replies = proxy.on::<ProduceRequest>().once().hold_reply();
    for partition in 0..5 {
        send(partition, 1).await;
        eventually("a batch", || async { numbers(&proxy, partition).len() == 1 }).await;
    }
    for _ in 0..2 {
        send(5, 1).await;
        client.refresh().await.unwrap();
    }
    send(6, 1000).await;
    eventually("the batches", || async { !numbers(&proxy, 6).is_empty() }).await;
    let waited: Vec<_> = attempts(&proxy).into_iter().filter(|attempt| attempt.partition == 5).collect();
    assert!(matches!(&waited[..], [both] if both.count == 2), "{waited:?}");
    replies.held().await.release();
    producer.flush().await.unwrap();
}

#[fencepost_harness::test]
async fn a_full_buffer_makes_send_wait_and_a_cancelled_send_appends_nothing() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (name, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
    let replies = proxy.on::<ProduceRequest>().once().hold_reply();
    let client = Client::connect(proxy.bootstrap()).await.unwrap();
    let producer = Producer::builder(&client).buffer_bytes(BUFFER).linger(FOREVER).build().await.unwrap();
    let topic = client.topic(&name).await.unwrap();
    let mut expected = fill(&producer, &topic);
    let held = replies.held().await;

    let (cancelled, patient) = ("c".repeat(3000), "p".repeat(3000));
    let mut abandoned = Box::pin(producer.send(&topic, Record::new(&cancelled)));
    for _ in 0..3 {
        assert!(is_pending(abandoned.as_mut()));
        tokio::task::yield_now().await;
    }
    let mut waiting = pin!(producer.send(&topic, Record::new(&patient)));
    assert!(is_pending(waiting.as_mut()));
    drop(abandoned);
    held.release();
    waiting.await.unwrap();
    producer.flush().await.unwrap();
    expected.push(patient.clone());
    assert!(cluster.committed_values(&name).await == expected);
}

#[tokio::test]
async fn a_send_that_finds_no_room_in_time_says_that_the_buffer_is_full() {
    let stub = accepting_stub(1, 1).await;
    stub.script::<ProduceRequest>(|_, _| fencepost_harness::Reply::Silence);
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let builder = Producer::builder(&client).buffer_bytes(BUFFER).send_timeout(Duration::from_millis(50));
    let (producer, topic) = (builder.build().await.unwrap(), client.topic("orders").await.unwrap());
    fill(&producer, &topic);
    let error = producer.send(&topic, Record::new(&[0; 3000])).await.unwrap_err();
    assert_eq!((error.kind(), error.class()), (ErrorKind::Timeout, ErrorClass::Retriable));
    assert!(error.to_string().contains("buffer of 16384 bytes is full"), "{error}");
}

#[tokio::test]
async fn try_send_is_busy_only_until_the_topic_is_known_or_lingering_batches_have_left() {
    let stub = accepting_stub(1, 8).await;
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let producer = Producer::builder(&client).buffer_bytes(2048).linger(FOREVER).build().await.unwrap();
    assert_eq!(producer.try_send("orders", Record::new("x")).unwrap_err().kind(), ErrorKind::Busy);
    for partition in 0..8 {
        eventually("room", || async { producer.try_send("orders", Record::new("x").partition(partition)).is_ok() })
            .await;
    }
    producer.close().await.unwrap();
    assert_eq!(attempts(&stub).len(), 8);
}

#[tokio::test]
async fn no_batch_lingers_while_a_sender_waits_for_its_memory() {
    let stub = accepting_stub(1, 8).await;
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let builder = Producer::builder(&client).buffer_bytes(2048).linger(FOREVER);
    let (producer, topic) = (builder.build().await.unwrap(), client.topic("orders").await.unwrap());
    let mut senders = JoinSet::new();
    for partition in 0..8 {
        let (producer, topic) = (producer.clone(), topic.clone());
        senders.spawn(async move { producer.enqueue(&topic, Record::new("x").partition(partition)).await.unwrap() });
    }
    senders.join_all().await;
    producer.close().await.unwrap();
    assert_eq!(attempts(&stub).len(), 8);
}

#[tokio::test]
async fn a_record_larger_than_the_whole_buffer_is_still_sent() {
    let stub = accepting_stub(1, 1).await;
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let producer = Producer::builder(&client).buffer_bytes(BUFFER).linger(FOREVER).build().await.unwrap();
    for size in [10, 3 * BUFFER, 10] {
        producer.enqueue("orders", Record::new(&vec![0; size])).await.unwrap();
    }
    producer.close().await.unwrap();
    assert_eq!(attempts(&stub).len(), 3);
}

#[fencepost_harness::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_senders_keep_their_order_through_a_small_buffer_and_lost_connections() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (name, proxy) = (cluster.topic(3).await, Proxy::start(cluster).await);
    let every = |period: u32| {
        let mut count = 0;
        move |_: &ProduceRequest| (count += 1, count % period == 0).1
    };
    let lost_replies = proxy.on::<ProduceRequest>().when(every(11)).drop_reply();
    let lost_requests = proxy.on::<ProduceRequest>().when(every(17)).drop_request();
    let client = Client::connect(proxy.bootstrap()).await.unwrap();
    let builder = Producer::builder(&client).buffer_bytes(256 << 10).batch_bytes(20_000).compression(Compression::Gzip);
    let producer = builder.linger(Duration::from_millis(1)).build().await.unwrap();

    let (keys, values, mut senders) = (numbered(6, 0), numbered(3000, 100), JoinSet::new());
    for key in keys.clone() {
        let (producer, name, values) = (producer.clone(), name.clone(), values.clone());
        senders.spawn(async move {
            for values in values.chunks(500) {
                for value in values {
                    producer.enqueue(&name, Record::new(value).key(&key)).await.unwrap();
                }
                producer.flush().await.unwrap();
            }
        });
    }
    patiently("the senders", senders.join_all()).await;
    assert!(lost_replies.hits() > 0 && lost_requests.hits() > 0);
    let read = cluster.committed(&name).await;
    for key in keys {
        let own = read.iter().filter(|record| record.key.as_deref() == Some(key.as_bytes()));
        assert!(own.map(|record| record.text()).eq(values.iter().cloned()), "key {key}");
    }
}
