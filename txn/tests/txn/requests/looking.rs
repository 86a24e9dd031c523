//! A call that changes nothing sends nothing that could, and creates no topic.

use fencepost_client::seam::request::existing_topic;
use fencepost_client::{Client, ErrorKind, Record};
use fencepost_harness::{Proxy, on_every_broker, unique};
use fencepost_mock::Broker;
use fencepost_protocol::ApiKey;
use fencepost_protocol::messages::add_partitions_to_txn::AddPartitionsToTxnRequest;
use fencepost_protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_txn::{PositionStore, Salvaged, SourceWriter, TransactionalProducer, resume, salvage};

on_every_broker! {
    async fn preflight_names_no_producer_that_exists_and_asks_for_no_topic_to_be_created(cluster) {
        let proxy = Proxy::start(cluster).await;
        let client = Client::builder(proxy.bootstrap()).auto_create_topics(true).connect().await.unwrap();
        let anchor = cluster.topic(1).await;
        let positions = cluster.topic_with(1).set("cleanup.policy", "compact").create().await;
        for store in [PositionStore::group(&anchor), PositionStore::topic(&positions)] {
            let problems = SourceWriter::builder(&client, unique("ledger"), store).preflight(&[&unique("missing")]).await;
            assert_eq!(problems.iter().map(|problem| problem.kind()).collect::<Vec<_>>(), [ErrorKind::UnknownTopic]);
        }

        let reading = [ApiKey::API_VERSIONS, ApiKey::METADATA, ApiKey::DESCRIBE_CONFIGS, ApiKey::LIST_OFFSETS, ApiKey::FETCH];
        let probing = [ApiKey::HEARTBEAT, ApiKey::ADD_PARTITIONS_TO_TXN];
        let seen = proxy.seen_keys();
        assert!(seen.iter().all(|key| reading.contains(key) || probing.contains(key)), "{seen:?}");
        let probes = proxy.seen::<AddPartitionsToTxnRequest>();
        assert!(probes.len() == 2 && probes.iter().all(|(_, probe)| probe.v3_and_below_producer_id == i64::MAX));
        assert!(proxy.seen::<MetadataRequest>().iter().all(|(_, request)| !request.allow_auto_topic_creation));
    }

    async fn a_dry_run_and_positions_ask_for_no_topic_to_be_created(cluster) {
        let topic = cluster.topic(1).await;
        let writer = Client::connect(cluster.bootstrap()).await.unwrap();
        let producer = TransactionalProducer::builder(&writer, unique("billing")).init().await.unwrap();
        let txn = producer.begin().await.unwrap();
        txn.enqueue(&topic, Record::new("a")).await.unwrap();
        let token = txn.prepare().await.unwrap().token().clone();
        resume(&writer, &token).abort().await.unwrap();

        let proxy = Proxy::start(cluster).await;
        let client = Client::builder(proxy.bootstrap()).auto_create_topics(true).connect().await.unwrap();
        assert_eq!(salvage(&client, &token).dry_run().await.unwrap(), Salvaged::Republished);
        cluster.delete_topic(&topic).await;
        assert!(salvage(&client, &token).dry_run().await.is_err());
        let missing = unique("missing");
        for store in [PositionStore::group(&missing), PositionStore::topic(&missing)] {
            let positions = SourceWriter::builder(&client, unique("ledger"), store).positions().await;
            assert_eq!(positions.unwrap_err().kind(), ErrorKind::UnknownTopic);
        }
        client.refresh().await.unwrap();

        let seen = proxy.seen::<MetadataRequest>();
        let asked: Vec<_> = seen.iter().flat_map(|(_, request)| request.topics.iter().flatten()).collect();
        for name in [topic, missing] {
            assert!(asked.iter().any(|asked| asked.name.as_ref() == Some(&name)), "{name}");
        }
        assert!(seen.iter().all(|(_, request)| !request.allow_auto_topic_creation));
        assert!(!proxy.seen_keys().contains(&ApiKey::CREATE_TOPICS));
    }
}

async fn creating_client(broker: &Broker) -> Client {
    Client::builder(broker.bootstrap()).dialer(broker.dialer()).auto_create_topics(true).connect().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_only_looked_at_stays_missing_while_another_is_created() {
    let broker = Broker::builder().auto_create_topics(true).in_memory().unwrap();
    let client = creating_client(&broker).await;
    let (looked_at, wanted) = tokio::join!(existing_topic(&client, "looked-at"), client.topic("wanted"));
    assert_eq!(looked_at.unwrap_err().kind(), ErrorKind::UnknownTopic);
    assert_eq!(wanted.unwrap().partition_count(), 1);
    for store in [PositionStore::group("looked-at"), PositionStore::topic("looked-at")] {
        let positions = SourceWriter::builder(&client, "ledger", store).positions().await;
        assert_eq!(positions.unwrap_err().kind(), ErrorKind::UnknownTopic);
    }
    client.refresh().await.unwrap();
    assert!(broker.leader("looked-at", 0).is_err());
    assert_eq!(client.topic("looked-at").await.unwrap().partition_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn status_and_a_dry_run_leave_a_deleted_topic_deleted() {
    let broker = Broker::builder().auto_create_topics(true).topic("orders", 1).in_memory().unwrap();
    let writer = super::connect(&broker).await;
    let txn = TransactionalProducer::builder(&writer, "billing").init().await.unwrap().begin().await.unwrap();
    txn.enqueue("orders", Record::new("a")).await.unwrap();
    let token = txn.prepare().await.unwrap().token().clone();
    resume(&writer, &token).abort().await.unwrap();
    let client = creating_client(&broker).await;
    drop(client.topic("orders").await.unwrap());
    let orders = DeleteTopicState::default().name(Some("orders".to_owned()));
    writer.call(&DeleteTopicsRequest::default().topics(vec![orders]).topic_names(vec!["orders".into()])).await.unwrap();

    assert!(!resume(&client, &token).status().await.unwrap().outcome().is_committed());
    assert!(salvage(&client, &token).dry_run().await.is_err());
    client.refresh().await.unwrap();
    assert!(broker.leader("orders", 0).is_err());
}
