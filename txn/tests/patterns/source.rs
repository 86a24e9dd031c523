//! One source writer's transactions and positions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use fencepost_client::{Client, ErrorClass, ErrorKind, Record};
use fencepost_harness::{Cluster, Flavor, Proxy, on_every_broker, unique};
use fencepost_mock::{ApiKey, Broker, Fault};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_txn::{Boundary, PositionStore, SourceWriter};

use crate::stage::{all, before, connect, fails, numbers, stores};

/// Sends the numbers, and sets the position under `key` to the next one.
pub(crate) async fn write(writer: &mut SourceWriter, topic: &str, key: &str, numbers: Range<u64>) {
    writer.set_position(key, numbers.end.to_string());
    for number in numbers {
        writer.send(topic, Record::new(&number.to_string())).await.unwrap();
    }
}

pub(crate) fn position<'a>(writer: &'a SourceWriter, key: &str) -> Option<&'a str> {
    writer.position(key).map(|bytes| str::from_utf8(bytes).unwrap())
}

on_every_broker! {
    async fn positions_commit_with_their_records_and_can_be_listed_and_reset(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        for store in stores(cluster, &topic).await {
            let builder = SourceWriter::builder(&client, unique("ledger"), store);
            assert_eq!(builder.positions().await.unwrap(), BTreeMap::new());
            let mut writer = builder.clone().start().await.unwrap();
            write(&mut writer, &topic, "a|b", 0..2).await;
            writer.set_position("", [0, 255]);
            assert_eq!(writer.end_batch().await.unwrap(), Some(2));
            let listed = BTreeMap::from([(String::new(), vec![0, 255]), ("a|b".to_owned(), b"2".to_vec())]);
            write(&mut writer, &topic, "a|b", 2..4).await;
            writer.close().await.unwrap();
            assert_eq!(builder.positions().await.unwrap(), listed);

            let mut writer = builder.clone().start().await.unwrap();
            assert_eq!(Vec::from_iter(writer.positions()), [("", &[0, 255][..]), ("a|b", b"2")]);
            writer.reset_position("a|b");
            assert_eq!(writer.commit().await.unwrap(), 0);
            assert_eq!(Vec::from_iter(builder.start().await.unwrap().positions()), [("", &[0, 255][..])]);
        }
        assert_eq!(numbers(cluster, &topic).await, [0, 1, 0, 1]);
    }

    async fn starting_fences_the_predecessor_for_good(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        for (store, first) in stores(cluster, &topic).await.into_iter().zip([0, 4]) {
            let builder = SourceWriter::builder(&client, unique("ledger"), store);
            let mut old = builder.clone().start().await.unwrap();
            write(&mut old, &topic, "wal", first..first + 2).await;
            old.commit().await.unwrap();
            write(&mut old, &topic, "wal", first + 2..first + 4).await;

            let mut new = builder.start().await.unwrap();
            assert_eq!(position(&new, "wal"), Some(&*(first + 2).to_string()));
            write(&mut new, &topic, "wal", first + 2..first + 4).await;
            let mut error = old.commit().await.unwrap_err();
            if error.class() == ErrorClass::Abortable {
                error = async { old.abort().await?; old.send(&topic, Record::new("99")).await }.await.unwrap_err();
            }
            assert_eq!(error.class(), ErrorClass::Fenced, "{error}");
            assert_eq!(old.abort().await.unwrap_err().class(), ErrorClass::Fenced);
            new.commit().await.unwrap();
        }
        assert_eq!(numbers(cluster, &topic).await, all(0..8));
    }

    async fn an_abort_goes_back_to_the_committed_positions(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        let builder = SourceWriter::builder(&client, unique("ledger"), PositionStore::group(&topic));
        let mut writer = builder.boundary(Boundary::Caller).start().await.unwrap();
        write(&mut writer, &topic, "wal", 0..3).await;
        assert_eq!(writer.end_batch().await.unwrap(), None);
        assert_eq!(writer.commit().await.unwrap(), 3);
        write(&mut writer, &topic, "wal", 3..9).await;
        assert_eq!(position(&writer, "wal"), Some("9"));
        writer.abort().await.unwrap();
        assert_eq!(position(&writer, "wal"), Some("3"));
        for numbers in [3..4, 4..9] {
            write(&mut writer, &topic, "wal", numbers).await;
            writer.commit().await.unwrap();
        }
        assert_eq!(writer.commit().await.unwrap(), 0);
        let sizes = writer.transaction_sizes();
        assert_eq!((sizes.transactions, sizes.total, sizes.min, sizes.max), (3, 9, 1, 5));
        assert_eq!(numbers(cluster, &topic).await, all(0..9));
    }
}

async fn group_writer(bootstrap: String, topic: &str, boundary: Boundary) -> SourceWriter {
    let builder = SourceWriter::builder(&connect(bootstrap).await, unique("ledger"), PositionStore::group(topic));
    builder.boundary(boundary).start().await.unwrap()
}

