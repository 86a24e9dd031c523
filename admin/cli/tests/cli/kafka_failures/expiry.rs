//! A program stays away until its transaction has timed out, and the brokers have forgotten its id and its producer.

use std::time::Duration;

use fencepost_harness::{Cluster, Flavor, Wire, eventually, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::describe_producers::{DescribeProducersRequest, TopicRequest};
use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;

use super::job::{Failure, Job, PROGRAMS, Program, Size};
use super::killed_writer::KilledWriter;
use super::{three_brokers, under_both_protocols};

const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);
/// A copy takes its id before it joins its group and gets input, and the id must outlast that on a busy machine.
const EXPIRATION_MS: u32 = 25_000;
const ID_EXPIRED: Failure = Failure { exit: 1, cause: "the transactional id has expired" };

under_both_protocols!(forgotten_programs_go_on_where_they_were);

async fn forgotten_programs_go_on_where_they_were(flavor: Flavor) {
    let cluster = three_brokers(flavor)
        .quick_timeouts()
        .set("transactional.id.expiration.ms", EXPIRATION_MS)
        .set("transaction.remove.expired.transaction.cleanup.interval.ms", 500)
        .set("producer.id.expiration.ms", EXPIRATION_MS)
        .set("producer.id.expiration.check.interval.ms", 500)
        .start()
        .await;
    tokio::join!(
        killed_job(&cluster, PROGRAMS[0]),
        killed_job(&cluster, PROGRAMS[1]),
        idle_copy(&cluster),
        committed_token(&cluster),
        timed_out_token(&cluster),
    );
}

async fn killed_job(cluster: &Cluster, program: Program) {
    let mut job = Job::new(cluster, program, unique("job"), &cluster.topic(2).await, Size::SMALL).await;
    job.start_with(&[&format!("-Xtransaction.timeout.ms={}", TRANSACTION_TIMEOUT.as_millis())]);
    job.next_commit().await.release().await;
    let commit = job.next_commit().await;
    job.kill().await;
    drop(commit);
    forgotten(cluster, &job.name, &job.output).await;
    job.start();
    job.assert_succeeds().await;
}

async fn idle_copy(cluster: &Cluster) {
    let mut job = Job::new(cluster, Program::Copy, unique("job"), &cluster.topic(2).await, Size::SMALL).await;
    job.start();
    job.next_commit().await.release().await;
    forgotten(cluster, &job.name, &job.output).await;
    job.assert_succeeds_by_the_next_run(&[ID_EXPIRED]).await;
}

async fn committed_token(cluster: &Cluster) {
    let writer = KilledWriter::new(cluster, unique("writer"), &cluster.topic(2).await).await;
    writer.run("commit", &[]).await.exits(0);
    forgotten(cluster, &writer.id, &writer.topic).await;
    for verb in ["commit", "salvage"] {
        assert_eq!(writer.run(verb, &["--yes"]).await.exits(0).json()["outcome"], "committed");
    }
    assert_eq!(writer.run("abort", &["--yes"]).await.exits(3).json()["outcome"], "committed");
    writer.assert_each_record_is_visible_once().await;
}

async fn timed_out_token(cluster: &Cluster) {
    let topic = cluster.topic(2).await;
    let writer = KilledWriter::with_timeout(cluster, unique("writer"), &topic, TRANSACTION_TIMEOUT).await;
    forgotten(cluster, &writer.id, &topic).await;
    assert_eq!(writer.run("commit", &[]).await.exits(3).json()["outcome"], "aborted");
    assert_eq!(writer.run("salvage", &["--yes"]).await.exits(0).json()["outcome"], "salvaged");
    producers_forgotten(cluster, &topic).await;
    assert_eq!(writer.run("salvage", &["--yes"]).await.exits(0).json()["outcome"], "already-salvaged");
    writer.assert_each_record_is_visible_once().await;
}

async fn forgotten(cluster: &Cluster, transactional_id: &str, topic: &str) {
    let describe = DescribeTransactionsRequest::default().transactional_ids(vec![transactional_id.to_owned()]);
    eventually(format!("{transactional_id} to expire"), || async {
        let mut coordinator = Wire::to_transaction_coordinator(&cluster.bootstrap(), transactional_id).await;
        coordinator.call(0, &describe).await.transaction_states[0].error == ErrorCode::TRANSACTIONAL_ID_NOT_FOUND
    })
    .await;
    producers_forgotten(cluster, topic).await;
}

async fn producers_forgotten(cluster: &Cluster, topic: &str) {
    let topics = vec![TopicRequest::default().name(topic).partition_indexes(vec![0])];
    let describe = DescribeProducersRequest::default().topics(topics);
    eventually(format!("the producers of {topic} to expire"), || async {
        let answer = Wire::to_leader(&cluster.bootstrap(), topic, 0).await.call(0, &describe).await;
        let partition = &answer.topics[0].partitions[0];
        partition.error.is_ok() && partition.active_producers.is_empty()
    })
    .await;
}
