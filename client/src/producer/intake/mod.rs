//! Where records go in: one slot for each partition, holding the batch that is being filled.
//!
//! Appending to an open batch takes the slot's lock and nothing else. Opening and sealing one also post a notice to the
//! sender, under the slot's lock, so that a partition's notices are in order. The gate is checked when a batch is opened,
//! under the lock of the notices: a record that got in is therefore announced before any command that follows the gate's
//! closing, and is part of what that command drains or discards.

mod append;
mod inlet;
mod table;

use std::mem;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};

use fencepost_protocol::records::BatchBuilder;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

pub use inlet::Inlet;
pub(super) use inlet::doomed;

use self::table::Table;
use super::batch::{Batch, Body};
use super::budget::{Budget, Lease};
use super::delivery::Promise;
use super::options::Options;
use super::session::{Report, Session};
use crate::client::Client;
use crate::cluster::Topic;
use crate::error::{Compose, Error, Result};
use crate::metrics::ProducerMetrics;
use crate::runtime::lock;

/// What the sender hears, in order.
pub(super) enum Notice {
    Opened {
        topic: Topic,
        partition: i32,
        id: u64,
        at: Instant,
        is_full: bool,
    },
    Sealed {
        topic: Topic,
        partition: i32,
        batch: Batch,
    },
    /// Somebody waits for memory, so nothing should linger.
    Pressure,
    /// A record was refused before it got into a batch.
    Rejected(Error),
    Flush(oneshot::Sender<Result<()>>),
    Drain(oneshot::Sender<Report>),
    Discard {
        until: Instant,
        reply: oneshot::Sender<Report>,
    },
    Reopen(Session),
    Stop,
}

pub(crate) struct Intake {
    pub(super) client: Client,
    pub(super) options: Options,
    pub(super) budget: Budget,
    /// By the topic's index. A slot holds nothing of a topic but hints once its batch is taken, so indexes can be reused.
    topics: Table<TopicSlots>,
    inbox: Mutex<Inbox>,
    pub(super) wake: Notify,
    /// No append touches these.
    pub(super) counts: Mutex<ProducerMetrics>,
}

struct Inbox {
    /// Which session may append, and why even that one may not.
    generation: u64,
    closed: Option<Error>,
    sender_is_gone: bool,
    batches_opened: u64,
    notices: Vec<Notice>,
}

struct TopicSlots {
    /// The partition of records that are free to go anywhere, or -1 if one is to be chosen.
    sticky: AtomicI32,
    /// The last one chosen.
    last_sticky: AtomicI32,
    partitions: Table<Mutex<Slot>>,
}

impl Default for TopicSlots {
    fn default() -> Self {
        Self { sticky: AtomicI32::new(-1), last_sticky: AtomicI32::new(-1), partitions: Table::default() }
    }
}

/// Aligned so that two threads on two partitions share no cache line.
#[derive(Default)]
#[repr(align(64))]
struct Slot {
    open: Option<OpenBatch>,
    /// The size of the last batch. The next starts with as much room, so that it seldom moves.
    last_len: usize,
    /// A batch size below one that the topic refused.
    learned_limit: Option<usize>,
}

struct OpenBatch {
    builder: BatchBuilder,
    /// The size up to which records can be appended as things are.
    room: usize,
    generation: u64,
    id: u64,
    opened_at: Instant,
    lease: Lease,
    promise: Promise,
}

impl Intake {
    pub(super) fn new(client: &Client, options: Options, transactional_id: Option<&str>) -> Arc<Self> {
        let closed = Some(Error::closed("producer"));
        let inbox = Inbox { generation: 0, closed, sender_is_gone: false, batches_opened: 0, notices: Vec::new() };
        let budget = Budget::new(options.buffer_bytes);
        let transactional_id = transactional_id.map(str::to_owned);
        client.producers().enrol(|number| Self {
            client: client.clone(),
            options,
            budget,
            topics: Table::default(),
            inbox: Mutex::new(inbox),
            wake: Notify::new(),
            counts: Mutex::new(ProducerMetrics { number, transactional_id, ..ProducerMetrics::default() }),
        })
    }

