//! A producer that has lost its id, to a successor or to the timeout.

use fencepost_client::{ErrorClass, Outcome, Record};
use fencepost_harness::on_every_broker;
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::produce::ProduceRequest;

use crate::stage::{BRIEF, NOTHING, SHORT, Stage, fails};

on_every_broker! {
    async fn a_fenced_producer_cannot_commit_and_never_takes_the_id_back(cluster) {
        let stage = Stage::new(cluster).await;
        let zombie = stage.producer().await;
        let doomed = stage.open(&zombie, &["x", "y"]).await;
        let successor = stage.prepare(&stage.successor().await, &["a", "b"]).await;
        assert_eq!(doomed.commit().await.unwrap_err().class(), ErrorClass::Fenced);
        fails(zombie.begin().await, ErrorClass::Fenced, None);
        zombie.close().await.unwrap();
        assert_eq!(stage.renewals(), []);
        successor.commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn a_zombies_next_transaction_fails_and_leaves_its_successors_alone(cluster) {
        let stage = Stage::new(cluster).await;
        let zombie = stage.producer().await;
        stage.commit(&zombie, &["a"]).await;
        let successor = stage.prepare(&stage.successor().await, &["b", "c"]).await;
        assert_eq!(stage.begin(&zombie, &["x"]).await.commit().await.unwrap_err().class(), ErrorClass::Fenced);
        successor.commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b", "c"]);
    }

    async fn a_zombie_that_needs_a_new_epoch_does_not_abort_its_successors_transaction(cluster) {
        let stage = Stage::new(cluster).await;
        let zombie = stage.producer().await;
        let token = stage.prepare(&zombie, &["a"]).await.token().clone();
        stage.resume(&token).commit().await.unwrap();
        let successor = stage.prepare(&stage.successor().await, &["b", "c"]).await;
        fails(zombie.begin().await, ErrorClass::Fenced, None);
        successor.commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b", "c"]);
    }

    async fn a_zombie_asks_for_no_epoch_between_its_successors_transactions(cluster) {
        let stage = Stage::new(cluster).await;
        let zombie = stage.producer().await;
        let token = stage.prepare(&zombie, &["a"]).await.token().clone();
        stage.resume(&token).commit().await.unwrap();
        stage.commit(&stage.successor().await, &["b"]).await;
        fails(zombie.begin().await, ErrorClass::Fenced, None);
        assert_eq!(stage.renewals(), []);
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn a_commit_by_token_does_not_fence_the_writer(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let prepared = stage.prepare(&producer, &["a"]).await;
        stage.resume(prepared.token()).commit().await.unwrap();
        prepared.commit().await.unwrap();
        stage.commit(&producer, &["b"]).await;
        assert_eq!(stage.committed().await, ["a", "b"]);
    }
}

on_all_brokers_at_once! {
    async fn a_zombie_with_an_unanswered_batch_does_not_abort_its_successors_transaction(cluster) {
        let stage = Stage::with_timeout(cluster, SHORT).await;
        let zombie = stage.producer().await;
        let cut_off = stage.proxy.on::<ProduceRequest>().swallow_request();
        let doomed = stage.begin(&zombie, &["x"]).await;
        cut_off.hit().await;
        let successor = stage.prepare(&stage.successor().await, &["a", "b"]).await;
        assert_eq!(doomed.abort().await.unwrap_err().class(), ErrorClass::Fenced);
        successor.commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn after_a_timeout_a_v2_producer_goes_on_and_a_v1_producer_is_fenced(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.builder().transaction_timeout(BRIEF).init().await.unwrap();
        let txn = stage.open(&producer, &["x"]).await;
        assert_eq!(stage.committed().await, NOTHING);
        let delivery = txn.send(&stage.topic, Record::new("y").partition(0)).await.unwrap();
        let error = fails(delivery.await, ErrorClass::Abortable, None);
        assert_eq!(error.code(), Some(ErrorCode::INVALID_PRODUCER_EPOCH));
        if stage.is_v2() {
            txn.abort().await.unwrap();
            stage.commit(&producer, &["a"]).await;
            assert_eq!(stage.committed().await, ["a"]);
        } else {
            fails(txn.abort().await, ErrorClass::Fenced, Some(Outcome::Aborted));
            fails(producer.begin().await, ErrorClass::Fenced, None);
        }
    }

    async fn a_commit_after_the_timeout_reports_the_abort(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.builder().transaction_timeout(BRIEF).init().await.unwrap();
        let txn = stage.open(&producer, &["x", "y"]).await;
        assert_eq!(stage.committed().await, NOTHING);
        let class = if stage.is_v2() { ErrorClass::Abortable } else { ErrorClass::Fenced };
        fails(txn.commit().await, class, Some(Outcome::Aborted));
        if stage.is_v2() {
            stage.commit(&producer, &["a"]).await;
            assert_eq!(stage.committed().await, ["a"]);
        }
    }
}
