//! Telling the caller where a lost marker holds readers back.

use fencepost_client::seam::Compose;
use fencepost_client::{Error, ErrorClass, ErrorKind};
use snafu::Snafu;

use super::{OFFSETS_TOPIC, OpenRecords, Place};

/// A partition in which a transaction that has ended is still open, or cannot be seen to have its marker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldPartition {
    topic: String,
    partition: i32,
    start_offset: Option<i64>,
}

#[derive(Debug, Snafu)]
pub(super) enum Obstacle {
    #[snafu(display(
        "{place} still holds an ended transaction of this id open, since Kafka has lost its marker, and nothing proves \
         whether it was committed; `fencepost stuck` prints the repair"
    ))]
    Unproven { place: String },
    #[snafu(display(
        "{place} still holds an ended transaction of this id open, since Kafka has lost its {marker} marker, and this \
         client cannot write that safely; `fencepost stuck` prints the repair"
    ))]
    Unwritable { place: String, marker: &'static str },
    #[snafu(display(
        "a transaction stays open in {place}, and it may be an earlier one of this id whose marker Kafka has lost; \
         `fencepost stuck` tells, and so would the Read ACL on that topic"
    ))]
    Suspected { place: String },
    #[snafu(display("the marker of this id's last transaction in {place} has not been seen"))]
    Unseen { place: String },
}

impl HeldPartition {
    pub(super) fn new(place: &Place, open: Option<&OpenRecords>) -> Self {
        let (topic, partition) = match (open, place) {
            (Some(open), _) => open.partition.clone(),
            (None, Place::Partition(partition)) => partition.clone(),
            (None, Place::Group(_)) => (OFFSETS_TOPIC.to_owned(), -1),
        };
        Self { topic, partition, start_offset: open.map(|open| open.start_offset) }
    }

    /// The topic's name. It is `__consumer_offsets` for a group's offsets.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number, or -1 for a partition of `__consumer_offsets` that ACLs hide.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The offset at which the open records start, if a broker has shown it.
    pub fn start_offset(&self) -> Option<i64> {
        self.start_offset
    }
}

impl Place {
    /// The words for it in an error.
    pub(super) fn name(&self) -> String {
        match self {
            Self::Partition(partition) => fencepost_client::seam::request::named(partition),
            Self::Group(group) => format!("the partition of {OFFSETS_TOPIC} that has group {group:?}"),
        }
    }
}

impl From<Obstacle> for Error {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Unseen { .. } => Error::new(ErrorKind::Timeout, obstacle),
            // The open transaction may be another writer's after all, and then it will end.
            Obstacle::Suspected { .. } => Error::new(ErrorKind::Refused, obstacle).classed(ErrorClass::Retriable),
            Obstacle::Unproven { .. } | Obstacle::Unwritable { .. } => Error::new(ErrorKind::Refused, obstacle),
        }
    }
}
