//! Measures the memory and CPU of idle clients and the memory of a 1 GiB salvage, each in a process of its own, and
//! fails if one is over its limit. It needs Linux, for `/proc`.

use std::error::Error;
use std::process::Stdio;
use std::time::{Duration, Instant};

use fencepost::{Assignment, Client, Consumer, Record, Salvaged, Token, TransactionalProducer, salvage};
use fencepost_harness::{Cluster, Flavor, unique};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PRODUCERS: u64 = 500;
const IDLE_LIMIT_MIB: f64 = 64.0;
const IDLE_SPELL: Duration = Duration::from_secs(20);
const IDLE_LIMIT_PERCENT: f64 = 0.5;
const RECORD_BYTES: usize = 1 << 10;
const RECORDS: u64 = 1 << 20;
const SALVAGE_LIMIT_MIB: f64 = 128.0;
const PARTITIONS: i32 = 4;

#[tokio::main]
async fn main() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => conduct().await,
        ["idle", brokers, topic] => idle_producers(&Client::connect(brokers).await?, topic).await,
        ["salvage", brokers, token] => large_salvage(&Client::connect(brokers).await?, &token.parse()?).await,
        _ => Err("it takes no arguments".into()),
    }
}

async fn conduct() -> Result {
    let cluster = Cluster::builder(Flavor::V2).full_speed().start().await;
    let (brokers, topic) = (cluster.bootstrap(), cluster.topic(PARTITIONS).await);
    let client = Client::connect(&brokers).await?;
    measure(["idle", &brokers, &topic]).await?;
    check_numbers(&client, &topic, PRODUCERS).await?;

    let topic = cluster.topic(PARTITIONS).await;
    let builder = TransactionalProducer::builder(&client, unique("large"));
    let txn = builder.transaction_timeout(Duration::from_secs(900)).init().await?.begin().await?;
    let mut value = vec![b'x'; RECORD_BYTES];
    for number in 0..RECORDS {
        value[..8].copy_from_slice(&number.to_be_bytes());
        txn.enqueue(&topic, Record::new(&value).partition(partition_of(number))).await?;
    }
    let prepared = txn.prepare().await?;
    let token = prepared.token().to_string();
    prepared.abort().await?;
    measure(["salvage", &brokers, &token]).await?;
    check_numbers(&client, &topic, RECORDS).await
}

async fn measure(arguments: [&str; 3]) -> Result {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    let status = command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).status().await?;
    require(status.success(), "a measurement failed")
}

/// Each has committed a transaction, so it holds whatever a used producer keeps.
async fn idle_producers(client: &Client, topic: &str) -> Result {
    let (threads, before) = (status("Threads")?, mebibytes("VmRSS")?);
    let mut producers = Vec::new();
    for number in 0..PRODUCERS {
        let producer = TransactionalProducer::builder(client, format!("{topic}-{number}")).init().await?;
        let txn = producer.begin().await?;
        txn.enqueue(topic, Record::new(&number.to_be_bytes()).partition(partition_of(number))).await?;
        txn.commit().await?;
        producer.wait_for_markers().await?;
        producers.push(producer);
    }
    let (added, resident) = (status("Threads")?.saturating_sub(threads), mebibytes("VmRSS")?);
    println!(
        "{} idle producers: {added} threads added, {resident:.1} MiB resident ({before:.1} before)",
        producers.len()
    );
    require(added == 0 && resident < IDLE_LIMIT_MIB, "the idle producers are over their limit")?;
    idle_cpu(client, topic, &producers[0]).await
}

/// Beside the producers, a transaction is open and a member of a group waits for records that do not come.
async fn idle_cpu(client: &Client, topic: &str, producer: &TransactionalProducer) -> Result {
    let mut consumer = Consumer::builder(client).group(topic).subscribe([topic]).await?;
    let mut read = 0;
    while read < PRODUCERS {
        read += consumer.recv().await?.ok_or("the consumer ended")?.records().count() as u64;
    }
    let (_open, before) = (producer.begin().await?, cpu_time()?);
    require(tokio::time::timeout(IDLE_SPELL, consumer.recv()).await.is_err(), "the consumer did not wait")?;
    let percent = 100.0 * cpu_time()?.saturating_sub(before).div_duration_f64(IDLE_SPELL);
    println!("the same, with a member of a group that waits: {percent:.2}% of a core over {IDLE_SPELL:?}");
    require(percent < IDLE_LIMIT_PERCENT, "the idle client is over its limit of CPU")
}

async fn large_salvage(client: &Client, token: &Token) -> Result {
    let started = Instant::now();
    require(salvage(client, token).await? == Salvaged::Republished, "nothing was republished")?;
    let (size, peak) = ((token.record_count() * RECORD_BYTES as u64) >> 20, mebibytes("VmHWM")?);
    println!("a salvage of {size} MiB: {peak:.1} MiB resident at most, in {:.1?}", started.elapsed());
    require(peak < SALVAGE_LIMIT_MIB, "the salvage is over its limit")
}

/// A figure counts only if a reader of committed records sees each number once, and in order.
async fn check_numbers(client: &Client, topic: &str, count: u64) -> Result {
    for partition in 0..PARTITIONS {
        let whole = Assignment::partition(topic, partition).until(client.watermarks(topic, partition).await?.high());
        let mut consumer = Consumer::builder(client).assign([whole]).await?;
        let mut expected = (0..count).filter(|number| partition_of(*number) == partition);
        while let Some(batch) = consumer.recv().await? {
            for record in batch.records() {
                let number = record.value().and_then(<[u8]>::first_chunk).copied().map(u64::from_be_bytes);
                require(number.is_some() && number == expected.next(), "a record is repeated or out of place")?;
            }
        }
        require(expected.next().is_none(), "a record is missing")?;
    }
    Ok(())
}

fn partition_of(number: u64) -> i32 {
    (number % PARTITIONS as u64) as i32
}

fn status(field: &str) -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Ok(line.and_then(|line| line.split_whitespace().next()).ok_or("/proc/self/status lacks a field")?.parse()?)
}

/// The user and system time of the process, which Linux states in hundredths of a second.
fn cpu_time() -> Result<Duration> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit_once(") ").ok_or("/proc/self/stat lacks the program's name")?.1.split(' ');
    let ticks = fields.skip(11).take(2).map(|ticks| Ok(ticks.parse::<u64>()?)).sum::<Result<u64>>()?;
    Ok(Duration::from_millis(10 * ticks))
}

fn mebibytes(field: &str) -> Result<f64> {
    Ok(status(field)? as f64 / 1024.0)
}

fn require(holds: bool, otherwise: &str) -> Result {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
