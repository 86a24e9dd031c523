//! Each kind of incident gets its verdict, and the printed command frees the readers of exactly what was committed.

use std::time::{Duration, SystemTime};

use fencepost::{Admin, Client};
use fencepost_harness::{Cluster, Flavor, Wire, eventually, unique};
use fencepost_protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use fencepost_protocol::messages::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use fencepost_protocol::records::{BatchBuilder, Stamp, stamp};
use serde_json::json;

use super::stage::{commit_offset, finding, follow, hang, offered, paste, stuck, visible, writer};
use crate::program::{prepare, run};

where_hangs_happen!(everywhere:
    a_true_hang_is_aborted_by_the_printed_line,
    a_hang_stamped_in_the_future_is_found,
    a_hang_on_the_offsets_topic_names_its_group,
    a_hang_whose_producer_is_busy_elsewhere_is_aborted_by_choice,
    a_lost_commit_marker_is_never_called_hanging,
    a_commit_that_waits_for_its_marker_gets_that_marker,
    a_crashed_writers_prepared_transaction_has_both_ways_to_end
);
where_hangs_happen!(with_owners:
    an_adopted_hang_is_discarded_by_fencing,
    a_write_after_the_abort_is_hanging,
    an_abort_that_waits_for_its_marker_gets_that_marker,
    a_hang_whose_first_records_are_deleted_is_undecided
);

async fn a_true_hang_is_aborted_by_the_printed_line(cluster: &Cluster) {
    let ((topic, writer), blocked, past) = (hang(cluster).await, unique("shipping"), unique("audit"));
    commit_offset(cluster, &blocked, &topic, 1).await;
    commit_offset(cluster, &past, &topic, 3).await;
    assert_eq!(visible(cluster, &topic).await, ["before"]);

    let found = finding(cluster, &topic, "hanging").await;
    let keys = ["topic", "partition", "start_offset", "producer_id", "producer_epoch", "held_back", "groups"];
    assert_eq!(
        json!(keys.map(|key| &found[key])),
        json!([topic, 0, 1, writer.producer_id, writer.epoch, 2, [blocked]])
    );
    let owner = (cluster.flavor() != Flavor::Kafka28).then_some(&writer.transactional_id);
    assert_eq!(found["transactional_id"], json!(owner));

    paste(cluster, &stuck(cluster, &topic, &[]).await.exits(3).stdout, "abort").await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["before", "after"]);
    assert!(stuck(cluster, &topic, &[]).await.exits(0).stdout.starts_with("No transaction"));
    follow(cluster, &found, "abort", &[]).await.exits(5).says("ended already");
}

async fn a_hang_stamped_in_the_future_is_found(cluster: &Cluster) {
    let (topic, writer) = (cluster.topic(1).await, writer(cluster, &unique("billing")).await);
    let next_year = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(365 * 86_400)).as_millis();
    let mut builder = BatchBuilder::new(Vec::new());
    builder.append(next_year as i64, None, Some(b"hung"), &[]);
    let (mut batch, producer_id, producer_epoch) = (builder.finish(), writer.producer_id, writer.epoch);
    stamp(&mut batch, Stamp { producer_id, producer_epoch, base_sequence: 0, transactional: true });
    let data = TopicProduceData::default().name(&topic);
    let data = data.partition_data(vec![PartitionProduceData::default().records(Some(batch.into()))]);
    let request = ProduceRequest::default().transactional_id(writer.transactional_id).acks(-1).timeout_ms(30_000);
    Wire::connect(cluster.bootstrap()).await.call(9, &request.topic_data(vec![data])).await;
    cluster.write(&topic, ["after"]).await;

    follow(cluster, &finding(cluster, &topic, "hanging").await, "abort", &[]).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["after"]);
}

