//! Coordinators that are deposed, silent or missing.

use std::time::Duration;

use fencepost_client::seam::log::LeaderCheck;
use fencepost_client::seam::request::{
    Call, Coordinator, Deadline, DescribeTransactions, FanOut, ListTransactions, Listing, confirm_coordinator,
    describe_transaction, describe_transaction_confirmed, fence, list_transactions,
};
use fencepost_client::{Client, Consumer, ErrorClass, ErrorKind, Offsets, Record};
use fencepost_harness::{Cluster, Flavor, Proxy, RawProducer, unique};
use fencepost_mock::{ApiKey, Broker, Fault};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::find_coordinator::FindCoordinatorRequest;
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_txn::{CheckpointSink, TransactionalProducer};

use super::{TIMEOUT, connect};
use crate::stage::says;

const ID: &str = "billing";
const STATE_TOPIC: &str = "__transaction_state";

/// A cluster whose last node coordinates [`ID`], which is at epoch 0.
async fn coordinated_by_last(nodes: i32) -> (Broker, Client) {
    let broker = Broker::builder().nodes(nodes).topic("orders", 1).in_memory().unwrap();
    broker.move_transaction_coordinator(ID, nodes).unwrap();
    let client = connect(&broker).await;
    take(&client, ID).await;
    (broker, client)
}

async fn take(client: &Client, id: &str) {
    fence(client, &[id.to_owned()]).await.remove(0).unwrap();
}

/// The id's epoch. Asking caches its coordinator.
async fn ask(client: &Client, coordinator: &Coordinator) -> i16 {
    describe_transaction(&mut Call::new(client), coordinator).await.unwrap().unwrap().producer_epoch()
}

async fn list(client: &Client) -> Listing {
    list_transactions(&FanOut::hurried(client), &ListTransactions::default()).await
}

