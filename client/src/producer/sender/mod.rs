//! The producer's task. It hears of batches, moves each partition along, and answers those who wait.

mod answer;
mod dispatch;
mod packer;
mod partition;
mod request;
mod route;
mod search;
mod settle;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use self::packer::{Packer, Parcel};
use self::partition::{Admission, Open, Partition};
use self::request::Produced;
use super::batch::{Batch, Body};
use super::delivery::Failures;
use super::intake::{Intake, Notice};
use super::sequencer::{Found, Search, Sequencer};
use super::session::{Identity, PartitionKey, Report, Session};
use crate::client::Internals;
use crate::cluster::Topic;
use crate::error::{Error, Result};
use crate::jobs::Jobs;
use crate::network::Address;
use crate::runtime::alarm;

/// How long an idle producer keeps its buffers and encoders.
const KEEP_SPARES: Duration = Duration::from_secs(3);

enum Event {
    Produced(Produced),
    Dialed(Address, Result<()>),
    Admitted(Result<bool>),
    Renewed(Result<Identity>),
    Packed(Option<Parcel>),
    Searched(PartitionKey, Search, Found),
}

/// A flush, which waits for the batches with ids up to `through`.
struct Flush {
    through: u64,
    failure: Option<Error>,
    reply: oneshot::Sender<Result<()>>,
}

pub(super) struct Sender {
    intake: Arc<Intake>,
    lane: usize,
    session: Session,
    generation: u64,
    report: Report,
    /// Partitions with something to do. The others keep only their sequences, so that their topics can expire.
    active: BTreeMap<PartitionKey, Partition>,
    resting: BTreeMap<PartitionKey, partition::Resting>,
    admission: Admission,
    packer: Packer,
    jobs: Jobs<'static, Event>,
    /// How many produce requests each broker has yet to answer.
    unanswered: BTreeMap<Address, usize>,
    dialing: BTreeSet<Address>,
    /// Why the last attempt to connect failed, until the partitions have been told.
    unreachable: BTreeMap<Address, Error>,
    renewing: bool,
    /// When the open batches stop lingering. They share one time, so that they share requests.
    linger_until: Option<Instant>,
    /// The ids of the last batch opened, and of the last that must not linger.
    last_opened: u64,
    due_through: u64,
    failures: Failures,
    flushes: Vec<Flush>,
    drains: Vec<oneshot::Sender<Report>>,
    discard: Option<(Instant, oneshot::Sender<Report>)>,
    idle_since: Option<Instant>,
    stopping: bool,
}

impl Sender {
    pub(super) fn new(intake: Arc<Intake>, lane: usize) -> Self {
        Self {
            packer: Packer::new(intake.options.compression),
            intake,
            lane,
            session: Session::plain(),
            generation: 0,
            report: Report::default(),
            active: BTreeMap::new(),
            resting: BTreeMap::new(),
            admission: Admission::default(),
            jobs: Jobs::default(),
            unanswered: BTreeMap::new(),
            dialing: BTreeSet::new(),
            unreachable: BTreeMap::new(),
            renewing: false,
            linger_until: None,
            last_opened: 0,
            due_through: 0,
            failures: Failures::default(),
            flushes: Vec::new(),
            drains: Vec::new(),
            discard: None,
            idle_since: None,
            stopping: false,
        }
    }

    pub(super) async fn run(mut self) {
        let intake = self.intake.clone();
        let mut rounds = intake.client.cluster().rounds();
        let mut notices = Vec::new();
        loop {
            intake.take_notices(&mut notices);
            notices.drain(..).for_each(|notice| self.hear(notice));
            let (now, round) = (Instant::now(), rounds.borrow_and_update().number());
            let wake = self.advance(now, round);
            if self.stopping && self.is_settled() {
                return;
            }
            tokio::select! {
                biased;
                Some(event) = self.jobs.next() => if self.handle(event).is_break() { return },
                () = intake.wake.notified() => {}
                changed = rounds.changed(), if !self.active.is_empty() => if changed.is_err() { return },
                () = alarm(wake) => {}
            }
        }
    }

