//! The library's `Admin`.

use std::collections::BTreeSet;
use std::time::Duration;

use fencepost::{Admin, Client, ErrorClass, ErrorKind, NewTopic, TransactionState};
use fencepost_harness::java::JavaProducer;
use fencepost_harness::{Cluster, Flavor, Operation, Proxy, RawProducer, Resource, Wire, on_every_broker, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::create_partitions::CreatePartitionsRequest;
use fencepost_protocol::messages::create_topics::CreateTopicsRequest;
use fencepost_protocol::messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use fencepost_protocol::messages::metadata::MetadataRequest;

async fn admin(bootstrap: String) -> Admin {
    Admin::new(&Client::connect(bootstrap).await.unwrap())
}

on_every_broker! {
    async fn a_fenced_java_producer_cannot_commit(cluster) {
        let (topic, id) = (cluster.topic(1).await, unique("billing"));
        let java = JavaProducer::init(&cluster.bootstrap(), &id).await;
        java.begin().await;
        java.send(&topic, ["a"]).await;
        java.flush().await;
        let (producer_id, epoch) = java.id_and_epoch().await;

        let fenced = admin(cluster.bootstrap()).await.fence([&id, &id]).await.all().unwrap();
        assert_eq!(fenced.len(), 1);
        assert!(fenced[0].producer_id() == producer_id && fenced[0].producer_epoch() > epoch);
        assert!(java.try_commit().await.is_err());
        assert!(cluster.committed(&topic).await.is_empty());
    }

    async fn describing_tells_an_open_transaction_from_an_unknown_id(cluster) {
        let (topic, id) = (cluster.topic(2).await, unique("billing"));
        let writer = RawProducer::init(&cluster.bootstrap(), &id).await;
        writer.add_partition(&topic, 1).await.unwrap();
        let described = admin(cluster.bootstrap()).await.describe_transactions([&id, &unique("unused")]).await.all();
        if cluster.flavor() == Flavor::Kafka28 {
            return assert_eq!(described.unwrap_err().kind(), ErrorKind::Unsupported);
        }
        let [Some(open), None] = &described.unwrap()[..] else { panic!("expected one of each") };
        assert_eq!((open.producer_id(), open.producer_epoch()), (writer.producer_id, writer.epoch));
        assert_eq!((open.state(), open.timeout()), (&TransactionState::Ongoing, Duration::from_secs(60)));
        assert!(open.started_at().is_some() && open.partitions() == [(topic, 1)]);
    }

    async fn a_retry_that_meets_its_own_topic_succeeds_and_one_that_meets_an_older_fails(cluster) {
        let (proxy, topic) = (Proxy::start(cluster).await, NewTopic::new(unique("orders")).partitions(2));
        let admin = admin(proxy.bootstrap()).await;
        proxy.on::<CreateTopicsRequest>().once().drop_reply();
        admin.create_topic(topic.clone()).await.unwrap();
        proxy.on::<CreateTopicsRequest>().once().drop_reply();
        assert_eq!(admin.create_topic(topic).await.unwrap_err().code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));
        assert_eq!(proxy.seen::<CreateTopicsRequest>().len(), 4);
    }
}

#[fencepost_harness::test]
async fn a_retry_that_meets_a_rivals_topic_of_another_size_fails() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (proxy, name) = (Proxy::start(cluster).await, unique("orders"));
    let admin = admin(proxy.bootstrap()).await;
    proxy.on::<CreateTopicsRequest>().once().drop_request();
    let retry = proxy.on::<CreateTopicsRequest>().once().hold_request();
    let rival = async {
        let held = retry.held().await;
        cluster.topic_with(1).name(&name).create().await;
        held.release().await;
    };
    let (created, ()) = tokio::join!(admin.create_topic(NewTopic::new(&name).partitions(2)), rival);
    assert_eq!(created.unwrap_err().code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));
}

#[fencepost_harness::test]
async fn a_change_that_the_broker_has_forwarded_twice_is_not_called_refused() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (proxy, name) = (Proxy::start(cluster).await, unique("orders"));
    let admin = admin(proxy.bootstrap()).await;
    proxy.on::<CreateTopicsRequest>().rewrite_reply(|reply| reply.topics[0].error = ErrorCode::TOPIC_ALREADY_EXISTS);
    let error = admin.create_topic(NewTopic::new(&name).partitions(1)).await.unwrap_err();
    assert_eq!((error.code(), error.class()), (Some(ErrorCode::TOPIC_ALREADY_EXISTS), ErrorClass::OutcomeUnknown));

    proxy.on::<CreatePartitionsRequest>().rewrite_reply(|reply| reply.results[0].error = ErrorCode::INVALID_PARTITIONS);
    let error = admin.add_partitions(&cluster.topic(1).await, 2).await.unwrap_err();
    assert_eq!(error.class(), ErrorClass::OutcomeUnknown, "{error}");
}

