//! Questions about the cluster that the patterns ask before they act. None changes anything.

use std::time::Duration;

use fencepost_client::seam::{Call, Compose, Coordinator, Internals, Route, side_by_side};
use fencepost_client::{Client, Error, Result};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResponse,
};
use fencepost_protocol::messages::list_transactions::ListTransactionsRequest;
use fencepost_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponse,
};
use fencepost_protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic, OffsetFetchResponse};

use crate::coordinator::TxnCoordinator;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// The policies in a topic's `cleanup.policy`: whether it has `compact`, and whether it has `delete`.
pub(crate) async fn cleanup_policy(client: &Client, topic: &str) -> Result<(bool, bool)> {
    let policy = setting(client, Route::Any, (TOPIC, topic), "cleanup.policy").await;
    let policy = policy.map_err(|error| error.during(format!("read the cleanup.policy of topic {topic:?}")))?;
    Ok((policy.contains("compact"), policy.contains("delete")))
}

/// The lowest value of a numeric setting among the brokers, if they all tell.
pub(crate) async fn lowest_broker_setting(client: &Client, key: &str) -> Option<u64> {
    let asking = client.cluster().brokers().into_keys().map(|node| async move {
        setting(client, Route::Broker(node), (BROKER, &node.to_string()), key).await.ok()?.parse::<u64>().ok()
    });
    side_by_side(usize::MAX, asking.collect()).await.into_iter().min()?
}

async fn setting(client: &Client, route: Route<'_>, (kind, name): (i8, &str), key: &str) -> Result<String> {
    let resource = DescribeConfigsResource::default()
        .resource_type(kind)
        .resource_name(name)
        .configuration_keys(vec![key.to_owned()]);
    let request = DescribeConfigsRequest::default().resources(vec![resource]);
    let code =
        |response: &DescribeConfigsResponse| response.results.first().map_or(ErrorCode::NONE, |found| found.error);
    let response = Call::new(client).ask(route, &request, code).await?;
    let mut configs = response.results.into_iter().flat_map(|result| result.configs);
    let value = configs.find(|config| config.name == key).and_then(|config| config.value);
    value.ok_or_else(|| Error::refused(ErrorCode::UNKNOWN_SERVER_ERROR))
}

/// The metadata of a group's committed offset for one partition, if it has an offset there.
///
/// With `stable`, it waits for a transaction that holds an offset for that partition.
pub(crate) async fn offset_metadata(
    client: &Client,
    group: &str,
    (topic, partition): (&str, i32),
    stable: bool,
) -> Result<Option<String>> {
    let wanted = OffsetFetchRequestTopic::default().name(topic).partition_indexes(vec![partition]);
    let request = OffsetFetchRequest::default().group_id(group).topics(vec![wanted]).require_stable(stable);
    let code = |response: &OffsetFetchResponse| match response.topics.iter().flat_map(|topic| &topic.partitions).next()
    {
        _ if !response.error.is_ok() => response.error,
        // A reply that leaves the partition out does not say that it has no offset.
        found => found.map_or(ErrorCode::UNKNOWN_SERVER_ERROR, |found| found.error),
    };
    let coordinator = Coordinator::of_group(group);
    // Version 7 is the first that can ask for stable offsets, and the last that names one group.
    let response = Call::new(client).versions(7..=7).ask(Route::Coordinator(&coordinator), &request, code).await;
    let response = response.map_err(|error| error.during(format!("fetch the offsets of group {group:?}")))?;
    let found = response.topics.into_iter().flat_map(|topic| topic.partitions).next();
    Ok(found.filter(|found| found.committed_offset >= 0).map(|found| found.metadata.unwrap_or_default()))
}

/// The transactional ids that have a transaction open, on all brokers.
pub(crate) async fn open_transactions(client: &Client) -> Result<Vec<String>> {
    client.refresh().await?;
    let request = &ListTransactionsRequest::default().state_filters(vec!["Ongoing".to_owned()]);
    let asking = client.cluster().brokers().into_keys().map(|node| async move {
        Call::new(client).ask(Route::Broker(node), request, |response| response.error).await
    });
    let mut ids = Vec::new();
    for response in side_by_side(usize::MAX, asking.collect()).await {
        let response = response.map_err(|error| error.during("list the open transactions"))?;
        ids.extend(response.transaction_states.into_iter().map(|state| state.transactional_id));
    }
    Ok(ids)
}

/// A coordinator checks the right first, and then refuses a timeout of zero before it touches the id.
pub(crate) async fn may_use_id(client: &Client, id: &str) -> Result<()> {
    let line = TxnCoordinator::new(client, id)?;
    match line.take_id(Duration::ZERO, crate::Protocol::V1, line.deadline()).await {
        Err(error) if error.code() != Some(ErrorCode::INVALID_TRANSACTION_TIMEOUT) => {
            Err(error.during(format!("use the transactional id {id:?}")))
        }
        _ => Ok(()),
    }
}

/// A coordinator checks the right first, and then refuses an offset for a partition that cannot exist.
pub(crate) async fn may_use_group(client: &Client, group: &str, topic: &str) -> Result<()> {
    let nowhere = OffsetCommitRequestPartition::default().partition_index(i32::MAX);
    let topics = vec![OffsetCommitRequestTopic::default().name(topic).partitions(vec![nowhere])];
    let request = OffsetCommitRequest::default().group_id(group).topics(topics);
    let denial = |response: &OffsetCommitResponse| {
        let mut codes = response.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.error);
        codes.find(|code| *code == ErrorCode::GROUP_AUTHORIZATION_FAILED).unwrap_or(ErrorCode::NONE)
    };
    let coordinator = Coordinator::of_group(group);
    let asked = Call::new(client).versions(0..=9).ask(Route::Coordinator(&coordinator), &request, denial).await;
    asked.map(drop).map_err(|error| error.during(format!("use the group {group:?}")))
}