    fn hear(&mut self, notice: Notice) {
        match notice {
            Notice::Opened { topic, partition, id, at, is_full } => {
                let deadline = at + self.intake.options.delivery_timeout;
                self.partition(topic, partition).open = Some(Open { id, deadline, is_full });
                self.last_opened = id;
                self.linger_until.get_or_insert(at + self.intake.options.linger);
            }
            Notice::Sealed { topic, partition, mut batch } => {
                self.packer.accept(&(topic.shared_name().clone(), partition), &mut batch);
                let partition = self.partition(topic, partition);
                partition.open = None;
                partition.sequencer.push_back(batch);
            }
            Notice::Pressure => self.stop_lingering(),
            Notice::Rejected(error) => self.fail_session(error),
            Notice::Flush(reply) => {
                self.flushes.push(Flush { through: self.last_opened, failure: None, reply });
                self.stop_lingering();
            }
            Notice::Drain(reply) => {
                self.drains.push(reply);
                self.stop_lingering();
            }
            Notice::Discard { until, reply } => self.discard = Some((until, reply)),
            Notice::Reopen(session) => {
                if session.identity != self.session.identity {
                    self.resting.clear();
                }
                self.generation += 1;
                (self.session, self.report, self.admission) = (session, Report::default(), Admission::default());
                self.failures = Failures::default();
            }
            Notice::Stop => {
                self.stopping = true;
                self.stop_lingering();
            }
        }
    }

    fn handle(&mut self, event: Event) -> ControlFlow<()> {
        match event {
            Event::Produced(produced) => self.produced(produced),
            Event::Dialed(address, result) => {
                self.dialing.remove(&address);
                if let Err(error) = result {
                    self.intake.client.cluster().request_refresh();
                    self.unreachable.insert(address, error);
                }
            }
            Event::Admitted(Ok(unanswered)) => {
                self.report.unanswered |= unanswered;
                self.admission.granted();
            }
            Event::Admitted(Err(error)) => {
                self.admission = Admission::default();
                self.report.unanswered = true;
                self.fail_session(error);
            }
            Event::Searched(key, search, found) => {
                if let Some(partition) = self.active.get_mut(&key) {
                    partition.sequencer.searched(&search, &found);
                }
            }
            Event::Renewed(result) => self.renewed(result),
            Event::Packed(Some(mut parcel)) => {
                self.packer.returned(&mut parcel);
                let mut batches = self.active.get_mut(&parcel.key).into_iter().flat_map(|p| p.sequencer.batches_mut());
                if let Some(batch) = batches.find(|batch| batch.id == parcel.id) {
                    batch.body = Body::Fresh(parcel.buffer);
                }
            }
            // The runtime is stopping or an encoder panicked, and a batch's bytes are gone. Ending the task fails every
            // waiter, where going on would let a drain report a transaction without those records as whole.
            Event::Packed(None) => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    /// Does whatever can be done now, and returns when to look again.
    fn advance(&mut self, now: Instant, round: u64) -> Option<Instant> {
        // A batch that lingers holds memory, even one opened by a sender who has just had to wait for it.
        if self.linger_until.is_some_and(|until| now >= until || self.intake.budget.has_waiters()) {
            self.stop_lingering();
        }
        let mut active = mem::take(&mut self.active);
        self.settle_all(&mut active, now);
        let (retry_at, failed_some) =
            if self.is_abandoning() { (None, false) } else { self.dispatch(&mut active, now, round) };
        if failed_some {
            self.settle_all(&mut active, now);
        }
        for (key, partition) in active.extract_if(.., |_, partition| partition.is_idle()) {
            self.resting.insert(key, partition.rest());
        }
        self.active = active;

        while let Some(parcel) = self.packer.next_parcel() {
            let packing = self.intake.client.runtime().offload(|| parcel.pack());
            self.jobs.push(async { Event::Packed(packing.await.ok()) });
        }
        self.answer_waiters(now);

        let deadline = self.active.values().filter_map(Partition::deadline).min();
        let discard_at = self.discard.as_ref().map(|(until, _)| *until);
        [retry_at, deadline, self.linger_until, discard_at, self.trim(now)].into_iter().flatten().min()
    }

    /// Whether every batch has its fate. Attempts that were given up on may still be out.
    fn is_settled(&self) -> bool {
        self.active.values().all(|partition| partition.oldest_id().is_none())
    }

    fn stop_lingering(&mut self) {
        (self.due_through, self.linger_until) = (self.last_opened, None);
    }

    /// Frees memory once nothing has happened for a while, and returns when that will be.
    fn trim(&mut self, now: Instant) -> Option<Instant> {
        if !self.active.is_empty() || !self.jobs.is_empty() {
            self.idle_since = None;
            return None;
        }
        let at = *self.idle_since.get_or_insert(now) + KEEP_SPARES;
        if now < at {
            return Some(at);
        }
        self.intake.budget.drop_spares();
        self.packer.reset();
        None
    }

    fn partition(&mut self, topic: Topic, partition: i32) -> &mut Partition {
        let transactional = self.session.transactional_id.is_some();
        self.active.entry((topic.shared_name().clone(), partition)).or_insert_with_key(|key| {
            Partition::new(topic, self.resting.remove(key).unwrap_or((Sequencer::<Batch>::new(transactional), None)))
        })
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.intake.abandon();
    }
}
