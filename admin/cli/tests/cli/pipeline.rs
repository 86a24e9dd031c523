//! The library's `Pipeline`, and a member's offsets in a transaction.

use std::cell::Cell;
use std::time::Duration;

use fencepost::{
    Assignor, Batch, Client, Consumer, Error, ErrorClass, Event, GroupProtocol, Offsets, Pipeline, PipelineSummary,
    Record, TransactionWriter, TransactionalProducer,
};
use fencepost_harness::java::{Isolation, JavaProducer, NewRecord};
use fencepost_harness::{Cluster, Flavor, Proxy, eventually, on_every_broker, patiently, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::join_group::JoinGroupRequest;
use fencepost_protocol::messages::sync_group::SyncGroupRequest;
use fencepost_protocol::messages::txn_offset_commit::TxnOffsetCommitRequest;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

const HOUR: Duration = Duration::from_secs(3600);

struct Job {
    cluster: &'static Cluster,
    from: String,
    to: String,
    group: String,
    written: Vec<String>,
}

impl Job {
    /// Each partition of the input has this many batches of ten records.
    async fn new(cluster: &'static Cluster, partitions: i32, batches: i32) -> Self {
        let (from, to) = tokio::join!(cluster.topic(partitions), cluster.topic(partitions));
        let mut written = Vec::new();
        for batch in 0..batches {
            let records: Vec<_> =
                (0..partitions * 10).map(|n| (n / 10, format!("{}-{batch}-{}", n / 10, n % 10))).collect();
            cluster.write(&from, records.iter().map(|(index, value)| NewRecord::new(value).partition(*index))).await;
            written.extend(records.into_iter().map(|(_, value)| value));
        }
        written.sort();
        Self { cluster, from, to, group: unique("group"), written }
    }

    async fn pipeline(&self, bootstrap: &str) -> Pipeline {
        let pipeline = Pipeline::new(&Client::connect(bootstrap).await.unwrap(), &self.group, unique("pipeline"));
        pipeline.consumer(|consumer| consumer.heartbeat_interval(Duration::from_millis(100))).until_end(true)
    }

    /// This compiles only because the future of `run` is `Send`.
    fn spawn(&self, pipeline: Pipeline) -> JoinHandle<Result<PipelineSummary, Error>> {
        let to = self.to.clone();
        tokio::spawn(pipeline.run([self.from.clone()], move |batch, output| forward(batch, output, to.clone())))
    }

    async fn assert_each_once(&self) {
        let mut records = self.cluster.committed(&self.to).await;
        records.sort_by_key(|record| (record.partition, record.offset));
        assert_eq!(records.iter().map(|record| record.text()).collect::<Vec<_>>(), self.written);
    }
}

async fn forward(batch: Batch, output: TransactionWriter, to: String) -> Result<(), Error> {
    for record in batch.records() {
        output.enqueue(&to, Record::from_parts(None, record.value()).partition(batch.partition())).await?;
    }
    Ok(())
}

/// A pipeline also commits where its partitions start, if their records are slow to come.
fn has_input(request: &TxnOffsetCommitRequest) -> bool {
    request.topics[0].partitions.iter().any(|entry| entry.committed_offset > 0)
}

async fn summary(running: JoinHandle<Result<PipelineSummary, Error>>) -> PipelineSummary {
    patiently("the pipeline to end", running).await.unwrap().unwrap()
}

async fn assert_stale_offsets_are_refused(cluster: &'static Cluster, protocol: GroupProtocol) {
    let job = Job::new(cluster, 1, 1).await;
    let client = Client::connect(&cluster.bootstrap()).await.unwrap();
    let builder = Consumer::builder(&client).group(&job.group).group_protocol(protocol).auto_commit(false);
    let mut consumer = builder.clone().subscribe([&job.from]).await.unwrap();
    let batch = patiently("a batch", consumer.recv()).await.unwrap().unwrap();
    let (member, mut offsets) = (consumer.member().unwrap(), Offsets::new());
    offsets.mark(&batch);
    consumer.close().await.unwrap();
    let mut successor = builder.subscribe([&job.from]).await.unwrap();
    assert!(matches!(patiently("partitions", successor.next_event()).await, Ok(Some(Event::Assigned(_)))));

    let producer = TransactionalProducer::builder(&client, unique("by-hand")).init().await.unwrap();
    for (member, class) in [(member, Some(ErrorClass::Abortable)), (successor.member().unwrap(), None)] {
        assert!(client.committed_offsets(&job.group).await.unwrap().is_empty());
        let txn = producer.begin().await.unwrap();
        forward(batch.clone(), txn.writer(), job.to.clone()).await.unwrap();
        txn.send_member_offsets(&member, &offsets);
        assert_eq!(txn.commit().await.err().map(|error| error.class()), class);
    }
    job.assert_each_once().await;
    assert_eq!(client.committed_offsets(&job.group).await.unwrap(), offsets);
}

on_every_broker! {
    async fn a_member_that_joins_during_a_transaction_aborts_it_and_each_input_counts_once(cluster) {
        let (job, proxy) = (Job::new(cluster, 2, 3).await, Proxy::start(cluster).await);
        let sticky = |pipeline: Pipeline| pipeline.consumer(|member| member.assignors([Assignor::CooperativeSticky]));
        let offsets = proxy.on::<TxnOffsetCommitRequest>().when(has_input).once().hold_request();
        // Both partitions are in the transaction, so whichever is kept must go back. Two batches are prefetched.
        let first = job.spawn(sticky(job.pipeline(&proxy.bootstrap()).await).commit_interval(HOUR).commit_records(40));
        let held = offsets.held().await;
        assert_eq!(held.request.topics[0].partitions.iter().map(|entry| entry.committed_offset).sum::<i64>(), 40);
        let second = job.spawn(sticky(job.pipeline(&cluster.bootstrap()).await));
        let moved_on = || proxy.seen::<SyncGroupRequest>().len() > 1;
        eventually("the next generation", || async { moved_on() }).await;
        assert_eq!(held.release().await.topics[0].partitions[0].error, ErrorCode::ILLEGAL_GENERATION);

        let (first, second) = (summary(first).await, summary(second).await);
        assert!(first.aborts >= 1 && first.records >= 30, "{first:?}");
        assert_eq!(first.records + second.records, 60);
        job.assert_each_once().await;
        let written = cluster.read(&job.to, Isolation::ReadUncommitted).await.len();
        assert!(written >= 60 + 40, "{written} records, {first:?}, {second:?}");
    }

    async fn offsets_of_a_former_member_are_refused_as_abortable(cluster) {
        assert_stale_offsets_are_refused(cluster, GroupProtocol::Classic).await;
        if cluster.flavor().transaction_version().is_some() {
            assert_stale_offsets_are_refused(cluster, GroupProtocol::Consumer).await;
        }
    }

    async fn a_transaction_that_times_out_is_repeated_under_v2_and_fences_under_v1(cluster) {
        // The timeout shows at the commit, or at the next write.
        for writes_again in [false, true] {
            let (job, slow) = (Job::new(cluster, 1, 1).await, Cell::new(true));
            let client = Client::connect(&cluster.bootstrap()).await.unwrap();
            let pipeline = job.pipeline(&cluster.bootstrap()).await;
            let pipeline = pipeline.producer(|producer| producer.transaction_timeout(Duration::from_secs(1)));
            let running = pipeline.run([&job.from], async |batch, output| {
                forward(batch.clone(), output.clone(), job.to.clone()).await?;
                if slow.replace(false) {
                    output.flush().await?;
                    let aborted = || async { client.watermarks(&job.to, 0).await.unwrap().last_stable() > 0 };
                    eventually("the broker to abort", aborted).await;
                    if writes_again {
                        forward(batch, output.clone(), job.to.clone()).await?;
                        output.flush().await?;
                    }
                }
                Ok::<_, Error>(())
            });
            let result = patiently("the pipeline to end", running).await;
            if cluster.flavor() == Flavor::V2 {
                assert!(result.unwrap().aborts >= 1);
            } else {
                assert_eq!(result.unwrap_err().class(), ErrorClass::Fenced);
                summary(job.spawn(job.pipeline(&cluster.bootstrap()).await)).await;
            }
            job.assert_each_once().await;
        }
    }

    async fn an_error_from_the_function_aborts_and_is_returned(cluster) {
        let job = Job::new(cluster, 1, 3).await;
        let pipeline = job.pipeline(&cluster.bootstrap()).await.commit_records(10);
        let failing = pipeline.run([&job.from], async |batch, output| {
            let poisoned = batch.next_offset() == 20;
            forward(batch, output.clone(), job.to.clone()).await?;
            output.flush().await?;
            if poisoned { Err("poison".into()) } else { Ok::<_, Box<dyn std::error::Error>>(()) }
        });
        assert_eq!(patiently("the error", failing).await.unwrap_err().to_string(), "poison");
        assert_eq!(cluster.committed_values(&job.to).await, job.written[..10]);
        assert_eq!(cluster.read(&job.to, Isolation::ReadUncommitted).await.len(), 20);

        assert_eq!(summary(job.spawn(job.pipeline(&cluster.bootstrap()).await)).await.records, 20);
        job.assert_each_once().await;
    }
}

#[fencepost_harness::test]
async fn a_static_member_that_missed_a_generation_commits_nothing_that_it_read_before() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (job, proxy) = (Job::new(cluster, 2, 1).await, Proxy::start(cluster).await);
    let member = async |bootstrap: String, instance: &str| {
        job.pipeline(&bootstrap).await.consumer(|member| {
            let member = member.assignors([Assignor::CooperativeSticky]).instance_id(instance);
            member.max_poll_interval(Duration::from_secs(2))
        })
    };
    let late = member(proxy.bootstrap(), "late").await.commit_interval(HOUR).until_end(false);
    let mut other = None;
    let stop = async {
        let written = || async { cluster.read(&job.to, Isolation::ReadUncommitted).await.len() >= 20 };
        eventually("a transaction with both partitions", written).await;
        // The coordinator keeps the place of a static member whose join is late, and goes on with what it last said.
        let join = proxy.on::<JoinGroupRequest>().once().hold_request();
        other = Some(job.spawn(member(cluster.bootstrap(), "other").await));
        let held = join.held().await;
        let copied = || async { cluster.group_offsets(&job.group).await.values().any(|offset| *offset == 10) };
        eventually("the other member to copy a partition", copied).await;
        let ended = proxy.seen::<EndTxnRequest>().len();
        held.release().await;
        eventually("the transaction to end", || async { proxy.seen::<EndTxnRequest>().len() > ended }).await;
    };
    late.run_until([&job.from], stop, |batch, output| forward(batch, output, job.to.clone())).await.unwrap();

    summary(job.spawn(member(cluster.bootstrap(), "late").await)).await;
    summary(other.unwrap()).await;
    job.assert_each_once().await;
}

