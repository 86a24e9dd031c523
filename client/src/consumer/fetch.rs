//! Fetch requests, and what their replies say about each partition.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fencepost_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchResponse, FetchTopic, PartitionData};
use fencepost_protocol::{ErrorCode, Uuid};

use super::config::{Config, Isolation};
use super::leader::Target;
use super::problem::Problem;
use super::sift::{Sifted, sift};
use super::watermarks::Watermarks;
use crate::error::{Compose, Error, Result};

/// The last version that names topics. Later ones know them only by id.
const LAST_WITH_NAMES: i16 = 12;

/// One partition's part of a reply.
#[derive(Debug)]
pub(super) struct Fetched {
    pub(super) sifted: Sifted,
    /// How much of the reply's buffer it takes up.
    pub(super) bytes: usize,
    /// `None` if an incremental reply leaves the partition out.
    pub(super) watermarks: Option<Watermarks>,
    /// The replica that the leader sends the reader to.
    pub(super) replica: Option<i32>,
}

/// A request that does not wait, and its versions. The broker fills the partitions in the order given.
pub(super) fn request(
    targets: &[Target],
    isolation: Isolation,
    max_bytes: usize,
    partition_bytes: usize,
) -> (FetchRequest, RangeInclusive<i16>) {
    let partition = |target: &Target| {
        FetchPartition::default()
            .partition(target.partition)
            .current_leader_epoch(target.leader.epoch)
            .fetch_offset(target.at)
            .partition_max_bytes(byte_limit(partition_bytes))
    };
    let topics = targets.chunk_by(Target::same_topic).map(|run| {
        FetchTopic::default()
            .topic(run[0].topic.name())
            .topic_id(run[0].leader.topic_id)
            .partitions(run.iter().map(partition).collect())
    });
    let request = FetchRequest::default()
        .max_bytes(byte_limit(max_bytes))
        .isolation_level(isolation.level())
        .topics(topics.collect());
    let has_ids = targets.iter().all(|target| !target.leader.topic_id.is_zero());
    (request, 0..=if has_ids { i16::MAX } else { LAST_WITH_NAMES })
}

pub(super) fn byte_limit(bytes: usize) -> i32 {
    i32::try_from(bytes.max(1)).unwrap_or(i32::MAX)
}

/// The visible batches of each target, in the order of the targets. An `incremental` reply lists only what has news.
pub(super) fn read(
    targets: &[Target],
    response: FetchResponse,
    incremental: bool,
    config: &Config,
) -> Vec<Result<Fetched>> {
    let fetched = |(target, answer): (&Target, Result<Option<Listed>>)| {
        let listed = answer?;
        if listed.is_none() && !incremental {
            return Err(Problem::LeftOut.into());
        }
        let replica = listed.as_ref().map(|listed| listed.data.preferred_read_replica).filter(|node| *node >= 0);
        let watermarks = listed.as_ref().map(|listed| Watermarks::of_fetch(&listed.data));
        let Listed { data, first_with_bytes } = listed.unwrap_or_default();
        let records = data.records.unwrap_or_default();
        let aborted = data.aborted_transactions.filter(|_| config.isolation == Isolation::ReadCommitted);
        let bytes = records.len();
        let mut sifted = sift(records, aborted.unwrap_or_default(), target.at..target.until, config.check_crcs);
        // A reply's first batch is whole whatever the limits, so asking again would bring the same fragment for ever.
        if first_with_bytes && sifted.next_offset == target.at {
            sifted.damage.get_or_insert(Problem::Fragment);
        }
        Ok(Fetched { sifted, bytes, watermarks, replica })
    };
    targets.iter().zip(answers(targets, response)).map(fetched).collect()
}

#[derive(Default)]
struct Listed {
    data: PartitionData,
    first_with_bytes: bool,
}

fn answers<'a>(targets: &'a [Target], mut response: FetchResponse) -> Vec<Result<Option<Listed>>> {
    let (mut found, mut no_bytes_yet) = (BTreeMap::new(), true);
    for topic in &mut response.responses {
        let key = (topic.topic.as_str(), topic.topic_id);
        for data in topic.partitions.drain(..) {
            let has_bytes = data.records.as_ref().is_some_and(|records| !records.is_empty());
            let first_with_bytes = has_bytes && std::mem::take(&mut no_bytes_yet);
            found.insert((key, data.partition_index), Listed { data, first_with_bytes });
        }
    }
    let mut answer = |target: &'a Target| {
        if !response.error.is_ok() {
            return Err(Error::refused(response.error));
        }
        // A reply has either names or ids.
        let keys = [("", target.leader.topic_id), (target.topic.name(), Uuid::ZERO)];
        match keys.into_iter().find_map(|key| found.remove(&(key, target.partition))) {
            Some(listed) if listed.data.error != ErrorCode::NONE => Err(Error::refused(listed.data.error)),
            listed => Ok(listed),
        }
    };
    targets.iter().map(&mut answer).collect()
}
