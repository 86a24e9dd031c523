//! A broker that answers GROUP_ID_NOT_FOUND for a group without offsets, as franz-go's kfake does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fencepost_harness::{Cluster, Flavor, Proxy, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::offset_fetch::OffsetFetchRequest;
use serde_json::Value;

use crate::program::{Scratch, prepare, run, run_at};

/// Runs a command that must be told of a group that is not found, and must succeed.
async fn run_with_a_new_group(cluster: &Cluster, arguments: &[&str]) -> Value {
    let proxy = Proxy::start(cluster).await;
    let was_told = Arc::new(AtomicBool::new(false));
    proxy.on::<OffsetFetchRequest>().rewrite_reply({
        let was_told = Arc::clone(&was_told);
        move |reply| {
            for group in reply.groups.iter_mut().filter(|group| group.error.is_ok()) {
                let mut partitions = group.topics.iter().flat_map(|topic| &topic.partitions);
                if partitions.all(|partition| partition.error.is_ok() && partition.committed_offset < 0) {
                    group.topics.clear();
                    group.error = ErrorCode::GROUP_ID_NOT_FOUND;
                    was_told.store(true, Ordering::SeqCst);
                }
            }
        }
    });
    let ran = run_at(&proxy.bootstrap(), arguments, "").await.exits(0);
    assert!(was_told.load(Ordering::SeqCst), "no reply to {arguments:?} was empty");
    ran.json()
}

#[fencepost_harness::test]
async fn a_salvage_a_load_and_a_copy_take_a_group_that_is_not_found_for_one_without_offsets() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let token = prepare(cluster, &topic, &unique("billing"), "a\n").await;
    run(cluster, &["abort", &token, "--yes"]).await.exits(0);
    let salvage = ["salvage", &token, "--yes", "--json"];
    assert_eq!(run_with_a_new_group(cluster, &salvage).await["outcome"], "salvaged");

    let file = Scratch::new("b\n");
    let load = ["produce", &topic, file.path(), "--transactional-id", &unique("import"), "--resumable", "--json"];
    assert_eq!(run_with_a_new_group(cluster, &load).await["records"], 1);

    let copies = cluster.topic(1).await;
    let name = unique("copying");
    let copy = ["copy", &topic, &copies, "--group", &name, "--transactional-id", &name, "--until-end", "--json"];
    assert_eq!(run_with_a_new_group(cluster, &copy).await["records"], 2);

    // Each has stored its progress, so a second run adds nothing.
    for again in [&salvage[..], &load, &copy] {
        run(cluster, again).await.exits(0);
    }
    assert_eq!(cluster.committed_values(&topic).await, ["a", "b"]);
    assert_eq!(cluster.committed_values(&copies).await, ["a", "b"]);
}
