//! Keeps a copy from landing behind a newer value of its key.
//!
//! Copies go to the end of the log. So each partition that has keys is read from the originals on: to its end before
//! anything is written, and from there to the last copy before the copies commit. The read is read_uncommitted and
//! follows the markers itself, because the copies' own open transaction holds the last stable offset back.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use fencepost_client::seam::log::{Log, RecordDecoder, damaged};
use fencepost_client::seam::request::{Deadline, Poller};
use fencepost_client::seam::{Compose, Internals};
use fencepost_client::{Error, ErrorClass, ErrorKind, Isolation, Result};
use fencepost_protocol::records::RawBatch;
use snafu::Snafu;

use super::keys::{KeyHasher, KeyScan, RecordSet};
use super::originals::{Originals, Survey, writer_of};
use super::peers::Peers;
use super::progress::Tracker;
use super::{OnSuperseded, Salvage, SalvageStep};
use crate::TokenPartition;

/// How many keys are held at a time, at 32 bytes each. A partition with more is read once for each such share.
const KEYS_PER_PASS: usize = 1 << 19;

#[derive(Debug, Snafu)]
#[snafu(display(
    "{count} of its {total} records are superseded: their copies would land behind newer committed values of their \
     keys (in partition {} of {:?}, the record at offset {} has one at offset {}); nothing was republished; either \
     leave the superseded records out, or publish them anyway",
    example.partition, example.topic, example.original, example.newer
))]
struct Superseded {
    count: u64,
    total: u64,
    example: Example,
}

#[derive(Clone, Debug)]
struct Example {
    topic: String,
    partition: i32,
    original: i64,
    newer: i64,
}

#[derive(Debug, Snafu)]
#[snafu(display(
    "producer id {producer_id} has a newer value of one of its keys in partition {partition} of {topic:?}, in a \
     transaction that is still open; nothing was republished; salvage again once that has ended"
))]
struct Undecided {
    producer_id: i64,
    topic: String,
    partition: i32,
}

#[derive(Debug, Snafu)]
#[snafu(display("partition {partition} of {topic:?} ends at offset {end}, before records that it had acknowledged"))]
struct EndedEarly {
    topic: String,
    partition: i32,
    end: i64,
}

/// What is known of the records that followed the originals. It is kept from one attempt to the next.
#[derive(Debug)]
pub(super) struct KeyCheck<'a> {
    salvage: &'a Salvage,
    hasher: KeyHasher,
    pub(super) peers: Peers,
    /// In the token's order. `None` for a partition that needs no check.
    partitions: Vec<Option<Checked>>,
    example: Option<Example>,
}

#[derive(Clone, Debug)]
struct Checked {
    /// Every record below this offset has been looked at.
    until: i64,
    superseded: RecordSet,
}

/// How long a check waits.
#[derive(Clone, Copy, Debug)]
pub(super) struct Waits {
    /// For a leader's next batch.
    pub(super) stall: Duration,
    /// For the end of another writer's transaction.
    pub(super) open_transaction: Duration,
}

impl<'a> KeyCheck<'a> {
    pub(super) fn new(salvage: &'a Salvage, survey: &Survey) -> Self {
        let is_wanted = salvage.rules.on_superseded != OnSuperseded::Publish;
        let partitions = salvage.token.partitions().iter().zip(&survey.has_keys);
        Self {
            salvage,
            hasher: KeyHasher { seed: salvage.client.runtime().random() },
            peers: salvage.peers.clone(),
            partitions: partitions.map(|(written, &keys)| (is_wanted && keys).then(|| unchecked(written))).collect(),
            example: None,
        }
    }

    /// Whether a record, named by its partition's place in the token and its own in the partition, is superseded.
    pub(super) fn is_superseded(&self, partition: usize, index: u64) -> bool {
        self.partitions[partition].as_ref().is_some_and(|checked| checked.superseded.contains(index))
    }

    pub(super) fn superseded_count(&self) -> u64 {
        self.partitions.iter().flatten().map(|checked| checked.superseded.len()).sum()
    }

