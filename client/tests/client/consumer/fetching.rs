//! What the consumer asks for in the background, and how much.

use std::time::Duration;

use bytes::Bytes;
use fencepost_client::{Client, Consumer, ErrorKind};
use fencepost_harness::{eventually, patiently};
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::{ApiKey, Uuid};
use tokio::runtime::{Builder, Handle};

use super::scripted::{Scripted, TOPIC, plain};
use super::{all_batches, all_values, builder, connect, next_batch, next_error, next_values};

/// Batches of one record, each a little over 1,000 bytes.
fn backlog(batches: i64) -> Vec<Bytes> {
    (0..batches).map(|offset| plain(offset, &[&"x".repeat(1000)])).collect()
}

#[tokio::test]
async fn prefetch_runs_ahead_of_a_slow_reader_but_within_its_budget() {
    const BUDGET: i64 = 20;
    let log = backlog(150);
    let budget = BUDGET as usize * log[0].len();
    let stub = Scripted::start(1, vec![log]).await;
    let client = connect(stub.bootstrap()).await;
    let mut consumer = Consumer::builder(&client).prefetch_bytes(budget).assign([TOPIC]).await.unwrap();
    stub.wait_for::<FetchRequest>(2).await;
    for read in 0..150 {
        // Round trips to the same broker, in which an unbounded fetcher would get further ahead.
        client.watermarks(TOPIC, 0).await.unwrap();
        let (_, last) = stub.seen::<FetchRequest>().pop().unwrap();
        let queued = (last.topics[0].partitions[0].fetch_offset - read).max(0) as usize * budget / BUDGET as usize;
        assert!(queued + last.max_bytes as usize <= budget, "{queued} bytes are queued after {read} records");
        assert_eq!(next_batch(&mut consumer).await.next_offset(), read + 1);
    }
}

#[tokio::test]
async fn the_budget_counts_the_whole_reply_that_a_small_batch_keeps_in_memory() {
    let mut logs = vec![Vec::new(); 200];
    logs[0] = (0..30).map(|offset| plain(offset, &["small"])).collect();
    let stub = Scripted::start(1, logs).await;
    let client = connect(stub.bootstrap()).await;
    let builder = Consumer::builder(&client).prefetch_bytes(10_000).partition_fetch_bytes(1);
    let mut consumer = builder.assign([TOPIC]).await.unwrap();
    for read in 0..30 {
        stub.wait_for::<FetchRequest>(read + 1).await;
        client.watermarks(TOPIC, 0).await.unwrap();
        assert_eq!(stub.seen::<FetchRequest>().len(), read + 1);
        next_batch(&mut consumer).await;
    }
}

#[tokio::test]
async fn partitions_take_turns_when_one_could_fill_every_fetch() {
    let stub = Scripted::start(1, vec![backlog(4); 3]).await;
    let builder = builder(stub.bootstrap()).await.until_end(true).fetch_max_bytes(1500);
    let batches = all_batches(&mut builder.assign([TOPIC]).await.unwrap()).await;
    assert_eq!(batches.iter().map(|batch| batch.partition()).collect::<Vec<_>>(), [0, 1, 2].repeat(4));
}

#[tokio::test]
async fn idle_brokers_do_not_take_the_budget_of_a_busy_one() {
    let stub = Scripted::start(3, vec![Vec::new(), Vec::new(), backlog(30)]).await;
    let builder = builder(stub.bootstrap()).await.prefetch_bytes(10_000).fetch_max_wait(Duration::from_secs(600));
    let mut consumer = builder.assign([TOPIC]).await.unwrap();
    for offset in 0..30 {
        assert_eq!(next_batch(&mut consumer).await.next_offset(), offset + 1);
    }
    assert!(stub.asked().iter().filter(|(partition, _)| *partition < 2).count() <= 2);
}

#[tokio::test]
async fn an_idle_consumer_paces_polls_that_the_broker_does_not_hold() {
    let stub = Scripted::start(1, vec![Vec::new()]).await;
    let builder = builder(stub.bootstrap()).await.fetch_max_wait(Duration::ZERO);
    let started = std::time::Instant::now();
    let mut consumer = builder.assign([TOPIC]).await.unwrap();
    let polls = stub.wait_for::<FetchRequest>(20).await.len() as u32;
    assert!(started.elapsed() >= Duration::from_millis(10) * (polls - 1));
    stub.append(0, plain(0, &["late"]));
    assert_eq!(next_values(&mut consumer).await, ["late"]);
}

#[tokio::test]
async fn topics_are_named_where_the_cluster_gives_no_ids() {
    let stub = Scripted::start(1, vec![vec![plain(0, &["a"])]]).await;
    for (has_ids, version) in [(true, 18), (false, 12)] {
        if !has_ids {
            stub.edit_metadata(|metadata| metadata.topics[0].topic_id = Uuid::ZERO);
        }
        let mut consumer = builder(stub.bootstrap()).await.until_end(true).assign([TOPIC]).await.unwrap();
        assert_eq!(all_values(&mut consumer).await, ["a"]);
        assert_eq!(stub.seen::<FetchRequest>().pop().unwrap().0, version);
    }
}

#[tokio::test]
async fn dropping_the_consumer_in_a_long_poll_ends_its_tasks_and_connections() {
    let stub = Scripted::start(1, vec![Vec::new()]).await;
    let builder = builder(stub.bootstrap()).await.fetch_max_wait(Duration::from_secs(600));
    let consumer = builder.assign([TOPIC]).await.unwrap();
    stub.wait_for::<FetchRequest>(1).await;
    drop(consumer);
    eventually("the tasks to end", || async { Handle::current().metrics().num_alive_tasks() == 0 }).await;
    eventually("the connections to close", || async { stub.open_connections() == 0 }).await;
    assert_eq!(stub.seen_keys().iter().filter(|key| **key == ApiKey::FETCH).count(), 1);
}

#[tokio::test]
async fn recv_fails_when_the_clients_runtime_stops() {
    let stub = Scripted::start(1, vec![Vec::new()]).await;
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let client = Client::builder(stub.bootstrap()).runtime(runtime.handle().clone()).connect().await.unwrap();
    let mut consumer = patiently("the consumer", Consumer::builder(&client).assign([TOPIC])).await.unwrap();
    let (error, ()) = tokio::join!(next_error(&mut consumer), async { runtime.shutdown_background() });
    assert_eq!(error.kind(), ErrorKind::Closed, "{error}");
}
