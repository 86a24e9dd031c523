//! What all the actors of one run share: the cluster, the history and the dice.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fencepost_harness::Dice;
use fencepost_harness::history::{History, PartitionLog};
use fencepost_mock::{Broker, RawBatch};
use tokio::time::{Instant, sleep, timeout};

use crate::plan::{Plan, Workload};

pub(crate) const OFFSETS: &str = "__consumer_offsets";
pub(crate) const TOPIC: &str = "data";
pub(crate) const PARTITIONS: i32 = 3;
pub(crate) const NODES: i32 = 3;
pub(crate) const FIRST_PORT: u16 = 9092;
/// The deadline of each call.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct World {
    pub(crate) broker: Broker,
    pub(crate) plan: Plan,
    /// A copy of a Produce may arrive after its answer, which TCP would never let happen.
    pub(crate) repeats_writes: AtomicBool,
    /// The node that was deposed last, or 0 once it has rejoined.
    pub(crate) deposed: AtomicI32,
    /// The operator has done what had to be done after the storm.
    pub(crate) is_cleaned_up: AtomicBool,
    history: Mutex<History>,
    /// The batches of the topic that retention took, or that went with the cluster.
    archive: Mutex<[Vec<RawBatch>; PARTITIONS as usize]>,
    repairs: AtomicUsize,
    dice: Mutex<Dice>,
    /// When the faults stop.
    calm_at: Instant,
}

impl World {
    pub(crate) fn new(broker: Broker, plan: Plan, dice: Dice, storm: Duration) -> Arc<Self> {
        Arc::new(Self {
            broker,
            plan,
            repeats_writes: AtomicBool::default(),
            deposed: AtomicI32::default(),
            is_cleaned_up: AtomicBool::default(),
            history: Mutex::default(),
            archive: Mutex::default(),
            repairs: AtomicUsize::default(),
            dice: Mutex::new(dice),
            calm_at: Instant::now() + storm,
        })
    }

    pub(crate) fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().expect("no actor panicked")
    }

    pub(crate) fn archive(&self, partition: i32, batches: Vec<RawBatch>) {
        self.archive.lock().expect("no actor panicked")[partition as usize].extend(batches);
    }

    /// A partition's batches, with those that the broker no longer has.
    pub(crate) fn batches(&self, topic: &str, partition: i32) -> Vec<RawBatch> {
        let mut batches = Vec::new();
        if topic == TOPIC {
            batches.clone_from(&self.archive.lock().expect("no actor panicked")[partition as usize]);
        }
        if self.plan.workload != Workload::Survivor {
            batches.extend(self.broker.batches(topic, partition).expect("the partition exists"));
        }
        batches
    }

    pub(crate) fn log(&self, topic: &str, partition: i32) -> PartitionLog {
        PartitionLog::new(self.batches(topic, partition))
    }

    /// Elects a node whose log of the partition ends at `end`, and tells the checker. It fails if the node is not running.
    pub(crate) fn elect_unclean(&self, partition: i32, node: i32, end: i64) -> Result<(), fencepost_mock::Error> {
        let before = PartitionLog::new(self.broker.batches(TOPIC, partition)?);
        self.broker.elect_unclean(TOPIC, partition, node, end)?;
        tracing::info!(partition, end, "unclean election");
        self.history().truncate(partition as usize, &before, end);
        Ok(())
    }

    /// Has retention take the partition's batches below `start`, and keeps them for the checker.
    pub(crate) fn expire_records(&self, partition: i32, start: i64) {
        tracing::info!(partition, start, "retention");
        let mut batches = self.broker.batches(TOPIC, partition).expect("the partition exists");
        self.history().expire(&PartitionLog::new(batches.clone()), start);
        self.broker.expire_records(TOPIC, partition, start).expect("an offset of the log");
        batches.retain(|batch| batch.last_offset() < start);
        self.archive(partition, batches);
    }

    pub(crate) fn count_repair(&self) {
        self.repairs.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn repairs(&self) -> usize {
        self.repairs.load(Ordering::Relaxed)
    }

    pub(crate) fn is_stormy(&self) -> bool {
        Instant::now() < self.calm_at
    }

    pub(crate) fn storm_left(&self) -> Duration {
        self.calm_at - Instant::now()
    }

    pub(crate) fn below(&self, end: u64) -> u64 {
        self.dice.lock().expect("no actor panicked").roll() % end
    }

    pub(crate) fn one_in(&self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    pub(crate) fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    pub(crate) fn some_node(&self) -> i32 {
        1 + self.below(NODES as u64) as i32
    }

    pub(crate) fn some_partition(&self) -> i32 {
        self.below(PARTITIONS as u64) as i32
    }

    /// Up to `most` milliseconds, with short times as likely as long ones.
    pub(crate) fn delay(&self, most: u64) -> Duration {
        Duration::from_millis(self.below((most >> self.below(u64::from(most.ilog2()))) + 1))
    }

    pub(crate) async fn pause(&self, most: u64) {
        sleep(self.delay(most)).await;
    }

    /// Awaits a call of the library, which must end within `timeouts` times the deadline.
    pub(crate) async fn timed<T>(&self, name: &str, timeouts: u32, call: impl IntoFuture<Output = T>) -> T {
        let started = Instant::now();
        let result = call.await;
        // Timers fire on whole milliseconds.
        if started.elapsed() > TIMEOUT * timeouts + Duration::from_millis(20) {
            self.history().fault(format!("{name} took {:?}", started.elapsed()));
        }
        result
    }

    /// As [`timed`](Self::timed), but while the storm lasts it sometimes cancels the call.
    pub(crate) async fn or_cancel<T>(&self, name: &str, timeouts: u32, call: impl IntoFuture<Output = T>) -> Option<T> {
        let call = self.timed(name, timeouts, call);
        if !self.is_stormy() || !self.one_in(12) {
            return Some(call.await);
        }
        let (patience, turns) = (self.delay(64), self.below(12));
        let soon = async {
            for _ in 0..turns {
                tokio::task::yield_now().await;
            }
        };
        // Most of a call passes at one instant of the paused clock, so half the cancellations count turns instead.
        let result = match self.one_in(2) {
            true => timeout(patience, call).await.ok(),
            false => tokio::select! { biased; result = call => Some(result), () = soon => None },
        };
        if result.is_none() {
            tracing::info!(name, "cancelled");
        }
        result
    }
}
