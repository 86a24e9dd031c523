//! Transactions end while one of their partitions has no leader, so Kafka never writes that partition's marker.
//!
//! The id's next transaction then ends the other way. Unless the client steps in, that decides the earlier records too.

use fencepost_harness::{Cluster, Flavor, Wire, eventually};
use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;

use super::job::{Failure, HeldCommit, Job, PATIENT, PROGRAMS, Size, assert_failed_with};
use super::killed_writer::KilledWriter;
use super::last_commit::LastCommit;
use super::{repair, three_brokers, under_both_protocols};
use crate::program::{feed, run};

/// The node that fails, and the partition of `__consumer_offsets` that it alone holds.
const VICTIM: i32 = 2;
const VICTIMS_OFFSETS: i32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outage {
    Kill,
    /// The leader keeps its connections and goes on acknowledging writes, so a client notices nothing.
    CutOff,
}

/// Which partition of a job's transaction lies on the victim.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leaderless {
    Output,
    Offsets,
}

under_both_protocols!(each_transaction_ends_as_it_was_decided);

async fn each_transaction_ends_as_it_was_decided(flavor: Flavor) {
    let cluster = three_brokers(flavor).start().await;
    for partition in 0..3 {
        cluster.move_replicas("__transaction_state", partition, &[1, 3]).await;
        let nodes: &[i32] = if partition == VICTIMS_OFFSETS { &[VICTIM] } else { &[1, 3] };
        cluster.move_replicas("__consumer_offsets", partition, nodes).await;
    }
    go_through(&cluster, Outage::Kill).await;
    go_through(&cluster, Outage::CutOff).await;
    run(&cluster, &["find-hanging"]).await.exits(0);
}

async fn go_through(cluster: &Cluster, outage: Outage) {
    let committing = jobs_about_to_commit(cluster).await;
    let aborting = jobs_about_to_commit(cluster).await;
    let committed_writer = killed_writer(cluster).await;
    let aborted_writer = killed_writer(cluster).await;
    let mut last_commits = LastCommit::of_each_command(cluster, VICTIM).await;

    match outage {
        Outage::Kill => cluster.kill(VICTIM).await,
        Outage::CutOff => cluster.cut_off(VICTIM).await,
    }
    cluster.leaderless("__consumer_offsets", VICTIMS_OFFSETS).await;

    for last in &mut last_commits {
        last.release().await;
    }
    let mut committed_jobs = Vec::new();
    for (job, commit, _) in committing {
        assert!(commit.release().await.error.is_ok());
        committed_jobs.push(job);
    }
    let mut aborted_jobs = Vec::new();
    for (mut job, commit, leaderless) in aborting {
        abort_by_a_crash(cluster, &mut job, commit, leaderless).await;
        aborted_jobs.push(job);
    }
    tokio::join!(
        end_while_leaderless(&committed_writer, "commit", "committed"),
        end_while_leaderless(&aborted_writer, "abort", "aborted"),
    );
    for last in &mut last_commits {
        last.assert_exits_3_with_the_held_partition().await;
    }

    match outage {
        Outage::Kill => cluster.start(VICTIM).await,
        Outage::CutOff => cluster.heal(VICTIM).await,
    }

    for last in &last_commits {
        last.assert_the_records_can_be_freed().await;
    }
    follow_with_the_opposite(cluster, &committed_writer, "commit", "abort").await;
    committed_writer.assert_each_record_is_visible_once().await;
    follow_with_the_opposite(cluster, &aborted_writer, "abort", "commit").await;
    assert_eq!(aborted_writer.visible().await, [0; 0]);

    for job in &mut committed_jobs {
        // The next run aborts the transaction that this one is killed in.
        let next_commit = job.next_commit_unless_it_fails().await;
        if next_commit.is_some() {
            job.kill().await;
            job.start();
        }
    }
    for job in &mut committed_jobs {
        job.assert_succeeds_after_at_most_a_repair("commit", &[Failure::LOST_MARKER]).await;
    }
    for job in &mut aborted_jobs {
        job.assert_succeeds_after_at_most_a_repair("abort", &[Failure::LOST_MARKER]).await;
    }
}

/// Each program twice, held before its second commit.
async fn jobs_about_to_commit(cluster: &Cluster) -> Vec<(Job<'_>, HeldCommit, Leaderless)> {
    let mut jobs = Vec::new();
    for program in PROGRAMS {
        for leaderless in [Leaderless::Output, Leaderless::Offsets] {
            let output_node = if leaderless == Leaderless::Output { VICTIM } else { 3 };
            let group_node = if leaderless == Leaderless::Offsets { VICTIM } else { 1 };
            let output = cluster.topic_on(&[&[output_node], &[1]]).await;
            let mut job = Job::new(cluster, program, cluster.group_on(group_node).await, &output, Size::SMALL).await;
            job.start_with(PATIENT);
            job.next_commit().await.release().await;
            let commit = job.next_commit().await;
            jobs.push((job, commit, leaderless));
        }
    }
    jobs
}

async fn killed_writer(cluster: &Cluster) -> KilledWriter<'_> {
    let topic = cluster.topic_on(&[&[VICTIM], &[1]]).await;
    KilledWriter::new(cluster, cluster.transactional_id_on(1).await, &topic).await
}

/// Kills a job in its transaction, starts it again, and waits until the coordinator has aborted that transaction.
async fn abort_by_a_crash(cluster: &Cluster, job: &mut Job<'_>, commit: HeldCommit, leaderless: Leaderless) {
    job.kill().await;
    let coordinator = || Wire::connect(cluster.address(1));
    let end = commit.request.clone().committed(false);
    // A new run may wait for its group before it takes the id, so here the old one's last act is an abort.
    if leaderless == Leaderless::Offsets {
        assert!(coordinator().await.call(commit.version, &end).await.error.is_ok());
    }
    job.start();
    let describe = DescribeTransactionsRequest::default().transactional_ids(vec![job.name.clone()]);
    eventually(format!("the abort of {}", job.name), || async {
        let state = coordinator().await.call(0, &describe).await.transaction_states.remove(0);
        let is_over = state.transaction_state == "CompleteAbort" || state.producer_epoch > end.producer_epoch;
        is_over && state.transaction_state != "PrepareAbort"
    })
    .await;
}

/// The transaction still holds readers back afterwards, so the command may not exit 0.
async fn end_while_leaderless(writer: &KilledWriter<'_>, verb: &str, outcome: &str) {
    let ran = writer.run(verb, &["--yes", "--timeout=10s"]).await;
    let told = ran.json()["outcome"].clone();
    assert!((ran.code == Some(3) && told == outcome) || (ran.code == Some(4) && told == "unknown"), "{ran:#?}");
}

/// The id's next transaction writes to the partition that has no marker, and ends the other way.
async fn follow_with_the_opposite(cluster: &Cluster, writer: &KilledWriter<'_>, decision: &str, opposite: &str) {
    let prepare = ["produce", &writer.topic, "--partition=0", "--transactional-id", &writer.id, "--prepare"];
    let mut next = feed(cluster, &prepare, "next\n").await;
    if next.code != Some(0) {
        assert_failed_with(&next, &[Failure::LOST_MARKER]);
        repair(cluster, &writer.id, decision).await;
        next = feed(cluster, &prepare, "next\n").await.exits(0);
    }
    run(cluster, &[opposite, next.stdout.trim(), "--yes"]).await.exits(0);
    writer.run(decision, &["--yes"]).await.exits(0);
}
