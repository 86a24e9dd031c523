//! A new leader whose log is shorter than what the consumer has fetched.

use bytes::Bytes;
use fencepost_client::{Client, Consumer, ErrorKind, Start};
use fencepost_harness::{Cluster, Flavor, Proxy};
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_protocol::messages::offset_for_leader_epoch::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, OffsetForLeaderTopicResult,
};

use super::scripted::{Scripted, TOPIC, plain};
use super::{assert_says, connect, next_error, next_values};

/// The checksum does not cover the epoch.
fn in_epoch(epoch: i32, offset: i64, value: &str) -> Bytes {
    let mut batch = plain(offset, &[value]).to_vec();
    batch[12..16].copy_from_slice(&epoch.to_be_bytes());
    batch.into()
}

/// A consumer that has fetched three records of epoch 0 and returned `read` of them, when a leader comes who has one.
async fn truncated_after(read: usize) -> (Scripted, Client, Consumer) {
    let stub = Scripted::start(1, vec![(0..3).map(|offset| in_epoch(0, offset, "old")).collect()]).await;
    let client = connect(stub.bootstrap()).await;
    let mut consumer = Consumer::builder(&client).assign([TOPIC]).await.unwrap();
    for _ in 0..read {
        next_values(&mut consumer).await;
    }
    stub.on::<OffsetForLeaderEpochRequest>(|_, _| {
        let end = EpochEndOffset::default().leader_epoch(0).end_offset(1);
        let topic = OffsetForLeaderTopicResult::default().topic(TOPIC).partitions(vec![end]);
        OffsetForLeaderEpochResponse::default().topics(vec![topic])
    });
    stub.edit_metadata(|metadata| metadata.topics[0].partitions[0].leader_epoch = 1);
    stub.replace(0, vec![in_epoch(0, 0, "old"), in_epoch(1, 1, "new")]);
    client.refresh().await.unwrap();
    stub.wait_for::<OffsetForLeaderEpochRequest>(2).await;
    (stub, client, consumer)
}

#[tokio::test]
async fn prefetched_records_that_a_new_leader_lacks_are_never_returned() {
    let (_stub, _client, mut consumer) = truncated_after(1).await;
    assert_eq!(next_values(&mut consumer).await, ["new"]);
}

#[tokio::test]
async fn returned_records_that_a_new_leader_lacks_are_an_error_until_the_next_seek() {
    let (_stub, _client, mut consumer) = truncated_after(2).await;
    for _ in 0..2 {
        let error = next_error(&mut consumer).await;
        assert_eq!(error.kind(), ErrorKind::OffsetOutOfRange);
        assert_says(&error, &["at offset 2", "truncated at offset 1"]);
    }
    consumer.seek(TOPIC, 0, Start::Offset(1)).unwrap();
    assert_eq!(next_values(&mut consumer).await, ["new"]);
}

#[fencepost_harness::test]
async fn a_broker_confirms_a_position_in_its_log_and_reading_goes_on() {
    for flavor in [Flavor::V2, Flavor::Kafka28] {
        let cluster = Cluster::shared(flavor).await;
        let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
        cluster.write(&topic, ["a"]).await;
        let _rules = [
            proxy.on::<MetadataRequest>().rewrite_reply(|reply| {
                reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(|one| one.leader_epoch = 1);
            }),
            proxy.on::<FetchRequest>().rewrite_request(|fetch| {
                let partitions = fetch.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
                partitions.for_each(|one| one.current_leader_epoch = -1);
            }),
            proxy
                .on::<OffsetForLeaderEpochRequest>()
                .rewrite_request(|request| request.topics[0].partitions[0].current_leader_epoch = -1),
        ];
        let builder = super::builder(proxy.bootstrap()).await.group(fencepost_harness::unique("group"));
        let builder = builder.start(Start::Offset(0));
        let mut first = builder.clone().auto_commit(true).assign([&topic]).await.unwrap();
        let batch = super::next_batch(&mut first).await;
        first.mark(&batch);
        first.close().await.unwrap();

        cluster.write(&topic, ["b"]).await;
        assert_eq!(next_values(&mut builder.assign([&topic]).await.unwrap()).await, ["b"]);
        assert_eq!(proxy.seen::<OffsetForLeaderEpochRequest>().len(), 1);
    }
}
