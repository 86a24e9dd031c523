//! Members that are cut off, or given wrong answers.

use std::time::Duration;

use fencepost_client::{Client, ErrorKind, GroupProtocol, OutOfRange};
use fencepost_harness::java::NewRecord;
use fencepost_harness::{Proxy, Rule, eventually, patiently};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::heartbeat::HeartbeatRequest;
use fencepost_protocol::messages::join_group::JoinGroupRequest;
use fencepost_protocol::messages::leave_group::LeaveGroupRequest;
use fencepost_protocol::messages::list_offsets::ListOffsetsRequest;
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_protocol::messages::offset_commit::OffsetCommitRequest;
use fencepost_protocol::messages::offset_for_leader_epoch::OffsetForLeaderEpochRequest;
use fencepost_protocol::messages::sync_group::SyncGroupRequest;
use tokio::runtime::{Builder, Handle};

use super::{Group, heartbeats, share};
use crate::consumer::{assert_says, next_error};

fn cut_off(proxy: &Proxy) {
    proxy.refuse_connections();
    proxy.blackhole_connections();
}

in_every_group! {
    async fn a_member_that_is_cut_off_loses_its_partitions_and_later_joins_again(group) {
        let (proxy, builder) = group.behind_proxy().await;
        let mut member = group.alone(builder.session_timeout(Duration::from_secs(2))).await;
        cut_off(&proxy);
        member.until("the loss", |member| !member.lost.is_empty()).await;
        proxy.cut_connections();
        proxy.accept_connections();
        group.write("a").await;
        assert_eq!(member.read(4).await, ["a0", "a1", "a2", "a3"]);
        assert_eq!(member.revoked, []);
    }

    async fn close_ends_by_its_deadline_and_reports_the_commit_that_failed(group) {
        group.write("a").await;
        let (proxy, builder) = group.behind_proxy().await;
        let mut member = group.alone(builder).await;
        member.read(4).await;
        cut_off(&proxy);
        let error = patiently("close", member.consumer.close_within(Duration::from_millis(200))).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert_says(&error, &["commit offsets", &group.id]);
    }

    async fn a_committed_offset_beyond_the_end_of_its_epoch_is_reported_or_moved_there(group) {
        group.cluster.write(&group.topic, (0..120).map(|_| NewRecord::new("x").partition(0))).await;
        commit_with_epoch(&group, 100, 3).await;

        // The cluster appears to be in epoch 4, under a leader whose log ends epoch 3 at offset 80.
        let proxy = Proxy::start(group.cluster).await;
        let _rules = in_epoch_four(&proxy);
        let builder = group.on(&Client::connect(proxy.bootstrap()).await.unwrap()).auto_commit(false);
        let mut strict = builder.clone().subscribe([&group.topic]).await.unwrap();
        let error = next_error(&mut strict).await;
        assert_eq!(error.kind(), ErrorKind::OffsetOutOfRange);
        assert_says(&error, &["at offset 100", "truncated at offset 80"]);
        strict.close().await.unwrap();

        let mut lenient = group.alone(builder.on_out_of_range(OutOfRange::End)).await;
        lenient.read(40).await;
        assert_eq!(lenient.batches[0].records().next().unwrap().offset(), 80);
        let (_, asked) = proxy.seen::<OffsetForLeaderEpochRequest>().remove(0);
        assert_eq!(asked.topics[0].partitions[0].leader_epoch, 3);
    }
}

async fn commit_with_epoch(group: &Group, offset: i64, epoch: i32) {
    let (proxy, builder) = group.behind_proxy().await;
    let _stamping = proxy
        .on::<OffsetCommitRequest>()
        .rewrite_request(move |request| request.topics[0].partitions[0].committed_leader_epoch = epoch);
    let consumer = builder.assign([&group.topic]).await.unwrap();
    consumer.mark_offset(&group.topic, 0, offset).unwrap();
    consumer.commit().await.unwrap();
}

