//! `commit`, `abort`, `status` and `demo`.

use fencepost::{SinkState, Token};
use fencepost_harness::java::{Isolation, JavaProducer};
use fencepost_harness::{Cluster, Flavor, Proxy, Wire, on_every_broker, unique};
use fencepost_protocol::messages::create_topics::CreateTopicsRequest;
use fencepost_protocol::messages::delete_topics::DeleteTopicsRequest;
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerTopic, WriteTxnMarkersRequest,
};
use serde_json::json;

use crate::program::{Scratch, feed, prepare, run, run_at};

on_every_broker! {
    async fn one_process_prepares_and_another_commits(cluster) {
        let (topic, id) = (cluster.topic(3).await, unique("billing"));
        let values: Vec<_> = (0..500).map(|number| format!("{number:03}")).collect();
        let lines: String = values.iter().map(|value| format!("key-{value}:{value}\n")).collect();
        let arguments = ["produce", &topic, "--key-separator", ":", "--transactional-id", &id, "--prepare"];
        let prepared = feed(cluster, &arguments, &lines).await.exits(0).says("(in 14m ").says(" commit fencepost_");
        assert!(cluster.read(&topic, Isolation::ReadCommitted).await.is_empty());

        let file = Scratch::new(&prepared.stdout);
        let token = format!("@{}", file.path());
        assert_eq!(run(cluster, &["commit", &token, "--json"]).await.exits(0).json()["outcome"], "committed");
        let again = feed(cluster, &["commit", "-"], &prepared.stdout).await.exits(0);
        assert!(again.stdout.contains("it is committed"), "{again:?}");

        let mut seen = cluster.committed_values(&topic).await;
        seen.sort();
        assert_eq!(seen, values);
    }

    async fn the_other_outcome_than_asked_exits_3(cluster) {
        let (topic, id) = (cluster.topic(1).await, unique("billing"));
        let lost = prepare(cluster, &topic, &id, "lost\n").await;
        assert_eq!(run(cluster, &["abort", &lost, "--yes", "--json"]).await.exits(0).json()["outcome"], "aborted");
        let kept = prepare(cluster, &topic, &id, "kept\n").await;
        assert_eq!(run(cluster, &["commit", &lost, "--json"]).await.exits(3).json()["outcome"], "aborted");
        run(cluster, &["commit", &kept]).await.exits(0);
        assert_eq!(run(cluster, &["abort", &kept, "-y", "--json"]).await.exits(3).json()["outcome"], "committed");
        assert_eq!(cluster.committed_values(&topic).await, ["kept"]);
    }

    async fn javas_transaction_is_committed_by_producer_id_and_epoch(cluster) {
        let (topic, id) = (cluster.topic(1).await, unique("flink"));
        let java = JavaProducer::init(&cluster.bootstrap(), &id).await;
        java.begin().await;
        java.send(&topic, ["a", "b"]).await;
        java.flush().await;
        let (producer_id, epoch) = java.id_and_epoch().await;
        let (producer_id, epoch) = (producer_id.to_string(), epoch.to_string());
        let commit = ["commit", "--transactional-id", &id, "--producer-id", &producer_id, "--producer-epoch", &epoch];

        run(cluster, &commit).await.exits(5).says("only a prepared transaction is whole").says("--yes");
        assert!(cluster.read(&topic, Isolation::ReadCommitted).await.is_empty());
        run(cluster, &[&commit[..], &["--yes"]].concat()).await.exits(0);
        assert_eq!(cluster.committed_values(&topic).await, ["a", "b"]);
    }

    async fn the_demo_shows_the_records_only_after_the_commit(cluster) {
        let proxy = Proxy::start(cluster).await;
        let (deletion, bootstrap) = (proxy.on::<DeleteTopicsRequest>().once().hold_request(), proxy.bootstrap());
        let last_look = async {
            let held = deletion.held().await;
            let asked = proxy.seen::<CreateTopicsRequest>().remove(0).1.topics.remove(0).name;
            let seen = cluster.committed_values(&asked).await;
            held.release().await;
            seen
        };
        let (demo, seen) = tokio::join!(run_at(&bootstrap, &["demo", "--json"], ""), last_look);
        let demo = demo.exits(0).json();
        run(cluster, &["consume", demo["topic"].as_str().unwrap()]).await.exits(1).says("does not exist");
        assert_eq!(seen.len(), 3);
        assert_eq!(demo["visible"], json!({ "prepared": [], "killed": [], "committed": seen, "repeated": seen }));
    }
}

