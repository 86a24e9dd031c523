//! Signals that come while `produce` waits for its coordinator.

use fencepost_harness::{Cluster, Flavor, Proxy, on_every_broker, unique};
use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::produce::ProduceRequest;

use crate::program::{Scratch, command, finish, run, signal};

/// Longer than a test waits, so that only the signal can end the command.
const NO_TIMEOUT: [&str; 2] = ["--timeout", "1h"];

on_every_broker! {
    [v2, v1]
    async fn a_signal_during_the_commit_gives_the_token_that_settles_it(cluster) {
        let topic = cluster.topic(1).await;
        let file = Scratch::new("a\nb\n");
        let proxy = Proxy::start(cluster).await;
        let commits = proxy.on::<EndTxnRequest>().hold_request();
        let produce = ["produce", &topic, file.path(), "--transactional-id", &unique("import"), "--json"];
        let child = command(&proxy.bootstrap(), &produce).args(NO_TIMEOUT).spawn().unwrap();
        let _never_arrives = commits.held().await;
        signal(&child, "INT").await;

        let ran = finish(child).await.exits(4).says("do not write the input again");
        let document = ran.json();
        let token = document["token"].as_str().unwrap();
        assert_eq!(document["outcome"], "unknown");
        assert!(ran.stderr.contains(token));
        run(cluster, &["commit", token]).await.exits(0);
        assert_eq!(cluster.committed_values(&topic).await, ["a", "b"]);
    }
}

#[fencepost_harness::test]
async fn one_signal_ends_a_prepare_whose_coordinator_is_silent() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let id = unique("import");
    let file = Scratch::new("a\n");
    let proxy = Proxy::start(cluster).await;
    let writes = proxy.on::<ProduceRequest>().once().hold_reply();
    let produce = ["produce", &topic, file.path(), "--transactional-id", &id, "--prepare"];
    let child = command(&proxy.bootstrap(), &produce).args(NO_TIMEOUT).spawn().unwrap();
    let write = writes.held().await;
    let silence = proxy.on::<DescribeTransactionsRequest>().swallow_request();
    proxy.on::<EndTxnRequest>().swallow_request();
    write.release();
    silence.hit().await;
    signal(&child, "TERM").await;

    let ran = finish(child).await.exits(1).says("none of the input is committed").says("fence");
    assert_eq!(ran.stdout, "");
    run(cluster, &["fence", &id, "--yes"]).await.exits(0);
    assert!(cluster.committed(&topic).await.is_empty());
}
