//! Idempotence: what is in flight, what is resent, and under which numbers.

use std::time::Duration;

use fencepost_client::{Client, ErrorClass, Producer, Record, Topic};
use fencepost_harness::{Cluster, Flavor, Proxy, eventually, on_every_broker};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::produce::ProduceRequest;
use tokio::sync::mpsc;

use super::{deliver, numbered};
use crate::traffic::{attempts, numbers, reply};

/// A producer behind a proxy, which gives each record a batch of its own.
struct Scene {
    proxy: Proxy,
    producer: Producer,
    topic: Topic,
}

impl Scene {
    async fn new(cluster: &Cluster, partitions: i32) -> Self {
        let (name, proxy) = (cluster.topic(partitions).await, Proxy::start(cluster).await);
        let client = Client::connect(proxy.bootstrap()).await.unwrap();
        let producer = Producer::builder(&client).batch_bytes(0).linger(Duration::ZERO).build().await.unwrap();
        Self { proxy, producer, topic: client.topic(&name).await.unwrap() }
    }

    async fn deliver(&self, partition: i32, value: &str) -> fencepost_client::Result<Option<i64>> {
        Ok(deliver(&self.producer, &self.topic, Record::new(value).partition(partition)).await?.offset())
    }

    async fn enqueue(&self, partition: i32, values: &[String]) {
        let records: Vec<_> = values.iter().map(|value| Record::new(value).partition(partition)).collect();
        self.producer.enqueue_all(&self.topic, &records).await.unwrap();
    }

    async fn wait_for_attempts(&self, partition: i32, count: usize) {
        eventually("attempts", || async { numbers(&self.proxy, partition).len() >= count }).await;
    }

    /// The attempts on partition 0 once `expected` have come, and a record for an unused partition has come after them.
    async fn attempts_at_rest(&self, expected: usize, unused: i32) -> usize {
        self.wait_for_attempts(0, expected).await;
        self.enqueue(unused, &numbered(1, 0)).await;
        self.wait_for_attempts(unused, 1).await;
        numbers(&self.proxy, 0).len()
    }

    fn answer_once(&self, code: ErrorCode) {
        self.proxy.on::<ProduceRequest>().once().answer(move |_, request| reply(&request, code));
    }
}

fn is_for(partition: i32) -> impl FnMut(&ProduceRequest) -> bool {
    move |request| request.topic_data[0].partition_data.iter().any(|data| data.index == partition)
}

