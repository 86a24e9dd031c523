//! The processes that use the library.

mod line;
mod operator;
mod pipeline;
mod reader;
mod sink;
mod usage;
mod veteran;
mod writer;

use std::time::Duration;

use fencepost_client::{Client, Error, ErrorClass, Result};
use fencepost_harness::Dice;
use fencepost_txn::Resolution;

use self::line::{ask, phase};
use crate::plan::{OPERATOR, Phase, VETERAN};

/// A long freeze, or a slow restart, outlasts it.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn run(role: &str, bootstrap: &str, seed: u64) {
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(std::io::stderr).init();
    // A runtime would swallow the panic of one of the library's tasks.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        line::last_words(format_args!("fault {panic}"));
    }));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.expect("a runtime").block_on(async {
        let mut dice = Dice::new(seed);
        if role == VETERAN {
            return veteran::run(bootstrap, &mut dice).await;
        }
        if role == OPERATOR {
            return operator::run(&client(bootstrap, 10)).await;
        }
        // With the short deadline, calls end while a broker is still away.
        let is_last = phase() == Phase::Calm;
        let client = client(bootstrap, if is_last || dice.one_in(2) { 30 } else { 4 });
        work(role, &client, &mut dice, is_last).await;
    });
}

fn client(bootstrap: &str, seconds: u64) -> Client {
    let builder = Client::builder(bootstrap).timeout(Duration::from_secs(seconds));
    let builder = builder.request_timeout(Duration::from_secs(3)).connect_timeout(Duration::from_secs(3));
    builder.metadata_max_age(Duration::from_secs(5)).build_lazy().expect("valid settings")
}

/// One life of a workload. The last is in the calm, where it does a little work and nothing may fail.
async fn work(role: &str, client: &Client, dice: &mut Dice, is_last: bool) {
    let (workload, number) = role.split_once('-').expect("a workload and its number");
    let number = number.parse().expect("a workload's number");
    let result: Result<()> = match workload {
        "writer" => writer::run(client, number, dice, is_last).await,
        "sink" => sink::run(client, number, dice, is_last).await,
        _ => pipeline::run(client, number, is_last).await,
    };
    match result {
        Err(error) if is_last => drop(ask(format_args!("fault {role} failed in the calm: {error}"))),
        Err(error) => note_error(&error),
        Ok(()) => {}
    }
}

/// No fault here is the user's own. Only an unresolved transaction or a lost marker may be reported as fatal.
fn note_error(error: &Error) {
    tracing::warn!(%error, class = ?error.class(), "a call failed");
    ask(format_args!("count errors of class {:?}", error.class()));
    if needs_a_repair(error) {
        ask(format_args!("count errors over a lost marker"));
    } else if error.class() == ErrorClass::Fatal && error.outcome().is_none() {
        ask(format_args!("fault a passing fault was reported as fatal: {error}"));
    }
}

fn needs_a_repair(error: &Error) -> bool {
    Resolution::from_error(error).is_some_and(|resolution| !resolution.held_partitions().is_empty())
}
