//! A transaction some of whose records leave the log before it is committed.

use fencepost_client::seam::Identity;
use fencepost_client::seam::request::{DescribeProducers, FanOut, Marker, MarkerResult, write_txn_marker};
use fencepost_client::{Client, ErrorClass, ErrorKind, Outcome, Record, Result};
use fencepost_harness::{Cluster, Flavor, Operation, Resource, on_every_broker, unique};
use fencepost_mock::Broker;
use fencepost_txn::{Token, Transaction, TransactionalProducer, resume};

use crate::stage::{NOTHING, Stage, fails};

/// An open transaction with "a" in the stage's topic and "b" in a new one, whose name is returned.
async fn open_on_two_topics(stage: &Stage<'_>, producer: &TransactionalProducer) -> (Transaction, String) {
    let other = stage.cluster.topic(1).await;
    let txn = stage.begin(producer, &["a"]).await;
    txn.enqueue(&other, Record::new("b")).await.unwrap();
    txn.flush().await.unwrap();
    (txn, other)
}

async fn replace(cluster: &Cluster, topic: &str) {
    cluster.delete_topic(topic).await;
    cluster.topic_with(1).name(topic).create().await;
}

#[track_caller]
fn is_lost<T: std::fmt::Debug>(result: Result<T>, class: ErrorClass, outcome: Outcome) {
    assert_eq!(fails(result, class, Some(outcome)).kind(), ErrorKind::Lost);
}

