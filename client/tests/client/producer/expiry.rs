//! A broker forgets an idempotent producer by its records' timestamps, and would then store a resent batch twice.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencepost_client::{Client, Delivery, ErrorClass, Producer, Record, Topic};
use fencepost_harness::{Cluster, Flavor, Proxy, Wire, eventually};
use fencepost_mock::{ApiKey, Broker, Fault};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::describe_producers::{DescribeProducersRequest, TopicRequest};
use fencepost_protocol::messages::fetch::{FetchRequest, FetchResponse};
use fencepost_protocol::messages::produce::{
    PartitionProduceResponse, ProduceRequest, ProduceResponse, TopicProduceResponse,
};

use super::fate;

const TWO_DAYS: Duration = Duration::from_secs(48 * 3600);

struct Scene<'a> {
    cluster: &'a Cluster,
    proxy: Proxy,
    producer: Producer,
    topic: Topic,
}

impl<'a> Scene<'a> {
    async fn new(cluster: &'a Cluster, topic: String) -> Self {
        let proxy = Proxy::start(cluster).await;
        let client = Client::connect(proxy.bootstrap()).await.unwrap();
        let producer = Producer::builder(&client).batch_bytes(0).linger(Duration::ZERO).build().await.unwrap();
        Self { cluster, proxy, producer, topic: client.topic(&topic).await.unwrap() }
    }

    async fn send(&self, value: &str, age: Duration) -> Delivery {
        let timestamp = (SystemTime::now() - age).duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        self.producer.send(&self.topic, Record::new(value).timestamp(timestamp)).await.unwrap()
    }

    /// Sends an old record, and loses the reply once the broker has stored the record and forgotten its producer.
    async fn lose_reply_and_expire(&self, value: &str) -> Delivery {
        let holding = self.proxy.on::<ProduceRequest>().once().hold_reply();
        let delivery = self.send(value, TWO_DAYS).await;
        let reply = holding.held().await;
        let topic = TopicRequest::default().name(self.topic.name()).partition_indexes(vec![0]);
        let describe = DescribeProducersRequest::default().topics(vec![topic]);
        eventually("the broker to forget the producer", || async {
            let answer = Wire::connect(self.cluster.bootstrap()).await.call(0, &describe).await;
            answer.topics[0].partitions[0].active_producers.is_empty()
        })
        .await;
        drop(reply);
        delivery
    }

    async fn stored(&self) -> Vec<String> {
        self.cluster.committed_values(self.topic.name()).await
    }
}

async fn offset(delivery: Delivery) -> Option<i64> {
    fate(delivery).await.unwrap().offset()
}

#[fencepost_harness::test]
async fn old_records_whose_reply_is_lost_are_never_stored_twice() {
    let cluster = Cluster::builder(Flavor::V2).set("producer.id.expiration.check.interval.ms", 100).start().await;
    let scene = Scene::new(&cluster, cluster.topic(1).await).await;
    assert_eq!(offset(scene.lose_reply_and_expire("first").await).await, Some(0));
    assert_eq!(offset(scene.lose_reply_and_expire("second").await).await, Some(1));

    let denial = FetchResponse::default().error(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    let _no_read_right = scene.proxy.on::<FetchRequest>().answer(move |_, _| denial.clone());
    let error = fate(scene.lose_reply_and_expire("unseen").await).await.unwrap_err();
    assert_eq!(error.class(), ErrorClass::OutcomeUnknown, "{error}");

    assert_eq!(offset(scene.send("next", TWO_DAYS).await).await, Some(3));
    assert_eq!(scene.stored().await, ["first", "second", "unseen", "next"]);
}

#[fencepost_harness::test]
async fn an_old_batch_that_may_still_reach_its_leader_is_not_sent_again() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let scene = Scene::new(cluster, cluster.topic(1).await).await;
    let holding = scene.proxy.on::<ProduceRequest>().once().hold_request_and_cut();
    let error = fate(scene.send("late", TWO_DAYS).await).await.unwrap_err();
    assert_eq!(error.class(), ErrorClass::OutcomeUnknown, "{error}");
    holding.held().await.release().await;
    assert_eq!(scene.proxy.seen::<ProduceRequest>().len(), 1);
    assert_eq!(scene.stored().await, ["late"]);
}