/// `client` has cached a coordinator that was then deposed, while the id went from epoch 0 to a higher one.
async fn deposed_coordinator_is_replaced(client: &Client, coordinator: &Coordinator) {
    let mut call = Call::new(client);
    let stale = describe_transaction(&mut call, coordinator).await.unwrap().unwrap();
    assert_eq!(stale.producer_epoch(), 0);
    assert!(!confirm_coordinator(&call, coordinator).await.unwrap());
    let current = describe_transaction(&mut call, coordinator).await.unwrap().unwrap();
    assert!(current.producer_epoch() > 0);
    assert!(confirm_coordinator(&call, coordinator).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_deposed_coordinator_is_not_confirmed() {
    for nodes in [2, 3] {
        let (broker, client) = coordinated_by_last(nodes).await;
        let [first, second] = [(); 2].map(|()| Coordinator::of_transaction(ID));
        let (second_client, third_client) = (connect(&broker).await, connect(&broker).await);
        let fan_out = FanOut::new(&third_client);
        assert_eq!([ask(&client, &first).await, ask(&second_client, &second).await], [0, 0]);
        fan_out.ask(&DescribeTransactions, vec![ID.to_owned()]).await;
        broker.depose_node(nodes).unwrap();
        take(&connect(&broker).await, ID).await;

        deposed_coordinator_is_replaced(&client, &first).await;
        let one = describe_transaction_confirmed(&mut Call::new(&second_client), &second).await;
        assert_eq!(one.unwrap().unwrap().producer_epoch(), 1);
        let mut many = fan_out.ask_confirmed(&DescribeTransactions, vec![ID.to_owned(), "unused".to_owned()]).await;
        assert_eq!(many.remove(ID).unwrap().unwrap().unwrap().producer_epoch(), 1);
        assert_eq!(many.remove("unused").unwrap().unwrap(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_coordinator_said_while_deposed_does_not_count_once_it_is_elected_again() {
    let (broker, client) = coordinated_by_last(2).await;
    let coordinator = Coordinator::of_transaction(ID);
    let other_client = connect(&broker).await;
    let fan_out = FanOut::new(&other_client);
    ask(&client, &coordinator).await;
    fan_out.ask(&DescribeTransactions, vec![ID.to_owned()]).await;
    broker.depose_node(2).unwrap();
    take(&connect(&broker).await, ID).await;

    broker.on(ApiKey::DESCRIBE_TRANSACTIONS).node(2).always().inject(Fault::DelayReply(Duration::from_millis(200)));
    let mut call = Call::new(&client);
    let (one, mut many, ()) = tokio::join!(
        describe_transaction_confirmed(&mut call, &coordinator),
        fan_out.ask_confirmed(&DescribeTransactions, vec![ID.to_owned()]),
        async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            broker.start_node(2).unwrap();
            broker.move_transaction_coordinator(ID, 2).unwrap();
        }
    );
    assert_eq!(one.unwrap().unwrap().producer_epoch(), 1);
    assert_eq!(many.remove(ID).unwrap().unwrap().unwrap().producer_epoch(), 1);
}

#[tokio::test(start_paused = true)]
async fn one_silent_broker_does_not_stall_a_confirmation_and_silence_confirms_nothing() {
    let (broker, client) = coordinated_by_last(3).await;
    let coordinator = Coordinator::of_transaction(ID);
    let mut call = Call::new(&client).until(Deadline::after(Duration::from_secs(2)));
    describe_transaction(&mut call, &coordinator).await.unwrap();
    broker.on_any().node(1).always().inject(Fault::DelayReply(TIMEOUT * 100));
    assert!(confirm_coordinator(&call, &coordinator).await.unwrap());

    broker.on_any().node(2).always().inject(Fault::DelayReply(TIMEOUT * 100));
    let error = describe_transaction_confirmed(&mut Call::new(&client), &coordinator).await.unwrap_err();
    assert_eq!(error.class(), ErrorClass::Retriable);
    says(error, "no other broker confirms");
}

#[tokio::test(start_paused = true)]
async fn the_only_live_broker_confirms_itself() {
    for nodes in [1, 2] {
        let (broker, client) = coordinated_by_last(nodes).await;
        let coordinator = Coordinator::of_transaction(ID);
        ask(&client, &coordinator).await;
        (1..nodes).for_each(|node| broker.stop_node(node).unwrap());
        assert!(describe_transaction_confirmed(&mut Call::new(&client), &coordinator).await.unwrap().is_some());
        assert_eq!(list(&client).await.all().unwrap().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_healthy_last_survivor_costs_an_operation_one_wait_and_a_single_node_none() {
    for (nodes, limit) in [(1, 50), (3, 700)] {
        let (broker, client) = coordinated_by_last(nodes).await;
        (1..nodes).for_each(|node| broker.stop_node(node).unwrap());
        client.refresh().await.unwrap();
        let coordinator = Coordinator::of_transaction(ID);
        let deadline = Deadline::after(Duration::from_millis(limit));
        for _ in 0..5 {
            describe_transaction_confirmed(&mut Call::new(&client).until(deadline), &coordinator).await.unwrap();
        }
        LeaderCheck::new(&client, ["orders"]).confirm_partition("orders", None, 0, i32::MAX).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_was_deposed_while_alone_does_not_confirm_itself() {
    let (broker, _) = coordinated_by_last(2).await;
    broker.stop_node(1).unwrap();
    broker.depose_node(2).unwrap();
    // Only the replicas in node 2's metadata tell this client that there is another node.
    let address = broker.bootstrap().split(',').next_back().unwrap().to_owned();
    let client = Client::builder(address).dialer(broker.dialer()).timeout(TIMEOUT).connect().await.unwrap();
    broker.start_node(1).unwrap();
    take(&connect(&broker).await, ID).await;

    let described = describe_transaction_confirmed(&mut Call::new(&client), &Coordinator::of_transaction(ID)).await;
    says(described.unwrap_err(), "metadata offset stands still");
    says(list(&client).await.all().unwrap_err(), "metadata offset stands still");
    let leaders = LeaderCheck::new(&client, ["orders"]);
    says(leaders.confirm_partition("orders", None, 0, i32::MAX).await.unwrap_err(), "metadata offset stands still");
}

#[fencepost_harness::test(long)]
async fn the_last_broker_is_confirmed_only_while_it_follows_its_controller() {
    let cluster = Cluster::pair(Flavor::V2).start().await;
    let coordinator = Coordinator::of_transaction(&cluster.transactional_id_on(2).await);
    // Node 1's broker is fenced, while its controller goes on.
    cluster.cut_off(1).await;
    let client = Client::connect(cluster.address(2).to_string()).await.unwrap();
    describe_transaction_confirmed(&mut Call::new(&client), &coordinator).await.unwrap();

    cluster.cut_off(2).await;
    // The broker may still be applying the last records that it fetched.
    fencepost_harness::eventually("the lone broker to be doubted", || async {
        let mut call = Call::new(&client).until(Deadline::after(Duration::from_secs(3)));
        let described = describe_transaction_confirmed(&mut call, &coordinator).await;
        described.is_err_and(|error| error.to_string().contains("metadata offset stands still"))
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_deposed_brokers_listing_is_never_taken_for_whole() {
    let (broker, _) = coordinated_by_last(2).await;
    // Only node 2 answers this client's Metadata, so that the client stays with it.
    broker.on(ApiKey::METADATA).node(1).client_id("stuck").always().inject(Fault::LoseRequest);
    let builder = Client::builder(broker.bootstrap()).dialer(broker.dialer()).timeout(TIMEOUT);
    let stuck = builder.client_id("stuck").connect().await.unwrap();
    (0..2).for_each(|partition| broker.move_leader(STATE_TOPIC, partition, 2).unwrap());
    broker.depose_node(2).unwrap();
    take(&connect(&broker).await, "newer").await;
    says(list(&stuck).await.all().unwrap_err(), "no other broker confirms");

    broker.clear_faults();
    let whole = list_transactions(&FanOut::new(&stuck), &ListTransactions::default()).await.all().unwrap();
    assert_eq!(whole.iter().map(|listed| listed.transactional_id()).collect::<Vec<_>>(), [ID, "newer"]);
}

#[tokio::test(start_paused = true)]
async fn a_sink_does_not_report_earlier_runs_fenced_while_a_coordinator_is_missing() {
    let (broker, client) = coordinated_by_last(2).await;
    let zombie = TransactionalProducer::builder(&client, "orders-1-0-0").transaction_timeout(TIMEOUT * 50);
    let txn = zombie.init().await.unwrap().begin().await.unwrap();
    txn.enqueue("orders", Record::new("x")).await.unwrap();
    let _prepared = txn.prepare().await.unwrap();
    let (mut sink, _) = CheckpointSink::builder(&client, "orders", 2, 0).recover(&[]).await.unwrap();
    sink.snapshot(1).await.unwrap();
    sink.commit(1).await.unwrap();

    (0..2).for_each(|partition| broker.remove_leader(STATE_TOPIC, partition).unwrap());
    says(sink.fence_earlier_runs().await.unwrap_err(), "have no leader");
    (0..2).for_each(|partition| broker.move_leader(STATE_TOPIC, partition, 1).unwrap());
    assert_eq!(sink.fence_earlier_runs().await.unwrap(), ["orders-1-0-0"]);
}

#[fencepost_harness::test]
async fn a_missing_coordinator_is_a_gap_even_where_acls_hide_the_state_topic() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let proxy = Proxy::start(cluster).await;
    let client = Client::connect(proxy.bootstrap()).await.unwrap();
    let filter = ListTransactions { prefix: unique("billing"), ..ListTransactions::default() };
    take(&client, &filter.prefix).await;
    proxy.on::<MetadataRequest>().rewrite_reply(|reply| {
        for topic in &mut reply.topics {
            topic.error = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
            topic.partitions.clear();
        }
    });
    assert_eq!(list_transactions(&FanOut::new(&client), &filter).await.all().unwrap().len(), 1);
    proxy.on::<FindCoordinatorRequest>().rewrite_reply(|reply| {
        reply.coordinators[7].error = ErrorCode::COORDINATOR_NOT_AVAILABLE;
    });
    says(list_transactions(&FanOut::new(&client), &filter).await.all().unwrap_err(), "have no leader");
}

#[fencepost_harness::test(long)]
async fn a_broker_that_is_cut_off_from_its_controller_is_not_believed() {
    let cluster = Cluster::pair(Flavor::V2).start().await;
    let id = cluster.transactional_id_on(2).await;
    RawProducer::init(&cluster.bootstrap(), &id).await;
    let at_node_2 = async || Client::connect(cluster.address(2).to_string()).await.unwrap();
    let (client, lister) = (at_node_2().await, at_node_2().await);
    let coordinator = Coordinator::of_transaction(&id);
    let confirmed = describe_transaction_confirmed(&mut Call::new(&client), &coordinator).await;
    assert_eq!(confirmed.unwrap().unwrap().producer_epoch(), 0);
    let deposed = coordinator.cached();

    cluster.cut_off(2).await;
    let successor = RawProducer::init(&cluster.address(1).to_string(), &id).await;
    let confirmed = describe_transaction_confirmed(&mut Call::new(&client), &coordinator).await;
    assert_eq!(confirmed.unwrap().unwrap().producer_epoch(), successor.epoch);
    assert_ne!(coordinator.cached(), deposed);
    let listed = list_transactions(&FanOut::new(&lister), &ListTransactions::default()).await.all().unwrap();
    assert!(listed.iter().any(|found| found.transactional_id() == id));
    assert!(listed.iter().all(|found| found.coordinator() == 1), "{listed:?}");
}

#[tokio::test(start_paused = true)]
async fn a_marker_is_not_called_lost_because_a_deposed_leader_lacks_it() {
    let (broker, _) = coordinated_by_last(3).await;
    broker.move_leader("orders", 0, 2).unwrap();
    let second_node = broker.bootstrap().split(',').nth(1).unwrap().to_owned();
    let client = Client::builder(second_node).dialer(broker.dialer()).connect().await.unwrap();
    let _denied =
        broker.on(ApiKey::WRITE_TXN_MARKERS).always().inject(Fault::Refuse(ErrorCode::CLUSTER_AUTHORIZATION_FAILED));
    let producer = TransactionalProducer::builder(&client, ID).init().await.unwrap();
    let txn = producer.begin().await.unwrap();
    txn.enqueue("orders", Record::new("a")).await.unwrap();
    txn.flush().await.unwrap();

    broker.depose_node(2).unwrap();
    txn.commit().await.unwrap();
    let txn = producer.begin().await.unwrap();
    txn.enqueue("orders", Record::new("b")).await.unwrap();
    txn.commit().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_marker_is_not_called_lost_because_a_deposed_group_coordinator_lacks_it() {
    let (broker, _) = coordinated_by_last(3).await;
    broker.move_group_coordinator("readers", 2).unwrap();
    let second_node = broker.bootstrap().split(',').nth(1).unwrap().to_owned();
    let client = Client::builder(second_node).dialer(broker.dialer()).connect().await.unwrap();
    let _denied =
        broker.on(ApiKey::WRITE_TXN_MARKERS).always().inject(Fault::Refuse(ErrorCode::CLUSTER_AUTHORIZATION_FAILED));
    let mut offsets = Offsets::new();
    offsets.insert("orders", 0, 7);
    let producer = TransactionalProducer::builder(&client, ID).init().await.unwrap();
    broker.set_marker_delay(Duration::from_millis(100));
    let txn = producer.begin().await.unwrap();
    txn.send_offsets("readers", &offsets);
    txn.commit().await.unwrap();

    broker.depose_node(2).unwrap();
    let txn = producer.begin().await.unwrap();
    txn.send_offsets("readers", &offsets);
    txn.commit().await.unwrap();
    assert!(broker.skipped_markers().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_v1_commits_offsets_are_not_given_the_next_abort_after_an_upgrade() {
    const OFFSETS_TOPIC: &str = "__consumer_offsets";
    let builder = Broker::builder().topic("orders", 1).transaction_version(1);
    let broker = builder.marker_delay(Duration::from_millis(100)).in_memory().unwrap();
    let shard = broker.offsets_partition("readers");
    let mut offsets = Offsets::new();
    offsets.insert("orders", 0, 7);
    let producer = TransactionalProducer::builder(&connect(&broker).await, ID).init().await.unwrap();
    let txn = producer.begin().await.unwrap();
    txn.send_offsets("readers", &offsets);
    txn.commit().await.unwrap();
    broker.remove_leader(OFFSETS_TOPIC, shard).unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(broker.skipped_markers().len(), 1);

    // The timeout of the epoch's next transaction leaves the coordinator as a v2 abort of those offsets would.
    let next = producer.begin().await.unwrap();
    assert_eq!(next.producer_epoch(), 0);
    next.enqueue("orders", Record::new("a")).await.unwrap();
    next.flush().await.unwrap();
    broker.expire_transaction(ID).unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    broker.set_transaction_version(2).unwrap();
    broker.move_leader(OFFSETS_TOPIC, shard, 1).unwrap();

    let successor = TransactionalProducer::builder(&connect(&broker).await, ID).init().await.unwrap();
    let txn = successor.begin().await.unwrap();
    txn.send_offsets("readers", &offsets);
    assert_eq!(txn.commit().await.unwrap_err().kind(), ErrorKind::Refused);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_does_not_go_back_to_a_deposed_coordinators_offset() {
    let (broker, client) = coordinated_by_last(3).await;
    broker.move_leader("orders", 0, 1).unwrap();
    broker.move_group_coordinator("readers", 3).unwrap();
    let producer = TransactionalProducer::builder(&client, ID).init().await.unwrap();
    let txn = producer.begin().await.unwrap();
    for value in ["a", "b", "c"] {
        txn.enqueue("orders", Record::new(value)).await.unwrap();
    }
    txn.commit().await.unwrap();
    producer.wait_for_markers().await.unwrap();
    let commit = async |next_offset: i64| {
        let client = connect(&broker).await;
        let consumer = Consumer::builder(&client).group("readers").assign([("orders", 0)]).await.unwrap();
        consumer.mark_offset("orders", 0, next_offset).unwrap();
        consumer.commit().await.unwrap();
        consumer
    };
    let mut consumer = commit(1).await;

    broker.depose_node(3).unwrap();
    commit(2).await;
    consumer.rewind().unwrap();
    let batch = consumer.recv().await.unwrap().unwrap();
    assert_eq!(batch.records().next().unwrap().offset(), 2);
}
