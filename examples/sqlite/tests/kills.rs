//! Kills the example at each step, and compares the database with what Java's consumer sees.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use fencepost::{Client, TransactionalProducer};
use fencepost_harness::{Cluster, on_every_broker};

/// Each step, and whether a payment that got that far is booked.
const STEPS: [(&str, bool); 8] = [
    ("started", false),
    ("sent the debit", false),
    ("sent the credit", false),
    ("prepared", false),
    ("inserted the row and the token", false),
    ("committed in SQLite", true),
    ("committed in Kafka", true),
    ("deleted the token", true),
];

struct Books {
    cluster: &'static Cluster,
    topic: String,
    database: PathBuf,
}

impl Books {
    async fn new(cluster: &'static Cluster) -> Self {
        let topic = cluster.topic(1).await;
        Self { cluster, database: PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(&topic), topic }
    }

    fn command(&self, payments: u32) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fencepost-sqlite-example"));
        command.arg(self.cluster.bootstrap()).arg(&self.topic).arg(&self.database).arg(payments.to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }

    fn kill_after(&self, step: &str) {
        let mut child = self.command(100).arg("--step").spawn().unwrap();
        let mut steps = BufReader::new(child.stdout.take().unwrap()).lines();
        while steps.next().expect("it comes to that step").unwrap() != step {
            child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        }
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), None);
    }

    /// Runs it to the end, and expects exactly `booked` payments on both sides.
    async fn check(&self, payments: u32, booked: u32) {
        assert!(self.command(payments).output().unwrap().status.success());
        let database = rusqlite::Connection::open(&self.database).unwrap();
        let count = |table| database.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0));
        assert_eq!((count("payments").unwrap(), count("unfinished").unwrap()), (booked, 0));
        let entries = (0..booked).flat_map(|number| [format!("debit {number}"), format!("credit {number}")]);
        assert_eq!(self.cluster.committed_values(&self.topic).await, Vec::from_iter(entries));
    }
}

impl Drop for Books {
    fn drop(&mut self) {
        std::fs::remove_file(&self.database).ok();
    }
}

on_every_broker! {
    [v2, v1, kafka39]
    async fn rows_and_records_agree_after_a_kill_at_each_step(cluster) {
        let (books, mut booked) = (Books::new(cluster).await, 0);
        for (step, is_booked) in STEPS {
            books.kill_after(step);
            booked += u32::from(is_booked);
            books.check(0, booked).await;
        }
        books.kill_after("committed in SQLite");
        books.kill_after("recovered: committed");
        books.check(0, booked + 1).await;

        // Taking the id aborts the prepared transaction, as its timeout would.
        books.kill_after("committed in SQLite");
        let client = Client::connect(cluster.bootstrap()).await.unwrap();
        TransactionalProducer::builder(&client, format!("payments-{}", books.topic)).init().await.unwrap();
        books.kill_after("recovered: salvaged");
        books.check(0, booked + 2).await;
        books.check(10, 10).await;
    }
}
