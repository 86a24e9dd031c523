//! Kill-and-resume, `produce --resumable` and `copy`, while Kafka itself fails.
//!
//! In each case Kafka's Java consumer must see every record once, or the program must have failed with the truth.

mod deposed_broker;
mod expiry;
mod job;
mod killed_writer;
mod last_commit;
mod lone_broker;
mod lost_markers;
mod quotas;
mod replaced_cluster;
mod unclean_election;

use fencepost_harness::{Cluster, ClusterBuilder, Flavor};
use serde_json::Value;

use crate::program::run;

/// Makes the long tests `v2` and `v1` out of a function that takes the flavor.
macro_rules! under_both_protocols {
    ($case:ident) => {
        #[fencepost_harness::test(long)]
        async fn v2() {
            $case(fencepost_harness::Flavor::V2).await;
        }

        #[fencepost_harness::test(long)]
        async fn v1() {
            $case(fencepost_harness::Flavor::V1).await;
        }
    };
}
use under_both_protocols;

/// Node 1 is the controller, so either of the others, or both, can be lost.
fn three_brokers(flavor: Flavor) -> ClusterBuilder {
    Cluster::builder(flavor).nodes(3).controllers(1)
}

/// Does what an operator does about a transactional id that holds readers back: runs the repair that `stuck` prints.
///
/// `decision` is how the transaction really ended, `commit` or `abort`. Where `stuck` leaves the choice to a person,
/// that is the choice, and where it does not, its repair must agree.
async fn repair(cluster: &Cluster, transactional_id: &str, decision: &str) {
    let report = run(cluster, &["stuck", "--json"]).await.json();
    let findings = report["findings"].as_array().unwrap().iter();
    for finding in findings.filter(|found| found["transactional_id"] == transactional_id && found["verdict"] != "open")
    {
        let chosen = finding["choices"].as_array().unwrap().iter().find(|choice| choice["name"] == decision);
        let command = chosen.map_or(&finding["repair"], |choice| &choice["command"]);
        let words: Vec<_> = command.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        assert_eq!(words.first(), Some(&decision), "{finding:#}");
        run(cluster, &[&words[..], &["--yes"]].concat()).await.exits(0);
    }
}

/// The number in each record that Java's consumer sees of one writer, in ascending order.
///
/// A value is the writer's name, the number and perhaps some padding, with spaces between. It panics if a partition has
/// the numbers out of order or has one twice.
async fn visible_numbers(cluster: &Cluster, topic: &str, writer: &str) -> Vec<usize> {
    let mut found = Vec::<(i32, usize)>::new();
    for record in cluster.committed(topic).await {
        let text = record.text();
        let words: Vec<_> = text.split(' ').collect();
        if words[0] == writer {
            let next = (record.partition, words[1].parse().unwrap());
            assert!(found.last() < Some(&next), "{writer} has {next:?} after {:?} (partition, number)", found.last());
            found.push(next);
        }
    }
    let mut numbers: Vec<_> = found.into_iter().map(|(_, number)| number).collect();
    numbers.sort_unstable();
    numbers
}
