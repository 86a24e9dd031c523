//! Splits a partition's bytes into batches, and reads their headers.

use std::fmt;
use std::iter::FusedIterator;

use bytes::Bytes;

use super::{Compression, HEADER_LEN, Marker, RecordError, Records, layout};

/// The whole batches in one partition's part of a fetch response. Only headers are read, and no CRC is checked.
///
/// A broker cuts its answer off at a byte limit, so a partial batch at the end is no error: the iterator just ends.
/// It also ends after its first error.
#[derive(Clone)]
pub struct Batches {
    rest: Bytes,
    failed: bool,
}

impl Batches {
    /// Reads from the start of `bytes`.
    pub fn new(bytes: Bytes) -> Self {
        Self { rest: bytes, failed: false }
    }

    /// The number of bytes not yet returned. At the end, and with no error, it is the size of the partial batch.
    pub fn leftover(&self) -> usize {
        self.rest.len()
    }

    fn split(&mut self) -> Result<Option<RawBatch>, RecordError> {
        if self.rest.len() < layout::MAGIC.end() {
            return Ok(None);
        }
        let offset = i64::from_be_bytes(layout::BASE_OFFSET.get(&self.rest));
        let size = usize::try_from(i32::from_be_bytes(layout::LENGTH.get(&self.rest)))
            .map_err(|_| RecordError::malformed(offset, "its length is negative"))?
            + layout::LENGTH.end();
        if size > self.rest.len() {
            return Ok(None);
        }
        let magic = i8::from_be_bytes(layout::MAGIC.get(&self.rest));
        if size >= layout::MAGIC.end() && magic != layout::CURRENT_MAGIC {
            return Err(RecordError::UnsupportedMagic { offset, magic });
        }
        if size < HEADER_LEN {
            return Err(RecordError::malformed(offset, "it is shorter than a header"));
        }
        // A reader goes on from the last offset plus one, which has to exist and to lie ahead.
        let delta = i32::from_be_bytes(layout::LAST_OFFSET_DELTA.get(&self.rest));
        if delta < 0 || offset.checked_add(i64::from(delta) + 1).is_none() {
            return Err(RecordError::malformed(offset, "its last offset is out of range"));
        }
        if i32::from_be_bytes(layout::COUNT.get(&self.rest)) < 0 {
            return Err(RecordError::malformed(offset, "its record count is negative"));
        }
        Ok(Some(RawBatch { bytes: self.rest.split_to(size) }))
    }
}

impl Iterator for Batches {
    type Item = Result<RawBatch, RecordError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        self.split().inspect_err(|_| self.failed = true).transpose()
    }
}

impl FusedIterator for Batches {}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").field("leftover", &self.leftover()).field("failed", &self.failed).finish()
    }
}

/// One whole batch as it lies in the log. It shares the allocation of the bytes that it came from.
#[derive(Clone, PartialEq, Eq)]
pub struct RawBatch {
    /// At least a header long.
    bytes: Bytes,
}

// The embedded broker hands these to users, so the methods that lead on to the codec are hidden.
impl RawBatch {
    /// The first offset that the batch spans. Compaction may have removed that record.
    #[inline]
    pub fn base_offset(&self) -> i64 {
        i64::from_be_bytes(layout::BASE_OFFSET.get(&self.bytes))
    }

    /// The last offset that the batch spans. It is never below the base offset, and always below `i64::MAX`.
    #[inline]
    pub fn last_offset(&self) -> i64 {
        self.base_offset() + i64::from(i32::from_be_bytes(layout::LAST_OFFSET_DELTA.get(&self.bytes)))
    }

    /// The number of records that the header claims, which is never negative. Compaction can leave none.
    #[inline]
    pub fn count(&self) -> i32 {
        i32::from_be_bytes(layout::COUNT.get(&self.bytes))
    }

    /// The epoch of the leader that appended the batch, or -1.
    #[inline]
    pub fn leader_epoch(&self) -> i32 {
        i32::from_be_bytes(layout::LEADER_EPOCH.get(&self.bytes))
    }

    /// The producer id, or -1.
    #[inline]
    pub fn producer_id(&self) -> i64 {
        i64::from_be_bytes(layout::PRODUCER_ID.get(&self.bytes))
    }

    /// The producer epoch, or -1.
    #[inline]
    pub fn producer_epoch(&self) -> i16 {
        i16::from_be_bytes(layout::PRODUCER_EPOCH.get(&self.bytes))
    }

    /// The sequence number at the base offset, or -1.
    #[inline]
    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(layout::BASE_SEQUENCE.get(&self.bytes))
    }

    /// The time that the records' timestamps are counted from. After compaction it need not be any record's.
    #[inline]
    pub fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(layout::BASE_TIMESTAMP.get(&self.bytes))
    }

    /// The latest timestamp in the batch.
    #[inline]
    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(layout::MAX_TIMESTAMP.get(&self.bytes))
    }

    /// Whether the broker's time replaces the producer's for all the records.
    #[inline]
    pub fn is_log_append_time(&self) -> bool {
        layout::attributes(&self.bytes) & layout::LOG_APPEND_TIME_BIT != 0
    }

    /// Whether the batch belongs to a transaction.
    #[inline]
    pub fn is_transactional(&self) -> bool {
        layout::attributes(&self.bytes) & layout::TRANSACTIONAL_BIT != 0
    }

    /// Whether the batch holds a broker's own record, such as a marker, and not users' records.
    #[inline]
    pub fn is_control(&self) -> bool {
        layout::attributes(&self.bytes) & layout::CONTROL_BIT != 0
    }

    /// The codec of the payload, whether or not this build has it.
    #[doc(hidden)]
    pub fn compression(&self) -> Result<Compression, RecordError> {
        Compression::from_id(layout::attributes(&self.bytes) & layout::CODEC_BITS)
            .ok_or_else(|| RecordError::malformed(self.base_offset(), "its compression codec is unknown"))
    }

    /// Checks everything but the base offset and the leader epoch against the checksum.
    #[doc(hidden)]
    pub fn verify_crc(&self) -> Result<(), RecordError> {
        let stored = u32::from_be_bytes(layout::CRC.get(&self.bytes));
        let computed = layout::checksum(&self.bytes);
        if stored != computed {
            return Err(RecordError::BadCrc { offset: self.base_offset(), stored, computed });
        }
        Ok(())
    }

    /// The bytes after the header, still compressed if the batch is.
    #[inline]
    pub fn payload(&self) -> Bytes {
        self.bytes.slice(HEADER_LEN..)
    }

    /// The whole batch, header included.
    #[inline]
    pub fn as_bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The end of a transaction that this batch records. It is `None` for users' records, for other kinds of control
    /// record, and for a marker that compaction has emptied. A control batch must pass its CRC to be believed.
    #[doc(hidden)]
    pub fn marker(&self) -> Result<Option<Marker>, RecordError> {
        Marker::read(self)
    }

    /// Reads the records from this batch's [`payload`](Self::payload), which the caller has decompressed if need be.
    #[inline]
    #[doc(hidden)]
    pub fn records<'a>(&self, payload: &'a [u8]) -> Records<'a> {
        Records::new(self, payload)
    }
}

impl fmt::Debug for RawBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawBatch")
            .field("offsets", &(self.base_offset()..=self.last_offset()))
            .field("count", &self.count())
            .field("producer_id", &self.producer_id())
            .field("producer_epoch", &self.producer_epoch())
            .field("base_sequence", &self.base_sequence())
            .field("transactional", &self.is_transactional())
            .field("control", &self.is_control())
            .field("len", &self.bytes.len())
            .finish_non_exhaustive()
    }
}
