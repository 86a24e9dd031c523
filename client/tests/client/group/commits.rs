//! What members commit, and where they start.

use std::time::Duration;

use fencepost_client::{Client, Start};
use fencepost_harness::java::JavaProducer;
use fencepost_harness::{Proxy, eventually, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::offset_commit::OffsetCommitRequest;
use fencepost_protocol::messages::offset_fetch::OffsetFetchRequest;

use super::{Group, Member, each_at};
use crate::consumer::{all_values, next_batch};

in_every_group! {
    async fn closing_commits_and_leaves_so_that_the_next_member_goes_on_at_once(group) {
        group.write("a").await;
        // A member that did not leave would hold up the next for longer than the test waits.
        let builder = group.builder().await.session_timeout(Duration::from_secs(600));
        let mut first = group.alone(builder.clone()).await;
        first.read(4).await;
        first.consumer.close().await.unwrap();
        assert_eq!(group.committed().await, each_at(1));

        group.write("b").await;
        let mut second = builder.until_end(true).subscribe([&group.topic]).await.unwrap();
        group.write("c").await;
        let mut values = all_values(&mut second).await;
        values.sort();
        assert_eq!(values, ["b0", "b1", "b2", "b3"]);
    }

    async fn a_new_owner_waits_out_a_transaction_that_holds_the_offset_beyond_its_own_timeout(group) {
        group.write("a").await;
        group.write("b").await;
        let producer = JavaProducer::init(&group.cluster.bootstrap(), &unique("id")).await;
        producer.begin().await;
        producer.send_offset(&group.id, &group.topic, 0, 1).await;

        let (proxy, timeout) = (Proxy::start(group.cluster).await, Duration::from_secs(3));
        let client = Client::builder(proxy.bootstrap()).timeout(timeout).connect().await.unwrap();
        let mut member = group.alone(group.on(&client)).await;
        assert_eq!(member.read(6).await, ["a1", "a2", "a3", "b1", "b2", "b3"]);
        // After its first ten attempts the client pauses for at least a quarter of a second each time.
        member.until("many attempts", |_| proxy.seen::<OffsetFetchRequest>().len() > 23).await;
        assert_eq!((member.values().len(), member.consumer.position(&group.topic, 0)), (6, None));
        producer.commit().await;
        assert_eq!(member.read(7).await, ["a1", "a2", "a3", "b0", "b1", "b2", "b3"]);
    }

    async fn rewinding_returns_to_the_commits_or_else_to_where_reading_started(group) {
        group.write("old").await;
        let mut member = group.alone(group.builder().await.auto_commit(false).start(Start::End)).await;
        let at_end = |member: &Member, index| member.consumer.lag(&group.topic, index) == Some(0);
        member.until("the ends", |member| (0..4).all(|index| at_end(member, index))).await;
        group.write("a").await;
        member.read(4).await;
        member.consumer.rewind().unwrap();
        member.consumer.mark_offset(&group.topic, 0, 2).unwrap();
        member.consumer.commit().await.unwrap();
        group.write("b").await;
        eventually("a prefetch", || async { member.consumer.lag(&group.topic, 3) == Some(2) }).await;

        member.consumer.rewind().unwrap();
        std::mem::take(&mut member.batches).iter().for_each(|stale| member.consumer.mark(stale));
        assert!(member.consumer.marked().is_empty());
        assert_eq!(member.read(7).await, ["a1", "a2", "a3", "b0", "b1", "b2", "b3"]);
    }
}

#[fencepost_harness::test]
async fn marks_are_committed_periodically_and_only_when_there_are_new_ones() {
    let group = Group::classic().await;
    group.write("a").await;
    let (proxy, builder) = group.behind_proxy().await;
    let mut consumer = builder.auto_commit_interval(Duration::from_millis(10)).subscribe([&group.topic]).await.unwrap();
    let marked = next_batch(&mut consumer).await;
    next_batch(&mut consumer).await;
    consumer.mark(&marked);
    eventually("the commit", || async { group.committed().await == [(marked.partition(), 1)].into() }).await;
    super::heartbeats(&proxy, 3).await;
    assert_eq!(proxy.seen::<OffsetCommitRequest>().len(), 1);
}

#[fencepost_harness::test]
async fn a_commit_that_crosses_a_rebalance_is_tried_again() {
    let group = Group::classic().await;
    group.write("a").await;
    let (proxy, builder) = group.behind_proxy().await;
    let mut member = group.alone(builder).await;
    member.read(4).await;
    let mut codes =
        vec![ErrorCode::REBALANCE_IN_PROGRESS, ErrorCode::ILLEGAL_GENERATION, ErrorCode::STALE_MEMBER_EPOCH];
    let _refusing = proxy
        .on::<OffsetCommitRequest>()
        .times(codes.len())
        .rewrite_reply(move |reply| reply.topics[0].partitions[0].error = codes.pop().unwrap());
    member.consumer.commit().await.unwrap();
    assert_eq!(proxy.seen::<OffsetCommitRequest>().len(), 4);
}
