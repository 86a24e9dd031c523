//! A sink's checkpoints, slots and ids while it runs.

use fencepost_client::{Client, ErrorKind, Outcome, Record};
use fencepost_harness::java::Isolation;
use fencepost_harness::{Cluster, Flavor, Proxy, eventually, on_every_broker, unique};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_txn::{CheckpointSink, SinkState, Token, resume};

use crate::stage::{NONE, abort, all, before, checkpoint, commits, connect, fails, numbers, open_ids};

async fn start(client: &Client, prefix: &str, run: u64) -> CheckpointSink {
    CheckpointSink::builder(client, prefix, run, 0).slots(3).recover(&[]).await.unwrap().0
}

fn ids(state: &SinkState) -> Vec<&str> {
    state.tokens().iter().map(Token::transactional_id).collect()
}

on_every_broker! {
    async fn three_slots_serve_any_number_of_checkpoints(cluster) {
        let (client, topic, prefix) = (connect(cluster.bootstrap()).await, cluster.topic(1).await, unique("orders"));
        let mut sink = start(&client, &prefix, 7).await;
        for number in 0..8 {
            let state = checkpoint(&mut sink, &topic, number * 2..number * 2 + 2, number).await;
            assert_eq!((state.run(), state.worker(), state.checkpoint()), (7, 0, number));
            assert_eq!(ids(&state), [format!("{prefix}-7-0-{}", number % 2)]);
            assert_eq!(state.tokens()[0].timeout().as_secs(), 15 * 60);
            sink.commit(number).await.unwrap();
        }
        assert_eq!(numbers(cluster, &topic).await, all(0..16));
    }

    async fn a_driver_commits_in_the_workers_place(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        let (driver, mut sink) = (connect(cluster.bootstrap()).await, start(&client, &unique("orders"), 1).await);
        for number in 0..5 {
            let state = checkpoint(&mut sink, &topic, number..number + 1, number).await;
            for token in SinkState::from_bytes(&state.to_bytes()).unwrap().tokens() {
                resume(&driver, token).commit().await.unwrap();
            }
            assert_eq!(numbers(cluster, &topic).await, all(0..number + 1));
            sink.commit(number).await.unwrap();
        }
    }
}

on_every_broker! {
    [v2, v1, kafka39]
    async fn an_id_whose_init_went_unanswered_is_retired(cluster) {
        let (topic, proxy, prefix) = (cluster.topic(1).await, Proxy::start(cluster).await, unique("orders"));
        let stray = proxy.on::<InitProducerIdRequest>().once().hold_request_and_cut();
        let mut sink = start(&connect(proxy.bootstrap()).await, &prefix, 1).await;
        let state = checkpoint(&mut sink, &topic, 0..2, 1).await;
        assert_eq!(ids(&state), [format!("{prefix}-1-0-1")]);
        assert!(stray.held().await.release().await.error.is_ok());
        sink.commit(1).await.unwrap();
        assert_eq!(numbers(cluster, &topic).await, all(0..2));
    }

    async fn only_earlier_runs_of_the_same_prefix_are_fenced_and_only_after_a_checkpoint(cluster) {
        let (client, topic, prefix) = (connect(cluster.bootstrap()).await, cluster.topic(1).await, unique("orders"));
        for (prefix, run) in [(&prefix, 1), (&prefix, 3), (&format!("{prefix}-eu"), 1), (&format!("{prefix}-1"), 1)] {
            checkpoint(&mut start(&client, prefix, run).await, &topic, 0..1, 1).await;
        }
        let mut sink = start(&client, &prefix, 2).await;
        checkpoint(&mut sink, &topic, 0..0, 1).await;
        // The checkpoint that it was restored from says nothing of this run's other workers.
        sink.commit(0).await.unwrap();
        fails(sink.fence_earlier_runs().await, ErrorKind::Refused, "no durable checkpoint");
        fails(sink.fence_grid(0..2, 1, 1).await, ErrorKind::Refused, "no durable checkpoint");
        sink.commit(1).await.unwrap();
        assert_eq!(sink.fence_earlier_runs().await.unwrap(), [format!("{prefix}-1-0-0")]);
        assert_eq!(sink.fence_earlier_runs().await.unwrap(), [""; 0]);
        let spared = ["1-1-0-0", "3-0-0", "eu-1-0-0"].map(|id| format!("{prefix}-{id}"));
        assert_eq!(open_ids(&client, &prefix).await, spared);
    }
}

