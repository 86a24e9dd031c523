//! DescribeProducers: what a partition remembers of its producers.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::describe_producers::{
    DescribeProducersRequest, DescribeProducersResponse, ProducerState, TopicRequest,
};

use super::{Answers, BatchedRequest, Partition, Target, by_topic};
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};

/// One producer's state in one partition, as a broker describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveProducer {
    producer_id: i64,
    producer_epoch: i16,
    last_sequence: i32,
    last_timestamp: i64,
    coordinator_epoch: i32,
    start_offset: i64,
}

/// Asks each partition's leader, or else one replica, for its producers, by producer id. It needs Read on the topic.
///
/// Any replica answers, so an answer does not show that the broker still leads the partition.
#[derive(Clone, Copy, Debug)]
pub struct DescribeProducers {
    /// The broker to ask instead of the leader.
    pub replica: Option<i32>,
}

impl BatchedRequest for DescribeProducers {
    type Key = Partition;
    type Answer = Vec<ActiveProducer>;
    type Request = DescribeProducersRequest;

    fn target(&self, (topic, index): &Partition) -> Target {
        self.replica.map_or_else(|| Target::Leader(topic.clone(), *index), Target::Broker)
    }

    fn request(&self, partitions: &[Partition]) -> Self::Request {
        let topic = |name: &str, indexes| TopicRequest::default().name(name).partition_indexes(indexes);
        DescribeProducersRequest::default().topics(by_topic(partitions, |(_, index)| *index, topic))
    }

    fn answers(&self, _: &[Partition], response: DescribeProducersResponse) -> Answers<Self> {
        let mut answers = Answers::<Self>::new();
        for topic in response.topics {
            for found in topic.partitions {
                let answer = match found.error {
                    ErrorCode::NONE => producers(&found.active_producers),
                    // A broker that was chosen by hand stays the wrong one.
                    code @ (ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
                        if self.replica.is_some() =>
                    {
                        Err(Error::refused_with(code, Some("it has no replica of it")).classed(ErrorClass::Fatal))
                    }
                    code => Err(Error::refused(code)),
                };
                answers.insert((topic.name.clone(), found.partition_index), answer);
            }
        }
        answers
    }
}

fn producers(states: &[ProducerState]) -> Result<Vec<ActiveProducer>> {
    let producer = |state: &ProducerState| {
        let malformed = |error| Error::new(ErrorKind::Malformed, error).during("read an epoch");
        Ok(ActiveProducer {
            producer_id: state.producer_id,
            producer_epoch: i16::try_from(state.producer_epoch).map_err(malformed)?,
            last_sequence: state.last_sequence,
            last_timestamp: state.last_timestamp,
            coordinator_epoch: state.coordinator_epoch,
            start_offset: state.current_txn_start_offset,
        })
    };
    let mut producers = states.iter().map(producer).collect::<Result<Vec<_>>>()?;
    producers.sort_by_key(ActiveProducer::producer_id);
    Ok(producers)
}

impl ActiveProducer {
    /// The producer id.
    pub fn producer_id(&self) -> i64 {
        self.producer_id
    }

    /// The epoch of its last batch or marker here.
    pub fn producer_epoch(&self) -> i16 {
        self.producer_epoch
    }

    /// The sequence of its last record at that epoch, if it has one.
    pub fn last_sequence(&self) -> Option<i32> {
        (self.last_sequence >= 0).then_some(self.last_sequence)
    }

    /// The timestamp of its last batch or marker. A batch's is the producer's own choice, and says nothing about age.
    pub fn last_timestamp(&self) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::from_millis(self.last_timestamp.try_into().ok()?))
    }

    /// The coordinator epoch of its last marker here, if it has had one.
    pub fn coordinator_epoch(&self) -> Option<i32> {
        (self.coordinator_epoch >= 0).then_some(self.coordinator_epoch)
    }

    /// The first offset of its open transaction here, if it has one. That may lie below the log's start.
    pub fn start_offset(&self) -> Option<i64> {
        (self.start_offset >= 0).then_some(self.start_offset)
    }
}
