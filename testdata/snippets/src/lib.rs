//! Compiles the Rust in the README and the manual, and runs none of it. Here is what those blocks take for granted.

#![allow(unused)]

use std::io;

use fencepost::*;
use fencepost_mock::{ApiKey, Broker, ErrorCode, Fault};

type Ended = Result<(), Box<dyn std::error::Error>>;

/// The variables that a block may use without making them. The build script names each of them too.
struct Given {
    client: Client,
    txn: Transaction,
    password: String,
    checkpoint: Checkpoint,
    db: Database,
    broker: Broker,
}

struct Checkpoint(String);

impl Checkpoint {
    async fn save(&self, token: String) -> io::Result<()> {
        Ok(())
    }

    async fn load(&self) -> io::Result<String> {
        Ok(self.0.clone())
    }
}

struct Database(i64);

impl Database {
    async fn offset(&self, topic: &str, partition: i32) -> io::Result<i64> {
        Ok(self.0)
    }

    async fn store(&self, batch: &Batch, next_offset: i64) -> io::Result<()> {
        Ok(())
    }
}

fn bill(order: Option<&[u8]>) -> io::Result<()> {
    Ok(())
}

fn alert(activity: Activity, error: Error) {}

include!(concat!(env!("OUT_DIR"), "/snippets.rs"));