#[fencepost_harness::test]
async fn kafka_2_8_is_fenced_by_a_grid() {
    let cluster = Cluster::shared(Flavor::Kafka28).await;
    let (client, topic, prefix) = (connect(cluster.bootstrap()).await, cluster.topic(1).await, unique("orders"));
    let (mut old, _) = CheckpointSink::builder(&client, &prefix, 1, 1).recover(&[]).await.unwrap();
    let durable = checkpoint(&mut old, &topic, 0..2, 1).await;
    checkpoint(&mut old, &topic, 2..4, 2).await;

    let (mut sink, _) = CheckpointSink::builder(&client, &prefix, 2, 0).recover(&[durable]).await.unwrap();
    checkpoint(&mut sink, &topic, 2..4, 2).await;
    sink.commit(2).await.unwrap();
    checkpoint(&mut sink, &topic, 4..6, 3).await;
    assert_eq!(sink.fence_earlier_runs().await.unwrap_err().kind(), ErrorKind::Unsupported);
    sink.fence_grid(1..u64::MAX, 2, 2).await.unwrap();
    sink.commit(3).await.unwrap();
    assert_eq!(numbers(cluster, &topic).await, all(0..6));
}

#[fencepost_harness::test]
async fn earlier_runs_are_fenced_under_a_low_limit_on_timeouts() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, proxy, prefix) = (cluster.topic(1).await, Proxy::start(cluster).await, unique("orders"));
    let client = connect(proxy.bootstrap()).await;
    checkpoint(&mut start(&client, &prefix, 1).await, &topic, 0..1, 1).await;
    // The broker refuses these as it would with a transaction.max.timeout.ms of ten seconds.
    let long = proxy.on::<InitProducerIdRequest>().when(|init| init.transaction_timeout_ms > 10_000);
    long.rewrite_request(|init| init.transaction_timeout_ms = i32::MAX);
    let mut sink = start(&client, &prefix, 2).await;
    sink.snapshot(1).await.unwrap();
    sink.commit(1).await.unwrap();
    assert_eq!(sink.fence_earlier_runs().await.unwrap().len(), 1);
    assert_eq!(open_ids(&client, &prefix).await, [""; 0]);
}

#[fencepost_harness::test]
async fn writing_goes_on_while_pending_checkpoints_commit_oldest_first() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
    let mut sink = start(&connect(proxy.bootstrap()).await, &unique("orders"), 1).await;
    checkpoint(&mut sink, &topic, 0..1, 1).await;
    checkpoint(&mut sink, &topic, 1..2, 2).await;
    let trap = before::<EndTxnRequest>(&proxy, 0);
    drop(sink.commit(2));
    let first_commit = trap.await;

    let state = checkpoint(&mut sink, &topic, 2..3, 3).await;
    assert_eq!((ids(&state).len(), commits(&proxy).len()), (3, 1));
    first_commit.await;
    let visible = || async { cluster.read_values(&topic, Isolation::ReadCommitted).await == ["0", "1"] };
    eventually("the durable checkpoints to be visible", visible).await;
    sink.commit(1).await.unwrap();
    assert_eq!(commits(&proxy), ids(&state)[..2]);
    assert_eq!(ids(&sink.snapshot(4).await.unwrap()), ids(&state)[2..]);
    sink.commit(4).await.unwrap();
    assert_eq!(numbers(cluster, &topic).await, all(0..3));
}

#[fencepost_harness::test]
async fn an_idle_checkpoint_makes_no_request() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
    let client = connect(proxy.bootstrap()).await;
    proxy.forget_seen();
    let mut sink = start(&client, &unique("orders"), 1).await;
    for round in [0, 100] {
        for number in round..round + 50 {
            assert!(sink.snapshot(number).await.unwrap().tokens().is_empty());
            sink.commit(number).await.unwrap();
        }
        assert_eq!(proxy.seen_keys(), []);
        checkpoint(&mut sink, &topic, 0..1, round + 50).await;
        sink.commit(round + 50).await.unwrap();
        proxy.forget_seen();
    }
}

