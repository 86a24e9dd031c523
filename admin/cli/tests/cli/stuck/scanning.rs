//! What a scan reports, what it leaves out, and what it costs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fencepost::{Client, Record, TransactionalProducer};
use fencepost_harness::java::NewRecord;
use fencepost_harness::{Cluster, Flavor, Proxy, on_every_broker, patiently, unique};
use fencepost_protocol::messages::describe_producers::DescribeProducersRequest;
use fencepost_protocol::messages::fetch::{FetchRequest, FetchResponse};
use fencepost_protocol::messages::metadata::MetadataRequest;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::stage::{follow, hang, lax, paste, stuck, visible, writer};
use crate::program::{command, prepare, run, run_at};

where_hangs_happen!(everywhere: one_hang_is_found_among_2000_partitions_in_a_few_requests);

async fn one_hang_is_found_among_2000_partitions_in_a_few_requests(cluster: &Cluster) {
    let topic = cluster.topic_with(2000).set("segment.index.bytes", 1024).create().await;
    let (mut writer, proxy) = (writer(cluster, &unique("billing")).await, Proxy::start(cluster).await);
    writer.produce(&topic, 1234, &["hung"]).await.unwrap();
    cluster.write(&topic, [NewRecord::new("after").partition(1234)]).await;

    let report = run_at(&proxy.bootstrap(), &["stuck", "--topic", &topic, "--json"], "").await.exits(3).json();
    let [found] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    let verdict = if cluster.flavor() == Flavor::Kafka28 { "no-owner" } else { "hanging" };
    assert_eq!(json!([report["partitions"], found["partition"], found["verdict"]]), json!([2000, 1234, verdict]));
    // Kafka 2.8 is asked about each group alone.
    let about_groups = |key: &&_| ["OffsetFetch", "FindCoordinator"].contains(&format!("{key}").as_str());
    let requests = proxy.seen_keys();
    let skipped = if cluster.flavor() == Flavor::Kafka28 { requests.iter().filter(about_groups).count() } else { 0 };
    assert!(requests.len() - skipped < 30, "{requests:?}");

    follow(cluster, found, "abort", &[]).await.exits(0);
    assert_eq!(visible(cluster, &topic).await, ["after"]);
}

/// Commits for ever, with a transaction open nearly all the time, and counts its commits.
async fn keep_writing(client: Client, topic: String, index: usize, commits: Arc<watch::Sender<[u32; 8]>>) {
    let producer = TransactionalProducer::builder(&client, unique("busy")).init().await.unwrap();
    let an_hour_ago = (SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(3600)).as_millis() as i64;
    loop {
        let transaction = producer.begin().await.unwrap();
        for partition in 0..2 {
            transaction.enqueue(&topic, Record::new("paid").partition(partition).timestamp(an_hour_ago)).await.unwrap();
        }
        let prepared = transaction.prepare().await.unwrap();
        tokio::time::sleep(Duration::from_millis(25)).await;
        prepared.commit().await.unwrap();
        commits.send_modify(|commits| commits[index] += 1);
    }
}

on_every_broker! {
    async fn eight_busy_writers_with_old_timestamps_give_no_finding_in_20_scans(cluster) {
        let (topic, client) = (cluster.topic(2).await, Client::connect(cluster.bootstrap()).await.unwrap());
        let commits = Arc::new(watch::Sender::new([0; 8]));
        let writing = (0..8).map(|index| keep_writing(client.clone(), topic.clone(), index, commits.clone()));
        let _writers = JoinSet::from_iter(writing);
        let two_more_each = async || {
            let (before, mut counts) = (*commits.borrow(), commits.subscribe());
            let progress = counts.wait_for(|now| now.iter().zip(before).all(|(now, before)| *now >= before + 2));
            patiently("the writers to commit", progress).await.unwrap();
        };
        two_more_each().await;

        let (proxy, mut caught_open) = (Proxy::start(cluster).await, 0);
        for _ in 0..20 {
            // However slow the machine, the writers get the time between the samples that `--settle` stands for.
            let second_sample = proxy.on::<DescribeProducersRequest>().skip(1).once().hold_request();
            let settling = async {
                let held = second_sample.held().await;
                caught_open += 1;
                two_more_each().await;
                held.release().await;
                std::future::pending().await
            };
            let (bootstrap, scan) = (proxy.bootstrap(), ["stuck", "--topic", &topic, "--settle", "1ms", "--json"]);
            let ran = tokio::select! { ran = run_at(&bootstrap, &scan, "") => ran, never = settling => never };
            assert_eq!(ran.exits(0).json()["findings"], json!([]));
            second_sample.remove();
        }
        assert!(caught_open > 0);
    }
}

