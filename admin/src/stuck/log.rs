//! What the log shows of an open transaction. Whatever cannot be read is left out, and the verdict allows for that.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use fencepost_client::seam::request::{
    Answers, BatchedRequest, FanOut, ListOffsets, Partition, Target, by_topic, unless_refused,
};
use fencepost_client::seam::side_by_side;
use fencepost_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchResponse, FetchTopic};
use fencepost_protocol::records::{Batches, Decompressor, RawBatch};

use super::{Blocker, LoggedMarker};

/// How much of each partition a fetch of many asks for, and how much a fetch of one.
const GLANCE_BYTES: i32 = 16 << 10;
const READ_BYTES: i32 = 1 << 20;
/// How many fetches a search may take, unless an outcome rests on it.
const READS: usize = 8;
/// How far before the start offset markers are looked for: near at first, and then further.
const LOOK_BACK: [i64; 2] = [64, 4096];
const MARKERS_KEPT: usize = 3;

/// Reads each partition from an offset, uncommitted records included.
struct Read {
    from: BTreeMap<Partition, i64>,
    bytes: i32,
}

impl BatchedRequest for Read {
    type Key = Partition;
    type Answer = Vec<RawBatch>;
    type Request = FetchRequest;

    fn target(&self, (topic, index): &Partition) -> Target {
        Target::Leader(topic.clone(), *index)
    }

    /// Later versions know topics only by id.
    fn versions(&self) -> RangeInclusive<i16> {
        4..=12
    }

    fn request(&self, partitions: &[Partition]) -> Self::Request {
        let partition = |key: &Partition| {
            FetchPartition::default().partition(key.1).fetch_offset(self.from[key]).partition_max_bytes(self.bytes)
        };
        let topics = by_topic(partitions, partition, |name, all| FetchTopic::default().topic(name).partitions(all));
        FetchRequest::default().max_bytes(16 * READ_BYTES).topics(topics)
    }

    fn answers(&self, _: &[Partition], response: FetchResponse) -> Answers<Self> {
        let mut answers = Answers::<Self>::new();
        for topic in response.responses {
            for data in topic.partitions {
                let batches = Batches::new(data.records.unwrap_or_default()).map_while(Result::ok);
                let sound = batches.take_while(|batch| batch.verify_crc().is_ok()).collect();
                answers.insert((topic.topic.clone(), data.partition_index), unless_refused(data.error, sound));
            }
        }
        answers
    }
}

/// Fills in the epoch of the batch at each blocker's start offset, reading many partitions in each request.
pub(super) async fn first_epochs(fan_out: &FanOut<'_>, blockers: &mut [Blocker]) {
    let is_readable =
        |blocker: &&mut Blocker| (blocker.log_start..blocker.high_watermark).contains(&blocker.start_offset);
    let mut pending: Vec<_> = blockers.iter_mut().filter(is_readable).collect();
    while !pending.is_empty() {
        // A request names a partition once. Blockers are in order, so the lowest offset is the last one collected.
        let from = pending.iter().rev().map(|blocker| (blocker.partition.clone(), blocker.start_offset)).collect();
        let read = Read { from, bytes: GLANCE_BYTES };
        let mut found = fan_out.ask(&read, read.from.keys().cloned().collect()).await;
        // Only a reply's first batch may be over the limit.
        let large = found.iter().filter(|(_, batches)| batches.as_ref().is_ok_and(Vec::is_empty));
        let alone = large.map(|(partition, _)| fan_out.ask(&read, vec![partition.clone()])).collect();
        found.extend(side_by_side(8, alone).await.into_iter().flatten());

        pending.retain_mut(|blocker| {
            let mut batches = found.get(&blocker.partition).into_iter().flatten().flatten();
            let first = batches.find(|batch| batch.base_offset() == blocker.start_offset);
            blocker.first_epoch = first.filter(|batch| is_data_of(blocker, batch)).map(RawBatch::producer_epoch);
            first.is_none() && read.from[&blocker.partition] != blocker.start_offset
        });
    }
}

