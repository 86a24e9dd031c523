//! Reads a topic with raw requests, so that no client in the race vouches for itself.

use std::time::{Duration, Instant};

use fencepost_harness::Wire;
use fencepost_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use fencepost_protocol::records::{Batches, RawBatch};
use race_workload::Result;

/// The last version that names topics.
const FETCH_VERSION: i16 = 12;
const READ_COMMITTED: i8 = 1;
const PAGE_BYTES: i32 = 4 << 20;
const MARKER_PATIENCE: Duration = Duration::from_secs(60);

/// Gives `visit` every batch of the topic, markers included. It fails if a transaction stays open.
pub async fn read(
    bootstrap: &str,
    topic: &str,
    partitions: i32,
    mut visit: impl AsyncFnMut(&RawBatch) -> Result<()>,
) -> Result<()> {
    let mut wire = Wire::connect(bootstrap).await;
    for partition in 0..partitions {
        let (mut offset, mut end, mut progress) = (0, i64::MAX, Instant::now());
        while offset < end {
            // The first request learns the end without waiting, since the partition may be empty.
            let wait_ms = if end == i64::MAX { 0 } else { 100 };
            let answer = wire.call(FETCH_VERSION, &request(topic, partition, offset).max_wait_ms(wait_ms)).await;
            let data = answer.responses.into_iter().flat_map(|topic| topic.partitions).next();
            let data = data.ok_or("a fetch was answered without its partition")?;
            if !data.error.is_ok() {
                return Err(format!("cannot read partition {partition} back: {}", data.error).into());
            }
            end = data.high_watermark;
            for batch in Batches::new(data.records.unwrap_or_default()) {
                let batch = batch?;
                visit(&batch).await?;
                (offset, progress) = (batch.last_offset() + 1, Instant::now());
            }
            if progress.elapsed() > MARKER_PATIENCE {
                return Err(format!("partition {partition} has an open transaction at offset {offset}").into());
            }
        }
    }
    Ok(())
}

fn request(topic: &str, partition: i32, offset: i64) -> FetchRequest {
    let partition = FetchPartition::default().partition(partition).fetch_offset(offset).partition_max_bytes(PAGE_BYTES);
    let topic = FetchTopic::default().topic(topic).partitions(vec![partition]);
    FetchRequest::default().min_bytes(1).isolation_level(READ_COMMITTED).topics(vec![topic])
}
