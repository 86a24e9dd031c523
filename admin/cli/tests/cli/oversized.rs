//! Input that is far too large for what it is given as.

use std::fs::File;

use fencepost_harness::{Cluster, Flavor, unique};

use crate::program::{Scratch, prepare, run};

#[fencepost_harness::test]
async fn a_first_line_that_is_too_long_is_refused_before_the_id_is_taken() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    let id = unique("import");
    let token = prepare(cluster, &topic, &id, "kept\n").await;
    let file = Scratch::new("x");
    // The rest is a hole, which takes no room on the disk.
    File::options().write(true).open(file.path()).unwrap().set_len(100 << 20).unwrap();
    run(cluster, &["produce", &topic, file.path(), "--transactional-id", &id]).await.exits(2).says("too large");
    run(cluster, &["commit", &token]).await.exits(0);
}

#[fencepost_harness::test]
async fn a_document_gives_its_token_whatever_else_it_has_unless_it_is_huge() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let token = prepare(cluster, &cluster.topic(1).await, &unique("import"), "a\n").await;
    let status_from = async |objects: usize| {
        let file = Scratch::new(format!(r#"{{"rows": [{}0], "token": "{token}"}}"#, r#"{"a":1},"#.repeat(objects)));
        run(cluster, &["status", &format!("@{}", file.path())]).await
    };
    status_from(1000).await.exits(0);
    status_from(3 << 20).await.exits(2).says("not a fencepost token");
    run(cluster, &["commit", &token]).await.exits(0);
}
