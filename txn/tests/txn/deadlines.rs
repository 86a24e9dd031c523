//! How long a commit waits.

use std::time::Duration;

use fencepost_client::{Client, ErrorClass, ErrorKind, Outcome, Record};
use fencepost_harness::{Cluster, Flavor};
use fencepost_mock::{ApiKey, Broker, ErrorCode, Fault};
use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_txn::{Token, TransactionalProducer};

use crate::stage::{NOTHING, SHORT, Stage, fails};

const TEN_MINUTES: Duration = Duration::from_secs(600);

#[tokio::test(start_paused = true)]
async fn by_default_a_commit_outwaits_an_outage_that_its_transaction_survives() {
    for (api, seconds) in [(ApiKey::PRODUCE, 52), (ApiKey::PRODUCE, 100), (ApiKey::END_TXN, 100)] {
        let broker = Broker::builder().in_memory().unwrap();
        broker.create_topic("orders", 1).unwrap();
        let client = Client::builder(broker.bootstrap()).dialer(broker.dialer()).connect().await.unwrap();
        let builder = TransactionalProducer::builder(&client, "billing").transaction_timeout(TEN_MINUTES);
        let producer = builder.init().await.unwrap();
        let outage = broker.on(api).always().inject(Fault::LoseRequest);
        let txn = producer.begin().await.unwrap();
        txn.enqueue("orders", Record::new("paid")).await.unwrap();
        let commit = txn.commit();
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        outage.remove();
        commit.await.unwrap();
        producer.wait_for_markers().await.unwrap();
        assert_eq!(broker.committed_values("orders").unwrap(), ["paid"]);
    }
}

#[fencepost_harness::test(long)]
async fn a_commit_outwaits_a_broker_that_is_frozen_for_52_seconds() {
    let cluster = Cluster::builder(Flavor::V2).start().await;
    let stage = Stage::new(&cluster).await;
    let builder = TransactionalProducer::builder(&stage.other, &stage.id).transaction_timeout(TEN_MINUTES);
    let txn = stage.open(&builder.init().await.unwrap(), &["a"]).await;
    cluster.freeze(1).await;
    txn.enqueue(&stage.topic, Record::new("b").partition(0)).await.unwrap();
    let commit = txn.commit();
    tokio::time::sleep(Duration::from_secs(52)).await;
    cluster.thaw(1).await;
    commit.await.unwrap();
    assert_eq!(stage.committed().await, ["a", "b"]);
}

on_all_brokers_at_once! {
    async fn a_callers_own_deadline_gives_the_token(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.open(&stage.producer().await, &["a", "b"]).await;
        stage.proxy.on::<EndTxnRequest>().swallow_request();
        stage.proxy.on::<DescribeTransactionsRequest>().swallow_request();
        let error = fails(txn.commit_within(SHORT).await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
        stage.resume(Token::from_error(&error).unwrap()).commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn a_deadline_that_passes_before_the_records_are_stored_still_aborts(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let txn = stage.open(&producer, &["x"]).await;
        stage.proxy.on::<ProduceRequest>().swallow_request();
        txn.enqueue(&stage.topic, Record::new("y").partition(0)).await.unwrap();
        assert_eq!(txn.commit_within(SHORT).await.unwrap_err().class(), ErrorClass::Abortable);
        assert_eq!(stage.committed().await, NOTHING);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_fails_in_passing_until_the_deadline_is_a_timeout() {
    let broker = Broker::builder().topic("orders", 1).marker_delay(Duration::from_millis(100)).in_memory().unwrap();
    let client = Client::builder(broker.bootstrap()).dialer(broker.dialer()).connect().await.unwrap();
    let producer = TransactionalProducer::builder(&client, "billing").init().await.unwrap();
    let txn = producer.begin().await.unwrap();
    txn.enqueue("orders", Record::new("a")).await.unwrap();
    txn.commit().await.unwrap();
    broker.remove_leader("orders", 0).unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(broker.skipped_markers().len(), 1);
    broker.move_leader("orders", 0, 1).unwrap();

    let refusal = ErrorCode::NOT_LEADER_OR_FOLLOWER;
    broker.on(ApiKey::WRITE_TXN_MARKERS).always().inject(Fault::Refuse(refusal));
    let error = producer.wait_for_markers().await.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Timeout, Some(refusal)), "{error}");

    broker.clear_faults();
    producer.wait_for_markers().await.unwrap();
    assert_eq!(broker.committed_values("orders").unwrap(), ["a"]);
}
