//! An unclean election cuts a command's records during their commit, on the embedded broker.

use std::time::Duration;

use fencepost_harness::eventually;
use fencepost_mock::{Broker, Fault};
use fencepost_protocol::{ApiKey, ErrorCode};

use crate::program::{Ran, Scratch, command, finish, run_at};

const LINES: &str = "a\nb\n";

/// The command must exit 3 and name the loss.
async fn cut_the_first_commit(arguments: &[&str]) -> Ran {
    let broker = Broker::builder().nodes(2).topic("in", 1).topic("out", 1).listen().unwrap();
    broker.move_leader("in", 0, 1).unwrap();
    broker.move_leader("out", 0, 1).unwrap();
    run_at(&broker.bootstrap(), &["produce", "in"], LINES).await.exits(0);
    let loading = broker.on(ApiKey::END_TXN).always().inject(Fault::Refuse(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
    let child = command(&broker.bootstrap(), arguments).arg("--json").spawn().unwrap();
    eventually("the commit", || async { loading.hits() > 0 }).await;
    broker.elect_unclean("out", 0, 2, 0).unwrap();
    // This is longer than a pipeline looks at its markers between two transactions.
    let _slow = broker.on(ApiKey::FETCH).node(2).always().inject(Fault::DelayReply(Duration::from_millis(1500)));
    loading.remove();
    let ran = finish(child).await.exits(3).says("unclean election");
    assert!(ran.json()["error"].is_string() && !ran.stderr.contains("goes on from there"), "{ran:#?}");
    assert_eq!(broker.committed_values("out").unwrap(), [""; 0]);
    ran
}

#[tokio::test]
async fn produce_says_that_its_transaction_is_torn() {
    let file = Scratch::new(LINES);
    let ran = cut_the_first_commit(&["produce", "out", file.path(), "--transactional-id", "import"]).await;
    assert_eq!(ran.json()["outcome"], "torn");
}

#[tokio::test]
async fn a_load_needs_a_person_whether_or_not_that_was_its_last_part() {
    let file = Scratch::new(LINES);
    for part in ["--commit-every=10", "--commit-every=1"] {
        let load = ["produce", "out", file.path(), "--transactional-id", "import", "--resumable", part];
        cut_the_first_commit(&load).await.says("another --transactional-id");
    }
}

#[tokio::test]
async fn a_copy_needs_a_person() {
    let copy = ["copy", "in", "out", "--group", "copying", "--transactional-id", "copying-0", "--until-end"];
    cut_the_first_commit(&copy).await.says("another --group");
}
