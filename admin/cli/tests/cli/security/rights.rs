//! A user with few rights: those that `docs/security.md` lists, and no more.

use fencepost::{
    Admin, CheckpointSink, Client, ConfigChanges, Consumer, ErrorKind, Record, Sasl, TransactionalProducer, resume,
    salvage,
};
use fencepost_harness::{Operation, Resource, SecuredCluster, unique};
use serde_json::json;

use super::{login, run_with};
use crate::program::{Ran, prepare};

async fn as_bob(cluster: &SecuredCluster, arguments: &[&str]) -> Ran {
    let text = format!("security.protocol=SASL_PLAINTEXT\n{}", login("PLAIN", "bob", SecuredCluster::PASSWORD));
    run_with(cluster, "sasl_plaintext", &text, arguments, "a\n").await
}

async fn bob(cluster: &SecuredCluster) -> Client {
    let builder = Client::builder(cluster.listener("sasl_plaintext"));
    builder.sasl(Sasl::plain("bob", SecuredCluster::PASSWORD)).connect().await.unwrap()
}

#[fencepost_harness::test]
async fn an_id_without_rights_fails_alone_while_the_others_are_fenced() {
    let cluster = SecuredCluster::shared().await;
    let (topic, ours, theirs) = (cluster.topic(1).await, unique("ours"), unique("theirs"));
    let ids = [format!("{ours}-0"), theirs, format!("{ours}-1")];
    let mut tokens = Vec::new();
    for id in &ids {
        tokens.push(prepare(cluster, &topic, id, &format!("{id}\n")).await);
    }
    cluster.grant("bob", Operation::Write, Resource::TransactionalId(&format!("{ours}*"))).await;

    let ran = as_bob(cluster, &["fence", &ids[0], &ids[1], &ids[2], "--yes", "--json"]).await.exits(1);
    let rows = ran.says("ACL on the transactional id").json();
    assert_eq!(json!([rows[0]["fenced"], rows[1]["fenced"], rows[2]["fenced"]]), json!([true, false, true]));
    crate::program::run(cluster, &["commit", &tokens[1]]).await.exits(0);
    assert_eq!(cluster.committed_values(&topic).await, [&*ids[1]]);
}

#[fencepost_harness::test]
async fn each_denial_names_the_acl_that_lifts_it() {
    let cluster = SecuredCluster::shared().await;
    let (topic, id, group, new) = (cluster.topic(1).await, unique("billing"), unique("readers"), unique("new"));
    let consume = ["consume", &topic, "--count", "1"];
    let steps = [
        (&["produce", &topic][..], "Write to produce", Operation::Write, Resource::Topic(&topic)),
        (
            &["produce", &topic, "--transactional-id", &id],
            "Write to use it",
            Operation::Write,
            Resource::TransactionalId(&id),
        ),
        (&consume, "Read to consume", Operation::Read, Resource::Topic(&topic)),
        (&["topic", "create", &new], "Create", Operation::Create, Resource::Topic(&new)),
    ];
    for (arguments, words, operation, resource) in steps {
        as_bob(cluster, arguments).await.exits(1).says(words);
        cluster.grant("bob", operation, resource).await;
        as_bob(cluster, arguments).await.exits(0);
    }

    let client = bob(cluster).await;
    let read = async || Consumer::builder(&client).group(&group).assign([&*topic]).await?.recv().await;
    let error = read().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Denied && error.to_string().contains("Read ACL on the group"), "{error}");
    cluster.grant("bob", Operation::Read, Resource::Group(&group)).await;
    assert!(read().await.unwrap().is_some());

    let admin = Admin::new(&client);
    let change = async |operation| match operation {
        Operation::Alter => admin.add_partitions(&topic, 2).await,
        Operation::Delete => admin.delete_records([(&topic, 0, 1)]).await.all().map(drop),
        _ => admin.alter_topic_config(&topic, ConfigChanges::new().set("retention.ms", "3600000")).await,
    };
    let rights = [
        (Operation::Alter, "Alter to add partitions"),
        (Operation::Delete, "Delete to delete it or its records"),
        (Operation::All, "AlterConfigs to change"),
    ];
    for (operation, words) in rights {
        let error = change(operation).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Denied && error.to_string().contains(words), "{error}");
        cluster.grant("bob", operation, Resource::Topic(&topic)).await;
        change(operation).await.unwrap();
    }
}

#[fencepost_harness::test]
async fn salvage_and_the_sink_need_only_the_listed_rights() {
    let cluster = SecuredCluster::shared().await;
    let (topic, prefix) = (cluster.topic(1).await, unique("billing"));
    for operation in [Operation::Write, Operation::Read] {
        cluster.grant("bob", operation, Resource::Topic(&topic)).await;
    }
    cluster.grant("bob", Operation::Write, Resource::TransactionalId(&format!("{prefix}*"))).await;
    cluster.grant("bob", Operation::Read, Resource::Group(&format!("{prefix}*"))).await;
    let client = bob(cluster).await;

    let producer = TransactionalProducer::builder(&client, &prefix).init().await.unwrap();
    let txn = producer.begin().await.unwrap();
    txn.enqueue(&*topic, Record::new("salvaged").key("7")).await.unwrap();
    let token = txn.prepare().await.unwrap().token().clone();
    resume(&client, &token).abort().await.unwrap();
    salvage(&client, &token).await.unwrap();

    let (mut sink, _) = CheckpointSink::builder(&client, &prefix, 1, 0).recover(&[]).await.unwrap();
    sink.send(&*topic, Record::new("recovered")).await.unwrap();
    let state = sink.snapshot(1).await.unwrap();
    sink.send(&*topic, Record::new("fenced")).await.unwrap();
    let _never_durable = sink.snapshot(2).await.unwrap();
    let (mut successor, _) = CheckpointSink::builder(&client, &prefix, 2, 0).recover(&[state]).await.unwrap();
    let _durable = successor.snapshot(2).await.unwrap();
    successor.commit(2).await.unwrap();
    successor.fence_earlier_runs().await.unwrap();
    assert_eq!(cluster.committed_values(&topic).await, ["salvaged", "recovered"]);
}
