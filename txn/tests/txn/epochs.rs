//! When a producer takes a new epoch, and when it may not begin at all.

use fencepost_client::{ErrorClass, Outcome};
use fencepost_harness::{Cluster, Flavor, on_every_broker};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_txn::Evidence;

use crate::stage::{NOTHING, Stage, fails, says};

on_every_broker! {
    async fn plain_commits_need_no_init_and_sequences_follow_the_epoch(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        for value in ["a", "b", "c"] {
            stage.commit(&producer, &[value]).await;
        }
        let mut batches = stage.batches();
        batches.dedup();
        let expected =
            if stage.is_v2() { [(0, 0, 1), (1, 0, 1), (2, 0, 1)] } else { [(0, 0, 1), (0, 1, 1), (0, 2, 1)] };
        assert_eq!((batches, stage.renewals()), (expected.to_vec(), vec![]));
        assert_eq!(stage.committed().await, ["a", "b", "c"]);
    }

    async fn a_token_an_abort_and_an_unanswered_request_each_retire_the_epoch(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        stage.prepare(&producer, &["a"]).await.commit().await.unwrap();
        stage.open(&producer, &["dropped"]).await.abort().await.unwrap();
        stage.prepare(&producer, &["dropped"]).await.abort().await.unwrap();
        stage.proxy.on::<ProduceRequest>().once().drop_reply();
        stage.commit(&producer, &["b"]).await;
        stage.commit(&producer, &["c"]).await;
        let mut batches = stage.batches();
        batches.dedup();
        assert_eq!(batches, [0, 1, 2, 3, 4].map(|epoch| (epoch, 0, 1)));
        assert_eq!(stage.committed().await, ["a", "b", "c"]);
    }

    async fn a_late_commit_cannot_end_the_next_transaction(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let late = stage.proxy.on::<EndTxnRequest>().once().hold_request_and_cut();
        stage.commit(&producer, &["a"]).await;
        let next = stage.open(&producer, &["x", "y"]).await;
        assert!(!late.held().await.release().await.error.is_ok());
        next.abort().await.unwrap();
        assert_eq!(stage.committed().await, ["a"]);
    }

    async fn an_init_whose_reply_is_lost_is_repeated(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let token = stage.prepare(&producer, &["a"]).await.token().clone();
        stage.resume(&token).commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a"]);
        let lost = stage.proxy.on::<InitProducerIdRequest>().once().drop_reply();
        stage.commit(&producer, &["b"]).await;
        assert_eq!((stage.committed().await, lost.hits()), (vec!["a".to_owned(), "b".to_owned()], 1));
    }

    async fn a_late_init_may_abort_a_prepared_transaction_but_never_tears_it(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let first = stage.prepare(&producer, &["a"]).await;
        stage.resume(first.token()).commit().await.unwrap();
        stage.resume(first.token()).wait_for_markers().await.unwrap();
        let late = stage.proxy.on::<InitProducerIdRequest>().once().hold_request_and_cut();
        let prepared = stage.prepare(&producer, &["x", "y"]).await;
        late.held().await.release().await;
        assert_eq!(prepared.commit().await.unwrap_err().outcome(), Some(Outcome::Aborted));
        assert_eq!(stage.committed().await, ["a"]);
    }

    async fn begin_fails_until_another_process_has_ended_the_prepared_transaction(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let prepared = stage.prepare(&producer, &["a", "b"]).await;
        let token = prepared.token().clone();
        says(fails(producer.begin().await, ErrorClass::Fatal, Some(Outcome::Open)), "end it by its token");
        assert_eq!((stage.visible().await, stage.renewals()), (NOTHING.map(String::from).to_vec(), vec![]));

        stage.resume(&token).commit().await.unwrap();
        stage.resume(&token).wait_for_markers().await.unwrap();
        let next = stage.open(&producer, &["x"]).await;
        assert_eq!(stage.renewals().first(), Some(&(token.producer_id(), token.producer_epoch())));
        prepared.commit().await.unwrap();
        next.abort().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn a_producer_goes_on_after_another_process_has_aborted_its_transaction(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let prepared = stage.prepare(&producer, &["x", "y"]).await;
        stage.resume(prepared.token()).abort().await.unwrap();
        fails(prepared.commit().await, ErrorClass::Abortable, Some(Outcome::Aborted));
        stage.commit(&producer, &["a"]).await;
        assert_eq!(stage.committed().await, ["a"]);
    }
}

#[fencepost_harness::test]
async fn begin_waits_for_markers_that_are_on_their_way_where_only_the_logs_can_tell() {
    let stage = Stage::new(Cluster::shared(Flavor::Kafka28).await).await;
    let producer = stage.producer().await;
    let token = stage.prepare(&producer, &["a"]).await.token().clone();
    let first_look = stage.proxy.on::<FetchRequest>().once().hold_reply();
    let committing = async {
        let unmarked = first_look.held().await;
        stage.resume(&token).commit().await.unwrap();
        stage.resume(&token).wait_for_markers().await.unwrap();
        unmarked.release();
    };
    tokio::join!(stage.commit(&producer, &["b"]), committing);
    assert_eq!(stage.committed().await, ["a", "b"]);
}

#[fencepost_harness::test]
async fn a_commit_is_recognised_after_the_producer_id_has_rolled_over() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    stage.use_up_epochs(32_763).await;
    let producer = stage.producer().await;
    let prepared = stage.prepare(&producer, &["a"]).await;
    let token = prepared.token().clone();
    prepared.commit().await.unwrap();
    let next = stage.open(&producer, &["x"]).await;
    assert_eq!((token.producer_epoch(), next.producer_epoch()), (32_764, 0));
    assert_ne!(next.producer_id(), token.producer_id());
    assert_eq!(stage.resume(&token).commit().await.unwrap().evidence(), Evidence::Log);
    next.abort().await.unwrap();
    stage.commit(&producer, &["b"]).await;
    assert_eq!(stage.committed().await, ["a", "b"]);
}

#[fencepost_harness::test]
async fn an_expired_id_fences_its_producer_and_leaves_the_outcome_to_the_log() {
    let cluster = Cluster::builder(Flavor::V1)
        .set("transactional.id.expiration.ms", 3000)
        .set("transaction.remove.expired.transaction.cleanup.interval.ms", 200);
    let cluster = cluster.start().await;
    let stage = Stage::new(&cluster).await;
    let producer = stage.producer().await;
    let prepared = stage.prepare(&producer, &["a", "b"]).await;
    let token = prepared.token().clone();
    prepared.commit().await.unwrap();
    stage.reach("").await;

    assert_eq!(stage.resume(&token).commit().await.unwrap().evidence(), Evidence::Log);
    fails(producer.begin().await, ErrorClass::Fenced, None);
    assert_eq!(stage.renewals(), []);
    assert_eq!(stage.committed().await, ["a", "b"]);
    for partition in 0..2 {
        cluster.delete_records(&stage.topic, partition, 1).await;
    }
    let error = fails(stage.resume(&token).commit().await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
    says(error, "INVALID_PRODUCER_ID_MAPPING");
}

#[fencepost_harness::test]
async fn a_renewal_that_returns_another_producer_id_is_a_fencing() {
    let stage = Stage::new(Cluster::shared(Flavor::V1).await).await;
    let producer = stage.producer().await;
    stage.prepare(&producer, &["a"]).await.commit().await.unwrap();
    stage.proxy.on::<InitProducerIdRequest>().rewrite_reply(|reply| reply.producer_id += 1);
    fails(producer.begin().await, ErrorClass::Fenced, None);
    assert_eq!(stage.committed().await, ["a"]);
}
