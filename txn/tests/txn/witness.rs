//! What the log can prove, and what it no longer can.

use fencepost_client::{ErrorClass, Outcome, Record, Result};
use fencepost_harness::java::{Isolation, NewRecord};
use fencepost_harness::{Wire, eventually, on_every_broker};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::add_partitions_to_txn::AddPartitionsToTxnRequest;
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerTopic, WriteTxnMarkersRequest,
};
use fencepost_txn::{Finding, Resolution, resume};

use crate::stage::{NOTHING, Stage, fails, guarded_cluster};

#[track_caller]
fn findings(result: Result<Resolution>, class: ErrorClass, outcome: Outcome) -> Vec<Finding> {
    let error = fails(result, class, Some(outcome));
    Resolution::from_error(&error).unwrap().partitions().iter().map(|found| found.finding()).collect()
}

/// Writes an abort marker to partition 0 behind the coordinator's back.
async fn tear(stage: &Stage<'_>, producer_id: i64, epoch: i16) {
    let topic = WritableTxnMarkerTopic::default().name(&stage.topic).partition_indexes(vec![0]);
    let marker = WritableTxnMarker::default().producer_id(producer_id).producer_epoch(epoch).topics(vec![topic]);
    let mut leader = Wire::to_leader(&stage.cluster.bootstrap(), &stage.topic, 0).await;
    let answer = leader.call(1, &WriteTxnMarkersRequest::default().markers(vec![marker])).await;
    assert!(answer.markers[0].topics[0].partitions[0].error.is_ok(), "{answer:?}");
}

on_every_broker! {
    async fn a_later_marker_proves_nothing_once_the_records_are_deleted(cluster) {
        let stage = Stage::new(cluster).await;
        let token = stage.token(&["x"]).await;
        stage.commit(&stage.successor().await, &["a"]).await;
        assert_eq!(stage.committed().await, ["a"]);
        cluster.delete_records(&stage.topic, 0, 2).await;
        let found = findings(stage.resume(&token).commit().await, ErrorClass::OutcomeUnknown, Outcome::Unknown);
        assert_eq!(found, [Finding::Gone]);
    }

    async fn one_remaining_batch_is_witness_enough(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.open(&stage.producer().await, &["a"]).await;
        txn.enqueue(&stage.topic, Record::new("b").partition(0)).await.unwrap();
        let token = txn.prepare().await.unwrap().token().clone();
        stage.resume(&token).commit().await.unwrap();
        stage.fence().await;
        cluster.delete_records(&stage.topic, 0, 1).await;
        stage.resume(&token).commit().await.unwrap();
        assert_eq!(stage.committed().await, ["b"]);
    }

    async fn a_marker_far_behind_the_records_is_found(cluster) {
        let stage = Stage::new(cluster).await;
        let token = stage.token(&["x"]).await;
        cluster.write(&stage.topic, (0..4).map(|_| NewRecord::new(vec![b'.'; 600_000]).partition(0))).await;
        stage.fence().await;
        let found = findings(stage.resume(&token).commit().await, ErrorClass::Abortable, Outcome::Aborted);
        assert_eq!(found, [Finding::Aborted]);
    }

    async fn a_topic_that_was_created_again_proves_nothing(cluster) {
        let stage = Stage::new(cluster).await;
        let token = stage.token(&["x"]).await;
        stage.fence().await;
        cluster.delete_topic(&stage.topic).await;
        let missing = findings(stage.resume(&token).commit().await, ErrorClass::OutcomeUnknown, Outcome::Unknown);
        cluster.topic_with(2).name(&stage.topic).create().await;
        stage.commit(&stage.successor().await, &["a"]).await;
        assert_eq!(stage.committed().await, ["a"]);
        let another = findings(stage.resume(&token).commit().await, ErrorClass::OutcomeUnknown, Outcome::Unknown);
        assert_eq!([missing, another], [[Finding::Gone]; 2]);
    }

    async fn partitions_that_disagree_make_it_torn(cluster) {
        let stage = Stage::new(cluster).await;
        let token = stage.token(&["x", "b"]).await;
        tear(&stage, token.producer_id(), token.producer_epoch()).await;
        let first = stage.resume(&token).commit().await.unwrap_err().outcome();
        assert_eq!(first, Some(Outcome::Torn));
        assert_eq!(stage.committed().await, ["b"]);
        let found = findings(stage.resume(&token).commit().await, ErrorClass::Fatal, Outcome::Torn);
        assert_eq!(found, [Finding::Aborted, Finding::Committed]);
    }

    async fn a_marker_among_the_records_makes_it_torn(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.open(&stage.producer().await, &["x"]).await;
        tear(&stage, txn.producer_id(), txn.producer_epoch()).await;
        txn.enqueue(&stage.topic, Record::new("b").partition(0)).await.unwrap();
        let token = txn.prepare().await.unwrap().token().clone();
        assert_eq!(findings(stage.resume(&token).commit().await, ErrorClass::Fatal, Outcome::Torn), [Finding::Torn]);
        assert_eq!(stage.committed().await, ["b"]);
    }
}

on_every_broker! {
    [v1, kafka39, kafka28]
    async fn the_log_wins_when_a_late_request_has_reopened_an_aborted_epoch(cluster) {
        let stage = Stage::new(cluster).await;
        let late = stage.proxy.on::<AddPartitionsToTxnRequest>().once().hold_request_and_cut();
        let prepared = stage.prepare(&stage.producer().await, &["x", "y"]).await;
        let token = prepared.token().clone();
        stage.resume(&token).abort().await.unwrap();
        // A repeated abort is accepted only once the first is complete.
        eventually("its completion", || async { stage.impersonate(&token).end(3, false).await.is_ok() }).await;
        let reopened = late.held().await.release().await;
        assert!(reopened.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error.is_ok());
        fails(stage.resume(&token).commit().await, ErrorClass::Abortable, Some(Outcome::Aborted));
        fails(prepared.commit().await, ErrorClass::Abortable, Some(Outcome::Aborted));

        // Without the right to read, the reopened transaction still does not pass for the token's.
        stage.proxy.on::<FetchRequest>().rewrite_reply(|response| {
            for partition in response.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
                partition.error = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
            }
        });
        fails(resume(&stage.client, &token).commit().await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
        assert_eq!(stage.committed().await, NOTHING);
    }
}

#[fencepost_harness::test]
async fn a_later_marker_proves_nothing_once_compaction_has_taken_the_records() {
    let mut stage = Stage::new(guarded_cluster().await).await;
    let topic = stage.cluster.topic_with(1).set("cleanup.policy", "compact").set("segment.ms", 1);
    stage.topic = topic.set("min.cleanable.dirty.ratio", 0).set("delete.retention.ms", 0).create().await;
    let txn = stage.producer().await.begin().await.unwrap();
    txn.enqueue(&stage.topic, Record::new("x").key("x")).await.unwrap();
    let token = txn.prepare().await.unwrap().token().clone();
    let successor = stage.successor().await;
    eventually("the cleaner to drop the aborted record", || async {
        let txn = successor.begin().await.unwrap();
        txn.enqueue(&stage.topic, Record::new("a").key("a")).await.unwrap();
        txn.commit().await.unwrap();
        !stage.cluster.read_values(&stage.topic, Isolation::ReadUncommitted).await.contains(&"x".to_owned())
    })
    .await;
    let found = findings(stage.resume(&token).commit().await, ErrorClass::OutcomeUnknown, Outcome::Unknown);
    assert_eq!(found, [Finding::Gone]);
}
