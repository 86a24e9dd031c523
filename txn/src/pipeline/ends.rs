//! Where the input ends, and whether the group has got there.

use std::time::Duration;

use fencepost_client::seam::{Internals, LATEST, list_offsets};
use fencepost_client::{Client, ErrorClass, Isolation, Offsets, Result, Topic};
use tokio::time::Instant;

/// The time between two looks at the group's offsets.
const PACE: Duration = Duration::from_millis(100);

/// The last stable offset of every partition.
pub(super) async fn readable(client: &Client, topics: &[Topic]) -> Result<Offsets> {
    let mut questions = Vec::new();
    for topic in topics {
        questions.extend((0..topic.partition_count()).map(|partition| (topic, partition, LATEST)));
    }
    let deadline = Instant::now() + client.settings().timeout;
    let answers = list_offsets(client, &questions, Isolation::ReadCommitted, deadline).await?;
    let mut ends = Offsets::new();
    for ((topic, partition, _), end) in questions.into_iter().zip(answers) {
        ends.insert(topic.name(), partition, end);
    }
    Ok(ends)
}

/// Waits until the group has committed these offsets, or later ones.
pub(super) async fn reached(client: &Client, group: &str, ends: &Offsets) -> Result<()> {
    loop {
        match client.committed_offsets(group).await {
            Ok(committed) if covers(&committed, ends) => return Ok(()),
            Ok(_) => {}
            Err(error) if error.class() == ErrorClass::Retriable => tracing::warn!(%error, "the pipeline waits"),
            Err(error) => return Err(error),
        }
        client.runtime().sleep_until(Instant::now() + PACE).await;
    }
}

fn covers(committed: &Offsets, ends: &Offsets) -> bool {
    ends.iter().all(|(topic, partition, end)| {
        committed.get(topic, partition).map_or(0, |offset| offset.next_offset()) >= end.next_offset()
    })
}
