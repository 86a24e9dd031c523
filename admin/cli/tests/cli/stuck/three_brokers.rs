//! Routing to each coordinator and leader. The steps share one cluster, and the last takes a broker away.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost::{Admin, Client, ConfigChanges};
use fencepost_harness::{Cluster, Flavor, Proxy, RawProducer, Wire, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use serde_json::{Value, json};

use super::stage::{LONG_SESSION, NO_VERIFICATION, follow, visible};
use crate::program::{run, run_at};

#[fencepost_harness::test]
async fn on_three_brokers_every_call_finds_its_broker_and_a_missing_one_is_reported() {
    let cluster = Cluster::builder(Flavor::V2).nodes(3).authorizer().set("transaction.max.timeout.ms", 30_000);
    let cluster = &cluster.set(NO_VERIFICATION.0, NO_VERIFICATION.1).set(LONG_SESSION.0, LONG_SESSION.1).start().await;
    crate::admin::a_new_topic_is_known_to_all_and_each_id_has_its_own_result(cluster).await;
    a_topics_changes_reach_every_broker(cluster).await;
    each_coordinator_and_leader_is_asked(cluster).await;
    an_unreachable_broker_leaves_the_scan_incomplete(cluster).await;
}

/// One new id on each coordinator, by node.
async fn writers(cluster: &Cluster, job: &str) -> BTreeMap<i32, RawProducer> {
    let mut writers = BTreeMap::new();
    // Ids that differ by one in their last character hash to neighbouring partitions.
    for id in (0..3).map(|number| format!("{job}-{number}")) {
        let writer = RawProducer::init_with_timeout(&cluster.bootstrap(), &id, Duration::from_secs(30)).await;
        writers.insert(cluster.transaction_coordinator(&id).await, writer);
    }
    assert_eq!(writers.len(), 3);
    writers
}

/// A topic on these nodes with a hang at offset 0, and a record behind it.
async fn hang(cluster: &Cluster, nodes: &[i32], writer: &mut RawProducer) -> String {
    let topic = cluster.topic_with(1).on_nodes(nodes).set("min.insync.replicas", 1).create().await;
    writer.produce(&topic, 0, &["hung"]).await.unwrap();
    cluster.write(&topic, ["after"]).await;
    topic
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

async fn a_topics_changes_reach_every_broker(cluster: &Cluster) {
    let (topic, admin) = (cluster.topic(1).await, Admin::new(&Client::connect(cluster.bootstrap()).await.unwrap()));
    let views = async || {
        let mut views = Vec::new();
        for node in cluster.node_ids() {
            let view = Wire::connect(cluster.address(node)).await.metadata(&[&topic]).await.topics.remove(0);
            views.push((view.error, view.partitions.len()));
        }
        views
    };
    admin.alter_topic_config(&topic, ConfigChanges::new().set("retention.ms", "5000")).await.unwrap();
    admin.add_partitions(&topic, 2).await.unwrap();
    assert_eq!(views().await, [(ErrorCode::NONE, 2); 3]);
    admin.delete_topics([&topic]).await.all().unwrap();
    assert_eq!(views().await, [(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, 0); 3]);
}

async fn each_coordinator_and_leader_is_asked(cluster: &Cluster) {
    let (job, mut topics) = (unique("billing"), Vec::new());
    let mut writers = writers(cluster, &job).await;
    for (node, writer) in &mut writers {
        topics.push(hang(cluster, &[node % 3 + 1, *node], writer).await);
    }
    let listed = run(cluster, &["list", "--prefix", &job, "--json"]).await.exits(0).json();
    for (row, node) in listed.as_array().unwrap().iter().map(|row| (row, row["coordinator"].as_i64().unwrap() as i32)) {
        assert_eq!(row["transactional_id"], writers[&node].transactional_id);
    }
    let ids = writers.values().map(|writer| writer.transactional_id.as_str());
    let described = run(cluster, &Vec::from_iter(["describe", "--json"].into_iter().chain(ids))).await.exits(0).json();
    assert_eq!(column(&described, "producer_id"), writers.values().map(|writer| writer.producer_id).collect::<Value>());
    let follower = ["describe-producers", "--topic", &topics[0], "--broker-id", "1", "--json"];
    assert!(
        column(&run(cluster, &follower).await.exits(0).json(), "start_offset").as_array().unwrap().contains(&json!(0))
    );

    let findings = run(cluster, &["stuck", "--json"]).await.exits(3).json()["findings"].take();
    assert_eq!(column(&findings, "verdict"), json!(["hanging", "hanging", "hanging"]));
    for found in findings.as_array().unwrap() {
        follow(cluster, found, "abort", &[]).await.exits(0);
        assert_eq!(visible(cluster, found["topic"].as_str().unwrap()).await, ["after"]);
    }

    let proxy = Proxy::start(cluster).await;
    let fenced = run_at(&proxy.bootstrap(), &["fence", "--prefix", &job, "--yes", "--json"], "").await.exits(0).json();
    assert_eq!(column(&fenced, "fenced"), json!([true, true, true]));
    assert!(proxy.seen::<InitProducerIdRequest>().iter().all(|(_, init)| init.transaction_timeout_ms >= 10_000));
}

async fn an_unreachable_broker_leaves_the_scan_incomplete(cluster: &Cluster) {
    let job = unique("billing");
    let mut writers = writers(cluster, &job).await;
    let seen = hang(cluster, &[1], writers.get_mut(&2).unwrap()).await;
    let owner_lost = hang(cluster, &[2], writers.get_mut(&3).unwrap()).await;
    let leader_lost = hang(cluster, &[3], writers.get_mut(&1).unwrap()).await;
    cluster.kill(3).await;

    let (bootstrap, lost) = (cluster.address(1).to_string(), cluster.address(3).to_string());
    let command = async |arguments: &[&str]| run_at(&bootstrap, arguments, "").await;
    let scan = ["stuck", "--topic", &seen, "--topic", &owner_lost, "--topic", &leader_lost, "--json"];
    let marker = ["abort", "--topic", &owner_lost, "--partition", "0", "--start-offset", "0", "--force", "--yes"];
    let (list, fence) = (["list", "--prefix", &job, "--json"], ["fence", "--prefix", &job, "--yes"]);
    let (scan, marker, list, fence) = tokio::join!(command(&scan), command(&marker), command(&list), command(&fence));

    let report = scan.exits(1).says("the scan is incomplete").says(&lost).says(&leader_lost).json();
    let findings = report["findings"].as_array().unwrap().iter();
    let verdicts: BTreeMap<_, _> =
        findings.map(|found| (found["topic"].as_str().unwrap(), &found["verdict"])).collect();
    assert_eq!(json!([report["complete"], verdicts]), json!([false, { &seen: "hanging", &owner_lost: "unknown" }]));
    marker.exits(5);
    assert_eq!(list.exits(1).says("incomplete").json().as_array().unwrap().len(), 2);
    fence.exits(1).says("nothing was fenced");
}
