//! A process prepares a transaction and is killed, and this one takes up its token.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use fencepost_client::{Client, ErrorClass, Outcome, Record};
use fencepost_harness::{Cluster, Flavor, on_every_broker};
use fencepost_txn::{Evidence, Resolution, Token, TransactionalProducer, resume};

use crate::stage::{BRIEF, NOTHING, Stage, fails};

const ORDERS: &str = "FENCEPOST_WRITER_ORDERS";
const SAVED: &str = "the token is saved";
const LONG: Duration = Duration::from_secs(120);

/// This test is also the writer that the others kill, when it is run with their orders.
#[fencepost_harness::test]
async fn a_killed_writers_records_stay_hidden_until_its_token_is_committed() {
    if let Ok(orders) = env::var(ORDERS) {
        return write(&orders).await;
    }
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let token = crash(&stage, LONG, &["a b c"]).await.remove(0);
    assert_eq!(stage.visible().await, NOTHING);
    stage.resume(&token).commit().await.unwrap();
    stage.resume(&token).wait_for_markers().await.unwrap();
    assert_eq!(stage.visible().await, ["a", "b", "c"]);
}

/// Prepares each transaction and saves its token, commits all but the last, and waits to be killed.
async fn write(orders: &str) {
    let orders: Vec<_> = orders.split('\n').collect();
    let [bootstrap, id, topic, file, timeout_ms, transactions @ ..] = &orders[..] else { panic!("{orders:?}") };
    let client = Client::connect(*bootstrap).await.unwrap();
    let timeout = Duration::from_millis(timeout_ms.parse().unwrap());
    let producer = TransactionalProducer::builder(&client, *id).transaction_timeout(timeout).init().await.unwrap();
    let mut tokens = Vec::new();
    for values in transactions {
        let txn = producer.begin().await.unwrap();
        for (value, partition) in values.split_whitespace().zip([0, 1].into_iter().cycle()) {
            txn.enqueue(*topic, Record::new(value).partition(partition)).await.unwrap();
        }
        let prepared = txn.prepare().await.unwrap();
        tokens.push(prepared.token().to_string());
        fs::write(file, tokens.join("\n")).unwrap();
        if tokens.len() < transactions.len() {
            prepared.commit().await.unwrap();
        }
    }
    println!("\n{SAVED}");
    // The pipe closes if the parent dies first.
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

/// Runs the writer, kills it, and reads the tokens that it saved. Each transaction is its values with spaces between.
async fn crash(stage: &Stage<'_>, timeout: Duration, transactions: &[&str]) -> Vec<Token> {
    let file = format!("{}/{}.tokens", env!("CARGO_TARGET_TMPDIR"), stage.id);
    let (bootstrap, timeout_ms) = (stage.cluster.bootstrap(), timeout.as_millis().to_string());
    let orders = [&[&*bootstrap, &stage.id, &stage.topic, &file, &timeout_ms], transactions].concat().join("\n");
    let tokens = tokio::task::spawn_blocking(move || {
        let mut writer = Command::new(env::current_exe().unwrap())
            .args([
                "--exact",
                "crash::a_killed_writers_records_stay_hidden_until_its_token_is_committed",
                "--nocapture",
            ])
            .env(ORDERS, orders)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let saved = BufReader::new(writer.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap() == SAVED);
        writer.kill().unwrap();
        assert_eq!((writer.wait().unwrap().signal(), saved), (Some(9), true));
        let tokens = fs::read_to_string(&file).unwrap();
        fs::remove_file(file).unwrap();
        tokens
    });
    tokens.await.unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

on_every_broker! {
    async fn commit_publishes_every_record_once_however_often_it_is_repeated(cluster) {
        let stage = Stage::new(cluster).await;
        let token = crash(&stage, LONG, &["a b c"]).await.remove(0);
        assert_eq!((token.record_count(), token.partitions().len()), (3, 2));
        assert_eq!(stage.visible().await, NOTHING);
        for _ in 0..3 {
            assert_eq!(resume(&stage.client, &token).commit().await.unwrap().outcome(), Outcome::Committed);
        }
        assert_eq!(stage.committed().await, ["a", "b", "c"]);
        assert!(!stage.proxy.seen_keys().contains(&fencepost_protocol::ApiKey::INIT_PRODUCER_ID));
        fails(stage.resume(&token).abort().await, ErrorClass::Fatal, Some(Outcome::Committed));
    }

    async fn abort_hides_every_record_for_good(cluster) {
        let stage = Stage::new(cluster).await;
        let token = crash(&stage, LONG, &["a b c"]).await.remove(0);
        for _ in 0..2 {
            assert_eq!(stage.resume(&token).abort().await.unwrap().evidence(), Evidence::Log);
        }
        fails(stage.resume(&token).commit().await, ErrorClass::Abortable, Some(Outcome::Aborted));
        assert_eq!(stage.committed().await, NOTHING);
    }

    async fn commit_after_the_id_was_fenced_reports_the_abort(cluster) {
        let stage = Stage::new(cluster).await;
        let token = crash(&stage, LONG, &["a b"]).await.remove(0);
        stage.commit(&stage.successor().await, &["later", "later too"]).await;
        let error = fails(stage.resume(&token).commit().await, ErrorClass::Abortable, Some(Outcome::Aborted));
        assert_eq!(Resolution::from_error(&error).unwrap().evidence(), Evidence::Log);
        assert_eq!(stage.committed().await, ["later", "later too"]);
    }

    async fn a_commit_is_still_proven_after_the_id_was_fenced(cluster) {
        let stage = Stage::new(cluster).await;
        let token = crash(&stage, LONG, &["a b"]).await.remove(0);
        stage.resume(&token).commit().await.unwrap();
        stage.open(&stage.successor().await, &["x", "y"]).await.abort().await.unwrap();
        assert_eq!(stage.resume(&token).commit().await.unwrap().evidence(), Evidence::Log);
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn an_empty_transaction_commits_without_a_request(cluster) {
        let stage = Stage::new(cluster).await;
        let token = crash(&stage, LONG, &[""]).await.remove(0);
        assert!(token.is_empty());
        assert_eq!(resume(&stage.client, &token).commit().await.unwrap().evidence(), Evidence::Empty);
        stage.assert_nothing_changed();
    }

    async fn stale_token_cannot_end_the_next_transaction(cluster) {
        let stage = Stage::new(cluster).await;
        let tokens = crash(&stage, LONG, &["a b", "c d"]).await;
        assert_ne!(tokens[0].producer_epoch(), tokens[1].producer_epoch());
        assert_eq!(stage.resume(&tokens[0]).commit().await.unwrap().evidence(), Evidence::Log);
        fails(stage.resume(&tokens[0]).abort().await, ErrorClass::Fatal, Some(Outcome::Committed));
        assert_eq!(stage.resume(&tokens[1]).status().await.unwrap().outcome(), Outcome::Open);
        assert_eq!(stage.visible().await, ["a", "b"]);
        stage.resume(&tokens[1]).commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b", "c", "d"]);
    }
}

on_all_brokers_at_once! {
    async fn commit_after_the_timeout_reports_the_abort(cluster) {
        let stage = Stage::new(cluster).await;
        let token = crash(&stage, BRIEF, &["a b"]).await.remove(0);
        assert_eq!(stage.committed().await, NOTHING);
        fails(stage.resume(&token).commit().await, ErrorClass::Abortable, Some(Outcome::Aborted));
        stage.resume(&token).abort().await.unwrap();
        assert_eq!(stage.committed().await, NOTHING);
    }
}
