//! `produce --resumable`.

use std::os::unix::process::ExitStatusExt;

use fencepost_harness::java::JavaProducer;
use fencepost_harness::{Cluster, Flavor, Proxy, on_every_broker, unique};
use fencepost_protocol::Request;
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_protocol::messages::txn_offset_commit::TxnOffsetCommitRequest;
use serde_json::json;

use crate::program::{Ran, Scratch, command, feed, run};

/// Kills a run at its third `R`, which the broker carries out either before the kill or after it.
async fn kill_at<R: Request>(cluster: &Cluster, arguments: &[&str], answered: bool) {
    let proxy = Proxy::start(cluster).await;
    let kill = async |mut child: tokio::process::Child| {
        child.start_kill().unwrap();
        assert_eq!(child.wait().await.unwrap().signal(), Some(9));
    };
    let (rule, mut load) = (proxy.on::<R>().skip(2), command(&proxy.bootstrap(), arguments));
    if answered {
        let (replies, child) = (rule.hold_reply(), load.spawn().unwrap());
        let _withheld = replies.held().await;
        kill(child).await;
    } else {
        let (requests, child) = (rule.hold_request(), load.spawn().unwrap());
        let request = requests.held().await;
        kill(child).await;
        request.release().await;
    }
}

on_every_broker! {
    [v2, v1, kafka39]
    async fn a_load_killed_twenty_times_lands_each_line_once(cluster) {
        let total = if cluster.flavor() == Flavor::V2 { 1_000_000 } else { 10_000 };
        let (topic, id, every) = (cluster.topic(1).await, unique("import"), (total / 64).to_string());
        let file = Scratch::new((0..total).map(|number| format!("{number}\n")).collect::<String>());
        let load = ["produce", &topic, file.path(), "--transactional-id", &id, "--resumable"];
        let load = [&load[..], &["--commit-every", &every, "--json"]].concat();
        for kill in 0..20 {
            match kill % 3 {
                0 => kill_at::<EndTxnRequest>(cluster, &load, kill % 2 == 0).await,
                1 => kill_at::<TxnOffsetCommitRequest>(cluster, &load, kill % 2 == 0).await,
                _ => kill_at::<ProduceRequest>(cluster, &load, kill % 2 == 0).await,
            }
        }
        let last = run(cluster, &load).await.exits(0).json();
        assert!(last["lines"] == total && (total / 4..total).contains(&last["skipped"].as_u64().unwrap()), "{last}");
        let seen = cluster.committed_values(&topic).await;
        assert_eq!(seen.len() as u64, total);
        assert_eq!(seen.iter().enumerate().find(|(number, line)| number.to_string() != **line), None);
    }
}

struct Load {
    cluster: &'static Cluster,
    topic: String,
    id: String,
}

impl Load {
    async fn new() -> Self {
        let cluster = Cluster::shared(Flavor::V2).await;
        Self { cluster, topic: cluster.topic(1).await, id: unique("import") }
    }

    async fn of(&self, contents: &str, more: &[&str]) -> Ran {
        let file = Scratch::new(contents);
        let load = ["produce", &self.topic, file.path(), "--transactional-id", &self.id, "--resumable", "--json"];
        run(self.cluster, &[&load[..], more].concat()).await
    }

    async fn seen(&self) -> Vec<String> {
        self.cluster.committed_values(&self.topic).await
    }
}

#[fencepost_harness::test]
async fn an_appended_file_goes_on_and_a_changed_one_exits_5() {
    let load = Load::new().await;
    load.of("", &[]).await.exits(0);
    load.of("\u{feff}a\r\nb\n", &[]).await.exits(0);
    assert_eq!(load.of("\u{feff}a\r\nb\n", &[]).await.exits(0).json()["records"], 0);
    for changed in ["\u{feff}a\r\nB\nc\n", "\u{feff}a\r\n", ""] {
        assert!(load.of(changed, &[]).await.exits(5).says("loaded 2 lines").json()["error"].is_string());
    }
    let appended = load.of("\u{feff}a\r\nb\n\nc\n", &[]).await.exits(0).json();
    assert_eq!(appended, json!({ "topic": load.topic, "records": 2, "lines": 4, "skipped": 2 }));
    assert_eq!(load.seen().await, ["a", "b", "", "c"]);
}

#[fencepost_harness::test]
async fn a_last_line_without_a_line_feed_may_get_one_but_may_not_grow() {
    let load = Load::new().await;
    for _ in 0..2 {
        load.of("a\n10", &[]).await.exits(0).says("no line feed");
    }
    for grown in ["a\n100", "a\n100\nb\n"] {
        load.of(grown, &[]).await.exits(5).says("has grown");
    }
    load.of("a\n10\r", &[]).await.exits(0);
    assert_eq!(load.of("a\n10\r\nb", &[]).await.exits(0).json()["lines"], 3);
    assert_eq!(load.of("a\n10\r\nb\nc\n", &[]).await.exits(0).json()["lines"], 4);
    assert_eq!(load.seen().await, ["a", "10", "b", "c"]);
}

#[fencepost_harness::test]
async fn a_bad_line_stops_the_load_until_it_is_mended() {
    let (load, flags) = (Load::new().await, ["--key-separator", ":", "--commit-every", "2"]);
    let stopped = load.of("k:a\nk:b\nk:c\nd\n", &flags).await.exits(2).says("line 4").says("at least 2 lines");
    assert_eq!(stopped.json()["lines"], 2);
    load.cluster.configure_topic(&load.topic, "max.message.bytes", 1000).await;
    load.of(&format!("k:a\nk:b\nk:c\nk:{}\n", "d".repeat(2000)), &flags).await.exits(2).says("lines 3 to 4");
    assert_eq!(load.seen().await, ["a", "b"]);
    load.of("k:a\nk:b\nk:c\nk:d\n", &flags).await.exits(0);
    assert_eq!(load.seen().await, ["a", "b", "c", "d"]);
}

#[fencepost_harness::test]
async fn a_pipe_and_a_consumers_group_are_refused() {
    let load = Load::new().await;
    for file in [&[][..], &["-"], &["/dev/stdin"]] {
        let arguments = ["produce", &load.topic, "--transactional-id", &load.id, "--resumable"];
        feed(load.cluster, &[&arguments[..], file].concat(), "a\n").await.exits(2).says("read again");
    }
    let java = JavaProducer::init(&load.cluster.bootstrap(), &unique("copy")).await;
    java.begin().await;
    java.send_offset(&load.id, &load.topic, 0, 7).await;
    java.commit().await;
    load.of("a\n", &[]).await.exits(5).says("belongs to something else");
    assert!(load.seen().await.is_empty());
}
