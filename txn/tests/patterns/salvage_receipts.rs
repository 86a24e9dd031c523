//! One copy, whatever becomes of a receipt.

use std::time::{Duration, UNIX_EPOCH};

use fencepost_client::{Client, ErrorKind, Offsets, Outcome, Record};
use fencepost_harness::java::Isolation;
use fencepost_harness::{Cluster, Flavor, Proxy, Wire, eventually, on_every_broker, unique};
use fencepost_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use fencepost_protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use fencepost_txn::{OnSuperseded, Salvaged, Token, TransactionalProducer, salvage};

use crate::stage::{abort, aborted, all, connect, fails, numbers, salvage_name, sorted_numbers};

const FORMAT_1: &str = include_str!("../../../testdata/receipts/format-1.txt");
const FORMAT_2: &str = include_str!("../../../testdata/receipts/format-2.txt");

fn fill_in(fixture: &str, token: &Token) -> String {
    fixture
        .replace("{transactional id}", token.transactional_id())
        .replace("{producer id}", &token.producer_id().to_string())
        .replace("{epoch}", &token.producer_epoch().to_string())
}

/// A group's offset, in the form of the fixtures.
async fn stored(cluster: &Cluster, group: &str, topic: &str, partition: i32) -> String {
    let wanted = OffsetFetchRequestTopic::default().name(topic).partition_indexes(vec![partition]);
    let mut coordinator = Wire::to_group_coordinator(&cluster.bootstrap(), group).await;
    let found = coordinator.call(7, &OffsetFetchRequest::default().group_id(group).topics(vec![wanted])).await;
    let found = &found.topics[0].partitions[0];
    format!("group: {group}\noffset: {}\nmetadata: {}\n", found.committed_offset, found.metadata.as_deref().unwrap())
}

/// Stores the offset -1, which is what a broker answers once an offset has expired.
async fn forget(cluster: &Cluster, group: &str, topic: &str) {
    let none = OffsetCommitRequestPartition::default().committed_offset(-1);
    let topics = vec![OffsetCommitRequestTopic::default().name(topic).partitions(vec![none])];
    let mut coordinator = Wire::to_group_coordinator(&cluster.bootstrap(), group).await;
    let stored = coordinator.call(7, &OffsetCommitRequest::default().group_id(group).topics(topics)).await;
    assert!(stored.topics[0].partitions[0].error.is_ok());
}

/// Copies partition 0 of a topic under this id, with a receipt of format 1 in `group`.
async fn salvage_in_format_1(cluster: &Cluster, client: &Client, topic: &str, id: &str, group: &str) {
    let producer = TransactionalProducer::builder(client, id).init().await.unwrap();
    let txn = producer.begin().await.unwrap();
    for original in cluster.read(topic, Isolation::ReadUncommitted).await {
        let text = original.text();
        txn.enqueue(topic, Record::new(&text).key(&text).timestamp(original.timestamp)).await.unwrap();
    }
    let mut receipt = Offsets::new();
    receipt.insert(topic, 0, 0).set_metadata(FORMAT_1.rsplit_once("metadata: ").unwrap().1.trim());
    txn.send_offsets(group, &receipt);
    txn.commit().await.unwrap();
    producer.wait_for_markers().await.unwrap();
    eventually("the receipt", || async { cluster.group_offset(group, topic, 0).await.is_some() }).await;
}

/// Salvages, and stops where a crash right after the commit would: the receipt has not been made to last.
async fn salvage_and_crash(cluster: &Cluster, token: &Token) {
    let proxy = Proxy::start(cluster).await;
    let group = salvage_name(token);
    let keeping = proxy.on::<OffsetCommitRequest>().when(move |commit| commit.group_id == group).hold_request();
    tokio::select! {
        result = salvage(&connect(proxy.bootstrap()).await, token).into_future() => panic!("it ended: {result:?}"),
        _ = keeping.held() => {}
    }
}

