//! Everyday failures: each names its cause, and leaves nothing half-written in sight.

use fencepost_client::{Client, ErrorClass, ErrorKind, Offsets, Outcome, Record};
use fencepost_harness::{Cluster, Flavor, eventually, on_every_broker};
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_txn::{TransactionalProducer, resume};

use crate::stage::{NOTHING, SHORT, Stage, fails, says};

on_every_broker! {
    async fn one_rejected_record_fails_the_commit_although_nobody_looked(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let oversized = vec![0; 2 << 20];
        let faults = [
            (&*stage.topic, Record::new(&oversized), ErrorKind::TooLarge, "max_record_bytes"),
            ("no-such-topic", Record::new("3"), ErrorKind::UnknownTopic, "no-such-topic"),
            (&*stage.topic, Record::new("3").partition(2), ErrorKind::UnknownTopic, "partition 2"),
        ];
        for (topic, third, kind, words) in faults {
            let txn = stage.open(&producer, &["1", "2"]).await;
            drop(txn.enqueue(topic, third).await);
            for value in ["4", "5"] {
                drop(txn.enqueue(&stage.topic, Record::new(value)).await);
            }
            let error = if kind == ErrorKind::TooLarge { txn.commit().await } else { txn.prepare().await.map(drop) };
            let error = fails(error, ErrorClass::Abortable, Some(Outcome::Aborted));
            assert_eq!(error.kind(), kind);
            says(error, words);
        }
        assert!(!stage.decisions().contains(&true));
        stage.commit(&producer, &["a"]).await;
        assert_eq!(stage.committed().await, ["a"]);
    }

    async fn offsets_of_a_missing_topic_abort_the_transaction(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.begin(&stage.producer().await, &["x"]).await;
        let mut offsets = Offsets::new();
        offsets.insert("no-such-topic", 0, 1);
        txn.send_offsets(&stage.id, &offsets);
        says(fails(txn.commit().await, ErrorClass::Abortable, Some(Outcome::Aborted)), "no-such-topic");
        assert_eq!(stage.committed().await, NOTHING);
    }

    async fn a_topic_that_is_deleted_under_a_transaction_aborts_it(cluster) {
        let stage = Stage::new(cluster).await;
        let doomed = stage.client.topic(&cluster.topic(1).await).await.unwrap();
        let txn = stage.open(&stage.producer().await, &["x"]).await;
        cluster.delete_topic(doomed.name()).await;
        drop(txn.enqueue(&doomed, Record::new("y")).await);
        says(fails(txn.commit().await, ErrorClass::Abortable, Some(Outcome::Aborted)), doomed.name());
        assert_eq!(stage.committed().await, NOTHING);
    }

    async fn a_producer_goes_on_when_its_topic_is_created_anew(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        stage.commit(&producer, &["old", "old"]).await;
        let open = stage.open(&producer, &["x"]).await;
        cluster.delete_topic(&stage.topic).await;
        cluster.topic_with(2).name(&stage.topic).create().await;
        for partition in 0..2 {
            drop(open.enqueue(&stage.topic, Record::new("y").partition(partition)).await);
        }
        says(fails(open.commit().await, ErrorClass::Abortable, Some(Outcome::Aborted)), &stage.topic);
        assert_eq!(stage.committed().await, NOTHING);

        cluster.delete_topic(&stage.topic).await;
        cluster.topic_with(2).name(&stage.topic).create().await;
        // Only under v2 does a write name its topic by id. Under v1 a client with older metadata cannot tell which of
        // the two topics took its records, and aborts once.
        if !stage.is_v2() {
            stage.client.refresh().await.unwrap();
        }
        stage.commit(&producer, &["a", "b"]).await;
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn a_broker_that_was_never_reached_is_named(cluster) {
        let stage = Stage::new(cluster).await;
        let token = stage.prepare(&stage.successor().await, &["a"]).await.token().clone();
        stage.proxy.refuse_connections();
        let client = Client::builder(stage.proxy.bootstrap()).build_lazy().unwrap();
        let init = TransactionalProducer::builder(&client, &stage.id).init().await.unwrap_err();
        for error in [init, resume(&client, &token).commit().await.unwrap_err()] {
            assert!(error.kind() != ErrorKind::Timeout && error.outcome().is_none(), "{error:?}");
            says(error, &stage.proxy.bootstrap());
        }
        stage.resume(&token).abort().await.unwrap();
    }
}

on_all_brokers_at_once! {
    async fn an_outage_fails_the_commit_and_the_next_begin_finishes_the_abort(cluster) {
        let stage = Stage::with_timeout(cluster, SHORT).await;
        let producer = stage.producer().await;
        let txn = stage.open(&producer, &["x", "y"]).await;
        stage.proxy.refuse_connections();
        stage.proxy.cut_connections();
        // Until the client has noticed, a write could still go out, and would rightly count as unanswered.
        let noticed = || async { stage.client.metrics().brokers.iter().all(|broker| broker.connections == 0) };
        eventually("the connections to close", noticed).await;
        txn.enqueue(&stage.topic, Record::new("z")).await.unwrap();
        says(fails(txn.commit().await, ErrorClass::Abortable, None), &stage.proxy.bootstrap());
        assert_eq!(stage.visible().await, NOTHING);
        stage.proxy.accept_connections();
        stage.commit(&producer, &["a"]).await;
        assert_eq!(stage.committed().await, ["a"]);
    }
}

#[fencepost_harness::test]
async fn a_batch_that_is_on_its_way_to_a_deleted_topic_goes_to_the_new_one() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let producer = stage.producer().await;
    stage.commit(&producer, &["old"]).await;
    producer.wait_for_markers().await.unwrap();
    stage.cluster.delete_topic(&stage.topic).await;
    stage.cluster.topic_with(2).name(&stage.topic).create().await;
    let holding = stage.proxy.on::<ProduceRequest>().once().hold_request();
    let txn = stage.begin(&producer, &["a"]).await;
    let held = holding.held().await;
    stage.client.refresh().await.unwrap();
    held.release().await;
    txn.commit().await.unwrap();
    assert_eq!(stage.committed().await, ["a"]);
}
