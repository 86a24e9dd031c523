//! Each kind of rule, judged by what the client gets and what reaches the log.

use std::time::{Duration, Instant};

use fencepost_harness::java::{Isolation, JavaProducer};
use fencepost_harness::{Cluster, Flavor, Proxy, Wire, batch, eventually, on_every_broker, unique};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_protocol::messages::produce::{PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData};
use fencepost_protocol::records::Stamp;
use fencepost_protocol::{ApiKey, ErrorCode};

pub(crate) fn produce(topic: &str, value: &str) -> ProduceRequest {
    let data = PartitionProduceData::default().records(batch(0, Stamp::NONE, [value]));
    let topic = TopicProduceData::default().name(topic).partition_data(vec![data]);
    ProduceRequest::default().acks(-1).timeout_ms(30_000).topic_data(vec![topic])
}

fn offset(response: &ProduceResponse) -> i64 {
    response.responses[0].partition_responses[0].base_offset
}

struct Stage {
    cluster: &'static Cluster,
    proxy: Proxy,
    topic: String,
}

impl Stage {
    async fn new() -> Self {
        let cluster = Cluster::shared(Flavor::V2).await;
        Self { cluster, proxy: Proxy::start(cluster).await, topic: cluster.topic(1).await }
    }

    /// Sends the values on a new connection, without waiting for any reply.
    async fn send(&self, values: &[&str]) -> Wire {
        let mut wire = Wire::connect(self.proxy.bootstrap()).await;
        for value in values {
            wire.send(9, &produce(&self.topic, value)).await.unwrap();
        }
        wire
    }

    async fn log(&self) -> Vec<String> {
        self.cluster.read_values(&self.topic, Isolation::ReadUncommitted).await
    }
}

/// The offset in the next reply, or `None` if the connection is closed instead.
async fn next_offset(wire: &mut Wire) -> Option<i64> {
    wire.receive::<ProduceRequest>(9).await.ok().map(|(_, response)| offset(&response))
}

on_every_broker! {
    async fn java_stays_behind_the_proxy_and_its_held_commit_arrives_late(cluster) {
        let (proxy, topic) = (Proxy::start(cluster).await, cluster.topic(1).await);
        let commits = proxy.on::<EndTxnRequest>().when(|request| request.committed).once().hold_request_and_cut();
        let producer = JavaProducer::init(&proxy.bootstrap(), &unique("writer")).await;
        producer.begin().await;
        producer.send(&topic, ["a"]).await;
        producer.commit().await;
        assert_eq!(cluster.committed_values(&topic).await, ["a"]);
        assert_eq!(proxy.seen::<EndTxnRequest>().len(), 2);
        assert!(proxy.seen_keys().contains(&ApiKey::PRODUCE));

        drop(producer);
        let late = commits.held().await.release().await.error;
        assert!(matches!(late, ErrorCode::NONE | ErrorCode::CONCURRENT_TRANSACTIONS), "{late}");
    }
}

#[fencepost_harness::test]
async fn dropped_request_is_not_stored_but_one_whose_reply_is_dropped_is() {
    let stage = Stage::new().await;
    let requests = stage.proxy.on::<ProduceRequest>().skip(1).once().drop_request();
    let mut wire = stage.send(&["a", "lost"]).await;
    assert_eq!((next_offset(&mut wire).await, next_offset(&mut wire).await), (Some(0), None));

    let replies = stage.proxy.on::<ProduceRequest>().drop_reply();
    assert_eq!(next_offset(&mut stage.send(&["unanswered"]).await).await, None);
    replies.remove();
    assert_eq!(next_offset(&mut stage.send(&["b"]).await).await, Some(2));
    assert_eq!((requests.hits(), replies.hits()), (1, 1));
    assert_eq!(stage.log().await, ["a", "unanswered", "b"]);
}

