//! Reads the records of one batch as borrowed views.

use std::fmt;
use std::iter::FusedIterator;

use super::{Header, Headers, RawBatch, RecordError, varint};

/// The records in a batch's uncompressed payload.
///
/// It gives as many as the header counts, and an error if the payload holds fewer or more. It ends after its first
/// error. A clone is cheap, so a reader can check the whole batch before it hands out any record.
#[derive(Clone)]
pub struct Records<'a> {
    rest: &'a [u8],
    remaining: u32,
    base_offset: i64,
    base_timestamp: i64,
    /// All ones, or zero when the broker's time stands for every record.
    timestamp_delta_mask: i64,
}

impl<'a> Records<'a> {
    #[inline]
    pub(super) fn new(batch: &RawBatch, payload: &'a [u8]) -> Self {
        let (base_timestamp, timestamp_delta_mask) =
            if batch.is_log_append_time() { (batch.max_timestamp(), 0) } else { (batch.base_timestamp(), !0) };
        Self {
            rest: payload,
            remaining: batch.count().unsigned_abs(),
            base_offset: batch.base_offset(),
            base_timestamp,
            timestamp_delta_mask,
        }
    }

    /// Reads the next record, and moves past it only if all of it is sound.
    #[inline]
    fn take(&mut self) -> Option<RecordView<'a>> {
        let mut rest = self.rest;
        let (_attributes, mut body) = varint::take_bytes(&mut rest)??.split_first()?;
        let timestamp = self.base_timestamp.wrapping_add(varint::take(&mut body)? & self.timestamp_delta_mask);
        let offset = self.base_offset.wrapping_add(varint::take(&mut body)?);
        let key = varint::take_bytes(&mut body)?;
        let value = varint::take_bytes(&mut body)?;
        let header_count = usize::try_from(varint::take(&mut body)?).ok()?;
        let headers = body;
        for _ in 0..header_count {
            Header::take(&mut body)?;
        }
        if !body.is_empty() {
            return None;
        }
        self.rest = rest;
        self.remaining -= 1;
        Some(RecordView { offset, timestamp, key, value, headers, header_count })
    }

    #[cold]
    fn fail(&mut self) -> RecordError {
        let reason = match (self.remaining, self.rest) {
            (0, _) => "bytes are left over after the records that its header counts",
            (_, []) => "it holds fewer records than its header counts",
            _ => "a record's fields do not match its length",
        };
        (self.remaining, self.rest) = (0, &[]);
        RecordError::malformed(self.base_offset, reason)
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<RecordView<'a>, RecordError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining == 0 {
            return (!self.rest.is_empty()).then(|| Err(self.fail()));
        }
        Some(self.take().ok_or_else(|| self.fail()))
    }
}

impl FusedIterator for Records<'_> {}

impl fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records")
            .field("base_offset", &self.base_offset)
            .field("remaining", &self.remaining)
            .finish_non_exhaustive()
    }
}

/// One record, borrowed from its batch's payload.
#[derive(Clone, Copy)]
pub struct RecordView<'a> {
    offset: i64,
    timestamp: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a [u8],
    header_count: usize,
}

impl<'a> RecordView<'a> {
    /// The record's place in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Milliseconds since 1970: the producer's time, or the broker's if the topic asks for that.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// The key, or `None` for null.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    /// The value, or `None` for null.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// The headers, in the order that they were written.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        Headers { bytes: self.headers, count: self.header_count }
    }
}

impl fmt::Debug for RecordView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordView")
            .field("offset", &self.offset)
            .field("timestamp", &self.timestamp)
            .field("key_len", &self.key.map(<[u8]>::len))
            .field("value_len", &self.value.map(<[u8]>::len))
            .field("headers", &self.headers())
            .finish()
    }
}
