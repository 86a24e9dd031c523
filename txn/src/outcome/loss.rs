//! Whether the logs still hold the records of a transaction that is about to be committed.
//!
//! The coordinator knows partitions only by name. It commits a transaction whose topic was deleted and created again,
//! or whose first records DeleteRecords or retention has taken, as if nothing had happened.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fencepost_client::seam::request::{
    Deadline, ListOffsets, OffsetForLeaderEpoch, Partition, existing_topic, metadata,
};
use fencepost_client::seam::{Compose, Identity, side_by_side};
use fencepost_client::{Client, Error, ErrorKind, Result, Topic};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::metadata::MetadataResponse;
use snafu::Snafu;

use crate::coordinator::TxnCoordinator;
use crate::markers::leader_in;
use crate::proof::{Patience, examine};
use crate::{Finding, PartitionFinding, Token, TokenPartition};

/// How long a leader gets to answer. One that is down or silent is no reason to put a commit off.
const LEADER_WAIT: Duration = Duration::from_secs(3);
/// How long a log that has just had an election gets to be read. Its high watermark may have to catch up first.
const LOG_WAIT: Duration = Duration::from_secs(10);

/// Which leader has stored a live writer's records in a partition.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredBy {
    /// The broker that acknowledged the last of them.
    pub(crate) node: i32,
    /// The leader epoch before the first.
    pub(crate) joined_at_epoch: i32,
}

#[derive(Debug, Snafu)]
enum Loss {
    #[snafu(display("topic {topic:?} was deleted before the commit, so the records written to it may be gone"))]
    Deleted { topic: Arc<str> },
    #[snafu(display(
        "partition {partition} of {topic:?} now starts at offset {log_start}, so retention or DeleteRecords has taken \
         records before their commit"
    ))]
    Expired { topic: Arc<str>, partition: i32, log_start: i64 },
    #[snafu(display("partition {partition} of {topic:?} has lost records of the transaction in an unclean election"))]
    Truncated { topic: Arc<str>, partition: i32 },
}

/// The error, of kind `Lost`, for a transaction whose records are known not to be whole. It needs only Describe.
///
/// Only the live writer knows which leaders the records were `stored_by`, and so whether there has been an election since.
pub(crate) async fn find_loss(
    coordinator: &TxnCoordinator,
    token: &Token,
    stored_by: &BTreeMap<Partition, StoredBy>,
    deadline: Deadline,
) -> Option<Error> {
    let client = &coordinator.client;
    let by_topic: Vec<_> = token.partitions().chunk_by(|a, b| a.topic == b.topic).collect();
    let names: Vec<_> = by_topic.iter().map(|written| written[0].topic().to_owned()).collect();
    if names.is_empty() {
        return None;
    }
    let lookups = names.iter().map(|name| deadline.within(client, existing_topic(client, name)));
    let topics: Vec<Topic> = side_by_side(16, lookups.collect()).await.into_iter().flatten().collect();

    let keys = || token.partitions().iter().map(TokenPartition::key).collect();
    let leaders = coordinator.fan_out(deadline.capped(LEADER_WAIT)).with_topics(&topics);
    let mut call = coordinator.call(deadline);
    let log_start = ListOffsets::log_start();
    let (current, mut log_starts) = tokio::join!(biased; metadata(&mut call, coordinator.route(), Some(&names)), leaders.ask_once(&log_start, keys()));
    let current = current.ok()?;

    for written in by_topic.iter().map(|partitions| &partitions[0]).filter(|written| looks_deleted(&current, written)) {
        // Without a second opinion, the coordinator's stands.
        if deadline.within(client, is_deleted(coordinator, written)).await.unwrap_or(true) {
            return Some(lost(Loss::Deleted { topic: written.topic.clone() }));
        }
    }

    // The client's metadata may name a leader that has handed over since.
    let leaders = coordinator.fan_out(deadline.capped(LOG_WAIT));
    let mut moved = Vec::new();
    let mut reelected = Vec::new();
    let mut succeeded = BTreeMap::new();
    for written in token.partitions() {
        let Some((node, epoch)) = leader_in(&current, written.topic(), written.partition) else {
            continue;
        };
        let key = written.key();
        leaders.assume_leader(key.clone(), node, epoch);
        if let Some(then) = stored_by.get(&key).filter(|then| then.joined_at_epoch < epoch) {
            reelected.push(written.clone());
            if then.node != node {
                succeeded.insert(key.clone(), epoch - 1);
            }
        }
        if log_starts.get(&key).is_some_and(|answer| answer.as_ref().is_err_and(|e| e.kind() != ErrorKind::Timeout)) {
            moved.push(key);
        }
    }
    log_starts.extend(leaders.ask_once(&log_start, moved).await);
    for written in token.partitions() {
        if let (Some((first, _)), Some(&Ok(Some(log_start)))) = (written.offsets, log_starts.get(&written.key()))
            && log_start > first
        {
            return Some(lost(Loss::Expired { topic: written.topic.clone(), partition: written.partition, log_start }));
        }
    }

    // Another broker's epoch begins after every record that it took over. That shows most cuts without the right to read.
    let ends = leaders.ask(&OffsetForLeaderEpoch { epochs: succeeded.clone() }, succeeded.into_keys().collect()).await;
    for written in &reelected {
        if let (Some((_, last)), Some(Ok(Some(end)))) = (written.offsets, ends.get(&written.key()))
            && end.offset <= last
        {
            return Some(lost(Loss::Truncated { topic: written.topic.clone(), partition: written.partition }));
        }
    }
    // A log that cannot be read now is read again after the commit, before the writer next uses the partition.
    find_truncation(client, token.0.identity, &reelected, deadline.capped(LOG_WAIT)).await.ok()?
}

/// The error, of kind `Lost`, for records that an unclean election has cut. It needs Read on their topics.
///
/// It fails as `Retriable` if a log could not be read in time, so that the records may be cut or whole.
pub(crate) async fn find_truncation(
    client: &Client,
    writer: Identity,
    written: &[TokenPartition],
    deadline: Deadline,
) -> Result<Option<Error>> {
    if written.is_empty() {
        return Ok(None);
    }
    let findings = examine(client, writer, written, Patience::OnePass, deadline).await;
    if let Some(cut) = findings.iter().find(|found| found.finding() == Finding::Truncated) {
        return Ok(Some(lost(Loss::Truncated { topic: cut.topic.clone(), partition: cut.partition })));
    }
    match findings.into_iter().find(PartitionFinding::may_become_readable) {
        Some(PartitionFinding { topic, partition, error, .. }) => {
            Err(deadline.timed_out(error).during(format!("read partition {partition} of {topic:?} after its election")))
        }
        None => Ok(None),
    }
}

fn looks_deleted(current: &MetadataResponse, written: &TokenPartition) -> bool {
    current.topics.iter().filter(|topic| topic.name.as_deref() == Some(written.topic())).any(|topic| {
        let is_another = written.topic_id().is_some_and(|id| !topic.topic_id.is_zero() && topic.topic_id != id);
        is_another || topic.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
    })
}

/// A second opinion, since a broker that is behind does not know a new topic either.
async fn is_deleted(coordinator: &TxnCoordinator, written: &TokenPartition) -> Result<bool> {
    coordinator.client.refresh().await?;
    match existing_topic(&coordinator.client, written.topic()).await {
        Ok(topic) => Ok(written.was_replaced_by(&topic)),
        Err(error) if error.kind() == ErrorKind::UnknownTopic => Ok(true),
        Err(error) => Err(error),
    }
}

fn lost(loss: Loss) -> Error {
    Error::new(ErrorKind::Lost, loss)
}
