//! Where partitions begin and end.

use fencepost_protocol::messages::fetch::PartitionData;

use super::config::Isolation;
use super::leader::{Target, ask_leader};
use crate::client::Client;
use crate::cluster::Topic;
use crate::error::{Compose, ErrorClass, ErrorKind, Result};
use crate::request::{Deadline, EARLIEST, FanOut, LATEST, ListOffsets, left_out, named};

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
        let deadline = Deadline::of(self);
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
pub(crate) async fn list_offsets(
    client: &Client,
    wanted: &[(&Topic, i32, i64)],
    isolation: Isolation,
    deadline: Deadline,
) -> Result<Vec<i64>> {
    let key = |&(topic, partition, _): &(&Topic, i32, i64)| (topic.name().to_owned(), partition);
    let request = ListOffsets::each(wanted.iter().map(|one| (key(one), one.2)).collect(), isolation);
    let fan_out = FanOut::new(client).until(deadline).with_topics(wanted.iter().map(|(topic, ..)| *topic));
    let mut answers = fan_out.ask(&request, wanted.iter().map(key).collect()).await;
    let mut offsets = Vec::with_capacity(wanted.len());
    for partition in wanted.iter().map(key) {
        let mut error = match answers.remove(&partition).unwrap_or_else(|| Err(left_out())) {
            Ok(offset) => {
                offsets.push(offset.unwrap_or(-1));
                continue;
            }
            Err(error) => error,
        };
        if error.class() == ErrorClass::Retriable && error.kind() != ErrorKind::Timeout {
            error = deadline.timed_out(Some(error));
        }
        return Err(error.during(format!("list the offsets of {}", named(&partition))));
    }
    Ok(offsets)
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
    let request = ListOffsets::each(targets.iter().map(|target| (target.key(), target.at)).collect(), isolation);
    let answers = ask_leader(client, node, targets, &request).await.into_iter();
    answers.map(|answer| answer.map(|offset| offset.unwrap_or(-1))).collect()
}
