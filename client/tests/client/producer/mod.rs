//! The producer outside transactions.

mod buffering;
mod expiry;
mod failures;
mod lifecycle;
mod partitions;
mod records;
mod sequences;

use std::time::Duration;

use fencepost_client::{Client, Delivered, Delivery, Producer, Record, Result, Topic};
use fencepost_harness::patiently;

/// A linger that outlasts the patience of any test.
const FOREVER: Duration = Duration::from_secs(110);

/// A client, a producer with the default settings, and the topic's handle.
pub(crate) async fn producer_of(bootstrap: String, topic: &str) -> (Client, Producer, Topic) {
    let client = Client::connect(bootstrap).await.unwrap();
    let producer = Producer::builder(&client).build().await.unwrap();
    let topic = client.topic(topic).await.unwrap();
    (client, producer, topic)
}

/// Sends one record and waits for its fate.
pub(crate) async fn deliver(producer: &Producer, topic: &Topic, record: Record<'_>) -> Result<Delivered> {
    fate(producer.send(topic, record).await?).await
}

pub(crate) async fn fate(delivery: Delivery) -> Result<Delivered> {
    patiently("a delivery", delivery).await
}

/// Values that sort in the order of their numbers, padded to at least `width` bytes.
pub(crate) fn numbered(count: usize, width: usize) -> Vec<String> {
    (0..count).map(|number| format!("{:.<width$}", format!("{number:06}"))).collect()
}
