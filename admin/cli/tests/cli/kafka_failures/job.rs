//! A load or a copy that the test can hold just before each commit, kill, and run again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fencepost_harness::java::NewRecord;
use fencepost_harness::{Cluster, HeldRequest, Holding, Proxy, Wire, eventually};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use fencepost_protocol::messages::produce::ProduceRequest;
use serde_json::Value;
use tokio::process::Child;

use super::{repair, visible_numbers};
use crate::program::{Ran, Scratch, command, finish, signal};

/// Flags with which nothing times out while the test holds a commit and restarts a broker.
pub(super) const PATIENT: &[&str] =
    &["--timeout=10m", "-Xrequest.timeout.ms=300000", "-Xtransaction.timeout.ms=600000"];

const MAX_PADDING_IN_A_WRITE: usize = 80_000;

pub(super) type HeldCommit = HeldRequest<EndTxnRequest>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Program {
    /// `produce --resumable`.
    Load,
    Copy,
}

pub(super) const PROGRAMS: [Program; 2] = [Program::Load, Program::Copy];

/// A way in which a run may fail and have told the truth.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    pub(super) exit: i32,
    /// The words on standard error that name the cause.
    pub(super) cause: &'static str,
}

impl Failure {
    pub(super) const LOST_MARKER: Self = Self { exit: 3, cause: "since Kafka has lost its" };
}

/// Requires that a run has failed in one of these ways.
#[track_caller]
pub(super) fn assert_failed_with(ran: &Ran, acceptable: &[Failure]) {
    println!("a run has failed: {ran:#?}");
    let is_it = |failure: &Failure| ran.code == Some(failure.exit) && ran.stderr.contains(failure.cause);
    assert!(acceptable.iter().any(is_it), "it is none of {acceptable:?}: {ran:#?}");
}

/// How much input a job has.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) transactions: usize,
    pub(super) records_in_each: usize,
    pub(super) padding: usize,
}

impl Size {
    pub(super) const SMALL: Self = Self { transactions: 6, records_in_each: 40, padding: 0 };

    fn total(self) -> usize {
        self.transactions * self.records_in_each
    }
}

pub(super) struct Job<'a> {
    /// The transactional id, and the group.
    pub(super) name: String,
    pub(super) output: String,
    pub(super) proxy: Proxy,
    /// The nodes that the program is told of, in this order.
    pub(super) bootstrap_nodes: Vec<i32>,
    cluster: &'a Cluster,
    size: Size,
    input: Input,
    arguments: Vec<String>,
    process: Option<Child>,
    /// The first attempt to commit each transaction that has written to partition 0.
    commits: Holding<HeldCommit>,
    has_written: Arc<AtomicBool>,
    was_throttled: Arc<AtomicBool>,
}

enum Input {
    File(Scratch),
    /// A copy gets its input one transaction's worth at a time.
    Topic {
        name: String,
        fed: usize,
    },
}

impl<'a> Job<'a> {
    /// The output topic needs two partitions. Nothing runs until [`start`](Self::start).
    pub(super) async fn new(cluster: &'a Cluster, program: Program, name: String, output: &str, size: Size) -> Self {
        let input = match program {
            Program::Load => {
                let lines = (0..size.total()).map(|number| format!("{number}:{}\n", value(&name, number, size)));
                Input::File(Scratch::new(lines.collect::<String>()))
            }
            Program::Copy => Input::Topic { name: cluster.topic_on(&[&[1], &[1]]).await, fed: 0 },
        };
        let commit_every = format!("--commit-every={}", size.records_in_each);
        let arguments = match &input {
            Input::File(file) => ["produce", output, file.path(), "--resumable", "--key-separator=:", &commit_every],
            // The member of a killed process leaves the group when its session ends.
            Input::Topic { name: input, .. } => ["copy", input, output, "--group", &name, "-Xsession.timeout.ms=9000"],
        };
        let arguments =
            arguments.into_iter().chain(["--transactional-id", &name, "--json"]).map(String::from).collect();

        let proxy = Proxy::start(cluster).await;
        let has_written = Arc::new(AtomicBool::new(false));
        let was_throttled = Arc::new(AtomicBool::new(false));
        proxy.on::<ProduceRequest>().rewrite_reply({
            let has_written = Arc::clone(&has_written);
            let was_throttled = Arc::clone(&was_throttled);
            move |reply| {
                let mut answers = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
                has_written.fetch_or(answers.any(|it| it.index == 0 && it.error.is_ok()), Ordering::SeqCst);
                was_throttled.fetch_or(reply.throttle_time_ms > 0, Ordering::SeqCst);
            }
        });
        let commits = proxy.on::<EndTxnRequest>().when({
            let has_written = Arc::clone(&has_written);
            move |end| end.committed && has_written.swap(false, Ordering::SeqCst)
        });
        let commits = commits.hold_request();
        Self {
            name,
            output: output.to_owned(),
            proxy,
            bootstrap_nodes: cluster.node_ids().collect(),
            cluster,
            size,
            input,
            arguments,
            process: None,
            commits,
            has_written,
            was_throttled,
        }
    }

    /// Adds flags to this run and every later one, and starts the program.
    pub(super) fn start_with(&mut self, flags: &[&str]) {
        self.arguments.extend(flags.iter().map(|&flag| flag.to_owned()));
        self.start();
    }

    pub(super) fn start(&mut self) {
        assert!(self.process.is_none(), "{} is running", self.name);
        self.has_written.store(false, Ordering::SeqCst);
        let bootstrap: Vec<_> = self.bootstrap_nodes.iter().map(|&node| self.proxy.address(node).to_string()).collect();
        let arguments: Vec<_> = self.arguments.iter().map(String::as_str).collect();
        self.process = Some(command(&bootstrap.join(","), &arguments).spawn().unwrap());
    }

