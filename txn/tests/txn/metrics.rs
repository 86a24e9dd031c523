//! How a transactional producer's ends are counted and reported.

use fencepost_client::{Activity, ErrorClass};
use fencepost_harness::{Cluster, Flavor, on_every_broker, patiently};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::end_txn::EndTxnRequest;

use crate::stage::{SHORT, Stage, says};

on_every_broker! {
    async fn each_transaction_counts_once_by_how_it_ended(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        stage.commit(&producer, &["a", "b"]).await;
        stage.prepare(&producer, &["c"]).await.commit().await.unwrap();
        stage.open(&producer, &["x"]).await.abort().await.unwrap();
        drop(stage.open(&producer, &["x"]).await);
        stage.refuse_a_produce(ErrorCode::INVALID_RECORD);
        stage.begin(&producer, &["x"]).await.commit().await.unwrap_err();

        let counts = producer.metrics();
        assert_eq!((counts.commits, counts.commit_latency.count(), counts.aborts, counts.unresolved), (2, 2, 3, 0));
        assert_eq!((counts.records, counts.failed_records, counts.in_flight), (5, 1, 0));
        assert_eq!(counts.transactional_id.as_ref(), Some(&stage.id));
        assert_eq!(stage.client.metrics().producers, [counts]);
        assert_eq!(stage.committed().await, ["a", "b", "c"]);
    }
}

#[fencepost_harness::test]
async fn a_commit_without_proof_is_not_counted_as_one_and_is_reported_if_nobody_waits() {
    let stage = Stage::with_timeout(Cluster::shared(Flavor::V2).await, SHORT).await;
    let producer = stage.producer().await;
    let prepared = stage.prepare(&producer, &["a"]).await;
    let (token, mut failures) = (prepared.token().clone(), stage.client.failures());
    stage.proxy.on::<EndTxnRequest>().swallow_request();
    drop(prepared.commit());

    let error = loop {
        let failure = patiently("a failure", failures.recv()).await.unwrap();
        if failure.activity == Activity::Transacting {
            break failure.error;
        }
    };
    assert_eq!(error.class(), ErrorClass::OutcomeUnknown);
    says(error, &stage.id);
    let counts = producer.metrics();
    assert_eq!((counts.commits, counts.aborts, counts.unresolved), (0, 0, 1));
    stage.resume(&token).abort().await.unwrap();
}