    pub(crate) fn is_running(&self) -> bool {
        !lock(&self.inbox).sender_is_gone
    }

    pub(crate) fn metrics(&self) -> ProducerMetrics {
        let mut metrics = lock(&self.counts).clone();
        self.budget.measure(&mut metrics);
        metrics
    }

    pub(super) fn post(&self, notice: Notice) {
        let mut inbox = lock(&self.inbox);
        let repeated = matches!((&notice, inbox.notices.last()), (Notice::Pressure, Some(Notice::Pressure)));
        if !inbox.sender_is_gone && !repeated {
            inbox.notices.push(notice);
            drop(inbox);
            self.wake.notify_one();
        }
    }

    /// Swaps the waiting notices for an empty list.
    pub(super) fn take_notices(&self, empty: &mut Vec<Notice>) {
        mem::swap(&mut lock(&self.inbox).notices, empty);
    }

    /// Opens the gate to a new session alone, and returns its generation.
    pub(super) fn reopen(&self, session: Session) -> u64 {
        let mut inbox = lock(&self.inbox);
        if !inbox.sender_is_gone {
            inbox.generation += 1;
            inbox.closed = None;
            inbox.notices.push(Notice::Reopen(session));
            self.wake.notify_one();
        }
        inbox.generation
    }

    /// Closes the gate, if it is open to this generation, and then posts the notice.
    pub(super) fn close_gate(&self, generation: u64, reason: Error, notice: Option<Notice>) {
        let mut inbox = lock(&self.inbox);
        if inbox.generation == generation && inbox.closed.is_none() {
            inbox.closed = Some(reason);
            inbox.notices.extend(notice);
            self.wake.notify_one();
        }
    }

    /// Seals and takes the partition's open batch, if it is still the one with this id.
    pub(super) fn take_open(&self, topic: &Topic, partition: i32, id: u64) -> Option<Batch> {
        let slots = self.topics.get(topic.index());
        let mut slot = lock(slots.partitions.get(partition as usize));
        let open = slot.open.take_if(|open| open.id == id)?;
        Some(self.seal(slots, &mut slot, partition, open))
    }

    /// Keeps the partition's later batches below `limit`.
    pub(super) fn learn_limit(&self, topic: &Topic, partition: i32, limit: usize) {
        let mut slot = lock(self.topics.get(topic.index()).partitions.get(partition as usize));
        slot.learned_limit = Some(slot.learned_limit.map_or(limit, |known| known.min(limit)));
    }

    /// Fails whatever is here and whatever comes.
    pub(super) fn abandon(&self) {
        let mut inbox = lock(&self.inbox);
        (inbox.sender_is_gone, inbox.closed) = (true, Some(Error::closed("producer")));
        let notices = mem::take(&mut inbox.notices);
        drop(inbox);
        drop(notices);
        for slot in self.topics.iter().flat_map(|slots| slots.partitions.iter()) {
            let open = lock(slot).open.take();
            drop(open);
        }
        self.budget.close();
        self.budget.drop_spares();
    }

    fn seal(&self, slots: &TopicSlots, slot: &mut Slot, partition: i32, open: OpenBatch) -> Batch {
        let _was_sticky = slots.sticky.compare_exchange(partition, -1, Ordering::Relaxed, Ordering::Relaxed);
        slot.last_len = open.builder.len();
        Batch {
            id: open.id,
            deadline: open.opened_at + self.options.delivery_timeout,
            raw_len: open.builder.len(),
            body: Body::Fresh(self.budget.recycling(open.builder.finish())),
            lease: Some(open.lease),
            promise: open.promise,
            ticket: None,
        }
    }
}