    /// Fails with kind `Refused` if a record is superseded, unless the caller said to leave those out.
    pub(super) fn enforce(&self) -> Result<()> {
        match &self.example {
            Some(example) if self.salvage.rules.on_superseded != OnSuperseded::LeaveOut => {
                let total = self.salvage.token.record_count();
                let superseded = Superseded { count: self.superseded_count(), total, example: example.clone() };
                Err(Error::new(ErrorKind::Refused, superseded))
            }
            _ => Ok(()),
        }
    }

    /// Saves reading back a partition's copies, if nothing but they can lie between the last check and their end.
    pub(super) fn skip_copies(&mut self, partition: usize, copies: u64, end: i64) {
        if let Some(checked) = &mut self.partitions[partition]
            && end - checked.until == copies as i64
        {
            checked.until = end;
        }
    }

    /// Looks at each partition's records below its offset in `ends`.
    pub(super) async fn read_until(&mut self, ends: &[i64], waits: Waits) -> Result<()> {
        let written = self.salvage.token.partitions();
        // A check that starts over must get at least as far as the earlier ones did.
        let furthest = |(checked, &end): (&Option<Checked>, &i64)| checked.as_ref().map_or(end, |c| c.until.max(end));
        let ends: Vec<_> = self.partitions.iter().zip(ends).map(furthest).collect();
        'check: loop {
            let unread = self.partitions.iter().zip(&ends);
            let unread = unread.filter_map(|(checked, end)| Some((end - checked.as_ref()?.until).max(0) as u64));
            let mut tracker = Tracker::start(self.salvage, SalvageStep::Checking, unread.sum());
            for (partition, &end) in ends.iter().enumerate() {
                let superseding = self.read_partition(partition, end, waits, &mut tracker).await?;
                // Another salvage's copies are only as new as their originals, which were read as aborted records.
                if self.peers.learn_copies(&self.salvage.client, &superseding).await? {
                    for (checked, written) in self.partitions.iter_mut().zip(written) {
                        *checked = checked.as_ref().map(|_| unchecked(written));
                    }
                    self.example = None;
                    continue 'check;
                }
            }
            return Ok(());
        }
    }

    /// Returns the producers whose transactions supersede something.
    async fn read_partition(
        &mut self,
        partition: usize,
        end: i64,
        waits: Waits,
        tracker: &mut Tracker<'_>,
    ) -> Result<BTreeSet<i64>> {
        let mut superseding = BTreeSet::new();
        let Some(mut checked) = self.partitions[partition].clone().filter(|checked| checked.until < end) else {
            return Ok(superseding);
        };
        let salvage = self.salvage;
        let written = &salvage.token.partitions()[partition];
        let log = salvage.log(written, waits.stall).await?;
        let originals = salvage.originals(written, waits.stall).await?;
        let mut keys = Keys { salvage, written, originals, hasher: self.hasher, loaded: 0 };
        while let Some(mut scan) = self.pass(&log, checked.until..end, &mut keys, tracker).await? {
            self.await_markers(&log, written, end, &mut scan, waits).await?;
            superseding.extend(scan.superseding_producers());
            for (original, newer) in scan.superseded() {
                checked.superseded.insert(original.index);
                self.example.get_or_insert_with(|| Example {
                    topic: written.topic().to_owned(),
                    partition: written.partition,
                    original: original.offset,
                    newer,
                });
            }
            if keys.loaded >= written.records {
                break;
            }
            tracker.extend((end - checked.until) as u64);
        }
        checked.until = end;
        self.partitions[partition] = Some(checked);
        Ok(superseding)
    }

    /// Reads the range against the next share of the keys. `None` if no other writer has a record in it.
    async fn pass(
        &self,
        log: &Log,
        range: Range<i64>,
        keys: &mut Keys<'_>,
        tracker: &mut Tracker<'_>,
    ) -> Result<Option<KeyScan>> {
        let mut reader = log.read(range.clone(), Isolation::ReadUncommitted);
        let mut decoder = RecordDecoder::default();
        let mut scan = None;
        let mut position = range.start;
        while let Some(batch) = reader.next().await? {
            tracker.advance((reader.position() - position) as u64);
            position = reader.position();
            if batch.is_control() {
                scan.iter_mut().try_for_each(|scan| take_marker(scan, &batch))?;
                continue;
            }
            let writer = writer_of(&batch);
            if writer == self.salvage.token.0.identity && is_within(keys.written, &batch) {
                continue;
            }
            if self.peers.writes_copies(writer.id) {
                continue;
            }
            let scan = match &mut scan {
                Some(scan) => scan,
                None => scan.insert(keys.next_share().await?),
            };
            let awaits_marker = batch.is_transactional() && !self.peers.is_republished(writer);
            for record in decoder.records(&batch)? {
                let record = record?;
                if let Some(key) = record.key() {
                    scan.record(key, record.offset(), awaits_marker.then_some(writer.id));
                }
            }
        }
        if reader.log_start() > range.start {
            // Records were deleted unseen, and a log loses its oldest first.
            self.salvage.check_whole(&[(keys.written, 0)])?;
        }
        // A deposed leader's log ends before the copies that its successor has acknowledged.
        if reader.position() < range.end {
            let topic = keys.written.topic().to_owned();
            let ended = EndedEarly { topic, partition: keys.written.partition, end: reader.position() };
            return Err(Error::new(ErrorKind::OffsetOutOfRange, ended).classed(ErrorClass::Retriable));
        }
        Ok(scan)
    }

    /// Waits for the transactions that have a newer value of some key below `from`, since those may yet commit.
    async fn await_markers(
        &mut self,
        log: &Log,
        written: &TokenPartition,
        mut from: i64,
        scan: &mut KeyScan,
        waits: Waits,
    ) -> Result<()> {
        let client = &self.salvage.client;
        for producer_id in self.peers.never_committing(client, &scan.undecided_producers()).await? {
            scan.marker(producer_id, false);
        }
        let mut poller = Poller::new(client, Deadline::after(waits.open_transaction));
        while let Some(&producer_id) = scan.undecided_producers().first() {
            if !poller.wait().await {
                let undecided =
                    Undecided { producer_id, topic: written.topic().to_owned(), partition: written.partition };
                return Err(Error::new(ErrorKind::Timeout, undecided));
            }
            let mut reader = log.read(from..i64::MAX, Isolation::ReadUncommitted);
            while let Some(batch) = reader.next().await? {
                if batch.is_control() {
                    take_marker(scan, &batch)?;
                    if scan.undecided_producers().is_empty() {
                        break;
                    }
                }
            }
            from = reader.position();
        }
        Ok(())
    }
}

