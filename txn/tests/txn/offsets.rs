//! A group's offsets as part of a transaction.

use fencepost_client::{ErrorClass, Offsets, Outcome};
use fencepost_harness::{Cluster, Flavor, on_every_broker, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::describe_producers::DescribeProducersRequest;
use fencepost_protocol::messages::txn_offset_commit::TxnOffsetCommitRequest;
use fencepost_txn::{Evidence, Protocol, Resolution, TransactionalProducer, resume_by_id};

use crate::stage::{SHORT, Stage, fails};

fn commits(stage: &Stage<'_>) -> usize {
    stage.decisions().into_iter().filter(|committed| *committed).count()
}

on_every_broker! {
    async fn offsets_are_sent_once_and_share_the_fate_of_the_records(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let txn = stage.begin(&producer, &["a"]).await;
        for offset in 1..=3 {
            stage.send_offset(&txn, offset);
            txn.flush().await.unwrap();
        }
        txn.commit().await.unwrap();
        assert_eq!(stage.proxy.seen::<TxnOffsetCommitRequest>().len(), 1);

        let txn = stage.begin(&producer, &["x"]).await;
        stage.send_offset(&txn, 9);
        txn.prepare().await.unwrap().abort().await.unwrap();
        assert_eq!((stage.committed().await, stage.group_offset().await), (vec!["a".to_owned()], Some(3)));
    }

    async fn another_writers_pending_offsets_do_not_stop_a_writer_that_cannot_trace_them(cluster) {
        let stage = Stage::new(cluster).await;
        stage.proxy.on::<DescribeProducersRequest>().rewrite_reply(|reply| {
            for partition in reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
                partition.error = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
                partition.active_producers.clear();
            }
        });
        let producer = stage.producer().await;
        let txn = producer.begin().await.unwrap();
        stage.send_offset(&txn, 5);
        txn.commit().await.unwrap();
        assert_eq!(stage.group_offset().await, Some(5));

        let other = TransactionalProducer::builder(&stage.other, unique("other")).init().await.unwrap();
        let txn = other.begin().await.unwrap();
        stage.send_offset(&txn, 9);
        let pending = txn.prepare().await.unwrap();

        let txn = producer.begin().await.unwrap();
        let mut offsets = Offsets::new();
        offsets.insert(&stage.topic, 1, 7);
        txn.send_offsets(&stage.id, &offsets);
        txn.commit().await.unwrap();
        pending.commit().await.unwrap();
        assert_eq!(stage.group_offset().await, Some(9));
        assert_eq!(cluster.group_offset(&stage.id, &stage.topic, 1).await, Some(7));
    }

    async fn late_offsets_are_refused_and_those_that_an_old_broker_then_forgets_are_restored(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let late = stage.proxy.on::<TxnOffsetCommitRequest>().once().hold_request_and_cut();
        let txn = producer.begin().await.unwrap();
        stage.send_offset(&txn, 1);
        txn.commit().await.unwrap();
        let txn = producer.begin().await.unwrap();
        stage.send_offset(&txn, 2);
        let prepared = txn.prepare().await.unwrap();
        assert!(!late.held().await.release().await.topics[0].partitions[0].error.is_ok());
        prepared.commit().await.unwrap();
        producer.wait_for_markers().await.unwrap();
        // In refusing the old epoch, a coordinator before 4.0 also forgets what is pending under the producer id.
        let forgets = matches!(cluster.flavor(), Flavor::Kafka39 | Flavor::Kafka28);
        assert_eq!((stage.group_offset().await, commits(&stage)), (Some(2), if forgets { 3 } else { 2 }));
    }

    async fn offsets_that_are_forgotten_before_the_commit_are_sent_again_and_commit_with_the_records(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let late = stage.proxy.on::<TxnOffsetCommitRequest>().once().hold_request_and_cut();
        let txn = stage.begin(&producer, &["a"]).await;
        stage.send_offset(&txn, 1);
        txn.commit().await.unwrap();
        let txn = stage.begin(&producer, &["b"]).await;
        stage.send_offset(&txn, 2);
        let replies = stage.proxy.on::<TxnOffsetCommitRequest>().once().hold_reply();
        let commit = txn.commit();
        let stored = replies.held().await;
        late.held().await.release().await;
        stored.release();
        commit.await.unwrap();
        assert_eq!((stage.group_offset().await, commits(&stage)), (Some(2), 2));
    }

    async fn late_offsets_cannot_overwrite_newer_ones(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let late = stage.proxy.on::<TxnOffsetCommitRequest>().once().hold_request_and_cut();
        for offset in [1, 2] {
            let txn = producer.begin().await.unwrap();
            stage.send_offset(&txn, offset);
            txn.commit().await.unwrap();
        }
        assert_eq!(stage.group_offset().await, Some(2));
        assert!(!late.held().await.release().await.topics[0].partitions[0].error.is_ok());
        assert_eq!(stage.group_offset().await, Some(2));
    }

    async fn with_offsets_alone_only_the_coordinator_can_tell_the_outcome(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.producer().await.begin().await.unwrap();
        stage.send_offset(&txn, 5);
        let prepared = txn.prepare().await.unwrap();
        let token = prepared.token().clone();
        assert!(token.has_offsets() && !token.is_empty());
        assert_eq!(stage.resume(&token).commit().await.unwrap().evidence(), Evidence::Coordinator);
        stage.fence().await;
        fails(stage.resume(&token).commit().await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
        fails(prepared.commit().await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
        assert_eq!(stage.group_offset().await, Some(5));
    }

    async fn with_offsets_alone_a_resumed_abort_is_only_likely(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.producer().await.begin().await.unwrap();
        stage.send_offset(&txn, 5);
        let token = txn.prepare().await.unwrap().token().clone();
        let error = fails(stage.resume(&token).abort().await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
        assert_eq!(Resolution::from_error(&error).unwrap().likely(), Some(Outcome::Aborted));
        assert_eq!(stage.group_offset().await, None);
    }
}

on_all_brokers_at_once! {
    async fn offsets_that_were_given_up_on_are_shut_out(cluster) {
        let stage = Stage::with_timeout(cluster, SHORT).await;
        let txn = stage.producer().await.begin().await.unwrap();
        let stray = stage.proxy.on::<TxnOffsetCommitRequest>().hold_request_and_cut();
        stage.send_offset(&txn, 5);
        assert_eq!(txn.commit().await.unwrap_err().class(), ErrorClass::Abortable);
        stage.commit(&stage.successor().await, &["a"]).await;
        assert!(!stray.held().await.release().await.topics[0].partitions[0].error.is_ok());
        assert_eq!(stage.group_offset().await, None);
    }
}

#[fencepost_harness::test]
async fn an_empty_abort_after_a_commit_in_the_other_protocol_is_not_reported_as_an_abort() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let txn = stage.producer().await.begin().await.unwrap();
    stage.send_offset(&txn, 5);
    let by_id = resume_by_id(&stage.other, &stage.id, txn.producer_id(), txn.producer_epoch());
    let prepared = txn.prepare().await.unwrap();
    by_id.protocol(Protocol::V1).commit().await.unwrap();
    stage.reach("CompleteCommit").await;
    fails(prepared.abort().await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
    assert_eq!(stage.group_offset().await, Some(5));
}

#[fencepost_harness::test]
async fn offsets_reach_the_new_coordinator_when_the_groups_broker_is_gone() {
    let cluster = Cluster::builder(Flavor::V2).nodes(3).start().await;
    let stage = Stage::new(&cluster).await;
    let producer = stage.producer().await;
    let txn = stage.begin(&producer, &["a"]).await;
    stage.send_offset(&txn, 1);
    txn.commit().await.unwrap();

    let txn = stage.open(&producer, &["b", "c"]).await;
    cluster.kill(cluster.group_coordinator(&stage.id).await).await;
    stage.send_offset(&txn, 2);
    txn.commit().await.unwrap();
    assert_eq!(stage.committed().await, ["a", "b", "c"]);
    assert_eq!(stage.group_offset().await, Some(2));
}
