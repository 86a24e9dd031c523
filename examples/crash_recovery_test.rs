//! Testing your own crash recovery against the embedded broker. It needs no Kafka, and takes no real time.
//!
//! The application bills orders in batches and keeps a checkpoint. The test crashes it at every step of a batch, starts
//! it again, and requires each order in the topic exactly once.
//!
//! Run it with `cargo run --example crash_recovery_test`, or as a test with `cargo test --example crash_recovery_test`.

use std::time::Duration;

use fencepost::{Client, Record, Token, TransactionalProducer, resume};
use fencepost_mock::{ApiKey, Broker, Fault};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const ORDERS: [&str; 4] = ["order-1", "order-2", "order-3", "order-4"];

/// What survives a crash. A real application writes it to a file or a database, in one atomic step.
#[derive(Default)]
struct Checkpoint {
    billed: usize,
    token: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Prepared,
    Checkpointed,
    Committed,
}

/// The application under test. It stops dead after the step `crash`, if one is given.
async fn bill(client: &Client, checkpoint: &mut Checkpoint, crash: Option<Step>) -> Result {
    // This comes before `init`, which would abort the transaction that the checkpoint counts on.
    if let Some(token) = &checkpoint.token {
        resume(client, &token.parse::<Token>()?).commit().await?;
    }
    let producer = TransactionalProducer::builder(client, "billing-0").init().await?;

    for batch in ORDERS[checkpoint.billed..].chunks(2) {
        let txn = producer.begin().await?;
        for order in batch {
            txn.enqueue("invoices", Record::new(order)).await?;
        }
        let prepared = txn.prepare().await?;
        if crash == Some(Step::Prepared) {
            return Ok(());
        }
        *checkpoint = Checkpoint { billed: checkpoint.billed + batch.len(), token: Some(prepared.token().to_string()) };
        if crash == Some(Step::Checkpointed) {
            return Ok(());
        }
        prepared.commit().await?;
        if crash == Some(Step::Committed) {
            return Ok(());
        }
    }
    Ok(())
}

/// One life of the application, with a client of its own.
async fn live(broker: &Broker, checkpoint: &mut Checkpoint, crash: Option<Step>) -> Result {
    let client = Client::builder(broker.bootstrap()).dialer(broker.dialer()).connect().await?;
    bill(&client, checkpoint, crash).await
}

async fn each_order_is_billed_once(protocol: i16, crash: Step) -> Result {
    let broker = Broker::builder().nodes(3).transaction_version(protocol).topic("invoices", 1).in_memory()?;
    let mut checkpoint = Checkpoint::default();
    live(&broker, &mut checkpoint, Some(crash)).await?;

    // The cluster has a bad day too: the coordinator restarts, and the answer to the next commit is lost.
    broker.restart_node(broker.transaction_coordinator("billing-0").ok_or("no node is running")?)?;
    let lost = broker.on(ApiKey::END_TXN).inject(Fault::LoseReply);
    live(&broker, &mut checkpoint, None).await?;

    assert_eq!(lost.hits(), 1);
    assert_eq!(broker.committed_values("invoices")?, ORDERS);
    println!("transaction.version {protocol}, crash once {crash:?}: each order is billed once");
    Ok(())
}

async fn outage_beyond_the_timeout_is_reported() -> Result {
    let broker = Broker::builder().topic("invoices", 1).in_memory()?;
    let mut checkpoint = Checkpoint::default();
    live(&broker, &mut checkpoint, Some(Step::Checkpointed)).await?;
    tokio::time::sleep(Duration::from_secs(3600)).await;

    let error = live(&broker, &mut checkpoint, None).await.expect_err("the broker has aborted the transaction");
    let outcome = error.downcast_ref::<fencepost::Error>().and_then(fencepost::Error::outcome);
    assert!(outcome.is_some_and(|outcome| outcome.is_aborted()), "{error}");
    assert!(broker.committed("invoices")?.is_empty());
    println!("down for an hour: {error}");
    Ok(())
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result {
    for protocol in [1, 2] {
        for crash in [Step::Prepared, Step::Checkpointed, Step::Committed] {
            each_order_is_billed_once(protocol, crash).await?;
        }
    }
    outage_beyond_the_timeout_is_reported().await
}

#[test]
fn billing_recovers_from_a_crash_at_any_step() -> Result {
    main()
}
