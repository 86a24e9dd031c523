//! One TxnOffsetCommit of a `copy` is stranded, and arrives during its next transaction.
//!
//! Kafka 3.9 refuses it, and then forgets the offsets of that next transaction, whose records still commit.

use fencepost_harness::{Cluster, Flavor, Proxy, eventually, unique};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::txn_offset_commit::TxnOffsetCommitRequest;

use crate::program::{command, finish, run, signal};

enum Arrival {
    /// The copy can still see that its offsets are no longer pending.
    AfterTheNextOffsets,
    JustBeforeTheNextCommit,
}

async fn assert_a_rerun_after_sigterm_repeats_nothing(arrival: Arrival) {
    let cluster = Cluster::shared(Flavor::Kafka39).await;
    let from = cluster.topic(1).await;
    let to = cluster.topic(1).await;
    let name = unique("copying");
    let copy = ["copy", &from, &to, "--group", &name, "--transactional-id", &name, "--json"];
    let proxy = Proxy::start(cluster).await;
    let stranding = proxy.on::<TxnOffsetCommitRequest>().once().hold_request_and_cut();
    cluster.write(&from, ["a"]).await;
    let child = command(&proxy.bootstrap(), &copy).spawn().unwrap();
    let stranded = stranding.held().await;
    eventually("the first commit", || async { cluster.group_offset(&name, &from, 0).await == Some(1) }).await;

    let late = match arrival {
        Arrival::AfterTheNextOffsets => {
            let replies = proxy.on::<TxnOffsetCommitRequest>().once().hold_reply();
            cluster.write(&from, ["b"]).await;
            let stored = replies.held().await;
            let late = stranded.release().await;
            stored.release();
            late
        }
        Arrival::JustBeforeTheNextCommit => {
            let commits = proxy.on::<EndTxnRequest>().once().hold_request();
            cluster.write(&from, ["b"]).await;
            let commit = commits.held().await;
            let late = stranded.release().await;
            commit.release().await;
            late
        }
    };
    assert!(!late.topics[0].partitions[0].error.is_ok(), "{late:?}");
    eventually("the second commit", || async { cluster.committed(&to).await.len() >= 2 }).await;
    signal(&child, "TERM").await;
    assert_eq!(finish(child).await.exits(0).json()["records"], 2);

    let rerun = run(cluster, &[&copy[..], &["--until-end"]].concat()).await.exits(0);
    assert_eq!(cluster.committed_values(&to).await, ["a", "b"]);
    assert_eq!(rerun.json()["records"], 0);
    let sent = proxy.seen::<TxnOffsetCommitRequest>();
    let for_b = sent.iter().filter(|(_, request)| request.topics[0].partitions[0].committed_offset == 2);
    assert!(for_b.count() > 1, "the broker has not forgotten the offsets, so nothing was tested");
}

#[fencepost_harness::test]
async fn offsets_that_are_forgotten_before_the_commit_bring_no_second_copy() {
    assert_a_rerun_after_sigterm_repeats_nothing(Arrival::AfterTheNextOffsets).await;
}

#[fencepost_harness::test]
async fn offsets_that_are_forgotten_at_the_commit_bring_no_second_copy() {
    assert_a_rerun_after_sigterm_repeats_nothing(Arrival::JustBeforeTheNextCommit).await;
}
