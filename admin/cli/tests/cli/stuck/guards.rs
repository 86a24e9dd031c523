//! A marker is refused wherever it could tear a live transaction or discard a committed one.

use fencepost_harness::java::JavaProducer;
use fencepost_harness::{Cluster, Flavor, Operation, Proxy, Resource, unique};
use fencepost_protocol::messages::fetch::{FetchRequest, FetchResponse};
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::list_transactions::ListTransactionsRequest;
use fencepost_protocol::messages::write_txn_markers::WriteTxnMarkersRequest;
use serde_json::json;

use super::stage::{finding, follow, hang, lax, offered, stuck, visible, writer};
use crate::program::{Ran, run, run_at};

where_hangs_happen!(everywhere: a_marker_aimed_at_a_live_transaction_is_refused);
where_hangs_happen!(with_owners:
    a_transaction_that_arrives_after_the_command_was_printed_is_left_whole,
    the_command_lines_of_kafka_transactions_sh_work,
    the_owner_can_be_fenced_before_the_marker
);

/// An abort marker for the transaction of [`hang`].
async fn abort(bootstrap: &str, topic: &str, flags: &[&str]) -> Ran {
    run_at(bootstrap, &[&["abort", "--topic", topic, "--partition", "0", "--start-offset", "1"], flags].concat(), "")
        .await
}

async fn a_marker_aimed_at_a_live_transaction_is_refused(cluster: &Cluster) {
    let (topic, settings) = (cluster.topic(1).await, [("transaction.timeout.ms", "900000")]);
    let java = JavaProducer::init_with(&cluster.bootstrap(), &unique("billing"), &settings).await;
    java.begin().await;
    java.send(&topic, ["a"]).await;
    java.flush().await;
    // Kafka 2.8 cannot tell a live transaction from a hang, so there the override is all that stands in the way.
    let force: &[&str] = if cluster.flavor() == Flavor::Kafka28 { &[] } else { &["--force"] };
    for verb in ["abort", "commit"] {
        let marker = [verb, "--topic", &topic, "--partition", "0", "--start-offset", "0", "--yes", "--json"];
        assert!(run(cluster, &[&marker, force].concat()).await.exits(5).json()["error"].is_string());
    }
    assert!(visible(cluster, &topic).await.is_empty());
    java.send(&topic, ["b"]).await;
    java.commit().await;
    assert_eq!(cluster.committed_values(&topic).await, ["a", "b"]);
}

async fn a_transaction_that_arrives_after_the_command_was_printed_is_left_whole(cluster: &Cluster) {
    let (topic, mut writer) = hang(cluster).await;
    let found = finding(cluster, &topic, "hanging").await;
    writer.add_partition(&topic, 0).await.unwrap();
    writer.produce(&topic, 0, &["a"]).await.unwrap();
    follow(cluster, &found, "abort", &[]).await.exits(5).says("would tear");
    follow(cluster, &found, "abort", &["--force", "--fence-owner"]).await.exits(5).says("would tear");
    writer.produce(&topic, 0, &["b"]).await.unwrap();
    writer.end(3, true).await.unwrap();
    assert_eq!(cluster.committed_values(&topic).await, ["before", "hung", "after", "a", "b"]);
}

async fn the_command_lines_of_kafka_transactions_sh_work(cluster: &Cluster) {
    let ((topic, writer), bootstrap) = (hang(cluster).await, cluster.bootstrap());
    let line = async |words: String| {
        run(cluster, &[&["--bootstrap-server", &bootstrap], &words.split(' ').collect::<Vec<_>>()[..]].concat()).await
    };
    let find = format!("find-hanging --broker-id 1 --topic {topic} --partition 0 --max-transaction-timeout 15");
    assert!(line(find.clone()).await.exits(3).stdout.contains(&writer.transactional_id));

    let (producer_id, epoch) = (writer.producer_id, writer.epoch);
    let abort = format!("abort --yes --topic {topic} --partition 0 --producer-id {producer_id} --producer-epoch");
    line(format!("{abort} {} --coordinator-epoch 0", epoch + 1)).await.exits(5).says("has producer epoch");
    line(format!("{abort} {epoch} --coordinator-epoch 99")).await.exits(5).says("has coordinator epoch");
    line(format!("{abort} {epoch} --coordinator-epoch -1")).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["before", "after"]);
    line(find).await.exits(0);
}

