//! `fencepost copy`.

use std::ops::Range;

use fencepost_harness::java::{Isolation, NewRecord};
use fencepost_harness::{Cluster, Flavor, Holding, Proxy, eventually, on_every_broker, patiently, unique};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_protocol::messages::txn_offset_commit::TxnOffsetCommitRequest;
use serde_json::json;
use tokio::process::Child;

use crate::program::{command, finish, run, signal};

const RECORDS: i64 = 200_000;
const PARTITIONS: i64 = 6;
const SESSION_MS: u32 = 2000;

/// Three processes, each behind a proxy that can hold it at a chosen step of a transaction.
struct Fleet<'a> {
    cluster: &'a Cluster,
    protocol: &'a str,
    from: String,
    to: String,
    group: String,
    proxies: [Proxy; 3],
    fed: i64,
}

impl Fleet<'_> {
    fn start(&self, index: usize, more: &[&str]) -> Child {
        let (id, protocol) = (format!("{}-{index}", self.group), format!("group.protocol={}", self.protocol));
        let session = format!("session.timeout.ms={SESSION_MS}");
        let copy = ["copy", &self.from, &self.to, "--group", &self.group, "--transactional-id", &id, "--json"];
        let settings = ["-X", &protocol, "-X", &session, "-X", "heartbeat.interval.ms=200"];
        command(&self.proxies[index].bootstrap(), &[&copy[..], &settings, more].concat()).spawn().unwrap()
    }

    async fn feed(&mut self, count: i64) {
        let numbers: Range<i64> = self.fed..self.fed + count;
        let records = numbers.map(|n| NewRecord::new(n.to_string()).partition((n % PARTITIONS) as i32));
        self.cluster.write(&self.from, records).await;
        self.fed += count;
    }

    async fn copied(&self) -> i64 {
        self.cluster.group_offsets(&self.group).await.values().sum()
    }

    async fn caught_up(&self) {
        eventually("the group to catch up", || async { self.copied().await == self.fed }).await;
    }

    /// Feeds input until the process has output in an open transaction, and then holds it at the `next` step.
    async fn catch<T>(&mut self, index: usize, next: impl FnOnce(&Proxy) -> Holding<T>) -> T {
        let writes = self.proxies[index].on::<ProduceRequest>().once().hold_reply();
        self.feed(40_000).await;
        let write = patiently("the process to write", async {
            loop {
                tokio::select! {
                    write = writes.held() => break write,
                    // It has no partitions just now.
                    () = self.caught_up() => self.feed(PARTITIONS).await,
                }
            }
        });
        let write = write.await;
        assert!(self.copied().await < self.fed && self.fed < RECORDS, "the copy is not under way");
        let holding = next(&self.proxies[index]);
        write.release();
        holding.held().await
    }
}

async fn kill(mut child: Child) {
    assert!(child.try_wait().unwrap().is_none(), "{:#?}", finish(child).await);
    child.kill().await.unwrap();
}

async fn assert_copies_once_through_faults(cluster: &Cluster, protocol: &str) {
    let (from, to) = tokio::join!(cluster.topic(PARTITIONS as i32), cluster.topic(PARTITIONS as i32));
    let proxies = [Proxy::start(cluster).await, Proxy::start(cluster).await, Proxy::start(cluster).await];
    let mut fleet = Fleet { cluster, protocol, from, to, group: unique("copying"), proxies, fed: 0 };
    let [first, frozen, third] = [0, 1, 2].map(|index| fleet.start(index, &[]));
    let all_read = || fleet.proxies.iter().all(|proxy| !proxy.seen::<FetchRequest>().is_empty());
    eventually("each process to have partitions", || async { all_read() }).await;

    // Killed with its output stored, and no offsets.
    let held = fleet.catch(0, |proxy| proxy.on::<TxnOffsetCommitRequest>().once().hold_request()).await;
    kill(first).await;
    drop(held);
    let first = fleet.start(0, &[]);

    // Frozen at the same step, until the others have done its work. Its offsets arrive after that.
    let held = fleet.catch(1, |proxy| proxy.on::<TxnOffsetCommitRequest>().once().hold_request()).await;
    signal(&frozen, "STOP").await;
    fleet.feed(PARTITIONS).await;
    fleet.caught_up().await;
    let late = held.release().await;
    assert!(late.topics.iter().flat_map(|topic| &topic.partitions).all(|answer| !answer.error.is_ok()), "{late:?}");
    signal(&frozen, "CONT").await;

    // Killed with its offsets pending.
    let held =
        fleet.catch(2, |proxy| proxy.on::<EndTxnRequest>().when(|end| end.committed).once().hold_request()).await;
    kill(third).await;
    drop(held);
    let third = fleet.start(2, &[]);

    // Killed after a commit of which it never hears. Its successor's end lies in partitions that the dead member owns.
    let held = fleet.catch(0, |proxy| proxy.on::<EndTxnRequest>().when(|end| end.committed).once().hold_reply()).await;
    kill(first).await;
    drop(held);
    fleet.feed(RECORDS - fleet.fed).await;
    assert_eq!(finish(fleet.start(0, &["--until-end"])).await.exits(0).json()["reached_end"], true);
    assert_eq!(fleet.copied().await, RECORDS);

    signal(&frozen, "INT").await;
    assert!(finish(frozen).await.exits(0).json()["aborts"].as_u64().unwrap() >= 1);
    kill(third).await;

    let mut next: Vec<_> = (0..PARTITIONS).collect();
    let records = cluster.committed(&fleet.to).await;
    for record in &records {
        let expected = &mut next[record.partition as usize];
        assert_eq!(record.text(), expected.to_string(), "at {} in partition {}", record.offset, record.partition);
        *expected += PARTITIONS;
    }
    assert_eq!(records.len() as i64, RECORDS);
}

