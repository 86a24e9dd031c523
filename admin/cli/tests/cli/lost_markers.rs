//! Commands that commit while their partition has no leader, on the embedded broker, which then skips its marker.

use fencepost_harness::eventually;
use fencepost_mock::{Broker, Fault};
use fencepost_protocol::{ApiKey, ErrorCode};
use serde_json::Value;

use crate::program::{Scratch, command, finish, run_at};

const LINES: &str = "a\nb\n";

fn broker() -> Broker {
    Broker::builder().topic("in", 1).topic("out", 1).listen().unwrap()
}

/// Runs `first` into a lost marker, and `again` once the partition is back. Returns the JSON of the first.
async fn lose_the_marker(broker: &Broker, first: &[&str], again: &[&str]) -> Value {
    let bootstrap = broker.bootstrap();
    run_at(&bootstrap, &["produce", "in"], LINES).await.exits(0);
    let loading = broker.on(ApiKey::END_TXN).always().inject(Fault::Refuse(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
    let child = command(&bootstrap, first).args(["--json", "--timeout", "8s"]).spawn().unwrap();
    eventually("the commit", || async { loading.hits() > 0 }).await;
    broker.remove_leader("out", 0).unwrap();
    loading.remove();
    let document = finish(child).await.exits(3).json();
    assert_eq!(document["held"][0]["topic"], "out", "{document:#}");

    broker.move_leader("out", 0, 1).unwrap();
    assert_eq!(broker.committed_values("out").unwrap(), [""; 0]);
    run_at(&bootstrap, again, "").await.exits(0);
    assert_eq!(broker.committed_values("out").unwrap(), ["a", "b"]);
    document
}

#[tokio::test]
async fn produce_exits_3_with_the_true_outcome_and_the_ids_next_run_frees_the_records() {
    let file = Scratch::new(LINES);
    let produce = ["produce", "out", "--transactional-id", "import", file.path()];
    let document = lose_the_marker(&broker(), &produce, &produce[..4]).await;
    assert_eq!(document["outcome"], "committed");
    assert_eq!(document["records"], 2);
    assert_eq!(document["repair"][0], "commit");
}

#[tokio::test]
async fn a_load_exits_3_and_its_next_run_frees_the_records_with_nothing_to_write() {
    let file = Scratch::new(LINES);
    let load = ["produce", "out", file.path(), "--transactional-id", "import", "--resumable"];
    assert_eq!(lose_the_marker(&broker(), &load, &load).await["lines"], 2);
}

#[tokio::test]
async fn a_copy_exits_3_and_its_next_run_frees_the_records_with_nothing_to_write() {
    let copy = ["copy", "in", "out", "--group", "copying", "--transactional-id", "copying-0", "--until-end"];
    lose_the_marker(&broker(), &copy, &copy).await;
}

#[tokio::test]
async fn a_salvage_exits_3_with_the_true_outcome_and_its_next_run_frees_the_records() {
    let broker = broker();
    let prepare = ["produce", "out", "--transactional-id", "billing", "--prepare"];
    let token = run_at(&broker.bootstrap(), &prepare, LINES).await.exits(0).stdout;
    let salvage = ["salvage", token.trim(), "--yes"];
    let document = lose_the_marker(&broker, &salvage, &salvage).await;
    assert_eq!(document["outcome"], "committed");
    assert_eq!(document["repair"][0], "commit");
}
