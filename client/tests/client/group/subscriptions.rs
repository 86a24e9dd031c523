//! What a member subscribes to, and the settings that are refused.

use std::time::Duration;

use fencepost_client::{Assignor, Client, Consumer, ConsumerBuilder, ErrorKind, GroupProtocol};
use fencepost_harness::java::NewRecord;
use fencepost_harness::{Flavor, eventually};

use super::Group;
use crate::consumer::{assert_says, next_error, next_values};

in_every_group! {
    async fn a_pattern_follows_topics_as_they_come_grow_and_go(group) {
        let Group { cluster, topic, .. } = &group;
        let client = Client::builder(cluster.bootstrap()).metadata_max_age(Duration::from_millis(100));
        let prefix = format!("{topic}.");
        let builder = group.on(&client.connect().await.unwrap());
        let mut consumer = builder.subscribe_matching(move |name| name.starts_with(&prefix)).await.unwrap();
        group.write("unmatched").await;

        let new = cluster.topic_with(1).name(&format!("{topic}.new")).create().await;
        cluster.write(&new, ["first"]).await;
        assert_eq!(next_values(&mut consumer).await, ["first"]);
        consumer.mark_offset(&new, 0, 1).unwrap();
        cluster.grow_topic(&new, 2).await;
        cluster.write(&new, [NewRecord::new("second").partition(1)]).await;
        assert_eq!(next_values(&mut consumer).await, ["second"]);
        consumer.mark_offset(&new, 1, 1).unwrap();

        cluster.delete_topic(&new).await;
        let handle = consumer.handle();
        tokio::select! {
            batch = consumer.recv() => panic!("{batch:?}"),
            () = eventually("the topic to go", || async { handle.partitions().is_empty() }) => {}
        }
    }
}

#[fencepost_harness::test]
async fn a_subscription_that_cannot_work_is_refused_at_once() {
    let group = Group::classic().await;
    let client = Client::connect(group.cluster.bootstrap()).await.unwrap();
    let refused = async |builder: ConsumerBuilder, topics: &[&str], kind, words| {
        let error = builder.subscribe(topics).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_says(&error, &[words]);
    };
    let (builder, topic, invalid) = (|| group.on(&client), &[group.topic.as_str()], ErrorKind::InvalidInput);
    refused(Consumer::builder(&client), topic, invalid, "no group").await;
    refused(builder(), &[], invalid, "at least one topic").await;
    refused(builder(), &["two words"], invalid, "not a topic name").await;
    refused(builder(), &["no-such-topic"], ErrorKind::UnknownTopic, "does not exist").await;
    refused(builder().assignors([]), topic, invalid, "at least one assignor").await;
    refused(builder().instance_id(""), topic, invalid, "cannot be empty").await;
    refused(builder().max_poll_interval(Duration::ZERO), topic, invalid, "max_poll_interval").await;
    refused(builder().heartbeat_interval(Duration::MAX), topic, invalid, "shorter than the session").await;
}

#[fencepost_harness::test]
async fn a_refusal_by_the_group_shows_in_recv_with_the_way_out() {
    let refused = async |group: &Group, builder: ConsumerBuilder, words| {
        let mut consumer = builder.subscribe([&group.topic]).await.unwrap();
        for _ in 0..2 {
            assert_says(&next_error(&mut consumer).await, &[&group.id, words]);
        }
    };
    let group = Group::classic().await;
    let _member = group.alone(group.builder().await).await;
    refused(&group, group.builder().await.assignors([Assignor::RoundRobin]), "no assignor in common").await;
    refused(&group, group.builder().await.session_timeout(Duration::MAX), "group.max.session.timeout.ms").await;
    let modern = Group::new(Flavor::V2, GroupProtocol::Consumer).await;
    refused(&modern, modern.builder().await.server_assignor("mine"), "mine").await;
    for flavor in [Flavor::Kafka39, Flavor::Kafka28] {
        let old = Group::new(flavor, GroupProtocol::Consumer).await;
        refused(&old, old.builder().await, "GroupProtocol::Classic").await;
    }
}

#[cfg(feature = "stream")]
#[fencepost_harness::test]
async fn a_consumer_is_a_stream_of_its_batches() {
    use futures_core::Stream;

    let group = Group::classic().await;
    group.write("a").await;
    let mut consumer = group.builder().await.until_end(true).subscribe([&group.topic]).await.unwrap();
    let mut stream = std::pin::Pin::new(&mut consumer);
    let reading = async {
        while let Some(batch) = std::future::poll_fn(|context| stream.as_mut().poll_next(context)).await {
            stream.mark(&batch.unwrap());
        }
    };
    fencepost_harness::patiently("the end of the stream", reading).await;
    consumer.close().await.unwrap();
    assert_eq!(group.committed().await, super::each_at(1));
}
