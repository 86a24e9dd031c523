//! Where partitions begin and end.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::fetch::PartitionData;
use fencepost_protocol::messages::list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};
use tokio::time::Instant;

use super::config::Isolation;
use super::leader::{Target, attempt};
use super::problem::Problem;
use crate::client::{Client, Internals};
use crate::cluster::Topic;
use crate::error::{Compose, Error, ErrorClass, Result};
use crate::jobs::side_by_side;
pub use crate::request::{EARLIEST, LATEST};
use crate::routing::{Call, Route};
use crate::runtime::millis;

/// The offsets that bound a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watermarks {
    log_start: i64,
    last_stable: i64,
    high: i64,
}

impl Watermarks {
    pub(super) fn of_fetch(data: &PartitionData) -> Self {
        let high = data.high_watermark;
        // A broker gives -1 for what it does not know.
        let last_stable = if data.last_stable_offset < 0 { high } else { data.last_stable_offset };
        Self { log_start: data.log_start_offset.max(0), last_stable, high }
    }

    /// Where a reader stops.
    pub(super) fn end(&self, isolation: Isolation) -> i64 {
        if isolation == Isolation::ReadCommitted { self.last_stable } else { self.high }
    }

    /// The first offset that has not been deleted.
    pub fn log_start(&self) -> i64 {
        self.log_start
    }

    /// Where a reader of committed records stops: the start of the oldest open transaction, or else the high watermark.
    pub fn last_stable(&self) -> i64 {
        self.last_stable
    }

    /// The offset after the last record that is replicated.
    pub fn high(&self) -> i64 {
        self.high
    }
}

impl Client {
    /// Asks a partition's leader where it begins and ends.
    pub async fn watermarks(&self, topic: &str, partition: i32) -> Result<Watermarks> {
        let deadline = Instant::now() + self.settings().timeout;
        let handle = self.topic(topic).await?;
        if partition >= handle.partition_count() {
            self.refresh().await?;
        }
        let ask = async |timestamp, isolation| {
            list_offsets(self, &[(&handle, partition, timestamp)], isolation, deadline).await.map(|offsets| offsets[0])
        };
        // Each only grows, so asking in this order keeps them in order.
        Ok(Watermarks {
            log_start: ask(EARLIEST, Isolation::ReadUncommitted).await?,
            last_stable: ask(LATEST, Isolation::ReadCommitted).await?,
            high: ask(LATEST, Isolation::ReadUncommitted).await?,
        })
    }
}

/// The offset for each topic, partition and timestamp, or -1 where no record is that late. No partition may be named
/// twice. Each leader gets one request, and what fails is tried again until the deadline.
pub async fn list_offsets(
    client: &Client,
    wanted: &[(&Topic, i32, i64)],
    isolation: Isolation,
    deadline: Instant,
) -> Result<Vec<i64>> {
    let mut call = Call::new(client).until(deadline);
    let mut found = vec![None; wanted.len()];
    loop {
        let mut failures = Vec::new();
        let mut by_leader = BTreeMap::<i32, (Vec<usize>, Vec<Target>)>::new();
        for (index, &(topic, partition, at)) in wanted.iter().enumerate().filter(|(index, _)| found[*index].is_none()) {
            match topic.leader(partition) {
                Ok(leader) => {
                    let (indexes, targets) = by_leader.entry(leader.node).or_default();
                    indexes.push(index);
                    targets.push(Target::new(topic, partition, leader, at));
                }
                Err(error) => failures.push((index, error)),
            }
        }
        let asking = by_leader.iter().map(|(node, (_, targets))| look_up(client, *node, targets, isolation)).collect();
        let Some(replies) = client.runtime().within(deadline, side_by_side(usize::MAX, asking)).await else {
            return Err(call.timed_out().during("list offsets"));
        };
        let indexes = by_leader.into_values().flat_map(|(indexes, _)| indexes).collect::<Vec<_>>();
        for (index, answer) in indexes.into_iter().zip(replies.into_iter().flatten()) {
            match answer {
                Ok(offset) => found[index] = Some(offset),
                Err(error) => failures.push((index, error)),
            }
        }
        let gravest = failures.into_iter().min_by_key(|(_, error)| error.class() == ErrorClass::Retriable);
        let Some((index, error)) = gravest else { return Ok(found.into_iter().flatten().collect()) };
        let (topic, partition, _) = wanted[index];
        call.pause(Route::Leader(topic, partition), error).await.map_err(|error| {
            error.during(format!("list the offsets of partition {partition} of topic {:?}", topic.name()))
        })?;
    }
}

/// As [`look_up`], but a time after the last record gives the end.
pub(super) async fn look_up_starts(
    client: &Client,
    node: i32,
    targets: &[Target],
    isolation: Isolation,
) -> Vec<Result<i64>> {
    if targets.iter().all(|target| target.at < 0) {
        return look_up(client, node, targets, isolation).await;
    }
    // The ends come first, so that no record falls between the two answers.
    let at_ends: Vec<_> = targets.iter().map(|target| Target { at: LATEST, ..target.clone() }).collect();
    let ends = look_up(client, node, &at_ends, isolation).await;
    let found = look_up(client, node, targets, isolation).await.into_iter().zip(ends);
    found.map(|(found, end)| if matches!(found, Ok(..0)) { end } else { found }).collect()
}

/// One attempt at the offsets of targets that one broker leads, in their order.
async fn look_up(client: &Client, node: i32, targets: &[Target], isolation: Isolation) -> Vec<Result<i64>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for target in targets {
        let partition = ListOffsetsPartition::default()
            .partition_index(target.partition)
            .current_leader_epoch(target.leader.epoch)
            .timestamp(target.at);
        topics.entry(target.topic.name()).or_default().push(partition);
    }
    let topics = topics.into_iter().map(|(name, all)| ListOffsetsTopic::default().name(name).partitions(all));
    let request = ListOffsetsRequest::default()
        .replica_id(-1)
        .isolation_level(isolation.level())
        .timeout_ms(millis(client.settings().request_timeout))
        .topics(topics.collect());
    // Version 1 has no isolation level.
    let response = match attempt(client, client.control_links(0), node, &request, 2..=i16::MAX, Duration::ZERO).await {
        Ok(response) => response,
        Err(error) => return vec![Err(error); targets.len()],
    };
    let answers: BTreeMap<_, _> = response
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|answer| ((topic.name.as_str(), answer.partition_index), answer)))
        .collect();
    let offset = |target: &Target| match answers.get(&(target.topic.name(), target.partition)) {
        None => Err(Problem::LeftOut.into()),
        Some(answer) if !answer.error.is_ok() => Err(Error::refused(answer.error)),
        Some(answer) if answer.offset < 0 && target.at < 0 => Err(Error::refused(ErrorCode::OFFSET_NOT_AVAILABLE)),
        Some(answer) => Ok(answer.offset),
    };
    targets.iter().map(offset).collect()
}
