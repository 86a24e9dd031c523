//! Questions about the cluster that the patterns ask before they act. None changes anything.

use fencepost_client::seam::request::{
    Call, ConfigResource, Coordinator, Deadline, FanOut, ListTransactions, OffsetFetch, Retries, Route,
    TransactionState, committed_offsets, describe_configs, left_out, list_transactions,
};
use fencepost_client::seam::{Compose, Internals, side_by_side};
use fencepost_client::{Client, Result};

/// The policies in a topic's `cleanup.policy`: whether it has `compact`, and whether it has `delete`.
pub(crate) async fn cleanup_policy(client: &Client, topic: &str) -> Result<(bool, bool)> {
    let policy = setting(client, Route::Any, ConfigResource::Topic(topic), "cleanup.policy").await;
    let policy = policy.map_err(|error| error.during(format!("read the cleanup.policy of topic {topic:?}")))?;
    Ok((policy.contains("compact"), policy.contains("delete")))
}

/// The lowest value of a numeric setting among the brokers, if they all tell.
pub(crate) async fn lowest_broker_setting(client: &Client, key: &str) -> Option<u64> {
    let asking = client.cluster().brokers().into_keys().map(|node| async move {
        setting(client, Route::Broker(node), ConfigResource::Broker(node), key).await.ok()?.parse::<u64>().ok()
    });
    side_by_side(usize::MAX, asking.collect()).await.into_iter().min()?
}

async fn setting(client: &Client, route: Route<'_>, resource: ConfigResource<'_>, key: &str) -> Result<String> {
    let mut entries = describe_configs(&mut Call::new(client), route, resource, Some(&[key])).await?;
    entries.remove(key).and_then(|entry| entry.value).ok_or_else(left_out)
}

/// The metadata of a group's committed offset for one partition, if it has an offset there.
///
/// It waits for a transaction that holds an offset for that partition.
pub(crate) async fn offset_metadata(
    client: &Client,
    group: &str,
    (topic, partition): (&str, i32),
) -> Result<Option<String>> {
    let fetch = OffsetFetch { partitions: Some(&[(topic.to_owned(), partition)]), stable: true };
    let offsets = committed_offsets(&mut Call::new(client), &Coordinator::of_group(group), &fetch).await?;
    Ok(offsets.get(topic, partition).map(|offset| offset.metadata().unwrap_or_default().to_owned()))
}

/// Every transactional id with this prefix that has a transaction open.
///
/// An id without a coordinator, or at a deposed one, is in no listing. So a listing with a gap is repeated, and is an
/// error at the client's timeout.
pub(crate) async fn open_transactions(client: &Client, prefix: &str) -> Result<Vec<String>> {
    let states = vec![TransactionState::Ongoing];
    let filter = ListTransactions { states, prefix: prefix.to_owned(), ..ListTransactions::default() };
    let deadline = Deadline::of(client);
    let mut retries = Retries::new(client, deadline);
    loop {
        match list_transactions(&FanOut::hurried(client).until(deadline), &filter).await.all() {
            Ok(listed) => return Ok(listed.iter().map(|found| found.transactional_id().to_owned()).collect()),
            Err(gap) => retries.pause(gap).await.map_err(|error| error.during("list the open transactions"))?,
        }
    }
}
