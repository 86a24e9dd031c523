//! Looking offsets up, and moving the start of a log.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{SystemTime, UNIX_EPOCH};

use fencepost_client::seam::{Compose, EARLIEST, Internals, LATEST, millis};
use fencepost_client::{Error, ErrorClass, ErrorKind};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::delete_records::{
    DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsResponse, DeleteRecordsTopic,
};
use fencepost_protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsResponse, ListOffsetsTopic,
};
use snafu::Snafu;

use super::{Partition, by_topic, distinct_partitions, named};
use crate::errand::{Answers, Errand, Place, Question, unless_refused};
use crate::{Admin, Results};

/// Which offset [`Admin::list_offsets`] looks up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetQuery {
    /// The first offset that has not been deleted.
    LogStart,
    /// Where a reader of committed records stops.
    LastStable,
    /// The offset after the last record that is replicated.
    HighWatermark,
    /// The first record whose timestamp is at or after this time.
    Time(SystemTime),
}

struct Deletion {
    below: BTreeMap<Partition, i64>,
    timeout_ms: i32,
}

#[derive(Debug, Snafu)]
#[snafu(display("an offset is not negative"))]
struct Negative;

impl Admin {
    /// One offset of each partition. It is `None` only for a [time](OffsetQuery::Time) that no record has reached.
    pub fn list_offsets<I, T>(
        &self,
        partitions: I,
        query: OffsetQuery,
    ) -> impl Future<Output = Results<(String, i32), Option<i64>>> + Send + use<'_, I, T>
    where
        I: IntoIterator<Item = (T, i32)>,
        T: AsRef<str>,
    {
        let partitions = distinct_partitions(partitions);
        async move {
            let answers = Errand::new(&self.client).ask(&query, partitions.clone()).await;
            Results::ordered(partitions, answers, |partition| format!("list the offsets of {}", named(partition)))
        }
    }

    /// Deletes for good the records below an offset, for each topic, partition and offset, and gives the new log start.
    ///
    /// Of several offsets for one partition the lowest counts. After an error of class `OutcomeUnknown` the records
    /// may be gone or not, and repeating is safe.
    pub fn delete_records<I, T>(
        &self,
        below: I,
    ) -> impl Future<Output = Results<(String, i32), i64>> + Send + use<'_, I, T>
    where
        I: IntoIterator<Item = (T, i32, i64)>,
        T: AsRef<str>,
    {
        let wanted: Vec<_> =
            below.into_iter().map(|(topic, index, at)| ((topic.as_ref().to_owned(), index), at)).collect();
        let partitions = distinct_partitions(wanted.iter().map(|((topic, index), _)| (topic, *index)));
        let mut below = BTreeMap::new();
        for (partition, offset) in wanted {
            below.entry(partition).and_modify(|lowest: &mut i64| *lowest = offset.min(*lowest)).or_insert(offset);
        }
        async move {
            // To a broker, -1 means everything.
            let (negative, below): (BTreeMap<_, _>, _) = below.into_iter().partition(|(_, offset)| *offset < 0);
            let deletion = Deletion { below, timeout_ms: millis(self.client.settings().request_timeout / 2) };
            let mut answers = Errand::new(&self.client).ask(&deletion, deletion.below.keys().cloned().collect()).await;
            for error in answers.values_mut().filter_map(|answer| answer.as_mut().err()) {
                if error.class() == ErrorClass::Retriable {
                    *error = error.clone().classed(ErrorClass::OutcomeUnknown);
                }
            }
            answers.extend(negative.into_keys().map(|key| (key, Err(Error::new(ErrorKind::InvalidInput, Negative)))));
            Results::ordered(partitions, answers, |partition| format!("delete records of {}", named(partition)))
        }
    }
}

impl Question for OffsetQuery {
    type Key = Partition;
    type Answer = Option<i64>;
    type Request = ListOffsetsRequest;

    fn place(&self, (topic, index): &Partition) -> Place {
        Place::Leader(topic.clone(), *index)
    }

    /// Version 1 has no isolation level, and version 10 wants a timeout for remote storage.
    fn versions(&self) -> RangeInclusive<i16> {
        2..=9
    }

    fn request(&self, partitions: &[Partition]) -> Self::Request {
        let timestamp = match self {
            Self::LogStart => EARLIEST,
            Self::LastStable | Self::HighWatermark => LATEST,
            Self::Time(time) => {
                time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX)
            }
        };
        let partition =
            |(_, index): &Partition| ListOffsetsPartition::default().partition_index(*index).timestamp(timestamp);
        let topics =
            by_topic(partitions, partition, |name, all| ListOffsetsTopic::default().name(name).partitions(all));
        ListOffsetsRequest::default().replica_id(-1).isolation_level(i8::from(*self == Self::LastStable)).topics(topics)
    }

    fn answers(&self, _: &[Partition], response: ListOffsetsResponse) -> Answers<Self> {
        let mut answers = Answers::<Self>::new();
        for topic in response.topics {
            for found in topic.partitions {
                let answer = unless_refused(found.error, found.offset).and_then(|offset| match self {
                    _ if offset >= 0 => Ok(Some(offset)),
                    Self::Time(_) => Ok(None),
                    _ => Err(Error::refused(ErrorCode::OFFSET_NOT_AVAILABLE)),
                });
                answers.insert((topic.name.clone(), found.partition_index), answer);
            }
        }
        answers
    }
}

impl Question for Deletion {
    type Key = Partition;
    type Answer = i64;
    type Request = DeleteRecordsRequest;

    fn place(&self, (topic, index): &Partition) -> Place {
        Place::Leader(topic.clone(), *index)
    }

    fn request(&self, partitions: &[Partition]) -> Self::Request {
        let partition =
            |key: &Partition| DeleteRecordsPartition::default().partition_index(key.1).offset(self.below[key]);
        let topics =
            by_topic(partitions, partition, |name, all| DeleteRecordsTopic::default().name(name).partitions(all));
        DeleteRecordsRequest::default().topics(topics).timeout_ms(self.timeout_ms)
    }

    fn answers(&self, _: &[Partition], response: DeleteRecordsResponse) -> Answers<Self> {
        let mut answers = Answers::<Self>::new();
        for topic in response.topics {
            for found in topic.partitions {
                let answer = unless_refused(found.error, found.low_watermark);
                answers.insert((topic.name.clone(), found.partition_index), answer);
            }
        }
        answers
    }
}
