//! Which partition a record goes to.

use std::collections::BTreeSet;

use fencepost_client::{Client, ErrorKind, Partitioner, Producer, Record};
use fencepost_harness::java::NewRecord;
use fencepost_harness::{Cluster, Flavor};

use super::{FOREVER, deliver, fate, numbered, producer_of};
use crate::traffic::accepting_stub;

#[fencepost_harness::test]
async fn equal_keys_go_to_the_partitions_that_java_chooses() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let name = cluster.topic(7).await;
    // Every length of the hash's tail, and bytes that are negative in Java.
    let keys: Vec<Vec<u8>> =
        (0..300_usize).map(|n| (0..n % 23).map(|at| (n * 37 + at * 101) as u8).collect()).collect();
    let theirs = cluster.write(&name, keys.iter().map(|key| NewRecord::new("java").key(key))).await;

    let (_, producer, topic) = producer_of(cluster.bootstrap(), &name).await;
    let mut deliveries = Vec::new();
    for key in &keys {
        deliveries.push(producer.send(&topic, Record::new("ours").key(key)).await.unwrap());
    }
    for (delivery, theirs) in deliveries.into_iter().zip(theirs) {
        assert_eq!(fate(delivery).await.unwrap().partition(), theirs.partition);
    }
    let read = cluster.committed(&name).await;
    let places = |writer: &str| -> Vec<_> {
        read.iter().filter(|record| record.text() == writer).map(|record| (record.partition, &record.key)).collect()
    };
    assert_eq!(places("ours"), places("java"));
}

#[fencepost_harness::test]
async fn a_custom_partitioner_chooses_unless_the_record_names_its_partition() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (name, client) = (cluster.topic(3).await, Client::connect(cluster.bootstrap()).await.unwrap());
    let expected = name.clone();
    let by_length = Partitioner::custom(move |topic, key, count| {
        assert_eq!((topic, count), (expected.as_str(), 3));
        Some(key?.len() as i32)
    });
    let producer = Producer::builder(&client).partitioner(by_length).build().await.unwrap();
    let records =
        [Record::new("two").key("ab"), Record::new("zero").key("ab").partition(0), Record::new("one").key("a")];
    producer.enqueue_all(&name, &records).await.unwrap();
    for stray in [Record::new("x").key("abc"), Record::new("x").partition(-1)] {
        assert_eq!(producer.enqueue(&name, stray).await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    }
    producer.close().await.unwrap();
    let read: Vec<_> = cluster.committed(&name).await.iter().map(|record| (record.partition, record.text())).collect();
    assert_eq!(read, [(0, "zero".into()), (1, "one".into()), (2, "two".into())]);
}

#[fencepost_harness::test]
async fn records_without_a_key_fill_a_batch_for_each_partition_in_turn() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (name, client) = (cluster.topic(4).await, Client::connect(cluster.bootstrap()).await.unwrap());
    let producer = Producer::builder(&client).batch_bytes(1200).linger(FOREVER).build().await.unwrap();
    for value in numbered(80, 100) {
        producer.enqueue(&name, Record::new(&value)).await.unwrap();
    }
    producer.close().await.unwrap();
    let read = cluster.committed(&name).await;
    let shares: Vec<_> = read.chunk_by(|a, b| a.partition == b.partition).map(<[_]>::len).collect();
    assert_eq!(shares, [20; 4]);
}

#[tokio::test]
async fn records_without_a_key_pass_over_a_partition_without_a_leader() {
    let stub = accepting_stub(1, 3).await;
    stub.edit_metadata(|metadata| metadata.topics[0].partitions[1].leader_id = -1);
    let (_, producer, topic) = producer_of(stub.bootstrap(), "orders").await;
    let mut partitions = BTreeSet::new();
    for _ in 0..6 {
        partitions.insert(deliver(&producer, &topic, Record::new("x")).await.unwrap().partition());
    }
    assert_eq!(partitions, [0, 2].into());
}

#[tokio::test]
async fn the_handle_of_another_clients_topic_is_refused() {
    let stub = accepting_stub(1, 1).await;
    let (_, producer, _) = producer_of(stub.bootstrap(), "orders").await;
    let (_, _, foreign) = producer_of(stub.bootstrap(), "orders").await;
    assert_eq!(producer.send(&foreign, Record::new("x")).await.unwrap_err().kind(), ErrorKind::InvalidInput);
}
