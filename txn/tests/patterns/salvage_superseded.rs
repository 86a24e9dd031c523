//! Salvaging records whose keys have newer values by now.

use std::time::Duration;

use fencepost_client::{Client, ErrorClass, ErrorKind, Outcome, Record, Result};
use fencepost_harness::java::{Isolation, NewRecord};
use fencepost_harness::{Cluster, Flavor, Proxy, on_every_broker, unique};
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_txn::{
    CheckpointSink, OnSuperseded, Recovered, Salvaged, SinkState, Token, TransactionalProducer, resume, salvage,
};

use crate::stage::{NO_TIMEOUT, abort, before, compacted_topic, connect, fails, salvage_name};

/// A record whose value is `key=state`, and whose key is the part before the sign.
fn record(entry: &str) -> Record<'_> {
    Record::new(entry).key(entry.split_once('=').unwrap().0)
}

async fn write(cluster: &Cluster, topic: &str, entry: &str) {
    cluster.write(topic, [NewRecord::new(entry).key(entry.split_once('=').unwrap().0)]).await;
}

async fn prepare(client: &Client, topic: &str, entries: &[&str]) -> Token {
    let builder = TransactionalProducer::builder(client, unique("billing")).transaction_timeout(NO_TIMEOUT);
    let txn = builder.init().await.unwrap().begin().await.unwrap();
    for entry in entries {
        txn.enqueue(topic, record(entry)).await.unwrap();
    }
    txn.prepare().await.unwrap().token().clone()
}

async fn aborted(client: &Client, topic: &str, entries: &[&str]) -> Token {
    let token = prepare(client, topic, entries).await;
    abort(client, &token).await;
    token
}

async fn checkpoint(sink: &mut CheckpointSink, topic: &str, entry: &str, number: u64) -> SinkState {
    sink.send(topic, record(entry)).await.unwrap();
    sink.snapshot(number).await.unwrap()
}

async fn first_run(client: &Client, prefix: &str, worker: u32) -> CheckpointSink {
    CheckpointSink::builder(client, prefix, 1, worker).recover(&[]).await.unwrap().0
}

async fn recover(client: &Client, prefix: &str, states: &[SinkState], policy: OnSuperseded) -> Result<Recovered> {
    Ok(CheckpointSink::builder(client, prefix, 2, 0).on_superseded(policy).recover(states).await?.1)
}

on_every_broker! {
    async fn a_superseded_record_is_refused_and_then_left_out(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        let token = aborted(&client, &topic, &["7=paid", "8=paid", "9=paid"]).await;
        write(cluster, &topic, "7=refunded").await;
        aborted(&client, &topic, &["8=never"]).await;

        fails(salvage(&client, &token).dry_run().await, ErrorKind::Refused, "1 of its 3 records are superseded");
        fails(salvage(&client, &token).await, ErrorKind::Refused, "the record at offset 0 has one at offset 4");
        assert_eq!(cluster.read(&topic, Isolation::ReadUncommitted).await.len(), 5);

        let leaving_out = salvage(&client, &token).on_superseded(OnSuperseded::LeaveOut);
        assert_eq!(leaving_out.dry_run().await.unwrap(), Salvaged::PartlyRepublished { left_out: 1 });
        assert_eq!(leaving_out.await.unwrap(), Salvaged::PartlyRepublished { left_out: 1 });
        let again = salvage(&client, &token).on_superseded(OnSuperseded::Publish).await;
        assert_eq!(again.unwrap(), Salvaged::AlreadyPartlyRepublished { left_out: 1 });
        assert_eq!(cluster.committed_values(&topic).await, ["7=refunded", "8=paid", "9=paid"]);
    }

    async fn a_recoverys_own_copies_supersede_nothing_even_after_an_interruption(cluster) {
        let (client, topic, prefix) = (connect(cluster.bootstrap()).await, cluster.topic(1).await, unique("orders"));
        let mut sink = first_run(&client, &prefix, 0).await;
        checkpoint(&mut sink, &topic, "7=placed", 1).await;
        checkpoint(&mut sink, &topic, "7=paid", 2).await;
        let states = [checkpoint(&mut sink, &topic, "7=shipped", 3).await];
        abort(&client, &states[0].tokens()[0]).await;

        let proxy = Proxy::start(cluster).await;
        let second = Some(salvage_name(&states[0].tokens()[1]));
        let takes_it = move |init: &InitProducerIdRequest| init.transactional_id == second;
        let holding = proxy.on::<InitProducerIdRequest>().when(takes_it).hold_request();
        let interrupted = connect(proxy.bootstrap()).await;
        tokio::select! {
            result = recover(&interrupted, &prefix, &states, OnSuperseded::Refuse) => panic!("it ended: {result:?}"),
            _ = holding.held() => {}
        }
        assert_eq!(cluster.committed_values(&topic).await, ["7=placed"]);

        let recovered = recover(&client, &prefix, &states, OnSuperseded::Refuse).await.unwrap();
        assert_eq!(recovered.salvaged(), states[0].tokens());
        assert_eq!(cluster.committed_values(&topic).await, ["7=placed", "7=paid", "7=shipped"]);
    }
}

