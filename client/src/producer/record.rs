//! What is sent, and where to.

use std::fmt;

use fencepost_protocol::records::Header;

use crate::cluster::Topic;

/// A record to send. It borrows its bytes, which are copied once, straight into a batch.
///
/// ```
/// # use fencepost_client as fencepost;
/// use fencepost::{Header, Record};
///
/// let headers = [Header::new("trace", b"4bf92f")];
/// let payment = Record::new(r#"{"cents":1250}"#).key("account-7").headers(&headers);
/// let tombstone = Record::null().key("account-8");
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Record<'a> {
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) headers: &'a [Header<'a>],
    pub(super) partition: Option<i32>,
    pub(super) timestamp: Option<i64>,
}

impl<'a> Record<'a> {
    /// A record with this value and a null key.
    #[inline]
    pub fn new(value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::from_parts(None, Some(value.as_ref()))
    }

    /// A record with a null value, which deletes its key from a compacted topic.
    #[inline]
    pub fn null() -> Self {
        Self::from_parts(None, None)
    }

    /// A record whose key and value may each be null. Null and empty stay apart.
    #[inline]
    pub fn from_parts(key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Self {
        Self { key, value, headers: &[], partition: None, timestamp: None }
    }

    /// Sets the key, which chooses the partition unless one is given.
    #[inline]
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: Some(key.as_ref()), ..self }
    }

    /// Sets the headers. Their order is kept, and keys may repeat.
    #[inline]
    pub fn headers(self, headers: &'a [Header<'a>]) -> Self {
        Self { headers, ..self }
    }

    /// Sets the partition, in place of the partitioner.
    #[inline]
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch, or -1 for none. Default: the time of the send.
    #[inline]
    pub fn timestamp(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    /// At least the record's size in any batch, and cheaper to find than the exact one.
    #[inline]
    pub(super) fn size_bound(&self) -> usize {
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers = self.headers.iter().map(|header| 10 + header.key_bytes().len() + length(header.value()));
        36 + length(self.key) + length(self.value) + headers.sum::<usize>()
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("key_len", &self.key.map(<[u8]>::len))
            .field("value_len", &self.value.map(<[u8]>::len))
            .field("headers", &self.headers.len())
            .field("partition", &self.partition)
            .field("timestamp", &self.timestamp)
            .finish()
    }
}

/// The topic of a send: a [`&Topic`](Topic), which is the fastest, or a name, which costs a lookup for each call.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a>(pub(super) Target<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Target<'a> {
    Handle(&'a Topic),
    Name(&'a str),
}

impl Destination<'_> {
    pub(super) fn name(&self) -> &str {
        match self.0 {
            Target::Handle(topic) => topic.name(),
            Target::Name(name) => name,
        }
    }
}

impl<'a> From<&'a Topic> for Destination<'a> {
    #[inline]
    fn from(topic: &'a Topic) -> Self {
        Self(Target::Handle(topic))
    }
}

impl<'a> From<&'a str> for Destination<'a> {
    fn from(name: &'a str) -> Self {
        Self(Target::Name(name))
    }
}

impl<'a> From<&'a String> for Destination<'a> {
    fn from(name: &'a String) -> Self {
        Self(Target::Name(name))
    }
}
