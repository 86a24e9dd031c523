//! Staging incidents, and following what `stuck` prints.

use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use fencepost_harness::java::Isolation;
use fencepost_harness::{Cluster, Flavor, RawProducer, Wire, unique};
use fencepost_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use serde_json::Value;

use crate::program::{Ran, finish, run};

pub(super) const NO_VERIFICATION: (&str, bool) = ("transaction.partition.verification.enable", false);
/// Keeps a broker among the live ones on a busy machine, and after it is killed.
pub(super) const LONG_SESSION: (&str, i32) = ("broker.session.timeout.ms", 600_000);

/// A cluster that takes transactional writes of which the coordinator knows nothing, as 2.8 always does.
pub(super) async fn lax(flavor: Flavor) -> &'static Cluster {
    static LAX: [OnceLock<Cluster>; Flavor::ALL.len()] = [const { OnceLock::new() }; _];
    if flavor == Flavor::Kafka28 {
        return Cluster::shared(flavor).await;
    }
    let start = move || {
        let builder = Cluster::builder(flavor).authorizer().set(NO_VERIFICATION.0, NO_VERIFICATION.1);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(builder.set(LONG_SESSION.0, LONG_SESSION.1).start())
    };
    let (done, started) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || done.send(LAX[flavor as usize].get_or_init(start)).is_ok());
    started.await.expect("the cluster starts")
}

/// A producer whose transactions outlast any test.
pub(crate) async fn writer(cluster: &Cluster, id: &str) -> RawProducer {
    RawProducer::init_with_timeout(&cluster.bootstrap(), id, Duration::from_secs(900)).await
}

/// A topic that holds `before`, then `hung` at offset 1 from a transaction that never began, then `after`.
pub(super) async fn hang(cluster: &Cluster) -> (String, RawProducer) {
    let (topic, mut writer) = (cluster.topic(1).await, writer(cluster, &unique("billing")).await);
    cluster.write(&topic, ["before"]).await;
    writer.produce(&topic, 0, &["hung"]).await.unwrap();
    cluster.write(&topic, ["after"]).await;
    (topic, writer)
}

/// Commits a group's offset in partition 0, from outside the group.
pub(crate) async fn commit_offset(cluster: &Cluster, group: &str, topic: &str, offset: i64) {
    let partition = OffsetCommitRequestPartition::default().committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().name(topic).partitions(vec![partition]);
    let request = OffsetCommitRequest::default().group_id(group).topics(vec![topic]);
    let answer = Wire::to_group_coordinator(&cluster.bootstrap(), group).await.call(8, &request).await;
    assert!(answer.topics[0].partitions[0].error.is_ok(), "{answer:?}");
}

/// What Java's consumer of committed records sees now, without waiting for any marker.
pub(super) async fn visible(cluster: &Cluster, topic: &str) -> Vec<String> {
    cluster.read_values(topic, Isolation::ReadCommitted).await
}

pub(super) async fn stuck(cluster: &Cluster, topic: &str, flags: &[&str]) -> Ran {
    run(cluster, &[&["stuck", "--topic", topic, "--settle", "50ms"], flags].concat()).await
}

/// The topic's one finding, which has this verdict wherever the brokers can name an owner.
pub(super) async fn finding(cluster: &Cluster, topic: &str, verdict: &str) -> Value {
    let verdict = if cluster.flavor() == Flavor::Kafka28 { "no-owner" } else { verdict };
    let report = stuck(cluster, topic, &["--json"]).await.exits(if verdict == "open" { 0 } else { 3 }).json();
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert!(report["complete"] == true && finding["verdict"] == verdict, "{report:#}");
    let needs_no_choice = matches!(verdict, "hanging" | "unmarked-commit" | "unmarked-abort");
    assert_eq!(finding["repair"].is_array(), needs_no_choice, "{report:#}");
    finding.clone()
}

/// A finding's repair, which must be this verb, or else its choice of that name.
pub(super) fn offered<'a>(finding: &'a Value, name: &str) -> Vec<&'a str> {
    let chosen = finding["choices"].as_array().unwrap().iter().find(|choice| choice["name"] == name);
    let command = chosen.map_or(&finding["repair"], |choice| &choice["command"]);
    let words: Vec<_> = command.as_array().into_iter().flatten().map(|word| word.as_str().unwrap()).collect();
    assert!(chosen.is_some() || words.first() == Some(&name), "{finding:#}");
    words
}

pub(super) async fn follow(cluster: &Cluster, finding: &Value, name: &str, flags: &[&str]) -> Ran {
    run(cluster, &[&offered(finding, name), flags, &["--yes"]].concat()).await
}

/// Pastes the report's line with this verb into a shell.
pub(super) async fn paste(cluster: &Cluster, report: &str, verb: &str) -> Ran {
    let line = report.lines().find(|line| line.starts_with(&format!("    fencepost {verb} ")));
    let line = line.filter(|line| line.contains(&cluster.bootstrap())).unwrap_or_else(|| panic!("{report}"));
    let mut shell = tokio::process::Command::new("bash");
    shell.args(["-c", &format!("fencepost() {{ \"$0\" \"$@\"; }}\n{line} --yes"), env!("CARGO_BIN_EXE_fencepost")]);
    shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    finish(shell.spawn().unwrap()).await
}