async fn a_hang_on_the_offsets_topic_names_its_group(cluster: &Cluster) {
    let (topic, group, writer) = (cluster.topic(1).await, unique("shipping"), writer(cluster, &unique("etl")).await);
    commit_offset(cluster, &group, &topic, 3).await;
    let partition = TxnOffsetCommitRequestPartition::default().committed_offset(9);
    let request = TxnOffsetCommitRequest::default()
        .transactional_id(&writer.transactional_id)
        .group_id(&group)
        .producer_id(writer.producer_id)
        .producer_epoch(writer.epoch)
        .topics(vec![TxnOffsetCommitRequestTopic::default().name(&topic).partitions(vec![partition])]);
    let answer = Wire::to_group_coordinator(&cluster.bootstrap(), &group).await.call(3, &request).await;
    assert!(answer.topics[0].partitions[0].error.is_ok(), "{answer:?}");
    let admin = Admin::new(&Client::connect(cluster.bootstrap()).await.unwrap());
    assert_eq!(admin.group_offsets([&group]).await.all().unwrap()[0].get(&topic, 0).unwrap().next_offset(), 3);

    let report = run(cluster, &["stuck", "--settle", "50ms", "--json"]).await.exits(3).json();
    let found = report["findings"].as_array().unwrap().iter().find(|found| found["producer_id"] == writer.producer_id);
    let found = found.unwrap_or_else(|| panic!("{report:#}"));
    let verdict = if cluster.flavor() == Flavor::Kafka28 { "no-owner" } else { "hanging" };
    assert_eq!(
        json!([found["verdict"], found["topic"], found["groups"]]),
        json!([verdict, "__consumer_offsets", [group]])
    );
    follow(cluster, found, "abort", &[]).await.exits(0);
    assert_eq!(cluster.group_offset(&group, &topic, 0).await, Some(3));
}

async fn a_hang_whose_producer_is_busy_elsewhere_is_aborted_by_choice(cluster: &Cluster) {
    let ((topic, mut writer), elsewhere) = (hang(cluster).await, cluster.topic(1).await);
    for value in ["first", "second"] {
        writer.add_partition(&elsewhere, 0).await.unwrap();
        writer.produce(&elsewhere, 0, &[value]).await.unwrap();
        if value == "first" {
            writer.end(3, true).await.unwrap();
        }
    }
    let found = finding(cluster, &topic, "undecided").await;
    let unforced: Vec<_> = offered(&found, "abort").into_iter().filter(|word| *word != "--force").collect();
    run(cluster, &[&unforced[..], &["--yes"]].concat()).await.exits(5).says("must be forced");
    assert!(run(cluster, &offered(&found, "save")).await.exits(0).stdout.contains("\"hung\""));

    follow(cluster, &found, "abort", &[]).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["before", "after"]);
    writer.end(3, true).await.unwrap();
    assert_eq!(cluster.committed_values(&elsewhere).await, ["first", "second"]);
}

/// To both the coordinator and the log, a partition that was never added looks like one whose marker was lost.
async fn a_lost_commit_marker_is_never_called_hanging(cluster: &Cluster) {
    let (topic, elsewhere, id) = (cluster.topic(1).await, cluster.topic(1).await, unique("billing"));
    let mut first = writer(cluster, &id).await;
    first.add_partition(&topic, 0).await.unwrap();
    first.produce(&topic, 0, &["aborted"]).await.unwrap();
    first.end(3, false).await.unwrap();
    first.add_partition(&elsewhere, 0).await.unwrap();
    first.produce(&topic, 0, &["committed"]).await.unwrap();
    first.end(3, true).await.unwrap();
    let found = finding(cluster, &topic, "undecided").await;
    assert_eq!(found["markers"], json!([{ "offset": 1, "producer_epoch": first.epoch, "committed": false }]));

    // The same epoch then aborts another transaction, and a new epoch begins none.
    first.add_partition(&elsewhere, 0).await.unwrap();
    first.end(3, false).await.unwrap();
    finding(cluster, &topic, "undecided").await;
    let mut second = writer(cluster, &id).await;
    finding(cluster, &topic, "undecided").await;
    // A write of the new epoch hangs behind it, so that only the first batch tells of the old one.
    second.produce(&topic, 0, &["late"]).await.unwrap();
    let found = finding(cluster, &topic, "undecided").await;

    assert_eq!(follow(cluster, &found, "commit", &["--json"]).await.exits(0).json()["outcome"], "committed");
    assert_eq!(visible(cluster, &topic).await, ["committed", "late"]);
}

