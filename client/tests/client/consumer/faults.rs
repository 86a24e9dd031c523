//! Lost connections, moving leaders and refusals.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fencepost_client::{Client, Consumer, ErrorClass, ErrorKind};
use fencepost_harness::{Cluster, Flavor, Proxy, Reply, patiently};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::fetch::{FetchRequest, PartitionData};
use fencepost_protocol::messages::list_offsets::ListOffsetsRequest;

use super::scripted::{Scripted, TOPIC, plain, reply};
use super::{all_values, assert_says, builder, next_error, next_values, values};

async fn impatient(bootstrap: String) -> Client {
    let builder = Client::builder(bootstrap).timeout(Duration::from_secs(2));
    builder.retry_backoff(Duration::from_millis(1), Duration::from_millis(100)).connect().await.unwrap()
}

/// Makes the stub refuse every fetch on a node, until the flag is lowered.
fn refuse(stub: &Scripted, node: i32, code: ErrorCode) -> Arc<AtomicBool> {
    let flag = Arc::new(AtomicBool::new(true));
    let refusing = flag.clone();
    stub.script::<FetchRequest>(move |incoming, request| {
        if incoming.node != node || !refusing.load(Ordering::SeqCst) {
            return Reply::Pass;
        }
        Reply::Answer(reply(&request, |_, _| PartitionData::default().error(code)))
    });
    flag
}

#[fencepost_harness::test]
async fn lost_connections_cost_no_record_and_repeat_none() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
    for value in ["a", "b", "c", "d"] {
        cluster.write(&topic, [value]).await;
    }
    let rules = [
        proxy.on::<ListOffsetsRequest>().once().drop_reply(),
        proxy.on::<FetchRequest>().skip(1).times(2).drop_reply(),
        proxy.on::<FetchRequest>().skip(2).once().drop_request(),
    ];
    let builder = builder(proxy.bootstrap()).await.until_end(true).partition_fetch_bytes(1);
    assert_eq!(all_values(&mut builder.assign([&topic]).await.unwrap()).await, ["a", "b", "c", "d"]);
    assert_eq!(rules.map(|rule| rule.hits()), [1, 2, 1]);
}

#[fencepost_harness::test]
async fn reading_goes_on_at_the_next_leader_when_one_is_killed() {
    let cluster = Cluster::builder(Flavor::V2).nodes(3).start().await;
    let topic = cluster.topic(1).await;
    cluster.write(&topic, ["before"]).await;
    let mut consumer = builder(cluster.bootstrap()).await.assign([&topic]).await.unwrap();
    assert_eq!(next_values(&mut consumer).await, ["before"]);
    let leader = cluster.leader(&topic, 0).await;
    cluster.kill(leader).await;
    assert_ne!(cluster.leader(&topic, 0).await, leader);
    cluster.write(&topic, ["after"]).await;
    assert_eq!(next_values(&mut consumer).await, ["after"]);
}

#[tokio::test]
async fn a_refusal_that_passes_is_followed_through_metadata() {
    for code in [ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::FENCED_LEADER_EPOCH, ErrorCode::UNKNOWN_TOPIC_ID] {
        let stub = Scripted::start(2, vec![vec![plain(0, &["a"])]]).await;
        refuse(&stub, 1, code);
        let mut consumer = builder(stub.bootstrap()).await.until_end(true).assign([TOPIC]).await.unwrap();
        stub.wait_for::<FetchRequest>(2).await;
        stub.edit_metadata(|metadata| {
            let partition = &mut metadata.topics[0].partitions[0];
            (partition.leader_id, partition.leader_epoch) = (2, 5);
        });
        assert_eq!(all_values(&mut consumer).await, ["a"]);
        let (_, last) = stub.seen::<FetchRequest>().pop().unwrap();
        assert_eq!(last.topics[0].partitions[0].current_leader_epoch, 5);
    }
}

#[tokio::test]
async fn partitions_that_stay_unreadable_time_out_with_the_cause_and_then_recover() {
    let logs = vec![vec![plain(0, &["late"])], vec![plain(0, &["healthy"])], Vec::new()];
    let stub = Scripted::start(2, logs).await;
    let refusing = refuse(&stub, 1, ErrorCode::KAFKA_STORAGE_ERROR);
    let mut consumer = Consumer::builder(&impatient(stub.bootstrap()).await).assign([TOPIC]).await.unwrap();
    assert_eq!(next_values(&mut consumer).await, ["healthy"]);

    let error = next_error(&mut consumer).await;
    assert_eq!((error.kind(), error.class()), (ErrorKind::Timeout, ErrorClass::Retriable));
    assert_eq!(error.last_cause().unwrap().code(), Some(ErrorCode::KAFKA_STORAGE_ERROR));
    assert_says(&error, &[TOPIC, "partition 0"]);
    let attempts = stub.asked().iter().filter(|(partition, _)| *partition == 0).count();
    assert!(attempts < 100, "{attempts} attempts in two seconds");

    refusing.store(false, Ordering::SeqCst);
    assert_eq!(next_values(&mut consumer).await, ["late"]);
}

#[tokio::test]
async fn an_outage_times_out_and_the_consumer_stays_usable() {
    let stub = Scripted::start(1, vec![Vec::new()]).await;
    let mut consumer = Consumer::builder(&impatient(stub.bootstrap()).await).assign([TOPIC]).await.unwrap();
    stub.refuse_connections();
    stub.cut_connections();
    let error = next_error(&mut consumer).await;
    assert_eq!((error.kind(), error.class()), (ErrorKind::Timeout, ErrorClass::Retriable));
    assert_says(&error, &[&stub.address(1).to_string()]);

    stub.append(0, plain(0, &["back"]));
    stub.accept_connections();
    let batch = patiently("the record", async {
        loop {
            match consumer.recv().await {
                Ok(batch) => return batch.unwrap(),
                Err(error) => assert_eq!(error.class(), ErrorClass::Retriable),
            }
        }
    });
    assert_eq!(values(&batch.await), ["back"]);
}

#[tokio::test]
async fn a_denial_is_reported_at_once_and_ends_when_the_right_is_given() {
    let stub = Scripted::start(1, vec![vec![plain(0, &["a"])]]).await;
    let refusing = refuse(&stub, 1, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    let mut consumer = builder(stub.bootstrap()).await.assign([TOPIC]).await.unwrap();
    let error = next_error(&mut consumer).await;
    refusing.store(false, Ordering::SeqCst);
    assert_eq!((error.kind(), error.class(), stub.asked().len()), (ErrorKind::Denied, ErrorClass::Fatal, 1));
    assert_eq!(next_values(&mut consumer).await, ["a"]);
}
