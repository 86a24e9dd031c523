//! A new cluster at the address of a live client, which gives out the same producer id and epoch as the old one.

use std::time::Duration;

use fencepost_client::{Client, Record};
use fencepost_harness::{Cluster, Flavor};
use fencepost_txn::{TransactionalProducer, resume};

use crate::stage::says;

#[fencepost_harness::test(long)]
async fn an_old_token_does_not_commit_the_new_clusters_transaction() {
    let cluster = Cluster::builder(Flavor::V2).start().await;
    let topic = cluster.topic(1).await;
    let old_client = Client::builder(cluster.bootstrap()).timeout(Duration::from_secs(10)).connect().await.unwrap();
    let old_producer = TransactionalProducer::builder(&old_client, "writer").init().await.unwrap();
    let old = old_producer.begin().await.unwrap();
    old.send(&topic, Record::new("old")).await.unwrap();
    let prepared = old.prepare().await.unwrap();
    let token = prepared.token().clone();

    cluster.replace().await;
    cluster.topic_with(1).name(&topic).create().await;
    let new_client = Client::connect(cluster.bootstrap()).await.unwrap();
    let new_producer = TransactionalProducer::builder(&new_client, "writer").init().await.unwrap();
    let half_written = new_producer.begin().await.unwrap();
    half_written.send(&topic, Record::new("half")).await.unwrap().await.unwrap();
    assert_eq!(half_written.producer_id(), token.producer_id());
    assert_eq!(half_written.producer_epoch(), token.producer_epoch());

    let resumption = resume(&old_client, &token);
    let (resumed, live) = tokio::join!(resumption.commit(), prepared.commit());
    says(resumed.unwrap_err(), "belongs to cluster");
    says(live.unwrap_err(), "belongs to cluster");
    half_written.abort().await.unwrap();
    assert!(cluster.committed(&topic).await.is_empty());
}
