//! What happens by the clock.

use std::time::{Duration, SystemTime};

use fencepost_mock::{Broker, ErrorCode};
use tokio::time::{Instant, sleep};

use crate::requests::{TIMEOUT_MS, Writer, fetch};
use crate::rig::{Line, TOPIC, start, visible};

const MOMENT: Duration = Duration::from_millis(1);

#[tokio::test(start_paused = true)]
async fn timeout_ends_a_long_poll_at_its_exact_time() {
    let origin = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
    let broker = start(Broker::builder().clock_origin(origin));
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    line.write(&writer, 0).await.unwrap();

    let response = line.call(12, &fetch(TOPIC, 0, true).min_bytes(1).max_wait_ms(i32::MAX)).await;
    assert_eq!(response.responses[0].partitions[0].aborted_transactions.as_ref().unwrap().len(), 1);
    assert_eq!(broker.now(), origin + Duration::from_millis(TIMEOUT_MS as u64));
    assert_eq!(broker.batches(TOPIC, 0).unwrap()[1].max_timestamp(), 1_000_000 + i64::from(TIMEOUT_MS));
    assert_eq!(visible(&broker), 0);
}

#[tokio::test(start_paused = true)]
async fn expired_transaction_cannot_commit() {
    let broker = start(Broker::builder());
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    line.write(&writer, 0).await.unwrap();
    broker.expire_transaction("a").unwrap();
    assert_eq!(line.write(&writer, 2).await, Err(ErrorCode::INVALID_PRODUCER_EPOCH));
    assert_eq!(line.call(5, &writer.end(true)).await.error, ErrorCode::INVALID_TXN_STATE);
    assert_eq!(visible(&broker), 0);
}

#[tokio::test(start_paused = true)]
async fn commit_is_visible_and_the_next_may_begin_after_the_marker_delay() {
    let broker = start(Broker::builder().marker_delay(Duration::from_millis(150)));
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    line.write(&writer, 0).await.unwrap();
    assert_eq!(line.call(5, &writer.end(true)).await.error, ErrorCode::NONE);
    let decided = Instant::now();

    assert_eq!(line.write(&writer.shifted(1), 0).await, Err(ErrorCode::CONCURRENT_TRANSACTIONS));
    assert_eq!((line.state(&writer).await.as_str(), visible(&broker)), ("PrepareCommit", 0));
    assert_eq!(line.write(&writer.shifted(1), 0).await, Ok(3));
    assert_eq!((decided.elapsed().as_millis(), visible(&broker)), (150, 2));
}

#[tokio::test(start_paused = true)]
async fn shorter_marker_delay_releases_a_waiting_commit() {
    let broker = start(Broker::builder().marker_delay(Duration::MAX));
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    line.write(&writer, 0).await.unwrap();
    line.call(5, &writer.end(true)).await;
    sleep(Duration::from_secs(86_400)).await;
    assert_eq!(visible(&broker), 0);
    broker.set_marker_delay(Duration::ZERO);
    assert_eq!(visible(&broker), 2);
}

#[tokio::test(start_paused = true)]
async fn idle_id_is_forgotten_and_an_open_one_is_not() {
    let expiry = Duration::from_secs(60);
    let broker = start(Broker::builder().transactional_id_expiry(expiry));
    let mut line = Line::to(&broker, 1);
    let (idle, open) = (line.init(&Writer::named("idle")).await, line.init(&Writer::named("open")).await);
    line.write(&open, 0).await.unwrap();
    sleep(expiry - MOMENT).await;
    assert_eq!(line.state(&idle).await, "Empty");
    sleep(MOMENT).await;
    assert_eq!([line.state(&idle).await, line.state(&open).await], ["TRANSACTIONAL_ID_NOT_FOUND", "Ongoing"]);
    assert_ne!(line.init(&idle).await.producer, idle.producer);
}