#[fencepost_harness::test]
async fn a_stop_commits_the_batch_at_hand_and_leaves_the_group() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (job, stop) = (Job::new(cluster, 1, 3).await, Notify::new());
    // A successor would wait out this session, and the test's patience, for a member that had not left.
    let pipeline = job.pipeline(&cluster.bootstrap()).await.consumer(|consumer| consumer.session_timeout(HOUR / 4));
    let running = pipeline.commit_interval(HOUR).run_until([&job.from], stop.notified(), |batch, output| {
        stop.notify_one();
        forward(batch, output, job.to.clone())
    });
    let stopped = patiently("the stop", running).await.unwrap();
    assert_eq!((stopped.records, stopped.commits, stopped.aborts, stopped.reached_end), (10, 1, 0, false));
    assert_eq!(cluster.read_values(&job.to, Isolation::ReadCommitted).await, job.written[..10]);

    assert_eq!(summary(job.spawn(job.pipeline(&cluster.bootstrap()).await)).await.records, 20);
    job.assert_each_once().await;
}

#[fencepost_harness::test]
async fn a_transaction_is_committed_after_the_batch_that_fills_it() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let job = Job::new(cluster, 1, 5).await;
    let pipeline = job.pipeline(&cluster.bootstrap()).await.commit_interval(HOUR).commit_records(15);
    let done = summary(job.spawn(pipeline)).await;
    assert_eq!((done.records, done.commits, done.reached_end), (50, 3, true));
    // A marker takes one offset.
    let offsets: Vec<_> = cluster.committed(&job.to).await.iter().map(|record| record.offset).collect();
    assert_eq!(offsets, (0..20).chain(21..41).chain(42..52).collect::<Vec<_>>());
}

