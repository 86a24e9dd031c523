//! Transactions under ACLs.

use fencepost_client::{ErrorClass, ErrorKind, Outcome, Record};
use fencepost_harness::{Operation, Resource};
use fencepost_txn::{Evidence, Finding, Resolution};

use crate::stage::{NOTHING, Stage, fails, guarded_cluster, says};

#[fencepost_harness::test]
async fn without_the_right_to_read_only_the_coordinator_can_tell_the_outcome() {
    let stage = Stage::new(guarded_cluster().await).await;
    stage.cluster.deny(Operation::Read, Resource::Topic(&stage.topic)).await;
    let producer = stage.producer().await;
    stage.prepare(&producer, &["x"]).await.abort().await.unwrap();
    let token = stage.prepare(&producer, &["a"]).await.token().clone();
    assert_eq!(stage.resume(&token).commit().await.unwrap().evidence(), Evidence::Coordinator);
    stage.fence().await;
    let error = fails(stage.resume(&token).commit().await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
    assert_eq!(Resolution::from_error(&error).unwrap().partitions()[0].finding(), Finding::Denied);
    says(error, "Read to consume");
    assert_eq!(stage.committed().await, ["a"]);
}

#[fencepost_harness::test]
async fn a_denied_id_is_fatal_and_a_denied_resume_changes_nothing() {
    let stage = Stage::new(guarded_cluster().await).await;
    let token = stage.token(&["a"]).await;
    stage.cluster.deny(Operation::Write, Resource::TransactionalId(&stage.id)).await;
    says(fails(stage.builder().init().await, ErrorClass::Fatal, None), "ACL on the transactional id");
    says(fails(stage.resume(&token).commit().await, ErrorClass::Fatal, None), "ACL on the transactional id");
    stage.cluster.allow(Operation::Write, Resource::TransactionalId(&stage.id)).await;
    stage.resume(&token).commit().await.unwrap();
    assert_eq!(stage.committed().await, ["a"]);
}

#[fencepost_harness::test]
async fn a_denied_topic_or_group_aborts_the_transaction() {
    let stage = Stage::new(guarded_cluster().await).await;
    let forbidden = stage.cluster.topic(1).await;
    stage.cluster.deny(Operation::Write, Resource::Topic(&forbidden)).await;
    stage.cluster.deny(Operation::Read, Resource::Group(&stage.id)).await;
    let producer = stage.producer().await;

    let txn = stage.open(&producer, &["x"]).await;
    txn.enqueue(&forbidden, Record::new("y")).await.unwrap();
    assert_eq!(fails(txn.commit().await, ErrorClass::Abortable, Some(Outcome::Aborted)).kind(), ErrorKind::Denied);
    let txn = stage.open(&producer, &["z"]).await;
    stage.send_offset(&txn, 1);
    says(fails(txn.commit().await, ErrorClass::Abortable, Some(Outcome::Aborted)), "ACL on the group");
    assert_eq!(stage.committed().await, NOTHING);
}
