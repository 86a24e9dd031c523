//! A new cluster takes the old one's addresses, topic names, transactional ids, producer ids and epochs.

use fencepost_harness::java::Isolation::{ReadCommitted, ReadUncommitted};
use fencepost_harness::{Cluster, Flavor, RawProducer, Wire, unique};
use fencepost_protocol::ApiKey;
use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;

use super::job::{Job, PATIENT, PROGRAMS, Size};
use super::killed_writer::KilledWriter;
use super::{three_brokers, under_both_protocols};

/// Several connections to each of the three brokers.
const ATTEMPTS: usize = 20;

under_both_protocols!(programs_change_nothing_in_the_new_cluster);

async fn programs_change_nothing_in_the_new_cluster(flavor: Flavor) {
    let cluster = three_brokers(flavor).start().await;
    let output = cluster.topic(2).await;
    let writer = KilledWriter::new(&cluster, unique("writer"), &output).await;
    let mut jobs = Vec::new();
    let mut commits = Vec::new();
    for program in PROGRAMS {
        let mut job = Job::new(&cluster, program, unique("job"), &output, Size::SMALL).await;
        job.start_with(PATIENT);
        commits.push(job.next_commit().await);
        // The program meets the new cluster only once that is ready for it.
        job.proxy.refuse_connections();
        jobs.push(job);
    }

    cluster.replace().await;
    cluster.topic_with(2).name(&output).create().await;
    let mut strangers = Vec::new();
    for id in [&writer.id].into_iter().chain(jobs.iter().map(|job| &job.name)) {
        let mut stranger = RawProducer::init(&cluster.bootstrap(), id).await;
        stranger.add_partition(&output, 0).await.unwrap();
        stranger.produce(&output, 0, &["half written"]).await.unwrap();
        strangers.push(stranger);
    }

    drop(commits);
    for job in &mut jobs {
        job.proxy.forget_seen();
        job.proxy.accept_connections();
        // It may go on looking for its own cluster until its deadline, which is minutes away.
        if let Some(ran) = job.kill_after_connections(ATTEMPTS).await {
            assert!(ran.code != Some(0) && ran.stderr.contains("cluster"), "{ran:#?}");
        }
        let asked = job.proxy.seen_keys();
        assert!(asked.contains(&ApiKey::METADATA), "{asked:?}");
        assert!(asked.iter().all(|key| [ApiKey::API_VERSIONS, ApiKey::METADATA].contains(key)), "{asked:?}");
    }
    for verb in ["commit", "abort", "salvage"] {
        writer.run(verb, &["--yes"]).await.exits(2).says("cluster");
    }

    for stranger in &strangers {
        assert_still_open(&cluster, stranger).await;
    }
    assert_eq!(cluster.read_values(&output, ReadUncommitted).await, ["half written"; 3]);
    assert_eq!(cluster.read_values(&output, ReadCommitted).await, [""; 0]);
}

async fn assert_still_open(cluster: &Cluster, producer: &RawProducer) {
    let id = &producer.transactional_id;
    let describe = DescribeTransactionsRequest::default().transactional_ids(vec![id.clone()]);
    let answer = Wire::to_transaction_coordinator(&cluster.bootstrap(), id).await.call(0, &describe).await;
    let state = &answer.transaction_states[0];
    assert!(state.transaction_state == "Ongoing" && state.producer_epoch == producer.epoch, "{state:?}");
}
