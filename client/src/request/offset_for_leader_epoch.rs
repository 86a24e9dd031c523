//! OffsetForLeaderEpoch: where a leader epoch ends in the leader's log. Records beyond that were truncated.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fencepost_protocol::messages::offset_for_leader_epoch::{
    OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, OffsetForLeaderPartition, OffsetForLeaderTopic,
};

use super::{Answers, BatchedRequest, Partition, Target, by_topic, unless_refused};

/// Asks each partition's leader where an epoch ends. The answer is `None` from a leader that cannot tell.
#[derive(Clone, Debug)]
pub struct OffsetForLeaderEpoch {
    /// The leader epoch to ask about, for every partition that is asked.
    pub epochs: BTreeMap<Partition, i32>,
}

/// The end of a leader epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochEnd {
    /// The log's latest epoch that is not after the one asked for.
    pub epoch: i32,
    /// The offset after that epoch's last record.
    pub offset: i64,
}

impl BatchedRequest for OffsetForLeaderEpoch {
    type Key = Partition;
    type Answer = Option<EpochEnd>;
    type Request = OffsetForLeaderEpochRequest;

    fn target(&self, (topic, index): &Partition) -> Target {
        Target::Leader(topic.clone(), *index)
    }

    /// Before version 3 only brokers may ask.
    fn versions(&self) -> RangeInclusive<i16> {
        3..=i16::MAX
    }

    fn request(&self, partitions: &[Partition]) -> Self::Request {
        let partition = |key: &Partition| {
            let epoch = self.epochs.get(key).copied().unwrap_or(-1);
            OffsetForLeaderPartition::default().partition(key.1).leader_epoch(epoch)
        };
        let topics =
            by_topic(partitions, partition, |name, all| OffsetForLeaderTopic::default().topic(name).partitions(all));
        OffsetForLeaderEpochRequest::default().replica_id(-1).topics(topics)
    }

    fn set_leader_epochs(&self, request: &mut Self::Request, epoch_of: &dyn Fn(&str, i32) -> i32) {
        for topic in &mut request.topics {
            for partition in &mut topic.partitions {
                partition.current_leader_epoch = epoch_of(&topic.topic, partition.partition);
            }
        }
    }

    fn answers(&self, _: &[Partition], response: OffsetForLeaderEpochResponse) -> Answers<Self> {
        let mut answers = Answers::<Self>::new();
        for topic in response.topics {
            for found in topic.partitions {
                let end =
                    (found.end_offset >= 0).then_some(EpochEnd { epoch: found.leader_epoch, offset: found.end_offset });
                answers.insert((topic.topic.clone(), found.partition), unless_refused(found.error, end));
            }
        }
        answers
    }
}
