//! `topic list` and `topic delete`, and the library's calls about topics, offsets and the cluster.

use std::time::{Duration, UNIX_EPOCH};

use fencepost::{Admin, Client, ConfigChanges, ErrorKind, OffsetQuery};
use fencepost_harness::java::{Isolation, NewRecord};
use fencepost_harness::{Cluster, Flavor, Proxy, Wire, on_every_broker, unique};
use fencepost_mock::Broker;
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::create_partitions::CreatePartitionsRequest;
use fencepost_protocol::messages::delete_topics::DeleteTopicsRequest;
use serde_json::json;

use crate::program::run;
use crate::stuck::stage::{commit_offset, writer};

async fn admin(bootstrap: String) -> Admin {
    Admin::new(&Client::connect(bootstrap).await.unwrap())
}

on_every_broker! {
    async fn a_topic_is_deleted_only_with_consent(cluster) {
        let topic = cluster.topic(2).await;
        cluster.write(&topic, ["a", "b", "c"]).await;
        run(cluster, &["topic", "delete", &topic]).await.exits(5).says("2 partitions and up to 3 records");
        run(cluster, &["topic", "delete", &topic, "--dry-run", "--yes"]).await.exits(0);
        run(cluster, &["topic", "delete", "__consumer_offsets", "--yes"]).await.exits(5);
        let listed = run(cluster, &["topic", "list", "--json"]).await.exits(0);
        let row = json!({ "topic": topic, "partitions": 2, "replication_factor": 1 });
        assert!(listed.json().as_array().unwrap().contains(&row) && !listed.stdout.contains("__consumer_offsets"));

        run(cluster, &["topic", "delete", &topic, "--yes"]).await.exits(0);
        let metadata = Wire::connect(cluster.bootstrap()).await.metadata(&[&topic]).await;
        assert_eq!(metadata.topics[0].error, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        run(cluster, &["topic", "delete", &topic, "--yes"]).await.exits(1).says("does not exist");
    }

    async fn a_topic_grows_and_changes_its_settings_although_a_reply_is_lost(cluster) {
        let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
        let admin = admin(proxy.bootstrap()).await;
        proxy.on::<CreatePartitionsRequest>().once().drop_reply();
        admin.add_partitions(&topic, 3).await.unwrap();
        let described = admin.describe_topics([&topic]).await.all().unwrap().remove(0);
        let leaders: Vec<_> = described.partitions().iter().map(|found| (found.index(), found.leader())).collect();
        assert_eq!(leaders, [(0, Some(1)), (1, Some(1)), (2, Some(1))]);
        assert_eq!(admin.add_partitions(&topic, 3).await.unwrap_err().kind(), ErrorKind::InvalidInput);

        let changes = ConfigChanges::new().set("retention.ms", "5000").set("cleanup.policy", "compact, delete");
        admin.alter_topic_config(&topic, changes.set("min.cleanable.dirty.ratio", "1")).await.unwrap();
        admin.alter_topic_config(&topic, ConfigChanges::new().reset("cleanup.policy")).await.unwrap();
        let settings = admin.topic_config(&topic).await.unwrap();
        let shown = ["retention.ms", "cleanup.policy"].map(|key| (settings[key].value(), settings[key].is_override()));
        assert_eq!(shown, [(Some("5000"), true), (Some("delete"), false)]);
        assert!(admin.alter_topic_config(&topic, ConfigChanges::new().set("no.such", "1")).await.is_err());
        assert_eq!(admin.topic_config("no-such-topic").await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    }

    async fn offsets_are_listed_and_records_deleted_with_a_result_for_each_partition(cluster) {
        let (topic, admin) = (cluster.topic(1).await, admin(cluster.bootstrap()).await);
        cluster.write(&topic, [1000, 2000, 3000].map(|time| NewRecord::new(time.to_string()).timestamp(time))).await;
        let mut writer = writer(cluster, &unique("open")).await;
        writer.add_partition(&topic, 0).await.unwrap();
        writer.produce(&topic, 0, &["open"]).await.unwrap();

        let everything = admin.delete_records([(&topic, 0, -1)]).await.all();
        assert_eq!(everything.unwrap_err().kind(), ErrorKind::InvalidInput);
        let deleted = Vec::from_iter(admin.delete_records([(&topic, 7, 1), (&topic, 0, 2), (&topic, 0, 1)]).await);
        let deleted: Vec<_> = deleted.into_iter().map(|(_, start)| start.map_err(|error| error.kind())).collect();
        assert_eq!(deleted, [Err(ErrorKind::UnknownTopic), Ok(1)]);
        assert_eq!(cluster.read_values(&topic, Isolation::ReadCommitted).await, ["2000", "3000"]);

        let at = |millis| OffsetQuery::Time(UNIX_EPOCH + Duration::from_millis(millis));
        let queries =
            [OffsetQuery::LogStart, at(2500), OffsetQuery::LastStable, OffsetQuery::HighWatermark, at(1 << 60)];
        for (query, offset) in queries.into_iter().zip([Some(1), Some(2), Some(3), Some(4), None]) {
            assert_eq!(admin.list_offsets([(&topic, 0)], query).await.all().unwrap(), [offset], "{query:?}");
        }

        let group = unique("shipping");
        commit_offset(cluster, &group, &topic, 2).await;
        let offsets = admin.group_offsets([&group, &unique("unused")]).await.all().unwrap();
        assert_eq!((offsets[0].get(&topic, 0).unwrap().next_offset(), offsets[1].is_empty()), (2, true));
    }

    async fn the_cluster_is_described_with_its_features(cluster) {
        let described = admin(cluster.bootstrap()).await.describe_cluster().await.unwrap();
        let [broker] = described.brokers() else { panic!("{described:?}") };
        assert_eq!((broker.id(), format!("{}:{}", broker.host(), broker.port())), (1, cluster.bootstrap()));
        assert_eq!(described.feature_level("transaction.version"), cluster.flavor().transaction_version().unwrap_or(0));
        let metadata = Wire::connect(cluster.bootstrap()).await.metadata(&[]).await;
        assert_eq!(Some(described.id()), metadata.cluster_id.as_deref());
    }
}

#[fencepost_harness::test]
async fn a_retried_deletion_spares_a_newer_topic_of_the_same_name() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
    let admin = admin(proxy.bootstrap()).await;
    proxy.on::<DeleteTopicsRequest>().once().drop_reply();
    let retry = proxy.on::<DeleteTopicsRequest>().once().hold_request();
    let rival = async {
        let held = retry.held().await;
        cluster.topic_with(2).name(&topic).create().await;
        held.release().await;
    };
    tokio::join!(admin.delete_topics([&topic]), rival).0.all().unwrap();
    assert_eq!(admin.describe_topics([&topic]).await.all().unwrap()[0].partitions().len(), 2);
}

#[tokio::test]
async fn a_stopped_broker_is_a_replica_that_is_not_in_sync() {
    let broker = Broker::builder().nodes(3).topic("orders", 1).listen().unwrap();
    let admin = admin(broker.bootstrap()).await;
    broker.stop_node(3).unwrap();
    let described = admin.describe_topics(["orders"]).await.all().unwrap().remove(0);
    let partition = &described.partitions()[0];
    assert_eq!((partition.replicas(), partition.in_sync_replicas()), (&[1, 2, 3][..], &[1, 2][..]));
}
