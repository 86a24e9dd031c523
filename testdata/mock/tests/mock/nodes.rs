//! Leaders and coordinators that move, nodes that stop, and the end of the broker.

use std::net::TcpListener;
use std::time::Duration;

use fencepost_harness::{Wire, eventually};
use fencepost_mock::{ApiKey, Broker, ErrorCode, Fault};
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::metadata::MetadataRequest;
use tokio::runtime::Handle;

use crate::requests::{Writer, fetch};
use crate::rig::{Line, TOPIC, start, visible};

#[tokio::test(start_paused = true)]
async fn old_leader_ends_its_long_polls_and_names_the_new_one() {
    let broker = start(Broker::builder().nodes(3));
    let mut polling = Line::to(&broker, 1);
    polling.send(12, &fetch(TOPIC, 0, false).min_bytes(1).max_wait_ms(i32::MAX)).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    broker.move_leader(TOPIC, 0, 3).unwrap();
    let woken = tokio::time::timeout(Duration::from_secs(1), polling.receive::<FetchRequest>(12)).await;
    assert_eq!(woken.unwrap().unwrap().responses[0].partitions[0].error, ErrorCode::NOT_LEADER_OR_FOLLOWER);

    let response = Line::to(&broker, 1).call(12, &Writer::PLAIN.produce(TOPIC, -1)).await;
    let answer = &response.responses[0].partition_responses[0];
    assert_eq!(answer.error, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    assert_eq!((answer.current_leader.leader_id, answer.current_leader.leader_epoch), (3, 1));
    assert_eq!(response.node_endpoints[0].node_id, 3);

    let mut line = Line::to(&broker, 3);
    assert_eq!(line.write(&Writer::PLAIN, -1).await, Ok(0));
    assert_eq!(broker.batches(TOPIC, 0).unwrap()[0].leader_epoch(), 1);
    let mut stale = fetch(TOPIC, 0, false);
    stale.topics[0].partitions[0].current_leader_epoch = 0;
    assert_eq!(line.call(12, &stale).await.responses[0].partitions[0].error, ErrorCode::FENCED_LEADER_EPOCH);
}

#[tokio::test(start_paused = true)]
async fn transaction_goes_on_at_its_new_coordinator() {
    let broker = start(Broker::builder().nodes(2));
    broker.move_transaction_coordinator("a", 1).unwrap();
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    line.write(&writer, 0).await.unwrap();
    broker.move_transaction_coordinator("a", 2).unwrap();
    assert_eq!(broker.transaction_coordinator("a"), Some(2));
    assert_eq!(line.call(5, &writer.end(true)).await.error, ErrorCode::NOT_COORDINATOR);
    assert_eq!(Line::to(&broker, 2).call(5, &writer.end(true)).await.error, ErrorCode::NONE);
    assert_eq!(visible(&broker), 2);
    assert_eq!(broker.batches(TOPIC, 0).unwrap()[1].marker().unwrap().unwrap().coordinator_epoch, 2);
}

#[tokio::test(start_paused = true)]
async fn stopped_node_cuts_its_connections_and_leaves_the_metadata() {
    let broker = start(Broker::builder().nodes(2));
    let mut line = Line::to(&broker, 1);
    line.write(&Writer::PLAIN, -1).await.unwrap();
    broker.stop_node(1).unwrap();
    line.receive::<FetchRequest>(12).await.unwrap_err();
    assert!(Line::try_to(&broker, 1).is_err());

    let metadata = Line::to(&broker, 2).call(12, &MetadataRequest::default().topics(None)).await;
    assert_eq!(Vec::from_iter(metadata.brokers.iter().map(|it| it.node_id)), [2]);
    let partition = &metadata.topics.last().unwrap().partitions[0];
    assert_eq!((partition.leader_id, &partition.isr_nodes, &partition.offline_replicas), (2, &vec![2], &vec![1]));

    broker.stop_node(2).unwrap();
    assert_eq!((broker.leader(TOPIC, 0).unwrap(), broker.group_coordinator("g")), (None, None));
    broker.start_node(1).unwrap();
    assert_eq!(Line::to(&broker, 1).write(&Writer::PLAIN, -1).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn restarted_node_remembers_only_the_last_batch() {
    let broker = start(Broker::builder().nodes(2));
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::PLAIN).await;
    for sequence in [0, 2, 4] {
        line.write(&writer, sequence).await.unwrap();
    }
    broker.restart_node(1).unwrap();
    assert_eq!(Line::to(&broker, 2).write(&writer, 2).await, Ok(2));

    broker.move_leader(TOPIC, 0, 1).unwrap();
    let mut line = Line::to(&broker, 1);
    assert_eq!(line.write(&writer, 2).await, Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(line.write(&writer, 6).await, Ok(6));
    assert_eq!(line.write(&writer, 4).await, Ok(4));
}

#[tokio::test(start_paused = true)]
async fn restart_clears_the_jam_of_level_0() {
    let broker = start(Broker::builder());
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    line.write(&writer, 0).await.unwrap();
    broker.set_transaction_version(0).unwrap();
    assert_eq!(line.call(5, &writer.end(true)).await.error, ErrorCode::UNSUPPORTED_VERSION);
    assert!(broker.expire_transaction("a").is_err());
    broker.restart_node(1).unwrap();
    assert_eq!(Line::to(&broker, 1).call(4, &writer.end(true)).await.error, ErrorCode::NONE);
    assert_eq!(visible(&broker), 2);
}

#[tokio::test]
async fn dropping_the_broker_frees_its_port_and_ends_its_tasks() {
    let broker = Broker::builder().topic(TOPIC, 1).listen().unwrap();
    let (address, dialer) = (broker.bootstrap(), broker.dialer());
    let port: u16 = address.rsplit_once(':').unwrap().1.parse().unwrap();
    let taken = Broker::builder().port(port).listen().unwrap_err().to_string();
    assert!(taken.starts_with(&format!("cannot listen on {address}")), "{taken}");

    broker.on(ApiKey::METADATA).inject(Fault::RepeatRequest(Duration::MAX));
    let mut wire = Wire::connect(&address).await;
    wire.metadata(&[]).await;
    wire.send(12, &fetch(TOPIC, 0, false).min_bytes(1).max_wait_ms(i32::MAX)).await.unwrap();
    drop(broker);
    drop(TcpListener::bind(&address).unwrap());
    wire.receive::<FetchRequest>(12).await.unwrap_err();
    dialer("127.0.0.1".into(), port).await.unwrap_err();
    eventually("the tasks to end", || async { Handle::current().metrics().num_alive_tasks() == 0 }).await;
}
