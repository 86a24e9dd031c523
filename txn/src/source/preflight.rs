//! Finds missing rights on topics, and bad settings.

use std::time::Duration;

use fencepost_client::seam::Compose;
use fencepost_client::seam::request::{Call, authorized_operations, existing_topic};
use fencepost_client::{Client, Error, ErrorKind, Result};
use snafu::Snafu;

use crate::inquiry::{cleanup_policy, lowest_broker_setting};

/// A right on a topic, and its bit among Kafka's authorized operations.
pub(super) type Right = (&'static str, i32);
pub(super) const READ: Right = ("Read", 1 << 3);
pub(super) const WRITE: Right = ("Write", 1 << 4);

#[derive(Debug, Snafu)]
enum Problem {
    #[snafu(display("the {right} ACL on topic {topic:?} is missing"))]
    TopicRight { topic: String, right: &'static str },
    #[snafu(display(
        "topic {topic:?} must have cleanup.policy=compact and nothing else, or retention deletes positions"
    ))]
    NotCompacted { topic: String },
    #[snafu(display("the transaction timeout of {ours:?} is over the brokers' transaction.max.timeout.ms of {limit}"))]
    Timeout { ours: Duration, limit: u64 },
}

pub(super) async fn topic(client: &Client, name: &str, needed: &[Right]) -> Result<()> {
    existing_topic(client, name).await?;
    let granted = authorized_operations(&mut Call::new(client), name).await?;
    match needed.iter().find(|(_, bit)| granted.is_some_and(|granted| granted & bit == 0)) {
        Some((right, _)) => Err(Error::new(ErrorKind::Denied, Problem::TopicRight { topic: name.to_owned(), right })),
        None => Ok(()),
    }
}

pub(super) async fn compacted(client: &Client, topic: &str) -> Result<()> {
    match cleanup_policy(client, topic).await {
        Ok((true, false)) => Ok(()),
        Ok(_) => Err(Error::new(ErrorKind::InvalidInput, Problem::NotCompacted { topic: topic.to_owned() })),
        // Running needs no right to read settings, so its lack is no problem.
        Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => Ok(()),
        Err(error) => Err(error),
    }
}

pub(super) async fn transaction_timeout(client: &Client, ours: Duration) -> Result<()> {
    match lowest_broker_setting(client, "transaction.max.timeout.ms").await {
        Some(limit) if ours > Duration::from_millis(limit) => {
            Err(Error::new(ErrorKind::InvalidInput, Problem::Timeout { ours, limit }))
        }
        _ => Ok(()),
    }
}
