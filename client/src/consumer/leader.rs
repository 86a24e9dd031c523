//! Requests about several partitions that one broker leads.

use std::ops::RangeInclusive;
use std::time::Duration;

use fencepost_protocol::Request;

use crate::client::{Client, Internals};
use crate::cluster::{Leader, Topic};
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::network::Links;
use crate::request::{BatchedRequest, FanOut, Partition, left_out};

/// One partition in a request to its leader.
#[derive(Clone, Debug)]
pub(super) struct Target {
    pub(super) topic: Topic,
    pub(super) partition: i32,
    pub(super) leader: Leader,
    /// The offset to fetch, or the timestamp to look up.
    pub(super) at: i64,
    /// The offset from which no record is wanted.
    pub(super) until: i64,
    /// The leader epoch of the record before `at`, or -1.
    pub(super) epoch: i32,
}

impl Target {
    pub(super) fn new(topic: &Topic, partition: i32, leader: Leader, at: i64) -> Self {
        Self { topic: topic.clone(), partition, leader, at, until: i64::MAX, epoch: -1 }
    }

    pub(super) fn key(&self) -> Partition {
        (self.topic.name().to_owned(), self.partition)
    }

    pub(super) fn same_topic(&self, other: &Self) -> bool {
        self.topic.index() == other.topic.index() && self.leader.topic_id == other.leader.topic_id
    }
}

/// One attempt at a batched request for targets that this broker leads. The answers are in their order.
pub(super) async fn ask_leader<R>(client: &Client, node: i32, targets: &[Target], request: &R) -> Vec<Result<R::Answer>>
where
    R: BatchedRequest<Key = Partition>,
{
    let fan_out = FanOut::new(client);
    for target in targets {
        fan_out.assume_leader(target.key(), node, target.leader.epoch);
    }
    let mut answers = fan_out.ask_once(request, targets.iter().map(Target::key).collect()).await;
    targets.iter().map(|target| answers.remove(&target.key()).unwrap_or_else(|| Err(left_out()))).collect()
}

/// One attempt at a request that changes nothing. After a failure the caller looks for the leaders again.
pub(super) async fn attempt<R: Request>(
    client: &Client,
    links: &Links,
    node: i32,
    request: &R,
    versions: RangeInclusive<i16>,
    hold: Duration,
) -> Result<R::Response> {
    let connection = links.to(&client.cluster().broker(node)?).connection().await?;
    let reply = connection.send(request, connection.version::<R>(versions)?, hold).await;
    reply.map_err(|error: Error| match error.kind() {
        ErrorKind::Malformed | ErrorKind::TooLarge => error.classed(ErrorClass::Fatal),
        _ if error.class() == ErrorClass::OutcomeUnknown => error.classed(ErrorClass::Retriable),
        _ => error,
    })
}
