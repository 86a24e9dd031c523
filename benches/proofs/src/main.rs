//! Times the commit and the salvage of three records that lie behind 60 MB of other writers' records, for a client
//! with a fetch quota of 1 MB/s. It fails if one that should not depend on those 60 MB takes 5 s.

use std::error::Error;
use std::time::{Duration, Instant};

use fencepost::{Client, Producer, Record, Token, TransactionalProducer, resume, salvage};
use fencepost_harness::{Cluster, Flavor, RawProducer, unique};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const OWN_VALUES: [&str; 3] = ["a", "b", "c"];
const OTHER_RECORDS: usize = 6_000;
const OTHER_RECORD_BYTES: usize = 10_000;
const QUOTA_BYTES_A_SECOND: f64 = 1e6;
const LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Commit,
    /// The commit is repeated after another process has taken the id, so only the log can prove it.
    CommitAgain,
    Salvage,
    /// It has to read everything that followed, for newer values of its keys.
    KeyedSalvage,
}

#[tokio::main]
async fn main() -> Result {
    println!("| Work | Protocol | Seconds | MB fetched |\n|---|---|---:|---:|");
    let mut is_within_limit = true;
    for (flavor, protocol) in [(Flavor::V2, "v2"), (Flavor::V1, "v1")] {
        let cluster = Cluster::builder(flavor).full_speed().start().await;
        let mut works = vec![
            (Work::Commit, "Commit"),
            (Work::CommitAgain, "Commit again, after a fence"),
            (Work::Salvage, "Salvage, without keys"),
        ];
        if flavor == Flavor::V2 {
            works.push((Work::KeyedSalvage, "Salvage, with keys"));
        }
        for (work, name) in works {
            let (elapsed, bytes) = measure(&cluster, work).await?;
            println!("| {name} | {protocol} | {:.2} | {:.2} |", elapsed.as_secs_f64(), bytes as f64 / 1e6);
            is_within_limit &= elapsed < LIMIT || work == Work::KeyedSalvage;
        }
    }
    if is_within_limit { Ok(()) } else { Err("a commit, or a salvage without keys, took 5 s or more".into()) }
}

/// The time that a new client takes, connecting included, and the bytes that it receives.
async fn measure(cluster: &Cluster, work: Work) -> Result<(Duration, u64)> {
    let topic = cluster.topic(1).await;
    let token = stage(cluster, &topic, work).await?;
    let client_id = unique("limited");
    cluster.set_quota(&client_id, "consumer_byte_rate", QUOTA_BYTES_A_SECOND).await;

    let started = Instant::now();
    let client = Client::builder(cluster.bootstrap()).client_id(client_id).connect().await?;
    match work {
        Work::Commit | Work::CommitAgain => drop(resume(&client, &token).commit().await?),
        Work::Salvage | Work::KeyedSalvage => drop(salvage(&client, &token).await?),
    }
    let elapsed = started.elapsed();

    let mut seen = cluster.committed_values(&topic).await;
    seen.retain(|value| value.len() < OTHER_RECORD_BYTES);
    if seen != OWN_VALUES {
        return Err(format!("Kafka's Java consumer sees {seen:?}").into());
    }
    Ok((elapsed, client.metrics().brokers.iter().map(|broker| broker.bytes_received).sum()))
}

/// Prepares the transaction and writes the others' records. The marker, if there is one yet, comes after them all.
async fn stage(cluster: &Cluster, topic: &str, work: Work) -> Result<Token> {
    let client = Client::connect(cluster.bootstrap()).await?;
    let topic = client.topic(topic).await?;
    let builder = TransactionalProducer::builder(&client, unique("writer"));
    let txn = builder.transaction_timeout(Duration::from_secs(900)).init().await?.begin().await?;
    for value in OWN_VALUES {
        let record = Record::new(value);
        txn.enqueue(&topic, if work == Work::KeyedSalvage { record.key(value) } else { record }).await?;
    }
    let prepared = txn.prepare().await?;
    let token = prepared.token().clone();

    let others = Producer::builder(&client).build().await?;
    let value = vec![b'.'; OTHER_RECORD_BYTES];
    for number in 0..OTHER_RECORDS {
        others.enqueue(&topic, Record::new(&value).key(&number.to_string())).await?;
    }
    others.flush().await?;

    if work == Work::CommitAgain {
        prepared.commit().await?;
    }
    if work != Work::Commit {
        RawProducer::init(&cluster.bootstrap(), token.transactional_id()).await;
    }
    Ok(token)
}
