//! Real clients against the embedded broker.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fencepost_client::{Client, Consumer, Event, GroupProtocol, Record, seam};
use fencepost_harness::java::{self, CODECS, Isolation, JavaProducer, NewRecord};
use fencepost_mock::{ApiKey, Broker, ErrorCode, Fault, RawBatch};
use fencepost_txn::TransactionalProducer;
use tokio::time::Instant;

#[fencepost_harness::test]
async fn java_runs_transactions_and_reads_them_back() {
    for level in [2, 1] {
        let broker = Broker::builder().nodes(3).transaction_version(level).topic("orders", 1).listen().unwrap();
        let producer = JavaProducer::init(&broker.bootstrap(), "billing").await;
        for (value, commit) in [("first", true), ("aborted", false), ("second", true)] {
            producer.begin().await;
            producer.send("orders", [value]).await;
            producer.flush().await;
            producer.send_offset("readers", "orders", 0, value.len() as i64).await;
            if commit { producer.commit().await } else { producer.abort().await }
        }
        assert_eq!(producer.id_and_epoch().await.1, if level == 2 { 3 } else { 0 });

        let read = java::read(&broker.bootstrap(), "orders", Isolation::ReadCommitted).await;
        assert_eq!(Vec::from_iter(read.iter().map(|record| record.text())), ["first", "second"]);
        assert_eq!(broker.committed_values("orders").unwrap(), ["first", "second"]);
        assert_eq!(broker.committed_offset("readers", "orders", 0), Some(6));
    }
}

#[fencepost_harness::test]
async fn inspection_reads_what_java_wrote_in_every_codec() {
    let broker = Broker::builder().auto_create_topics(true).listen().unwrap();
    for codec in CODECS {
        let record = NewRecord::new(codec).key("key").timestamp(7).null_header("trace");
        java::write(&broker.bootstrap(), "orders", codec, [record]).await;
    }
    assert_eq!(broker.committed_values("orders").unwrap(), CODECS);
    let last = broker.committed("orders").unwrap().pop().unwrap();
    assert_eq!((last.offset, last.timestamp, last.key), (4, 7, Some("key".into())));
    assert_eq!(last.headers, [("trace".into(), None)]);
}

/// Six transactions through the end of the epochs, with a fault in each. Returns the log and how long it all took.
async fn stormy_run(level: i16) -> (Vec<RawBatch>, Duration) {
    let began = Instant::now();
    let builder = Broker::builder().nodes(3).transaction_version(level).first_epoch(32_764).topic("orders", 1);
    let builder = builder.marker_delay(Duration::from_millis(30)).clock_origin(SystemTime::UNIX_EPOCH);
    let broker = builder.in_memory().unwrap();
    let client = Client::builder(broker.bootstrap()).dialer(broker.dialer());
    let client = seam::repeatable(client, 7, Arc::new(move || began.elapsed().as_millis() as i64));
    let client = client.connect().await.unwrap();

    let producer = TransactionalProducer::builder(&client, "billing").init().await.unwrap();
    for round in 0..6 {
        let lost = broker.on([ApiKey::PRODUCE, ApiKey::END_TXN][round % 2]).inject(Fault::LoseReply);
        let txn = producer.begin().await.unwrap();
        txn.send("orders", Record::new(&round.to_string())).await.unwrap().await.unwrap();
        broker.restart_node(round as i32 % 3 + 1).unwrap();
        if round % 3 == 1 {
            txn.abort().await.unwrap()
        } else {
            txn.commit().await.unwrap()
        }
        assert_eq!(lost.hits(), 1);
    }
    producer.wait_for_markers().await.unwrap();

    let mut consumer = Consumer::builder(&client).until_end(true).assign(["orders"]).await.unwrap();
    let mut read = Vec::new();
    while let Some(batch) = consumer.recv().await.unwrap() {
        read.extend(batch.records().map(|record| String::from_utf8_lossy(record.value().unwrap()).into_owned()));
    }
    assert_eq!(read, ["0", "2", "3", "5"]);
    assert_eq!(broker.committed_values("orders").unwrap(), read);
    (broker.batches("orders", 0).unwrap(), began.elapsed())
}

#[tokio::test(start_paused = true)]
async fn our_client_commits_through_faults_and_the_run_repeats_exactly() {
    for level in [2, 1, 0] {
        let first = stormy_run(level).await;
        assert_ne!(first.0[0].producer_id(), first.0.last().unwrap().producer_id());
        assert_eq!(stormy_run(level).await, first);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_heartbeat_costs_our_member_its_partitions_under_either_protocol() {
    let protocols =
        [(GroupProtocol::Classic, ApiKey::HEARTBEAT), (GroupProtocol::Consumer, ApiKey::CONSUMER_GROUP_HEARTBEAT)];
    for (protocol, heartbeat) in protocols {
        let broker = Broker::builder().topic("orders", 1).in_memory().unwrap();
        let client = Client::builder(broker.bootstrap()).dialer(broker.dialer()).connect().await.unwrap();
        let builder = Consumer::builder(&client).group("billing").group_protocol(protocol);
        let mut member = builder.subscribe_matching(|name| name == "orders").await.unwrap();
        assert!(matches!(member.next_event().await, Ok(Some(Event::Assigned(_)))));
        broker.on(heartbeat).inject(Fault::Refuse(ErrorCode::UNKNOWN_MEMBER_ID));
        assert!(matches!(member.next_event().await, Ok(Some(Event::Lost(_)))));
        assert!(matches!(member.next_event().await, Ok(Some(Event::Assigned(_)))));
    }
}
