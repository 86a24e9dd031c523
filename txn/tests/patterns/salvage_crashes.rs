//! Salvagers that are killed, and that race.

use fencepost_harness::{Proxy, on_every_broker};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::offset_commit::OffsetCommitRequest;
use fencepost_protocol::messages::offset_fetch::OffsetFetchRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_protocol::messages::txn_offset_commit::TxnOffsetCommitRequest;

use crate::child::Child;
use crate::stage::{Trap, aborted, after, all, before, connect, open_ids, sorted_numbers};

type Step = (&'static str, fn(&Proxy) -> Trap);

/// Each step in which a salvager can die without having committed the copies. The first EndTxn is the original's.
const STEPS: [Step; 12] = [
    ("trying the commit", |proxy| after::<EndTxnRequest>(proxy, 0)),
    ("reading the log", |proxy| after::<FetchRequest>(proxy, 0)),
    ("before taking the id", |proxy| before::<InitProducerIdRequest>(proxy, 0)),
    ("after taking the id", |proxy| after::<InitProducerIdRequest>(proxy, 0)),
    ("looking for the receipt", |proxy| after::<OffsetFetchRequest>(proxy, 4)),
    ("before the marks", |proxy| before::<OffsetCommitRequest>(proxy, 0)),
    ("after the marks", |proxy| after::<OffsetCommitRequest>(proxy, 0)),
    ("before the copies", |proxy| before::<ProduceRequest>(proxy, 0)),
    ("after the copies", |proxy| after::<ProduceRequest>(proxy, 0)),
    ("before the receipt", |proxy| before::<TxnOffsetCommitRequest>(proxy, 0)),
    ("after the receipt", |proxy| after::<TxnOffsetCommitRequest>(proxy, 0)),
    ("before the commit", |proxy| before::<EndTxnRequest>(proxy, 1)),
];

on_every_broker! {
    [v2, v1, kafka39]
    async fn a_salvager_killed_at_any_step_leaves_one_copy(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(2).await);
        let mut survivor = Child::spawn(&cluster.bootstrap());
        for ((step, trap), first) in STEPS.into_iter().zip((0..).step_by(4)) {
            let (token, proxy) = (aborted(&client, &topic, first..first + 4).await, Proxy::start(cluster).await);
            let (trap, mut victim) = (trap(&proxy), Child::spawn(&proxy.bootstrap()));
            victim.tell(format!("salvage {token}")).await;
            let late = trap.await;
            victim.kill().await;

            assert_eq!(survivor.ask(format!("salvage {token}")).await, "salvaged", "{step}");
            late.await;
            assert_eq!(survivor.ask(format!("salvage {token}")).await, "already-salvaged", "{step}");
            assert_eq!(open_ids(&client, token.transactional_id()).await, [""; 0], "{step}");
        }
        assert_eq!(sorted_numbers(cluster, &topic).await, all(0..4 * STEPS.len() as u64));
    }

    async fn a_salvager_killed_as_its_commit_lands_is_not_repeated(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(2).await);
        let (token, proxy) = (aborted(&client, &topic, 0..4).await, Proxy::start(cluster).await);
        let (trap, mut victim) = (before::<EndTxnRequest>(&proxy, 1), Child::spawn(&proxy.bootstrap()));
        victim.tell(format!("salvage {token}")).await;
        let commit = trap.await;
        victim.kill().await;

        // The commit lands after the successor has looked for a receipt, and before it takes the id.
        let (trap, mut successor) = (before::<InitProducerIdRequest>(&proxy, 0), Child::spawn(&proxy.bootstrap()));
        successor.tell(format!("salvage {token}")).await;
        let init = trap.await;
        commit.await;
        init.await;
        assert_eq!(successor.answer().await.unwrap(), "already-salvaged");
        assert_eq!(sorted_numbers(cluster, &topic).await, all(0..4));
    }

    async fn a_salvager_overtaken_at_any_step_publishes_nothing(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(2).await);
        let mut rival = Child::spawn(&cluster.bootstrap());
        for ((step, trap), first) in STEPS.into_iter().zip((0..).step_by(4)) {
            let (token, proxy) = (aborted(&client, &topic, first..first + 4).await, Proxy::start(cluster).await);
            let (trap, mut slow) = (trap(&proxy), Child::spawn(&proxy.bootstrap()));
            slow.tell(format!("salvage {token}")).await;
            let late = trap.await;
            assert_eq!(rival.ask(format!("salvage {token}")).await, "salvaged", "{step}");
            late.await;
            assert_eq!(slow.answer().await.as_deref(), Ok("already-salvaged"), "{step}");
        }
        assert_eq!(sorted_numbers(cluster, &topic).await, all(0..4 * STEPS.len() as u64));
    }

    async fn two_salvagers_that_race_leave_one_copy(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(2).await);
        let [mut one, mut other] = [(); 2].map(|()| Child::spawn(&cluster.bootstrap()));
        for first in (0..20).step_by(4) {
            let order = format!("salvage {}", aborted(&client, &topic, first..first + 4).await);
            let answers = tokio::join!(one.ask(&order), other.ask(&order));
            assert!(answers.0 == "already-salvaged" || answers.1 == "already-salvaged", "{answers:?}");
        }
        assert_eq!(sorted_numbers(cluster, &topic).await, all(0..20));
    }
}
