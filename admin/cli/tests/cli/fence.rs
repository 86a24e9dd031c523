//! `fence`.

use std::time::{Duration, Instant};

use fencepost::{Admin, Client, ErrorKind};
use fencepost_harness::java::Isolation;
use fencepost_harness::{Cluster, Flavor, Proxy, RawProducer, on_every_broker, unique};
use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::find_coordinator::FindCoordinatorRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use serde_json::json;

use crate::program::{Ran, prepare, run, run_at};

/// Leaves one record in an open transaction.
async fn open(cluster: &'static Cluster, id: String, topic: String, partition: i32) -> RawProducer {
    let mut writer = RawProducer::init_with_timeout(&cluster.bootstrap(), &id, Duration::from_secs(900)).await;
    writer.add_partition(&topic, partition).await.unwrap();
    writer.produce(&topic, partition, &[&id]).await.unwrap();
    writer
}

on_every_broker! {
    [v2, v1, kafka39]
    async fn a_prefix_ends_200_open_transactions_and_touches_no_other_id(cluster) {
        let (topic, job, proxy) = (cluster.topic(4).await, unique("sink"), Proxy::start(cluster).await);
        for wave in 0..10 {
            let opening = (0..20).map(|slot| open(cluster, format!("{job}-{wave}-{slot}"), topic.clone(), slot % 4));
            tokio::task::JoinSet::from_iter(opening).join_all().await;
        }
        let mut neighbour = open(cluster, format!("{job}x-0"), topic.clone(), 0).await;
        let bootstrap = proxy.bootstrap();
        let report = run_at(&bootstrap, &["stuck", "--topic", &topic, "--settle", "10ms"], "").await.exits(0).stdout;
        assert!(report.contains("(200 ids)") && report.contains(&format!("fence --prefix {job}- ")), "{report}");
        assert!(report.lines().count() < 30 && proxy.seen::<FetchRequest>().len() < 5, "{report}");

        proxy.forget_seen();
        let fenced = run_at(&bootstrap, &["fence", "--prefix", &format!("{job}-"), "--yes", "--json"], "").await;
        let fenced = fenced.exits(0).json();
        assert_eq!(fenced.as_array().unwrap().iter().filter(|row| row["fenced"] == true).count(), 200);
        assert!(proxy.seen::<FindCoordinatorRequest>().len() < 5);
        assert!(proxy.seen::<DescribeTransactionsRequest>().len() < 3);
        neighbour.end(3, true).await.unwrap();
        assert_eq!(cluster.committed_values(&topic).await, [neighbour.transactional_id]);
    }

    async fn a_mistyped_id_or_prefix_creates_nothing(cluster) {
        let typo = unique("biling");
        run(cluster, &["fence", &typo, "--yes"]).await.exits(1);
        run(cluster, &["forceTerminateTransaction", "--transactionalId", &typo, "--yes"]).await.exits(1);
        let by_prefix = run(cluster, &["fence", "--prefix", &typo, "--yes", "--json"]).await;
        assert_eq!(by_prefix.exits(0).says("nothing was fenced").json(), json!([]));
        run(cluster, &["fence", "--prefix", "", "--yes"]).await.exits(2);
        assert_eq!(run(cluster, &["list", "--prefix", &typo, "--json"]).await.exits(0).json(), json!([]));
    }

    async fn an_older_token_leaves_the_newer_transaction_for_fence_to_end(cluster) {
        let (topic, id) = (cluster.topic(1).await, unique("billing"));
        let older = prepare(cluster, &topic, &id, "old\n").await;
        run(cluster, &["commit", &older]).await.exits(0);
        prepare(cluster, &topic, &id, "new\n").await;
        cluster.write(&topic, ["after"]).await;
        assert_eq!(run(cluster, &["commit", &older, "--json"]).await.exits(0).json()["outcome"], "committed");
        assert_eq!(run(cluster, &["describe", &id, "--json"]).await.exits(0).json()[0]["state"], "Ongoing");
        assert_eq!(cluster.read_values(&topic, Isolation::ReadCommitted).await, ["old"]);
        run(cluster, &["forceTerminateTransaction", "--transactionalId", &id, "--yes"]).await.exits(0);
        assert_eq!(cluster.read_values(&topic, Isolation::ReadCommitted).await, ["old", "after"]);
    }
}

on_every_broker! {
    async fn fencing_an_open_transaction_retries_until_its_abort_is_complete(cluster) {
        let (topic, id, proxy) = (cluster.topic(1).await, unique("billing"), Proxy::start(cluster).await);
        let mut writer = open(cluster, id.clone(), topic.clone(), 0).await;
        cluster.write(&topic, ["after"]).await;
        run_at(&proxy.bootstrap(), &["fence", &id, "--create", "--yes"], "").await.exits(0);
        assert!(proxy.seen::<InitProducerIdRequest>().len() > 1);
        assert_eq!(cluster.read_values(&topic, Isolation::ReadCommitted).await, ["after"]);
        assert!(writer.end(3, true).await.is_err());
    }
}

