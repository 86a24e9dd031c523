//! Asks a leader where epochs end in its log. A reader who is beyond that has read records that are gone.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_protocol::messages::offset_for_leader_epoch::{
    OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
};

use super::leader::{Target, attempt};
use super::problem::Problem;
use crate::client::{Client, Internals};
use crate::error::{Compose, Error, ErrorKind, Result};

/// The log's latest epoch that is not after the one asked for, and the offset after its last record.
#[derive(Clone, Copy, Debug)]
pub(super) struct EpochEnd {
    pub(super) epoch: i32,
    pub(super) offset: i64,
}

/// One attempt for targets that one broker leads, in their order. `None` is a leader that cannot tell.
pub(super) async fn look_up(client: &Client, node: i32, targets: &[Target]) -> Vec<Result<Option<EpochEnd>>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for target in targets {
        let partition = OffsetForLeaderPartition::default()
            .partition(target.partition)
            .current_leader_epoch(target.leader.epoch)
            .leader_epoch(target.epoch);
        topics.entry(target.topic.name()).or_default().push(partition);
    }
    let topics = topics.into_iter().map(|(name, all)| OffsetForLeaderTopic::default().topic(name).partitions(all));
    let request = OffsetForLeaderEpochRequest::default().replica_id(-1).topics(topics.collect());
    // Before version 3 only brokers may ask.
    let response = match attempt(client, client.control_links(0), node, &request, 3..=i16::MAX, Duration::ZERO).await {
        Ok(response) => response,
        Err(error) if error.kind() == ErrorKind::Unsupported => return vec![Ok(None); targets.len()],
        Err(error) => return vec![Err(error); targets.len()],
    };
    let answers: BTreeMap<_, _> = response
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|answer| ((topic.topic.as_str(), answer.partition), answer)))
        .collect();
    let end = |target: &Target| match answers.get(&(target.topic.name(), target.partition)) {
        None => Err(Problem::LeftOut.into()),
        Some(answer) if !answer.error.is_ok() => Err(Error::refused(answer.error)),
        Some(answer) => {
            Ok((answer.end_offset >= 0).then_some(EpochEnd { epoch: answer.leader_epoch, offset: answer.end_offset }))
        }
    };
    targets.iter().map(end).collect()
}
