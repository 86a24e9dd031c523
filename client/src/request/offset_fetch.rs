//! OffsetFetch: the offsets that groups have committed.
//!
//! A deposed coordinator goes on giving the offsets that it last knew, as stable ones. A member that starts there reads
//! input again, and the real coordinator accepts its commits. So an answer counts once another broker confirms its source.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics, OffsetFetchResponse,
};

use super::confirm::Confirmation;
use super::reply::most_severe;
use super::{Answers, BATCH, BatchedRequest, Call, Coordinator, KeyType, Partition, Route, Target, by_topic, left_out};
use crate::consumer::{GroupOffset, Offsets};
use crate::error::{Compose, Error, Result};

/// The first version that can ask for stable offsets, the first that takes many groups, and the last that names topics.
const REQUIRE_STABLE: i16 = 7;
const MANY_GROUPS: i16 = 8;
const LAST_WITH_NAMES: i16 = 9;

/// Asks each group's coordinator for its offsets. A group that does not exist has none.
#[derive(Clone, Copy, Debug)]
pub struct OffsetFetch<'a> {
    /// These partitions, or all that have an offset.
    pub partitions: Option<&'a [Partition]>,
    /// Whether a partition for which an open transaction holds an offset is refused with UNSTABLE_OFFSET_COMMIT.
    pub stable: bool,
}

/// One group's reply, in which each partition can fail alone.
#[derive(Clone, Debug, Default)]
pub struct FetchedOffsets {
    /// The offsets that were given.
    pub offsets: Offsets,
    /// The partitions that were refused or left out.
    pub refused: BTreeMap<Partition, Error>,
}

impl FetchedOffsets {
    /// A partition's offset, or `None` if it has none.
    pub fn get(&self, partition: &Partition) -> Result<Option<&GroupOffset>> {
        match self.refused.get(partition) {
            Some(error) => Err(error.clone()),
            None => Ok(self.offsets.get(&partition.0, partition.1)),
        }
    }

    /// The offsets, unless a partition was refused.
    pub fn all(self) -> Result<Offsets> {
        most_severe(self.refused.into_values()).map_or(Ok(self.offsets), Err)
    }
}

/// A confirmed coordinator's first answer about the partitions. Only the errors of the whole group are retried.
pub async fn offset_fetch(call: &mut Call<'_>, group: &Coordinator, fetch: &OffsetFetch<'_>) -> Result<FetchedOffsets> {
    ask_confirmed(call, group, fetch, Ok).await
}

/// As [`offset_fetch`], but one broker's word, and that broker may have been deposed.
pub async fn offset_fetch_unconfirmed(
    call: &mut Call<'_>,
    group: &Coordinator,
    fetch: &OffsetFetch<'_>,
) -> Result<FetchedOffsets> {
    ask(call, group, fetch, Ok).await.map_err(|error| blame(group, error))
}

/// The group's offsets. The errors of single partitions are retried too, so a stable fetch waits for transactions.
pub async fn committed_offsets(call: &mut Call<'_>, group: &Coordinator, fetch: &OffsetFetch<'_>) -> Result<Offsets> {
    ask_confirmed(call, group, fetch, FetchedOffsets::all).await
}

async fn ask_confirmed<T>(
    call: &mut Call<'_>,
    group: &Coordinator,
    fetch: &OffsetFetch<'_>,
    accept: fn(FetchedOffsets) -> Result<T>,
) -> Result<T> {
    let failed = |error: Error| blame(group, error);
    let mut confirmation = Confirmation::default();
    loop {
        let answer = ask(call, group, fetch, accept).await.map_err(failed)?;
        if confirmation.vouches_for_reply(call, group).await.map_err(failed)? {
            return Ok(answer);
        }
    }
}

async fn ask<T>(
    call: &mut Call<'_>,
    group: &Coordinator,
    fetch: &OffsetFetch<'_>,
    accept: fn(FetchedOffsets) -> Result<T>,
) -> Result<T> {
    let groups = [group.key().to_owned()];
    let read = |response| accept(fetch.answers(&groups, response).remove(group.key()).ok_or_else(left_out)??);
    call.versions = fetch.versions();
    call.ask_for(Route::Coordinator(group), &fetch.request(&groups), read).await
}

