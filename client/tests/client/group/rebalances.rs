//! Partitions changing hands.

use std::time::Duration;

use fencepost_client::{Assignor, Client, ErrorClass, Event, GroupProtocol, Start};
use fencepost_harness::{Proxy, eventually, patiently};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::join_group::JoinGroupRequest;

use super::{Group, each_at, heartbeats, share};
use crate::consumer::{assert_says, next_batch, next_error, next_values};

in_every_group! {
    async fn revoked_partitions_wait_for_the_user_who_can_still_commit(group) {
        group.write("a").await;
        let (proxy, builder) = group.behind_proxy().await;
        let mut first = group.alone(builder.auto_commit(false)).await;
        first.read(4).await;
        let read_under = first.batches[0].member().unwrap().clone();
        let mut second = group.join(group.builder().await).await;
        first.until("a revocation", |first| !first.revoking.is_empty()).await;

        heartbeats(&proxy, 3).await;
        second.step().await;
        assert!(second.owned.is_empty());
        assert_eq!((first.consumer.partitions().len(), first.consumer.member()), (4, Some(read_under.clone())));
        first.consumer.commit().await.unwrap();
        assert_eq!(group.committed().await, each_at(1));

        share(&mut first, &mut second).await;
        group.write("b").await;
        assert!(second.read(2).await.iter().all(|value| value.starts_with('b')));
        let now = first.consumer.member().unwrap();
        assert_eq!((now.group(), now.member_id()), (group.id.as_str(), read_under.member_id()));
        assert!(second.consumer.member().unwrap().generation() > read_under.generation());
    }

    async fn plain_recv_commits_its_marks_and_nothing_else_before_a_revocation(group) {
        group.write("a").await;
        let mut first = group.builder().await.subscribe([&group.topic]).await.unwrap();
        for _ in 0..4 {
            let batch = next_batch(&mut first).await;
            if batch.partition() != 3 {
                first.mark(&batch);
            }
        }
        let mut second = group.join(group.builder().await).await;
        tokio::select! {
            () = async { loop { first.recv().await.unwrap(); } } => {}
            () = second.until("a share", |second| second.owned.len() == 2) => {}
        }
        assert_eq!(group.committed().await, [(0, 1), (1, 1), (2, 1)].into());
    }

    async fn a_member_that_stops_reading_leaves_and_hears_of_its_loss(group) {
        group.write("a").await;
        let patience = Duration::from_secs(2);
        let mut slow = group.alone(group.builder().await.max_poll_interval(patience)).await;
        slow.read(4).await;
        let mut other = group.alone(group.builder().await).await;
        assert_eq!(other.read(4).await, ["a0", "a1", "a2", "a3"]);

        assert_says(&slow.consumer.commit().await.unwrap_err(), &[&group.id, "no longer a member"]);
        slow.until("the loss", |slow| slow.owned.is_empty()).await;
        assert_eq!((slow.lost.len(), slow.revoked.len(), slow.consumer.member()), (4, 0, None));
        share(&mut slow, &mut other).await;
        slow.batches[..4].iter().for_each(|stale| slow.consumer.mark(stale));
        assert!(slow.consumer.marked().is_empty());
    }

    async fn a_static_member_comes_back_to_its_partitions_without_a_rebalance(group) {
        let builder = group.builder().await.instance_id("one");
        let mut first = group.alone(builder.clone()).await;
        let mut other = group.join(group.builder().await.instance_id("two")).await;
        share(&mut first, &mut other).await;
        let before = other.consumer.member().unwrap();
        first.consumer.close().await.unwrap();

        let mut again = group.join(builder).await;
        again.until("the old share", |again| !again.owned.is_empty()).await;
        assert_eq!((&again.owned, again.consumer.member().unwrap().instance_id()), (&first.owned, Some("one")));
        other.step().await;
        assert_eq!((other.consumer.member(), other.revoking.len()), (Some(before), 0));
    }
}

#[fencepost_harness::test]
async fn a_member_that_waits_for_records_is_not_taken_for_one_that_has_stopped() {
    let group = Group::classic().await;
    let (proxy, builder) = group.behind_proxy().await;
    let builder = builder.max_poll_interval(Duration::from_secs(2)).fetch_max_wait(Duration::from_secs(600));
    let mut member = group.alone(builder).await;
    tokio::select! {
        event = member.consumer.next_event() => panic!("{event:?}"),
        () = heartbeats(&proxy, 60) => {}
    }
}

#[fencepost_harness::test]
async fn a_join_outlasts_the_request_timeout_while_another_member_is_slow_to_rejoin() {
    let group = Group::classic().await;
    let (slow_proxy, slow) = group.behind_proxy().await;
    let mut slow = group.alone(slow).await;
    let proxy = Proxy::start(group.cluster).await;
    let client = Client::builder(proxy.bootstrap()).request_timeout(Duration::from_secs(2)).connect().await.unwrap();
    let mut newcomer = group.join(group.on(&client)).await;
    slow.until("a revocation", |slow| !slow.revoking.is_empty()).await;
    heartbeats(&slow_proxy, 60).await;

    share(&mut slow, &mut newcomer).await;
    let joins = proxy.seen::<JoinGroupRequest>();
    assert_eq!(joins.iter().filter(|(_, join)| !join.member_id.is_empty()).count(), 1);
}

#[fencepost_harness::test]
async fn kept_partitions_are_read_on_while_others_move() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let group = Group { protocol, ..Group::classic().await };
        let builder = group.builder().await.assignors([Assignor::CooperativeSticky]).auto_commit(false);
        group.write("a").await;
        let mut first = group.alone(builder.clone()).await;
        first.read(4).await;
        let mut second = group.join(builder).await;
        share(&mut first, &mut second).await;
        group.write("b").await;
        assert_eq!(first.read(6).await.iter().filter(|value| value.starts_with('a')).count(), 4);
        first.consumer.commit().await.unwrap();
        assert_eq!(group.committed().await, first.owned.iter().map(|index| (*index, 2)).collect());
        assert_eq!(first.revoked.len(), 2);
    }
}

#[fencepost_harness::test]
async fn offsets_kept_elsewhere_are_sought_on_assignment() {
    let group = Group::classic().await;
    group.write("a").await;
    group.write("b").await;
    let mut consumer = group.builder().await.auto_commit(false).subscribe([&group.topic]).await.unwrap();
    let event = patiently("an event", consumer.next_event()).await.unwrap();
    let Some(Event::Assigned(partitions)) = event else { panic!("{event:?}") };
    eventually("a prefetch", || async { consumer.seen_watermarks(&group.topic, 0).is_some() }).await;
    for (topic, index) in partitions {
        consumer.seek(&topic, index, Start::Offset(if index == 2 { 1 } else { 2 })).unwrap();
    }
    assert_eq!(next_values(&mut consumer).await, ["b2"]);
    consumer.close().await.unwrap();
    assert!(group.committed().await.is_empty());
}

#[fencepost_harness::test]
async fn a_static_member_is_fenced_by_its_twin() {
    let group = Group::classic().await;
    let builder = group.builder().await.instance_id("one");
    let mut first = group.alone(builder.clone()).await;
    let _twin = group.alone(builder).await;
    first.until("the loss", |first| first.lost.len() == 4).await;
    let error = next_error(&mut first.consumer).await;
    assert_eq!((error.class(), error.code()), (ErrorClass::Fenced, Some(ErrorCode::FENCED_INSTANCE_ID)));
    assert_says(&error, &[&group.id, "same instance id"]);
}
