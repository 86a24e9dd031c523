//! Batches whose fate is in doubt.

use fencepost_client::{ErrorClass, Outcome, Record};
use fencepost_harness::{Cluster, Flavor, on_every_broker};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::produce::ProduceRequest;

use crate::stage::{SHORT, Stage, fails, says, stamps};

on_every_broker! {
    async fn an_unanswered_batch_is_resent_unchanged_and_stored_once(cluster) {
        let stage = Stage::new(cluster).await;
        stage.proxy.on::<ProduceRequest>().once().drop_reply();
        let token = stage.token(&["a"]).await;
        let sent = stage.proxy.seen::<ProduceRequest>();
        assert_eq!((sent.len(), &sent[0].1.topic_data), (2, &sent[1].1.topic_data));
        assert_eq!(token.partitions()[0].offsets(), Some(0..=0));
        stage.resume(&token).commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a"]);
    }

    async fn a_refused_resend_aborts_and_is_never_renumbered(cluster) {
        for code in [ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, ErrorCode::MESSAGE_TOO_LARGE] {
            let stage = Stage::new(cluster).await;
            let producer = stage.builder().linger(SHORT).init().await.unwrap();
            stage.proxy.on::<ProduceRequest>().once().drop_reply();
            stage.refuse_a_produce(code);
            let txn = producer.begin().await.unwrap();
            txn.enqueue_all(&stage.topic, &[Record::new("x").partition(0); 2]).await.unwrap();
            assert_eq!(fails(txn.commit().await, ErrorClass::Abortable, Some(Outcome::Aborted)).code(), Some(code));
            assert_eq!(stage.batches(), [(0, 0, 2); 2]);
            stage.commit(&stage.successor().await, &["a"]).await;
            assert_eq!(stage.committed().await, ["a"]);
        }
    }

    async fn a_new_epoch_has_one_batch_in_flight_until_that_is_acknowledged(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.builder().batch_bytes(1).init().await.unwrap();
        stage.prepare(&producer, &["a", "b", "c"]).await.commit().await.unwrap();
        producer.wait_for_markers().await.unwrap();
        stage.proxy.forget_seen();
        // A second batch behind the lost one would be the first that the partition sees of this epoch.
        stage.refuse_a_produce(ErrorCode::NOT_ENOUGH_REPLICAS);
        let txn = producer.begin().await.unwrap();
        txn.enqueue_all(&stage.topic, &["d", "e", "f"].map(|value| Record::new(value).partition(0))).await.unwrap();
        txn.commit().await.unwrap();
        assert_eq!(stage.batches(), [(1, 0, 1), (1, 0, 1), (1, 1, 1), (1, 2, 1)]);
        assert_eq!(cluster.committed_values(&stage.topic).await, ["a", "c", "d", "e", "f", "b"]);
    }
}

on_all_brokers_at_once! {
    async fn a_batch_that_was_given_up_on_cannot_join_the_next_transaction(cluster) {
        let stage = Stage::with_timeout(cluster, SHORT).await;
        let mut producer = stage.producer().await;
        let stray = stage.proxy.on::<ProduceRequest>().when(|request| stamps(request)[0].0 == 0).hold_request();
        let txn = stage.begin(&producer, &["stray"]).await;
        stray.hit().await;
        txn.abort().await.unwrap();
        stage.proxy.cut_connections();
        if cluster.flavor() == Flavor::Kafka28 {
            says(fails(producer.begin().await, ErrorClass::Fenced, None), "build a new one");
            producer = stage.successor().await;
        }
        // Before the next transaction writes to the partition, only a marker can have told it of a new epoch.
        let next = producer.begin().await.unwrap();
        assert!(!stray.held().await.release().await.responses[0].partition_responses[0].error.is_ok());
        next.enqueue(&stage.topic, Record::new("a").partition(0)).await.unwrap();
        next.commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a"]);
    }
}

#[fencepost_harness::test]
async fn a_delayed_batch_is_shut_out_of_a_broker_that_does_not_verify_partitions() {
    let cluster = Cluster::builder(Flavor::Kafka39).set("transaction.partition.verification.enable", false);
    let cluster = cluster.start().await;
    let stage = Stage::with_timeout(&cluster, SHORT).await;
    let producer = stage.producer().await;
    let stray = stage.proxy.on::<ProduceRequest>().when(|request| stamps(request)[0].0 == 0).hold_request();
    let txn = stage.begin(&producer, &["x"]).await;
    stray.hit().await;
    txn.abort().await.unwrap();
    stage.proxy.cut_connections();
    let retry = producer.begin().await.unwrap();
    assert!(!stray.held().await.release().await.responses[0].partition_responses[0].error.is_ok());
    retry.enqueue(&stage.topic, Record::new("x").partition(0)).await.unwrap();
    retry.commit().await.unwrap();
    assert_eq!(stage.committed().await, ["x"]);
}
