//! A topic that is replaced, or loses records, under a command that writes to it in several transactions.

use std::time::Duration;

use fencepost_harness::{Cluster, Flavor, HeldReply, Holding, Proxy, eventually, on_every_broker, unique};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::produce::ProduceRequest;

use crate::program::{Scratch, command, finish, run};

const LINES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

async fn replace(cluster: &Cluster, topic: &str) {
    cluster.delete_topic(topic).await;
    cluster.topic_with(1).name(topic).create().await;
}

/// The held answer to the first write that is stored. A new topic's leader may refuse some before that.
async fn first_stored(proxy: &Proxy, mut writes: Holding<HeldReply<ProduceRequest>>) -> HeldReply<ProduceRequest> {
    loop {
        let write = writes.held().await;
        if write.response.responses[0].partition_responses[0].error.is_ok() {
            return write;
        }
        writes = proxy.on::<ProduceRequest>().once().hold_reply();
        write.release();
    }
}

/// It takes long enough for a commit to look at the log, which one that follows its first write at once does not.
async fn delete_first_record(cluster: &Cluster, topic: &str) {
    tokio::join!(cluster.delete_records(topic, 0, 1), tokio::time::sleep(Duration::from_millis(300)));
}

/// A load of [`LINES`] in three parts.
struct Load {
    topic: String,
    id: String,
    file: Scratch,
}

impl Load {
    async fn new(cluster: &Cluster) -> Self {
        Self { topic: cluster.topic(1).await, id: unique("import"), file: Scratch::new(LINES.join("\n") + "\n") }
    }

    fn arguments(&self) -> [&str; 9] {
        let Self { topic, id, file } = self;
        ["produce", topic, file.path(), "--transactional-id", id, "--resumable", "--commit-every", "2", "--json"]
    }
}

on_every_broker! {
    [v2, v1]
    async fn a_load_fails_if_its_topic_is_replaced_after_any_commit_and_the_next_run_is_whole(cluster) {
        for commits_before in [0, 2] {
            let load = Load::new(cluster).await;
            let proxy = Proxy::start(cluster).await;
            let commits = proxy.on::<EndTxnRequest>().skip(commits_before).once().hold_reply();
            let child = command(&proxy.bootstrap(), &load.arguments()).spawn().unwrap();
            let commit = commits.held().await;
            replace(cluster, &load.topic).await;
            commit.release();

            assert_eq!(finish(child).await.exits(1).says("was deleted during the load").json()["lines"], 0);
            run(cluster, &load.arguments()).await.exits(0);
            assert_eq!(cluster.committed_values(&load.topic).await, LINES);
        }
    }

    async fn a_load_fails_if_the_records_of_its_open_part_are_deleted_and_the_next_run_writes_them(cluster) {
        let load = Load::new(cluster).await;
        let proxy = Proxy::start(cluster).await;
        let writes = proxy.on::<ProduceRequest>().once().hold_reply();
        let child = command(&proxy.bootstrap(), &load.arguments()).spawn().unwrap();
        let write = first_stored(&proxy, writes).await;
        delete_first_record(cluster, &load.topic).await;
        write.release();

        assert_eq!(finish(child).await.exits(1).json()["lines"], 0);
        run(cluster, &load.arguments()).await.exits(0);
        assert_eq!(cluster.committed_values(&load.topic).await, LINES);
    }

    async fn a_copy_exits_3_if_its_target_is_replaced_between_two_transactions(cluster) {
        let from = cluster.topic(1).await;
        let to = cluster.topic(1).await;
        let group = unique("copy");
        cluster.write(&from, ["a"]).await;
        let copy = ["copy", &from, &to, "--group", &group, "--transactional-id", &group];
        let child = command(&cluster.bootstrap(), &copy).spawn().unwrap();
        eventually("the first commit", || async { cluster.group_offset(&group, &from, 0).await == Some(1) }).await;
        replace(cluster, &to).await;
        cluster.write(&from, ["b"]).await;
        finish(child).await.exits(3).says("was deleted during the copy").says("another --group");
    }

    async fn a_copy_fails_if_records_are_deleted_before_their_commit_and_the_next_run_writes_them(cluster) {
        let from = cluster.topic(1).await;
        let to = cluster.topic(1).await;
        let group = unique("copy");
        cluster.write(&from, LINES).await;
        let proxy = Proxy::start(cluster).await;
        let writes = proxy.on::<ProduceRequest>().once().hold_reply();
        let copy = ["copy", &from, &to, "--group", &group, "--transactional-id", &group, "--until-end", "--json"];
        let child = command(&proxy.bootstrap(), &copy).spawn().unwrap();
        let write = first_stored(&proxy, writes).await;
        delete_first_record(cluster, &to).await;
        write.release();

        finish(child).await.exits(1).says("DeleteRecords has taken records");
        run(cluster, &copy).await.exits(0);
        assert_eq!(cluster.committed_values(&to).await, LINES);
    }
}

#[fencepost_harness::test]
async fn a_position_that_outlived_its_topic_is_refused() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let load = Load::new(cluster).await;
    run(cluster, &load.arguments()).await.exits(0);
    let client = fencepost::Client::connect(cluster.bootstrap()).await.unwrap();
    let position = client.committed_offsets(&load.id).await.unwrap();
    replace(cluster, &load.topic).await;
    let producer = fencepost::TransactionalProducer::builder(&client, &load.id).init().await.unwrap();
    let late = producer.begin().await.unwrap();
    late.send_offsets(&load.id, &position);
    late.commit().await.unwrap();

    run(cluster, &load.arguments()).await.exits(5).says("into an earlier topic");
    assert!(cluster.committed(&load.topic).await.is_empty());
}