#[fencepost_harness::test]
async fn a_sink_out_of_slots_fails_and_still_commits_what_it_has() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let mut sink = start(&client, &unique("orders"), 1).await;
    for number in 0..3 {
        checkpoint(&mut sink, &topic, number..number + 1, number).await;
    }
    fails(sink.send(&topic, Record::new("3")).await, ErrorKind::Transaction, "all 3 slots are held");
    sink.commit(2).await.unwrap();
    fails(sink.snapshot(3).await, ErrorKind::Transaction, "start a new run");
    assert_eq!(numbers(cluster, &topic).await, all(0..3));
}

#[fencepost_harness::test]
async fn no_checkpoint_follows_a_failed_record_or_a_cancelled_snapshot() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let mut sink = start(&client, &unique("orders"), 1).await;
    sink.send(&topic, Record::new("0")).await.unwrap();
    sink.send(&topic, Record::new(&vec![0; 2 << 20])).await.unwrap_err();
    assert_eq!(sink.snapshot(1).await.unwrap_err().kind(), ErrorKind::TooLarge);
    fails(sink.snapshot(2).await, ErrorKind::Transaction, "start a new run");

    let mut sink = start(&client, &unique("orders"), 1).await;
    sink.send(&topic, Record::new("1")).await.unwrap();
    tokio::select! { biased; _ = sink.snapshot(1) => panic!("it took no time"), () = async {} => {} }
    fails(sink.snapshot(2).await, ErrorKind::Transaction, "start a new run");
    fails(sink.send(&topic, Record::new("2")).await, ErrorKind::Transaction, "start a new run");
    assert_eq!(numbers(cluster, &topic).await, NONE);
}

#[fencepost_harness::test]
async fn a_commit_that_finds_an_abort_commits_nothing_after_it() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let mut sink = start(&client, &unique("orders"), 1).await;
    checkpoint(&mut sink, &topic, 0..1, 1).await;
    let state = checkpoint(&mut sink, &topic, 1..2, 2).await;
    abort(&client, &state.tokens()[0]).await;
    for _ in 0..2 {
        assert_eq!(sink.commit(2).await.unwrap_err().outcome(), Some(Outcome::Aborted));
    }
    assert_eq!(sink.snapshot(3).await.unwrap().tokens(), state.tokens());
    assert_eq!(resume(&client, &state.tokens()[1]).status().await.unwrap().outcome(), Outcome::Open);
}

#[fencepost_harness::test]
async fn closing_aborts_what_no_snapshot_names_and_leaves_the_rest() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic, prefix) = (connect(cluster.bootstrap()).await, cluster.topic(1).await, unique("orders"));
    let mut sink = start(&client, &prefix, 1).await;
    let state = checkpoint(&mut sink, &topic, 0..1, 1).await;
    fails(sink.snapshot(1).await, ErrorKind::InvalidInput, "does not come after");
    let writer = sink.writer().await.unwrap();
    writer.send(&topic, Record::new("1")).await.unwrap().await.unwrap();
    sink.close().await.unwrap();
    writer.enqueue(&topic, Record::new("2")).await.unwrap_err();
    assert_eq!(open_ids(&client, &prefix).await, ids(&state));
}

#[test]
fn serde_carries_states_and_tokens_as_their_text() {
    let text = include_str!("../../../testdata/sink-states/format-1.txt").trim();
    let state: SinkState = serde_json::from_value(text.into()).unwrap();
    assert_eq!(serde_json::to_value(&state).unwrap(), text);
    let tokens = serde_json::to_value(state.tokens()).unwrap();
    assert_eq!(tokens[0], include_str!("../../../testdata/tokens/format-1.txt").trim());
    assert_eq!(serde_json::from_value::<Vec<Token>>(tokens).unwrap(), state.tokens());
    let damaged = serde_json::from_value::<SinkState>(text[..text.len() - 4].into());
    assert!(damaged.unwrap_err().to_string().contains("damaged"));
}
