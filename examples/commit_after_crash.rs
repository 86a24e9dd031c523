//! One process prepares a transaction and dies. Another commits it.
//!
//! `cargo run --example commit_after_crash -- localhost:9092 write checkpoint`, and then the same with `commit`.

use std::fs::File;
use std::io::Write;

use fencepost::{Client, Record, Token, TransactionalProducer, resume};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let usage = "usage: commit_after_crash HOST:PORT write|commit CHECKPOINT_FILE";
    let [_, servers, step, checkpoint] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(usage.into());
    };
    let client = Client::connect(servers).await?;
    match step.as_str() {
        "write" => {
            let producer = TransactionalProducer::builder(&client, "billing-0").init().await?;
            let txn = producer.begin().await?;
            txn.enqueue("orders", Record::new("paid").key("order-7")).await?;
            let prepared = txn.prepare().await?;

            let mut file = File::create(checkpoint)?;
            write!(file, "{}", prepared.token())?;
            file.sync_all()?;
            println!("prepared; commit it within a minute");
            // As in a crash, nothing is closed or dropped.
            std::process::exit(0)
        }
        "commit" => {
            let token: Token = std::fs::read_to_string(checkpoint)?.parse()?;
            println!("{}", resume(&client, &token).commit().await?);
            Ok(())
        }
        _ => Err(usage.into()),
    }
}
