//! Transactions against Apache Kafka. What Java's `read_committed` consumer sees is the truth that they assert on.

/// As `on_every_broker!`, in one test that runs the flavors at once. It is for those that wait out a timeout.
macro_rules! on_all_brokers_at_once {
    ($(async fn $name:ident($cluster:ident) $body:block)+) => {$(
        #[fencepost_harness::test]
        async fn $name() {
            async fn run($cluster: &'static fencepost_harness::Cluster) $body
            let tasks = tokio::task::LocalSet::new();
            let runs = fencepost_harness::Flavor::ALL.map(|flavor| {
                (flavor, tasks.spawn_local(async move { run(fencepost_harness::Cluster::shared(flavor).await).await }))
            });
            for (flavor, run) in runs {
                assert!(tasks.run_until(run).await.is_ok(), "it failed on {flavor:?}");
            }
        }
    )+};
}

mod answers;
mod batches;
mod by_id;
mod crash;
mod deadlines;
mod deposed_coordinator;
mod doubt;
mod ended_elsewhere;
mod epochs;
mod failures;
mod handles;
mod last_epoch;
mod lost_markers;
mod lost_records;
mod metrics;
mod offsets;
mod other_cluster;
mod proofs;
mod protocols;
mod requests;
mod rights;
mod stage;
mod tokens;
mod witness;
mod zombies;
