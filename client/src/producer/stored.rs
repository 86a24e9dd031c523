//! A record that owns its bytes, for a driver that must hold one back.

use fencepost_protocol::records::Header;

use super::record::{Destination, Record};

/// A copy of a [`Record`] and of its topic's name.
pub struct StoredRecord {
    topic: String,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    partition: Option<i32>,
    timestamp: Option<i64>,
    size: usize,
}

impl StoredRecord {
    /// Copies them.
    pub fn new(topic: Destination<'_>, record: Record<'_>) -> Self {
        let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
        Self {
            topic: topic.name().to_owned(),
            key: own(record.key),
            value: own(record.value),
            headers: record.headers.iter().map(|header| (header.key_bytes().to_vec(), own(header.value()))).collect(),
            partition: record.partition,
            timestamp: record.timestamp,
            size: size_of::<Self>() + topic.name().len() + record.size_bound() + 48 * record.headers.len(),
        }
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The headers, for [`record`](Self::record).
    pub fn headers(&self) -> Vec<Header<'_>> {
        self.headers.iter().map(|(key, value)| Header::from_parts(key, value.as_deref())).collect()
    }

    /// The record to send.
    pub fn record<'a>(&'a self, headers: &'a [Header<'a>]) -> Record<'a> {
        let (key, value) = (self.key.as_deref(), self.value.as_deref());
        Record { key, value, headers, partition: self.partition, timestamp: self.timestamp }
    }
}

impl std::fmt::Debug for StoredRecord {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StoredRecord").field("topic", &self.topic).field("size", &self.size).finish_non_exhaustive()
    }
}
