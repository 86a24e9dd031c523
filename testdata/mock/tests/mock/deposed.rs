//! A node that has lost its controller, and a cluster that takes another's place.

use std::time::Duration;

use fencepost_mock::{ApiKey, Broker, ErrorCode, Fault};
use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::messages::metadata::{MetadataRequest, MetadataResponse};
use tokio::time::{Instant, sleep};

use crate::leaderless::producers;
use crate::requests::{Writer, fetch};
use crate::rig::{Line, TOPIC, start, visible};

async fn metadata(line: &mut Line) -> MetadataResponse {
    line.call(12, &MetadataRequest::default().topics(None)).await
}

#[tokio::test(start_paused = true)]
async fn deposed_leader_serves_its_old_log_and_takes_no_write() {
    let broker = start(Broker::builder().nodes(2));
    let mut old = Line::to(&broker, 1);
    let mut new = Line::to(&broker, 2);
    old.write(&Writer::PLAIN, -1).await.unwrap();
    broker.depose_node(1).unwrap();
    assert_eq!(new.write(&Writer::PLAIN, -1).await, Ok(2));

    for (line, brokers, leader) in [(&mut old, 2, 1), (&mut new, 1, 2)] {
        let known = metadata(line).await;
        assert_eq!((known.brokers.len(), known.topics.last().unwrap().partitions[0].leader_id), (brokers, leader));
    }
    assert_eq!(old.call(12, &fetch(TOPIC, 0, false)).await.responses[0].partitions[0].high_watermark, 2);
    let sent = Instant::now();
    assert_eq!(old.write(&Writer::PLAIN, -1).await, Err(ErrorCode::REQUEST_TIMED_OUT));
    assert_eq!(sent.elapsed(), Duration::from_secs(60));
    let old_epoch = old.call(3, &ApiVersionsRequest::default()).await.finalized_features_epoch;
    assert!(new.call(3, &ApiVersionsRequest::default()).await.finalized_features_epoch > old_epoch + 100);

    broker.start_node(1).unwrap();
    assert_eq!(old.write(&Writer::PLAIN, -1).await, Err(ErrorCode::NOT_LEADER_OR_FOLLOWER));
    assert_eq!(visible(&broker), 4);
}

#[tokio::test(start_paused = true)]
async fn deposed_coordinator_answers_whatever_needs_no_write() {
    let broker = start(Broker::builder().nodes(2).transaction_version(1));
    broker.move_transaction_coordinator("a", 2).unwrap();
    let mut old = Line::to(&broker, 2);
    let mut new = Line::to(&broker, 1);
    let writer = old.init(&Writer::named("a")).await;
    old.call(3, &writer.add(TOPIC, &[0])).await;
    old.call(4, &writer.end(true)).await;
    broker.depose_node(2).unwrap();

    new.call(3, &writer.add(TOPIC, &[0])).await;
    assert_eq!(old.call(4, &writer.end(true)).await.error, ErrorCode::NONE);
    assert_eq!([old.state(&writer).await, new.state(&writer).await], ["CompleteCommit", "Ongoing"]);
    assert_eq!(old.call(4, &writer.init()).await.error, ErrorCode::COORDINATOR_NOT_AVAILABLE);
    assert_eq!(old.state(&writer).await, "CompleteCommit");
}

#[tokio::test(start_paused = true)]
async fn deposed_only_replica_keeps_its_writes_and_misses_the_marker() {
    let broker = start(Broker::builder().nodes(2));
    broker.move_replicas(TOPIC, 0, &[1]).unwrap();
    broker.move_transaction_coordinator("a", 2).unwrap();
    let mut leader = Line::to(&broker, 1);
    let mut coordinator = Line::to(&broker, 2);
    let writer = coordinator.init(&Writer::named("a")).await;
    broker.depose_node(1).unwrap();

    assert_eq!(leader.write(&writer, 0).await, Ok(0));
    coordinator.call(5, &writer.end(true)).await;
    assert_eq!(coordinator.state(&writer).await, "CompleteCommit");
    assert_eq!(producers(&mut leader, TOPIC).await[0].current_txn_start_offset, 0);
    assert_eq!(leader.write(&writer.shifted(1), 0).await, Ok(2));

    broker.start_node(1).unwrap();
    let epochs: Vec<_> = broker.batches(TOPIC, 0).unwrap().iter().map(|batch| batch.leader_epoch()).collect();
    assert_eq!(epochs, [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn new_cluster_has_another_id_and_the_same_producer_ids() {
    let broker = start(Broker::builder());
    let mut line = Line::to(&broker, 1);
    let before = metadata(&mut line).await;
    let writer = line.init(&Writer::named("a")).await;
    broker.on(ApiKey::INIT_PRODUCER_ID).inject(Fault::RepeatRequest(Duration::from_secs(1)));
    line.init(&Writer::named("late")).await;
    broker.replace_cluster();
    sleep(Duration::from_secs(2)).await;
    line.try_call(0, &writer.describe()).await.unwrap_err();

    let mut line = Line::to(&broker, 1);
    let after = metadata(&mut line).await;
    assert_ne!(after.cluster_id, before.cluster_id);
    assert_eq!(after.topics.len(), before.topics.len() - 1);
    assert_eq!(line.init(&Writer::named("a")).await, writer);
}