#[fencepost_harness::test]
async fn a_superseded_record_is_published_when_the_caller_says_so() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let token = aborted(&client, &topic, &["7=paid"]).await;
    resume(&client, &prepare(&client, &topic, &["7=refunded"]).await).commit().await.unwrap();
    fails(salvage(&client, &token).await, ErrorKind::Refused, "superseded");
    assert_eq!(salvage(&client, &token).on_superseded(OnSuperseded::Publish).await.unwrap(), Salvaged::Republished);
    assert_eq!(cluster.committed_values(&topic).await, ["7=refunded", "7=paid"]);
}

#[fencepost_harness::test]
async fn a_compacted_topic_is_salvaged_unless_a_key_has_a_newer_value_or_a_tombstone() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic) = (connect(cluster.bootstrap()).await, compacted_topic(cluster).await);
    let current = aborted(&client, &topic, &["7=paid"]).await;
    let deleted = aborted(&client, &topic, &["8=paid"]).await;
    let txn = TransactionalProducer::builder(&client, unique("eraser")).init().await.unwrap().begin().await.unwrap();
    txn.enqueue(&topic, Record::null().key("8")).await.unwrap();
    txn.commit().await.unwrap();
    assert_eq!(salvage(&client, &current).await.unwrap(), Salvaged::Republished);
    fails(salvage(&client, &deleted).await, ErrorKind::Refused, "superseded");
    let all_left_out = salvage(&client, &deleted).on_superseded(OnSuperseded::LeaveOut).await;
    assert_eq!(all_left_out.unwrap(), Salvaged::PartlyRepublished { left_out: 1 });
    assert_eq!(cluster.committed(&topic).await.len(), 2);
}

on_every_broker! {
    [v2, kafka39]
    async fn a_value_that_lands_just_ahead_of_the_copies_is_found_before_they_commit(cluster) {
        for policy in [OnSuperseded::Refuse, OnSuperseded::LeaveOut] {
            let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
            let (token, proxy) = (aborted(&client, &topic, &["7=paid", "8=paid"]).await, Proxy::start(cluster).await);
            let (trap, slow) = (before::<ProduceRequest>(&proxy, 0), connect(proxy.bootstrap()).await);
            let (result, ()) = tokio::join!(salvage(&slow, &token).on_superseded(policy).into_future(), async {
                let copies = trap.await;
                write(cluster, &topic, "7=refunded").await;
                copies.await;
            });
            if policy == OnSuperseded::Refuse {
                fails(result, ErrorKind::Refused, "superseded");
                assert_eq!(cluster.committed_values(&topic).await, ["7=refunded"]);
            } else {
                assert_eq!(result.unwrap(), Salvaged::PartlyRepublished { left_out: 1 });
                assert_eq!(cluster.committed_values(&topic).await, ["7=refunded", "8=paid"]);
            }
        }
    }

    async fn another_salvages_copies_are_as_new_as_their_originals(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        let placed = aborted(&client, &topic, &["7=placed"]).await;
        let paid = aborted(&client, &topic, &["7=paid"]).await;
        let shipped = aborted(&client, &topic, &["7=shipped"]).await;
        assert_eq!(salvage(&client, &paid).await.unwrap(), Salvaged::Republished);
        assert_eq!(salvage(&client, &shipped).await.unwrap(), Salvaged::Republished);
        fails(salvage(&client, &placed).await, ErrorKind::Refused, "superseded");
        assert_eq!(cluster.committed_values(&topic).await, ["7=paid", "7=shipped"]);
    }
}