#[fencepost_harness::test]
async fn an_interval_ends_at_the_first_batch_after_it() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let mut patient = group_writer(cluster.bootstrap(), &topic, Boundary::Interval(Duration::from_secs(59))).await;
    write(&mut patient, &topic, "wal", 7..9).await;
    assert_eq!(patient.end_batch().await.unwrap(), None);
    patient.close().await.unwrap();

    let interval = Duration::from_millis(20);
    let mut writer = group_writer(cluster.bootstrap(), &topic, Boundary::Interval(interval)).await;
    tokio::time::sleep(interval).await;
    assert_eq!(writer.end_batch().await.unwrap(), None, "there is nothing to commit");
    write(&mut writer, &topic, "wal", 0..2).await;
    tokio::time::sleep(interval).await;
    assert_eq!(writer.end_batch().await.unwrap(), Some(2));
    assert_eq!(numbers(cluster, &topic).await, all(0..2));
}

#[fencepost_harness::test]
async fn after_a_failed_record_or_position_nothing_commits_until_the_abort() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let mut writer = group_writer(cluster.bootstrap(), &topic, Boundary::Batch).await;
    write(&mut writer, &topic, "wal", 0..2).await;
    assert_eq!(writer.send(&topic, Record::new(&vec![0; 2 << 20])).await.unwrap_err().class(), ErrorClass::Abortable);
    fails(writer.send(&topic, Record::new("3")).await, ErrorKind::Transaction, "abort it");
    fails(writer.end_batch().await, ErrorKind::Transaction, "abort it");
    writer.abort().await.unwrap();

    write(&mut writer, &topic, "wal", 0..2).await;
    writer.set_position("too much for a group", [0; 4000]);
    assert_eq!(writer.commit().await.unwrap_err().code(), Some(ErrorCode::OFFSET_METADATA_TOO_LARGE));
    fails(writer.commit().await, ErrorKind::Transaction, "abort it");
    writer.abort().await.unwrap();

    assert_eq!(position(&writer, "wal"), None);
    write(&mut writer, &topic, "wal", 0..2).await;
    writer.commit().await.unwrap();
    assert_eq!(numbers(cluster, &topic).await, all(0..2));
}

#[fencepost_harness::test]
async fn a_cancelled_commit_ends_the_writer_since_its_positions_are_unknown() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
    let mut writer = group_writer(proxy.bootstrap(), &topic, Boundary::Batch).await;
    write(&mut writer, &topic, "wal", 0..2).await;
    let trap = before::<EndTxnRequest>(&proxy, 0);
    let commit = tokio::select! { _ = writer.commit() => panic!("it was held"), commit = trap => commit };
    commit.await;
    assert_eq!(writer.abort().await.unwrap_err().class(), ErrorClass::OutcomeUnknown);
    fails(writer.send(&topic, Record::new("0")).await, ErrorKind::Transaction, "start the writer anew");
    assert_eq!(numbers(cluster, &topic).await, all(0..2));
}

#[fencepost_harness::test]
async fn settings_that_would_lose_positions_are_refused() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let builder = |name: &str, store| SourceWriter::builder(&client, name, store);
    let (group, name) = (PositionStore::group(&topic), unique("ledger"));
    for (builder, words) in [
        (builder(&name, PositionStore::topic(&topic)), "cleanup.policy=compact"),
        (builder("a|b", group.clone()), "none is '|'"),
        (builder(&name, group.clone()).task(1, 1), "no task 1 of 1"),
        (builder(&name, group.clone()).task(0, 2), "one task"),
        (builder(&name, group).boundary(Boundary::Interval(Duration::from_secs(60))), "shorter than"),
    ] {
        assert!(builder.preflight(&[]).await[0].to_string().contains(words), "{words}");
        fails(builder.start().await, ErrorKind::InvalidInput, words);
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_that_cannot_announce_itself_ends_by_the_clients_deadline() {
    let broker = Broker::builder().in_memory().unwrap();
    let client = Client::builder(broker.bootstrap()).dialer(broker.dialer()).timeout(Duration::from_secs(7));
    let client = client.connect().await.unwrap();
    let compacted = CreatableTopicConfig::default().name("cleanup.policy").value("compact".to_owned());
    let topic = CreatableTopic::default().name("positions").num_partitions(1).replication_factor(1);
    client.call(&CreateTopicsRequest::default().topics(vec![topic.configs(vec![compacted])])).await.unwrap();
    broker.on(ApiKey::PRODUCE).always().inject(Fault::LoseRequest);
    let started = SourceWriter::builder(&client, "ledger", PositionStore::topic("positions")).start().await;
    fails(started, ErrorKind::Timeout, "7.0s");
}