on_every_broker! {
    [v2, kafka39, kafka28]
    async fn three_processes_copy_each_record_once_through_kills_and_a_freeze(cluster) {
        assert_copies_once_through_faults(cluster, "classic").await;
    }
}

#[fencepost_harness::test]
async fn three_processes_copy_each_record_once_under_the_consumer_protocol() {
    // Under this protocol the session timeout is the broker's.
    let builder = Cluster::builder(Flavor::V2).set("group.consumer.min.session.timeout.ms", SESSION_MS);
    let cluster = builder.set("group.consumer.session.timeout.ms", SESSION_MS).start().await;
    assert_copies_once_through_faults(&cluster, "consumer").await;
}

#[fencepost_harness::test]
async fn a_copy_keeps_all_of_a_record_and_a_second_run_adds_nothing() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (from, to, name) = (cluster.topic(3).await, cluster.topic(2).await, unique("copying"));
    let full = NewRecord::new("full").key("k").header("h", "1").null_header("h").timestamp(1234).partition(1);
    cluster.write(&from, [full, NewRecord::new("").partition(0), NewRecord::new("homeless").partition(2)]).await;

    let copy = ["copy", &from, &to, "--group", &name, "--transactional-id", &name, "--until-end", "--json"];
    assert_eq!(run(cluster, &copy).await.exits(0).json()["records"], 3);
    let nothing = json!({ "from": from, "to": to, "records": 0, "commits": 0, "aborts": 0, "reached_end": true });
    assert_eq!(run(cluster, &copy).await.exits(0).json(), nothing);

    let copies = cluster.committed(&to).await;
    assert_eq!(copies.len(), 3);
    for original in cluster.committed(&from).await {
        let copy = copies.iter().find(|copy| copy.value == original.value).unwrap();
        assert_eq!((&copy.key, &copy.headers, copy.timestamp), (&original.key, &original.headers, original.timestamp));
        assert!(copy.partition == original.partition || original.partition == 2);
    }
}

#[fencepost_harness::test]
async fn a_copy_that_cannot_work_fails_and_says_why() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (from, name) = (cluster.topic(1).await, unique("copying"));
    let narrow = cluster.topic_with(1).set("max.message.bytes", 500).create().await;
    cluster.write(&from, ["x".repeat(600).as_str()]).await;
    let copy = async |to| run(cluster, &["copy", &from, to, "--group", &name, "--transactional-id", &name]).await;
    copy(&from).await.exits(2).says("to itself");
    copy(&name).await.exits(1).says("topic create");
    copy(&narrow).await.exits(1).says("MESSAGE_TOO_LARGE");
    assert!(cluster.read(&narrow, Isolation::ReadUncommitted).await.is_empty());
    assert_eq!(cluster.group_offsets(&name).await.values().sum::<i64>(), 0);
}

#[fencepost_harness::test]
async fn a_copy_that_is_interrupted_before_its_end_fails() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (from, to, name) = (cluster.topic(1).await, cluster.topic(1).await, unique("copying"));
    cluster.write(&from, ["a"]).await;
    let proxy = Proxy::start(cluster).await;
    let fetches = proxy.on::<FetchRequest>().swallow_request();
    let copy = ["copy", &from, &to, "--group", &name, "--transactional-id", &name, "--until-end", "--json"];
    let child = command(&proxy.bootstrap(), &copy).spawn().unwrap();
    fetches.hit().await;
    signal(&child, "INT").await;
    assert_eq!(finish(child).await.exits(1).says("before the end").json()["reached_end"], false);
}
