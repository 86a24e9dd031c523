//! Clients that write or read above their quota.

use std::time::Duration;

use fencepost_mock::Broker;
use tokio::time::{Instant, sleep};

use crate::requests::{RECENT, Writer, fetch, produce};
use crate::rig::{Line, TOPIC, start, visible};

#[tokio::test(start_paused = true)]
async fn throttled_write_is_stored_and_mutes_its_connection() {
    let broker = start(Broker::builder());
    broker.set_produce_quota("rig", Some(100)).unwrap();
    let mut line = Line::to(&broker, 1);
    let write = produce(TOPIC, 0, Writer::PLAIN.batch(-1, &[RECENT; 50]));
    assert_eq!(line.call(12, &write).await.throttle_time_ms, 0);
    let throttle = line.call(12, &write).await.throttle_time_ms;
    assert!((3000..6000).contains(&throttle), "{throttle}");
    assert_eq!(visible(&broker), 100);

    let muted = Instant::now();
    broker.set_produce_quota("rig", None).unwrap();
    assert_eq!(line.call(12, &write).await.throttle_time_ms, 0);
    assert_eq!(muted.elapsed().as_millis(), throttle as u128);
}

#[tokio::test(start_paused = true)]
async fn throttled_fetch_is_empty_and_is_not_counted() {
    let broker = start(Broker::builder());
    broker.set_fetch_quota("rig", Some(100)).unwrap();
    let mut line = Line::to(&broker, 1);
    line.call(12, &produce(TOPIC, 0, Writer::PLAIN.batch(-1, &[RECENT; 50]))).await;
    let read = fetch(TOPIC, 0, false);
    assert_eq!(line.call(12, &read).await.responses.len(), 1);
    let throttled = line.call(12, &read).await;
    assert!(throttled.throttle_time_ms > 0 && throttled.responses.is_empty(), "{throttled:?}");

    sleep(Duration::from_secs(11)).await;
    assert_eq!(line.call(12, &read).await.responses.len(), 1);
}
