//! A process that prepares a transaction with the library and is killed, so that the command has to end it.

use std::env;
use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use fencepost::{Client, Record, TransactionalProducer};
use fencepost_harness::{Cluster, Flavor, patiently, unique};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::visible_numbers;
use crate::program::{Ran, run};

const ORDERS: &str = "FENCEPOST_WRITER_ORDERS";
const RECORDS: usize = 4;
const LONG_TIMEOUT: Duration = Duration::from_secs(600);

/// The prepared transaction that a killed process left. It has two records in each of partitions 0 and 1.
pub(super) struct KilledWriter<'a> {
    pub(super) id: String,
    pub(super) topic: String,
    pub(super) token: String,
    cluster: &'a Cluster,
}

impl<'a> KilledWriter<'a> {
    pub(super) async fn new(cluster: &'a Cluster, id: String, topic: &str) -> Self {
        Self::with_timeout(cluster, id, topic, LONG_TIMEOUT).await
    }

    pub(super) async fn with_timeout(cluster: &'a Cluster, id: String, topic: &str, timeout: Duration) -> Self {
        let mut writer = Command::new(env::current_exe().unwrap())
            .args(["--exact", "kafka_failures::killed_writer::the_command_commits_its_token", "--nocapture"])
            .env(ORDERS, format!("{} {id} {topic} {}", cluster.bootstrap(), timeout.as_millis()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(writer.stdout.take().unwrap()).lines();
        let token = loop {
            let line = patiently("the writer to prepare", lines.next_line()).await.unwrap();
            if let Some(token) = line.expect("the writer prints a token").strip_prefix("token ") {
                break token.to_owned();
            }
        };
        writer.kill().await.unwrap();
        Self { id, topic: topic.to_owned(), token, cluster }
    }

    /// Runs `commit`, `abort`, `status` or `salvage` on the token.
    pub(super) async fn run(&self, verb: &str, flags: &[&str]) -> Ran {
        run(self.cluster, &[&[verb, &self.token, "--json"], flags].concat()).await
    }

    pub(super) async fn visible(&self) -> Vec<usize> {
        visible_numbers(self.cluster, &self.topic, &self.id).await
    }

    pub(super) async fn assert_each_record_is_visible_once(&self) {
        assert_eq!(self.visible().await, Vec::from_iter(0..RECORDS), "of {}", self.id);
    }
}

/// This test is also the writer that is killed, when it is run with orders.
#[fencepost_harness::test]
async fn the_command_commits_its_token() {
    if let Ok(orders) = env::var(ORDERS) {
        return prepare_and_wait(&orders).await;
    }
    let cluster = Cluster::shared(Flavor::V2).await;
    let writer = KilledWriter::new(cluster, unique("writer"), &cluster.topic(2).await).await;
    writer.run("commit", &[]).await.exits(0);
    writer.assert_each_record_is_visible_once().await;
}

async fn prepare_and_wait(orders: &str) {
    let [bootstrap, id, topic, timeout_ms] = orders.split(' ').collect::<Vec<_>>()[..] else { panic!("{orders}") };
    let client = Client::connect(bootstrap).await.unwrap();
    let timeout = Duration::from_millis(timeout_ms.parse().unwrap());
    let producer = TransactionalProducer::builder(&client, id).transaction_timeout(timeout).init().await.unwrap();
    let txn = producer.begin().await.unwrap();
    for number in 0..RECORDS {
        txn.enqueue(topic, Record::new(&format!("{id} {number}")).partition(number as i32 % 2)).await.unwrap();
    }
    let prepared = txn.prepare().await.unwrap();
    println!("\ntoken {}", prepared.token());
    // The pipe closes if the parent dies first.
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}
