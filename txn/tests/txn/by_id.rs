//! Ending another client's transaction by its id, producer id and epoch.

use std::time::{Duration, SystemTime};

use fencepost_client::{ErrorClass, ErrorKind, Outcome, Record, Result};
use fencepost_harness::java::JavaProducer;
use fencepost_harness::{Cluster, Flavor, on_every_broker};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_txn::{Evidence, Protocol, Resolution, ResumeById, Token, resume_by_id};

use crate::stage::{NOTHING, Stage, fails, says};

/// Java's producer with two records stored in an open transaction, and the way to end that through the proxy.
async fn left_open(stage: &Stage<'_>) -> (JavaProducer, ResumeById) {
    let java = JavaProducer::init(&stage.cluster.bootstrap(), &stage.id).await;
    java.begin().await;
    java.send(&stage.topic, ["a", "b"]).await;
    java.flush().await;
    let (producer_id, epoch) = java.id_and_epoch().await;
    (java, resume_by_id(&stage.client, &stage.id, producer_id, epoch))
}

#[track_caller]
fn likely(result: Result<Resolution>) -> Option<Outcome> {
    Resolution::from_error(&fails(result, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown))).unwrap().likely()
}

on_every_broker! {
    async fn what_java_left_open_is_committed(cluster) {
        let stage = Stage::new(cluster).await;
        let (java, txn) = left_open(&stage).await;
        drop(java);
        assert_eq!(stage.visible().await, NOTHING);
        let resolution = txn.commit().await.unwrap();
        assert_eq!(resolution.evidence(), Evidence::Coordinator);
        says(resolution, if cluster.flavor() == Flavor::Kafka28 { "word alone" } else { "will report a failure" });
        assert_eq!(stage.committed().await, ["a", "b"]);
        let versions: Vec<_> = stage.proxy.seen::<EndTxnRequest>().iter().map(|(version, _)| *version == 5).collect();
        assert_eq!(versions, [stage.is_v2()]);
    }

    async fn what_java_left_open_is_aborted(cluster) {
        let stage = Stage::new(cluster).await;
        left_open(&stage).await.1.abort().await.unwrap();
        assert_eq!(stage.committed().await, NOTHING);
    }

    async fn after_a_fencing_the_outcome_is_unknown_and_the_successor_is_left_alone(cluster) {
        let stage = Stage::new(cluster).await;
        let (_java, txn) = left_open(&stage).await;
        let successor = stage.prepare(&stage.successor().await, &["c"]).await;
        assert_eq!([likely(txn.commit().await), likely(txn.abort().await)], [None; 2]);
        // A broker that cannot be asked first gets each decision once, in one version.
        assert_eq!(stage.decisions(), if cluster.flavor() == Flavor::Kafka28 { vec![true, false] } else { vec![] });
        successor.commit().await.unwrap();
        assert_eq!(stage.committed().await, ["c"]);
    }

    async fn a_lost_reply_is_asked_for_again(cluster) {
        let stage = Stage::new(cluster).await;
        stage.proxy.on::<EndTxnRequest>().once().drop_reply();
        left_open(&stage).await.1.commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
    }
}

on_every_broker! {
    [v2, v1, kafka39]
    async fn nothing_is_sent_unless_exactly_that_epoch_is_open(cluster) {
        let stage = Stage::new(cluster).await;
        let by_id = |producer_id, epoch| resume_by_id(&stage.client, &stage.id, producer_id, epoch);
        assert_eq!(likely(by_id(1, 0).commit().await), None);
        let txn = stage.begin(&stage.successor().await, &[]).await;
        let (producer_id, epoch) = (txn.producer_id(), txn.producer_epoch());
        assert_eq!(likely(by_id(producer_id, epoch).abort().await), None);
        txn.send(&stage.topic, Record::new("a")).await.unwrap().await.unwrap();
        assert_eq!(likely(by_id(producer_id + 1, epoch).commit().await), None);
        assert_eq!(likely(by_id(producer_id, epoch + 1).commit().await), None);
        assert_eq!(by_id(producer_id, epoch).status().await.unwrap().outcome(), Outcome::Open);
        assert_eq!(by_id(-1, -1).commit().await.unwrap_err().kind(), ErrorKind::InvalidInput);
        stage.assert_nothing_changed();
        txn.commit().await.unwrap();
    }

    async fn a_repeated_commit_is_only_likely_unless_the_writer_is_known_to_use_v2(cluster) {
        let stage = Stage::new(cluster).await;
        let (_java, txn) = left_open(&stage).await;
        txn.commit().await.unwrap();
        assert_eq!([likely(txn.commit().await), likely(txn.abort().await)], [Some(Outcome::Committed); 2]);
        if stage.is_v2() {
            let txn = txn.protocol(Protocol::V2);
            txn.commit().await.unwrap();
            fails(txn.abort().await, ErrorClass::Fatal, Some(Outcome::Committed));
        }
        assert_eq!(stage.decisions(), [true]);
    }

    async fn a_transaction_that_began_after_the_time_given_is_left_alone(cluster) {
        let stage = Stage::new(cluster).await;
        let checkpoint = SystemTime::now() - Duration::from_secs(1);
        let (_java, txn) = left_open(&stage).await;
        says(txn.clone().began_by(checkpoint).commit().await.unwrap_err(), "began after");
        stage.assert_nothing_changed();
        txn.began_by(SystemTime::now()).commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
    }
}

