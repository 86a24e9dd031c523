//! Topics and leaders, as they come, change and go.

use std::time::Duration;

use fencepost_client::{Acks, Client, ErrorClass, ErrorKind, Partitioner, Producer, Record};
use fencepost_harness::{Cluster, Flavor, Proxy, Reply, eventually, on_every_broker, patiently, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use tokio::task::JoinSet;

use crate::producer::{deliver, fate, numbered, producer_of};
use crate::traffic::{accepting_stub, attempts, reply};

on_every_broker! {
    async fn a_missing_topic_is_named_without_waiting_for_the_timeout(cluster) {
        let client = Client::builder(cluster.bootstrap()).timeout(Duration::from_secs(3600)).connect().await.unwrap();
        let (producer, name) = (Producer::builder(&client).build().await.unwrap(), unique("missing"));
        let both = async { tokio::join!(client.topic(&name), producer.send(&name, Record::new("x"))) };
        let (looked_up, sent) = patiently("the errors", both).await;
        for error in [looked_up.unwrap_err(), sent.unwrap_err()] {
            assert_eq!((error.kind(), error.class()), (ErrorKind::UnknownTopic, ErrorClass::Fatal));
            assert!(error.to_string().contains(&format!("topic {name:?} does not exist")), "{error}");
        }
        cluster.topic_with(2).name(&name).create().await;
        assert_eq!(client.topic(&name).await.unwrap().partition_count(), 2);
    }

    async fn producing_resumes_when_a_deleted_topic_is_created_again(cluster) {
        let name = cluster.topic(1).await;
        let (_, producer, topic) = producer_of(cluster.bootstrap(), &name).await;
        deliver(&producer, &topic, Record::new("old")).await.unwrap();
        cluster.delete_topic(&name).await;
        let error = deliver(&producer, &topic, Record::new("lost")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnknownTopic, "{error}");

        cluster.topic_with(1).name(&name).create().await;
        assert_eq!(deliver(&producer, &topic, Record::new("new")).await.unwrap().offset(), Some(0));
        assert_eq!(cluster.committed_values(&name).await, ["new"]);
    }

    async fn producing_resumes_when_a_topic_is_replaced_between_two_sends(cluster) {
        let name = cluster.topic(1).await;
        let (_, producer, topic) = producer_of(cluster.bootstrap(), &name).await;
        deliver(&producer, &topic, Record::new("old")).await.unwrap();
        cluster.delete_topic(&name).await;
        cluster.topic_with(1).name(&name).create().await;
        for value in ["a", "b"] {
            deliver(&producer, &topic, Record::new(value)).await.unwrap();
        }
        assert_eq!(cluster.committed_values(&name).await, ["a", "b"]);
    }
}

#[tokio::test]
async fn a_stream_of_lookups_does_not_put_off_the_news_that_a_topic_is_missing() {
    let stub = accepting_stub(1, 1).await;
    let client = Client::builder(stub.bootstrap()).timeout(Duration::from_secs(20)).connect().await.unwrap();
    let (mut lookups, mut arrivals) = (JoinSet::new(), tokio::time::interval(Duration::from_millis(20)));
    let first = loop {
        tokio::select! {
            Some(result) = lookups.join_next() => break result.unwrap(),
            _ = arrivals.tick() => {
                let client = client.clone();
                lookups.spawn(async move { client.topic("missing").await });
            }
        }
    };
    assert_eq!(first.unwrap_err().kind(), ErrorKind::UnknownTopic);
}

#[tokio::test]
async fn opening_many_topics_in_a_row_is_not_paced_like_a_search_for_a_leader() {
    let stub = accepting_stub(1, 1).await;
    let client = Client::builder(stub.bootstrap()).topic_max_idle(Duration::from_millis(50)).connect().await.unwrap();
    let names = numbered(1000, 0);
    for name in &names {
        stub.topic(name, 1);
    }
    // Paced, these lookups would pause for three minutes in all.
    patiently("the lookups", async {
        for name in &names {
            client.topic(name).await.unwrap();
        }
    })
    .await;
}

#[fencepost_harness::test]
async fn a_topic_is_created_only_on_request() {
    let cluster = Cluster::builder(Flavor::V2).set("auto.create.topics.enable", true).start().await;
    let plain = Client::connect(cluster.bootstrap()).await.unwrap();
    assert_eq!(plain.topic("unasked").await.unwrap_err().kind(), ErrorKind::UnknownTopic);

    let creating = Client::builder(cluster.bootstrap()).auto_create_topics(true).connect().await.unwrap();
    let producer = Producer::builder(&creating).build().await.unwrap();
    fate(producer.send("asked", Record::new("x")).await.unwrap()).await.unwrap();
    assert_eq!(cluster.committed_values("asked").await, ["x"]);
    let all = plain.call(&MetadataRequest::default().topics(None)).await.unwrap().topics;
    assert!(all.iter().all(|topic| topic.name.as_deref() != Some("unasked")));
}

#[tokio::test]
async fn a_topic_that_brokers_are_slow_to_create_is_waited_for() {
    let stub = accepting_stub(1, 1).await;
    let client = Client::builder(stub.bootstrap()).auto_create_topics(true).connect().await.unwrap();
    let creation = async {
        // By then the rounds have gone on for longer than a topic is otherwise given to appear.
        stub.wait_for::<MetadataRequest>(16).await;
        stub.topic("slow", 2);
    };
    let lookup = async { assert_eq!(client.topic("slow").await.unwrap().partition_count(), 2) };
    tokio::join!(lookup, creation);
}

#[fencepost_harness::test]
async fn added_partitions_are_found_when_named_and_when_metadata_ages() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let name = cluster.topic(1).await;
    let (_, producer, topic) = producer_of(cluster.bootstrap(), &name).await;
    let watcher = Client::builder(cluster.bootstrap()).metadata_max_age(Duration::from_millis(100));
    let watcher = watcher.connect().await.unwrap();
    let watched = watcher.topic(&name).await.unwrap();

    let error = producer.send(&topic, Record::new("x").partition(2)).await.unwrap_err();
    assert!(error.to_string().contains("has no partition 2: it has 1"), "{error}");
    cluster.grow_topic(&name, 3).await;
    assert_eq!(deliver(&producer, &topic, Record::new("x").partition(2)).await.unwrap().partition(), 2);
    assert_eq!(topic.partition_count(), 3);
    eventually("the new partitions", || async { watched.partition_count() == 3 }).await;
}

