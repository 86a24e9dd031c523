//! A producer that runs out of epochs, while replies are lost.
//!
//! Kafka needs 32,766 requests to get there, so it is asked only with `FENCEPOST_EXHAUST_EPOCHS` set.

use fencepost_client::{Client, ErrorClass, Record};
use fencepost_harness::{Cluster, Flavor};
use fencepost_mock::{ApiKey, Broker, Fault};
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_txn::{Token, Transaction, TransactionalProducer, resume};

use crate::stage::{Stage, fails, says};

/// The last epoch at which a transaction begins.
const LAST_USED: i16 = 32_764;

async fn commit(txn: Transaction, topic: &str, value: &str) -> Token {
    txn.enqueue(topic, Record::new(value).partition(0)).await.unwrap();
    let prepared = txn.prepare().await.unwrap();
    let token = prepared.token().clone();
    prepared.commit().await.unwrap();
    token
}

/// Commits "a" at the last epoch and "b" under the next producer id. The reply to the renewal of `lost` is lost.
async fn cross(client: &Client, id: &str, topic: &str, lost: i16) {
    let builder = TransactionalProducer::builder(client, id);
    let mut producer = builder.clone().init().await.unwrap();
    let before = commit(producer.begin().await.unwrap(), topic, "a").await;
    if lost == 32_765 {
        // Nothing tells whether it was a successor that got epoch 32766, so the producer stops and stays stopped.
        for _ in 0..2 {
            says(fails(producer.begin().await, ErrorClass::Fenced, None), "last epoch");
        }
        producer = builder.init().await.unwrap();
    }
    let after = commit(producer.begin().await.unwrap(), topic, "b").await;
    assert_eq!((before.producer_epoch(), after.producer_epoch()), (LAST_USED, 0));
    assert_ne!(before.producer_id(), after.producer_id());
    resume(client, &before).commit().await.unwrap();
}

#[fencepost_harness::test]
async fn a_lost_reply_at_the_last_epochs_is_ridden_out_or_ends_the_producer() {
    for (flavor, lost) in [Flavor::V1, Flavor::V2].into_iter().flat_map(|flavor| [(flavor, 32_765), (flavor, 32_766)]) {
        let level = flavor.transaction_version().unwrap();
        let broker = Broker::builder().topic("orders", 1).transaction_version(level).first_epoch(LAST_USED);
        let broker = broker.listen().unwrap();
        // The first request takes the id. Under v2 the commit then takes one epoch without any.
        let earlier = 1 + lost - LAST_USED - i16::from(flavor == Flavor::V2);
        let rule = broker.on(ApiKey::INIT_PRODUCER_ID).skip(earlier as u64).inject(Fault::LoseReply);
        cross(&Client::connect(broker.bootstrap()).await.unwrap(), "billing", "orders", lost).await;
        assert_eq!((broker.committed_values("orders").unwrap(), rule.hits()), (vec!["a".into(), "b".into()], 1));

        if std::env::var_os("FENCEPOST_EXHAUST_EPOCHS").is_some() {
            let stage = Stage::new(Cluster::shared(flavor).await).await;
            stage.use_up_epochs(LAST_USED - 1).await;
            let rule = stage.proxy.on::<InitProducerIdRequest>().when(move |init| init.producer_epoch == lost);
            let rule = rule.once().drop_reply();
            cross(&stage.client, &stage.id, &stage.topic, lost).await;
            assert_eq!((stage.committed().await, rule.hits()), (vec!["a".into(), "b".into()], 1));
        }
    }
}
