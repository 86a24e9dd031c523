//! Each way of staging a failure of Kafka itself brings that failure about.

use fencepost_harness::java::Isolation::ReadCommitted;
use fencepost_harness::{Cluster, Flavor, RawProducer, Wire, eventually, unique};
use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;
use fencepost_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};

use crate::proxy::produce;

#[fencepost_harness::test(long)]
async fn pair_loses_markers_a_coordinator_and_a_tail() {
    let cluster = Cluster::pair(Flavor::V2).start().await;
    leaderless_partition_loses_its_marker(&cluster).await;
    node_that_is_cut_off_answers_from_old_state(&cluster, 2).await;
    unclean_election_gives_offsets_away(&cluster).await;
    group_can_be_left_to_one_node(&cluster).await;
}

#[fencepost_harness::test(long)]
async fn pair_of_kafka_39_loses_a_coordinator_and_a_tail() {
    let cluster = Cluster::pair(Flavor::Kafka39).start().await;
    node_that_is_cut_off_answers_from_old_state(&cluster, 2).await;
    unclean_election_gives_offsets_away(&cluster).await;
}

#[fencepost_harness::test(long)]
async fn quorum_of_three_loses_a_coordinator_and_a_tail() {
    let cluster = Cluster::builder(Flavor::V2).nodes(3).start().await;
    // One of them is the active controller.
    for node in cluster.node_ids() {
        node_that_is_cut_off_answers_from_old_state(&cluster, node).await;
    }
    unclean_election_gives_offsets_away(&cluster).await;
}

#[fencepost_harness::test(long)]
async fn replacement_has_the_same_address_and_producer_ids() {
    for flavor in [Flavor::V2, Flavor::Kafka28] {
        let cluster = Cluster::builder(flavor).start().await;
        let bootstrap = cluster.bootstrap();
        let topic = cluster.topic(1).await;
        let old_producer = RawProducer::init(&bootstrap, "writer").await;
        let old = Wire::connect(&bootstrap).await.metadata(&[&topic]).await;

        cluster.replace().await;

        let new = Wire::connect(&bootstrap).await.metadata(&[&topic]).await;
        assert_ne!(new.cluster_id, old.cluster_id);
        assert!(new.topics[0].partitions.is_empty());
        let new_producer = RawProducer::init(&bootstrap, "writer").await;
        assert_eq!(new_producer.producer_id, old_producer.producer_id);
        assert_eq!(new_producer.epoch, old_producer.epoch);
    }
}

#[fencepost_harness::test]
async fn quotas_throttle_one_client_id() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let limited = unique("limited");
    cluster.set_quota(&limited, "producer_byte_rate", 1000.0).await;
    cluster.set_quota(&limited, "consumer_byte_rate", 1000.0).await;
    let write = produce(&topic, &"x".repeat(50_000));
    let wanted = FetchPartition::default().partition_max_bytes(1 << 20);
    let read = FetchRequest::default().topics(vec![FetchTopic::default().topic(&topic).partitions(vec![wanted])]);
    // A broker mutes a throttled connection, so each request gets a new one.
    let connect = async |client_id: &str| Wire::connect(cluster.bootstrap()).await.client_id(client_id);

    assert_eq!(connect("other").await.call(9, &write).await.throttle_time_ms, 0);
    assert_eq!(connect("other").await.call(11, &read).await.throttle_time_ms, 0);
    assert!(connect(&limited).await.call(9, &write).await.throttle_time_ms > 0);
    let throttled = connect(&limited).await.call(11, &read).await;
    assert!(throttled.throttle_time_ms > 0 && throttled.responses.is_empty(), "{throttled:?}");

    cluster.remove_quota(&limited, "consumer_byte_rate").await;
    eventually("the quota to go", || async { !connect(&limited).await.call(11, &read).await.responses.is_empty() })
        .await;
}

async fn leaderless_partition_loses_its_marker(cluster: &Cluster) {
    let topic = cluster.topic_on(&[&[2], &[1]]).await;
    let mut producer = RawProducer::init(&cluster.bootstrap(), &cluster.transactional_id_on(1).await).await;
    for (partition, value) in [(0, "unmarked"), (1, "marked")] {
        producer.add_partition(&topic, partition).await.unwrap();
        producer.produce(&topic, partition, &[value]).await.unwrap();
    }
    cluster.kill(2).await;
    cluster.leaderless(&topic, 0).await;
    producer.complete(true).await;
    cluster.start(2).await;

    assert_eq!(cluster.leader(&topic, 0).await, 2);
    assert_eq!(cluster.batches(&topic, 0).await.len(), 1);
    assert_eq!(cluster.read_values(&topic, ReadCommitted).await, ["marked"]);
    cluster.in_sync().await;
}

async fn node_that_is_cut_off_answers_from_old_state(cluster: &Cluster, node: i32) {
    let other = if node == 1 { 2 } else { 1 };
    let topic = cluster.topic_on(&[&[node, other]]).await;
    let id = cluster.transactional_id_on(node).await;
    assert_eq!(cluster.transaction_coordinator(&id).await, node);
    RawProducer::init(&cluster.bootstrap(), &id).await;

    cluster.cut_off(node).await;
    assert_eq!(cluster.leader(&topic, 0).await, other);
    assert_ne!(cluster.transaction_coordinator(&id).await, node);
    let successor = RawProducer::init(&cluster.address(other).to_string(), &id).await;
    let mut deposed = Wire::connect(cluster.address(node)).await;
    assert_eq!(deposed.metadata(&[&topic]).await.topics[0].partitions[0].leader_id, node);
    let describe = DescribeTransactionsRequest::default().transactional_ids(vec![id]);
    let described = deposed.call(0, &describe).await.transaction_states.remove(0);
    assert!(described.error.is_ok() && described.producer_epoch < successor.epoch, "{described:?}");

    cluster.heal(node).await;
    assert_eq!(deposed.metadata(&[&topic]).await.topics[0].partitions[0].leader_id, other);
    cluster.in_sync().await;
}

async fn unclean_election_gives_offsets_away(cluster: &Cluster) {
    let topic = cluster.topic_on(&[&[1, 2]]).await;
    cluster.write(&topic, ["kept"]).await;
    cluster.stop_followers(&topic, 0).await;
    assert_eq!(cluster.write(&topic, ["lost"]).await[0].offset, 1);
    cluster.elect_unclean(&topic, 0).await;

    assert_eq!(cluster.write(&topic, ["in its place"]).await[0].offset, 1);
    assert_eq!(cluster.committed_values(&topic).await, ["kept", "in its place"]);
}

async fn group_can_be_left_to_one_node(cluster: &Cluster) {
    let group = cluster.group_on(2).await;
    assert_eq!(cluster.group_coordinator(&group).await, 2);
    let partition = cluster.offsets_partition(&group);
    cluster.move_replicas("__consumer_offsets", partition, &[2]).await;
    cluster.cut_off(2).await;
    cluster.leaderless("__consumer_offsets", partition).await;
    cluster.heal(2).await;
    assert_eq!(cluster.group_coordinator(&group).await, 2);
}