#[fencepost_harness::test]
async fn an_open_transaction_needs_a_person_only_once_it_is_old() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let token = prepare(cluster, &topic, &unique("billing"), "a\n").await;
    assert!(stuck(cluster, &topic, &["--older-than", "1h"]).await.exits(0).stdout.contains("times out in"));
    stuck(cluster, &topic, &["--older-than", "1ms"]).await.exits(3);
    let hanging = run(cluster, &["find-hanging", "--topic", &topic, "--json"]).await.exits(0).json();
    assert_eq!(hanging["findings"], json!([]));
    run(cluster, &["commit", &token]).await.exits(0);
    stuck(cluster, "no-such-topic", &[]).await.exits(1).says("does not exist");
    stuck(cluster, &topic, &["--partition", "1"]).await.exits(1).says("no partition 1");
    stuck(cluster, &topic, &["--broker-id", "9"]).await.exits(2).says("broker 9");
}

#[fencepost_harness::test]
async fn like_ids_share_a_row_that_says_what_fencing_them_loses() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, job) = (cluster.topic(1).await, unique("ledger") + "-task-");
    for index in 0..3 {
        prepare(cluster, &topic, &format!("{job}{index}"), "a\n").await;
    }
    let report = stuck(cluster, &topic, &[]).await.exits(0).stdout;
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("(3 ids)") && words.contains("prepared transactions are lost"), "{report}");
    let all = stuck(cluster, &topic, &["--all"]).await.exits(0).stdout;
    paste(cluster, &all, "commit").await.exits(0);
    paste(cluster, &report, "fence").await.exits(0);
    assert_eq!(cluster.committed_values(&topic).await, ["a"]);
}

#[fencepost_harness::test]
async fn an_id_with_spaces_quotes_and_escapes_is_shown_harmlessly_and_pastes_whole() {
    let cluster = Cluster::shared(Flavor::V2).await;
    for (verb, expected) in [("commit", &["a"][..]), ("fence", &[])] {
        let (topic, name) = (cluster.topic(1).await, unique("odd"));
        let id = format!("{name} 'x' \"$HOME\" \\ \n\u{1b}[2J\u{9b}\u{202e}");
        prepare(cluster, &topic, &id, "a\n").await;
        let report = stuck(cluster, &topic, &[]).await.exits(0).stdout;
        let others: [&[&str]; 3] =
            [&["list", "--prefix", &name], &["describe", &id], &["stuck", "--topic", &topic, "--json"]];
        let mut printed = vec![report.clone()];
        for arguments in others {
            printed.push(run(cluster, arguments).await.exits(0).stdout);
        }
        for text in printed {
            assert!(text.contains("[2J") && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text:?}");
        }
        paste(cluster, &report, verb).await.exits(0);
        assert_eq!(cluster.committed_values(&topic).await, expected);
    }
}

#[fencepost_harness::test]
async fn a_lone_broker_needs_no_confirmation_as_leader() {
    let cluster = lax(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let proxy = Proxy::start(cluster).await;
    run_at(&proxy.bootstrap(), &["stuck", "--topic", &topic], "").await.exits(0);
    let of_topics = proxy.seen::<MetadataRequest>().into_iter().filter(|(_, asked)| asked.topics != Some(Vec::new()));
    assert_eq!(of_topics.count(), 1, "{:?}", proxy.seen_keys());
}

#[fencepost_harness::test]
async fn a_fetch_that_comes_back_empty_is_asked_again() {
    let cluster = lax(Flavor::V2).await;
    let (topic, _) = hang(cluster).await;
    let proxy = Proxy::start(cluster).await;
    proxy.on::<FetchRequest>().times(2).answer(|_, _| FetchResponse::default().throttle_time_ms(20));
    // A slow read from tiered storage.
    let slow =
        proxy.on::<FetchRequest>().times(2).rewrite_reply(|reply| reply.responses[0].partitions[0].records = None);
    let report = run_at(&proxy.bootstrap(), &["stuck", "--topic", &topic, "--json"], "").await.exits(3).json();
    assert_eq!(report["findings"][0]["verdict"], "hanging");
    assert_eq!(slow.hits(), 2);
}

#[fencepost_harness::test]
async fn watching_prints_a_report_for_each_change() {
    let cluster = lax(Flavor::V2).await;
    let (topic, _) = hang(cluster).await;
    let watch = ["stuck", "--topic", &topic, "--watch", "--settle", "50ms", "--interval", "100ms", "--json"];
    let mut child = command(&cluster.bootstrap(), &watch).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut next = async || {
        let line = patiently("a report", lines.next_line()).await.unwrap().unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["findings"].take()
    };
    let mut last = next().await;
    follow(cluster, &last[0], "abort", &[]).await.exits(0);
    // The repair fences the owner before it writes the marker. A scan that the fence interrupts has another verdict.
    while last != json!([]) {
        let report = next().await;
        assert_ne!(report[0]["verdict"], last[0]["verdict"]);
        assert!(report == json!([]) || report[0]["start_offset"] == last[0]["start_offset"], "{report}");
        last = report;
    }
}
