//! Transactions made of raw requests.

use std::time::Duration;

use fencepost_harness::java::Isolation::ReadUncommitted;
use fencepost_harness::{Cluster, Flavor, RawProducer, on_every_broker, unique};
use fencepost_protocol::ErrorCode;

on_every_broker! {
    async fn raw_transaction_commits_and_an_abandoned_one_times_out(cluster) {
        let (topic, id) = (cluster.topic(1).await, unique("raw"));
        let mut producer = RawProducer::init(&cluster.bootstrap(), &id).await;
        producer.add_partition(&topic, 0).await.unwrap();
        assert_eq!(producer.produce(&topic, 0, &["a", "b"]).await, Ok(0));
        assert_eq!(producer.produce(&topic, 0, &["c"]).await, Ok(2));
        producer.end(3, true).await.unwrap();

        let mut successor = RawProducer::init_with_timeout(&cluster.bootstrap(), &id, Duration::from_secs(3)).await;
        assert_eq!(producer.end(3, true).await, Err(ErrorCode::PRODUCER_FENCED));
        successor.add_partition(&topic, 0).await.unwrap();
        successor.produce(&topic, 0, &["abandoned"]).await.unwrap();
        assert_eq!(cluster.committed_values(&topic).await, ["a", "b", "c"]);
        assert_eq!(cluster.read(&topic, ReadUncommitted).await.len(), 4);
    }
}

#[fencepost_harness::test]
async fn second_protocol_moves_to_the_next_epoch() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let mut producer = RawProducer::init(&cluster.bootstrap(), &unique("raw")).await;
    for (value, commit) in [("aborted", false), ("committed", true)] {
        producer.produce_at(12, &topic, 0, &[value]).await.unwrap();
        producer.end(5, commit).await.unwrap();
    }
    assert_eq!(producer.epoch, 2);
    assert_eq!(cluster.committed_values(&topic).await, ["committed"]);
}