#[fencepost_harness::test]
async fn a_zombie_whose_id_has_another_producer_id_ends_as_fenced() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (job, proxy) = (Job::new(cluster, 1, 1).await, Proxy::start(cluster).await);
    proxy.on::<InitProducerIdRequest>().rewrite_reply(|reply| reply.producer_id += 1 << 40);
    let running = job.pipeline(&proxy.bootstrap()).await.run([&job.from], async |batch, output| {
        forward(batch, output.clone(), job.to.clone()).await?;
        output.flush().await
    });
    assert_eq!(patiently("the pipeline to end", running).await.unwrap_err().class(), ErrorClass::Fenced);
}

#[fencepost_harness::test]
async fn refusals_of_one_generation_and_a_lost_commit_reply_are_ridden_out() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (job, proxy) = (Job::new(cluster, 1, 1).await, Proxy::start(cluster).await);
    let stale = |request: &mut TxnOffsetCommitRequest| request.generation_id_or_member_epoch += 1;
    proxy.on::<TxnOffsetCommitRequest>().when(has_input).times(21).rewrite_request(stale);
    let lost = proxy.on::<EndTxnRequest>().when(|request| request.committed).once().drop_reply();
    let done = summary(job.spawn(job.pipeline(&proxy.bootstrap()).await)).await;
    assert_eq!((done.records, done.aborts, lost.hits()), (10, 21, 1));
    job.assert_each_once().await;
}

