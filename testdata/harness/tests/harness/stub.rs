//! The scripted broker, and the network faults that it shares with the proxy.

use std::time::Duration;

use fencepost_harness::{Reply, Stub, Wire, eventually};
use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::messages::end_txn::{EndTxnRequest, EndTxnResponse};
use fencepost_protocol::messages::produce::{ProduceRequest, ProduceResponse};
use fencepost_protocol::{ApiKey, ErrorCode};
use tokio::sync::oneshot;

use crate::proxy::produce;

async fn answers(wire: &mut Wire) -> bool {
    wire.try_call(0, &ApiVersionsRequest::default()).await.is_ok()
}

#[tokio::test]
async fn describes_its_versions_and_topics() {
    let stub = Stub::with_nodes(2).await;
    stub.offer::<ApiVersionsRequest>(0..=3);
    stub.set_transaction_version(2);
    let id = stub.topic("orders", 2);

    let mut wire = Wire::to_leader(&stub.bootstrap(), "orders", 1).await;
    let refusal = wire.call(4, &ApiVersionsRequest::default()).await;
    assert_eq!((refusal.error, refusal.api_keys[0].max_version), (ErrorCode::UNSUPPORTED_VERSION, 3));
    assert_eq!(wire.call(3, &ApiVersionsRequest::default()).await.finalized_features[0].max_version_level, 2);
    let topics = wire.metadata(&["orders", "other"]).await.topics;
    assert_eq!((topics[0].topic_id, topics[1].error), (id, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    assert_eq!(stub.requests().last().unwrap().node, 2);
}

#[tokio::test]
async fn handlers_answer_in_order_and_may_misbehave() {
    let stub = Stub::start().await;
    let response = |id| EndTxnResponse::default().producer_id(id);
    stub.on::<EndTxnRequest>(move |_, request| response(request.producer_id));
    let (release, later) = oneshot::channel();
    let mut replies =
        [Reply::Later(later), Reply::After(Duration::from_millis(10), response(1)), Reply::Pass, Reply::Close]
            .into_iter();
    stub.script::<EndTxnRequest>(move |_, _| replies.next().unwrap());

    let mut wire = Wire::connect(stub.bootstrap()).await;
    for _ in 0..4 {
        wire.send(5, &EndTxnRequest::default().producer_id(2)).await.unwrap();
    }
    assert_eq!(stub.wait_for::<EndTxnRequest>(4).await[0].0, 5);
    release.send(response(0)).unwrap();
    for expected in 0..3 {
        assert_eq!(wire.receive::<EndTxnRequest>(5).await.unwrap().1.producer_id, expected);
    }
    assert_eq!(wire.receive::<EndTxnRequest>(5).await.unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
}

#[tokio::test]
#[should_panic(expected = "no handler for EndTxn")]
async fn request_without_a_handler_fails_the_test() {
    let stub = Stub::start().await;
    assert!(Wire::connect(stub.bootstrap()).await.try_call(3, &EndTxnRequest::default()).await.is_err());
}

#[tokio::test]
async fn connections_are_refused_and_blackholed() {
    let stub = Stub::start().await;
    let mut old = Wire::connect(stub.bootstrap()).await;
    assert!(answers(&mut old).await);
    stub.refuse_connections();
    assert!(!answers(&mut Wire::connect(stub.bootstrap()).await).await);
    stub.accept_connections();

    stub.blackhole_connections();
    stub.forget_seen();
    old.send(3, &EndTxnRequest::default()).await.unwrap();
    let mut new = Wire::connect(stub.bootstrap()).await;
    assert!(answers(&mut new).await);
    assert_eq!(stub.seen_keys(), [ApiKey::API_VERSIONS]);
    assert_eq!((stub.connections(), stub.open_connections()), (3, 2));

    stub.cut_connections();
    assert!(!answers(&mut old).await && !answers(&mut new).await);
    eventually("both to be counted as closed", || async { stub.open_connections() == 0 }).await;
}

#[tokio::test]
async fn large_request_stalls_until_reading_goes_on() {
    let stub = Stub::start().await;
    stub.on::<ProduceRequest>(|_, _| ProduceResponse::default());
    stub.stall_after(1000);
    let mut wire = Wire::connect(stub.bootstrap()).await;
    assert!(answers(&mut wire).await);
    wire.send(9, &produce("orders", &"x".repeat(3000))).await.unwrap();
    stub.stalled().await;
    assert!(stub.seen::<ProduceRequest>().is_empty());

    stub.read_normally();
    wire.receive::<ProduceRequest>(9).await.unwrap();
}
