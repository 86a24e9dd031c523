//! Partitions with no leader, and the markers that they miss.

use fencepost_mock::{Broker, ErrorCode};
use fencepost_protocol::messages::describe_producers::{DescribeProducersRequest, ProducerState, TopicRequest};
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use fencepost_protocol::messages::txn_offset_commit::*;

use crate::requests::Writer;
use crate::rig::{Line, TOPIC, start, visible};

const OFFSETS: &str = "__consumer_offsets";

pub(crate) async fn producers(line: &mut Line, topic: &str) -> Vec<ProducerState> {
    let topic = TopicRequest::default().name(topic).partition_indexes(vec![0]);
    let mut response = line.call(0, &DescribeProducersRequest::default().topics(vec![topic])).await;
    response.topics.remove(0).partitions.remove(0).active_producers
}

#[tokio::test(start_paused = true)]
async fn skipped_marker_leaves_the_records_to_the_next_transaction() {
    let broker = start(Broker::builder());
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    line.write(&writer, 0).await.unwrap();
    broker.remove_leader(TOPIC, 0).unwrap();
    assert_eq!(line.call(5, &writer.end(true)).await.error, ErrorCode::NONE);
    assert_eq!(line.state(&writer).await, "CompleteCommit");
    let skipped = broker.skipped_markers().remove(0);
    assert_eq!((skipped.topic.as_str(), skipped.first_offset, skipped.committed), (TOPIC, 0, true));

    broker.move_leader(TOPIC, 0, 1).unwrap();
    let metadata = line.call(12, &MetadataRequest::default().topics(None)).await;
    assert_eq!(metadata.topics.last().unwrap().partitions[0].leader_epoch, 2);
    let open = producers(&mut line, TOPIC).await.remove(0);
    assert_eq!((open.producer_epoch, open.current_txn_start_offset), (0, 0));

    let next = writer.shifted(1);
    assert_eq!(line.write(&next, 0).await, Ok(2));
    line.call(5, &next.end(false)).await;
    assert_eq!(producers(&mut line, TOPIC).await[0].current_txn_start_offset, -1);
    assert_eq!(visible(&broker), 0);
}

#[tokio::test(start_paused = true)]
async fn marker_can_wait_for_the_only_replica() {
    let broker = start(Broker::builder().nodes(2).skip_leaderless_markers(false));
    broker.move_transaction_coordinator("a", 1).unwrap();
    broker.move_replicas(TOPIC, 0, &[2]).unwrap();
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    Line::to(&broker, 2).write(&writer, 0).await.unwrap();
    broker.stop_node(2).unwrap();
    assert_eq!(broker.leader(TOPIC, 0).unwrap(), None);
    line.call(5, &writer.end(true)).await;
    assert_eq!(line.state(&writer).await, "PrepareCommit");
    broker.start_node(2).unwrap();
    assert_eq!(visible(&broker), 2);
}

#[tokio::test(start_paused = true)]
async fn skipped_marker_leaves_offsets_unstable() {
    let broker = start(Broker::builder());
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    let offset = TxnOffsetCommitRequestPartition::default().committed_offset(7);
    let commit = TxnOffsetCommitRequest::default()
        .transactional_id("a")
        .group_id("g")
        .producer_id(writer.producer)
        .producer_epoch(writer.epoch)
        .topics(vec![TxnOffsetCommitRequestTopic::default().name(TOPIC).partitions(vec![offset])]);
    assert_eq!(line.call(5, &commit).await.topics[0].partitions[0].error, ErrorCode::NONE);
    broker.remove_leader(OFFSETS, broker.offsets_partition("g")).unwrap();
    line.call(5, &writer.end(true)).await;
    assert_eq!(line.state(&writer).await, "CompleteCommit");
    broker.move_group_coordinator("g", 1).unwrap();

    let topic = OffsetFetchRequestTopic::default().name(TOPIC).partition_indexes(vec![0]);
    let fetch = OffsetFetchRequest::default().group_id("g").require_stable(true).topics(Some(vec![topic]));
    assert_eq!(line.call(7, &fetch).await.topics[0].partitions[0].error, ErrorCode::UNSTABLE_OFFSET_COMMIT);
    assert_eq!(producers(&mut line, OFFSETS).await[0].current_txn_start_offset, 0);
}