on_every_broker! {
    [v2, v1, kafka39]
    async fn an_id_alone_ends_what_is_open_and_is_unknown_afterwards(cluster) {
        let (topic, id) = (cluster.topic(1).await, unique("billing"));
        let commit = ["commit", "--transactional-id", &id, "--yes", "--json"];
        run(cluster, &commit).await.exits(1).says("does not exist");
        prepare(cluster, &topic, &id, "lost\n").await;
        run(cluster, &["abort", "--transactional-id", &id, "--yes"]).await.exits(0);
        let plan = async || run(cluster, &[&commit[..3], &["--dry-run"]].concat()).await.exits(0).stdout;
        assert!(plan().await.contains("if it is open; but the id is CompleteAbort"));
        prepare(cluster, &topic, &id, "kept\n").await;
        assert!(plan().await.contains(", open on 1 partition since"));
        assert_eq!(run(cluster, &commit).await.exits(0).json()["outcome"], "committed");

        let again = run(cluster, &commit).await.exits(4).json();
        assert_eq!((&again["outcome"], &again["likely"]), (&json!("unknown"), &json!("committed")));
        assert_eq!(cluster.committed_values(&topic).await, ["kept"]);
    }
}

#[fencepost_harness::test]
async fn an_id_alone_is_not_enough_on_kafka_2_8() {
    let cluster = Cluster::shared(Flavor::Kafka28).await;
    run(cluster, &["commit", "--transactional-id", &unique("billing"), "--yes"]).await.exits(2).says("--producer-id");
}

#[fencepost_harness::test]
async fn looking_and_being_refused_leave_the_transaction_open() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, id) = (cluster.topic(1).await, unique("billing"));
    let token = prepare(cluster, &topic, &id, "a\nb\n").await;

    let refused = run(cluster, &["abort", &token, "--json"]).await.exits(5).says("with 2 records in 1 partition");
    assert!(refused.json()["error"].is_string());
    for verb in ["commit", "abort"] {
        assert_eq!(run(cluster, &[verb, &token, "--dry-run", "--json"]).await.exits(0).json()["outcome"], "open");
    }
    let status = run(cluster, &["status", &token, "--json"]).await.exits(0).json();
    assert_eq!((&status["outcome"], &status["transactional_id"]), (&json!("open"), &json!(id)));
    let written = json!({
        "topic": topic,
        "partition": 0,
        "first_offset": 0,
        "last_offset": 1,
        "records": 2,
        "finding": "unmarked",
        "missing_records": 0,
    });
    assert_eq!(status["partitions"], json!([written]));

    run(cluster, &["commit", &token]).await.exits(0);
    assert!(run(cluster, &["status", &token]).await.exits(0).stdout.contains("it is committed"));
}

