//! `demo` and `sandbox`, on the embedded broker.

use fencepost_harness::java::{self, Isolation, JavaProducer};
use fencepost_harness::patiently;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::program::{command, finish, run_at};

#[tokio::test]
async fn the_demo_needs_no_broker() {
    let mut demo = command("", &["demo", "--json"]);
    let demo = finish(demo.env_remove("FENCEPOST_BOOTSTRAP_SERVER").spawn().unwrap()).await.exits(0).json();
    assert_eq!((&demo["outcome"], &demo["visible"]["killed"]), (&json!("committed"), &json!([])));
    assert_eq!(demo["visible"]["repeated"].as_array().unwrap().len(), 3);
}

#[fencepost_harness::test]
async fn the_java_client_runs_a_transaction_against_the_sandbox() {
    let mut sandbox = command("", &["sandbox", "--port", "0"]).spawn().unwrap();
    let mut lines = BufReader::new(sandbox.stdout.take().unwrap()).lines();
    let address = patiently("the sandbox's address", lines.next_line()).await.unwrap().unwrap();
    run_at(&address, &["topic", "create", "orders"], "").await.exits(0);

    let producer = JavaProducer::init(&address, "billing").await;
    producer.begin().await;
    producer.send("orders", ["paid"]).await;
    producer.commit().await;
    assert_eq!(java::read(&address, "orders", Isolation::ReadCommitted).await.len(), 1);
    assert_eq!(run_at(&address, &["consume", "orders", "--until-end"], "").await.exits(0).stdout, "paid\n");

    let port = address.rsplit(':').next().unwrap();
    run_at(&address, &["sandbox", "--port", port], "").await.exits(1).says("--port");
}
