//! One record that was read, borrowed or owned.

use std::fmt;

use bytes::Bytes;
use fencepost_protocol::records::{Header, Headers, RecordView};

/// One record, borrowed from its [`Batch`](super::Batch).
#[derive(Clone, Copy)]
pub struct ConsumedRecord<'a> {
    pub(super) view: RecordView<'a>,
    /// What the view borrows from.
    pub(super) payload: &'a Bytes,
}

impl<'a> ConsumedRecord<'a> {
    /// The record's place in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.view.offset()
    }

    /// Milliseconds since 1970: the producer's time, or the broker's if the topic asks for that.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        self.view.timestamp()
    }

    /// The key, or `None` for null.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.view.key()
    }

    /// The value, or `None` for null.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.view.value()
    }

    /// The headers, in the order that they were written. Keys may repeat.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        self.view.headers()
    }

    /// The key without a copy. It keeps the batch's whole buffer in memory.
    #[inline]
    pub fn key_bytes(&self) -> Option<Bytes> {
        self.key().map(|key| self.payload.slice_ref(key))
    }

    /// The value without a copy. It keeps the batch's whole buffer in memory.
    #[inline]
    pub fn value_bytes(&self) -> Option<Bytes> {
        self.value().map(|value| self.payload.slice_ref(value))
    }

    /// A copy that shares nothing with the batch.
    pub fn to_owned(self) -> OwnedRecord {
        let copy = Bytes::copy_from_slice;
        OwnedRecord {
            offset: self.offset(),
            timestamp: self.timestamp(),
            key: self.key().map(copy),
            value: self.value().map(copy),
            headers: self.headers().map(|header| (copy(header.key_bytes()), header.value().map(copy))).collect(),
        }
    }
}

impl fmt::Debug for ConsumedRecord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.fmt(f)
    }
}

/// One record that owns its bytes, from [`ConsumedRecord::to_owned`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedRecord {
    offset: i64,
    timestamp: i64,
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Vec<(Bytes, Option<Bytes>)>,
}

impl OwnedRecord {
    /// The record's place in its partition.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Milliseconds since 1970.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// The key, or `None` for null.
    pub fn key(&self) -> Option<&Bytes> {
        self.key.as_ref()
    }

    /// The value, or `None` for null.
    pub fn value(&self) -> Option<&Bytes> {
        self.value.as_ref()
    }

    /// The headers, in the order that they were written.
    pub fn headers(&self) -> impl ExactSizeIterator<Item = Header<'_>> + Clone {
        self.headers.iter().map(|(key, value)| Header::from_parts(key, value.as_deref()))
    }
}
