//! Incremental fetch sessions, and reading from a follower.

use std::collections::BTreeSet;
use std::time::Duration;

use fencepost_harness::java::NewRecord;
use fencepost_harness::{Cluster, Flavor, Proxy, eventually, on_every_broker};
use fencepost_protocol::messages::fetch::{FetchRequest, PartitionData};
use fencepost_protocol::{ApiKey, ErrorCode};

use super::scripted::{Scripted, TOPIC, plain, reply};
use super::{builder, next_batch, next_values};

on_every_broker! {
    [v2, kafka39, kafka28]

    async fn polls_send_only_changes_and_outlast_the_loss_of_their_session(cluster) {
        let (topic, proxy) = (cluster.topic(3).await, Proxy::start(cluster).await);
        let builder = builder(proxy.bootstrap()).await.fetch_max_wait(Duration::from_millis(20));
        let mut consumer = builder.assign([&topic]).await.unwrap();
        let (_, idle) = proxy.wait_for::<FetchRequest>(3).await.remove(2);
        assert!(idle.session_id != 0 && idle.session_epoch == 2 && idle.topics.is_empty(), "{idle:?}");

        consumer.pause(&topic, 2).unwrap();
        let forgets = |(_, fetch): &(i16, FetchRequest)| {
            fetch.forgotten_topics_data.iter().any(|topic| topic.partitions == [2])
        };
        eventually("the partition to be dropped", || async { proxy.seen().iter().any(forgets) }).await;
        cluster.write(&topic, [NewRecord::new("a").partition(1), NewRecord::new("b").partition(2)]).await;
        assert_eq!(next_values(&mut consumer).await, ["a"]);
        consumer.resume(&topic, 2).unwrap();
        assert_eq!(next_values(&mut consumer).await, ["b"]);

        let in_session = || proxy.on::<FetchRequest>().when(|fetch| fetch.session_epoch > 0).once();
        in_session().rewrite_request(|fetch| fetch.session_id ^= 1).hit().await;
        in_session().drop_reply().hit().await;
        cluster.write(&topic, [NewRecord::new("c").partition(0)]).await;
        assert_eq!(next_values(&mut consumer).await, ["c"]);
        assert_eq!(consumer.lag(&topic, 1), Some(0));
    }

    async fn no_partition_starves_while_each_fetch_has_room_for_one_batch(cluster) {
        let topic = cluster.topic(8).await;
        for _ in 0..4 {
            cluster.write(&topic, (0..8).map(|index| NewRecord::new("x".repeat(1000)).partition(index))).await;
        }
        let mut consumer = builder(cluster.bootstrap()).await.prefetch_bytes(4500).assign([&topic]).await.unwrap();
        for _ in 0..4 {
            let mut served = BTreeSet::new();
            for _ in 0..8 {
                served.insert(next_batch(&mut consumer).await.partition());
            }
            assert_eq!(served.len(), 8);
        }
    }
}

#[fencepost_harness::test]
async fn a_consumer_reads_from_the_replica_in_its_rack() {
    let cluster = Cluster::builder(Flavor::V2)
        .nodes(2)
        .set("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector")
        .start()
        .await;
    let topic = cluster.topic_with(1).on_nodes(&[1, 2]).create().await;
    cluster.write(&topic, ["a"]).await;
    let proxy = Proxy::start(&cluster).await;
    let _leader_gives_no_records = proxy.on::<FetchRequest>().to_node(1).rewrite_reply(|reply| {
        reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(|data| data.records = None);
    });
    let mut consumer = builder(proxy.bootstrap()).await.rack("rack-2").assign([&topic]).await.unwrap();
    assert_eq!(next_values(&mut consumer).await, ["a"]);
    cluster.write(&topic, ["b"]).await;
    assert_eq!(next_values(&mut consumer).await, ["b"]);
}

#[tokio::test]
async fn a_follower_that_lacks_the_offset_sends_the_consumer_back_to_the_leader() {
    let stub = Scripted::start(2, vec![Vec::new()]).await;
    let leader = stub.metadata().topics[0].partitions[0].leader_id;
    let follower = stub.metadata().brokers.iter().map(|broker| broker.node_id).find(|node| *node != leader).unwrap();
    let mut answers = vec![
        PartitionData::default().records(plain(0, &["a"])),
        PartitionData::default().error(ErrorCode::OFFSET_OUT_OF_RANGE),
        PartitionData::default().preferred_read_replica(follower),
    ];
    stub.on::<FetchRequest>(move |_, request| reply(&request, |_, _| answers.pop().unwrap_or_default()));
    let mut consumer = builder(stub.bootstrap()).await.rack("east").assign([TOPIC]).await.unwrap();
    assert_eq!(next_values(&mut consumer).await, ["a"]);
    let fetches = stub.requests().into_iter().filter(|request| request.header.api_key == ApiKey::FETCH);
    assert_eq!(fetches.map(|request| request.node).take(3).collect::<Vec<_>>(), [leader, follower, leader]);
}