#[fencepost_harness::test]
async fn an_old_batch_that_its_own_leader_refused_is_sent_again() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let scene = Scene::new(cluster, cluster.topic(1).await).await;
    scene.proxy.on::<ProduceRequest>().once().answer(|_, request| {
        let asked = &request.topic_data[0];
        let partition = PartitionProduceResponse::default().error(ErrorCode::NOT_LEADER_OR_FOLLOWER).base_offset(-1);
        let topic = TopicProduceResponse::default().name(&*asked.name).topic_id(asked.topic_id);
        ProduceResponse::default().responses(vec![topic.partition_responses(vec![partition])])
    });
    assert_eq!(offset(scene.send("refused once", TWO_DAYS).await).await, Some(0));
    assert_eq!(scene.stored().await, ["refused once"]);
}

#[fencepost_harness::test]
async fn a_fresh_batch_is_sent_again_without_a_look_at_the_log() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let scene = Scene::new(cluster, cluster.topic(1).await).await;
    let _lost = scene.proxy.on::<ProduceRequest>().once().drop_reply();
    assert_eq!(offset(scene.send("fresh", Duration::from_secs(3600)).await).await, Some(0));
    assert!(scene.proxy.seen::<FetchRequest>().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_old_batch_is_found_where_an_unclean_election_has_cut_the_log() {
    let broker = Broker::builder().topic("orders", 1).in_memory().unwrap();
    let client = Client::builder(broker.bootstrap()).dialer(broker.dialer()).connect().await.unwrap();
    let producer = Producer::builder(&client).linger(Duration::ZERO).build().await.unwrap();
    let send = async |value: &str| producer.send("orders", Record::new(value).timestamp(1)).await.unwrap();
    for value in ["kept", "cut"] {
        send(value).await.await.unwrap();
    }
    broker.elect_unclean("orders", 0, 1, 1).unwrap();
    broker.expire_producers();

    // The batch takes the offset of the one that was cut, and the broker forgets the producer during the search.
    broker.on(ApiKey::PRODUCE).inject(Fault::FailAfter(ErrorCode::REQUEST_TIMED_OUT));
    broker.on(ApiKey::FETCH).inject(Fault::DelayReply(Duration::from_secs(2)));
    let delivery = send("in doubt").await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    broker.expire_producers();
    assert_eq!(delivery.await.unwrap().offset(), Some(1));
    assert_eq!(broker.committed_values("orders").unwrap(), ["kept", "in doubt"]);
}

#[fencepost_harness::test(long)]
async fn old_records_follow_their_partition_to_a_new_leader() {
    let cluster = Cluster::pair(Flavor::V2).start().await;
    let scene = Scene::new(&cluster, cluster.topic_on(&[&[1, 2]]).await).await;
    assert_eq!(offset(scene.send("before", TWO_DAYS).await).await, Some(0));
    cluster.move_leader(scene.topic.name(), 0, 2).await;
    assert_eq!(offset(scene.send("after", TWO_DAYS).await).await, Some(1));

    // A request that is stranded on its way to the old leader may still arrive when that broker leads again.
    let holding = scene.proxy.on::<ProduceRequest>().once().hold_request();
    let delivery = scene.send("stranded", TWO_DAYS).await;
    let stranded = holding.held().await;
    cluster.move_leader(scene.topic.name(), 0, 1).await;
    drop(stranded);
    assert_eq!(fate(delivery).await.unwrap_err().class(), ErrorClass::OutcomeUnknown);
    assert_eq!(scene.stored().await, ["before", "after"]);
}
