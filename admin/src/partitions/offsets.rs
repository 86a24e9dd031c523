//! Looking offsets up, and moving the start of a log.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use fencepost_client::seam::request::{
    Answers, BatchedRequest, FanOut, ListOffsets, Partition, Target, by_topic, named, unless_refused,
};
use fencepost_client::seam::{Compose, Internals, millis};
use fencepost_client::{Error, ErrorKind, Isolation};
use fencepost_protocol::messages::delete_records::{
    DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsResponse, DeleteRecordsTopic,
};
use snafu::Snafu;

use super::distinct_partitions;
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

struct DeleteRecords {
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
            let answers = FanOut::new(&self.client).ask(&query.request(), partitions.clone()).await;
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
            let deletion = DeleteRecords { below, timeout_ms: millis(self.client.settings().request_timeout / 2) };
            let mut answers = FanOut::new(&self.client).ask(&deletion, deletion.below.keys().cloned().collect()).await;
            answers.extend(negative.into_keys().map(|key| (key, Err(Error::new(ErrorKind::InvalidInput, Negative)))));
            Results::ordered(partitions, answers, |partition| format!("delete records of {}", named(partition)))
        }
    }
}

impl OffsetQuery {
    fn request(self) -> ListOffsets {
        match self {
            Self::LogStart => ListOffsets::log_start(),
            Self::LastStable => ListOffsets::last_stable(),
            Self::HighWatermark => ListOffsets::high_watermark(),
            Self::Time(time) => {
                let timestamp = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
                ListOffsets::at(timestamp.try_into().unwrap_or(i64::MAX), Isolation::ReadUncommitted)
            }
        }
    }
}

impl BatchedRequest for DeleteRecords {
    type Key = Partition;
    type Answer = i64;
    type Request = DeleteRecordsRequest;

    const CHANGES: bool = true;

    fn target(&self, (topic, index): &Partition) -> Target {
        Target::Leader(topic.clone(), *index)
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