/// The token as a writer whose clock is an hour ahead would have made it.
fn an_hour_ahead(token: &Token) -> Token {
    let prepared_at = token.prepared_at().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let mut bytes = token.to_bytes();
    let at = bytes.windows(8).rposition(|field| field == prepared_at.to_be_bytes()).unwrap();
    bytes[at..at + 8].copy_from_slice(&(prepared_at + 3_600_000).to_be_bytes());
    bytes.truncate(bytes.len() - 4);
    bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
    Token::from_bytes(&bytes).unwrap()
}

on_every_broker! {
    async fn the_receipt_is_where_format_2_puts_it_and_outlives_the_originals(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(3).await);
        let token = aborted(&client, &topic, 1..3).await;
        salvage(&client, &token).await.unwrap();

        let copier = cluster.batches(&topic, 1).await[2].producer_id();
        let fixture = fill_in(FORMAT_2, &token)
            .replace("{producer id of the copies}", &copier.to_string())
            .replace("{epoch of the copies}", "0")
            .replace("{left out}", "0")
            .replace("{end of the log}", "2");
        let mut found = String::new();
        for group in fixture.lines().filter_map(|line| line.strip_prefix("group: ")) {
            found += &stored(cluster, group, &topic, 1).await;
        }
        assert_eq!(found, fixture);
        assert_eq!(Vec::from_iter(cluster.group_offsets(&salvage_name(&token)).await), [((topic.clone(), 1), 0)]);

        for partition in [1, 2] {
            cluster.delete_records(&topic, partition, 2).await;
        }
        assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::AlreadyRepublished);
        assert_eq!(numbers(cluster, &topic).await, [1, 2]);
    }

    async fn a_receipt_of_format_1_is_honoured_and_so_is_a_spare(cluster) {
        let client = connect(cluster.bootstrap()).await;
        for is_spare in [false, true] {
            let topic = cluster.topic(1).await;
            let token = aborted(&client, &topic, 0..2).await;
            let name = fill_in(FORMAT_1, &token).lines().next().unwrap().replace("group: ", "");
            TransactionalProducer::builder(&client, &name).init().await.unwrap();
            let group = if is_spare { format!("{name}-1") } else { name.clone() };
            salvage_in_format_1(cluster, &client, &topic, &name, &group).await;
            // Nothing but the receipt is left to tell. Kafka 2.8 shows a spare only to a salvager that takes the id.
            if cluster.flavor() != Flavor::Kafka28 {
                cluster.delete_records(&topic, 0, 5).await;
            }
            let again = salvage(&client, &token).on_superseded(OnSuperseded::Publish).await;
            assert_eq!(again.unwrap(), Salvaged::AlreadyRepublished);
            assert!(stored(cluster, &name, &topic, 0).await.contains("fencepost-receipt 2"));
        }
    }

    async fn the_copies_are_found_when_a_receipt_has_expired(cluster) {
        let client = connect(cluster.bootstrap()).await;
        for format in [1, 2] {
            let topic = cluster.topic(1).await;
            let token = an_hour_ahead(&aborted(&client, &topic, 0..2).await);
            let name = salvage_name(&token);
            match format {
                1 => salvage_in_format_1(cluster, &client, &topic, &name, &name).await,
                _ => salvage_and_crash(cluster, &token).await,
            }
            forget(cluster, &name, &topic).await;
            let again = salvage(&client, &token).on_superseded(OnSuperseded::Publish).await;
            assert_eq!(again.unwrap(), Salvaged::AlreadyRepublished, "format {format}");
            assert_eq!(cluster.group_offset(&name, &topic, 0).await, Some(0));
            assert_eq!(numbers(cluster, &topic).await, all(0..2));
        }
    }
}