#[fencepost_harness::test]
async fn swallowing_leaves_the_connection_open_and_silent() {
    let stage = Stage::new().await;
    let request = stage.proxy.on::<ProduceRequest>().once().swallow_request();
    let mut wire = stage.send(&["lost", "behind it"]).await;
    request.hit().await;
    let mut other = stage.send(&["answered"]).await;
    assert_eq!(next_offset(&mut other).await, Some(0));

    assert_eq!((stage.log().await, stage.proxy.open_connections()), (vec!["answered".to_owned()], 2));
    stage.proxy.cut_connections();
    assert_eq!(next_offset(&mut wire).await, None);
}

#[fencepost_harness::test]
async fn delays_keep_the_order_and_outlast_the_client() {
    const DELAY: Duration = Duration::from_millis(200);
    let stage = Stage::new().await;
    stage.proxy.on::<ProduceRequest>().once().delay_reply(DELAY);
    let start = Instant::now();
    let mut wire = stage.send(&["a", "b"]).await;
    assert_eq!((next_offset(&mut wire).await, next_offset(&mut wire).await), (Some(0), Some(1)));
    assert!(start.elapsed() >= DELAY);

    stage.proxy.on::<ProduceRequest>().once().delay_request(DELAY);
    drop(stage.send(&["late"]).await);
    eventually("the late record", || async { stage.log().await == ["a", "b", "late"] }).await;
    assert!(start.elapsed() >= 2 * DELAY);
}

#[fencepost_harness::test]
async fn held_request_is_overtaken_only_from_another_connection() {
    let stage = Stage::new().await;
    let holding = stage.proxy.on::<ProduceRequest>().once().hold_request();
    let mut wire = stage.send(&["held", "behind it"]).await;
    let held = holding.held().await;
    assert_eq!(next_offset(&mut stage.send(&["overtakes"]).await).await, Some(0));
    assert_eq!(offset(&held.release().await), 1);
    assert_eq!((next_offset(&mut wire).await, next_offset(&mut wire).await), (Some(1), Some(2)));
}

#[fencepost_harness::test]
async fn held_replies_are_released_or_lost() {
    let stage = Stage::new().await;
    let holding = stage.proxy.on::<ProduceRequest>().hold_reply();
    let mut wire = stage.send(&["a", "b"]).await;
    let (first, second) = (holding.held().await, holding.held().await);
    assert_eq!(offset(&second.response), 1);
    drop(second);
    first.release();
    assert_eq!((next_offset(&mut wire).await, next_offset(&mut wire).await), (Some(0), None));
}

#[fencepost_harness::test]
async fn requests_are_rewritten_and_answered() {
    let stage = Stage::new().await;
    let (topic, on_next) = (stage.topic.clone(), || stage.proxy.on::<ProduceRequest>().once());
    on_next().to_node(2).drop_request();
    on_next().rewrite_request(move |request| *request = produce(&topic, "changed"));
    on_next().rewrite_reply(|response| response.responses[0].partition_responses[0].base_offset += 100);
    on_next().answer(|version, _| ProduceResponse::default().throttle_time_ms(version.into()));

    let mut wire = stage.send(&["original", "misreported", "never stored"]).await;
    for expected in [0, 101] {
        assert_eq!(next_offset(&mut wire).await, Some(expected));
    }
    assert_eq!(wire.receive::<ProduceRequest>(9).await.unwrap().1.throttle_time_ms, 9);
    assert_eq!(stage.log().await, ["changed", "misreported"]);
}

#[fencepost_harness::test]
async fn produce_without_acks_has_no_reply() {
    let stage = Stage::new().await;
    let mut wire = stage.send(&[]).await;
    wire.send(9, &produce(&stage.topic, "a").acks(0)).await.unwrap();
    let brokers = wire.call(13, &MetadataRequest::default()).await.brokers;
    assert_eq!(brokers[0].port, i32::from(stage.proxy.address(1).port()));
    assert_eq!(stage.cluster.committed_values(&stage.topic).await, ["a"]);
}