fn in_epoch_four(proxy: &Proxy) -> [Rule; 4] {
    macro_rules! set_in_each_partition {
        ($field:ident = $value:expr) => {
            |message| {
                message.topics.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(|one| one.$field = $value)
            }
        };
    }
    [
        proxy.on::<MetadataRequest>().rewrite_reply(set_in_each_partition!(leader_epoch = 4)),
        proxy.on::<FetchRequest>().rewrite_request(set_in_each_partition!(current_leader_epoch = -1)),
        proxy.on::<ListOffsetsRequest>().rewrite_request(set_in_each_partition!(current_leader_epoch = -1)),
        proxy.on::<OffsetForLeaderEpochRequest>().rewrite_reply(|reply| {
            let end = &mut reply.topics[0].partitions[0];
            (end.error, end.leader_epoch, end.end_offset) = (ErrorCode::NONE, 3, 80);
        }),
    ]
}

#[fencepost_harness::test]
async fn dropping_a_member_that_is_cut_off_neither_blocks_nor_leaves_a_task() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let group = Group { protocol, ..Group::classic().await };
        group.write("a").await;
        let proxy = Proxy::start(group.cluster).await;
        // The proxy stays on this runtime, so that the other has only the client's tasks.
        let on_one_thread = move || {
            Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let mut member = group.alone(group.on(&Client::connect(proxy.bootstrap()).await.unwrap())).await;
                member.read(4).await;
                cut_off(&proxy);
                drop(member);
                eventually("the tasks to end", || async { Handle::current().metrics().num_alive_tasks() == 0 }).await;
                assert!(group.committed().await.is_empty());
            });
        };
        tokio::task::spawn_blocking(on_one_thread).await.unwrap();
    }
}

#[fencepost_harness::test]
async fn a_dropped_member_tells_its_group_and_its_handle_can_no_longer_commit() {
    let group = Group::classic().await;
    group.write("a").await;
    let (proxy, builder) = group.behind_proxy().await;
    let mut first = group.alone(builder).await;
    first.read(4).await;
    let handle = first.consumer.handle();
    drop(first);
    proxy.wait_for::<LeaveGroupRequest>(1).await;
    assert_says(&handle.commit().await.unwrap_err(), &["no longer a member"]);
}

#[fencepost_harness::test]
async fn lost_replies_and_a_moving_coordinator_cost_no_partition() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let group = Group { protocol, ..Group::classic().await };
        let (proxy, builder) = group.behind_proxy().await;
        let _rules = [
            proxy.on::<JoinGroupRequest>().skip(1).once().drop_reply(),
            proxy.on::<SyncGroupRequest>().once().drop_reply(),
            proxy
                .on::<HeartbeatRequest>()
                .skip(1)
                .once()
                .rewrite_reply(|reply| reply.error = ErrorCode::NOT_COORDINATOR),
            proxy.on::<ConsumerGroupHeartbeatRequest>().once().drop_reply(),
            // The reply to the heartbeat that lets partitions go carries a new epoch.
            proxy
                .on::<ConsumerGroupHeartbeatRequest>()
                .when(|beat| beat.topic_partitions.iter().flatten().any(|topic| topic.partitions.len() == 2))
                .once()
                .drop_reply(),
        ];
        let mut first = group.alone(builder).await;
        let mut second = group.join(group.builder().await).await;
        share(&mut first, &mut second).await;
        heartbeats(&proxy, 3).await;
        first.step().await;
        assert_eq!((first.lost.len(), first.owned.len()), (0, 2));
    }
}

#[fencepost_harness::test]
async fn a_member_that_the_coordinator_has_forgotten_loses_its_partitions_and_joins_again() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let group = Group { protocol, ..Group::classic().await };
        let (proxy, builder) = group.behind_proxy().await;
        let mut member = group.alone(builder).await;
        let _rules = [
            proxy.on::<HeartbeatRequest>().skip(1).once().rewrite_request(|beat| beat.generation_id += 7),
            proxy.on::<ConsumerGroupHeartbeatRequest>().skip(1).once().rewrite_request(|beat| beat.member_epoch += 7),
        ];
        member.until("a loss and a return", |member| (member.lost.len(), member.owned.len()) == (4, 4)).await;
        assert_eq!(member.revoked, []);
    }
}

#[fencepost_harness::test]
async fn a_damaged_assignment_is_an_error() {
    let group = Group::classic().await;
    let (proxy, builder) = group.behind_proxy().await;
    let _damaging = proxy.on::<SyncGroupRequest>().rewrite_reply(|reply| reply.assignment.truncate(9));
    let error = next_error(&mut builder.subscribe([&group.topic]).await.unwrap()).await;
    assert_eq!(error.kind(), ErrorKind::Malformed);
    assert_says(&error, &[&group.id, "assignment from the group's leader is damaged"]);
}
