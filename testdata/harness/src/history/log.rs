//! A partition's records and what became of each, worked out from its raw batches.

use std::collections::BTreeMap;

use fencepost_protocol::records::{Compression, Decompressor, RawBatch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Committed,
    Aborted,
    Open,
}

/// Every record of one partition, in order, whatever became of it.
#[derive(Debug, Default)]
pub struct PartitionLog {
    /// Value, producer id and fate.
    pub(super) records: Vec<(String, i64, Fate)>,
}

impl PartitionLog {
    /// Reads all of a partition's batches, markers included. A marker ends whatever its producer id has open.
    pub fn new(batches: impl IntoIterator<Item = RawBatch>) -> Self {
        let (mut records, mut open) = (Vec::<(String, i64, Fate)>::new(), BTreeMap::<i64, Vec<usize>>::new());
        for batch in batches {
            batch.verify_crc().expect("a stored batch has a valid checksum");
            if batch.is_control() {
                let committed = batch.marker().expect("a marker is well formed").is_some_and(|marker| marker.committed);
                for index in open.remove(&batch.producer_id()).unwrap_or_default() {
                    records[index].2 = if committed { Fate::Committed } else { Fate::Aborted };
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
                let value =
                    String::from_utf8_lossy(record.expect("a valid record").value().unwrap_or_default()).into_owned();
                if batch.is_transactional() {
                    open.entry(batch.producer_id()).or_default().push(records.len());
                }
                records.push((
                    value,
                    batch.producer_id(),
                    if batch.is_transactional() { Fate::Open } else { Fate::Committed },
                ));
            }
        }
        Self { records }
    }

    /// Whether some record still lacks its marker.
    pub fn has_open_transaction(&self) -> bool {
        self.records.iter().any(|(_, _, fate)| *fate == Fate::Open)
    }

    pub(super) fn visible(&self) -> impl Iterator<Item = &str> {
        self.records.iter().filter(|(_, _, fate)| *fate == Fate::Committed).map(|(value, _, _)| value.as_str())
    }
}
