//! A standard output that takes nothing.

#![cfg(target_os = "linux")]

use std::fs::File;

use fencepost_harness::{Cluster, Flavor, unique};

use crate::program::{Ran, Scratch, command, finish, prepare};

async fn to_full_disk(cluster: &Cluster, arguments: &[&str]) -> Ran {
    let full = File::options().write(true).open("/dev/full").unwrap();
    finish(command(&cluster.bootstrap(), arguments).stdout(full).spawn().unwrap()).await
}

#[fencepost_harness::test]
async fn a_change_that_cannot_be_reported_exits_0_with_its_result_on_standard_error() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let archive = unique("archive");
    let id = unique("import");
    let file = Scratch::new("a\n");
    let changes = async |arguments: &[&str], result: &str| {
        to_full_disk(cluster, arguments).await.exits(0).says("cannot write to standard output").says(result);
    };

    let produce = ["produce", &topic, file.path(), "--transactional-id", &id, "--resumable"];
    changes(&produce[..3], "wrote 1 record").await;
    changes(&produce[..5], "committed 1 record").await;
    changes(&[&produce[..], &["--json"]].concat(), r#""lines":1"#).await;
    changes(&["commit", &prepare(cluster, &topic, &id, "b\n").await], "committed").await;
    changes(&["abort", &prepare(cluster, &topic, &id, "c\n").await, "--yes"], "aborted").await;
    changes(&["fence", &id, "--yes"], &id).await;
    changes(&["topic", "create", &archive], "created topic").await;
    let copy = ["copy", &topic, &archive, "--group", &unique("copy"), "--transactional-id", &id, "--until-end"];
    changes(&copy, "copied 4 records").await;
    assert_eq!(cluster.committed_values(&archive).await, ["a", "a", "a", "b"]);
    changes(&["topic", "delete", &archive, "--yes"], "deleted topic").await;
}

#[fencepost_harness::test]
async fn output_that_is_the_point_of_a_command_fails_it() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let file = Scratch::new("a\n");
    let prepare = ["produce", &topic, file.path(), "--transactional-id", &unique("import"), "--prepare"];
    to_full_disk(cluster, &prepare).await.exits(1).says("it is aborted");
    to_full_disk(cluster, &["topic", "delete", &topic, "--dry-run"]).await.exits(1);
    to_full_disk(cluster, &["topic", "list"]).await.exits(1);
    assert!(cluster.committed(&topic).await.is_empty());
}
