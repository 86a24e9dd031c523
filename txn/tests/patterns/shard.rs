//! Numbered records that come again, and out of order.

use fencepost_client::{ErrorKind, Header, Record};
use fencepost_harness::{Cluster, Flavor, Proxy, on_every_broker, unique};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_txn::{Offered, PositionStore, SequencedShard, SourceWriter};

use crate::child::Child;
use crate::stage::{after, all, before, compacted_topic, connect, fails, numbers};

/// Each number below `end` twice, shuffled by the salt.
fn jumble(end: u64, salt: u64) -> String {
    let mut places: Vec<_> = (0..2 * end).collect();
    places.sort_by_key(|place| (place + salt).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    places.iter().map(|place| format!(" {}", place % end)).collect()
}

on_every_broker! {
    [v2, v1, kafka39]
    async fn repeats_and_disorder_across_restarts_and_shard_counts_land_once_and_in_order(cluster) {
        let (topic, positions) = (cluster.topic(1).await, compacted_topic(cluster).await);
        let proxy = Proxy::start(cluster).await;
        let (name, mut committed) = (unique("export"), [0; 3]);
        for (run, count) in (1..).zip([2, 3, 1, 3]) {
            for (task, committed) in committed.iter_mut().enumerate().take(count) {
                let mut child = Child::spawn(&proxy.bootstrap());
                let resumed = child.ask(format!("shard {name} {positions} {task} {count}")).await;
                assert_eq!(resumed, committed.to_string());
                let offer = |end| format!("offer {topic} {} {} {}", task * 1000, end + 3, jumble(end, run));
                child.ask(offer(run * 20)).await;
                child.ask("commit").await;
                child.ask(offer(run * 20 + 2)).await;
                // Only the last of a run dies with its positions open, which would hold up the start of the others.
                let lands = task + 1 < count || run % 2 == 0;
                let trap = if lands { after::<EndTxnRequest>(&proxy, 0) } else { before::<EndTxnRequest>(&proxy, 0) };
                child.tell("commit").await;
                drop(trap.await);
                child.kill().await;
                *committed = run * 20 + if lands { 2 } else { 0 };
            }
        }
        let seen = numbers(cluster, &topic).await;
        for base in [0, 1000, 2000] {
            let own = seen.iter().copied().filter(|number| (base..base + 1000).contains(number));
            assert_eq!(Vec::from_iter(own), all(base..base + 82));
        }
    }
}

async fn writer(cluster: &Cluster, topic: &str) -> SourceWriter {
    let client = connect(cluster.bootstrap()).await;
    SourceWriter::builder(&client, unique("export"), PositionStore::group(topic)).start().await.unwrap()
}

#[fencepost_harness::test]
async fn early_records_wait_whole_in_a_bounded_buffer() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(2).await;
    let mut shard = SequencedShard::new(writer(cluster, &topic).await).unwrap().buffer_bytes(15_000);
    let (large, headers) = ("x".repeat(10_000), [Header::new("trace", b"7")]);
    let record = Record::new(&large).key("k").headers(&headers).partition(1).timestamp(5);
    assert_eq!(shard.offer(1, &topic, record).await.unwrap(), Offered::Waiting);
    assert_eq!(shard.offer(1, &topic, record).await.unwrap(), Offered::Repeated);
    fails(shard.offer(3, &topic, record).await, ErrorKind::Busy, "0 is missing");
    assert_eq!((shard.end_batch().await.unwrap(), shard.next_number()), (None, 0));

    assert_eq!(shard.offer(0, &topic, record).await.unwrap(), Offered::Written);
    assert_eq!(shard.offer(0, &topic, record).await.unwrap(), Offered::Repeated);
    assert_eq!(shard.offer(3, &topic, record).await.unwrap(), Offered::Waiting);
    assert_eq!((shard.committed(), shard.end_batch().await.unwrap(), shard.committed()), (0, Some(2), 2));
    shard.close().await.unwrap();
    let [direct, mut buffered] = cluster.committed(&topic).await.try_into().unwrap();
    buffered.offset -= 1;
    assert!(direct == buffered && (direct.partition, direct.timestamp, direct.headers.len()) == (1, 5, 1));
}

#[fencepost_harness::test]
async fn after_an_abort_every_uncommitted_number_is_taken_again() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let mut shard = SequencedShard::new(writer(cluster, &topic).await).unwrap();
    shard.offer(1, &topic, Record::new(&vec![0; 2 << 20])).await.unwrap();
    assert_eq!(shard.offer(0, &topic, Record::new("0")).await.unwrap_err().kind(), ErrorKind::TooLarge);
    shard.commit().await.unwrap_err();
    shard.abort().await.unwrap();
    for number in [1, 0] {
        assert_ne!(shard.offer(number, &topic, Record::new(&number.to_string())).await.unwrap(), Offered::Repeated);
    }
    assert_eq!(shard.commit().await.unwrap(), 2);
    assert_eq!(numbers(cluster, &topic).await, all(0..2));
}

#[fencepost_harness::test]
async fn a_position_that_is_not_a_committed_number_is_refused() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let (mut uncommitted, mut foreign) = (writer(cluster, &topic).await, writer(cluster, &topic).await);
    uncommitted.set_position("shard-0", "7");
    fails(SequencedShard::new(uncommitted), ErrorKind::InvalidInput, "not committed");
    foreign.set_position("shard-0", "seven");
    foreign.commit().await.unwrap();
    fails(SequencedShard::new(foreign), ErrorKind::InvalidInput, "not a number");
}
