//! A salvage's receipt, when requests arrive late.

use std::time::Duration;

use fencepost_client::Record;
use fencepost_mock::{ApiKey, Broker, Fault};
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
