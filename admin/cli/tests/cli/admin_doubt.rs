//! `Admin` says that nothing was changed only after a refusal that cannot follow a change.

use std::time::Duration;

use fencepost::{Admin, Client, ConfigChanges, ErrorClass, NewTopic};
use fencepost_harness::{Cluster, Flavor, Proxy, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::create_partitions::CreatePartitionsRequest;
use fencepost_protocol::messages::create_topics::CreateTopicsRequest;
use fencepost_protocol::messages::delete_records::DeleteRecordsRequest;
use fencepost_protocol::messages::incremental_alter_configs::IncrementalAlterConfigsRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;

async fn stage() -> (&'static Cluster, Proxy, Admin) {
    let cluster = Cluster::shared(Flavor::V2).await;
    let proxy = Proxy::start(cluster).await;
    let client = Client::builder(proxy.bootstrap()).timeout(Duration::from_secs(60)).connect().await.unwrap();
    (cluster, proxy, Admin::new(&client))
}

#[fencepost_harness::test]
async fn a_change_that_a_resigning_controller_refused_is_recognised_on_the_retry() {
    let (_, proxy, admin) = stage().await;
    let topic = unique("orders");
    proxy.on::<CreateTopicsRequest>().once().rewrite_reply(|reply| reply.topics[0].error = ErrorCode::NOT_CONTROLLER);
    admin.create_topic(NewTopic::new(&topic).partitions(1)).await.unwrap();
    let growing = proxy.on::<CreatePartitionsRequest>().once();
    growing.rewrite_reply(|reply| reply.results[0].error = ErrorCode::NOT_CONTROLLER);
    admin.add_partitions(&topic, 2).await.unwrap();
    assert_eq!([proxy.seen::<CreateTopicsRequest>().len(), proxy.seen::<CreatePartitionsRequest>().len()], [2, 2]);
}

#[fencepost_harness::test]
async fn an_unexplained_error_leaves_a_change_in_doubt_and_a_failed_check_does_not() {
    let (cluster, proxy, admin) = stage().await;
    let topic = cluster.topic(1).await;
    cluster.write(&topic, ["a", "b"]).await;
    let beyond_the_end = admin.delete_records([(&topic, 0, 9)]).await.all().unwrap_err();
    assert_eq!(beyond_the_end.class(), ErrorClass::Fatal);

    let unexplained = ErrorCode::UNKNOWN_SERVER_ERROR;
    proxy.on::<DeleteRecordsRequest>().rewrite_reply(move |reply| reply.topics[0].partitions[0].error = unexplained);
    proxy.on::<IncrementalAlterConfigsRequest>().rewrite_reply(move |reply| reply.responses[0].error = unexplained);
    proxy.on::<InitProducerIdRequest>().rewrite_reply(move |reply| reply.error = unexplained);
    let errors = [
        admin.delete_records([(&topic, 0, 1)]).await.all().unwrap_err(),
        admin.alter_topic_config(&topic, ConfigChanges::new().set("retention.ms", "600000")).await.unwrap_err(),
        admin.fence([unique("billing")]).await.all().unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.class()), [ErrorClass::OutcomeUnknown; 3]);
    assert_eq!(cluster.committed_values(&topic).await, ["b"]);
}
