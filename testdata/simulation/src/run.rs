//! One seed: a cluster, some workloads, a storm, a calm, and the verdict.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};
use std::{fmt, ops, panic};

use fencepost_harness::Dice;
use fencepost_harness::history::{Claim, PartitionLog};
use fencepost_mock::Broker;
use tokio::runtime::{Builder, Handle};
use tokio::time::{Instant, sleep, timeout};

use crate::plan::{Plan, Workload};
use crate::world::{FIRST_PORT, NODES, PARTITIONS, TOPIC, World};
use crate::{faults, workloads};

/// What happened in runs that passed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Summary {
    pub(crate) seeds: usize,
    pub(crate) committed: usize,
    pub(crate) not_committed: usize,
    pub(crate) salvaged: usize,
    /// Input records that a pipeline committed before the faults stopped.
    pub(crate) piped: usize,
    pub(crate) faults: u64,
    pub(crate) skipped_markers: usize,
    /// The markers that an operator wrote.
    pub(crate) repairs: usize,
    /// Of every byte in the logs.
    pub(crate) digest: u64,
}

pub(crate) fn run(seed: u64) -> Result<Summary, String> {
    let run = || {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().expect("a runtime");
        runtime.block_on(async {
            STARTED.set(Some(Instant::now()));
            timeout(Duration::from_secs(3600), simulate(seed))
                .await
                .unwrap_or_else(|_| Err("it never ended".to_owned()))
        })
    };
    panic::catch_unwind(run).unwrap_or_else(|_| Err("it panicked".to_owned()))
}

async fn simulate(seed: u64) -> Result<Summary, String> {
    let mut dice = Dice::new(seed);
    let plan = Plan::new(&mut dice);
    tracing::info!(?plan, "starting");
    let broker = Broker::builder()
        .nodes(NODES)
        .port(FIRST_PORT)
        .topic(TOPIC, PARTITIONS)
        .group_heartbeat_interval(Duration::from_millis(100))
        .group_session_timeout(Duration::from_millis(500))
        .quota_window(Duration::from_millis(20))
        .transaction_version(plan.level)
        .verify_partitions(!plan.hangs)
        .first_epoch(if dice.one_in(8) { 32_758 } else { 0 })
        .clock_origin(UNIX_EPOCH + Duration::from_secs(1_800_000_000))
        .in_memory()
        .expect("valid settings");
    let world = World::new(broker, plan, dice, Duration::from_secs(5));
    workloads::create_topics(&world).await;
    faults::prepare(&world);

    let watched = world.clone();
    let storm = tokio::spawn(async move {
        let faults = faults::storm(watched.clone()).await;
        let is_piped = plan.workload == Workload::Pipeline;
        (faults, if is_piped { watched.broker.committed(TOPIC).expect("the topic exists").len() } else { 0 })
    });
    workloads::run(&world).await;
    let (faults, piped) = storm.await.expect("the storm does not panic");
    let (mut problems, summary) = judge(&world);
    let summary = Summary { faults, piped, ..summary };

    drop(Arc::into_inner(world).expect("every actor has ended"));
    sleep(Duration::from_secs(10)).await;
    if let tasks @ 1.. = Handle::current().metrics().num_alive_tasks() {
        problems.push(format!("{tasks} tasks are left"));
    }
    if problems.is_empty() { Ok(summary) } else { Err(problems[..problems.len().min(3)].join("\n  ")) }
}

fn judge(world: &World) -> (Vec<String>, Summary) {
    let batches: Vec<_> = (0..PARTITIONS).map(|partition| world.batches(TOPIC, partition)).collect();
    let mut hasher = DefaultHasher::new();
    batches.iter().flatten().for_each(|batch| batch.as_bytes().hash(&mut hasher));
    let logs: Vec<_> = batches.into_iter().map(PartitionLog::new).collect();
    for (partition, log) in logs.iter().enumerate() {
        tracing::info!("partition {partition} holds\n{log}");
    }
    let history = world.history();
    let mut problems = history.check(&logs);

    // The broker knows what it decided, also for offsets and positions, which the history does not cover.
    let skipped = world.broker.skipped_markers();
    for marker in &skipped {
        let committed = world.log(&marker.topic, marker.partition).is_committed(marker.first_offset);
        // A marker decides nothing once retention has taken its records, which are then the checker's to judge.
        let kept = world.broker.batches(&marker.topic, marker.partition).expect("the partition exists");
        let has_expired = kept.first().is_none_or(|batch| batch.base_offset() > marker.first_offset);
        if committed != Some(marker.committed) && !has_expired {
            problems.push(format!("{marker:?} was made up for by a marker that says committed: {committed:?}"));
        }
    }
    let summary = Summary {
        seeds: 1,
        committed: history.count(Claim::Committed),
        not_committed: history.count(Claim::NotCommitted),
        salvaged: history.count(Claim::Salvaged),
        skipped_markers: skipped.len(),
        repairs: world.repairs(),
        digest: hasher.finish(),
        ..Summary::default()
    };
    (problems, summary)
}

thread_local!(static STARTED: std::cell::Cell<Option<Instant>> = const { std::cell::Cell::new(None) });

/// Stamps log lines with the simulated time.
pub(crate) struct Elapsed;

impl tracing_subscriber::fmt::time::FormatTime for Elapsed {
    fn format_time(&self, out: &mut tracing_subscriber::fmt::format::Writer<'_>) -> fmt::Result {
        write!(out, "{:8.3}", STARTED.get().map_or(0.0, |started| started.elapsed().as_secs_f64()))
    }
}

impl ops::AddAssign for Summary {
    fn add_assign(&mut self, other: Self) {
        self.seeds += other.seeds;
        self.committed += other.committed;
        self.not_committed += other.not_committed;
        self.salvaged += other.salvaged;
        self.piped += other.piped;
        self.faults += other.faults;
        self.skipped_markers += other.skipped_markers;
        self.repairs += other.repairs;
        self.digest ^= other.digest;
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { committed, not_committed, salvaged, piped, faults, skipped_markers, repairs, digest, .. } = self;
        write!(
            f,
            "{faults} faults, {piped} records piped amid them, {skipped_markers} skipped markers, {repairs} repairs, \
             {committed} claims of committed, {not_committed} of not committed and {salvaged} of salvaged (digest {digest:016x})"
        )
    }
}