/// The producer's last markers before the start offset.
pub(super) async fn markers_before(fan_out: &FanOut<'_>, blocker: &Blocker) -> Vec<LoggedMarker> {
    let (mut markers, mut until) = (Vec::new(), blocker.start_offset);
    for distance in LOOK_BACK {
        let from = blocker.start_offset.saturating_sub(distance).max(blocker.log_start);
        if markers.is_empty() {
            markers = markers_in(fan_out, blocker, from..until, READS).await;
        }
        until = from;
    }
    markers.split_off(markers.len().saturating_sub(MARKERS_KEPT))
}

/// The marker that has ended the blocker since it was diagnosed.
pub(super) async fn marker_after(fan_out: &FanOut<'_>, blocker: &Blocker) -> Option<LoggedMarker> {
    let from = blocker.high_watermark.max(blocker.start_offset);
    let ends = fan_out.ask(&ListOffsets::high_watermark(), vec![blocker.partition.clone()]).await;
    let until = ends.into_values().next()?.ok()??;
    markers_in(fan_out, blocker, from..until, usize::MAX).await.first().copied()
}

/// The groups whose offsets a blocker in `__consumer_offsets` holds.
pub(super) async fn groups_written(fan_out: &FanOut<'_>, blocker: &Blocker) -> Vec<String> {
    let (mut groups, mut decompressor, mut payload) = (BTreeSet::new(), Decompressor::default(), Vec::new());
    walk(fan_out, &blocker.partition, blocker.first_readable_offset()..blocker.high_watermark, READS, |batch| {
        let mut unpack = |codec| decompressor.decompress(codec, &batch.payload(), &mut payload, 16 << 20);
        if is_data_of(blocker, batch) && batch.compression().and_then(&mut unpack).is_ok() {
            groups.extend(batch.records(&payload).map_while(Result::ok).filter_map(|record| group(record.key()?)));
        }
    })
    .await;
    groups.into_iter().collect()
}

/// The key of a committed offset is a version of 0 or 1, and then the group, the topic and the partition.
fn group(key: &[u8]) -> Option<String> {
    let [0, 0 | 1, high, low, rest @ ..] = key else { return None };
    Some(String::from_utf8_lossy(rest.get(..usize::from(u16::from_be_bytes([*high, *low])))?).into_owned())
}

fn is_data_of(blocker: &Blocker, batch: &RawBatch) -> bool {
    batch.producer_id() == blocker.producer_id() && batch.is_transactional() && !batch.is_control()
}

async fn markers_in(fan_out: &FanOut<'_>, blocker: &Blocker, offsets: Range<i64>, reads: usize) -> Vec<LoggedMarker> {
    let mut markers = Vec::new();
    walk(fan_out, &blocker.partition, offsets, reads, |batch| {
        if batch.producer_id() == blocker.producer_id()
            && let Ok(Some(marker)) = batch.marker()
        {
            let (offset, producer_epoch) = (batch.base_offset(), batch.producer_epoch());
            markers.push(LoggedMarker {
                offset,
                producer_epoch,
                is_commit: marker.committed,
                timestamp: batch.max_timestamp(),
            });
        }
    })
    .await;
    markers
}

/// Visits the batches in order, up to the end of the range or the log, a failure, or the limit on reads.
async fn walk(
    fan_out: &FanOut<'_>,
    partition: &Partition,
    mut offsets: Range<i64>,
    reads: usize,
    mut visit: impl FnMut(&RawBatch),
) {
    for _ in 0..reads {
        if offsets.is_empty() {
            return;
        }
        let read = Read { from: [(partition.clone(), offsets.start)].into(), bytes: READ_BYTES };
        let found = fan_out.ask(&read, vec![partition.clone()]).await;
        let batches: Vec<_> = found.into_values().flatten().flatten().collect();
        let Some(last) = batches.last().filter(|last| last.last_offset() >= offsets.start) else { return };
        batches.iter().filter(|batch| offsets.contains(&batch.last_offset())).for_each(&mut visit);
        offsets.start = last.last_offset().saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_key_of_an_offset_names_a_group() {
        assert_eq!(group(b"\0\x01\0\x03abc\0\x01t\0\0\0\0").as_deref(), Some("abc"));
        for key in [&b"\0\x02\0\x03abc"[..], b"\0\x01\0\x04abc", b"\0\x01\xff\xff", b"\0"] {
            assert_eq!(group(key), None);
        }
    }
}
