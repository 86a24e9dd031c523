//! Books payments: a row in SQLite and two records in Kafka for each, all three or none.
//!
//! The database's commit is the decision. It stores the prepared Kafka transaction's token, so whoever finds a token
//! there must make its records visible, and a transaction whose token is not there is aborted.
//!
//! ```text
//! cargo run --manifest-path examples/sqlite/Cargo.toml -- BROKERS TOPIC DATABASE PAYMENTS [--step]
//! ```
//!
//! With `--step` it waits for Enter after each step. Kill it at any of them, and run it again.

use std::error::Error;
use std::process::ExitCode;

use fencepost::{Client, Record, Token, TransactionalProducer, salvage};
use rusqlite::Connection;

/// The lock is held until the process ends, so that no second instance can abort this one's prepared transaction.
const SCHEMA: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS payments (number INTEGER PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS unfinished (token TEXT NOT NULL);
    COMMIT;";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = match &arguments[..] {
        [brokers, topic, database, payments, rest @ ..] if rest.is_empty() || rest == ["--step"] => {
            run(brokers, topic, database, payments, !rest.is_empty()).await
        }
        _ => Err("the arguments are BROKERS TOPIC DATABASE PAYMENTS [--step]".into()),
    };
    result.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(brokers: &str, topic: &str, database: &str, payments: &str, pause: bool) -> Result<(), Box<dyn Error>> {
    let payments: i64 = payments.parse().map_err(|_| "PAYMENTS is how many payments there are to be")?;
    let step = |what: &str| {
        println!("{what}");
        if pause {
            std::io::stdin().lines().next();
        }
    };
    let mut database = Connection::open(database)?;
    database.execute_batch(SCHEMA)?;
    let client = Client::connect(brokers).await?;

    // This comes before `init`, which aborts whatever is open. After a timeout it republishes the records.
    let unfinished: Option<String> = database.query_row("SELECT max(token) FROM unfinished", [], |row| row.get(0))?;
    if let Some(token) = unfinished {
        let how = salvage(&client, &token.parse::<Token>()?).await?;
        step(&format!("recovered: {how}"));
        database.execute("DELETE FROM unfinished", [])?;
    }
    let producer = TransactionalProducer::builder(&client, format!("payments-{topic}")).init().await?;
    step("started");

    let booked: i64 = database.query_row("SELECT count(*) FROM payments", [], |row| row.get(0))?;
    for number in booked..payments {
        let kafka = producer.begin().await?;
        for entry in ["debit", "credit"] {
            kafka.send(topic, Record::new(&format!("{entry} {number}")).key(&number.to_string())).await?.await?;
            step(&format!("sent the {entry}"));
        }
        let prepared = kafka.prepare().await?;
        step("prepared");

        let sql = database.transaction()?;
        sql.execute("INSERT INTO payments VALUES (?1)", [number])?;
        sql.execute("INSERT INTO unfinished VALUES (?1)", [prepared.token().to_string()])?;
        step("inserted the row and the token");
        sql.commit()?;
        step("committed in SQLite");

        prepared.commit().await?;
        step("committed in Kafka");
        database.execute("DELETE FROM unfinished", [])?;
        step("deleted the token");
    }
    Ok(producer.wait_for_markers().await?)
}