#[fencepost_harness::test]
async fn a_damaged_or_foreign_token_exits_2_and_commits_nothing() {
    let (cluster, other) = tokio::join!(Cluster::shared(Flavor::V2), Cluster::shared(Flavor::V1));
    let topic = cluster.topic(1).await;
    let token = prepare(cluster, &topic, &unique("billing"), "a\n").await;
    run(cluster, &["commit", &token[..token.len() - 4]]).await.exits(2).says("damaged");
    run(cluster, &["commit", "-"]).await.exits(2).says("the token is empty");
    run(cluster, &["commit", "@/dev/zero"]).await.exits(2).says("over the limit");
    for verb in ["commit", "abort", "status"] {
        run(other, &[verb, &token]).await.exits(2).says("is from cluster");
    }
    assert!(cluster.read(&topic, Isolation::ReadCommitted).await.is_empty());

    let bytes = token.parse::<Token>().unwrap().to_bytes();
    let status = async |bytes: &[u8]| {
        let file = Scratch::new(bytes);
        run(cluster, &["status", &format!("@{}", file.path())]).await
    };
    status(&bytes).await.exits(0);
    status(&bytes[..bytes.len() - 1]).await.exits(2).says("damaged");
    let state = include_str!("../../../../testdata/sink-states/format-1.txt");
    let inside = include_str!("../../../../testdata/tokens/format-1.txt");
    for form in [state.into(), state.parse::<SinkState>().unwrap().to_bytes()] {
        status(&form).await.exits(2).says("a sink's state").says(inside.trim());
    }

    let saved_by_powershell = format!("\u{feff}{}\r\n", json!({ "token": token }));
    let file = Scratch::new(saved_by_powershell.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    run(cluster, &["commit", file.path()]).await.exits(2).says(&format!("@{}", file.path()));
    run(cluster, &["commit", &format!("@{}", file.path())]).await.exits(0);
    assert_eq!(cluster.committed_values(&topic).await, ["a"]);
}

#[fencepost_harness::test]
async fn an_unanswered_commit_exits_4_with_the_token_that_settles_it() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
    proxy.on::<EndTxnRequest>().drop_request();
    let arguments = ["produce", &topic, "--transactional-id", &unique("billing"), "--timeout", "5s", "--json"];
    let unknown =
        run_at(&proxy.bootstrap(), &arguments, "a\n").await.exits(4).says("do not write the input again").json();
    assert_eq!(unknown["outcome"], "unknown");
    run(cluster, &["commit", unknown["token"].as_str().unwrap()]).await.exits(0);
    assert_eq!(cluster.committed_values(&topic).await, ["a"]);
}

#[fencepost_harness::test]
async fn a_torn_transaction_exits_3() {
    let cluster = Cluster::shared(Flavor::V1).await;
    let topic = cluster.topic(2).await;
    let lines = format!("{}\n{}\n", json!({ "partition": 0, "value": "a" }), json!({ "partition": 1, "value": "b" }));
    let arguments = ["produce", &topic, "--format", "json", "--transactional-id", &unique("billing"), "--prepare"];
    let token = feed(cluster, &arguments, &lines).await.exits(0).stdout;
    let writer = run(cluster, &["status", &token, "--json"]).await.exits(0).json();

    let abort_of_one_partition = WritableTxnMarker::default()
        .producer_id(writer["producer_id"].as_i64().unwrap())
        .producer_epoch(writer["producer_epoch"].as_i64().unwrap() as i16)
        .topics(vec![WritableTxnMarkerTopic::default().name(&topic).partition_indexes(vec![0])]);
    let mut leader = Wire::to_leader(&cluster.bootstrap(), &topic, 0).await;
    leader.call(1, &WriteTxnMarkersRequest::default().markers(vec![abort_of_one_partition])).await;

    for verb in ["commit", "status"] {
        assert_eq!(run(cluster, &[verb, &token, "--json"]).await.exits(3).json()["outcome"], "torn");
    }
    assert_eq!(cluster.committed_values(&topic).await, ["b"]);
}

#[fencepost_harness::test]
async fn records_that_the_log_has_lost_are_counted() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let id = unique("billing");
    let token = prepare(cluster, &topic, &id, "a\nb\nc\nd\n").await;
    cluster.delete_records(&topic, 0, 2).await;
    let refused = run(cluster, &["commit", &token, "--json"]).await.exits(3).says("to publish whatever is left").json();
    assert_eq!(json!([refused["outcome"], refused["missing_records"]]), json!(["open", 2]));

    run(cluster, &["commit", "--transactional-id", &id, "--yes"]).await.exits(0);
    for verb in ["commit", "status"] {
        let ran = run(cluster, &[verb, &token]).await;
        assert!(ran.stdout.contains("no longer in the log: 2 records in 1 partition"), "{ran:?}");
    }
}
