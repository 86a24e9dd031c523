//! A broker that has lost its controller goes on answering as the coordinator, from the state that it last knew.

use std::time::Duration;

use fencepost_client::{Client, Outcome};
use fencepost_harness::{Cluster, Flavor, Proxy};
use fencepost_protocol::messages::find_coordinator::FindCoordinatorRequest;
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_txn::{TransactionalProducer, resume};

use crate::stage::{SHORT, Stage};

#[fencepost_harness::test(long)]
async fn a_deposed_coordinators_last_commit_is_not_taken_for_a_tokens() {
    let cluster = Cluster::pair(Flavor::Kafka39).start().await;
    let mut stage = Stage::new(&cluster).await;
    stage.id = cluster.transactional_id_on(2).await;
    stage.topic = cluster.topic_on(&[&[1], &[1]]).await;
    let builder = TransactionalProducer::builder(&stage.other, &stage.id).transaction_timeout(Duration::from_secs(600));
    let producer = builder.init().await.unwrap();
    stage.commit(&producer, &["a"]).await;
    producer.wait_for_markers().await.unwrap();

    // The deposed broker keeps CompleteCommit at the epoch that the next transaction has too.
    cluster.cut_off(2).await;
    let token = stage.prepare(&producer, &["b"]).await.token().clone();
    let proxy = Proxy::start(&cluster).await;
    let hidden = [
        proxy.on::<MetadataRequest>().to_node(1).when(|request| request.topics != Some(Vec::new())).drop_request(),
        proxy.on::<FindCoordinatorRequest>().to_node(1).drop_request(),
    ];
    let misled = Client::builder(proxy.address(2).to_string()).timeout(SHORT * 2).build_lazy().unwrap();
    let outcome =
        resume(&misled, &token).commit().await.map_or_else(|error| error.outcome(), |_| Some(Outcome::Committed));
    let is_visible = stage.visible().await.contains(&"b".to_owned());
    assert!(outcome != Some(Outcome::Committed) || is_visible, "{outcome:?}");
    let status = resume(&misled, &token).status().await.ok().map(|status| status.outcome());
    assert!(status != Some(Outcome::Committed) || is_visible, "{status:?}");

    // Once another broker can be asked, the same client finds the real coordinator.
    hidden.iter().for_each(|rule| rule.remove());
    resume(&misled, &token).timeout(Duration::from_secs(60)).commit().await.unwrap();
    assert_eq!(stage.committed().await, ["a", "b"]);
}
