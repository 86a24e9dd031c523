//! Where topics end, and how a whole group gets there.

use std::time::Duration;

use tokio::time::Instant;

use super::config::Isolation;
use super::handle::ConsumerHandle;
use super::offsets::Offsets;
use super::watermarks::list_offsets;
use crate::client::{Client, Internals};
use crate::cluster::Topic;
use crate::error::{ErrorClass, Result};
use crate::request::{Deadline, LATEST};
use crate::runtime::lock;

/// The time between two looks at the group's offsets.
const PACE: Duration = Duration::from_millis(100);

/// Where a reader stops in every partition of the topics.
pub async fn readable_ends(
    client: &Client,
    topics: &[Topic],
    isolation: Isolation,
    deadline: Deadline,
) -> Result<Offsets> {
    let mut questions = Vec::new();
    for topic in topics {
        questions.extend((0..topic.partition_count()).map(|partition| (topic, partition, LATEST)));
    }
    let answers = list_offsets(client, &questions, isolation, deadline).await?;
    let mut ends = Offsets::new();
    for ((topic, partition, _), end) in questions.into_iter().zip(answers) {
        ends.insert(topic.name(), partition, end);
    }
    Ok(ends)
}

/// Marks the positions that no batch accounts for: a start, or one behind markers and aborted records. Tells whether
/// there were any. Every batch that was returned must have been handled.
pub fn mark_positions(consumer: &ConsumerHandle) -> bool {
    lock(&consumer.0.state).mark_positions()
}

/// Waits, through any outage, until the group has committed these offsets or later ones.
pub async fn group_reaches(client: &Client, group: &str, ends: &Offsets) -> Result<()> {
    loop {
        match client.committed_offsets(group).await {
            Ok(committed) if covers(&committed, ends) => return Ok(()),
            Ok(_) => {}
            Err(error) if error.class() == ErrorClass::Retriable => {
                tracing::warn!(%error, "still waiting for the group to reach the end");
            }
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