#[fencepost_harness::test]
async fn an_unused_topic_leaves_the_metadata_requests() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (held, unused, proxy) = (cluster.topic(1).await, cluster.topic(1).await, Proxy::start(cluster).await);
    let client = Client::builder(proxy.bootstrap()).topic_max_idle(Duration::from_millis(100)).connect().await.unwrap();
    let (producer, _handle) = (Producer::builder(&client).build().await.unwrap(), client.topic(&held).await.unwrap());
    fate(producer.send(&unused, Record::new("a")).await.unwrap()).await.unwrap();
    eventually("the topic to expire", || async {
        client.refresh().await.unwrap();
        let asked = proxy.seen::<MetadataRequest>().pop().unwrap().1.topics.unwrap();
        asked.iter().map(|topic| topic.name.as_ref()).eq([Some(&held)])
    })
    .await;
    fate(producer.send(&unused, Record::new("b")).await.unwrap()).await.unwrap();
    assert_eq!(cluster.committed_values(&unused).await, ["a", "b"]);
}

#[tokio::test]
async fn keys_keep_their_partitions_while_one_is_leaderless_and_the_list_is_out_of_order() {
    let stub = accepting_stub(3, 3).await;
    let healthy = stub.metadata();
    stub.edit_metadata(|metadata| {
        let partitions = &mut metadata.topics[0].partitions;
        (partitions[1].leader_id, partitions[1].error) = (-1, ErrorCode::LEADER_NOT_AVAILABLE);
        partitions.rotate_left(1);
    });
    let (_, producer, topic) = producer_of(stub.bootstrap(), "orders").await;
    let mut waiting = Vec::new();
    for key in numbered(20, 0) {
        let delivery = producer.send(&topic, Record::new("x").key(&key)).await.unwrap();
        match Partitioner::java().partition("orders", Some(key.as_bytes()), 3).unwrap() {
            1 => waiting.push(delivery),
            partition => assert_eq!(fate(delivery).await.unwrap().partition(), partition),
        }
    }
    assert!(!waiting.is_empty() && attempts(&stub).iter().all(|attempt| attempt.partition != 1));

    stub.edit_metadata(|metadata| *metadata = healthy);
    for delivery in waiting {
        assert_eq!(fate(delivery).await.unwrap().partition(), 1);
    }
    assert!(attempts(&stub).iter().all(|attempt| attempt.node == attempt.partition + 1));
}

#[tokio::test]
async fn a_lower_leader_epoch_is_stale_for_the_same_topic_and_right_for_a_new_one() {
    let stub = accepting_stub(2, 1).await;
    let lead = |node, epoch| {
        stub.edit_metadata(|metadata| {
            let partition = &mut metadata.topics[0].partitions[0];
            (partition.leader_id, partition.leader_epoch) = (node, epoch);
        });
    };
    lead(2, 9);
    let (client, producer, topic) = producer_of(stub.bootstrap(), "orders").await;
    lead(1, 8);
    client.refresh().await.unwrap();
    deliver(&producer, &topic, Record::new("x")).await.unwrap();

    stub.edit_metadata(|metadata| metadata.topics.clear());
    client.refresh().await.unwrap();
    let id = stub.topic("orders", 1);
    deliver(&producer, &topic, Record::new("x")).await.unwrap();
    assert_eq!(attempts(&stub).iter().map(|attempt| attempt.node).collect::<Vec<_>>(), [2, 1]);
    assert_eq!(topic.id(), Some(id));
}

#[tokio::test]
async fn records_follow_a_leader_that_moves_with_or_without_acknowledgements() {
    for acks in [Acks::All, Acks::None] {
        let stub = accepting_stub(2, 1).await;
        stub.script::<ProduceRequest>(|incoming, request| match (incoming.node, request.acks) {
            (2, _) => Reply::Pass,
            (_, 0) => Reply::Close,
            _ => Reply::Answer(reply(&request, ErrorCode::NOT_LEADER_OR_FOLLOWER)),
        });
        let client = Client::connect(stub.bootstrap()).await.unwrap();
        let producer = Producer::builder(&client).acks(acks).build().await.unwrap();
        let topic = client.topic("orders").await.unwrap();
        // The first record makes the connection, so that only its loss can prompt another look.
        stub.script::<ProduceRequest>({
            let mut first = true;
            move |_, request| match std::mem::take(&mut first) {
                true => Reply::Answer(reply(&request, ErrorCode::NONE)),
                false => Reply::Pass,
            }
        });
        deliver(&producer, &topic, Record::new("x")).await.unwrap();
        stub.edit_metadata(|metadata| metadata.topics[0].partitions[0].leader_id = 2);
        eventually("a record at the new leader", || async {
            deliver(&producer, &topic, Record::new("x")).await.unwrap();
            attempts(&stub).iter().any(|attempt| attempt.node == 2)
        })
        .await;
    }
}