#[fencepost_harness::test]
async fn a_topic_that_cannot_be_is_invalid_input() {
    let admin = admin(Cluster::shared(Flavor::V2).await.bootstrap()).await;
    let topic = || NewTopic::new(unique("orders"));
    for bad in [NewTopic::new("a b"), topic().partitions(-1), topic().replication_factor(2), topic().config("no", "1")]
    {
        assert_eq!(admin.create_topic(bad.clone()).await.unwrap_err().kind(), ErrorKind::InvalidInput, "{bad:?}");
    }
}

#[fencepost_harness::test]
async fn a_fence_whose_replies_are_lost_has_an_unknown_outcome() {
    let proxy = Proxy::start(Cluster::shared(Flavor::V2).await).await;
    proxy.on::<InitProducerIdRequest>().drop_reply();
    let client = Client::builder(proxy.bootstrap()).timeout(Duration::from_secs(4)).connect().await.unwrap();
    let error = Admin::new(&client).fence([unique("billing")]).await.all().unwrap_err();
    assert_eq!(error.class(), ErrorClass::OutcomeUnknown);
}

#[fencepost_harness::test]
async fn a_fence_waits_out_concurrent_transactions_with_a_realistic_timeout() {
    let proxy = Proxy::start(Cluster::shared(Flavor::V2).await).await;
    let busy = InitProducerIdResponse::default().error(ErrorCode::CONCURRENT_TRANSACTIONS);
    proxy.on::<InitProducerIdRequest>().times(3).answer(move |_, _| busy.clone());
    admin(proxy.bootstrap()).await.fence([unique("billing")]).await.all().unwrap();
    let timeouts: Vec<_> =
        proxy.seen::<InitProducerIdRequest>().iter().map(|(_, r)| r.transaction_timeout_ms).collect();
    assert_eq!(timeouts, [60_000; 4]);
}

/// For three brokers with an authorizer, whose `transaction.max.timeout.ms` is under a minute.
pub(crate) async fn a_new_topic_is_known_to_all_and_each_id_has_its_own_result(cluster: &Cluster) {
    let (proxy, topic) = (Proxy::start(cluster).await, unique("orders"));
    let admin = admin(proxy.bootstrap()).await;

    let about_a_topic = |request: &MetadataRequest| request.topics.as_ref().is_some_and(|topics| !topics.is_empty());
    let behind = proxy.on::<MetadataRequest>().to_node(3).when(about_a_topic).times(4).rewrite_reply(|reply| {
        reply.topics[0].partitions.iter_mut().take(1).for_each(|partition| partition.leader_id = -1);
    });
    admin.create_topic(NewTopic::new(&topic).partitions(6).replication_factor(3)).await.unwrap();
    assert_eq!(behind.hits(), 4);
    for node in cluster.node_ids() {
        let metadata = Wire::connect(cluster.address(node)).await.metadata(&[&topic]).await;
        assert_eq!(metadata.topics[0].partitions.iter().filter(|partition| partition.leader_id > 0).count(), 6);
    }

    let ids: Vec<_> = (0..100).map(|number| format!("worker-{number}")).collect();
    cluster.deny(Operation::Write, Resource::TransactionalId("worker-7")).await;
    let results = admin.fence(ids.iter().map(String::as_str).chain([""])).await;
    assert_eq!(results.get("worker-7").unwrap().as_ref().unwrap_err().kind(), ErrorKind::Denied);
    let failed: Vec<_> = results.iter().filter(|(_, result)| result.is_err()).map(|(id, _)| id).collect();
    assert_eq!(failed, ["worker-7", ""], "{results:?}");
    assert!(results.all().unwrap_err().to_string().contains("\"worker-7\""));
    let mut coordinators = BTreeSet::new();
    for id in &ids[..20] {
        coordinators.insert(cluster.transaction_coordinator(id).await);
    }
    assert_eq!(coordinators.len(), 3);
}
