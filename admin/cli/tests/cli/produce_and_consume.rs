//! `produce` and `consume`.

use std::process::Stdio;

use fencepost_harness::java::{Isolation, NewRecord};
use fencepost_harness::{Cluster, Flavor, eventually, on_every_broker, patiently, unique};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::program::{Scratch, command, feed, finish, prepare, run};

on_every_broker! {
    async fn an_oversized_record_aborts_the_transaction_and_is_named(cluster) {
        let topic = cluster.topic_with(1).set("max.message.bytes", 2000).create().await;
        let arguments = ["produce", &topic, "--transactional-id", &unique("import")];
        // Over the topic's limit, the producer's, and what is read of one line.
        let sizes = [(5_000, "max.message.bytes"), (1 << 20, "max.request.size"), (9 << 20, "max.request.size")];
        for (size, limit) in sizes {
            let input = format!("a\nb\n{}\nc\n", "x".repeat(size));
            feed(cluster, &arguments, &input).await.exits(2).says("line 3: ").says(limit).says("is aborted");
        }
        feed(cluster, &arguments, "whole\n").await.exits(0);
        assert_eq!(cluster.committed_values(&topic).await, ["whole"]);
    }
}

#[fencepost_harness::test]
async fn lines_become_records_with_keys_headers_and_a_partition() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, file) = (cluster.topic(2).await, Scratch::new("\u{feff}k1\tv\t1\r\n\t\r\n\r\n  \nk3\tlast"));
    let flags =
        ["--key-separator", r"\t", "--header", "from=a=b", "--partition", "1", "--compression", "ZSTD", "--json"];
    let ran = run(cluster, &[&["produce", &topic, file.path()], &flags[..]].concat()).await.exits(0);
    assert_eq!(ran.json(), json!({ "topic": topic, "records": 3 }));

    let records = cluster.committed(&topic).await;
    let pairs: Vec<_> = records.iter().map(|record| (record.key.clone().unwrap(), record.text())).collect();
    assert_eq!(pairs, [("k1", "v\t1"), ("", ""), ("k3", "last")].map(|(key, value)| (key.into(), value.to_owned())));
    assert!(records.iter().all(|r| r.partition == 1 && r.headers == [("from".to_owned(), Some("a=b".into()))]));
}

#[fencepost_harness::test]
async fn json_lines_carry_records_from_one_topic_to_another_unchanged() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (from, to) = (cluster.topic(2).await, cluster.topic(2).await);
    let odd = NewRecord::new([0xff, 0]).key("é\n\u{9b}").header("h", "1").null_header("h").timestamp(7).partition(1);
    cluster.write(&from, [odd, NewRecord::default().partition(1), NewRecord::new("").partition(1)]).await;

    let printed = run(cluster, &["consume", &from, "--until-end", "--json"]).await.exits(0).stdout;
    assert!(!printed.contains('\u{9b}'));
    let first = json!({
        "topic": from, "partition": 1, "offset": 0, "timestamp": 7, "key": "é\n\u{9b}", "value": { "base64": "/wA=" },
        "headers": [{ "key": "h", "value": "1" }, { "key": "h", "value": null }],
    });
    assert_eq!(serde_json::from_str::<Value>(printed.lines().next().unwrap()).unwrap(), first);
    feed(cluster, &["produce", &to, "--format", "json"], &printed).await.exits(0);
    assert_eq!(cluster.committed(&to).await, cluster.committed(&from).await);
}

#[fencepost_harness::test]
async fn a_bad_line_is_named_and_only_a_transaction_takes_back_those_before_it() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, id) = (cluster.topic(1).await, unique("import"));
    let bad_lines = [r#"{"key": "k"}"#, r#"{"value": 5}"#, r#"{"value": "v", "cents": 5}"#, r#"{"value": "v""#, "[1]"];
    for bad in bad_lines {
        let input = format!("{{\"value\": \"a\"}}\n\n{bad}\n");
        let arguments = ["produce", &topic, "--format", "json", "--transactional-id", &id];
        feed(cluster, &arguments, &input).await.exits(2).says("line 3: ").says("is aborted");
    }
    let plain = feed(cluster, &["produce", &topic, "--key-separator", ":"], "k:b\nk:c\nd\nk:e\n").await;
    plain.exits(2).says("line 3: it has no key separator").says("stored: 2 lines");
    assert_eq!(cluster.committed_values(&topic).await, ["b", "c"]);
}

#[fencepost_harness::test]
async fn ctrl_c_aborts_even_when_the_input_ends_with_it() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let child = halfway(cluster, &topic, &["--transactional-id", &unique("import")]).await;

    let kill = format!("kill -INT {}", child.id().unwrap());
    assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    finish(child).await.exits(1).says("interrupted").says("is aborted");
    assert!(cluster.committed(&topic).await.is_empty());
}

/// A transactional `produce` that has stored one line, and waits for more.
async fn halfway(cluster: &Cluster, topic: &str, arguments: &[&str]) -> Child {
    let arguments = [&["produce", topic, "--transaction-timeout", "15m"], arguments].concat();
    let mut child = command(&cluster.bootstrap(), &arguments).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"half\n").await.unwrap();
    eventually("the record", || async { !cluster.read(topic, Isolation::ReadUncommitted).await.is_empty() }).await;
    child
}

#[fencepost_harness::test]
async fn input_of_which_somebody_else_committed_a_part_is_torn() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, id) = (cluster.topic(1).await, unique("import"));
    let mut child = halfway(cluster, &topic, &["--transactional-id", &id, "--json"]).await;
    run(cluster, &["commit", "--transactional-id", &id, "--yes"]).await.exits(0);
    child.stdin.as_mut().unwrap().write_all(b"rest\n").await.unwrap();
    assert_eq!(finish(child).await.exits(3).says("has committed the first lines").json()["outcome"], "torn");
    assert_eq!(cluster.committed_values(&topic).await, ["half"]);
}

