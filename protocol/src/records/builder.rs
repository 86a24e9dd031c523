//! Writes records into a batch, and the producer's identity into its header.

use std::fmt;

use super::{HEADER_LEN, Header, layout, varint};

const NO_TIMESTAMP: i64 = -1;
const NO_LEADER_EPOCH: i32 = -1;

/// Up to eight bytes, the first one lowest, and how many there are.
type Word = (u64, usize);

/// The length of a null key or value.
const NULL: Word = (1, 1);
/// The most that [`BatchBuilder::put_plain`] touches besides the key and the value.
const PLAIN_ROOM: usize = 24;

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
        if !(headers.is_empty() && self.put_plain(timestamp, key, value)) {
            self.put(timestamp, key, value, headers);
        }
        if self.count == 0 {
            self.base_timestamp = timestamp;
            self.max_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.count += 1;
    }

    fn put(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) {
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
    }

    /// Writes what [`put`](Self::put) would for no headers, a word at a time, if every number is short and the buffer
    /// has room for whole words. Tells whether it did.
    #[inline]
    fn put_plain(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> bool {
        let (key_bytes, value_bytes) = (key.unwrap_or_default(), value.unwrap_or_default());
        let (delta, count) = (self.timestamp_delta(timestamp) as u64, u64::from(self.count));
        let most = key_bytes.len() + value_bytes.len() + PLAIN_ROOM;
        let out = &mut self.buffer;
        if delta | count | most as u64 >= varint::SHORT || most > out.capacity() - out.len() {
            return false;
        }
        let length = |bytes: Option<&[u8]>| bytes.map_or(NULL, |bytes| varint::short(bytes.len() as u64));
        let (delta, count, key, value) = (varint::short(delta), varint::short(count), length(key), length(value));
        // The attributes and the number of headers are a zero each.
        let body = 1 + delta.1 + count.1 + key.1 + key_bytes.len() + value.1 + value_bytes.len() + 1;
        put_word(out, join(join(varint::short(body as u64), (0, 1)), delta));
        put_word(out, join(count, key));
        if !key_bytes.is_empty() {
            out.extend_from_slice(key_bytes);
        }
        put_word(out, value);
        out.extend_from_slice(value_bytes);
        out.push(0);
        true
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

#[inline]
fn join(first: Word, second: Word) -> Word {
    (first.0 | second.0 << (8 * first.1), first.1 + second.1)
}

#[inline]
fn put_word(out: &mut Vec<u8>, (bytes, len): Word) {
    let end = out.len() + len;
    out.extend_from_slice(&bytes.to_le_bytes());
    out.truncate(end);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_record_has_the_same_bytes_by_either_way_and_never_grows_the_buffer() {
        let edges = [0, 1, 56, 63, 64, 8191, 8192, (1 << 20) - 25, (1 << 20) - 1, 1 << 20];
        let filler = vec![0xa5; 1 << 20];
        let fields = || edges.iter().map(|len| Some(&filler[..*len as usize])).chain([None]);
        let mut plain = 0;
        for (key, value) in fields().flat_map(|key| fields().map(move |value| (key, value))) {
            for (count, timestamp) in edges.into_iter().zip(edges.map(i64::from).into_iter().rev()).chain([(9, -1)]) {
                let start = |buffer| BatchBuilder { count, base_timestamp: 0, ..BatchBuilder::new(buffer) };
                let mut general = start(Vec::new());
                general.put(timestamp, key, value, &[]);
                for capacity in [0, 7, 18, PLAIN_ROOM].map(|spare| general.len() + spare) {
                    let mut quick = start(Vec::with_capacity(capacity));
                    if quick.put_plain(timestamp, key, value) {
                        assert!(quick.buffer == general.buffer && quick.capacity() == capacity, "{count} {timestamp}");
                        plain += 1;
                    }
                }
            }
        }
        assert!(plain > 500, "{plain}");
    }
}
