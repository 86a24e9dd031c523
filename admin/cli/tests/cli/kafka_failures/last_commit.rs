//! A command whose only transaction commits while its partition has no leader, so that it ends with the marker lost.

use fencepost_harness::java::Isolation::ReadCommitted;
use fencepost_harness::{Cluster, Flavor, Proxy};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use serde_json::json;
use tokio::process::Child;

use super::job::{Failure, HeldCommit, assert_failed_with};
use super::repair;
use crate::program::{Scratch, command, finish, run};

/// Without `--timeout`, a commit may take as long as its transaction, and the wait for its marker takes 30 seconds.
const PATIENT_COMMIT: [&str; 2] = ["-Xtransaction.timeout.ms=600000", "-Xrequest.timeout.ms=300000"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Command {
    Produce,
    Load,
    Copy,
}

pub(super) struct LastCommit<'a> {
    cluster: &'a Cluster,
    kind: Command,
    /// The transactional id, and the group.
    name: String,
    output: String,
    next_run: Vec<String>,
    process: Option<Child>,
    commit: Option<HeldCommit>,
    _file: Scratch,
    _proxy: Proxy,
}

impl<'a> LastCommit<'a> {
    /// `produce`, `produce --resumable` and `copy`, each held before its commit. Only their output lies on `node`.
    pub(super) async fn of_each_command(cluster: &'a Cluster, node: i32) -> [Self; 3] {
        let start = |kind| Self::start(cluster, kind, node);
        tokio::join!(start(Command::Produce), start(Command::Load), start(Command::Copy)).into()
    }

    async fn start(cluster: &'a Cluster, kind: Command, node: i32) -> Self {
        let name = cluster.group_on(1).await;
        let output = cluster.topic_on(&[&[node]]).await;
        let file = Scratch::new("a\nb\n");
        let input;
        let arguments: &[&str] = match kind {
            Command::Produce => &["produce", &output, "--transactional-id", &name, file.path()],
            Command::Load => &["produce", &output, "--transactional-id", &name, file.path(), "--resumable"],
            Command::Copy => {
                input = cluster.topic_on(&[&[1]]).await;
                cluster.write(&input, ["a", "b"]).await;
                &["copy", &input, &output, "--transactional-id", &name, "--group", &name, "--until-end"]
            }
        };
        // Plain `produce` would write its file again, so its next run has no input.
        let next_run = arguments.iter().filter(|&&word| kind != Command::Produce || word != file.path());
        let next_run = next_run.map(|&word| word.to_owned()).collect();

        let proxy = Proxy::start(cluster).await;
        let commits = proxy.on::<EndTxnRequest>().when(|end| end.committed).once().hold_request();
        let process = command(&proxy.bootstrap(), arguments).arg("--json").args(PATIENT_COMMIT).spawn().unwrap();
        let commit = Some(commits.held().await);
        Self { cluster, kind, name, output, next_run, process: Some(process), commit, _file: file, _proxy: proxy }
    }

    pub(super) async fn release(&mut self) {
        assert!(self.commit.take().unwrap().release().await.error.is_ok());
    }

    pub(super) async fn assert_exits_3_with_the_held_partition(&mut self) {
        let ran = finish(self.process.take().unwrap()).await.exits(3).says("readers wait for its marker");
        let document = ran.json();
        let held = document["held"].as_array().into_iter().flatten();
        let held: Vec<_> = held.map(|held| json!([held["topic"], held["partition"]])).collect();
        assert_eq!(held, [json!([self.output, 0])], "{ran:#?}");
        if self.kind == Command::Produce {
            assert_eq!(document["repair"][0], "commit", "{ran:#?}");
        } else {
            // Which of the run's transactions lacks the marker is known only once the partition has a leader.
            assert!(ran.stderr.contains("this prints the repair: fencepost stuck"), "{ran:#?}");
        }
        match self.kind {
            Command::Produce => assert_eq!(document["outcome"], "committed", "{ran:#?}"),
            Command::Load => assert_eq!(document["lines"], 2, "{ran:#?}"),
            Command::Copy => {}
        }
    }

    /// Call this once the partition has a leader again.
    pub(super) async fn assert_the_records_can_be_freed(&self) {
        assert_eq!(self.cluster.read_values(&self.output, ReadCommitted).await, [""; 0]);
        let arguments: Vec<_> = self.next_run.iter().map(String::as_str).collect();
        // Under v1 an epoch spans many transactions, so the coordinator's last decision need not be that of the records.
        if self.cluster.flavor() == Flavor::V1 {
            assert_failed_with(&run(self.cluster, &arguments).await, &[Failure::LOST_MARKER]);
            repair(self.cluster, &self.name, "commit").await;
        }
        run(self.cluster, &arguments).await.exits(0);
        assert_eq!(self.cluster.committed_values(&self.output).await, ["a", "b"]);
    }
}