async fn the_owner_can_be_fenced_before_the_marker(cluster: &Cluster) {
    let (topic, writer) = hang(cluster).await;
    abort(&cluster.bootstrap(), &topic, &["--fence-owner", "--yes"]).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["before", "after"]);
    assert!(writer.add_partition(&topic, 0).await.is_err());
}

#[fencepost_harness::test]
async fn nothing_is_written_without_consent_or_against_the_verdict() {
    let cluster = lax(Flavor::V2).await;
    let ((topic, _), bootstrap) = (hang(cluster).await, cluster.bootstrap());
    abort(&bootstrap, &topic, &[]).await.exits(5).says("--fence-owner").says("add --yes");
    assert_eq!(
        abort(&bootstrap, &topic, &["--dry-run", "--yes", "--json"]).await.exits(0).json()["verdict"],
        "hanging"
    );
    let place = ["--topic", &topic, "--partition", "0", "--yes", "--force"];
    run(cluster, &[&["commit", "--start-offset", "1"], &place[..]].concat())
        .await
        .exits(5)
        .says("must not be published");
    run(cluster, &[&["abort", "--start-offset", "0"], &place[..]].concat()).await.exits(5).says("no open transaction");
    run(cluster, &[&["abort"], &place[..]].concat()).await.exits(2).says("--start-offset");
    run(cluster, &["abort", "--transactional-id", "billing", "--force"]).await.exits(2);
    assert_eq!(visible(cluster, &topic).await, ["before"]);
}

#[fencepost_harness::test]
async fn an_owner_that_acls_hide_is_never_taken_for_a_hang() {
    let cluster = lax(Flavor::V2).await;
    let (topic, id) = (cluster.topic(1).await, unique("hidden"));
    let mut writer = writer(cluster, &id).await;
    cluster.write(&topic, ["before"]).await;
    writer.add_partition(&topic, 0).await.unwrap();
    writer.produce(&topic, 0, &["live"]).await.unwrap();
    cluster.deny(Operation::Describe, Resource::TransactionalId(&id)).await;
    let found = finding(cluster, &topic, "no-owner").await;
    assert_eq!(found["transactional_id"], json!(null));
    assert!(found["explanation"].as_str().unwrap().contains("tears a live or prepared"), "{found:#}");
    abort(&cluster.bootstrap(), &topic, &["--yes"]).await.exits(5).says("even live");
    cluster.allow(Operation::Describe, Resource::TransactionalId(&id)).await;
    writer.end(3, true).await.unwrap();
    assert_eq!(cluster.committed_values(&topic).await, ["before", "live"]);
}

#[fencepost_harness::test]
async fn a_topic_that_may_not_be_read_makes_the_scan_incomplete() {
    let cluster = lax(Flavor::V1).await;
    let topic = cluster.topic(3).await;
    cluster.deny(Operation::Read, Resource::Topic(&topic)).await;
    stuck(cluster, &topic, &[]).await.exits(1).says("incomplete").says("and 2 more").says("ACL");
    cluster.allow(Operation::Read, Resource::Topic(&topic)).await;
}

#[fencepost_harness::test]
async fn a_coordinator_that_does_not_answer_permits_no_marker_even_by_force() {
    let cluster = lax(Flavor::V2).await;
    let ((topic, _), proxy) = (hang(cluster).await, Proxy::start(cluster).await);
    proxy.on::<ListTransactionsRequest>().answer(|_, _| {
        let denied = fencepost_protocol::ErrorCode::UNKNOWN_SERVER_ERROR;
        fencepost_protocol::messages::list_transactions::ListTransactionsResponse::default().error(denied)
    });
    let report = run_at(&proxy.bootstrap(), &["stuck", "--topic", &topic, "--json"], "").await.exits(1).json();
    let found = &report["findings"][0];
    assert_eq!(
        json!([report["complete"], found["verdict"], found["repair"], found["choices"]]),
        json!([false, "unknown", null, []])
    );
    abort(&proxy.bootstrap(), &topic, &["--force", "--yes"]).await.exits(5);
    assert!(proxy.seen::<WriteTxnMarkersRequest>().is_empty());
}

