//! What a partition's log shows of an open transaction.

use std::collections::BTreeSet;
use std::ops::Range;

use fencepost_client::seam::Internals;
use fencepost_client::seam::log::{Limit, Log, RecordDecoder};
use fencepost_client::seam::request::Partition;
use fencepost_client::{Client, Isolation, Result};
use fencepost_protocol::records::RawBatch;

use super::epoch_scan::EpochScan;
use super::{Blocker, LoggedMarker};

/// Within how many offsets markers are looked for: near at first, and then further.
pub(super) const DISTANCES: [i64; 2] = [64, 4096];
/// How much a search may fetch, unless an outcome rests on it.
const SEARCH_BYTES: u64 = 8 << 20;
/// The largest batch of group offsets that is unpacked.
const OFFSETS_BATCH_BYTES: usize = 16 << 20;

/// A read fails only when the leader gives nothing for the client's timeout, so a quota merely slows it.
pub(super) async fn open(client: &Client, (topic, index): &Partition) -> Result<Log> {
    Log::open(client, topic, *index, None, Limit::Stall(client.settings().timeout)).await
}

/// The epoch of the batch at the start offset, unless that has been deleted or is not replicated yet.
pub(super) async fn first_epoch(log: &Log, blocker: &Blocker) -> Result<Option<i16>> {
    if !(blocker.log_start..blocker.high_watermark).contains(&blocker.start_offset) {
        return Ok(None);
    }
    let mut reader = log.read(blocker.start_offset..blocker.start_offset + 1, Isolation::ReadUncommitted);
    let first = reader.next().await?.filter(|batch| batch.base_offset() == blocker.start_offset);
    Ok(first.filter(|batch| is_data_of(blocker, batch)).map(|batch| batch.producer_epoch()))
}

/// What the offsets before the start offset show of the producer, if they could be read up to there.
pub(super) async fn before_start(log: &Log, blocker: &Blocker) -> Result<Option<EpochScan>> {
    let mut found = None;
    for distance in DISTANCES {
        let from = blocker.start_offset.saturating_sub(distance).max(blocker.log_start);
        let producer = (blocker.producer_id(), blocker.producer_epoch());
        let Some(scan) = scan_epoch(log, producer, from..blocker.start_offset).await? else { break };
        let is_enough = from == blocker.log_start || (!scan.markers.is_empty() && scan.marker_count.is_some());
        found = Some(scan);
        if is_enough {
            break;
        }
    }
    Ok(found)
}

/// What these offsets show of a producer id and epoch, or `None` if they hold more than a search may fetch.
pub(super) async fn scan_epoch(
    log: &Log,
    (producer_id, epoch): (i64, i16),
    offsets: Range<i64>,
) -> Result<Option<EpochScan>> {
    let mut scan = EpochScan::new(producer_id, epoch, offsets.start);
    let mut reader = log.read(offsets, Isolation::ReadUncommitted);
    while let Some(batch) = reader.next().await? {
        if reader.bytes_read() > SEARCH_BYTES {
            return Ok(None);
        }
        scan.push(&batch);
    }
    Ok(Some(scan))
}

/// The marker that has ended the blocker since it was diagnosed.
pub(super) async fn marker_after(client: &Client, blocker: &Blocker) -> Result<Option<LoggedMarker>> {
    let from = blocker.high_watermark.max(blocker.start_offset);
    let mut reader = open(client, &blocker.partition).await?.read(from..i64::MAX, Isolation::ReadUncommitted);
    while let Some(batch) = reader.next().await? {
        if let Some(marker) = LoggedMarker::of(&batch).filter(|_| batch.producer_id() == blocker.producer_id()) {
            return Ok(Some(marker));
        }
    }
    Ok(None)
}

/// The groups whose offsets a blocker in `__consumer_offsets` holds.
pub(super) async fn groups_written(log: &Log, blocker: &Blocker) -> Result<Vec<String>> {
    let mut groups = BTreeSet::new();
    let mut decoder = RecordDecoder::with_limit(OFFSETS_BATCH_BYTES);
    let mut reader = log.read(blocker.first_readable_offset()..blocker.high_watermark, Isolation::ReadUncommitted);
    while let Some(batch) = reader.next().await? {
        if is_data_of(blocker, &batch) {
            groups.extend(decoder.records(&batch)?.map_while(Result::ok).filter_map(|record| group(record.key()?)));
        }
        if reader.bytes_read() > SEARCH_BYTES {
            break;
        }
    }
    Ok(groups.into_iter().collect())
}

/// The key of a committed offset is a version of 0 or 1, and then the group, the topic and the partition.
fn group(key: &[u8]) -> Option<String> {
    let [0, 0 | 1, high, low, rest @ ..] = key else { return None };
    Some(String::from_utf8_lossy(rest.get(..usize::from(u16::from_be_bytes([*high, *low])))?).into_owned())
}

fn is_data_of(blocker: &Blocker, batch: &RawBatch) -> bool {
    batch.producer_id() == blocker.producer_id() && batch.is_transactional() && !batch.is_control()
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
