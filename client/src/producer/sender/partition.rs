//! What the sender keeps for one partition.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use fencepost_protocol::Uuid;
use snafu::Snafu;
use tokio::time::Instant;

use super::packer::Packer;
use crate::cluster::Topic;
use crate::error::{Compose, Error, ErrorKind};
use crate::network::{Address, Connection, still_connecting};
use crate::producer::batch::Batch;
use crate::producer::intake::Intake;
use crate::producer::sequencer::Sequencer;
use crate::producer::session::{Joining, PartitionKey};

/// The batch that is being filled in the partition's slot.
#[derive(Clone, Copy)]
pub(super) struct Open {
    pub(super) id: u64,
    pub(super) deadline: Instant,
    /// Its first record has filled it.
    pub(super) is_full: bool,
}

/// Work for a partition that has neither ended nor failed.
pub(super) enum Awaited {
    Connection(Address),
    ProducerId,
    Admission,
}

#[derive(Debug, Snafu)]
enum Ungranted {
    #[snafu(display("no broker has given out a producer id"))]
    ProducerId,
    #[snafu(display(
        "the partition has not joined the transaction: its leader has not shown the last marker, or the coordinator has \
         not added it"
    ))]
    Admission,
}

/// The sequences of an idle partition, and the id of the topic that they belong to.
pub(super) type Resting = (Sequencer<Batch>, Option<Uuid>);

pub(super) struct Partition {
    pub(super) topic: Topic,
    pub(super) topic_id: Option<Uuid>,
    pub(super) open: Option<Open>,
    pub(super) sequencer: Sequencer<Batch>,
    /// Batches in flight all use one connection, which keeps them in order.
    pub(super) connection: Option<Arc<Connection>>,
    /// Whether a request has gone without any reply since the last search of the log, and so may still arrive.
    pub(super) has_unanswered: bool,
    /// The id of the broker that the batches in flight went to, or that the next one will.
    pub(super) leader: i32,
    /// Failed attempts in a row, and the end of the pause after the last.
    pub(super) failures: u32,
    pub(super) retry_at: Option<Instant>,
    /// The metadata round that was asked for when the leader went missing, and when that was.
    pub(super) awaited_round: Option<(u64, Instant)>,
    pub(super) awaited: Option<Awaited>,
    /// What last stood in the way, for the message of a timeout.
    pub(super) obstacle: Option<Error>,
    /// Why no batch that is waiting now can be sent.
    pub(super) hopeless: Option<Error>,
}

impl Partition {
    pub(super) fn new(topic: Topic, (sequencer, topic_id): Resting) -> Self {
        Self {
            topic,
            topic_id,
            open: None,
            sequencer,
            connection: None,
            has_unanswered: false,
            leader: -1,
            failures: 0,
            retry_at: None,
            awaited_round: None,
            awaited: None,
            obstacle: None,
            hopeless: None,
        }
    }

    pub(super) fn rest(self) -> Resting {
        (self.sequencer, self.topic_id)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.oldest_id().is_none() && self.sequencer.in_flight() == 0
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.open.is_some() || !self.sequencer.is_all_sent()
    }

    pub(super) fn oldest_id(&self) -> Option<u64> {
        self.sequencer.first().map(|batch| batch.id).or(self.open.map(|open| open.id))
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.sequencer.first().map(|batch| batch.deadline).or(self.open.map(|open| open.deadline))
    }

    /// Why its first batch has not been acknowledged.
    pub(super) fn why_stuck(&self) -> Option<Error> {
        if let (Some(connection), 1..) = (&self.connection, self.sequencer.in_flight()) {
            return Some(connection.why_unanswered(self.obstacle.clone()));
        }
        let awaited = self.awaited.as_ref().map(|awaited| match awaited {
            Awaited::Connection(address) => still_connecting(address.clone()),
            Awaited::ProducerId => Error::new(ErrorKind::Timeout, Ungranted::ProducerId),
            Awaited::Admission => Error::new(ErrorKind::Timeout, Ungranted::Admission),
        });
        self.obstacle.clone().or(awaited)
    }

    /// Queues the open batch. If an appender has just sealed it, it stays `open` here until that notice is heard.
    pub(super) fn seal_open(&mut self, key: &PartitionKey, intake: &Intake, packer: Option<&mut Packer>) {
        if let Some(mut batch) = self.open.and_then(|open| intake.take_open(&self.topic, key.1, open.id)) {
            if let Some(packer) = packer {
                packer.accept(key, &mut batch);
            }
            self.open = None;
            self.sequencer.push_back(batch);
        }
    }
}

/// Which partitions have joined the transaction. One request for more is in flight at a time.
#[derive(Default)]
pub(super) struct Admission {
    admitted: BTreeSet<PartitionKey>,
    asked: Vec<PartitionKey>,
}

impl Admission {
    pub(super) fn has(&self, key: &PartitionKey) -> bool {
        self.admitted.contains(key)
    }

    pub(super) fn is_asking(&self) -> bool {
        !self.asked.is_empty()
    }

    pub(super) fn ask(&mut self, joining: &[Joining]) {
        self.asked = joining.iter().map(|one| (one.topic.shared_name().clone(), one.partition)).collect();
    }

    pub(super) fn granted(&mut self) {
        self.admitted.extend(mem::take(&mut self.asked));
    }
}
