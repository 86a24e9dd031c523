//! The flags and errors that all commands share, and `topic create`.

use fencepost_harness::{Cluster, Flavor, Proxy, on_every_broker, unique};
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use serde_json::json;
use tokio::net::TcpSocket;

use crate::program::{Scratch, command, feed, finish, prepare, run, run_at};

/// An address of ours at which nothing listens, for as long as the socket lives.
fn dead_address() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

on_every_broker! {
    async fn a_missing_topic_suggests_the_command_that_creates_it(cluster) {
        let (other, topic, id) = (cluster.topic(1).await, unique("orders"), unique("billing"));
        let token = prepare(cluster, &other, &id, "a\n").await;
        let suggestion = format!("fencepost -b {} topic create {topic}", cluster.bootstrap());
        feed(cluster, &["produce", &topic, "--transactional-id", &id], "b\n").await.exits(1).says(&suggestion);
        run(cluster, &["consume", &topic]).await.exits(1).says("does not exist");
        // The failed command did not get as far as taking the id.
        run(cluster, &["commit", &token]).await.exits(0);

        let create = ["topic", "create", &topic, "--partitions", "3", "--config", "max.message.bytes=500", "--json"];
        assert_eq!(run(cluster, &create).await.exits(0).json(), json!({ "topic": topic, "partitions": 3 }));
        run(cluster, &create).await.exits(1).says("already exists");
        feed(cluster, &["produce", &topic], &"x".repeat(600)).await.exits(2).says("line 1: ").says("stored: 0 lines");
        assert!(cluster.committed(&topic).await.is_empty());
    }
}

#[tokio::test]
async fn an_unreachable_broker_is_named_without_waiting_for_the_deadline() {
    let (_held, address) = dead_address();
    let commands: [&[&str]; 5] =
        [&["produce", "t"], &["consume", "t"], &["fence", "id"], &["topic", "create", "t"], &["demo"]];
    for arguments in commands {
        run_at(&address, &[arguments, &["--timeout", "1h"]].concat(), "a\n")
            .await
            .exits(1)
            .says(&address)
            .says("refused");
    }
}

#[tokio::test]
async fn bad_usage_and_configuration_exit_2_before_any_connection() {
    let (_held, address) = dead_address();
    let secured = Scratch::new("acks=all\r\nsasl.jaas.config=x required password=\"hunter2\";\r\n");
    let cases: [(&[&str], &str); 9] = [
        (&["comit"], "commit"),
        (&["produce", "t", "--prepare"], "--transactional-id"),
        (&["commit", "token", "--protocol", "v1"], "cannot be used with"),
        (&["consume", "t", "--timeout", "30"], "with its unit"),
        (&["produce", "t", "/no/such/file"], "/no/such/file"),
        (&["produce", "t", "-X", "transactional.id=live"], "give --transactional-id"),
        (&["-X", "sasl.password=hunter2", "consume", "t", "-X", "client.id=x"], "sasl.password would have no effect"),
        (&["consume", "t", "-v", "-F", secured.path()], "line 2: sasl.jaas.config"),
        (&["consume", "t", "-X", "hunter2"], "KEY=VALUE"),
    ];
    for (arguments, words) in cases {
        let ran = run_at(&address, arguments, "").await.exits(2).says(words);
        assert!(ran.stdout.is_empty() && !ran.stderr.contains("hunter2"), "{ran:?}");
    }
}

#[fencepost_harness::test]
async fn flags_override_properties_which_override_the_file() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, proxy, (_held, dead)) = (cluster.topic(1).await, Proxy::start(cluster).await, dead_address());
    let file =
        Scratch::new(format!("metadata.broker.list={}\ntransaction.timeout.ms=1001\nlingr.ms=1", proxy.bootstrap()));
    let produce = ["produce", &topic, "--transactional-id", &unique("import"), "-F", file.path()];
    let overrides = ["-X", "transaction.timeout.ms=1002", "--transaction-timeout", "1003ms"];
    for flags in [&overrides[..0], &overrides[..2], &overrides] {
        let mut command = command(&dead, &[&produce, flags].concat());
        let child = command.env_remove("FENCEPOST_BOOTSTRAP_SERVER").spawn().unwrap();
        finish(child).await.exits(0).says("did you mean linger.ms?");
    }
    let mut timeouts: Vec<_> =
        proxy.seen::<InitProducerIdRequest>().iter().map(|(_, init)| init.transaction_timeout_ms).collect();
    timeouts.dedup();
    assert_eq!(timeouts, [1001, 1002, 1003]);

    run_at(&dead, &produce, "").await.exits(1).says(&dead);
    let verbose = run_at(&dead, &[&["-b", &cluster.bootstrap(), "-v", "--json"], &produce[..]].concat(), "").await;
    assert_eq!(verbose.exits(0).says("DEBUG").json()["outcome"], "committed");
}

#[tokio::test]
async fn completions_know_the_commands_and_the_common_flags() {
    let (_held, address) = dead_address();
    let script = run_at(&address, &["completions", "bash"], "").await.exits(0).stdout;
    assert!(script.contains("--transactional-id") && script.contains("--command-config"));
}
