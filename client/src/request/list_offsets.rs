//! ListOffsets: where partitions begin and end, and which offset has a timestamp.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::list_offsets::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsResponse, ListOffsetsTopic,
};

use super::{Answers, BatchedRequest, Partition, Target, by_topic};
use crate::consumer::Isolation;
use crate::error::{Compose, Error};

/// The timestamp that asks for a partition's log start offset.
pub const EARLIEST: i64 = -2;
/// The timestamp that asks for a partition's last stable offset or high watermark, by the isolation level.
pub const LATEST: i64 = -1;

/// The replica ids of a consumer, and of a tool that is shown the log beyond the high watermark.
const CONSUMER: i32 = -1;
const DEBUGGER: i32 = -2;

/// Asks each partition's leader for an offset. The answer is `None` only for a time that no record has reached.
#[derive(Clone, Debug)]
pub struct ListOffsets {
    isolation: Isolation,
    replica_id: i32,
    /// The timestamp of the partitions that have none of their own.
    timestamp: i64,
    timestamps: BTreeMap<Partition, i64>,
}

impl ListOffsets {
    /// The first offset that has not been deleted.
    pub fn log_start() -> Self {
        Self::at(EARLIEST, Isolation::ReadUncommitted)
    }

    /// Where a reader of committed records stops.
    pub fn last_stable() -> Self {
        Self::at(LATEST, Isolation::ReadCommitted)
    }

    /// The offset after the last record that is replicated.
    pub fn high_watermark() -> Self {
        Self::at(LATEST, Isolation::ReadUncommitted)
    }

    /// The offset after the leader's last record, replicated or not.
    pub fn log_end() -> Self {
        Self { replica_id: DEBUGGER, ..Self::high_watermark() }
    }

    /// The first offset whose timestamp is at or after this one, which may also be [`EARLIEST`] or [`LATEST`].
    pub fn at(timestamp: i64, isolation: Isolation) -> Self {
        Self { isolation, replica_id: CONSUMER, timestamp, timestamps: BTreeMap::new() }
    }

    /// As [`at`](Self::at), with a timestamp for each partition.
    pub fn each(timestamps: BTreeMap<Partition, i64>, isolation: Isolation) -> Self {
        Self { isolation, replica_id: CONSUMER, timestamp: LATEST, timestamps }
    }

    fn timestamp(&self, partition: &Partition) -> i64 {
        self.timestamps.get(partition).copied().unwrap_or(self.timestamp)
    }
}

impl BatchedRequest for ListOffsets {
    type Key = Partition;
    type Answer = Option<i64>;
    type Request = ListOffsetsRequest;

    fn target(&self, (topic, index): &Partition) -> Target {
        Target::Leader(topic.clone(), *index)
    }

    /// Version 1 has no isolation level. Version 10 adds only a timeout for remote storage, and without one the broker
    /// uses its own.
    fn versions(&self) -> RangeInclusive<i16> {
        2..=9
    }

    fn request(&self, partitions: &[Partition]) -> Self::Request {
        let partition =
            |key: &Partition| ListOffsetsPartition::default().partition_index(key.1).timestamp(self.timestamp(key));
        let topics =
            by_topic(partitions, partition, |name, all| ListOffsetsTopic::default().name(name).partitions(all));
        ListOffsetsRequest::default().replica_id(self.replica_id).isolation_level(self.isolation.level()).topics(topics)
    }

    fn set_leader_epochs(&self, request: &mut Self::Request, epoch_of: &dyn Fn(&str, i32) -> i32) {
        for topic in &mut request.topics {
            for partition in &mut topic.partitions {
                partition.current_leader_epoch = epoch_of(&topic.name, partition.partition_index);
            }
        }
    }

    fn answers(&self, _: &[Partition], response: ListOffsetsResponse) -> Answers<Self> {
        let mut answers = Answers::<Self>::new();
        for topic in response.topics {
            for found in topic.partitions {
                let partition = (topic.name.clone(), found.partition_index);
                let answer = match found.error {
                    ErrorCode::NONE if found.offset >= 0 => Ok(Some(found.offset)),
                    ErrorCode::NONE if self.timestamp(&partition) >= 0 => Ok(None),
                    // Every log has a start and an end, so a broker that names none does not know them yet.
                    ErrorCode::NONE => Err(Error::refused(ErrorCode::OFFSET_NOT_AVAILABLE)),
                    code => Err(Error::refused(code)),
                };
                answers.insert(partition, answer);
            }
        }
        answers
    }
}