fn blame(group: &Coordinator, error: Error) -> Error {
    error.during(format!("fetch the offsets of group {:?}", group.key()))
}

/// One partition's answer, in either layout of the response.
struct Entry {
    partition: Partition,
    offset: i64,
    leader_epoch: i32,
    metadata: Option<String>,
    error: ErrorCode,
}

impl OffsetFetch<'_> {
    fn read_group(&self, error: ErrorCode, entries: impl Iterator<Item = Entry>) -> Result<FetchedOffsets> {
        let mut fetched = FetchedOffsets::default();
        match error {
            ErrorCode::NONE => {}
            // Apache Kafka answers for an unknown group as for an empty one. Other brokers say that it is not found.
            ErrorCode::GROUP_ID_NOT_FOUND => return Ok(fetched),
            code => return Err(Error::refused(code)),
        }
        let mut unanswered: BTreeSet<_> = self.partitions.unwrap_or_default().iter().collect();
        for entry in entries {
            unanswered.remove(&entry.partition);
            match entry.error {
                ErrorCode::NONE if entry.offset >= 0 => {
                    let offset = fetched.offsets.insert(&entry.partition.0, entry.partition.1, entry.offset);
                    offset.set_leader_epoch(entry.leader_epoch).set_metadata(entry.metadata.unwrap_or_default());
                }
                ErrorCode::NONE | ErrorCode::GROUP_ID_NOT_FOUND => {}
                code => drop(fetched.refused.insert(entry.partition, Error::refused(code))),
            }
        }
        fetched.refused.extend(unanswered.into_iter().map(|partition| (partition.clone(), left_out())));
        Ok(fetched)
    }
}

impl BatchedRequest for OffsetFetch<'_> {
    type Key = String;
    type Answer = FetchedOffsets;
    type Request = OffsetFetchRequest;

    fn target(&self, group: &String) -> Target {
        Target::Coordinator(KeyType::Group, group.clone())
    }

    fn versions(&self) -> RangeInclusive<i16> {
        // Before version 2 a request cannot ask for all partitions.
        if self.stable { REQUIRE_STABLE..=LAST_WITH_NAMES } else { 2..=LAST_WITH_NAMES }
    }

    /// A reply has an entry for every group and partition asked, which this keeps to some megabytes.
    fn batch(&self, version: i16) -> usize {
        let partitions = self.partitions.map_or(1000, <[_]>::len).max(1);
        if version < MANY_GROUPS { 1 } else { (100_000 / partitions).clamp(1, BATCH) }
    }

    fn request(&self, groups: &[String]) -> Self::Request {
        let ordered = self.partitions.map(|wanted| Vec::from_iter(wanted.iter().cloned().collect::<BTreeSet<_>>()));
        let index = |(_, index): &Partition| *index;
        let old = |name: &str, all| OffsetFetchRequestTopic::default().name(name).partition_indexes(all);
        let new = |name: &str, all| OffsetFetchRequestTopics::default().name(name).partition_indexes(all);
        let topics = ordered.as_ref().map(|wanted| by_topic(wanted, index, new));
        let group = |group: &String| OffsetFetchRequestGroup::default().group_id(group).topics(topics.clone());
        OffsetFetchRequest::default()
            .group_id(&groups[0])
            .topics(ordered.as_ref().map(|wanted| by_topic(wanted, index, old)))
            .groups(groups.iter().map(group).collect())
            .require_stable(self.stable)
    }

    fn answers(&self, groups: &[String], response: OffsetFetchResponse) -> Answers<Self> {
        // The two layouts have the same fields under different types.
        macro_rules! read_group {
            ($group:expr) => {{
                let entries = $group.topics.into_iter().flat_map(|topic| {
                    topic.partitions.into_iter().map(move |found| Entry {
                        partition: (topic.name.clone(), found.partition_index),
                        offset: found.committed_offset,
                        leader_epoch: found.committed_leader_epoch,
                        metadata: found.metadata,
                        error: found.error,
                    })
                });
                self.read_group($group.error, entries)
            }};
        }
        if response.groups.is_empty() && groups.len() == 1 {
            return [(groups[0].clone(), read_group!(response))].into();
        }
        response.groups.into_iter().map(|group| (group.group_id, read_group!(group))).collect()
    }
}