#[fencepost_harness::test]
async fn a_fenced_writer_prints_no_token_and_does_not_advise_fencing_its_successor() {
    let cluster = Cluster::shared(Flavor::V2).await;
    for (rest, code) in [("", 3), ("rest\n", 1)] {
        let (topic, id) = (cluster.topic(1).await, unique("import"));
        let mut child = halfway(cluster, &topic, &["--transactional-id", &id, "--prepare"]).await;
        run(cluster, &["fence", &id, "--yes"]).await.exits(0);
        child.stdin.as_mut().unwrap().write_all(rest.as_bytes()).await.unwrap();
        let ran = finish(child).await.exits(code).says("aborted");
        assert!(ran.stdout.is_empty() && !ran.stderr.contains(" fence "), "{ran:?}");
    }
}

#[fencepost_harness::test]
async fn a_file_of_the_wrong_kind_does_not_abort_the_ids_prepared_transaction() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, id, zipped) = (cluster.topic(1).await, unique("import"), Scratch::new(b"\x1f\x8b\x08\0\n"));
    let token = prepare(cluster, &topic, &id, "kept\n").await;
    run(cluster, &["produce", &topic, zipped.path(), "--transactional-id", &id]).await.exits(2).says("gunzip");
    run(cluster, &["commit", &token]).await.exits(0);
}

#[fencepost_harness::test]
async fn a_token_that_cannot_be_printed_aborts_its_transaction() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let arguments = ["produce", &topic, "--transactional-id", &unique("import"), "--prepare"];
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut child = command(&cluster.bootstrap(), &arguments).stdout(Stdio::from(writer)).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"a\n").await.unwrap();
    finish(child).await.exits(1).says("cannot write the token").says("it is aborted");
    assert!(cluster.committed(&topic).await.is_empty());
}

#[fencepost_harness::test]
async fn consume_starts_and_stops_where_it_is_told() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(2).await;
    let records = [(0, "a"), (0, "b"), (0, "c"), (1, "d")].map(|(index, value)| NewRecord::new(value).partition(index));
    cluster.write(&topic, records).await;
    let consume = async |flags: &[&str]| run(cluster, &[&["consume", &topic], flags].concat()).await;

    assert_eq!(consume(&["--partition", "0", "--offset", "1", "--count", "1"]).await.exits(0).stdout, "b\n");
    assert_eq!(consume(&["--partition", "1", "--until-end"]).await.exits(0).stdout, "d\n");
    assert_eq!(consume(&["--offset", "end", "--until-end"]).await.exits(0).stdout, "");
    consume(&["--partition", "2"]).await.exits(1).says("has no partition 2");
}

#[fencepost_harness::test]
async fn consume_says_when_an_open_transaction_holds_it_back() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let token = prepare(cluster, &topic, &unique("billing"), "a\nb\n").await;
    let held = format!("an open transaction holds back 2 offsets of {topic:?} partition 0, from offset 0");
    assert_eq!(run(cluster, &["consume", &topic, "--until-end"]).await.exits(0).says(&held).stdout, "");
    let dirty = run(cluster, &["consume", &topic, "--until-end", "--isolation", "read_uncommitted"]).await.exits(0);
    assert_eq!((&*dirty.stdout, &*dirty.stderr), ("a\nb\n", ""));

    let mut follower = command(&cluster.bootstrap(), &["consume", &topic, "--count", "2"]).spawn().unwrap();
    let mut notes = BufReader::new(follower.stderr.take().unwrap()).lines();
    assert_eq!(patiently("the note", notes.next_line()).await.unwrap(), Some(held));
    run(cluster, &["commit", &token]).await.exits(0);
    assert_eq!(finish(follower).await.exits(0).stdout, "a\nb\n");
}

#[fencepost_harness::test]
async fn a_group_that_ends_at_an_open_transaction_is_told_so() {
    let cluster = Cluster::shared(Flavor::V2).await;
    for before in [0, 3] {
        let (topic, copy) = (cluster.topic(1).await, cluster.topic(1).await);
        if before > 0 {
            cluster.write(&topic, vec![NewRecord::new("plain"); before]).await;
        }
        let token = prepare(cluster, &topic, &unique("billing"), "a\nb\n").await;
        let held = format!("an open transaction holds back 2 offsets of {topic:?} partition 0, from offset {before}");
        let (readers, copiers) = (unique("readers"), unique("copiers"));
        let consume = ["consume", &topic, "--group", &readers, "--until-end"];
        let copy = ["copy", &topic, &copy, "--group", &copiers, "--transactional-id", &copiers, "--until-end"];
        assert_eq!(run(cluster, &consume).await.exits(0).says(&held).stdout, "plain\n".repeat(before));
        run(cluster, &copy).await.exits(0).says(&held);

        run(cluster, &["commit", &token]).await.exits(0);
        for command in [&consume[..], &copy] {
            let stderr = run(cluster, command).await.exits(0).stderr;
            assert!(!stderr.contains("holds back"), "{stderr}");
        }
    }
}

#[fencepost_harness::test]
async fn a_closed_pipe_ends_consume_quietly() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    cluster.write(&topic, ["x".repeat(500_000)]).await;
    let mut child = command(&cluster.bootstrap(), &["consume", &topic]).spawn().unwrap();
    drop(child.stdout.take());
    assert_eq!(finish(child).await.exits(0).stderr, "");
}
