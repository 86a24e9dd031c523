//! The Java peer, against every broker.

use std::time::Duration;

use fencepost_harness::java::Isolation::{ReadCommitted, ReadUncommitted};
use fencepost_harness::java::{self, JavaProducer, NewRecord};
use fencepost_harness::{Cluster, Flavor, Wire, on_every_broker, unique};

on_every_broker! {
    async fn records_come_back_as_written_in_every_codec(cluster) {
        let topic = cluster.topic(5).await;
        for (partition, codec) in (0..).zip(java::CODECS) {
            let full = NewRecord::new(codec).key("").timestamp(7).header("h", "1").null_header("h");
            let records = [full.partition(partition), NewRecord::default().partition(partition)];
            let written = java::write(&cluster.bootstrap(), &topic, codec, records).await;
            assert_eq!((written[1].partition, written[1].offset), (partition, 1));
        }

        let records = java::read(&cluster.bootstrap(), &topic, ReadUncommitted).await;
        assert_eq!(records.len(), 10);
        for (pair, codec) in records.chunks(2).zip(java::CODECS) {
            assert_eq!((pair[0].text().as_str(), pair[0].timestamp), (codec, 7));
            assert_eq!(pair[0].key.as_deref(), Some(&[][..]));
            assert_eq!(pair[0].headers, [("h".into(), Some("1".into())), ("h".into(), None)]);
            assert_eq!((pair[1].offset, &pair[1].key, &pair[1].value), (1, &None, &None));
        }
    }

    async fn only_committed_transactions_are_read(cluster) {
        let (topic, group) = (cluster.topic(1).await, unique("group"));
        let producer = JavaProducer::init(&cluster.bootstrap(), &unique("writer")).await;
        producer.begin().await;
        producer.send(&topic, ["aborted"]).await;
        producer.flush().await;
        producer.abort().await;
        producer.begin().await;
        producer.send(&topic, ["committed"]).await;
        assert_eq!(producer.flush().await[0].offset, 2);
        producer.send_offset(&group, &topic, 0, 41).await;
        assert!(cluster.read(&topic, ReadCommitted).await.is_empty());
        assert_eq!(cluster.read_values(&topic, ReadUncommitted).await, ["aborted", "committed"]);

        producer.commit().await;
        assert_eq!(cluster.committed_values(&topic).await, ["committed"]);
        assert_eq!(cluster.group_offset(&group, &topic, 0).await, Some(41));
        let (_, epoch) = producer.id_and_epoch().await;
        assert_eq!(epoch, if cluster.flavor() == Flavor::V2 { 2 } else { 0 });
    }

    async fn a_pending_offset_is_waited_for_and_not_left_out(cluster) {
        let (topic, group) = (cluster.topic(1).await, unique("group"));
        let producer = JavaProducer::init(&cluster.bootstrap(), &unique("writer")).await;
        let commit_later = async || {
            tokio::time::sleep(Duration::from_millis(200)).await;
            producer.commit().await;
        };
        producer.begin().await;
        producer.send_offset(&group, &topic, 0, 1).await;
        assert_eq!(tokio::join!(cluster.group_offset(&group, &topic, 0), commit_later()).0, Some(1));
        producer.begin().await;
        producer.send_offset(&group, &topic, 0, 2).await;
        assert_eq!(tokio::join!(cluster.group_offsets(&group), commit_later()).0, [((topic, 0), 2)].into());
    }

    async fn topics_can_be_changed_and_made_again(cluster) {
        let topic = cluster.topic(1).await;
        cluster.write(&topic, ["old", "new"]).await;
        cluster.delete_records(&topic, 0, 1).await;
        cluster.grow_topic(&topic, 2).await;
        cluster.configure_topic(&topic, "message.timestamp.type", "LogAppendTime").await;
        cluster.write(&topic, [NewRecord::new("stamped").partition(1).timestamp(7)]).await;
        let records = cluster.committed(&topic).await;
        assert_eq!(records.iter().map(|record| record.text()).collect::<Vec<_>>(), ["new", "stamped"]);
        assert_ne!(records[1].timestamp, 7);

        cluster.delete_topic(&topic).await;
        cluster.topic_with(3).name(&topic).create().await;
        assert_eq!(Wire::connect(cluster.bootstrap()).await.metadata(&[&topic]).await.topics[0].partitions.len(), 3);
    }
}

#[fencepost_harness::test]
async fn fenced_producer_reports_its_exception() {
    let cluster = Cluster::shared(Flavor::V1).await;
    let (topic, id) = (cluster.topic(1).await, unique("writer"));
    let zombie = JavaProducer::init(&cluster.bootstrap(), &id).await;
    zombie.begin().await;
    zombie.send(&topic, ["lost"]).await;
    zombie.flush().await;
    JavaProducer::init(&cluster.bootstrap(), &id).await;
    assert!(zombie.try_commit().await.unwrap_err().contains("ProducerFencedException"));
}
