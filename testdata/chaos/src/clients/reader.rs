//! A `read_committed` consumer that follows every topic, and takes up partitions as they are added.

use std::time::Duration;

use fencepost_client::{Assignment, Client, Consumer, Result, Start};
use tokio::time::timeout;

use super::line::{ask, partitions, phase};
use super::note_error;
use crate::plan::{MOST_PARTITIONS, Phase, TOPICS, log_index};

pub(super) async fn run(client: Client) {
    let mut positions = [0; TOPICS.len() * MOST_PARTITIONS];
    while phase() < Phase::Over {
        if let Err(error) = follow(&client, &mut positions).await {
            note_error(&error);
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

/// Reads until the topics grow or the run is over.
async fn follow(client: &Client, positions: &mut [i64]) -> Result<()> {
    let count = partitions();
    let wanted = TOPICS.iter().flat_map(|topic| (0..count as i32).map(move |partition| (*topic, partition)));
    let wanted = wanted.map(|(topic, partition)| {
        Assignment::partition(topic, partition).start(Start::Offset(positions[log_index(topic, partition)]))
    });
    let mut consumer = Consumer::builder(client).assign(wanted).await?;
    while partitions() == count && phase() < Phase::Over {
        match timeout(Duration::from_millis(200), consumer.recv()).await {
            Ok(Ok(Some(batch))) => {
                let (log, mut values) = (log_index(batch.topic(), batch.partition()), Vec::new());
                for record in batch.records() {
                    values.push(String::from_utf8_lossy(record.value().unwrap_or_default()).into_owned());
                    positions[log] = record.offset() + 1;
                }
                ask(format_args!("read {log} {}", values.join(" ")));
            }
            Ok(Err(error)) => note_error(&error),
            Ok(Ok(None)) | Err(_) => {}
        }
    }
    Ok(())
}
