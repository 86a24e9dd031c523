//! Metadata, as one broker has it now. Nothing here creates a topic.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseTopic,
};
use snafu::Snafu;

use super::{Call, Route, left_out, unless_refused};
use crate::client::{Client, Internals};
use crate::cluster::Topic;
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::network::Address;

/// Before version 4 a request cannot forbid the creation of the topics that it names.
const VERSIONS: RangeInclusive<i16> = 4..=i16::MAX;

#[derive(Debug, Snafu)]
#[snafu(display("topic {topic:?} does not exist"))]
struct NoTopic {
    topic: String,
}

/// The live brokers, and these topics or all. Each topic's partitions are in order, and its error is left to read.
pub async fn metadata(call: &mut Call<'_>, route: Route<'_>, topics: Option<&[String]>) -> Result<MetadataResponse> {
    call.versions = VERSIONS;
    let response = call.ask_for(route, &metadata_request(topics), read).await?;
    call.client.cluster().note_peers(&response);
    Ok(response)
}

/// One topic's entry of [`metadata`].
pub async fn topic_metadata(call: &mut Call<'_>, route: Route<'_>, topic: &str) -> Result<MetadataResponseTopic> {
    entry(metadata(call, route, Some(&[topic.to_owned()])).await?, topic)
}

/// As [`Client::topic`], but a missing topic is never created for this handle, now or at a later refresh, even under
/// `auto_create_topics`.
pub async fn existing_topic(client: &Client, name: &str) -> Result<Topic> {
    let topic = client.cluster().track_existing(name)?;
    if topic.check().is_err() {
        client.look_up(&topic).await?;
    }
    Ok(topic)
}

/// The bits of the operations that the principal may perform on a topic, if the broker tells. The topic must exist.
pub async fn authorized_operations(call: &mut Call<'_>, topic: &str) -> Result<Option<i32>> {
    call.versions = 8..=i16::MAX;
    let request = metadata_request(Some(&[topic.to_owned()])).include_topic_authorized_operations(true);
    let found = call.ask_for(Route::Any, &request, |response| existing(entry(read(response)?, topic)?)).await?;
    Ok(Some(found.topic_authorized_operations).filter(|bits| *bits != i32::MIN))
}

/// One attempt at the broker with this address.
pub(super) async fn metadata_at(mut call: Call<'_>, address: &Address, topics: &[String]) -> Result<MetadataResponse> {
    call.versions = VERSIONS;
    let connection = call.connection_to(address.clone()).await?;
    let response = read(call.send_on(&connection, &metadata_request(Some(topics))).await?)?;
    call.client.cluster().note_peers(&response);
    Ok(response)
}

/// The live brokers of a reply, by id.
pub(super) fn live_brokers(response: &MetadataResponse) -> BTreeMap<i32, Address> {
    let brokers = response.brokers.iter();
    brokers.filter_map(|broker| Some((broker.node_id, Address::advertised(&broker.host, broker.port)?))).collect()
}

/// The entry, unless it has an error. That of a topic which does not exist is not retriable.
pub(super) fn existing(topic: MetadataResponseTopic) -> Result<MetadataResponseTopic> {
    if topic.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
        return Err(Error::new(ErrorKind::UnknownTopic, NoTopic { topic: topic.name.unwrap_or_default() }));
    }
    unless_refused(topic.error, topic)
}

/// The request for these topics, or for all.
pub(crate) fn metadata_request(topics: Option<&[String]>) -> MetadataRequest {
    let topic = |name: &String| MetadataRequestTopic::default().name(name.clone());
    let topics = topics.map(|names| names.iter().map(topic).collect());
    MetadataRequest::default().topics(topics).allow_auto_topic_creation(false)
}

fn read(mut response: MetadataResponse) -> Result<MetadataResponse> {
    for topic in &mut response.topics {
        topic.partitions.sort_by_key(|partition| partition.partition_index);
    }
    unless_refused(response.error, response)
}

fn entry(response: MetadataResponse, topic: &str) -> Result<MetadataResponseTopic> {
    response.topics.into_iter().find(|entry| entry.name.as_deref() == Some(topic)).ok_or_else(left_out)
}
