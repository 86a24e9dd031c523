//! What the cluster loses or forgets.

use std::time::Duration;

use fencepost_mock::{Broker, ErrorCode};
use fencepost_protocol::messages::incremental_alter_configs::*;
use fencepost_protocol::messages::offset_commit::*;
use fencepost_protocol::messages::offset_for_leader_epoch::*;
use tokio::time::sleep;

use crate::leaderless::producers;
use crate::requests::{Writer, fetch, produce};
use crate::rig::{Line, TOPIC, start, visible};

const DAY: Duration = Duration::from_secs(86_400);

#[tokio::test(start_paused = true)]
async fn unclean_election_takes_the_tail_and_opens_its_transaction_again() {
    let broker = start(Broker::builder().nodes(2));
    broker.move_transaction_coordinator("a", 1).unwrap();
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    for sequence in [0, 2, 4] {
        line.write(&writer, sequence).await.unwrap();
    }
    line.call(5, &writer.end(true)).await;
    broker.expire_records(TOPIC, 0, 2).unwrap();
    broker.elect_unclean(TOPIC, 0, 2, 5).unwrap();

    let mut line = Line::to(&broker, 2);
    let open = producers(&mut line, TOPIC).await.remove(0);
    assert_eq!((open.producer_epoch, open.last_sequence, open.current_txn_start_offset), (0, 3, 0));
    assert_eq!(line.write(&Writer::PLAIN, -1).await, Ok(4));
    let partition = OffsetForLeaderPartition::default().current_leader_epoch(1).leader_epoch(0);
    let topic = OffsetForLeaderTopic::default().topic(TOPIC).partitions(vec![partition]);
    let response = line.call(4, &OffsetForLeaderEpochRequest::default().topics(vec![topic])).await;
    assert_eq!(response.topics[0].partitions[0].end_offset, 4);
    assert_eq!(visible(&broker), 0);
}

#[tokio::test(start_paused = true)]
async fn retention_and_producer_expiry_go_by_the_records_timestamps() {
    let broker = start(Broker::builder());
    let mut line = Line::to(&broker, 1);
    let old = line.init(&Writer::PLAIN).await;
    let fresh = line.init(&Writer::PLAIN).await;
    let old_batch = produce(TOPIC, 0, old.batch(0, &[1000]));
    for _ in 0..2 {
        line.call(12, &old_batch).await;
        line.write(&fresh, 0).await.unwrap();
    }
    assert_eq!(visible(&broker), 3);
    broker.expire_producers();
    line.call(12, &old_batch).await;
    line.write(&fresh, 0).await.unwrap();
    assert_eq!(visible(&broker), 4);

    let retention = AlterableConfig::default().name("retention.ms").value("60000".to_owned());
    let topic = AlterConfigsResource::default().resource_type(2).resource_name(TOPIC).configs(vec![retention]);
    line.call(1, &IncrementalAlterConfigsRequest::default().resources(vec![topic])).await;
    sleep(Duration::from_secs(600)).await;
    let refused = line.call(12, &fetch(TOPIC, 0, false)).await;
    assert_eq!(refused.responses[0].partitions[0].error, ErrorCode::OFFSET_OUT_OF_RANGE);
    assert_eq!(visible(&broker), 3);
    assert_eq!(producers(&mut line, TOPIC).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn offset_with_its_own_retention_outlives_the_brokers() {
    let broker = start(Broker::builder());
    let mut line = Line::to(&broker, 1);
    let mut commit = async |group: &str, retention| {
        let offset = OffsetCommitRequestPartition::default().committed_offset(7);
        let topic = OffsetCommitRequestTopic::default().name(TOPIC).partitions(vec![offset]);
        let request = OffsetCommitRequest::default().group_id(group).retention_time_ms(retention).topics(vec![topic]);
        assert_eq!(line.call(4, &request).await.topics[0].partitions[0].error, ErrorCode::NONE);
    };
    let offsets = || ["default", "own"].map(|group| broker.committed_offset(group, TOPIC, 0));
    commit("default", -1).await;
    commit("own", 30 * 86_400_000).await;
    sleep(DAY * 6).await;
    assert_eq!(offsets(), [Some(7), Some(7)]);
    sleep(DAY).await;
    assert_eq!(offsets(), [None, Some(7)]);

    commit("default", -1).await;
    broker.expire_offsets();
    assert_eq!(offsets(), [None, Some(7)]);
    sleep(DAY * 23).await;
    assert_eq!(offsets(), [None, None]);
}

#[tokio::test(start_paused = true)]
async fn only_an_idle_id_can_be_expired() {
    let broker = start(Broker::builder());
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    line.write(&writer, 0).await.unwrap();
    broker.expire_transactional_id("a").unwrap_err();
    line.call(5, &writer.end(true)).await;
    broker.expire_transactional_id("a").unwrap();
    assert_eq!(line.call(5, &writer.end(true)).await.error, ErrorCode::INVALID_PRODUCER_ID_MAPPING);
}
