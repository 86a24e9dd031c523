//! The reader and the probe that proofs, salvage and diagnosis share.

use std::ops::Range;
use std::time::Duration;

use fencepost_client::seam::log::{Fate, Limit, Log, RecordDecoder};
use fencepost_client::{Client, ErrorKind, Isolation, Result};
use fencepost_harness::java::NewRecord;
use fencepost_harness::{Cluster, Flavor, Proxy, RawProducer, eventually, on_every_broker, unique};
use fencepost_protocol::messages::fetch::{FetchRequest, FetchResponse, PartitionData};

const LIMIT: Limit = Limit::Stall(Duration::from_secs(60));
const ALL: Range<i64> = 0..i64::MAX;

async fn open(bootstrap: String, topic: &str) -> Log {
    Log::open(&Client::connect(bootstrap).await.unwrap(), topic, 0, None, LIMIT).await.unwrap()
}

/// The values of the records, with a word for each marker.
async fn read(log: &Log, offsets: Range<i64>, isolation: Isolation) -> Result<Vec<String>> {
    let mut reader = log.read(offsets, isolation);
    let mut decoder = RecordDecoder::default();
    let mut seen = Vec::new();
    while let Some(batch) = reader.next().await? {
        if let Some(marker) = batch.marker().unwrap() {
            seen.push(if marker.committed { "COMMIT" } else { "ABORT" }.to_owned());
            continue;
        }
        for record in decoder.records(&batch)? {
            seen.push(String::from_utf8(record?.value().unwrap().to_vec()).unwrap());
        }
    }
    Ok(seen)
}

async fn begin(producer: &mut RawProducer, topic: &str, value: &str) -> i64 {
    producer.add_partition(topic, 0).await.unwrap();
    producer.produce(topic, 0, &[value]).await.unwrap()
}

/// One producer commits offset 0, aborts offset 2 and leaves offset 4 open.
async fn commit_abort_open(cluster: &Cluster) -> (String, RawProducer) {
    let topic = cluster.topic(1).await;
    let mut producer = RawProducer::init(&cluster.bootstrap(), &unique("id")).await;
    for (value, commit) in [("a", true), ("x", false)] {
        begin(&mut producer, &topic, value).await;
        producer.complete(commit).await;
    }
    begin(&mut producer, &topic, "open").await;
    (topic, producer)
}

fn each_partition(mut change: impl FnMut(&mut PartitionData)) -> impl FnMut(&mut FetchResponse) {
    move |response| response.responses.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(&mut change)
}

on_every_broker! {
    async fn a_range_ends_where_it_or_the_log_does(cluster) {
        let (topic, _producer) = commit_abort_open(cluster).await;
        let log = open(cluster.bootstrap(), &topic).await;
        assert_eq!(read(&log, ALL, Isolation::ReadUncommitted).await.unwrap(), ["a", "COMMIT", "x", "ABORT", "open"]);
        assert_eq!(read(&log, ALL, Isolation::ReadCommitted).await.unwrap(), ["a", "COMMIT", "ABORT"]);
        assert_eq!(read(&log, 2..4, Isolation::ReadUncommitted).await.unwrap(), ["x", "ABORT"]);

        let mut beyond = log.read(9..20, Isolation::ReadUncommitted);
        assert!(beyond.next().await.unwrap().is_none());
        assert_eq!(beyond.end(), 5);

        cluster.delete_records(&topic, 0, 3).await;
        let mut rest = log.read(ALL, Isolation::ReadUncommitted);
        assert_eq!(rest.next().await.unwrap().unwrap().base_offset(), 3);
        assert_eq!(rest.log_start(), 3);
    }

    async fn the_probe_tells_each_transaction_of_one_producer_apart(cluster) {
        let (topic, producer) = commit_abort_open(cluster).await;
        let mut later = RawProducer::init(&cluster.bootstrap(), &unique("id")).await;
        let log = open(cluster.bootstrap(), &topic).await;
        for (offset, fate) in [(0, Fate::Committed), (1, Fate::Gone), (2, Fate::Aborted), (4, Fate::Open), (9, Fate::Gone)] {
            assert_eq!(log.fate_at(producer.producer_id, offset).await.unwrap(), fate, "at {offset}");
        }
        assert_eq!(log.fate_at(later.producer_id, 0).await.unwrap(), Fate::Gone);

        // These lie behind the open transaction, where a read_committed fetch gets nothing.
        for (commit, fate) in [(true, Fate::Committed), (false, Fate::Aborted)] {
            let offset = begin(&mut later, &topic, "behind").await;
            assert_eq!(log.fate_at(later.producer_id, offset).await.unwrap(), Fate::Open);
            later.complete(commit).await;
            assert_eq!(log.fate_at(later.producer_id, offset).await.unwrap(), fate);
        }
    }
}

