//! A salvage's receipt, when requests arrive late.

use std::time::Duration;

use fencepost_client::{Outcome, Record};
use fencepost_mock::{ApiKey, Broker, Fault};
use fencepost_protocol::ErrorCode;
use fencepost_txn::{Salvaged, TransactionalProducer, resume, salvage};

use super::connect;

#[tokio::test(start_paused = true)]
async fn a_receipt_lasts_although_its_request_arrives_again_before_the_marker() {
    let builder = Broker::builder().transaction_version(1).marker_delay(Duration::from_secs(1));
    let broker = builder.topic("orders", 1).in_memory().unwrap();
    let client = connect(&broker).await;
    let producer = TransactionalProducer::builder(&client, "billing").init().await.unwrap();
    let txn = producer.begin().await.unwrap();
    txn.enqueue("orders", Record::new("a")).await.unwrap();
    let token = txn.prepare().await.unwrap().token().clone();
    resume(&client, &token).abort().await.unwrap();
    resume(&client, &token).wait_for_markers().await.unwrap();

    broker.on(ApiKey::TXN_OFFSET_COMMIT).inject(Fault::RepeatRequest(Duration::from_millis(500)));
    assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::Republished);

    broker.expire_offsets();
    let name = format!("billing-salvage-{}-{}", token.producer_id(), token.producer_epoch());
    broker.expire_transactional_id(&name).unwrap();
    assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::AlreadyRepublished);
}

#[tokio::test(start_paused = true)]
async fn copies_are_not_repeated_after_a_late_mark_has_replaced_their_salvagers() {
    let broker = Broker::builder().transaction_version(1).topic("orders", 1).in_memory().unwrap();
    let client = connect(&broker).await;
    let producer = TransactionalProducer::builder(&client, "billing").init().await.unwrap();
    let txn = producer.begin().await.unwrap();
    txn.enqueue("orders", Record::new("a")).await.unwrap();
    let token = txn.prepare().await.unwrap().token().clone();
    resume(&client, &token).abort().await.unwrap();
    resume(&client, &token).wait_for_markers().await.unwrap();
    let name = format!("billing-salvage-{}-{}", token.producer_id(), token.producer_epoch());

    // The first salvager dies with its mark on the way.
    let late = broker.on(ApiKey::OFFSET_COMMIT).inject(Fault::DelayRequest(Duration::from_secs(60)));
    let dying = connect(&broker).await;
    assert!(tokio::time::timeout(Duration::from_secs(2), salvage(&dying, &token)).await.is_err());
    assert_eq!(late.hits(), 1);
    broker.expire_transactional_id(&name).unwrap();

    // The second has another producer id, and cannot make its receipt last.
    broker.on(ApiKey::OFFSET_COMMIT).skip(1).inject(Fault::Refuse(ErrorCode::GROUP_AUTHORIZATION_FAILED));
    assert_eq!(salvage(&client, &token).await.unwrap(), Salvaged::Republished);
    tokio::time::sleep(Duration::from_secs(60)).await;
    broker.expire_offsets();
    broker.expire_transactional_id(&name).unwrap();

    assert_eq!(salvage(&client, &token).await.unwrap_err().outcome(), Some(Outcome::Unknown));
    assert_eq!(broker.committed_values("orders").unwrap(), ["a"]);
}