#[fencepost_harness::test(long)]
async fn ten_thousand_ids_are_fenced_although_that_takes_longer_than_the_timeout() {
    const TIMEOUT: Duration = Duration::from_secs(10);
    // A cluster of its own, so that no other test has to list these ids.
    let cluster = Cluster::builder(Flavor::V2).start().await;
    let ids: Vec<_> = (0..10_000).map(|number| format!("worker-{number:04}")).collect();
    let assert_all_at_epoch = |ran: Ran, epoch: i16| {
        let rows = ran.exits(0).json();
        let fenced =
            rows.as_array().unwrap().iter().filter(|row| row["fenced"] == true && row["producer_epoch"] == epoch);
        let mut fenced: Vec<_> = fenced.map(|row| row["transactional_id"].as_str().unwrap()).collect();
        fenced.sort_unstable();
        assert!(fenced == ids, "{} ids are at epoch {epoch}", fenced.len());
    };

    let busy = Proxy::start(&cluster).await;
    busy.on::<InitProducerIdRequest>().delay_reply(Duration::from_millis(5));
    let timeout = format!("--timeout={}s", TIMEOUT.as_secs());
    let mut by_name = vec!["fence", "--create", "--yes", "--json", &timeout];
    by_name.extend(ids.iter().map(String::as_str));
    let start = Instant::now();
    assert_all_at_epoch(run_at(&busy.bootstrap(), &by_name, "").await, 0);
    assert!(start.elapsed() > TIMEOUT, "one deadline would have done for all of them");

    assert_all_at_epoch(run(&cluster, &["fence", "--prefix", "worker-", "--yes", "--json"]).await, 1);
}

#[fencepost_harness::test]
async fn the_library_fences_by_prefix_and_refuses_an_empty_one() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, job) = (cluster.topic(1).await, unique("sink"));
    let mut inside = open(cluster, format!("{job}-0"), topic.clone(), 0).await;
    let mut outside = open(cluster, format!("{job}x"), topic.clone(), 0).await;
    let admin = Admin::new(&Client::connect(cluster.bootstrap()).await.unwrap());
    assert_eq!(admin.fence_prefix("").await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(admin.fence_prefix(&format!("{job}-")).await.unwrap().all().unwrap().len(), 1);
    assert!(inside.end(3, true).await.is_err() && outside.end(3, true).await.is_ok());
}

on_every_broker! {
    async fn fencing_aborts_a_prepared_transaction(cluster) {
        let (topic, id) = (cluster.topic(1).await, unique("billing"));
        let token = prepare(cluster, &topic, &id, "a\n").await;
        let before = run(cluster, &["status", &token, "--json"]).await.json();
        let fenced = &run(cluster, &["fence", &id, "--create", "--yes", "--json"]).await.exits(0).json()[0];
        assert_eq!((&fenced["fenced"], &fenced["producer_id"]), (&json!(true), &before["producer_id"]));
        assert!(fenced["producer_epoch"].as_i64().unwrap() > before["producer_epoch"].as_i64().unwrap());
        run(cluster, &["commit", &token]).await.exits(3).says("it is aborted");
        assert!(cluster.committed(&topic).await.is_empty());
    }
}

#[fencepost_harness::test]
async fn a_mistyped_id_fails_alone_and_is_not_created() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, id, typo) = (cluster.topic(1).await, unique("billing"), unique("biling"));
    prepare(cluster, &topic, &id, "a\n").await;
    let rows = run(cluster, &["fence", &typo, &id, "--yes", "--json"]).await.exits(1).says("--create").json();
    let error = format!("transactional id {typo:?} does not exist");
    let refused = json!({
        "transactional_id": typo,
        "fenced": false,
        "producer_id": null,
        "producer_epoch": null,
        "error": error,
    });
    assert_eq!((&rows[0], &rows[1]["fenced"]), (&refused, &json!(true)));
    run(cluster, &["fence", &typo, "--yes"]).await.exits(1).says("does not exist");
}

#[fencepost_harness::test]
async fn without_consent_nothing_is_fenced() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, id) = (cluster.topic(1).await, unique("billing"));
    let token = prepare(cluster, &topic, &id, "a\n").await;
    let refused = run(cluster, &["fence", &id, "--json"]).await.exits(5).says("abort its open transaction");
    assert_eq!(refused.json()[0]["fenced"], false);
    assert!(run(cluster, &["fence", &id, "--dry-run", "--yes"]).await.exits(0).stdout.contains("Ongoing"));
    run(cluster, &["commit", &token]).await.exits(0);
}

#[fencepost_harness::test]
async fn kafka_2_8_needs_create_because_it_cannot_tell_whether_an_id_exists() {
    let cluster = Cluster::shared(Flavor::Kafka28).await;
    let (topic, id) = (cluster.topic(1).await, unique("billing"));
    let token = prepare(cluster, &topic, &id, "a\n").await;
    run(cluster, &["fence", &id, "--yes"]).await.exits(5).says("cannot tell whether").says("--create");
    run(cluster, &["fence", "--prefix", &id, "--yes"]).await.exits(1).says("needs Kafka 3.0");
    run(cluster, &["commit", &token]).await.exits(0);
}

#[fencepost_harness::test]
async fn an_id_with_escape_characters_is_printed_harmlessly() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, id) = (cluster.topic(1).await, format!("{} 'x' \u{1b}[2J\u{9b}\u{202e}", unique("odd")));
    let token = prepare(cluster, &topic, &id, "a\n").await;
    let commands: [&[&str]; 4] =
        [&["status", &token], &["status", &token, "--json"], &["abort", &token, "--dry-run"], &["fence", &id, "--yes"]];
    for arguments in commands {
        let printed = run(cluster, arguments).await.exits(0).stdout;
        assert!(printed.contains("[2J") && !printed.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{printed:?}");
    }
}
