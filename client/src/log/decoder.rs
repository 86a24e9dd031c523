//! From a stored batch to its records.

use fencepost_protocol::records::{Compression, Decompressor, HEADER_LEN, RawBatch, RecordError, RecordView, Records};

use crate::error::{Compose, Error, ErrorKind, Result};

/// No fencepost producer makes a batch that is larger than this before compression.
const LARGEST_BATCH: usize = 1 << 29;

/// Decompresses batches, one at a time, into a buffer that it reuses.
#[derive(Debug)]
pub struct RecordDecoder {
    decompressor: Decompressor,
    buffer: Vec<u8>,
    limit: usize,
}

impl Default for RecordDecoder {
    fn default() -> Self {
        Self::with_limit(LARGEST_BATCH)
    }
}

impl RecordDecoder {
    /// A decoder that refuses a batch which expands to more than `limit` bytes.
    pub fn with_limit(limit: usize) -> Self {
        Self { decompressor: Decompressor::default(), buffer: Vec::new(), limit }
    }

    /// The batch's records, in order. Damage is an error of kind `Malformed`.
    pub fn records<'a>(&'a mut self, batch: &'a RawBatch) -> Result<impl Iterator<Item = Result<RecordView<'a>>>> {
        let records = self.raw_records(batch).map_err(damaged)?;
        Ok(records.map(|record| record.map_err(damaged)))
    }

    /// As [`records`](Self::records), with the codec's own errors.
    pub(crate) fn raw_records<'a>(&'a mut self, batch: &'a RawBatch) -> Result<Records<'a>, RecordError> {
        let stored = &batch.as_bytes()[HEADER_LEN..];
        let codec = batch.compression()?;
        if codec == Compression::None {
            return Ok(batch.records(stored));
        }
        self.decompressor.decompress(codec, stored, &mut self.buffer, self.limit)?;
        Ok(batch.records(&self.buffer))
    }
}

/// The error for a batch that cannot be read.
pub fn damaged(cause: RecordError) -> Error {
    Error::new(ErrorKind::Malformed, cause)
}
