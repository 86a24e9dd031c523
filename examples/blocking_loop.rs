//! The transactional consume-and-produce loop of an rdkafka program, ported without becoming async.
//!
//! `cargo run --example blocking_loop -- localhost:9092` shouts `words` into `shouts` until it is killed.

use std::time::Duration;

use fencepost::{
    Batch, ClientBuilder, Config, Consumer, ErrorClass, Offsets, Record, Result, Topic, TransactionalProducer,
};
use tokio::runtime::{Builder, Runtime};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let servers = std::env::args().nth(1).ok_or("usage: blocking_loop HOST:PORT")?;
    let config = Config::librdkafka().with_pairs([
        ("bootstrap.servers", servers.as_str()),
        ("group.id", "blocking"),
        ("enable.auto.commit", "false"),
        ("auto.offset.reset", "earliest"),
    ])?;

    // This thread does the work of librdkafka's own: it fetches, sends and keeps the heartbeat between the calls.
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let client = runtime.block_on(ClientBuilder::from_config(&config).connect())?;
    let shouts = runtime.block_on(client.topic("shouts"))?;
    let producer = runtime.block_on(TransactionalProducer::builder(&client, "blocking-0").config(&config).init())?;
    let mut consumer = runtime.block_on(Consumer::builder(&client).config(&config).subscribe(["words"]))?;

    loop {
        let Some(batch) = poll(&runtime, &mut consumer, Duration::from_millis(100))? else { continue };
        match runtime.block_on(shout(&producer, &shouts, &batch)) {
            Ok(()) => println!("shouted {} records", batch.len()),
            // Nothing was committed, so the same input is read again.
            Err(error) if matches!(error.class(), ErrorClass::Abortable | ErrorClass::Retriable) => {
                eprintln!("{error}");
                consumer.rewind()?;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// The next batch, if one comes in time. Giving up on `recv` loses nothing.
fn poll(runtime: &Runtime, consumer: &mut Consumer, timeout: Duration) -> Result<Option<Batch>> {
    // The timer is made inside `block_on`, since it needs the runtime.
    runtime.block_on(async { tokio::time::timeout(timeout, consumer.recv()).await.unwrap_or(Ok(None)) })
}

/// One transaction, with the batch's output and the offset after it. An early return drops it, which aborts it.
async fn shout(producer: &TransactionalProducer, shouts: &Topic, batch: &Batch) -> Result<()> {
    let txn = producer.begin().await?;
    for record in batch.records() {
        let shout = record.value().map(<[u8]>::to_ascii_uppercase);
        txn.enqueue(shouts, Record::from_parts(record.key(), shout.as_deref())).await?;
    }
    let mut offsets = Offsets::new();
    offsets.mark(batch);
    txn.send_member_offsets(batch.member().expect("a consumer that subscribes is a member"), &offsets);
    txn.commit().await
}
