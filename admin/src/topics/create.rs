//! Creating a topic.

use std::collections::BTreeMap;

use fencepost_client::seam::request::{Call, Route, left_out, topic_metadata};
use fencepost_client::seam::{Compose, Internals, millis};
use fencepost_client::{Error, ErrorClass, ErrorKind, Result};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use fencepost_protocol::messages::metadata::MetadataResponseTopic;
use snafu::Snafu;

use super::agreement::agreed_view;
use crate::Admin;

/// A topic for [`Admin::create_topic`]. What is not set follows the brokers' defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    configs: BTreeMap<String, String>,
}

#[derive(Debug, Snafu)]
enum NotCreated {
    #[snafu(display("the {what} must be at least 1"))]
    NotPositive { what: &'static str },
    #[snafu(display("it was created, but is not ready on every broker"))]
    NotReady,
}

impl NewTopic {
    /// A topic with this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), partitions: None, replication_factor: None, configs: BTreeMap::new() }
    }

    /// The number of partitions.
    pub fn partitions(self, count: i32) -> Self {
        Self { partitions: Some(count), ..self }
    }

    /// The number of replicas of each partition.
    pub fn replication_factor(self, count: i16) -> Self {
        Self { replication_factor: Some(count), ..self }
    }

    /// Sets one of the topic's settings, such as `retention.ms`.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.insert(key.into(), value.into());
        self
    }

    fn to_wire(&self) -> Result<CreatableTopic> {
        let counts =
            [("partition count", self.partitions), ("replication factor", self.replication_factor.map(i32::from))];
        if let Some((what, _)) = counts.into_iter().find(|(_, count)| count.is_some_and(|count| count < 1)) {
            return Err(Error::new(ErrorKind::InvalidInput, NotCreated::NotPositive { what }));
        }
        let config =
            |(key, value): (&String, &String)| CreatableTopicConfig::default().name(key).value(Some(value.clone()));
        Ok(CreatableTopic::default()
            .name(&self.name)
            .num_partitions(self.partitions.unwrap_or(-1))
            .replication_factor(self.replication_factor.unwrap_or(-1))
            .configs(self.configs.iter().map(config).collect()))
    }

    fn has_shape_of(&self, view: &MetadataResponseTopic) -> bool {
        let mut replicas = view.partitions.iter().map(|partition| partition.replica_nodes.len());
        self.partitions.is_none_or(|count| count as usize == view.partitions.len())
            && self.replication_factor.is_none_or(|count| replicas.all(|replicas| replicas == count as usize))
    }
}

impl Admin {
    /// Creates a topic, and waits until every live broker knows it and agrees on a leader for each partition.
    ///
    /// A topic that exists already is an error with the code `TOPIC_ALREADY_EXISTS`. If a reply is lost and the retry
    /// finds the topic, it counts as this call's own, provided that it was missing before and has the partitions and
    /// replicas asked for. If it was missing and the first answer finds it, the class is `OutcomeUnknown`: a rival may have
    /// been first, or the broker may have forwarded the request twice.
    ///
    /// After an error of class `OutcomeUnknown`, or a cancellation, the topic may exist.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<()> {
        self.create(&topic).await.map_err(|error| error.during(format!("create topic {:?}", topic.name)))
    }

    async fn create(&self, topic: &NewTopic) -> Result<()> {
        let (client, patience) = (&self.client, self.client.settings().request_timeout);
        let request = CreateTopicsRequest::default().topics(vec![topic.to_wire()?]).timeout_ms(millis(patience));
        // Version 4 is the first that lets the broker choose the counts.
        let mut call = Call::new(client).versions(4..=i16::MAX).holding(patience).changes();
        let before = topic_metadata(&mut Call::new(client), Route::Any, &topic.name).await?;
        let was_missing = before.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;

        let (partitions, found_on_retry) = loop {
            let answer = call.send(Route::Controller, &request).await?.topics.pop();
            let answer = answer.ok_or_else(left_out)?;
            let refusal = Error::refused_with(answer.error, answer.error_message.as_deref());
            match answer.error {
                ErrorCode::NONE => break (answer.num_partitions, None),
                ErrorCode::TOPIC_ALREADY_EXISTS if was_missing && call.maybe_applied() => break (1, Some(refusal)),
                ErrorCode::TOPIC_ALREADY_EXISTS if before.error.is_ok() => return Err(refusal),
                _ => call.retry(Route::Controller, refusal).await?,
            }
        };

        let is_ready = |view: &MetadataResponseTopic| match view.error {
            ErrorCode::NONE => {
                view.partitions.len() >= partitions.max(1) as usize
                    && view.partitions.iter().all(|partition| partition.leader_id >= 0)
            }
            // The right to create a topic does not include the right to look at it.
            code => code == ErrorCode::TOPIC_AUTHORIZATION_FAILED,
        };
        let agreed = agreed_view(client, call.deadline().into(), &topic.name, is_ready).await.map_err(|error| {
            Error::new(error.kind(), NotCreated::NotReady).because(error).classed(ErrorClass::OutcomeUnknown)
        })?;
        found_on_retry.filter(|_| !topic.has_shape_of(&agreed)).map_or(Ok(()), Err)
    }
}
