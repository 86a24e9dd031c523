//! Setting scenes, and seeing how they ended.

use std::ops::Range;
use std::pin::Pin;
use std::time::Duration;

use fencepost_client::{Client, Error, ErrorKind, Record, Result};
use fencepost_harness::{Cluster, Proxy, eventually, unique};
use fencepost_protocol::Request;
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::list_transactions::ListTransactionsRequest;
use fencepost_txn::{CheckpointSink, PositionStore, SinkState, Token, TransactionalProducer, resume};

/// Longer than the harness waits for anything, so that no timeout tidies up behind a test.
pub(crate) const NO_TIMEOUT: Duration = Duration::from_secs(600);
pub(crate) const NONE: [u64; 0] = [];

pub(crate) async fn connect(bootstrap: String) -> Client {
    Client::builder(bootstrap).timeout(Duration::from_secs(60)).connect().await.unwrap()
}

pub(crate) async fn compacted_topic(cluster: &Cluster) -> String {
    cluster.topic_with(1).set("cleanup.policy", "compact").create().await
}

/// A new store of each kind.
pub(crate) async fn stores(cluster: &Cluster, anchor: &str) -> [PositionStore; 2] {
    [PositionStore::topic(compacted_topic(cluster).await), PositionStore::group(anchor)]
}

/// Prepares the numbers, each in a batch of its own and dealt over the partitions.
pub(crate) async fn prepare(client: &Client, topic: &str, numbers: Range<u64>) -> Token {
    let partitions = client.topic(topic).await.unwrap().partition_count() as u64;
    let builder = TransactionalProducer::builder(client, unique("billing")).transaction_timeout(NO_TIMEOUT);
    let txn = builder.init().await.unwrap().begin().await.unwrap();
    for number in numbers {
        let text = number.to_string();
        txn.enqueue(topic, Record::new(&text).key(&text).partition((number % partitions) as i32)).await.unwrap();
        txn.flush().await.unwrap();
    }
    txn.prepare().await.unwrap().token().clone()
}

/// Aborts, and waits for the coordinator too. Until then it has an EndTxn repeated, which a trap would miscount.
pub(crate) async fn abort(client: &Client, token: &Token) {
    let transaction = resume(client, token);
    transaction.abort().await.unwrap();
    transaction.wait_for_markers().await.unwrap();
}

pub(crate) async fn aborted(client: &Client, topic: &str, numbers: Range<u64>) -> Token {
    let token = prepare(client, topic, numbers).await;
    abort(client, &token).await;
    token
}

/// The transactional id of a token's copies, and the group of its receipt.
pub(crate) fn salvage_name(token: &Token) -> String {
    format!("{}-salvage-{}-{}", token.transactional_id(), token.producer_id(), token.producer_epoch())
}

/// Sends the numbers, and takes the checkpoint.
pub(crate) async fn checkpoint(sink: &mut CheckpointSink, topic: &str, numbers: Range<u64>, number: u64) -> SinkState {
    for number in numbers {
        let text = number.to_string();
        sink.send(topic, Record::new(&text).key(&text)).await.unwrap();
    }
    sink.snapshot(number).await.unwrap()
}

/// The committed numbers, by partition and offset.
pub(crate) async fn numbers(cluster: &Cluster, topic: &str) -> Vec<u64> {
    cluster.committed_values(topic).await.iter().map(|text| text.parse().unwrap()).collect()
}

pub(crate) async fn sorted_numbers(cluster: &Cluster, topic: &str) -> Vec<u64> {
    let mut numbers = numbers(cluster, topic).await;
    numbers.sort();
    numbers
}

pub(crate) fn all(numbers: Range<u64>) -> Vec<u64> {
    numbers.collect()
}

pub(crate) async fn open_ids(client: &Client, prefix: &str) -> Vec<String> {
    let listed = client.call(&ListTransactionsRequest::default().state_filters(vec!["Ongoing".to_owned()])).await;
    let ids = listed.unwrap().transaction_states.into_iter().map(|state| state.transactional_id);
    let mut ids: Vec<_> = ids.filter(|id| id.starts_with(prefix)).collect();
    ids.sort();
    ids
}

pub(crate) async fn wait_until_none_is_open(client: &Client, prefix: &str) {
    eventually("the transactions to end", || async { open_ids(client, prefix).await.is_empty() }).await;
}

#[track_caller]
pub(crate) fn fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "expected {kind:?} with {words:?}: {error:?}");
    error
}

/// A request or reply that arrives when the test awaits this, which may be long after its sender has died.
pub(crate) struct Late(Pin<Box<dyn Future<Output = ()>>>);

impl IntoFuture for Late {
    type Output = ();
    type IntoFuture = Pin<Box<dyn Future<Output = ()>>>;

    fn into_future(self) -> Self::IntoFuture {
        self.0
    }
}

/// Waits until a process has come to a point from which it cannot go on.
pub(crate) type Trap = Pin<Box<dyn Future<Output = Late>>>;

/// Stops a process at an `R` that the broker has not seen, after letting `skip` pass.
pub(crate) fn before<R: Request + 'static>(proxy: &Proxy, skip: usize) -> Trap {
    let holding = proxy.on::<R>().skip(skip).hold_request();
    Box::pin(async move {
        let held = holding.held().await;
        holding.remove();
        Late(Box::pin(async move { drop(held.release().await) }))
    })
}

/// Stops a process at an `R` that the broker has carried out, after letting `skip` pass.
pub(crate) fn after<R: Request + 'static>(proxy: &Proxy, skip: usize) -> Trap {
    let holding = proxy.on::<R>().skip(skip).hold_reply();
    Box::pin(async move {
        let held = holding.held().await;
        holding.remove();
        Late(Box::pin(async move { held.release() }))
    })
}

pub(crate) fn commits(proxy: &Proxy) -> Vec<String> {
    let ends = proxy.seen::<EndTxnRequest>().into_iter().map(|(_, request)| request);
    let mut ids: Vec<_> = ends.filter(|request| request.committed).map(|request| request.transactional_id).collect();
    ids.dedup();
    ids
}
