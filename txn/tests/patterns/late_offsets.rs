//! A broker before 4.0 forgets a transaction's offsets when it refuses a late request of an earlier epoch. Receipts and
//! a group's positions are such offsets.

use fencepost_harness::{Cluster, Proxy, on_every_broker, unique};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::txn_offset_commit::TxnOffsetCommitRequest;
use fencepost_txn::{PositionStore, Salvaged, SourceWriter, Token, salvage};

use crate::child::Child;
use crate::source::{position, write};
use crate::stage::{Late, aborted, all, before, connect, numbers};

/// A salvager dies with its receipt on the way, and that arrives just before its successor's commit, which is held.
async fn overtaken(cluster: &Cluster, proxy: &Proxy, token: &Token) -> (Child, Late) {
    let slow = Proxy::start(cluster).await;
    let (trap, mut victim) = (before::<TxnOffsetCommitRequest>(&slow, 0), Child::spawn(&slow.bootstrap()));
    victim.tell(format!("salvage {token}")).await;
    let receipt = trap.await;
    victim.kill().await;

    let (trap, mut successor) = (before::<EndTxnRequest>(proxy, 1), Child::spawn(&proxy.bootstrap()));
    successor.tell(format!("salvage {token}")).await;
    let commit = trap.await;
    receipt.await;
    (successor, commit)
}

on_every_broker! {
    async fn a_late_receipt_does_not_erase_the_successors(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        let (token, proxy) = (aborted(&client, &topic, 0..2).await, Proxy::start(cluster).await);
        let (mut successor, commit) = overtaken(cluster, &proxy, &token).await;
        commit.await;
        assert_eq!(successor.answer().await.unwrap(), "salvaged");
        assert_eq!(salvage(&client, &token).dry_run().await.unwrap(), Salvaged::AlreadyRepublished);
        assert_eq!(numbers(cluster, &topic).await, all(0..2));
    }

    async fn a_late_receipt_brings_no_second_copy_if_the_successor_dies_too(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        let (token, proxy) = (aborted(&client, &topic, 0..2).await, Proxy::start(cluster).await);
        let (successor, commit) = overtaken(cluster, &proxy, &token).await;
        successor.kill().await;
        commit.await;
        assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::AlreadyRepublished);
        assert_eq!(salvage(&client, &token).dry_run().await.unwrap(), Salvaged::AlreadyRepublished);
        assert_eq!(numbers(cluster, &topic).await, all(0..2));
    }

    async fn a_predecessors_late_positions_do_not_erase_those_in_a_group(cluster) {
        let (name, topic, slow) = (unique("ledger"), cluster.topic(1).await, Proxy::start(cluster).await);
        let (trap, mut victim) = (before::<TxnOffsetCommitRequest>(&slow, 0), Child::spawn(&slow.bootstrap()));
        victim.tell(format!("load {name} group {topic} {topic} 1")).await;
        let positions = trap.await;
        victim.kill().await;

        let proxy = Proxy::start(cluster).await;
        let builder = SourceWriter::builder(&connect(proxy.bootstrap()).await, name, PositionStore::group(&topic));
        let mut writer = builder.clone().start().await.unwrap();
        write(&mut writer, &topic, "wal", 0..2).await;
        let trap = before::<EndTxnRequest>(&proxy, 0);
        let (committed, ()) = tokio::join!(writer.commit(), async {
            let commit = trap.await;
            positions.await;
            commit.await;
        });
        assert_eq!(committed.unwrap(), 2);
        assert_eq!(position(&builder.start().await.unwrap(), "wal"), Some("2"));
        assert_eq!(numbers(cluster, &topic).await, all(0..2));
    }
}