/// Decides a transaction while its topic refuses any batch as large as a marker, and gives the topic.
async fn unmarked(cluster: &Cluster, commit: bool) -> String {
    // One record of one byte takes 69 bytes, and a marker 78.
    let topic = cluster.topic_with(1).set("max.message.bytes", 72).create().await;
    let mut writer = writer(cluster, &unique("billing")).await;
    writer.add_partition(&topic, 0).await.unwrap();
    writer.produce(&topic, 0, &["x"]).await.unwrap();
    writer.end(3, commit).await.unwrap();
    let refused =
        || async { cluster.log(1).contains(&format!("while sending txn marker for {}", writer.transactional_id)) };
    eventually("the marker to be refused", refused).await;
    topic
}

async fn a_commit_that_waits_for_its_marker_gets_that_marker(cluster: &Cluster) {
    let topic = unmarked(cluster, true).await;
    let found = finding(cluster, &topic, "unmarked-commit").await;
    follow(cluster, &found, "commit", &[]).await.exits(1).says("max.message.bytes");
    cluster.configure_topic(&topic, "max.message.bytes", 1000).await;
    if cluster.flavor() != Flavor::Kafka28 {
        let opposite = [&["abort", "--force", "--yes"], &offered(&found, "commit")[1..]].concat();
        run(cluster, &opposite).await.exits(5).says("has committed it");
    }
    follow(cluster, &found, "commit", &[]).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["x"]);
}

async fn an_abort_that_waits_for_its_marker_gets_that_marker(cluster: &Cluster) {
    let topic = unmarked(cluster, false).await;
    cluster.configure_topic(&topic, "max.message.bytes", 1000).await;
    follow(cluster, &finding(cluster, &topic, "unmarked-abort").await, "abort", &[]).await.exits(0);
    cluster.write(&topic, ["after"]).await;
    assert_eq!(visible(cluster, &topic).await, ["after"]);
}

async fn a_crashed_writers_prepared_transaction_has_both_ways_to_end(cluster: &Cluster) {
    let other_way = if cluster.flavor() == Flavor::Kafka28 { "abort" } else { "fence" };
    for (way, expected) in [("commit", &["prepared", "after"][..]), (other_way, &["after"])] {
        let topic = cluster.topic(1).await;
        prepare(cluster, &topic, &unique("billing"), "prepared\n").await;
        cluster.write(&topic, ["after"]).await;
        follow(cluster, &finding(cluster, &topic, "open").await, way, &[]).await.exits(0);
        assert_eq!(visible(cluster, &topic).await, expected);
    }
}

async fn an_adopted_hang_is_discarded_by_fencing(cluster: &Cluster) {
    let (topic, old) = hang(cluster).await;
    let mut successor = writer(cluster, &old.transactional_id).await;
    successor.add_partition(&topic, 0).await.unwrap();
    successor.produce(&topic, 0, &["new"]).await.unwrap();
    let found = finding(cluster, &topic, "adopted").await;
    let marker = ["abort", "--topic", &topic, "--partition", "0", "--start-offset", "1", "--force", "--yes"];
    run(cluster, &marker).await.exits(5).says("would tear");
    follow(cluster, &found, "fence", &[]).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["before", "after"]);
}

async fn a_write_after_the_abort_is_hanging(cluster: &Cluster) {
    let (topic, mut writer) = (cluster.topic(1).await, writer(cluster, &unique("billing")).await);
    for (value, commit) in [("committed", true), ("aborted", false)] {
        writer.add_partition(&topic, 0).await.unwrap();
        writer.produce(&topic, 0, &[value]).await.unwrap();
        writer.complete(commit).await;
    }
    assert_eq!(cluster.committed_values(&topic).await, ["committed"]);
    writer.produce(&topic, 0, &["late"]).await.unwrap();
    cluster.write(&topic, ["after"]).await;
    follow(cluster, &finding(cluster, &topic, "hanging").await, "abort", &[]).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["committed", "after"]);
}

async fn a_hang_whose_first_records_are_deleted_is_undecided(cluster: &Cluster) {
    let (topic, _) = hang(cluster).await;
    cluster.delete_records(&topic, 0, 2).await;
    let found = finding(cluster, &topic, "undecided").await;
    assert_eq!(json!([found["start_offset"], found["held_back"]]), json!([1, 1]));
    assert!(run(cluster, &offered(&found, "save")).await.exits(0).stdout.contains("\"after\""));
    follow(cluster, &found, "abort", &[]).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["after"]);
}
