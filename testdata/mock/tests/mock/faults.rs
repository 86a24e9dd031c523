//! Each fault does what it says, to the requests that its rule names.

use std::time::Duration;

use fencepost_mock::{ApiKey, Broker, ErrorCode, Fault};
use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use tokio::time::{Instant, sleep};

use crate::requests::{Writer, fetch};
use crate::rig::{Line, TOPIC, start, visible};

const DELAY: Duration = Duration::from_secs(5);
const CODE: ErrorCode = ErrorCode::REQUEST_TIMED_OUT;

#[tokio::test(start_paused = true)]
async fn each_fault_has_its_own_answer_and_effect() {
    // The answer if one comes, the seconds that it takes, the records stored by then, and those stored in the end.
    let expected = [
        (Fault::Refuse(CODE), (Some(CODE), 0, 0, 0)),
        (Fault::FailAfter(CODE), (Some(CODE), 0, 2, 2)),
        (Fault::LoseRequest, (None, 0, 0, 0)),
        (Fault::LoseReply, (None, 0, 2, 2)),
        (Fault::DelayRequest(DELAY), (Some(ErrorCode::NONE), 5, 2, 2)),
        (Fault::DelayReply(DELAY), (Some(ErrorCode::NONE), 5, 2, 2)),
        (Fault::StrandRequest(DELAY), (None, 0, 0, 2)),
        (Fault::RepeatRequest(DELAY), (Some(ErrorCode::NONE), 0, 2, 4)),
    ];
    for (fault, expected) in expected {
        let broker = start(Broker::builder());
        broker.on(ApiKey::PRODUCE).inject(fault);
        let began = Instant::now();
        let answer = Line::to(&broker, 1).try_call(9, &Writer::PLAIN.produce(TOPIC, -1)).await;
        let answer = answer.ok().map(|response| response.responses[0].partition_responses[0].error);
        let (took, stored) = (began.elapsed().as_secs(), visible(&broker));
        sleep(2 * DELAY).await;
        assert_eq!((answer, took, stored, visible(&broker)), expected, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn delayed_request_is_applied_late_and_delayed_reply_at_once_though_the_client_has_gone() {
    for (fault, early) in [(Fault::DelayRequest(DELAY), 0), (Fault::DelayReply(DELAY), 2)] {
        let broker = start(Broker::builder());
        broker.on_any().inject(fault);
        Line::to(&broker, 1).send(9, &Writer::PLAIN.produce(TOPIC, -1)).await.unwrap();
        sleep(DELAY / 2).await;
        assert_eq!(visible(&broker), early, "{fault:?}");
        sleep(DELAY).await;
        assert_eq!(visible(&broker), 2, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn repeated_reply_comes_twice_for_one_write() {
    let broker = start(Broker::builder());
    broker.on_any().inject(Fault::RepeatReply);
    let mut line = Line::to(&broker, 1);
    let first = line.call(9, &Writer::PLAIN.produce(TOPIC, -1)).await;
    assert_eq!(line.receive::<ProduceRequest>(9).await.unwrap(), first);
    assert_eq!(visible(&broker), 2);
}

#[tokio::test(start_paused = true)]
async fn stranded_v1_abort_ends_the_next_transaction() {
    let broker = start(Broker::builder().transaction_version(1));
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    line.write(&writer, 0).await.unwrap();
    broker.on(ApiKey::END_TXN).inject(Fault::StrandRequest(DELAY));
    line.try_call(4, &writer.end(false)).await.unwrap_err();

    let mut line = Line::to(&broker, 1);
    assert_eq!(line.call(4, &writer.end(false)).await.error, ErrorCode::NONE);
    line.write(&writer, 2).await.unwrap();
    assert_eq!(line.state(&writer).await, "Ongoing");
    sleep(2 * DELAY).await;
    assert_eq!(line.state(&writer).await, "CompleteAbort");
}

#[tokio::test(start_paused = true)]
async fn rule_matches_by_api_node_client_and_count() {
    let broker = start(Broker::builder().nodes(2));
    let refuse = Fault::Refuse(CODE);
    let other_api = broker.on(ApiKey::FETCH).always().inject(refuse);
    let other_client = broker.on_any().client_id("another").always().inject(refuse);
    let rule = broker.on(ApiKey::API_VERSIONS).node(2).client_id("rig").skip(1).times(2).inject(refuse);
    let refused = async |node| Line::to(&broker, node).call(3, &ApiVersionsRequest::default()).await.error == CODE;
    let mut seen = Vec::new();
    for node in [1, 2, 1, 2, 2, 2] {
        seen.push(refused(node).await);
    }
    assert_eq!(seen, [false, false, false, true, true, false]);
    assert_eq!((rule.hits(), other_api.hits(), other_client.hits()), (2, 0, 0));

    let (older, newer) = (broker.on_any().always().inject(refuse), broker.on_any().always().inject(refuse));
    assert!(refused(1).await);
    older.remove();
    assert!(refused(1).await);
    broker.clear_faults();
    assert!(!refused(1).await);
    assert_eq!((older.hits(), newer.hits()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn request_waits_behind_a_long_poll_on_its_connection() {
    let broker = start(Broker::builder());
    let mut line = Line::to(&broker, 1);
    line.send(12, &fetch(TOPIC, 0, false).min_bytes(1).max_wait_ms(5000)).await.unwrap();
    line.send(9, &Writer::PLAIN.produce(TOPIC, -1)).await.unwrap();
    sleep(DELAY / 2).await;
    assert_eq!(visible(&broker), 0);
    sleep(DELAY).await;
    assert_eq!(visible(&broker), 2);
}
