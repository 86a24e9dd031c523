//! What we write is what Java reads.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use fencepost_client::{Acks, Client, Compression, ErrorClass, ErrorKind, Header, Producer, Record};
use fencepost_harness::{Cluster, Flavor, Proxy, eventually, on_every_broker};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::produce::ProduceRequest;

use super::{deliver, fate, numbered, producer_of};
use crate::traffic::attempts;

const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// The codec and the record count of each batch that the proxy has seen.
fn batches_seen(proxy: &Proxy) -> Vec<(Compression, i32)> {
    attempts(proxy).iter().map(|attempt| (attempt.codec, attempt.count)).collect()
}

on_every_broker! {
    async fn deliveries_give_the_offsets_at_which_java_finds_the_records(cluster) {
        let name = cluster.topic(1).await;
        let (_, producer, topic) = producer_of(cluster.bootstrap(), &name).await;
        let (values, mut offsets) = (numbered(30, 0), Vec::new());
        for batch in values.chunks(10) {
            let mut deliveries = Vec::new();
            for value in batch {
                deliveries.push(producer.send(&topic, Record::new(value)).await.unwrap());
            }
            for delivery in deliveries {
                offsets.push(fate(delivery).await.unwrap().offset().unwrap());
            }
        }
        let read: Vec<_> = cluster.committed(&name).await.iter().map(|record| (record.offset, record.text())).collect();
        assert_eq!(read, offsets.into_iter().zip(values).collect::<Vec<_>>());
    }

    async fn java_reads_small_batches_in_every_codec(cluster) {
        let (name, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
        let client = Client::connect(proxy.bootstrap()).await.unwrap();
        let values = numbered(50, 40);
        for (codec, values) in CODECS.into_iter().zip(values.chunks(10)) {
            let builder = Producer::builder(&client).compression(codec).linger(Duration::from_secs(100));
            let producer = builder.build().await.unwrap();
            producer.enqueue_all(&name, &values.iter().map(Record::new).collect::<Vec<_>>()).await.unwrap();
            producer.close().await.unwrap();
        }
        assert_eq!(batches_seen(&proxy), CODECS.map(|codec| (codec, 10)));
        assert_eq!(cluster.committed_values(&name).await, values);
    }

    async fn null_and_empty_stay_apart_and_headers_keep_their_order(cluster) {
        let name = cluster.topic(1).await;
        let (_, producer, topic) = producer_of(cluster.bootstrap(), &name).await;
        let headers = [Header::null("twice"), Header::new("", b"x"), Header::new("twice", b"")];
        let records = [Record::null(), Record::new("").key(""), Record::null().key(""), Record::new("").headers(&headers)];
        producer.enqueue_all(&topic, &records).await.unwrap();
        producer.close().await.unwrap();

        let (read, empty) = (cluster.committed(&name).await, Some(Bytes::new()));
        let lengths = |bytes: &Option<Bytes>| bytes.as_ref().map(Bytes::len);
        let shapes: Vec<_> = read.iter().map(|record| (lengths(&record.key), lengths(&record.value))).collect();
        assert_eq!(shapes, [(None, None), (Some(0), Some(0)), (Some(0), None), (None, Some(0))]);
        assert_eq!(read[3].headers, [("twice".into(), None), (String::new(), Some("x".into())), ("twice".into(), empty)]);
    }

    async fn one_batch_keeps_timestamps_of_today_zero_and_next_month(cluster) {
        let name = cluster.topic(1).await;
        let (_, producer, topic) = producer_of(cluster.bootstrap(), &name).await;
        let before = now();
        let given = [before, 0, before + 30 * 86_400_000];
        let mut records = given.map(|timestamp| Record::new("given").timestamp(timestamp)).to_vec();
        records.push(Record::new("by the clock"));
        producer.enqueue_all(&topic, &records).await.unwrap();
        producer.close().await.unwrap();

        let read: Vec<_> = cluster.committed(&name).await.iter().map(|record| record.timestamp).collect();
        assert_eq!(read[..3], given);
        assert!((before..=now()).contains(&read[3]), "{read:?}");
    }

    async fn weaker_guarantees_on_request_store_records_without_a_producer_id(cluster) {
        let (name, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
        let client = Client::connect(proxy.bootstrap()).await.unwrap();
        let topic = client.topic(&name).await.unwrap();
        let mut offsets = Vec::new();
        for acks in [Acks::All, Acks::Leader, Acks::None] {
            let producer = Producer::builder(&client).acks(acks).idempotent(false).build().await.unwrap();
            for _ in 0..2 {
                offsets.push(deliver(&producer, &topic, Record::new("x")).await.unwrap().offset());
            }
        }
        assert_eq!(offsets, [Some(0), Some(1), Some(2), Some(3), None, None]);
        eventually("the unacknowledged records", || async { cluster.committed(&name).await.len() == 6 }).await;
        let acks: Vec<_> = proxy.seen::<ProduceRequest>().iter().map(|(_, request)| request.acks).collect();
        assert_eq!(acks, [-1, -1, 1, 1, 0, 0]);
        assert!(proxy.seen::<InitProducerIdRequest>().is_empty());
    }
}

on_every_broker! {
    [v2, kafka28]
    /// A full batch fills several lz4 blocks, and is compressed on another thread while a short one overtakes it.
    async fn java_reads_large_batches_in_order_in_every_codec(cluster) {
        let proxy = Proxy::start(cluster).await;
        let client = Client::connect(proxy.bootstrap()).await.unwrap();
        let values = numbered(905, 1000);
        for codec in CODECS {
            let name = cluster.topic(1).await;
            let builder = Producer::builder(&client).compression(codec).batch_bytes(303_000);
            let producer = builder.linger(Duration::from_secs(100)).build().await.unwrap();
            producer.enqueue_all(&name, &values.iter().map(Record::new).collect::<Vec<_>>()).await.unwrap();
            producer.close().await.unwrap();
            assert_eq!(batches_seen(&proxy), [(codec, 300), (codec, 300), (codec, 300), (codec, 5)]);
            assert!(cluster.committed_values(&name).await == values, "{codec}");
            proxy.forget_seen();
        }
    }

    async fn an_invalid_record_fails_alone_and_the_producer_goes_on(cluster) {
        let name = cluster.topic_with(1).set("cleanup.policy", "compact").create().await;
        let (_, producer, topic) = producer_of(cluster.bootstrap(), &name).await;
        deliver(&producer, &topic, Record::new("before").key("a")).await.unwrap();
        let error = deliver(&producer, &topic, Record::new("no key")).await.unwrap_err();
        assert_eq!((error.code(), error.class()), (Some(ErrorCode::INVALID_RECORD), ErrorClass::Fatal), "{error}");
        assert!(error.to_string().contains("without key"), "{error}");
        deliver(&producer, &topic, Record::new("after").key("b")).await.unwrap();
        assert_eq!(cluster.committed_values(&name).await, ["before", "after"]);
    }
}

#[fencepost_harness::test]
async fn a_delivery_gives_the_time_that_the_broker_set() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let name = cluster.topic_with(1).set("message.timestamp.type", "LogAppendTime").create().await;
    let (_, producer, topic) = producer_of(cluster.bootstrap(), &name).await;
    let delivered = deliver(&producer, &topic, Record::new("x").timestamp(7)).await.unwrap();
    assert_eq!(delivered.log_append_time(), Some(cluster.committed(&name).await[0].timestamp));
}

#[fencepost_harness::test]
async fn enqueue_all_stops_at_the_first_record_that_cannot_be_sent() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let name = cluster.topic(1).await;
    let (_, producer, topic) = producer_of(cluster.bootstrap(), &name).await;
    let records = [Record::new("a"), Record::new("b"), Record::new("c").timestamp(-2), Record::new("d")];
    let error = producer.enqueue_all(&topic, &records).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("the first 2 of 4 records"), "{error}");
    producer.close().await.unwrap();
    assert_eq!(cluster.committed_values(&name).await, ["a", "b"]);
}