#[fencepost_harness::test]
async fn an_instance_without_partitions_ends_when_the_group_has_passed_the_last_marker() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let job = Job::new(cluster, 1, 1).await;
    let writer = JavaProducer::init(&cluster.bootstrap(), &unique("writer")).await;
    writer.begin().await;
    writer.send(&job.from, ["aborted"]).await;
    writer.flush().await;
    writer.abort().await;
    assert_eq!(cluster.committed(&job.from).await.len(), 10);

    // The owner has no end, and stays in the group. It keeps its one partition, and is held before its first commit.
    let proxy = Proxy::start(cluster).await;
    let modern = |pipeline: Pipeline| pipeline.consumer(|consumer| consumer.group_protocol(GroupProtocol::Consumer));
    let offsets = proxy.on::<TxnOffsetCommitRequest>().once().hold_request();
    let owner = job.spawn(modern(job.pipeline(&proxy.bootstrap()).await).until_end(false));
    let held = offsets.held().await;
    let spare = job.spawn(modern(job.pipeline(&cluster.bootstrap()).await));
    held.release().await;

    let spare = summary(spare).await;
    assert_eq!((spare.records, spare.reached_end), (0, true));
    assert_eq!(cluster.group_offsets(&job.group).await[&(job.from.clone(), 0)], 12);
    job.assert_each_once().await;
    owner.abort();
}