#[fencepost_harness::test]
async fn an_empty_reply_is_asked_again_and_never_taken_for_the_end() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, producer) = commit_abort_open(cluster).await;
    let proxy = Proxy::start(cluster).await;
    let log = open(proxy.bootstrap(), &topic).await;
    let slow_tier = |data: &mut PartitionData| data.records = None;
    let lagging_leader = |data: &mut PartitionData| {
        data.records = None;
        data.high_watermark = 0;
        data.last_stable_offset = 0;
    };
    for fault in [slow_tier, lagging_leader] {
        let withhold = || proxy.on::<FetchRequest>().times(3).rewrite_reply(each_partition(fault));
        let rule = withhold();
        assert_eq!(read(&log, ALL, Isolation::ReadCommitted).await.unwrap(), ["a", "COMMIT", "ABORT"]);
        assert_eq!(rule.hits(), 3);
        let rule = withhold();
        assert_eq!(log.fate_at(producer.producer_id, 0).await.unwrap(), Fate::Committed);
        assert_eq!(rule.hits(), 3);
    }

    // The high watermark has passed the first transaction's record, and not yet its marker.
    let rule = proxy.on::<FetchRequest>().when(|request| request.isolation_level == 1).once();
    let rule = rule.rewrite_reply(each_partition(|data| {
        data.records = None;
        data.high_watermark = 1;
        data.last_stable_offset = 0;
    }));
    assert_eq!(log.fate_at(producer.producer_id, 0).await.unwrap(), Fate::Committed);
    assert_eq!(rule.hits(), 1);

    let _for_ever = proxy.on::<FetchRequest>().rewrite_reply(each_partition(slow_tier));
    let client = Client::connect(proxy.bootstrap()).await.unwrap();
    client.topic(&topic).await.unwrap();
    let log = Log::open(&client, &topic, 0, None, Limit::Stall(Duration::from_secs(1))).await.unwrap();
    assert_eq!(read(&log, ALL, Isolation::ReadUncommitted).await.unwrap_err().kind(), ErrorKind::Timeout);
}

#[fencepost_harness::test]
async fn a_read_rides_out_a_fetch_quota() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let values: Vec<_> = (0..30).map(|number| format!("{number:.<50000}")).collect();
    cluster.write(&topic, values.iter().map(NewRecord::new)).await;
    let client_id = unique("limited");
    cluster.set_quota(&client_id, "consumer_byte_rate", 100_000.0).await;
    let client = Client::builder(cluster.bootstrap()).client_id(&client_id).connect().await.unwrap();
    let log = Log::open(&client, &topic, 0, None, LIMIT).await.unwrap();

    // A broker lets ten seconds' worth through at once, and the rest only as those seconds pass.
    let lift_quota = async {
        eventually("a throttle", || async {
            client.metrics().brokers.iter().any(|broker| !broker.throttled.is_zero())
        })
        .await;
        cluster.remove_quota(&client_id, "consumer_byte_rate").await;
    };
    let (seen, ()) = tokio::join!(read(&log, ALL, Isolation::ReadUncommitted), lift_quota);
    assert!(seen.unwrap() == values);
}

on_every_broker! {
    [v2, kafka39]
    async fn a_topic_that_is_created_again_is_not_read(cluster) {
        let topic = cluster.topic(1).await;
        let log = open(cluster.bootstrap(), &topic).await;
        let old_id = log.topic().id();
        cluster.delete_topic(&topic).await;
        cluster.topic_with(1).name(&topic).create().await;
        cluster.write(&topic, ["new"]).await;
        assert_eq!(read(&log, ALL, Isolation::ReadUncommitted).await.unwrap_err().kind(), ErrorKind::UnknownTopic);

        let client = Client::connect(cluster.bootstrap()).await.unwrap();
        assert_eq!(Log::open(&client, &topic, 0, old_id, LIMIT).await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    }
}
