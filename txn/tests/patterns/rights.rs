//! The preflight check, and the patterns under ACLs.

use std::time::Duration;

use fencepost_client::{Error, ErrorKind, Outcome};
use fencepost_harness::{Cluster, Flavor, Operation, Resource, on_every_broker, unique};
use fencepost_txn::{OnAborted, PositionStore, SourceWriter};

use crate::sink_recovery::Wreck;
use crate::source::write;
use crate::stage::{all, compacted_topic, connect, fails, numbers, salvage_name, stores};

#[track_caller]
fn assert_problems(problems: Vec<Error>, expected: &[(ErrorKind, &str)]) {
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    for (problem, (kind, words)) in problems.into_iter().zip(expected) {
        fails::<()>(Err(problem), *kind, words);
    }
}

on_every_broker! {
    async fn preflight_finds_bad_settings_and_disturbs_no_running_task(cluster) {
        let (client, topic) = (connect(cluster.bootstrap()).await, cluster.topic(1).await);
        for (store, first) in stores(cluster, &topic).await.into_iter().zip([0, 2]) {
            let builder = SourceWriter::builder(&client, unique("ledger"), store);
            let mut writer = builder.clone().start().await.unwrap();
            write(&mut writer, &topic, "wal", first..first + 2).await;
            assert_problems(builder.preflight(&[&topic]).await, &[]);
            let problems = builder.clone().transaction_timeout(Duration::from_secs(901)).preflight(&[&topic]).await;
            assert_problems(problems, &[(ErrorKind::InvalidInput, "transaction.max.timeout.ms")]);
            assert!(builder.positions().await.unwrap().is_empty());
            writer.commit().await.unwrap();
        }
        assert_eq!(numbers(cluster, &topic).await, all(0..4));
    }
}

/// One test, so that one cluster with an authorizer is started.
#[fencepost_harness::test]
async fn missing_rights_are_found_before_anything_is_written_or_aborted() {
    let cluster = &Cluster::builder(Flavor::V2).authorizer().start().await;
    preflight_names_each_missing_right(cluster).await;
    recovery_aborts_nothing_that_it_may_not_salvage(cluster).await;
}

async fn preflight_names_each_missing_right(cluster: &Cluster) {
    let (client, name) = (connect(cluster.bootstrap()).await, unique("ledger"));
    let (topic, positions, missing) = (cluster.topic(1).await, compacted_topic(cluster).await, unique("missing"));
    let in_topic = SourceWriter::builder(&client, &name, PositionStore::topic(&positions));
    let in_group = SourceWriter::builder(&client, &name, PositionStore::group(&topic));
    cluster.deny(Operation::DescribeConfigs, Resource::Topic(&positions)).await;
    assert_problems(in_topic.preflight(&[&topic]).await, &[]);
    assert_problems(in_group.preflight(&[&missing]).await, &[(ErrorKind::UnknownTopic, &missing)]);
    in_topic.clone().start().await.unwrap();

    let id = format!("{name}-0-of-1");
    cluster.deny(Operation::Write, Resource::TransactionalId(&id)).await;
    assert_problems(in_topic.clone().task(0, 2).preflight(&[&topic]).await, &[(ErrorKind::Denied, &id)]);
    cluster.deny(Operation::Write, Resource::Topic(&topic)).await;
    cluster.deny(Operation::Read, Resource::Topic(&positions)).await;
    cluster.deny(Operation::Read, Resource::Group(&name)).await;
    let (write, read) = (format!("Write ACL on topic {topic:?}"), format!("Read ACL on topic {positions:?}"));
    let denied = |words| (ErrorKind::Denied, words);
    assert_problems(in_topic.preflight(&[&topic]).await, &[denied(&*id), denied(&write), denied(&read)]);
    assert_problems(in_group.preflight(&[&topic]).await, &[denied(&*write), denied("use the group")]);
}

async fn recovery_aborts_nothing_that_it_may_not_salvage(cluster: &Cluster) {
    let topic = cluster.topic(1).await;
    let wreck = Wreck::new(cluster, [&topic; 3].map(String::as_str)).await;
    let name = salvage_name(&wreck.tokens()[2]);
    for (operation, resource) in
        [(Operation::Write, Resource::TransactionalId(&name)), (Operation::Read, Resource::Group(&name))]
    {
        cluster.deny(operation, resource).await;
        fails(wreck.recover(|builder| builder).await, ErrorKind::Denied, &name);
        assert_eq!(wreck.last_outcome().await, Outcome::Open);
        cluster.allow(operation, resource).await;
    }
    cluster.deny(Operation::All, Resource::Group(&salvage_name(&wreck.tokens()[1]))).await;
    assert_eq!(wreck.recover(|builder| builder.on_aborted(OnAborted::ReportLoss)).await.unwrap().lost().len(), 1);
    assert_eq!(numbers(cluster, &topic).await, [0, 1, 4, 5]);
}