    pub(super) async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }

    pub(super) fn was_throttled(&self) -> bool {
        self.was_throttled.load(Ordering::SeqCst)
    }

    /// Holds the program just before its next commit.
    pub(super) async fn next_commit(&mut self) -> HeldCommit {
        match self.next_commit_unless_it_fails().await {
            Some(commit) => commit,
            None => panic!("{} ended before its commit: {:#?}", self.name, finish(self.process.take().unwrap()).await),
        }
    }

    pub(super) async fn next_commit_unless_it_fails(&mut self) -> Option<HeldCommit> {
        self.feed(self.size.records_in_each).await;
        tokio::select! {
            commit = self.commits.held() => Some(commit),
            _ = self.process.as_mut().unwrap().wait() => None,
        }
    }

    /// Waits until the running program has opened so many more connections, and kills it. Gives `None` then, and how it
    /// ended if it ends first.
    pub(super) async fn kill_after_connections(&mut self, count: usize) -> Option<Ran> {
        let wanted = self.proxy.connections() + count;
        let mut process = self.process.take().unwrap();
        tokio::select! {
            () = eventually("more connections", || async { self.proxy.connections() >= wanted }) => {}
            _ = process.wait() => return Some(finish(process).await),
        }
        process.kill().await.unwrap();
        None
    }

    /// Lets the running program work through the rest of its input, or fail.
    pub(super) async fn end(&mut self) -> Ran {
        println!("waiting for {} to end", self.name);
        self.commits.remove();
        // A program that has been running unwatched is held at a commit already. It sends that again.
        self.commits.drop_held();
        self.feed(self.size.total()).await;
        let mut process = self.process.take().unwrap();
        if let Input::Topic { name: input, .. } = &self.input {
            let is_done = || async { self.copied(input).await == self.size.total() as i64 };
            let has_caught_up = tokio::select! {
                () = eventually(format!("{} to copy its input", self.name), is_done) => true,
                _ = process.wait() => false,
            };
            if has_caught_up {
                signal(&process, "INT").await;
            }
        }
        finish(process).await
    }

    /// Requires that the running program succeeds, and that every record is visible once.
    pub(super) async fn assert_succeeds(&mut self) {
        self.end().await.exits(0);
        self.assert_each_record_is_visible_once().await;
    }

    /// Like [`assert_succeeds`](Self::assert_succeeds), but the running program may fail in one of these ways. The next
    /// run must then succeed.
    pub(super) async fn assert_succeeds_by_the_next_run(&mut self, acceptable: &[Failure]) {
        let first = self.end().await;
        self.run_again_if_it_failed(first, acceptable).await;
    }

    /// The same, but before that next run an operator repairs a marker that Kafka has lost, which was for `decision`.
    pub(super) async fn assert_succeeds_after_at_most_a_repair(&mut self, decision: &str, acceptable: &[Failure]) {
        let first = self.end().await;
        if first.code != Some(0) {
            repair(self.cluster, &self.name, decision).await;
        }
        self.run_again_if_it_failed(first, acceptable).await;
    }

    async fn run_again_if_it_failed(&mut self, first: Ran, acceptable: &[Failure]) {
        if first.code != Some(0) {
            assert_failed_with(&first, acceptable);
            self.start();
            let second = self.end().await.exits(0).json();
            // A load that fails says how many lines are committed at least.
            let claimed = serde_json::from_str::<Value>(&first.stdout).ok().and_then(|told| told["lines"].as_u64());
            assert!(claimed <= second["skipped"].as_u64(), "{first:#?}\n{second}");
        }
        self.assert_each_record_is_visible_once().await;
    }

    pub(super) async fn assert_each_record_is_visible_once(&self) {
        let visible = visible_numbers(self.cluster, &self.output, &self.name).await;
        let missing: Vec<_> = (0..self.size.total()).filter(|number| visible.binary_search(number).is_err()).collect();
        assert!(missing.is_empty(), "{:?} exited 0, and these are missing: {missing:?}", self.arguments);
        assert_eq!(visible.len(), self.size.total());
    }

    async fn feed(&mut self, at_most: usize) {
        let Input::Topic { name: input, fed } = &mut self.input else { return };
        let numbers = *fed..self.size.total().min(*fed + at_most);
        *fed = numbers.end;
        let record = |number| NewRecord::new(value(&self.name, number, self.size)).partition(number as i32 % 2);
        // Each write makes one batch in each partition, and a broker never serves one that is above a quota's burst.
        for numbers in Vec::from_iter(numbers).chunks(MAX_PADDING_IN_A_WRITE / self.size.padding.max(1)) {
            self.cluster.write(input, numbers.iter().copied().map(record)).await;
        }
    }

    /// The sum of the group's committed offsets. Node 1 never fails, so it knows the true coordinator.
    async fn copied(&self, input: &str) -> i64 {
        let topics = vec![OffsetFetchRequestTopic::default().name(input).partition_indexes(vec![0, 1])];
        let request = OffsetFetchRequest::default().group_id(&self.name).topics(topics);
        let mut coordinator = Wire::to_group_coordinator(&self.cluster.address(1).to_string(), &self.name).await;
        let answer = coordinator.call(5, &request).await;
        answer.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.committed_offset).sum()
    }
}

impl Drop for Job<'_> {
    /// Shows what a program was doing when the test failed.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let asked = self.proxy.requests();
            let last = asked.iter().skip(asked.len().saturating_sub(12));
            let last: Vec<_> = last.map(|request| format!("{} to {}", request.header.api_key, request.node)).collect();
            println!("{:?} last sent {last:?}", self.arguments);
        }
    }
}

fn value(name: &str, number: usize, size: Size) -> String {
    format!("{name} {number} {}", "x".repeat(size.padding))
}
