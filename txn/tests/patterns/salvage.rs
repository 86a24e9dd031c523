//! What a salvage publishes, and when it refuses.

use fencepost_client::{Compression, ErrorKind, Header, Offsets, Outcome, Record};
use fencepost_harness::java::{Isolation, JavaRecord};
use fencepost_harness::{Cluster, Flavor, Proxy, Wire, on_every_broker, unique};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::offset_fetch::OffsetFetchRequest;
use fencepost_protocol::messages::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerTopic, WriteTxnMarkersRequest,
};
use fencepost_txn::{Salvaged, TransactionalProducer, resume, salvage};

use crate::stage::{
    NONE, abort, aborted, after, all, before, connect, fails, numbers, prepare, salvage_name, sorted_numbers,
};

on_every_broker! {
    async fn copies_keep_partition_order_timestamp_key_and_headers(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(2).await);
        let builder = TransactionalProducer::builder(&client, unique("billing")).compression(Compression::Lz4);
        let producer = builder.init().await.unwrap();
        let txn = producer.begin().await.unwrap();
        let headers = [Header::new("a", b"1"), Header::from_parts(b"null", None), Header::new("a", b"")];
        let records = [Record::new("first").key("k").headers(&headers), Record::null().key(""), Record::new("")];
        for (record, timestamp) in records.into_iter().zip([5000, 1000, 3000]) {
            for partition in [1, 0] {
                txn.enqueue(&topic, record.partition(partition).timestamp(timestamp)).await.unwrap();
            }
            txn.flush().await.unwrap();
            cluster.write(&topic, ["a stranger's"]).await;
        }
        let prepared = txn.prepare().await.unwrap();
        let token = prepared.token().clone();
        prepared.abort().await.unwrap();
        resume(&client, &token).wait_for_markers().await.unwrap();
        let ours = |records: Vec<JavaRecord>| -> Vec<_> {
            let ours = records.into_iter().filter(|record| record.timestamp <= 5000);
            ours.map(|record| JavaRecord { offset: 0, ..record }).collect()
        };
        let originals = ours(cluster.read(&topic, Isolation::ReadUncommitted).await);

        assert_eq!(salvage(&client, &token).dry_run().await.unwrap(), Salvaged::Republished);
        assert_eq!(cluster.committed(&topic).await.len(), 3);
        assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::Republished);
        assert_eq!(salvage(&client, &token).dry_run().await.unwrap(), Salvaged::AlreadyRepublished);
        assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::AlreadyRepublished);
        let seen = cluster.committed(&topic).await;
        assert_eq!((seen.len(), originals.len()), (9, 6));
        assert_eq!(ours(seen), originals);
    }

    async fn an_open_transaction_is_committed_and_not_copied(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        let token = prepare(&client, &topic, 0..3).await;
        assert_eq!(salvage(&client, &token).dry_run().await.unwrap(), Salvaged::Committed);
        assert_eq!(resume(&client, &token).status().await.unwrap().outcome(), Outcome::Open);
        for _ in 0..2 {
            assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::Committed);
        }
        assert_eq!(numbers(cluster, &topic).await, all(0..3));
        assert_eq!(cluster.read(&topic, Isolation::ReadUncommitted).await.len(), 3);
    }

    async fn removed_records_are_reported_lost_and_nothing_is_published(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(2).await);
        let token = aborted(&client, &topic, 0..6).await;
        cluster.delete_records(&topic, 1, 1).await;
        fails(salvage(&client, &token).dry_run().await, ErrorKind::Lost, "1 of its 6 records");
        fails(salvage(&client, &token).await, ErrorKind::Lost, "partition 1");

        cluster.delete_records(&topic, 1, 4).await;
        fails(salvage(&client, &token).await, ErrorKind::Lost, "3 of its 6 records");
        assert_eq!(cluster.read_values(&topic, Isolation::ReadUncommitted).await, ["0", "2", "4"]);
        assert_eq!(numbers(cluster, &topic).await, NONE);
    }
}

