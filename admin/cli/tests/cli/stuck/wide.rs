//! One transaction over 5,000 partitions, on the embedded broker.

use std::process::Stdio;
use std::time::Duration;

use fencepost::{Admin, Client, Scan};
use fencepost_mock::Broker;
use serde_json::json;

use crate::program::{Scratch, finish, run_at};

const PARTITIONS: i32 = 5000;

#[tokio::test]
async fn its_findings_share_one_description_and_its_printed_commit_runs() {
    let topic = "a-topic-whose-name-is-as-long-as-many-are";
    let broker = Broker::builder().topic(topic, PARTITIONS).listen().unwrap();
    let lines: String =
        (0..PARTITIONS).map(|index| format!("{}\n", json!({ "partition": index, "value": "a" }))).collect();
    let produce = ["produce", topic, "--format", "json", "--transactional-id", "billing", "--prepare"];
    let prepared = run_at(&broker.bootstrap(), &produce, &lines).await.exits(0);
    assert!(prepared.stdout.len() > 128 << 10, "Linux takes no longer argument");

    // A description lists every partition, so a copy for each finding would be 25 million entries.
    let admin = Admin::new(&Client::connect(broker.bootstrap()).await.unwrap());
    let diagnosis = admin.diagnose(Scan::new().settle(Duration::ZERO)).await.unwrap();
    let owners: Vec<_> = diagnosis.blockers().iter().map(|blocker| blocker.owner().unwrap()).collect();
    assert_eq!(owners.len(), PARTITIONS as usize);
    assert!(owners.iter().all(|owner| std::ptr::eq(*owner, owners[0])));

    let printed = prepared.stderr.lines().last().unwrap();
    let script = Scratch::new(format!("fencepost() {{ \"$PROGRAM\" \"$@\"; }}\n{printed}\n"));
    let mut shell = tokio::process::Command::new("bash");
    shell.arg(script.path()).env("PROGRAM", env!("CARGO_BIN_EXE_fencepost"));
    shell.env("FENCEPOST_BOOTSTRAP_SERVER", broker.bootstrap());
    shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    assert!(finish(shell.spawn().unwrap()).await.exits(0).stdout.contains("it is committed"));
}