#[fencepost_harness::test]
async fn a_broker_that_cannot_describe_refuses_a_time_and_has_no_status() {
    let stage = Stage::new(Cluster::shared(Flavor::Kafka28).await).await;
    let (_java, txn) = left_open(&stage).await;
    assert_eq!(txn.clone().began_by(SystemTime::now()).commit().await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(txn.status().await.unwrap().outcome(), Outcome::Unknown);
    stage.assert_nothing_changed();
}

#[fencepost_harness::test]
async fn the_writers_own_commit_succeeds_only_after_one_in_its_protocol() {
    for protocol in [Protocol::V2, Protocol::V1] {
        let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
        let (java, txn) = left_open(&stage).await;
        txn.protocol(protocol).commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
        assert_eq!(java.try_commit().await.is_ok(), protocol == Protocol::V2);
    }
}

#[fencepost_harness::test]
async fn a_successors_commit_does_not_pass_for_that_of_a_v2_transaction_aborted_under_v1() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let by_id = |token: &Token, protocol| {
        resume_by_id(&stage.client, &stage.id, token.producer_id(), token.producer_epoch()).protocol(protocol)
    };
    let aborted = stage.token(&["a"]).await;
    by_id(&aborted, Protocol::V1).abort().await.unwrap();
    by_id(&stage.token(&["b"]).await, Protocol::V1).commit().await.unwrap();
    assert_eq!(stage.committed().await, ["b"]);
    assert_eq!(likely(by_id(&aborted, Protocol::V2).commit().await), None);

    stage.cluster.delete_records(&stage.topic, 0, 2).await;
    fails(stage.resume(&aborted).commit().await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
}

#[fencepost_harness::test]
async fn an_abort_by_token_does_not_make_a_v1_commit_look_aborted() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let token = stage.token(&["a"]).await;
    let txn = resume_by_id(&stage.client, &stage.id, token.producer_id(), token.producer_epoch());
    txn.clone().protocol(Protocol::V1).commit().await.unwrap();
    fails(stage.resume(&token).abort().await, ErrorClass::Fatal, Some(Outcome::Committed));
    assert_eq!(likely(txn.protocol(Protocol::V2).abort().await), None);
    assert_eq!(stage.decisions(), [true]);
}

on_every_broker! {
    [v2, v1, kafka39]
    async fn an_abort_at_the_next_epoch_says_nothing_of_a_v1_commit(cluster) {
        let stage = Stage::new(cluster).await;
        let mut writers = Vec::new();
        for (value, commit) in [("a", true), ("aborted", false)] {
            let mut writer = stage.fence().await;
            writer.add_partition(&stage.topic, 0).await.unwrap();
            writer.produce(&stage.topic, 0, &[value]).await.unwrap();
            writer.complete(commit).await;
            writers.push(writer);
        }
        let committed = resume_by_id(&stage.client, &stage.id, writers[0].producer_id, writers[0].epoch);
        assert_eq!(likely(committed.commit().await), None);
        assert_eq!(likely(committed.clone().protocol(Protocol::V2).commit().await), None);
        assert_eq!(likely(committed.protocol(Protocol::V2).abort().await), None);
        assert_eq!(stage.committed().await, ["a"]);
    }
}

#[fencepost_harness::test]
async fn a_v2_abort_that_comes_just_after_the_writers_v1_commit_is_not_called_an_abort() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let mut writer = stage.fence().await;
    writer.add_partition(&stage.topic, 0).await.unwrap();
    writer.produce(&stage.topic, 0, &["a"]).await.unwrap();
    let aborts = stage.proxy.on::<EndTxnRequest>().once().hold_request();
    let txn = resume_by_id(&stage.client, &stage.id, writer.producer_id, writer.epoch);
    let (aborted, ()) = tokio::join!(txn.abort(), async {
        let abort = aborts.held().await;
        writer.complete(true).await;
        assert!(abort.release().await.error.is_ok());
    });
    assert_eq!(likely(aborted), None);
    assert_eq!(stage.committed().await, ["a"]);
}
