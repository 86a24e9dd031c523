//! Shouts each record of `words` into `shouts` exactly once, however often it is killed.
//!
//! `cargo run --example exactly_once -- localhost:9092 0` runs instance 0. Start more with other numbers.

use fencepost::{Client, Error, Pipeline, Record};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, servers, instance] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: exactly_once HOST:PORT INSTANCE".into());
    };
    let client = Client::connect(servers).await?;
    let shouts = &client.topic("shouts").await?;

    let pipeline = Pipeline::new(&client, "shouting", format!("shouting-{instance}"));
    let summary = pipeline
        .run_until(["words"], tokio::signal::ctrl_c(), |batch, output| async move {
            for record in batch.records() {
                let shout = record.value().map(<[u8]>::to_ascii_uppercase);
                output.enqueue(shouts, Record::from_parts(record.key(), shout.as_deref())).await?;
            }
            Ok::<_, Error>(())
        })
        .await?;
    println!("shouted {} records in {} transactions", summary.records, summary.commits);
    Ok(())
}
