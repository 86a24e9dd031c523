//! `fence`.

use fencepost_harness::{Cluster, Flavor, on_every_broker, unique};
use serde_json::json;

use crate::program::{prepare, run};

on_every_broker! {
    async fn fencing_aborts_a_prepared_transaction(cluster) {
        let (topic, id) = (cluster.topic(1).await, unique("billing"));
        let token = prepare(cluster, &topic, &id, "a\n").await;
        let before = run(cluster, &["status", &token, "--json"]).await.json();
        let fenced = &run(cluster, &["fence", &id, "--create", "--yes", "--json"]).await.exits(0).json()[0];
        assert_eq!((&fenced["fenced"], &fenced["producer_id"]), (&json!(true), &before["producer_id"]));
        assert!(fenced["producer_epoch"].as_i64().unwrap() > before["producer_epoch"].as_i64().unwrap());
        run(cluster, &["commit", &token]).await.exits(3).says("it is aborted");
        assert!(cluster.committed(&topic).await.is_empty());
    }
}

#[tokio::test]
async fn a_mistyped_id_fails_alone_and_is_not_created() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, id, typo) = (cluster.topic(1).await, unique("billing"), unique("biling"));
    prepare(cluster, &topic, &id, "a\n").await;
    let rows = run(cluster, &["fence", &typo, &id, "--yes", "--json"]).await.exits(1).says("--create").json();
    let error = format!("transactional id {typo:?} does not exist");
    let refused = json!({
        "transactional_id": typo,
        "fenced": false,
        "producer_id": null,
        "producer_epoch": null,
        "error": error,
    });
    assert_eq!((&rows[0], &rows[1]["fenced"]), (&refused, &json!(true)));
    run(cluster, &["fence", &typo, "--yes"]).await.exits(1).says("does not exist");
}

#[tokio::test]
async fn without_consent_nothing_is_fenced() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, id) = (cluster.topic(1).await, unique("billing"));
    let token = prepare(cluster, &topic, &id, "a\n").await;
    let refused = run(cluster, &["fence", &id, "--json"]).await.exits(5).says("abort its open transaction");
    assert_eq!(refused.json()[0]["fenced"], false);
    assert!(run(cluster, &["fence", &id, "--dry-run", "--yes"]).await.exits(0).stdout.contains("Ongoing"));
    run(cluster, &["commit", &token]).await.exits(0);
}

#[tokio::test]
async fn kafka_2_8_needs_create_because_it_cannot_tell_whether_an_id_exists() {
    let cluster = Cluster::shared(Flavor::Kafka28).await;
    let (topic, id) = (cluster.topic(1).await, unique("billing"));
    let token = prepare(cluster, &topic, &id, "a\n").await;
    run(cluster, &["fence", &id, "--yes"]).await.exits(5).says("cannot tell whether").says("--create");
    run(cluster, &["commit", &token]).await.exits(0);
}

#[tokio::test]
async fn an_id_with_escape_characters_is_printed_harmlessly() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, id) = (cluster.topic(1).await, format!("{} 'x' \u{1b}[2J\u{9b}\u{202e}", unique("odd")));
    let token = prepare(cluster, &topic, &id, "a\n").await;
    let commands: [&[&str]; 4] =
        [&["status", &token], &["status", &token, "--json"], &["abort", &token, "--dry-run"], &["fence", &id, "--yes"]];
    for arguments in commands {
        let printed = run(cluster, arguments).await.exits(0).stdout;
        assert!(printed.contains("[2J") && !printed.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{printed:?}");
    }
}
