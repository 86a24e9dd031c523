//! The consumer of assigned partitions.

mod batches;
mod epochs;
mod faults;
mod fetching;
mod groups;
mod positions;
mod reading;
mod scripted;
mod sessions;
mod timing;
mod transactions;

use fencepost_client::{Batch, Client, Consumer, ConsumerBuilder, Error};
use fencepost_harness::patiently;

async fn connect(bootstrap: String) -> Client {
    Client::connect(bootstrap).await.unwrap()
}

async fn builder(bootstrap: String) -> ConsumerBuilder {
    Consumer::builder(&connect(bootstrap).await)
}

pub(crate) fn values(batch: &Batch) -> Vec<String> {
    batch.records().map(|record| String::from_utf8(record.value().unwrap().to_vec()).unwrap()).collect()
}

pub(crate) async fn next_batch(consumer: &mut Consumer) -> Batch {
    patiently("a batch", consumer.recv()).await.unwrap().expect("a batch before the end")
}

pub(crate) async fn next_values(consumer: &mut Consumer) -> Vec<String> {
    values(&next_batch(consumer).await)
}

pub(crate) async fn next_error(consumer: &mut Consumer) -> Error {
    patiently("an error", consumer.recv()).await.unwrap_err()
}

async fn all_batches(consumer: &mut Consumer) -> Vec<Batch> {
    let mut batches = Vec::new();
    while let Some(batch) = patiently("a batch or the end", consumer.recv()).await.unwrap() {
        batches.push(batch);
    }
    batches
}

pub(crate) async fn all_values(consumer: &mut Consumer) -> Vec<String> {
    all_batches(consumer).await.iter().flat_map(values).collect()
}

#[track_caller]
pub(crate) fn assert_says(error: &Error, words: &[&str]) {
    assert!(words.iter().all(|words| error.to_string().contains(words)), "{error:?} lacks one of {words:?}");
}
