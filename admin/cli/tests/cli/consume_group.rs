//! `fencepost consume --group`.

use fencepost_harness::{Cluster, Flavor, on_every_broker, patiently, unique};
use fencepost_mock::Broker;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::program::{command, feed, finish, run, signal};

on_every_broker! {
    async fn a_group_goes_on_after_the_last_record_that_was_printed(cluster) {
        let (topic, group) = (cluster.topic(1).await, unique("audit"));
        feed(cluster, &["produce", &topic, "--transactional-id", &group], "a\nb\nc\n").await.exits(0);
        let in_group = ["consume", &topic, "--group", &group];
        let consume = async |more: &[&str]| run(cluster, &[&in_group[..], more].concat()).await;
        assert_eq!(consume(&["--count", "2"]).await.exits(0).stdout, "a\nb\n");
        assert_eq!(consume(&["--until-end"]).await.exits(0).stdout, "c\n");
        assert_eq!(consume(&["--until-end"]).await.exits(0).stdout, "");
        consume(&["--offset", "0"]).await.exits(2);
    }
}

#[fencepost_harness::test]
async fn ctrl_c_commits_what_was_printed_and_a_closed_pipe_commits_no_more() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, group) = (cluster.topic(1).await, unique("audit"));
    let consume = ["consume", &topic, "--group", &group, "-X", "auto.commit.interval.ms=3600000"];
    for (value, offset, closes) in [("a", 1, false), ("b", 2, true)] {
        cluster.write(&topic, [value]).await;
        let mut child = command(&cluster.bootstrap(), &consume).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert_eq!(patiently("a line", lines.next_line()).await.unwrap().unwrap(), value);
        if closes {
            drop(lines);
            cluster.write(&topic, ["unprinted"]).await;
        } else {
            signal(&child, "INT").await;
        }
        finish(child).await.exits(0);
        assert_eq!(cluster.group_offsets(&group).await[&(topic.clone(), 0)], offset);
    }
}

#[fencepost_harness::test]
async fn a_member_without_partitions_ends_when_the_group_has() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, group) = (cluster.topic(1).await, unique("audit"));
    feed(cluster, &["produce", &topic, "--transactional-id", &group], "a\n").await.exits(0);
    let settings = ["-X", "group.protocol=consumer", "-X", "auto.commit.interval.ms=500"];
    let consume = [&["consume", &topic, "--group", &group][..], &settings].concat();
    let mut owner = command(&cluster.bootstrap(), &consume).spawn().unwrap();
    let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines();
    assert_eq!(patiently("a line", lines.next_line()).await.unwrap().unwrap(), "a");
    assert_eq!(run(cluster, &[&consume[..], &["--until-end"]].concat()).await.exits(0).stdout, "");
    assert_eq!(cluster.group_offsets(&group).await[&(topic.clone(), 0)], 2);
}

#[tokio::test]
async fn a_member_that_keeps_leaving_its_group_says_why() {
    let broker = Broker::builder().topic("orders", 1).topic("archive", 1).listen().unwrap();
    let hasty = ["--group", "audit", "-X", "max.poll.interval.ms=1"];
    for reader in [&["consume", "orders"][..], &["copy", "orders", "archive", "--transactional-id", "archiving"]] {
        let mut child = command(&broker.bootstrap(), &[reader, &hasty].concat()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let warning = patiently("a warning", lines.next_line()).await.unwrap().unwrap();
        assert!(warning.starts_with("warning: ") && warning.contains("raise max.poll.interval.ms"), "{warning}");
    }
}
