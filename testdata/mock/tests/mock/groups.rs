//! What one node of Kafka cannot show of groups, sessions and leader epochs: moves, and timeouts to the millisecond.

use std::time::Duration;

use fencepost_mock::{Broker, ErrorCode};
use fencepost_protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use fencepost_protocol::messages::heartbeat::HeartbeatRequest;
use fencepost_protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};
use fencepost_protocol::messages::offset_for_leader_epoch::*;
use fencepost_protocol::messages::sync_group::SyncGroupRequest;
use tokio::time::sleep;

use crate::requests::{Writer, fetch};
use crate::rig::{Line, TOPIC, start};

const MOMENT: Duration = Duration::from_millis(1);

fn join() -> JoinGroupRequest {
    let request = JoinGroupRequest::default().group_id("g").session_timeout_ms(10_000).protocol_type("test");
    request.protocols(vec![JoinGroupRequestProtocol::default().name("x")])
}

fn enter(id: &str) -> ConsumerGroupHeartbeatRequest {
    let request = ConsumerGroupHeartbeatRequest::default().group_id("g").member_id(id).rebalance_timeout_ms(60_000);
    request.subscribed_topic_names(vec![TOPIC.to_owned()]).topic_partitions(vec![])
}

#[tokio::test(start_paused = true)]
async fn new_coordinator_knows_the_last_stable_generation_and_no_held_join() {
    let broker = start(Broker::builder().nodes(2));
    broker.move_group_coordinator("g", 1).unwrap();
    let (mut first, mut second) = (Line::to(&broker, 1), Line::to(&broker, 1));
    let id = first.call(0, &join()).await.member_id;
    first.call(0, &SyncGroupRequest::default().group_id("g").member_id(&id).generation_id(1)).await;
    second.send(0, &join()).await.unwrap();
    sleep(Duration::from_secs(9)).await;

    broker.move_group_coordinator("g", 2).unwrap();
    assert_eq!(second.receive::<JoinGroupRequest>(0).await.unwrap().error, ErrorCode::NOT_COORDINATOR);
    let heartbeat = HeartbeatRequest::default().group_id("g").member_id(id).generation_id(1);
    sleep(Duration::from_secs(10) - MOMENT).await;
    assert_eq!(Line::to(&broker, 2).call(0, &heartbeat).await.error, ErrorCode::NONE);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(Line::to(&broker, 2).call(0, &heartbeat).await.error, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[tokio::test(start_paused = true)]
async fn deposed_coordinator_answers_only_the_heartbeats_that_change_nothing() {
    let broker = start(Broker::builder().nodes(2));
    broker.move_group_coordinator("g", 1).unwrap();
    let mut line = Line::to(&broker, 1);
    let beat =
        |id: &str, epoch: i32| ConsumerGroupHeartbeatRequest::default().group_id("g").member_id(id).member_epoch(epoch);
    let behind = line.call(1, &enter("a")).await.member_epoch;
    let current = line.call(1, &enter("b")).await.member_epoch;
    broker.depose_node(1).unwrap();

    assert_eq!(line.call(1, &beat("b", current)).await.error, ErrorCode::NONE);
    assert_eq!(line.call(1, &beat("a", behind)).await.error, ErrorCode::COORDINATOR_NOT_AVAILABLE);
    assert_eq!(line.call(1, &beat("a", -1)).await.error, ErrorCode::COORDINATOR_NOT_AVAILABLE);
}

#[tokio::test(start_paused = true)]
async fn deposed_coordinator_completes_no_rebalance() {
    let broker = start(Broker::builder().nodes(2));
    broker.move_group_coordinator("g", 1).unwrap();
    let mut line = Line::to(&broker, 1);
    let id = line.call(0, &join()).await.member_id;
    broker.depose_node(1).unwrap();

    let sync = SyncGroupRequest::default().group_id("g").member_id(&id).generation_id(1);
    assert_eq!(line.call(0, &sync).await.error, ErrorCode::COORDINATOR_NOT_AVAILABLE);
}

#[tokio::test(start_paused = true)]
async fn silent_member_holds_its_partition_and_its_protocol_for_the_session_timeout() {
    let (interval, session) = (Duration::from_millis(70), Duration::from_secs(2));
    let broker = start(Broker::builder().group_heartbeat_interval(interval).group_session_timeout(session));
    let mut line = Line::to(&broker, 1);
    assert_eq!(line.call(1, &enter("a")).await.heartbeat_interval_ms, 70);
    let mut topics = async || line.call(1, &enter("b")).await.assignment.unwrap().topic_partitions.len();
    sleep(session - MOMENT).await;
    assert_eq!(topics().await, 0);
    sleep(MOMENT).await;
    assert_eq!(topics().await, 1);

    assert_eq!(line.call(0, &join()).await.error, ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
    sleep(session).await;
    assert_eq!(line.call(0, &join()).await.error, ErrorCode::NONE);
    assert_eq!(line.call(1, &enter("a")).await.error, ErrorCode::GROUP_ID_NOT_FOUND);
}

#[tokio::test(start_paused = true)]
async fn members_count_towards_the_memory_limit_until_they_are_gone() {
    let broker = start(Broker::builder().memory_limit(100_000));
    let (mut line, mut large) = (Line::to(&broker, 1), join());
    large.protocols[0].metadata = vec![0; 60_000].into();
    assert_eq!(line.call(0, &large).await.error, ErrorCode::NONE);
    assert_eq!(line.call(0, &large).await.error, ErrorCode::POLICY_VIOLATION);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(line.call(0, &large).await.error, ErrorCode::NONE);
}

#[tokio::test(start_paused = true)]
async fn restart_ends_fetch_sessions_and_an_old_epoch_ends_where_the_next_begins() {
    let broker = start(Broker::builder());
    let mut line = Line::to(&broker, 1);
    let id = line.call(12, &fetch(TOPIC, 0, false).session_epoch(0)).await.session_id;
    line.write(&Writer::PLAIN, -1).await.unwrap();
    broker.restart_node(1).unwrap();
    let mut line = Line::to(&broker, 1);
    line.write(&Writer::PLAIN, -1).await.unwrap();

    let response = line.call(12, &fetch(TOPIC, 0, false).session_id(id).session_epoch(1)).await;
    assert_eq!(response.error, ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
    let wanted = (0..4).map(|epoch| OffsetForLeaderPartition::default().leader_epoch(epoch));
    let topics = vec![OffsetForLeaderTopic::default().topic(TOPIC).partitions(wanted.collect())];
    let response = line.call(4, &OffsetForLeaderEpochRequest::default().topics(topics)).await;
    let ends = Vec::from_iter(response.topics[0].partitions.iter().map(|it| (it.leader_epoch, it.end_offset)));
    assert_eq!(ends, [(0, 2), (0, 2), (2, 4), (-1, -1)]);
}
