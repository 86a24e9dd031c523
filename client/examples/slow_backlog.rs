//! Reads a large backlog slowly, and fails if memory outgrows the prefetch budget or a partition starves.
//!
//! ```sh
//! cargo run --release -p fencepost-client --example slow_backlog -- [MEGABYTES]
//! ```
//!
//! It starts Apache Kafka as the tests do, and writes 5,000 MB by default. Memory is read from `/proc`.

use std::error::Error;
use std::process::Command;
use std::time::Duration;

use fencepost_client::{Client, Consumer, Producer, Record};
use fencepost_harness::{Cluster, Flavor};

const PARTITIONS: usize = 1000;
const RECORD_BYTES: usize = 10_000;
const BUDGET: usize = 16 << 20;
const ALLOWANCE: usize = 32 << 20;
const PARTITION_FETCH_BYTES: usize = 1 << 20;

type Outcome = Result<(), Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let megabytes: usize = match &arguments[..] {
        [] => 5000,
        [megabytes] => megabytes.parse()?,
        [step, bootstrap, topic, records] if step == "read" => return read(bootstrap, topic, records.parse()?).await,
        _ => return Err("usage: slow_backlog [MEGABYTES]".into()),
    };
    let cluster = Cluster::builder(Flavor::V2).full_speed().start().await;
    let topic = cluster.topic(PARTITIONS as i32).await;
    let records = megabytes.saturating_mul(1_000_000) / RECORD_BYTES / PARTITIONS;
    write(&cluster.bootstrap(), &topic, records).await?;

    // A process of its own, so that the producer's memory is not counted.
    let arguments = ["read", &cluster.bootstrap(), &topic, &records.to_string()];
    let passed = Command::new(std::env::current_exe()?).args(arguments).status()?.success();
    if passed { Ok(()) } else { Err("the reader failed".into()) }
}

async fn write(bootstrap: &str, topic: &str, records: usize) -> Outcome {
    let client = Client::connect(bootstrap).await?;
    let (topic, producer) = (client.topic(topic).await?, Producer::builder(&client).build().await?);
    let value = vec![b'x'; RECORD_BYTES];
    for first in (0..records).step_by(10) {
        for partition in 0..PARTITIONS as i32 {
            for _ in first..records.min(first + 10) {
                producer.enqueue(&topic, Record::new(&value).partition(partition)).await?;
            }
        }
    }
    Ok(producer.flush().await?)
}

async fn read(bootstrap: &str, topic: &str, records: usize) -> Outcome {
    let client = Client::connect(bootstrap).await?;
    let builder = Consumer::builder(&client).prefetch_bytes(BUDGET).partition_fetch_bytes(PARTITION_FETCH_BYTES);
    let mut consumer = builder.group("slow").until_end(true).subscribe([topic]).await?;
    // Counted in records: how many each partition has had, and how many had been read in all at its last.
    let (mut counts, mut served_at) = ([0; PARTITIONS], [0; PARTITIONS]);
    let (mut total, mut longest_wait) = (0, 0);
    while let Some(batch) = consumer.recv().await? {
        let partition = batch.partition() as usize;
        longest_wait = longest_wait.max(total - served_at[partition]);
        // A millisecond for each megabyte lets the fetcher fill its budget.
        tokio::time::sleep(Duration::from_micros(10 * batch.len() as u64)).await;
        total += batch.len();
        (counts[partition], served_at[partition]) = (counts[partition] + batch.len(), total);
        consumer.mark(&batch);
    }
    consumer.close().await?;

    let (peak, longest_wait) = (peak_memory()?, longest_wait * RECORD_BYTES);
    println!("read {} MB; the whole process peaked at {} MiB", total * RECORD_BYTES / 1_000_000, peak >> 20);
    println!("no partition waited for more than {} MB of the others' records", longest_wait / 1_000_000);
    if counts != [records; PARTITIONS] {
        Err("records are missing".into())
    } else if peak > BUDGET + ALLOWANCE {
        Err(format!("memory is over the budget of {} MiB plus {} MiB", BUDGET >> 20, ALLOWANCE >> 20).into())
    } else if longest_wait > 2 * PARTITIONS * PARTITION_FETCH_BYTES {
        Err("a partition waited for more than two turns of every other".into())
    } else {
        Ok(())
    }
}

fn peak_memory() -> Result<usize, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("/proc does not tell the peak")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<usize>()? << 10)
}