on_every_broker! {
    async fn a_batch_whose_acknowledgement_is_lost_is_resent_unchanged_and_stored_once(cluster) {
        let scene = Scene::new(cluster, 1).await;
        scene.proxy.on::<ProduceRequest>().times(2).drop_reply();
        assert_eq!(scene.deliver(0, "once").await.unwrap(), Some(0));
        let attempts = attempts(&scene.proxy);
        assert_eq!(attempts, [&attempts[0]; 3].map(Clone::clone));
        assert_eq!(cluster.committed_values(scene.topic.name()).await, ["once"]);
    }

    async fn a_refused_resend_is_unknown_and_is_never_sent_under_other_numbers(cluster) {
        for code in [ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, ErrorCode::MESSAGE_TOO_LARGE] {
            let scene = Scene::new(cluster, 1).await;
            scene.proxy.on::<ProduceRequest>().once().drop_reply();
            scene.answer_once(code);
            let error = scene.deliver(0, "in doubt").await.unwrap_err();
            assert_eq!((error.code(), error.class()), (Some(code), ErrorClass::OutcomeUnknown));
            scene.deliver(0, "next").await.unwrap();
            assert_eq!(numbers(&scene.proxy, 0), [(0, 0), (0, 0), (1, 0)]);
            assert_eq!(cluster.committed_values(scene.topic.name()).await, ["in doubt", "next"]);
        }
    }

    async fn five_batches_on_each_of_two_partitions_survive_refusals_and_lost_acknowledgements(cluster) {
        let (scene, values) = (Scene::new(cluster, 3).await, numbered(6, 0));
        for partition in 0..2 {
            scene.deliver(partition, &values[0]).await.unwrap();
        }
        let on = |partition| scene.proxy.on::<ProduceRequest>().when(is_for(partition));
        let (codes, mut refusals) = mpsc::unbounded_channel();
        let (dam, lost) = (on(2).once().hold_reply(), on(1).once().hold_reply());
        on(0).once().answer(|_, request| reply(&request, ErrorCode::NOT_LEADER_OR_FOLLOWER));
        on(0).times(4).rewrite_reply(move |reply| codes.send(reply.responses[0].partition_responses[0].error).unwrap());

        // The reply for the third partition holds back all the others until ten batches are in flight.
        scene.enqueue(2, &values[..1]).await;
        let dam = dam.held().await;
        for partition in 0..2 {
            scene.enqueue(partition, &values[1..]).await;
            scene.wait_for_attempts(partition, 6).await;
        }
        for _ in 0..4 {
            assert_eq!(refusals.recv().await, Some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
        }
        dam.release();
        drop(lost.held().await);
        scene.producer.flush().await.unwrap();

        for partition in 0..2 {
            let mut resent = numbers(&scene.proxy, partition).split_off(6);
            resent.dedup();
            assert_eq!(resent, [1, 2, 3, 4, 5].map(|sequence| (0, sequence)), "partition {partition}");
        }
        assert_eq!(cluster.committed_values(scene.topic.name()).await, [&values[..], &values, &values[..1]].concat());
    }
}

#[fencepost_harness::test]
async fn one_batch_is_in_flight_under_a_new_epoch_and_five_once_it_is_acknowledged() {
    let cluster = Cluster::shared(Flavor::V2).await;
    for new_epoch in [false, true] {
        let (scene, values) = (Scene::new(cluster, 3).await, numbered(9, 0));
        if new_epoch {
            scene.deliver(0, "under the old epoch").await.unwrap();
            scene.answer_once(ErrorCode::INVALID_RECORD);
            scene.deliver(0, "refused").await.unwrap_err();
            scene.proxy.forget_seen();
        }
        let replies = scene.proxy.on::<ProduceRequest>().when(is_for(0)).times(2).hold_reply();
        scene.enqueue(0, &values).await;
        assert_eq!(scene.attempts_at_rest(1, 1).await, 1);
        replies.held().await.release();
        assert_eq!(scene.attempts_at_rest(6, 2).await, 6);
        replies.held().await.release();
        scene.producer.flush().await.unwrap();
        assert_eq!(numbers(&scene.proxy, 0), (0..9).map(|sequence| (new_epoch.into(), sequence)).collect::<Vec<_>>());
    }
}

#[fencepost_harness::test]
async fn a_first_attempt_that_the_broker_cannot_place_goes_again_under_a_new_epoch() {
    let cluster = Cluster::shared(Flavor::V2).await;
    for code in [ErrorCode::UNKNOWN_PRODUCER_ID, ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER] {
        let scene = Scene::new(cluster, 1).await;
        scene.deliver(0, "a").await.unwrap();
        scene.answer_once(code);
        scene.deliver(0, "b").await.unwrap();
        assert_eq!(numbers(&scene.proxy, 0), [(0, 0), (0, 1), (1, 0)]);
        assert_eq!(cluster.committed_values(scene.topic.name()).await, ["a", "b"]);
    }
}

#[fencepost_harness::test]
async fn a_duplicate_sequence_number_means_stored_at_an_unknown_offset() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let scene = Scene::new(cluster, 1).await;
    scene.proxy.on::<ProduceRequest>().once().drop_reply();
    scene.answer_once(ErrorCode::DUPLICATE_SEQUENCE_NUMBER);
    assert_eq!(scene.deliver(0, "a").await.unwrap(), None);
    assert_eq!(scene.deliver(0, "b").await.unwrap(), Some(1));
    assert_eq!(numbers(&scene.proxy, 0), [(0, 0), (0, 0), (0, 1)]);
}

#[fencepost_harness::test]
async fn a_late_copy_of_a_batch_is_not_stored_again() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let scene = Scene::new(cluster, 1).await;
    let first_copy = scene.proxy.on::<ProduceRequest>().once().hold_request_and_cut();
    for value in ["a", "b"] {
        scene.deliver(0, value).await.unwrap();
    }
    first_copy.held().await.release().await;
    assert_eq!(cluster.committed_values(scene.topic.name()).await, ["a", "b"]);
}