#[fencepost_harness::test]
async fn an_open_transaction_is_waited_for_only_if_it_has_one_of_the_keys() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let unrelated = aborted(&client, &topic, &["6=paid"]).await;
    let token = aborted(&client, &topic, &["7=paid"]).await;
    let open = prepare(&client, &topic, &["7=refunded"]).await;
    assert_eq!(salvage(&client, &unrelated).await.unwrap(), Salvaged::Republished);

    let hasty = Client::builder(cluster.bootstrap()).timeout(Duration::from_secs(5)).connect().await.unwrap();
    let undecided = fails(salvage(&hasty, &token).await, ErrorKind::Timeout, "still open");
    assert_eq!(undecided.class(), ErrorClass::Retriable);

    // The salvage has read the open transaction's record once it asks for the end of the log a second time.
    let proxy = Proxy::start(cluster).await;
    let end = cluster.batches(&topic, 0).await.last().unwrap().last_offset() + 1;
    let polls = proxy.on::<FetchRequest>().when(move |fetch| fetch.topics[0].partitions[0].fetch_offset == end);
    let polls = polls.delay_request(Duration::ZERO);
    let waiting = connect(proxy.bootstrap()).await;
    let (result, ()) = tokio::join!(salvage(&waiting, &token).into_future(), async {
        polls.hit().await;
        abort(&client, &open).await;
    });
    assert_eq!(result.unwrap(), Salvaged::Republished);
    assert_eq!(cluster.committed_values(&topic).await, ["6=paid", "7=paid"]);
}

#[fencepost_harness::test]
async fn a_recovery_aborts_nothing_while_a_later_transaction_is_superseded() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic, prefix) = (connect(cluster.bootstrap()).await, cluster.topic(1).await, unique("orders"));
    let mut sink = first_run(&client, &prefix, 0).await;
    checkpoint(&mut sink, &topic, "6=paid", 1).await;
    let states = [checkpoint(&mut sink, &topic, "7=paid", 2).await];
    abort(&client, &states[0].tokens()[0]).await;
    write(cluster, &topic, "7=refunded").await;

    fails(recover(&client, &prefix, &states, OnSuperseded::Refuse).await, ErrorKind::Refused, "superseded");
    assert_eq!(resume(&client, &states[0].tokens()[1]).status().await.unwrap().outcome(), Outcome::Open);
    for _ in 0..2 {
        let recovered = recover(&client, &prefix, &states, OnSuperseded::LeaveOut).await.unwrap();
        assert_eq!((recovered.salvaged().len(), recovered.left_out()), (2, 1));
    }
    assert_eq!(cluster.committed_values(&topic).await, ["7=refunded", "6=paid"]);
}

#[fencepost_harness::test]
async fn a_recovery_keeps_the_order_between_workers_and_passes_over_what_no_checkpoint_names() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic, prefix) = (connect(cluster.bootstrap()).await, cluster.topic(1).await, unique("orders"));
    let mut one = first_run(&client, &prefix, 0).await;
    let mut other = first_run(&client, &prefix, 1).await;
    checkpoint(&mut one, &topic, "7=placed", 1).await;
    let second = checkpoint(&mut other, &topic, "7=paid", 1).await;
    let first = checkpoint(&mut one, &topic, "7=shipped", 2).await;
    let never_durable = checkpoint(&mut one, &topic, "7=returned", 3).await;
    abort(&client, &first.tokens()[0]).await;
    abort(&client, &second.tokens()[0]).await;

    let recovered = recover(&client, &prefix, &[second, first], OnSuperseded::Refuse).await.unwrap();
    assert_eq!(recovered.salvaged().len(), 3);
    abort(&client, &never_durable.tokens()[2]).await;
    assert_eq!(cluster.committed_values(&topic).await, ["7=placed", "7=paid", "7=shipped"]);
}

#[fencepost_harness::test(long)]
async fn more_keys_than_one_pass_holds_are_all_checked() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let entries: Vec<_> = (0..700_000).map(|key| format!("{key}=")).collect();
    let token = aborted(&client, &topic, &Vec::from_iter(entries.iter().map(String::as_str))).await;
    write(cluster, &topic, "0=newer").await;
    write(cluster, &topic, "699999=newer").await;
    let salvaged = salvage(&client, &token).on_superseded(OnSuperseded::LeaveOut).await;
    assert_eq!(salvaged.unwrap(), Salvaged::PartlyRepublished { left_out: 2 });
    let values = cluster.committed_values(&topic).await;
    assert!(values[..2] == ["0=newer", "699999=newer"] && values[2..] == entries[1..699_999]);
}