on_every_broker! {
    async fn a_live_writer_whose_topic_was_replaced_aborts(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let (txn, other) = open_on_two_topics(&stage, &producer).await;
        replace(cluster, &other).await;
        is_lost(txn.commit().await, ErrorClass::Abortable, Outcome::Aborted);
        stage.commit(&producer, &["c"]).await;
        assert_eq!(stage.committed().await, ["c"]);
    }

    async fn a_live_writer_whose_records_were_deleted_aborts(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let txn = stage.open(&producer, &["a", "b"]).await;
        cluster.delete_records(&stage.topic, 1, 1).await;
        is_lost(txn.commit().await, ErrorClass::Abortable, Outcome::Aborted);

        let prepared = stage.prepare(&producer, &["c", "d"]).await;
        let last = *prepared.token().partitions()[1].offsets().unwrap().end();
        cluster.delete_records(&stage.topic, 1, last + 1).await;
        is_lost(prepared.commit().await, ErrorClass::Abortable, Outcome::Aborted);
        assert_eq!(stage.committed().await, NOTHING);
    }

    async fn a_token_whose_topic_was_replaced_is_not_committed(cluster) {
        let stage = Stage::new(cluster).await;
        let (txn, other) = open_on_two_topics(&stage, &stage.producer().await).await;
        let token = txn.prepare().await.unwrap().token().clone();
        replace(cluster, &other).await;
        for _ in 0..2 {
            is_lost(stage.resume(&token).commit().await, ErrorClass::Fatal, Outcome::Open);
        }
        assert_eq!(stage.visible().await, NOTHING);
        stage.fence().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_does_not_bury_the_news_of_a_lost_commit() {
    let broker = Broker::builder().nodes(2).topic("orders", 1).in_memory().unwrap();
    broker.move_leader("orders", 0, 1).unwrap();
    let client = Client::builder(broker.bootstrap()).dialer(broker.dialer()).connect().await.unwrap();
    let producer = TransactionalProducer::builder(&client, "billing").init().await.unwrap();
    let txn = producer.begin().await.unwrap();
    txn.enqueue("orders", Record::new("cut")).await.unwrap();
    txn.commit().await.unwrap();
    broker.elect_unclean("orders", 0, 2, 0).unwrap();
    client.refresh().await.unwrap();

    let txn = producer.begin().await.unwrap();
    txn.send("orders", Record::new("refused")).await.unwrap().await.unwrap_err();
    txn.abort().await.unwrap();
    assert_eq!(fails(producer.begin().await, ErrorClass::Fatal, None).kind(), ErrorKind::Lost);

    let txn = producer.begin().await.unwrap();
    txn.enqueue("orders", Record::new("next")).await.unwrap();
    txn.commit().await.unwrap();
    producer.wait_for_markers().await.unwrap();
    assert_eq!(broker.committed_values("orders").unwrap(), ["next"]);
}

/// The abort marker that a later transaction of the token's producer id leaves in the topic.
async fn write_a_later_abort(client: &Client, token: &Token, topic: &str) {
    let leader = FanOut::new(client);
    let partition = (topic.to_owned(), 0);
    let mut answers = leader.ask(&DescribeProducers { replica: None }, vec![partition.clone()]).await;
    let coordinator_epoch = answers.remove(&partition).unwrap().unwrap()[0].coordinator_epoch().unwrap_or(-1);
    let producer = Identity { id: token.producer_id(), epoch: token.producer_epoch() + 2 };
    let written = write_txn_marker(&leader, &Marker { partition, producer, coordinator_epoch, commit: false }).await;
    assert!(matches!(written, MarkerResult::Written), "{written:?}");
}

#[tokio::test(start_paused = true)]
async fn an_abort_marker_does_not_speak_for_the_records_that_a_truncated_log_still_holds() {
    // The longer filler keeps the marker out of the fetch that has the record.
    for (commits, filler_bytes) in [(true, 1), (true, 100_000), (false, 1), (false, 100_000)] {
        let broker = Broker::builder().nodes(2).topic("orders", 1).topic("audit", 1).in_memory().unwrap();
        let connect = async || Client::builder(broker.bootstrap()).dialer(broker.dialer()).connect().await.unwrap();
        let client = connect().await;
        let producer = TransactionalProducer::builder(&client, "billing").init().await.unwrap();
        let txn = producer.begin().await.unwrap();
        for (topic, value) in [("audit", "whole"), ("orders", "kept"), ("orders", "cut")] {
            txn.send(topic, Record::new(value)).await.unwrap().await.unwrap();
        }
        let token = txn.prepare().await.unwrap().token().clone();
        broker.elect_unclean("orders", 0, 2, 1).unwrap();

        let client = connect().await;
        let other = TransactionalProducer::builder(&client, "other").init().await.unwrap();
        let txn = other.begin().await.unwrap();
        txn.enqueue("orders", Record::new(&"x".repeat(filler_bytes))).await.unwrap();
        txn.commit().await.unwrap();
        if commits {
            is_lost(resume(&client, &token).commit().await, ErrorClass::Fatal, Outcome::Torn);
        }
        // The coordinator moves on, and aborts the transaction if it is still open.
        TransactionalProducer::builder(&client, "billing").init().await.unwrap();
        broker.elect_unclean("audit", 0, 2, 1).unwrap();

        let client = connect().await;
        write_a_later_abort(&client, &token, "audit").await;
        assert_eq!(broker.committed_values("orders").unwrap().contains(&"kept".to_owned()), commits);
        let status = resume(&client, &token).status().await.unwrap();
        assert_eq!(status.outcome(), if commits { Outcome::Torn } else { Outcome::Aborted }, "{status}");
    }
}

#[fencepost_harness::test(long)]
async fn an_unclean_election_under_a_transaction_is_no_plain_success() {
    let cluster = Cluster::pair(Flavor::V2).authorizer().start().await;
    let topic = cluster.topic_on(&[&[1, 2]]).await;
    let mut stages = [Stage::new(&cluster).await, Stage::new(&cluster).await];
    let mut transactions = Vec::new();
    for stage in &mut stages {
        stage.topic.clone_from(&topic);
        let producer = stage.builder().transaction_timeout(std::time::Duration::from_secs(600)).init().await.unwrap();
        transactions.push(stage.open(&producer, &["kept"]).await);
    }
    cluster.stop_followers(&topic, 0).await;
    for txn in &transactions {
        txn.send(&topic, Record::new("cut")).await.unwrap().await.unwrap();
    }
    let committed = TransactionalProducer::builder(&stages[0].other, unique("committed")).init().await.unwrap();
    stages[0].commit(&committed, &["cut"]).await;
    let token = transactions.pop().unwrap().prepare().await.unwrap().token().clone();
    cluster.elect_unclean(&topic, 0).await;
    cluster.write(&topic, ["other", "other"]).await;

    cluster.deny(Operation::Read, Resource::Topic(&topic)).await;
    is_lost(transactions.pop().unwrap().commit().await, ErrorClass::Abortable, Outcome::Aborted);
    cluster.allow(Operation::Read, Resource::Topic(&topic)).await;
    assert_eq!(committed.wait_for_markers().await.unwrap_err().kind(), ErrorKind::Lost);
    for _ in 0..2 {
        is_lost(stages[1].resume(&token).commit().await, ErrorClass::Fatal, Outcome::Torn);
    }
    assert_eq!(stages[1].resume(&token).status().await.unwrap().outcome(), Outcome::Torn);
}
