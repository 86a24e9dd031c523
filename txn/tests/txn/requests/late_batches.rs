//! Under v1, a broker that does not verify partitions takes a fenced writer's batch until a marker raises the epoch.

use std::time::Duration;

use fencepost_client::{ErrorClass, Record};
use fencepost_mock::{ApiKey, Broker, Fault};
use fencepost_protocol::ErrorCode;
use fencepost_txn::TransactionalProducer;
use tokio::time::sleep;

use super::connect;

const LATE: Duration = Duration::from_secs(5);

#[tokio::test(start_paused = true)]
async fn a_successor_that_cannot_read_does_not_commit_a_batch_that_followed_a_skipped_abort() {
    let builder = Broker::builder().topic("orders", 1).transaction_version(1).verify_partitions(false);
    let broker = builder.in_memory().unwrap();
    broker.on(ApiKey::DESCRIBE_PRODUCERS).always().inject(Fault::Refuse(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    let (old, new) = (connect(&broker).await, connect(&broker).await);
    let zombie = TransactionalProducer::builder(&old, "billing").init().await.unwrap();
    broker.on(ApiKey::PRODUCE).times(1).inject(Fault::DelayRequest(LATE));
    let fenced = zombie.begin().await.unwrap();
    fenced.enqueue("orders", Record::new("aborted")).await.unwrap();
    sleep(Duration::from_secs(1)).await;

    broker.remove_leader("orders", 0).unwrap();
    let successor = TransactionalProducer::builder(&new, "billing").init().await.unwrap();
    let txn = successor.begin().await.unwrap();
    broker.move_leader("orders", 0, 1).unwrap();
    sleep(LATE).await;

    txn.enqueue("orders", Record::new("a")).await.unwrap();
    assert_eq!(txn.commit().await.unwrap_err().class(), ErrorClass::Abortable);
    let txn = successor.begin().await.unwrap();
    txn.enqueue("orders", Record::new("a")).await.unwrap();
    txn.commit().await.unwrap();
    assert_eq!(broker.committed_values("orders").unwrap(), ["a"]);
}

/// Even a broker that verifies partitions takes the batch, since the writer has a transaction open there.
#[tokio::test(start_paused = true)]
async fn a_successor_that_cannot_read_does_not_commit_a_late_batch_once_retention_hides_the_election() {
    let broker = Broker::builder().topic("orders", 1).transaction_version(1).in_memory().unwrap();
    broker.on(ApiKey::DESCRIBE_PRODUCERS).always().inject(Fault::Refuse(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    let (old, new) = (connect(&broker).await, connect(&broker).await);
    let zombie = TransactionalProducer::builder(&old, "billing").init().await.unwrap();
    let fenced = zombie.begin().await.unwrap();
    fenced.enqueue("orders", Record::new("expired")).await.unwrap();
    sleep(Duration::from_secs(1)).await;

    broker.remove_leader("orders", 0).unwrap();
    drop(TransactionalProducer::builder(&new, "billing").init().await.unwrap());
    broker.move_leader("orders", 0, 1).unwrap();
    fenced.enqueue("orders", Record::new("aborted")).await.unwrap();
    sleep(LATE).await;
    broker.expire_records("orders", 0, 1).unwrap();

    let successor = TransactionalProducer::builder(&new, "billing").init().await.unwrap();
    let txn = successor.begin().await.unwrap();
    txn.enqueue("orders", Record::new("a")).await.unwrap();
    txn.commit().await.unwrap_err();
    assert!(broker.committed_values("orders").unwrap().is_empty());
}