#[fencepost_harness::test]
async fn an_old_token_is_salvaged_unless_something_like_its_copies_follows() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let copied = aborted(&client, &topic, 0..2).await;
    // Another id and group stand for those that the broker has forgotten.
    salvage_in_format_1(cluster, &client, &topic, &unique("expired"), &unique("expired")).await;
    let untouched = aborted(&client, &topic, 2..4).await;
    let as_if_old = |token| salvage(&client, token).receipt_retention(Duration::ZERO);

    let doubt = fails(as_if_old(&copied).await, ErrorKind::Transaction, "may have been republished already");
    assert_eq!(doubt.outcome(), Some(Outcome::Unknown));
    assert_eq!(as_if_old(&untouched).await.unwrap(), Salvaged::Republished);
    assert_eq!(numbers(cluster, &topic).await, all(0..4));
}

on_every_broker! {
    [v2, kafka39]
    async fn deleting_topics_never_turns_a_salvage_into_a_loss(cluster) {
        let client = connect(cluster.bootstrap()).await;
        let mut topics = [cluster.topic(1).await, cluster.topic(1).await];
        topics.sort();
        let txn = TransactionalProducer::builder(&client, unique("billing")).init().await.unwrap().begin().await.unwrap();
        for topic in &topics {
            txn.enqueue(topic, Record::new("0")).await.unwrap();
        }
        let token = txn.prepare().await.unwrap().token().clone();
        abort(&client, &token).await;
        salvage(&client, &token).await.unwrap();
        let name = salvage_name(&token);
        let delete = async |topic: &str| {
            cluster.delete_topic(topic).await;
            eventually("its offsets to go", || async { cluster.group_offset(&name, topic, 0).await.is_none() }).await;
        };

        delete(&topics[0]).await;
        assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::AlreadyRepublished);
        // Format 1 has a receipt for the first topic only.
        forget(cluster, &name, &topics[1]).await;
        assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::AlreadyRepublished);
        assert_eq!(numbers(cluster, &topics[1]).await, [0]);

        delete(&topics[1]).await;
        let unknown = fails(salvage(&client, &token).await, ErrorKind::Transaction, "may have republished it");
        assert_eq!(unknown.outcome(), Some(Outcome::Unknown));
    }
}

#[fencepost_harness::test(long)]
async fn one_copy_after_real_expiry_with_the_writers_clock_ahead() {
    let_everything_expire(Flavor::V2).await;
}

#[fencepost_harness::test(long)]
async fn one_copy_after_real_expiry_on_kafka_39() {
    let_everything_expire(Flavor::Kafka39).await;
}

/// A broker keeps offsets for a minute at least, so this takes that long.
async fn let_everything_expire(flavor: Flavor) {
    let builder = Cluster::builder(flavor)
        .set("offsets.retention.minutes", 1)
        .set("offsets.retention.check.interval.ms", 500)
        .set("transactional.id.expiration.ms", 30_000)
        .set("transaction.remove.expired.transaction.cleanup.interval.ms", 500);
    let cluster = &builder.start().await;
    let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let finished = an_hour_ahead(&aborted(&client, &topic, 0..2).await);
    let crashed = an_hour_ahead(&aborted(&client, &topic, 2..4).await);
    let waiting = aborted(&client, &topic, 4..6).await;
    salvage(&client, &finished).await.unwrap();
    salvage_and_crash(cluster, &crashed).await;
    let has_expired = || async { cluster.group_offsets(&salvage_name(&crashed)).await.is_empty() };
    eventually("the receipt to expire", has_expired).await;
    cluster.kill(1).await;
    cluster.start(1).await;

    assert_eq!(cluster.group_offset(&salvage_name(&finished), &topic, 0).await, Some(0));
    assert!(cluster.group_offsets(&format!("{}-begun", salvage_name(&finished))).await.is_empty());
    for token in [&finished, &crashed] {
        assert_eq!(salvage(&client, token).await.unwrap(), Salvaged::AlreadyRepublished);
    }
    assert_eq!(salvage(&client, &waiting).await.unwrap(), Salvaged::Republished);
    assert_eq!(sorted_numbers(cluster, &topic).await, all(0..6));
}
