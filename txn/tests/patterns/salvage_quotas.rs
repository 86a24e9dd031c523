//! Salvaging under quotas.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_client::{Client, ErrorKind, Record};
use fencepost_harness::{Cluster, Flavor, unique};
use fencepost_txn::{Salvage, SalvageProgress, SalvageStep, Salvaged, Token, TransactionalProducer, salvage};

use crate::stage::{abort, connect};

/// An aborted transaction of this many records, of 10,000 bytes each.
async fn aborted(client: &Client, topic: &str, records: usize, key: Option<&str>) -> Token {
    let builder =
        TransactionalProducer::builder(client, unique("billing")).transaction_timeout(Duration::from_secs(20));
    let txn = builder.init().await.unwrap().begin().await.unwrap();
    let value = vec![b'x'; 10_000];
    for _ in 0..records {
        txn.enqueue(topic, Record::from_parts(key.map(str::as_bytes), Some(&value))).await.unwrap();
    }
    let token = txn.prepare().await.unwrap().token().clone();
    abort(client, &token).await;
    token
}

async fn limited(cluster: &Cluster, quota: &str, bytes_per_second: f64) -> Client {
    let client_id = unique("limited");
    cluster.set_quota(&client_id, quota, bytes_per_second).await;
    Client::builder(cluster.bootstrap()).client_id(client_id).connect().await.unwrap()
}

async fn watch(salvage: Salvage) -> (fencepost_client::Result<Salvaged>, Vec<SalvageProgress>) {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let seen = reports.clone();
    let result = salvage.on_progress(move |progress| seen.lock().unwrap().push(progress)).await;
    (result, reports.lock().unwrap().clone())
}

fn bytes_received(client: &Client) -> u64 {
    client.metrics().brokers.iter().map(|broker| broker.bytes_received).sum()
}

/// How many of a partition's records are stored, aborted or not.
async fn stored(cluster: &Cluster, topic: &str) -> i32 {
    cluster.batches(topic, 0).await.iter().filter(|batch| !batch.is_control()).map(|batch| batch.count()).sum()
}

#[fencepost_harness::test]
async fn only_a_salvage_of_records_with_keys_reads_what_followed_them() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (writer, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let keyless = aborted(&writer, &topic, 3, None).await;
    let keyed = aborted(&writer, &topic, 3, Some("7")).await;
    aborted(&writer, &topic, 1000, Some("8")).await;

    let client = limited(cluster, "consumer_byte_rate", 1e6).await;
    let (salvaged, reports) = watch(salvage(&client, &keyless)).await;
    assert_eq!(salvaged.unwrap(), Salvaged::Republished);
    assert!(bytes_received(&client) < 2_000_000, "{} bytes were read, of 10 MB", bytes_received(&client));
    let steps: Vec<_> = reports.iter().filter(|report| report.done == 3).map(|report| report.step).collect();
    assert_eq!(steps, [SalvageStep::Counting, SalvageStep::Copying]);

    let (salvaged, reports) = watch(salvage(&writer, &keyed)).await;
    assert_eq!(salvaged.unwrap(), Salvaged::Republished);
    let checked = reports.iter().rfind(|report| report.step == SalvageStep::Checking).unwrap();
    assert!(checked.done == checked.total && checked.total > 1000, "{checked}");
}

#[fencepost_harness::test(long)]
async fn thirty_megabytes_are_copied_once_under_a_quota_of_250_kib() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (writer, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let token = aborted(&writer, &topic, 3000, Some("7")).await;
    let (salvaged, reports) = watch(salvage(&limited(cluster, "producer_byte_rate", 256_000.0).await, &token)).await;
    assert_eq!(salvaged.unwrap(), Salvaged::Republished);
    let copying: Vec<_> = reports.iter().filter(|report| report.step == SalvageStep::Copying).collect();
    assert!(copying.len() > 3 && copying.is_sorted_by_key(|report| report.done), "{copying:?}");
    assert!(copying.last().is_some_and(|last| last.done == 3000 && last.to_string().contains("by a quota")));
    assert_eq!(stored(cluster, &topic).await, 6000);
    assert_eq!(cluster.committed(&topic).await.len(), 3000);
}

#[fencepost_harness::test(long)]
async fn copies_that_no_transaction_has_time_for_are_written_once_and_the_limits_are_named() {
    let cluster = &Cluster::builder(Flavor::V2).set("transaction.max.timeout.ms", 20_000).start().await;
    let (writer, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
    let token = aborted(&writer, &topic, 3000, None).await;
    let error = salvage(&limited(cluster, "producer_byte_rate", 256_000.0).await, &token).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout, "{error:?}");
    for limit in ["producer_byte_rate", "transaction.max.timeout.ms"] {
        assert!(error.to_string().contains(limit), "{error}");
    }
    let aborts = cluster.batches(&topic, 0).await.into_iter().filter(|batch| batch.is_control()).count();
    assert_eq!(aborts, 2, "the originals' and one attempt's");
    assert!(cluster.committed(&topic).await.is_empty());

    assert_eq!(salvage(&writer, &token).await.unwrap(), Salvaged::Republished);
    assert_eq!(cluster.committed(&topic).await.len(), 3000);
}
