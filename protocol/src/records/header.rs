//! The headers of a record.

use std::borrow::Cow;
use std::fmt;
use std::iter::FusedIterator;

use super::varint;

/// A key and value attached to a record. A record's headers are a list: they keep their order, and keys may repeat.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Header<'a> {
    key: &'a [u8],
    value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// A header with a value.
    #[inline]
    pub const fn new(key: &'a str, value: &'a [u8]) -> Self {
        Self::from_parts(key.as_bytes(), Some(value))
    }

    /// A header whose value is null, which is not the same as empty.
    #[inline]
    pub const fn null(key: &'a str) -> Self {
        Self::from_parts(key.as_bytes(), None)
    }

    /// A header whose key may not be UTF-8, for copying what another client wrote.
    #[inline]
    pub const fn from_parts(key: &'a [u8], value: Option<&'a [u8]>) -> Self {
        Self { key, value }
    }

    /// The key, with U+FFFD in place of anything that is not UTF-8.
    #[inline]
    pub fn key(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.key)
    }

    /// The key as it is on the wire.
    #[inline]
    pub const fn key_bytes(&self) -> &'a [u8] {
        self.key
    }

    /// The value, or `None` for null.
    #[inline]
    pub const fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        varint::bytes_size(Some(self.key)) + varint::bytes_size(self.value)
    }

    #[inline]
    pub(super) fn put(&self, out: &mut Vec<u8>) {
        varint::put_bytes(out, Some(self.key));
        varint::put_bytes(out, self.value);
    }

    #[inline]
    pub(super) fn take(input: &mut &'a [u8]) -> Option<Self> {
        Some(Self { key: varint::take_bytes(input)??, value: varint::take_bytes(input)? })
    }
}

impl fmt::Debug for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header").field("key", &self.key()).field("value_len", &self.value.map(<[u8]>::len)).finish()
    }
}

/// A record's headers, each read when it is asked for.
#[derive(Clone, Default)]
pub struct Headers<'a> {
    /// Holds exactly `count` headers; the record's reader has checked that.
    pub(super) bytes: &'a [u8],
    pub(super) count: usize,
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        self.count = self.count.checked_sub(1)?;
        Header::take(&mut self.bytes)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Headers<'_> {}

impl FusedIterator for Headers<'_> {}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