on_every_broker! {
    [v2, kafka39]
    async fn records_removed_during_the_copy_are_lost_and_the_part_is_aborted(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(2).await);
        let (token, proxy) = (aborted(&client, &topic, 0..6).await, Proxy::start(cluster).await);
        let (trap, slow) = (after::<InitProducerIdRequest>(&proxy, 0), connect(proxy.bootstrap()).await);
        let (result, ()) = tokio::join!(salvage(&slow, &token).into_future(), async {
            let init = trap.await;
            cluster.delete_records(&topic, 1, 2).await;
            init.await;
        });
        assert_eq!(fails(result, ErrorKind::Lost, "2 of its 6 records").outcome(), None);
        assert_eq!(numbers(cluster, &topic).await, NONE);
        assert!(cluster.group_offsets(&salvage_name(&token)).await.is_empty());
    }

    async fn a_reported_loss_is_not_undone_by_a_rival_that_had_read_the_records(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        let (token, proxy) = (aborted(&client, &topic, 0..3).await, Proxy::start(cluster).await);
        let (trap, slow) = (before::<EndTxnRequest>(&proxy, 1), connect(proxy.bootstrap()).await);
        let (rival, ()) = tokio::join!(salvage(&slow, &token).into_future(), async {
            let commit = trap.await;
            cluster.delete_records(&topic, 0, 1).await;
            fails(salvage(&client, &token).await, ErrorKind::Lost, "nothing was republished");
            commit.await;
        });
        fails(rival, ErrorKind::Lost, "1 of its 3 records");
        assert_eq!(numbers(cluster, &topic).await, NONE);
    }

    async fn records_that_a_rival_copied_before_they_were_removed_are_not_lost(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        let (token, proxy) = (aborted(&client, &topic, 0..3).await, Proxy::start(cluster).await);
        let (trap, slow) = (after::<OffsetFetchRequest>(&proxy, 4), connect(proxy.bootstrap()).await);
        let (overtaken, ()) = tokio::join!(salvage(&slow, &token).into_future(), async {
            let no_receipt = trap.await;
            assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::Republished);
            cluster.delete_records(&topic, 0, 3).await;
            no_receipt.await;
        });
        assert_eq!(overtaken.unwrap(), Salvaged::AlreadyRepublished);
        assert_eq!(numbers(cluster, &topic).await, all(0..3));
    }

    async fn a_transaction_whose_records_are_all_gone_is_lost_only_if_likely_aborted(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        let (lost, committed) = (aborted(&client, &topic, 0..2).await, prepare(&client, &topic, 2..4).await);
        resume(&client, &committed).commit().await.unwrap();
        TransactionalProducer::builder(&client, committed.transactional_id()).init().await.unwrap();
        cluster.delete_records(&topic, 0, 6).await;
        let unproven = fails(salvage(&client, &lost).await, ErrorKind::Lost, "likely aborted");
        assert_eq!(unproven.outcome(), Some(Outcome::Unknown));
        let unknown = fails(salvage(&client, &committed).await, ErrorKind::Transaction, "unknown");
        assert_eq!(unknown.outcome(), Some(Outcome::Unknown));
    }
}

#[fencepost_harness::test]
async fn an_empty_fetch_is_not_taken_for_a_loss() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
    let client = connect(proxy.bootstrap()).await;
    let token = aborted(&client, &topic, 0..3).await;
    let mut fetches = 0;
    proxy.on::<FetchRequest>().rewrite_reply(move |reply| {
        fetches += 1;
        // The first is the witness's, and the next ones are the survey's and the copy's.
        if [2, 3, 5].contains(&fetches) {
            reply.responses[0].partitions[0].records = Some(Default::default());
        }
    });
    assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::Republished);
    assert_eq!(numbers(cluster, &topic).await, all(0..3));
}

#[fencepost_harness::test]
async fn records_that_fit_their_topic_only_in_small_or_compressed_batches_are_copied() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let client = connect(cluster.bootstrap()).await;
    let topic = cluster.topic_with(1).set("max.message.bytes", 2000).create().await;
    let builder = TransactionalProducer::builder(&client, unique("billing")).compression(Compression::Zstd);
    let txn = builder.max_record_bytes(4 << 20).init().await.unwrap().begin().await.unwrap();
    let noise = (0..2000_u64).map(|number| (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_string());
    let values: Vec<_> = ["x".repeat(2 << 20)].into_iter().chain(noise).collect();
    for chunk in [&values[..1]].into_iter().chain(values[1..].chunks(50)) {
        txn.enqueue_all(&topic, &Vec::from_iter(chunk.iter().map(Record::new))).await.unwrap();
        txn.flush().await.unwrap();
    }
    let token = txn.prepare().await.unwrap().token().clone();
    abort(&client, &token).await;
    salvage(&client, &token).await.unwrap();
    assert!(cluster.committed_values(&topic).await == values);
}

#[fencepost_harness::test]
async fn a_token_with_offsets_is_refused() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let txn = TransactionalProducer::builder(&client, unique("copy")).init().await.unwrap().begin().await.unwrap();
    txn.enqueue(&topic, Record::new("0")).await.unwrap();
    let mut offsets = Offsets::new();
    offsets.insert(&topic, 0, 7);
    txn.send_offsets(&unique("group"), &offsets);
    let token = txn.prepare().await.unwrap().token().clone();
    abort(&client, &token).await;
    fails(salvage(&client, &token).await, ErrorKind::Refused, "a group's offsets");
    assert_eq!(numbers(cluster, &topic).await, NONE);
}

#[fencepost_harness::test]
async fn a_torn_or_foreign_transaction_is_not_copied() {
    let (cluster, other) = tokio::join!(Cluster::shared(Flavor::V1), Cluster::shared(Flavor::V2));
    let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(2).await);
    let token = prepare(&client, &topic, 0..4).await;
    fails(salvage(&connect(other.bootstrap()).await, &token).await, ErrorKind::InvalidToken, "is from cluster");

    let abort_of_one_partition = WritableTxnMarker::default()
        .producer_id(token.producer_id())
        .producer_epoch(token.producer_epoch())
        .topics(vec![WritableTxnMarkerTopic::default().name(&topic).partition_indexes(vec![0])]);
    let mut leader = Wire::to_leader(&cluster.bootstrap(), &topic, 0).await;
    leader.call(1, &WriteTxnMarkersRequest::default().markers(vec![abort_of_one_partition])).await;
    let first = salvage(&client, &token).await.unwrap_err();
    assert!(matches!(first.outcome(), Some(Outcome::Torn | Outcome::Unknown)), "{first:?}");
    assert_eq!(sorted_numbers(cluster, &topic).await, [1, 3]);
    assert_eq!(salvage(&client, &token).await.unwrap_err().outcome(), Some(Outcome::Torn));
    assert_eq!(cluster.read(&topic, Isolation::ReadUncommitted).await.len(), 4);
}
