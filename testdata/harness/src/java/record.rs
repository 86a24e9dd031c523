//! Records on their way to and from the Java client.

use bytes::Bytes;

use super::Fields;

/// A record as Java's consumer sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JavaRecord {
    /// The partition that holds it.
    pub partition: i32,
    /// Its offset there.
    pub offset: i64,
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// The key, where null and empty differ.
    pub key: Option<Bytes>,
    /// The value, where null and empty differ.
    pub value: Option<Bytes>,
    /// The headers in their order.
    pub headers: Vec<(String, Option<Bytes>)>,
}

impl JavaRecord {
    /// The value as text. Panics if it is null or not UTF-8.
    pub fn text(&self) -> String {
        let text = self.value.as_deref().and_then(|value| str::from_utf8(value).ok());
        text.unwrap_or_else(|| panic!("the value is not text: {self:?}")).to_owned()
    }

    pub(super) fn decode(fields: &mut Fields) -> Self {
        Self {
            partition: fields.parse(),
            offset: fields.parse(),
            timestamp: fields.parse(),
            key: fields.bytes(),
            value: fields.bytes(),
            headers: (0..fields.parse::<usize>()).map(|_| (fields.parse(), fields.bytes())).collect(),
        }
    }
}

/// A record for Java's producer. The default has a null key and a null value; a string converts to a value alone.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NewRecord {
    partition: Option<i32>,
    timestamp: Option<i64>,
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Vec<(String, Option<Bytes>)>,
}

impl NewRecord {
    /// A record with this value and a null key.
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        Self { value: Some(copy(value)), ..Self::default() }
    }

    /// Sets the key.
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(copy(key)), ..self }
    }

    /// Chooses the partition, in place of Java's partitioner.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch.
    pub fn timestamp(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    /// Appends a header.
    pub fn header(mut self, key: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((key.to_owned(), Some(copy(value))));
        self
    }

    /// Appends a header whose value is null.
    pub fn null_header(mut self, key: &str) -> Self {
        self.headers.push((key.to_owned(), None));
        self
    }

    /// Appends the topic and the records to a command.
    pub(super) fn encode_all(command: Fields, topic: &str, records: impl IntoIterator<Item: Into<Self>>) -> Fields {
        records.into_iter().fold(command.with(topic), |command, record| record.into().encode(command))
    }

    fn encode(self, command: Fields) -> Fields {
        let command = command.with_optional(self.partition).with_optional(self.timestamp);
        let command = command.with_bytes(self.key).with_bytes(self.value).with(self.headers.len());
        self.headers.into_iter().fold(command, |command, (key, value)| command.with(key).with_bytes(value))
    }
}

impl<T: AsRef<str>> From<T> for NewRecord {
    fn from(value: T) -> Self {
        Self::new(value.as_ref())
    }
}

/// Where Java's producer put a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written {
    /// The partition.
    pub partition: i32,
    /// The offset there.
    pub offset: i64,
}

impl Written {
    pub(super) fn decode_all(answer: Fields) -> Vec<Self> {
        answer.items(|fields| Self { partition: fields.parse(), offset: fields.parse() }).collect()
    }
}

fn copy(bytes: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_ref())
}