#[fencepost_harness::test]
async fn a_marker_is_sent_once_and_believed_only_when_the_transaction_is_gone() {
    let cluster = lax(Flavor::V2).await;
    let ((topic, writer), proxy) = (hang(cluster).await, Proxy::start(cluster).await);
    proxy.on::<WriteTxnMarkersRequest>().once().drop_request();
    proxy.on::<WriteTxnMarkersRequest>().once().rewrite_request(|request| request.markers[0].producer_id += 1 << 40);
    proxy.on::<WriteTxnMarkersRequest>().once().drop_reply();
    for (attempt, (code, outcome)) in [(4, "unknown"), (4, "unknown"), (0, "aborted")].into_iter().enumerate() {
        assert_eq!(
            abort(&proxy.bootstrap(), &topic, &["--yes", "--json"]).await.exits(code).json()["outcome"],
            outcome
        );
        assert_eq!(proxy.seen::<WriteTxnMarkersRequest>().len(), attempt + 1);
    }
    let marker = proxy.seen::<WriteTxnMarkersRequest>().remove(2).1.markers.remove(0);
    assert_eq!((marker.producer_epoch, marker.coordinator_epoch, marker.transaction_version), (writer.epoch, -1, 0));
    assert_eq!(visible(cluster, &topic).await, ["before", "after"]);
}

#[fencepost_harness::test]
async fn a_commit_that_overtakes_the_marker_is_never_reported_as_aborted() {
    let cluster = lax(Flavor::V1).await;
    let cases = [(false, true, 3, "committed"), (true, true, 3, "committed"), (true, false, 4, "unknown")];
    for (is_accepted, is_readable, code, outcome) in cases {
        let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
        let mut writer = writer(cluster, &unique("billing")).await;
        if is_accepted {
            // This tells the partition the coordinator's epoch, so that the commit brings no newer one.
            writer.add_partition(&topic, 0).await.unwrap();
            writer.produce(&topic, 0, &["aborted"]).await.unwrap();
            writer.complete(false).await;
            assert!(cluster.committed_values(&topic).await.is_empty());
        }
        let start_offset = if is_accepted { "2" } else { "0" };
        writer.produce(&topic, 0, &["hung"]).await.unwrap();
        // An owner with a transaction open elsewhere is not fenced, so it can overtake a forced marker.
        writer.add_partition(&cluster.topic(1).await, 0).await.unwrap();
        let (marker, bootstrap) = (proxy.on::<WriteTxnMarkersRequest>().once().hold_request(), proxy.bootstrap());
        let owner = async {
            let held = marker.held().await;
            writer.add_partition(&topic, 0).await.unwrap();
            for _ in 0..12 {
                writer.produce(&topic, 0, &["more"]).await.unwrap();
            }
            writer.end(3, true).await.unwrap();
            assert_eq!(cluster.committed_values(&topic).await[0], "hung");
            // A fetch gives one batch, as on a busy partition, or nothing.
            if is_readable {
                proxy.on::<FetchRequest>().rewrite_request(|fetch| fetch.max_bytes = 1);
            } else {
                proxy.on::<FetchRequest>().answer(|_, _| FetchResponse::default());
            }
            held.release().await;
        };
        let target =
            ["abort", "--topic", &topic, "--partition", "0", "--start-offset", start_offset, "--yes", "--json"];
        let target = [&target[..], &["--force", "--timeout", if is_readable { "30s" } else { "10s" }]].concat();
        let ran = tokio::join!(run_at(&bootstrap, &target, ""), owner).0;
        assert_eq!(ran.exits(code).json()["outcome"], outcome);
    }
}

#[fencepost_harness::test]
async fn a_commit_that_overtakes_the_fence_is_reported_and_gets_no_marker() {
    let cluster = lax(Flavor::V1).await;
    let ((topic, mut writer), proxy) = (hang(cluster).await, Proxy::start(cluster).await);
    let (found, bootstrap) = (finding(cluster, &topic, "hanging").await, proxy.bootstrap());
    let fence = proxy.on::<InitProducerIdRequest>().once().hold_request();
    let owner = async {
        let held = fence.held().await;
        writer.add_partition(&topic, 0).await.unwrap();
        writer.end(3, true).await.unwrap();
        held.release().await;
    };
    let command = [&offered(&found, "abort")[..], &["--fence-owner", "--yes", "--json", "-b", &bootstrap]].concat();
    assert_eq!(tokio::join!(run(cluster, &command), owner).0.exits(3).json()["outcome"], "committed");
    assert!(proxy.seen::<WriteTxnMarkersRequest>().is_empty());
}