/// One partition's keys, read from the originals a share at a time.
struct Keys<'a> {
    salvage: &'a Salvage,
    written: &'a TokenPartition,
    originals: Originals<'a>,
    hasher: KeyHasher,
    /// How many originals the shares so far have covered.
    loaded: u64,
}

impl Keys<'_> {
    async fn next_share(&mut self) -> Result<KeyScan> {
        let mut decoder = RecordDecoder::default();
        let mut share = Vec::new();
        while share.len() < KEYS_PER_PASS {
            let Some(batch) = self.originals.next().await? else { break };
            for record in decoder.records(&batch)? {
                let record = record?;
                share.extend(record.key().map(|key| self.hasher.keyed(key, record.offset(), self.loaded)));
                self.loaded += 1;
            }
        }
        if share.len() < KEYS_PER_PASS {
            self.salvage.check_whole(&[(self.written, self.originals.found())])?;
        }
        Ok(KeyScan::new(self.hasher, share))
    }
}

fn unchecked(written: &TokenPartition) -> Checked {
    Checked { until: written.offsets.map_or(0, |(first, _)| first), superseded: RecordSet::default() }
}

fn is_within(written: &TokenPartition, batch: &RawBatch) -> bool {
    written.offsets.is_some_and(|(_, last)| batch.last_offset() <= last)
}

/// The cleaner empties a marker only after the last record of its transaction, so an empty one decides nothing.
fn take_marker(scan: &mut KeyScan, batch: &RawBatch) -> Result<()> {
    if let Some(marker) = batch.marker().map_err(damaged)? {
        scan.marker(batch.producer_id(), marker.committed);
    }
    Ok(())
}
