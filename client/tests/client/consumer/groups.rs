//! Starting from a group's offsets, and committing to it.

use fencepost_client::{Assignment, ErrorClass, ErrorKind, Start};
use fencepost_harness::java::{JavaProducer, NewRecord};
use fencepost_harness::{Cluster, Flavor, Proxy, on_every_broker, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::offset_commit::OffsetCommitRequest;
use fencepost_protocol::messages::offset_fetch::OffsetFetchRequest;

use super::{all_values, assert_says, builder, connect, next_batch, next_values};

on_every_broker! {
    async fn only_marks_are_committed_and_the_next_consumer_starts_there(cluster) {
        let (topic, group) = (cluster.topic(2).await, unique("group"));
        for (partition, value) in [(0, "a"), (0, "b"), (1, "x")] {
            cluster.write(&topic, [NewRecord::new(value).partition(partition)]).await;
        }
        let builder = builder(cluster.bootstrap()).await.group(&group).until_end(true);
        let mut first = builder.clone().assign([(topic.as_str(), 0)]).await.unwrap();
        let batch = next_batch(&mut first).await;
        first.commit().await.unwrap();
        assert!(cluster.group_offsets(&group).await.is_empty());
        first.mark(&batch);
        assert_eq!(next_values(&mut first).await, ["b"]);
        let handle = first.handle();
        drop(first);
        handle.commit().await.unwrap();

        assert_eq!(cluster.group_offsets(&group).await, [((topic.clone(), 0), 1)].into());
        let committed = connect(cluster.bootstrap()).await.committed_offsets(&group).await.unwrap();
        assert_eq!(committed, handle.marked());
        assert_eq!(committed.get(&topic, 0).unwrap().leader_epoch(), Some(0));

        let mut second = builder.clone().start(Start::End).assign([&topic]).await.unwrap();
        assert_eq!(all_values(&mut second).await, ["b"]);
        let mut own = builder.assign([Assignment::partition(&topic, 0).start(Start::Beginning)]).await.unwrap();
        assert_eq!(all_values(&mut own).await, ["a", "b"]);
    }

    async fn a_start_waits_for_the_transaction_that_holds_the_groups_offset(cluster) {
        let (topic, group) = (cluster.topic(1).await, unique("group"));
        cluster.write(&topic, ["a", "b", "c"]).await;
        let producer = JavaProducer::init(&cluster.bootstrap(), &unique("id")).await;
        producer.begin().await;
        producer.send_offset(&group, &topic, 0, 2).await;

        let proxy = Proxy::start(cluster).await;
        let builder = builder(proxy.bootstrap()).await.group(&group).until_end(true);
        let assigning = tokio::spawn(builder.assign([Assignment::topic(&topic)]));
        proxy.wait_for::<OffsetFetchRequest>(4).await;
        assert!(!assigning.is_finished());
        producer.commit().await;
        assert_eq!(all_values(&mut assigning.await.unwrap().unwrap()).await, ["c"]);
    }
}

#[fencepost_harness::test]
async fn a_commit_outlasts_a_lost_reply_and_reports_a_refusal() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, group, proxy) = (cluster.topic(1).await, unique("group"), Proxy::start(cluster).await);
    let consumer = builder(proxy.bootstrap()).await.group(&group).assign([&topic]).await.unwrap();
    let lost = proxy.on::<OffsetCommitRequest>().once().drop_reply();
    consumer.mark_offset(&topic, 0, 7).unwrap();
    consumer.commit().await.unwrap();
    assert_eq!((lost.hits(), cluster.group_offsets(&group).await), (1, [((topic, 0), 7)].into()));

    let _refusing = proxy
        .on::<OffsetCommitRequest>()
        .rewrite_reply(|reply| reply.topics[0].partitions[0].error = ErrorCode::UNKNOWN_MEMBER_ID);
    let error = consumer.commit().await.unwrap_err();
    assert_eq!((error.class(), error.code()), (ErrorClass::Fatal, Some(ErrorCode::UNKNOWN_MEMBER_ID)));
    assert_says(&error, &[&group, "active members"]);
}

#[fencepost_harness::test]
async fn committing_needs_a_group_with_a_name() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, builder) = (cluster.topic(1).await, builder(cluster.bootstrap()).await);
    let error = builder.clone().assign([&topic]).await.unwrap().commit().await.unwrap_err();
    assert_says(&error, &["no group"]);
    assert_eq!(builder.group("").assign([&topic]).await.unwrap_err().kind(), ErrorKind::InvalidInput);
}
