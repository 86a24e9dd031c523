//! Dropping handles, cancelling futures, and sending from many tasks.

use std::pin::pin;
use std::task::{Context, Waker};

use fencepost_client::{Client, ErrorClass, ErrorKind, Outcome, Record};
use fencepost_harness::{Cluster, Flavor, eventually, on_every_broker};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_txn::{Token, TransactionalProducer, resume, resume_by_id};
use tokio::runtime::Handle;

use crate::stage::{NOTHING, Stage, fails, says, sorted};

/// Polls the future once, which must not finish it, and drops it.
fn cancel(future: impl Future) {
    assert!(pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

on_every_broker! {
    async fn a_dropped_transaction_is_aborted_and_none_of_it_reaches_the_next(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.builder().linger(std::time::Duration::from_secs(30)).init().await.unwrap();
        let txn = stage.open(&producer, &["stored"]).await;
        says(fails(producer.begin().await, ErrorClass::Fatal, None), "another one is open");
        let (writer, lingering) = (txn.writer(), txn.send(&stage.topic, Record::new("lingering")).await.unwrap());
        drop(txn);
        let next = stage.begin(&producer, &["a"]).await;
        says(writer.enqueue(&stage.topic, Record::new("late").partition(0)).await.unwrap_err(), "has ended");
        says(lingering.await.unwrap_err(), "aborted");
        next.commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a"]);
    }

    async fn a_commit_goes_on_when_its_future_and_its_producer_are_dropped(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.producer().await.begin().await.unwrap();
        drop(txn.send(&stage.topic, Record::new("a")).await.unwrap());
        let replies = stage.proxy.on::<EndTxnRequest>().hold_reply();
        drop(txn.commit());
        drop(replies.held().await);
        replies.remove();
        stage.proxy.wait_for::<EndTxnRequest>(2).await;
        assert_eq!(stage.committed().await, ["a"]);
        assert!(!stage.decisions().contains(&false));
    }

    async fn a_dropped_prepared_transaction_stays_open(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let token = stage.prepare(&producer, &["a"]).await.token().clone();
        producer.close().await.unwrap();
        assert_eq!(stage.resume(&token).status().await.unwrap().outcome(), Outcome::Open);
        stage.resume(&token).commit().await.unwrap();
        assert_eq!((stage.committed().await, stage.decisions()), (vec!["a".to_owned()], vec![]));
    }

    async fn cancelling_begin_send_or_prepare_leaves_nothing_behind(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        cancel(producer.begin());
        let txn = producer.begin().await.unwrap();
        cancel(txn.send(&stage.topic, Record::new("its topic is being looked up")));
        txn.enqueue(&stage.topic, Record::new("a")).await.unwrap();
        txn.commit().await.unwrap();
        cancel(stage.begin(&producer, &["x", "y"]).await.prepare());
        stage.commit(&producer, &["b"]).await;
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn an_abort_waits_for_a_batch_in_flight(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let requests = stage.proxy.on::<ProduceRequest>().once().hold_request();
        let txn = stage.begin(&producer, &["x"]).await;
        let in_flight = requests.held().await;
        let abort = txn.abort();
        assert!(in_flight.release().await.responses[0].partition_responses[0].error.is_ok());
        abort.await.unwrap();
        stage.commit(&producer, &["a"]).await;
        assert_eq!(stage.committed().await, ["a"]);
    }
}

#[fencepost_harness::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_send_that_races_with_the_end_lands_in_its_own_transaction_or_fails() {
    for flavor in Flavor::ALL {
        let stage = Stage::new(Cluster::shared(flavor).await).await;
        let producer = stage.builder().batch_bytes(2000).init().await.unwrap();
        let (mut expected, mut racers) = (Vec::new(), Vec::new());
        for round in 0..12 {
            let (txn, commits) = (producer.begin().await.unwrap(), round % 3 != 1);
            let (started, mut all_started) = tokio::sync::mpsc::channel::<()>(1);
            for task in 0..6 {
                let (writer, topic, mut started) = (txn.writer(), stage.topic.clone(), Some(started.clone()));
                let racer = tokio::spawn(async move {
                    let mut taken = Vec::new();
                    loop {
                        let value = format!("{round}-{task}-{}", taken.len());
                        match writer.enqueue(&topic, Record::new(&value).partition(task % 2)).await {
                            Ok(()) => taken.push(value),
                            Err(error) => break (taken, error),
                        }
                        drop(started.take());
                        tokio::task::yield_now().await;
                    }
                });
                racers.push((commits, racer));
            }
            drop(started);
            all_started.recv().await;
            if commits { txn.commit().await } else { txn.abort().await }.unwrap();
        }
        for (commits, racer) in racers {
            let (taken, error) = racer.await.unwrap();
            says(error, "has ended");
            expected.extend(taken.into_iter().filter(|_| commits));
        }
        assert_eq!(stage.committed().await, sorted(expected), "{flavor:?}");
    }
}

#[fencepost_harness::test]
async fn dropping_the_last_handle_aborts_what_is_open_and_ends_every_task() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let client = Client::connect(stage.proxy.bootstrap()).await.unwrap();
    let producer = TransactionalProducer::builder(&client, &stage.id).init().await.unwrap();
    let txn = stage.open(&producer, &["x"]).await;
    drop((client, producer, txn));
    eventually("the tasks to end", || async { tasks() == before && stage.proxy.open_connections() == 0 }).await;
    assert_eq!((stage.decisions(), stage.committed().await), (vec![false], NOTHING.map(String::from).to_vec()));
}

#[fencepost_harness::test]
async fn a_runtime_that_stops_during_a_commit_leaves_the_outcome_unknown() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let client = Client::builder(stage.proxy.bootstrap()).runtime(runtime.handle().clone()).connect().await.unwrap();
    let producer = TransactionalProducer::builder(&client, &stage.id).init().await.unwrap();
    let replies = stage.proxy.on::<EndTxnRequest>().hold_reply();
    let commit = stage.begin(&producer, &["a"]).await.commit();
    let _unseen = replies.held().await;
    runtime.shutdown_background();
    assert_eq!(commit.await.unwrap_err().class(), ErrorClass::OutcomeUnknown);
    assert_eq!(producer.begin().await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(stage.committed().await, ["a"]);
}

#[fencepost_harness::test]
async fn every_future_can_run_on_another_thread() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let (client, id, topic) = (stage.other.clone(), stage.id.clone(), stage.topic.clone());
    let task = tokio::spawn(async move {
        let producer = TransactionalProducer::builder(&client, &id).init().await?;
        producer.begin().await?.abort().await?;
        producer.begin().await?.commit().await?;
        producer.begin().await?.prepare().await?.abort().await?;
        let txn = producer.begin().await?;
        txn.send(&topic, Record::new("a")).await?.await?;
        txn.writer().enqueue_all(&topic, &[Record::new("b")]).await?;
        txn.flush().await?;
        let by_id = resume_by_id(&client, &id, txn.producer_id(), txn.producer_epoch());
        let prepared = txn.prepare().await?;
        let by_token = resume(&client, &Token::from_bytes(&prepared.token().to_bytes())?);
        by_id.status().await.and(by_token.status().await)?;
        by_id.commit().await.and(by_token.commit().await)?;
        assert!(by_id.abort().await.or(by_token.abort().await).is_err());
        prepared.commit().await?;
        producer.wait_for_markers().await.and(by_token.wait_for_markers().await)?;
        producer.close().await
    });
    task.await.unwrap().unwrap();
    assert_eq!(stage.visible().await, ["a", "b"]);
}
