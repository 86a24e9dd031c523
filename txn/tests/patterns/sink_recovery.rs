//! What a sink's recovery does about a transaction that the broker has aborted.

use fencepost_client::{Client, ErrorKind, Outcome, Result};
use fencepost_harness::{Cluster, Flavor, on_every_broker, unique};
use fencepost_txn::{CheckpointSink, CheckpointSinkBuilder, OnAborted, Recovered, SinkState, Token, resume, salvage};

use crate::stage::{abort, all, checkpoint, connect, fails, numbers};

/// A durable checkpoint of three transactions with two numbers each, of which the second is aborted.
pub(crate) struct Wreck {
    client: Client,
    prefix: String,
    state: SinkState,
}

impl Wreck {
    pub(crate) async fn new(cluster: &Cluster, topics: [&str; 3]) -> Self {
        let (client, prefix) = (connect(cluster.bootstrap()).await, unique("orders"));
        let (mut sink, _) = CheckpointSink::builder(&client, &prefix, 1, 0).recover(&[]).await.unwrap();
        checkpoint(&mut sink, topics[0], 0..2, 1).await;
        checkpoint(&mut sink, topics[1], 2..4, 2).await;
        let state = checkpoint(&mut sink, topics[2], 4..6, 3).await;
        abort(&client, &state.tokens()[1]).await;
        Self { client, prefix, state }
    }

    pub(crate) fn tokens(&self) -> &[Token] {
        self.state.tokens()
    }

    pub(crate) async fn recover(
        &self,
        adjust: fn(CheckpointSinkBuilder) -> CheckpointSinkBuilder,
    ) -> Result<Recovered> {
        let builder = adjust(CheckpointSink::builder(&self.client, &self.prefix, 2, 0));
        Ok(builder.recover(std::slice::from_ref(&self.state)).await?.1)
    }

    pub(crate) async fn last_outcome(&self) -> Outcome {
        resume(&self.client, &self.tokens()[2]).status().await.unwrap().outcome()
    }
}

on_every_broker! {
    async fn salvage_is_the_default_and_keeps_the_order(cluster) {
        let topic = cluster.topic(1).await;
        let wreck = Wreck::new(cluster, [&topic; 3].map(String::as_str)).await;
        for _ in 0..2 {
            let recovered = wreck.recover(|builder| builder).await.unwrap();
            assert_eq!((recovered.committed(), recovered.salvaged()), wreck.tokens().split_at(1));
            assert_eq!(recovered.lost(), []);
        }
        assert_eq!(numbers(cluster, &topic).await, all(0..6));
    }
}

#[fencepost_harness::test]
async fn the_policy_to_fail_leaves_the_later_ones_open_until_an_operator_has_salvaged() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let wreck = Wreck::new(cluster, [&topic; 3].map(String::as_str)).await;
    let failed = wreck.recover(|builder| builder.on_aborted(OnAborted::Fail)).await;
    assert_eq!(fails(failed, ErrorKind::Transaction, "recover worker 0 of run 1").outcome(), Some(Outcome::Aborted));
    assert_eq!(wreck.last_outcome().await, Outcome::Open);

    salvage(&wreck.client, &wreck.tokens()[1]).await.unwrap();
    let recovered = wreck.recover(|builder| builder.on_aborted(OnAborted::Fail)).await.unwrap();
    assert_eq!(recovered.salvaged(), &wreck.tokens()[1..2]);
    assert_eq!(numbers(cluster, &topic).await, [0, 1, 4, 5, 2, 3]);
}

#[fencepost_harness::test]
async fn the_policy_to_report_goes_on_and_names_the_loss() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let wreck = Wreck::new(cluster, [&topic; 3].map(String::as_str)).await;
    let recovered = wreck.recover(|builder| builder.on_aborted(OnAborted::ReportLoss)).await.unwrap();
    assert_eq!((recovered.committed().len(), recovered.lost()), (2, &wreck.tokens()[1..2]));
    assert_eq!(numbers(cluster, &topic).await, [0, 1, 4, 5]);
}

#[fencepost_harness::test]
async fn nothing_is_aborted_that_could_not_be_brought_back() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (whole, cut) = (cluster.topic(1).await, cluster.topic(1).await);
    let wreck = Wreck::new(cluster, [&whole, &whole, &cut]).await;
    cluster.delete_records(&cut, 0, 1).await;
    fails(wreck.recover(|builder| builder).await, ErrorKind::Lost, "1 of its 2 records");
    assert_eq!((wreck.last_outcome().await, numbers(cluster, &whole).await), (Outcome::Open, all(0..2)));
}

#[fencepost_harness::test]
async fn an_unproven_outcome_fails_recovery_under_every_policy() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (kept, emptied) = (cluster.topic(1).await, cluster.topic(1).await);
    let wreck = Wreck::new(cluster, [&kept, &emptied, &kept]).await;
    cluster.delete_records(&emptied, 0, 3).await;
    fails(wreck.recover(|builder| builder).await, ErrorKind::Lost, "2 of its 2 records");
    let failed = wreck.recover(|builder| builder.on_aborted(OnAborted::Fail)).await;
    let reported = wreck.recover(|builder| builder.on_aborted(OnAborted::ReportLoss)).await;
    assert_eq!([failed, reported].map(|result| result.unwrap_err().outcome()), [Some(Outcome::Unknown); 2]);
    assert_eq!(wreck.last_outcome().await, Outcome::Open);
}

#[fencepost_harness::test]
async fn a_run_that_was_not_raised_is_refused_before_anything_is_committed() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let Wreck { client, prefix, state } = Wreck::new(cluster, [&topic; 3].map(String::as_str)).await;
    let states = [state];
    fails(
        CheckpointSink::builder(&client, &prefix, 1, 0).recover(&states).await,
        ErrorKind::InvalidInput,
        "raise the run",
    );
    fails(CheckpointSink::builder(&client, "", 2, 0).recover(&states).await, ErrorKind::InvalidInput, "prefix");
    fails(
        CheckpointSink::builder(&client, &prefix, 2, 0).slots(2).recover(&states).await,
        ErrorKind::InvalidInput,
        "3 slots",
    );
    assert_eq!(resume(&client, &states[0].tokens()[0]).status().await.unwrap().outcome(), Outcome::Open);
}
