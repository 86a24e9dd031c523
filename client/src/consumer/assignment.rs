//! What a consumer reads, and from where.

use crate::cluster::Topic;
use crate::request::{EARLIEST, LATEST};

/// Where reading starts in a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest record that the partition still holds.
    #[default]
    Beginning,
    /// After the last readable record: at the last stable offset or, for a reader of uncommitted records, at the high
    /// watermark.
    End,
    /// At this offset.
    Offset(i64),
    /// At the first record whose timestamp is at least this, in milliseconds since the Unix epoch, or else at the end.
    Time(i64),
}

impl Start {
    /// What ListOffsets is asked, for a start that is not an offset.
    pub(super) fn timestamp(self) -> i64 {
        match self {
            Self::Beginning => EARLIEST,
            Self::End | Self::Offset(_) => LATEST,
            Self::Time(timestamp) => timestamp,
        }
    }
}

/// A topic or one of its partitions, for [`ConsumerBuilder::assign`](super::ConsumerBuilder::assign).
///
/// A name or a [`Topic`] converts into a whole topic, and a name and a number into one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Assignment {
    pub(super) topic: String,
    pub(super) partition: Option<i32>,
    pub(super) start: Option<Start>,
    pub(super) until: Option<i64>,
}

impl Assignment {
    /// All the partitions that the topic has when it is assigned.
    pub fn topic(name: impl Into<String>) -> Self {
        Self { topic: name.into(), partition: None, start: None, until: None }
    }

    /// One partition.
    pub fn partition(topic: impl Into<String>, partition: i32) -> Self {
        Self { partition: Some(partition), ..Self::topic(topic) }
    }

    /// Starts here, whatever the group has committed.
    pub fn start(mut self, start: Start) -> Self {
        self.start = Some(start);
        self
    }

    /// Stops before this offset, and waits for it if the partition is still shorter.
    pub fn until(mut self, offset: i64) -> Self {
        self.until = Some(offset);
        self
    }
}

impl From<&str> for Assignment {
    fn from(topic: &str) -> Self {
        Self::topic(topic)
    }
}

impl From<&String> for Assignment {
    fn from(topic: &String) -> Self {
        Self::topic(topic)
    }
}

impl From<(&str, i32)> for Assignment {
    fn from((topic, partition): (&str, i32)) -> Self {
        Self::partition(topic, partition)
    }
}

impl From<&Topic> for Assignment {
    fn from(topic: &Topic) -> Self {
        Self::topic(topic.name())
    }
}
