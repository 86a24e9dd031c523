//! `salvage`.

use fencepost_harness::java::Isolation;
use fencepost_harness::{Cluster, Flavor, on_every_broker, unique};
use serde_json::json;

use crate::program::{Scratch, feed, prepare, run};
use crate::stuck::stage::commit_offset;

async fn aborted(cluster: &Cluster, topic: &str, lines: &str) -> String {
    let arguments = ["produce", topic, "--key-separator", ":", "--transactional-id", &unique("billing"), "--prepare"];
    let token = feed(cluster, &arguments, lines).await.exits(0).stdout;
    run(cluster, &["abort", &token, "--yes"]).await.exits(0);
    token
}

on_every_broker! {
    [v2, v1, kafka39]
    async fn a_failed_commit_suggests_the_salvage_that_republishes_once(cluster) {
        let (topic, id) = (cluster.topic(1).await, unique("billing"));
        let file = Scratch::new(prepare(cluster, &topic, &id, "a\nb\n").await);
        let token = format!("@{}", file.path());
        run(cluster, &["fence", &id, "--yes"]).await.exits(0);
        run(cluster, &["commit", &token]).await.exits(3).says(&format!(" salvage {token}"));

        assert!(run(cluster, &["status", &token]).await.exits(0).stdout.contains(&format!("--dry-run {token}")));
        let unasked = run(cluster, &["salvage", &token]).await.exits(5);
        unasked.says("republish the aborted").says("on purpose").says("--yes");
        let planned = run(cluster, &["salvage", &token, "--dry-run", "--json"]).await.exits(0).json();
        assert_eq!(planned, json!({ "transactional_id": id, "outcome": "salvaged", "records": 2, "dry_run": true }));
        assert!(cluster.committed(&topic).await.is_empty());

        for outcome in ["salvaged", "already-salvaged"] {
            let done = run(cluster, &["salvage", &token, "--yes", "--json"]).await.exits(0).json();
            assert_eq!(done, json!({ "transactional_id": id, "outcome": outcome, "records": 2 }));
            assert_eq!(cluster.read_values(&topic, Isolation::ReadCommitted).await, ["a", "b"]);
        }
        assert!(run(cluster, &["salvage", &token]).await.exits(0).stdout.contains("is already republished"));
    }
}

#[fencepost_harness::test]
async fn an_open_transaction_is_committed_and_one_without_proof_exits_4() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, id) = (cluster.topic(1).await, unique("billing"));
    let token = prepare(cluster, &topic, &id, "a\n").await;
    let salvage = ["salvage", &token, "--yes", "--json"];
    assert_eq!(run(cluster, &salvage).await.exits(0).json()["outcome"], "committed");
    assert_eq!(cluster.read_values(&topic, Isolation::ReadCommitted).await, ["a"]);

    run(cluster, &["fence", &id, "--yes"]).await.exits(0);
    cluster.delete_records(&topic, 0, 2).await;
    assert_eq!(run(cluster, &salvage).await.exits(4).json()["outcome"], "unknown");
}

#[fencepost_harness::test]
async fn groups_that_hold_a_receipt_or_a_loads_place_are_not_called_blocked() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, file, reader) = (cluster.topic(1).await, Scratch::new("a\n"), unique("shipping"));
    run(cluster, &["salvage", &aborted(cluster, &topic, "k:a\n").await, "--yes"]).await.exits(0);
    run(cluster, &["produce", &topic, file.path(), "--transactional-id", &unique("import"), "--resumable"])
        .await
        .exits(0);
    commit_offset(cluster, &reader, &topic, 0).await;
    let open = prepare(cluster, &topic, &unique("billing"), "b\n").await;
    let report = run(cluster, &["stuck", "--topic", &topic, "--settle", "50ms", "--json"]).await.exits(0).json();
    assert_eq!(report["findings"][0]["groups"], json!([reader]));
    run(cluster, &["commit", &open]).await.exits(0);
}

#[fencepost_harness::test]
async fn removed_records_exit_3() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let token = aborted(cluster, &topic, "k:a\nk:b\n").await;
    cluster.delete_records(&topic, 0, 2).await;
    let lost = run(cluster, &["salvage", &token, "--yes", "--json"]).await.exits(3).says("2 of its 2 records").json();
    assert_eq!((&lost["outcome"], &lost["likely"]), (&json!("lost"), &json!("aborted")));
}

#[fencepost_harness::test]
async fn a_superseded_record_exits_5_with_two_ways_on() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let ways = [
        ("leave-out", "partly-salvaged", json!(1), &["refunded", "sent"][..]),
        ("publish", "salvaged", json!(null), &["refunded", "paid", "sent"]),
    ];
    for (way, outcome, left_out, visible) in ways {
        let topic = cluster.topic(1).await;
        let token = aborted(cluster, &topic, "7:paid\n8:sent\n").await;
        feed(cluster, &["produce", &topic, "--key-separator", ":"], "7:refunded\n").await.exits(0);
        let refused = run(cluster, &["salvage", &token, "--yes", "--json"]).await.exits(5);
        refused.says(&format!("salvage --superseded {way} "));
        assert_eq!(cluster.committed_values(&topic).await, ["refunded"]);

        let done = run(cluster, &["salvage", &token, "--yes", "--json", "--superseded", way]).await.exits(0).json();
        assert_eq!((&done["outcome"], &done["left_out"]), (&json!(outcome), &left_out));
        assert_eq!(cluster.committed_values(&topic).await, visible);
    }
}

#[fencepost_harness::test(long)]
async fn a_throttled_salvage_shows_its_progress_and_names_the_quota() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, client_id) = (cluster.topic(1).await, unique("limited"));
    let token = aborted(cluster, &topic, &format!("k:{}\n", "x".repeat(10_000)).repeat(1000)).await;
    cluster.set_quota(&client_id, "producer_byte_rate", 256_000.0).await;
    let done = run(cluster, &["salvage", &token, "--yes", "-X", &format!("client.id={client_id}")]).await.exits(0);
    done.says("of 1000 records, throttled for");
    assert_eq!(cluster.committed(&topic).await.len(), 1000);
}
