//! Checks, decompresses and trims one batch, just before the user gets it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use fencepost_protocol::records::{Compression, Decompressor, RawBatch, RecordError};

use super::batch::Batch;
use super::config::Config;
use super::problem::Problem;
use crate::spares::Spares;

const SPARE_BUFFERS: usize = 4;
/// A buffer that a rare huge batch has stretched beyond this is not kept.
const LARGEST_SPARE: usize = 16 << 20;

/// A batch of which only the header has been read, and the offsets that are wanted from it.
#[derive(Debug)]
pub(super) struct Packed {
    pub(super) topic: Arc<str>,
    pub(super) partition: i32,
    pub(super) raw: RawBatch,
    pub(super) wanted: Range<i64>,
}

impl Packed {
    /// Where a reader goes on after it.
    pub(super) fn next_offset(&self) -> i64 {
        (self.raw.last_offset() + 1).min(self.wanted.end)
    }
}

#[derive(Debug)]
pub(super) struct Unpacker {
    check_crcs: bool,
    limit: usize,
    decompressor: Decompressor,
    spares: Spares,
}

impl Unpacker {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            check_crcs: config.check_crcs,
            limit: config.max_decompressed_bytes,
            decompressor: Decompressor::default(),
            spares: Spares::new(SPARE_BUFFERS, LARGEST_SPARE),
        }
    }

    /// The wanted records, if there are any. Every record is read once here, so that the user's iterator cannot fail.
    pub(super) fn unpack(&mut self, packed: Packed) -> Result<Option<Batch>, Problem> {
        let next_offset = packed.next_offset();
        let Packed { topic, partition, raw, wanted } = packed;
        let (offset, next) = (raw.base_offset(), raw.last_offset() + 1);
        let damaged = |source| match source {
            RecordError::OverLimit { limit, .. } => Problem::OverLimit { offset, next, limit },
            source => Problem::Skippable { source, next },
        };
        let payload = self.payload(&raw).map_err(damaged)?;
        let (mut floor, mut skip, mut len) = (offset, 0, 0);
        for record in raw.records(&payload) {
            let at = record.map_err(damaged)?.offset();
            if !(floor..next).contains(&at) {
                return Err(Problem::Disorder { offset });
            }
            floor = at + 1;
            skip += usize::from(at < wanted.start);
            len += usize::from(wanted.contains(&at));
        }
        Ok((len > 0).then_some(Batch {
            topic,
            partition,
            raw,
            payload,
            skip,
            len,
            next_offset,
            tenure: 0,
            member: None,
        }))
    }

    fn payload(&mut self, raw: &RawBatch) -> Result<Bytes, RecordError> {
        if self.check_crcs {
            raw.verify_crc()?;
        }
        let codec = raw.compression()?;
        if codec == Compression::None {
            return Ok(raw.payload());
        }
        let mut buffer = self.spares.take(|_| true).unwrap_or_default();
        self.decompressor.decompress(codec, &raw.payload(), &mut buffer, self.limit)?;
        Ok(self.spares.lend(buffer))
    }
}

#[cfg(test)]
mod tests {
    use fencepost_protocol::records::{BatchBuilder, Batches, Compressor, Stamp, stamp};

    use super::*;

    fn packed(value: &[u8]) -> Packed {
        let mut builder = BatchBuilder::new(Vec::new());
        builder.append(0, None, Some(value), &[]);
        let mut bytes = Vec::new();
        Compressor::default().compress(Compression::Lz4, &builder.finish(), &mut bytes).unwrap();
        stamp(&mut bytes, Stamp::NONE);
        let raw = Batches::new(bytes.into()).next().unwrap().unwrap();
        Packed { topic: "t".into(), partition: 0, raw, wanted: 0..1 }
    }

    #[test]
    fn a_buffer_is_reused_only_after_its_last_slice_is_gone() {
        let mut unpacker = Unpacker::new(&Config::default());
        let first = unpacker.unpack(packed(b"first")).unwrap().unwrap();
        let kept = first.records().next().unwrap().value_bytes().unwrap();
        drop(first);
        let second = unpacker.unpack(packed(b"other")).unwrap().unwrap();
        assert_eq!((&kept[..], unpacker.spares.count()), (&b"first"[..], 0));
        drop((kept, second));
        assert_eq!(unpacker.spares.count(), 2);
        let _third = unpacker.unpack(packed(b"third")).unwrap();
        assert_eq!(unpacker.spares.count(), 1);
    }
}
