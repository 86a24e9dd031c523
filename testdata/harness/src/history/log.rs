//! A partition's records and what became of each, worked out from its raw batches.

use std::collections::BTreeMap;
use std::fmt;

use fencepost_protocol::records::{Compression, Decompressor, RawBatch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Committed,
    Aborted,
    Open,
}

#[derive(Clone, Debug)]
pub(super) struct Stored {
    pub(super) offset: i64,
    pub(super) key: Option<Vec<u8>>,
    pub(super) value: String,
    pub(super) producer_id: i64,
    pub(super) producer_epoch: i16,
    pub(super) fate: Fate,
    /// Where the marker that decided it is.
    pub(super) marker_offset: Option<i64>,
}

/// What a value stands for: the index of a unit or a feed, and the record's number in it.
#[derive(Clone, Copy)]
pub(super) enum Name {
    Unit(usize, u32),
    Feed(usize, u64),
}

/// Every record of one partition, in order, whatever became of it.
#[derive(Debug, Default)]
pub struct PartitionLog {
    pub(super) records: Vec<Stored>,
}

impl PartitionLog {
    /// Reads all of a partition's batches, markers included. A marker ends whatever its producer id has open.
    pub fn new(batches: impl IntoIterator<Item = RawBatch>) -> Self {
        let mut records = Vec::<Stored>::new();
        let mut open = BTreeMap::<i64, Vec<usize>>::new();
        for batch in batches {
            batch.verify_crc().expect("a stored batch has a valid checksum");
            if batch.is_control() {
                let committed = batch.marker().expect("a marker is well formed").is_some_and(|marker| marker.committed);
                for index in open.remove(&batch.producer_id()).unwrap_or_default() {
                    records[index].fate = if committed { Fate::Committed } else { Fate::Aborted };
                    records[index].marker_offset = Some(batch.base_offset());
                }
                continue;
            }
            let mut payload = batch.payload().to_vec();
            if let codec @ (Compression::Gzip | Compression::Snappy | Compression::Lz4 | Compression::Zstd) =
                batch.compression().expect("a known codec")
            {
                Decompressor::default()
                    .decompress(codec, &batch.payload(), &mut payload, 1 << 30)
                    .expect("a valid payload");
            }
            for record in batch.records(&payload) {
                let record = record.expect("a valid record");
                if batch.is_transactional() {
                    open.entry(batch.producer_id()).or_default().push(records.len());
                }
                records.push(Stored {
                    offset: record.offset(),
                    key: record.key().map(<[u8]>::to_vec),
                    value: String::from_utf8_lossy(record.value().unwrap_or_default()).into_owned(),
                    producer_id: batch.producer_id(),
                    producer_epoch: batch.producer_epoch(),
                    fate: if batch.is_transactional() { Fate::Open } else { Fate::Committed },
                    marker_offset: None,
                });
            }
        }
        Self { records }
    }

    /// Whether some record still lacks its marker.
    pub fn has_open_transaction(&self) -> bool {
        self.records.iter().any(|record| record.fate == Fate::Open)
    }

    /// Whether the record at this offset is committed, or `None` if it is open or absent.
    pub fn is_committed(&self, offset: i64) -> Option<bool> {
        let record = self.records.iter().find(|record| record.offset == offset)?;
        (record.fate != Fate::Open).then_some(record.fate == Fate::Committed)
    }

    pub(super) fn visible(&self) -> impl Iterator<Item = &str> {
        self.records.iter().filter(|record| record.fate == Fate::Committed).map(|record| record.value.as_str())
    }
}

/// One line for each record.
impl fmt::Display for PartitionLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Stored { offset, key, value, producer_id, producer_epoch, fate, marker_offset } in &self.records {
            writeln!(
                f,
                "{offset}: {value} key={key:?} by {producer_id}:{producer_epoch} {fate:?} at {marker_offset:?}"
            )?;
        }
        Ok(())
    }
}

pub(super) fn parse(value: &str) -> Option<Name> {
    let (name, number) = value.split_once(':')?;
    match name.split_at_checked(1)? {
        ("u", unit) => Some(Name::Unit(unit.parse().ok()?, number.parse().ok()?)),
        ("f", feed) => Some(Name::Feed(feed.parse().ok()?, number.parse().ok()?)),
        _ => None,
    }
}
