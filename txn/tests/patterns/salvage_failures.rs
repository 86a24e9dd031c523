//! Salvage and the sink when Kafka loses a marker, or a log's tail.

use std::time::Duration;

use fencepost_client::{Client, ErrorKind, Outcome, Record};
use fencepost_harness::java::Isolation::ReadCommitted;
use fencepost_harness::{Cluster, Flavor, Proxy, unique};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_txn::{CheckpointSink, OnAborted, Salvaged, SinkState, Token, resume, salvage};

use crate::stage::{aborted, connect, fails, prepare, salvage_name};

/// One test for each protocol, so that one cluster serves all cases.
#[fencepost_harness::test(long)]
async fn lost_markers_and_tails_under_v2() {
    all_cases(&Cluster::pair(Flavor::V2).start().await).await;
}

#[fencepost_harness::test(long)]
async fn lost_markers_and_tails_under_v1() {
    all_cases(&Cluster::pair(Flavor::V1).start().await).await;
}

async fn all_cases(cluster: &Cluster) {
    the_originals_lost_abort_marker_is_written_before_the_copies(cluster).await;
    the_copies_lost_commit_marker_is_written_by_the_next_salvage(cluster).await;
    a_sink_keeps_a_token_until_its_markers_are_seen(cluster).await;
    a_cut_tail_is_reported_lost(cluster).await;
}

/// A topic whose partition 0 has no leader while node 2 is down.
async fn fragile_topic(cluster: &Cluster) -> String {
    cluster.topic_on(&[&[2], &[1]]).await
}

async fn take_down(cluster: &Cluster, topic: &str) {
    cluster.kill(2).await;
    cluster.leaderless(topic, 0).await;
}

async fn bring_back(cluster: &Cluster, topic: &str) {
    cluster.start(2).await;
    assert_eq!(cluster.leader(topic, 0).await, 2);
    cluster.in_sync().await;
}

async fn hasty(cluster: &Cluster) -> Client {
    Client::builder(cluster.address(1).to_string()).timeout(Duration::from_secs(8)).connect().await.unwrap()
}

async fn lacks_its_marker(cluster: &Cluster, topic: &str) -> bool {
    cluster.batches(topic, 0).await.last().is_some_and(|batch| !batch.is_control())
}

async fn the_originals_lost_abort_marker_is_written_before_the_copies(cluster: &Cluster) {
    let (client, topic) = (connect(cluster.bootstrap()).await, fragile_topic(cluster).await);
    let token = prepare(&client, &topic, 0..2).await;
    take_down(cluster, &topic).await;
    drop(resume(&hasty(cluster).await, &token).abort().await);
    bring_back(cluster, &topic).await;
    assert!(lacks_its_marker(cluster, &topic).await);

    assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::Republished);
    assert_eq!(cluster.read_values(&topic, ReadCommitted).await, ["0", "1"]);
}

async fn the_copies_lost_commit_marker_is_written_by_the_next_salvage(cluster: &Cluster) {
    let (client, topic) = (connect(cluster.bootstrap()).await, fragile_topic(cluster).await);
    // The commit is held on its way to the coordinator, which must outlive node 2.
    let token = loop {
        let token = aborted(&client, &topic, 0..2).await;
        if cluster.transaction_coordinator(&salvage_name(&token)).await == 1 {
            break token;
        }
    };
    let proxy = Proxy::start(cluster).await;
    let name = salvage_name(&token);
    let holding = proxy.on::<EndTxnRequest>().when(move |end| end.transactional_id == name).hold_request();
    let commit = tokio::select! {
        result = salvage(&connect(proxy.bootstrap()).await, &token).into_future() => panic!("it ended: {result:?}"),
        commit = holding.held() => commit,
    };
    take_down(cluster, &topic).await;
    assert!(commit.release().await.error.is_ok());
    let unseen = salvage(&hasty(cluster).await, &token).await.unwrap_err();
    assert!(unseen.to_string().contains("its copies are committed"), "{unseen:?}");
    bring_back(cluster, &topic).await;
    assert!(lacks_its_marker(cluster, &topic).await);

    assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::AlreadyRepublished);
    assert_eq!(cluster.read_values(&topic, ReadCommitted).await, ["0", "1"]);
}

async fn checkpoint(sink: &mut CheckpointSink, topic: &str, records: &[(i32, &str)], number: u64) -> SinkState {
    for (partition, value) in records {
        sink.send(topic, Record::new(value).partition(*partition)).await.unwrap();
    }
    sink.snapshot(number).await.unwrap()
}

async fn a_sink_keeps_a_token_until_its_markers_are_seen(cluster: &Cluster) {
    let (topic, prefix) = (fragile_topic(cluster).await, unique("orders"));
    let (mut sink, _) = CheckpointSink::builder(&hasty(cluster).await, &prefix, 1, 0).recover(&[]).await.unwrap();
    let first = checkpoint(&mut sink, &topic, &[(0, "a"), (1, "b")], 1).await;
    take_down(cluster, &topic).await;
    sink.commit(1).await.unwrap_err();
    let second = sink.snapshot(2).await.unwrap();
    assert_eq!(second.tokens(), first.tokens());
    drop(sink);
    bring_back(cluster, &topic).await;
    assert!(lacks_its_marker(cluster, &topic).await);

    let client = connect(cluster.bootstrap()).await;
    let (_, recovered) = CheckpointSink::builder(&client, &prefix, 2, 0).recover(&[second]).await.unwrap();
    assert_eq!(recovered.committed(), first.tokens());
    assert_eq!(cluster.read_values(&topic, ReadCommitted).await, ["a", "b"]);
}

async fn a_cut_tail_is_reported_lost(cluster: &Cluster) {
    let (client, prefix) = (connect(cluster.bootstrap()).await, unique("orders"));
    let topic = cluster.topic_on(&[&[1, 2]]).await;
    let (mut sink, _) = CheckpointSink::builder(&client, &prefix, 1, 0).recover(&[]).await.unwrap();
    for value in ["a", "b"] {
        sink.send(&topic, Record::new(value)).await.unwrap();
    }
    sink.writer().await.unwrap().flush().await.unwrap();
    cluster.stop_followers(&topic, 0).await;
    let states = [checkpoint(&mut sink, &topic, &[(0, "c"), (0, "d")], 1).await];
    let token: &Token = &states[0].tokens()[0];
    cluster.elect_unclean(&topic, 0).await;
    cluster.write(&topic, ["x", "y"]).await;

    let lost = fails(salvage(&client, token).dry_run().await, ErrorKind::Lost, "");
    assert_ne!(lost.outcome(), Some(Outcome::Committed));
    fails(salvage(&client, token).await, ErrorKind::Lost, "");
    let builder = CheckpointSink::builder(&client, &prefix, 2, 0);
    for policy in [OnAborted::Salvage, OnAborted::Fail] {
        fails(builder.clone().on_aborted(policy).recover(&states).await, ErrorKind::Lost, "");
    }
    for _ in 0..2 {
        let (_, recovered) = builder.clone().on_aborted(OnAborted::ReportLoss).recover(&states).await.unwrap();
        assert_eq!((recovered.committed(), recovered.lost()), (&[][..], states[0].tokens()));
    }
    assert!(cluster.committed_values(&topic).await.ends_with(&["x".to_owned(), "y".to_owned()]));
}
