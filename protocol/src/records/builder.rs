//! Writes records into a batch, and the producer's identity into its header.

use std::fmt;

use super::{HEADER_LEN, Header, layout, varint};

const NO_TIMESTAMP: i64 = -1;
const NO_LEADER_EPOCH: i32 = -1;

/// Builds an uncompressed batch in a buffer that the caller supplies, copying each record once.
pub struct BatchBuilder {
    /// Room for the header, then the records.
    buffer: Vec<u8>,
    count: u32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    /// Starts a batch in `buffer`, dropping what it holds.
    pub fn new(mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        buffer.resize(HEADER_LEN, 0);
        Self { buffer, count: 0, base_timestamp: NO_TIMESTAMP, max_timestamp: NO_TIMESTAMP }
    }

    /// Exactly how many bytes [`append`](Self::append) would add if it were called next.
    #[inline]
    pub fn record_len(
        &self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) -> usize {
        let body = self.body_len(timestamp, key, value, headers);
        varint::size(body as i64) + body
    }

    /// Adds a record. The buffer grows only if the record does not fit in its capacity.
    #[inline]
    pub fn append(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) {
        let body = self.body_len(timestamp, key, value, headers);
        let timestamp_delta = self.timestamp_delta(timestamp);
        let out = &mut self.buffer;
        out.reserve(varint::size(body as i64) + body);
        varint::put(out, body as i64);
        // A record's attributes, of which Kafka defines none.
        out.push(0);
        varint::put(out, timestamp_delta);
        varint::put(out, self.count.into());
        varint::put_bytes(out, key);
        varint::put_bytes(out, value);
        varint::put(out, headers.len() as i64);
        for header in headers {
            header.put(out);
        }

        if self.count == 0 {
            self.base_timestamp = timestamp;
            self.max_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.count += 1;
    }

    /// The size of the batch so far, header included.
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    /// The size that the batch can reach without allocating.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// The number of records.
    #[inline]
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether there are no records.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Goes on in `bigger`, dropping what that holds, and returns the old buffer for reuse.
    pub fn move_to(&mut self, mut bigger: Vec<u8>) -> Vec<u8> {
        bigger.clear();
        bigger.extend_from_slice(&self.buffer);
        std::mem::replace(&mut self.buffer, bigger)
    }

    /// Writes the header. The batch has no producer and no valid CRC until [`stamp`] gives it them.
    ///
    /// # Panics
    ///
    /// If the batch has reached 2 GiB, which the format cannot express. [`record_len`](Self::record_len) lets the
    /// caller refuse a record first.
    pub fn finish(mut self) -> Vec<u8> {
        let batch = &mut self.buffer[..];
        let length = layout::length(batch).expect("a batch is smaller than 2 GiB");
        layout::LENGTH.set(batch, length.to_be_bytes());
        layout::LEADER_EPOCH.set(batch, NO_LEADER_EPOCH.to_be_bytes());
        layout::MAGIC.set(batch, layout::CURRENT_MAGIC.to_be_bytes());
        layout::LAST_OFFSET_DELTA.set(batch, self.count.saturating_sub(1).to_be_bytes());
        layout::BASE_TIMESTAMP.set(batch, self.base_timestamp.to_be_bytes());
        layout::MAX_TIMESTAMP.set(batch, self.max_timestamp.to_be_bytes());
        layout::COUNT.set(batch, self.count.to_be_bytes());
        Stamp::NONE.write(batch);
        self.buffer
    }

    #[inline]
    fn timestamp_delta(&self, timestamp: i64) -> i64 {
        if self.count == 0 { 0 } else { timestamp.wrapping_sub(self.base_timestamp) }
    }

    /// The size of a record without the length in front of it.
    #[inline]
    fn body_len(&self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) -> usize {
        1 + varint::size(self.timestamp_delta(timestamp))
            + varint::size(self.count.into())
            + varint::bytes_size(key)
            + varint::bytes_size(value)
            + varint::size(headers.len() as i64)
            + headers.iter().map(Header::size).sum::<usize>()
    }
}

impl fmt::Debug for BatchBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchBuilder").field("count", &self.count).field("len", &self.len()).finish_non_exhaustive()
    }
}

/// The fields of a header that are known only when the batch is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Who writes the batch.
    pub producer_id: i64,
    /// Which holder of the producer id writes it.
    pub producer_epoch: i16,
    /// The sequence number of the first record.
    pub base_sequence: i32,
    /// Whether the batch belongs to a transaction.
    pub transactional: bool,
}

impl Stamp {
    /// For a producer without idempotence.
    pub const NONE: Self = Self { producer_id: -1, producer_epoch: -1, base_sequence: -1, transactional: false };

    fn write(self, batch: &mut [u8]) {
        layout::PRODUCER_ID.set(batch, self.producer_id.to_be_bytes());
        layout::PRODUCER_EPOCH.set(batch, self.producer_epoch.to_be_bytes());
        layout::BASE_SEQUENCE.set(batch, self.base_sequence.to_be_bytes());
        let bit = if self.transactional { layout::TRANSACTIONAL_BIT } else { 0 };
        layout::set_attributes(batch, layout::TRANSACTIONAL_BIT, bit);
    }
}

/// Writes the stamp into one whole batch, compressed or not, and computes its CRC. A later stamp replaces it.
///
/// # Panics
///
/// If `batch` is shorter than [`HEADER_LEN`].
pub fn stamp(batch: &mut [u8], stamp: Stamp) {
    stamp.write(&mut batch[..HEADER_LEN]);
    let crc = layout::checksum(batch);
    layout::CRC.set(batch, crc.to_be_bytes());
}

/// Gives a batch its place in a log, as a broker does. The CRC stays valid.
///
/// # Panics
///
/// If `batch` is shorter than [`HEADER_LEN`].
pub fn set_base_offset(batch: &mut [u8], offset: i64) {
    layout::BASE_OFFSET.set(&mut batch[..HEADER_LEN], offset.to_be_bytes());
}
