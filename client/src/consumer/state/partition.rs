//! How far one partition has been fetched and read.

use fencepost_protocol::Uuid;
use tokio::time::Instant;

use crate::cluster::Topic;
use crate::consumer::assignment::Start;
use crate::consumer::config::Isolation;
use crate::consumer::watermarks::Watermarks;
use crate::error::{Compose, Error};

/// The leader epoch that stands for "not known".
pub(in crate::consumer) const NO_EPOCH: i32 = -1;

#[derive(Debug)]
pub(in crate::consumer) struct Partition {
    pub(super) topic: Topic,
    pub(super) index: i32,
    /// The first offset that the user has not been given. The queue holds what lies between it and the cursor.
    pub(super) position: Start,
    /// Where the next fetch starts.
    pub(super) cursor: Start,
    /// The leader epochs of the records before the position and before the cursor.
    pub(super) epoch: i32,
    pub(super) cursor_epoch: i32,
    /// The leader epoch in which the log was found to lead up to the cursor.
    pub(super) validated_in: i32,
    /// The leader epoch that came with a stored position, until the metadata is known to have reached it.
    pub(super) stored_epoch: i32,
    /// The position holds only if the group turns out to have no offset.
    pub(super) awaits_committed: bool,
    /// The first offset fetched since the partition was assigned or sought.
    pub(super) origin: Option<i64>,
    pub(super) until: i64,
    /// The offset and leader epoch to commit.
    pub(super) mark: Option<(i64, i32)>,
    /// Tells its batches from those of before it was last assigned, or sent back to the group's offset.
    pub(super) tenure: u64,
    /// The user has let go of it, and only its mark still matters.
    pub(super) leaving: bool,
    pub(super) replica: Option<Replica>,
    /// It had records to read, and the last reply had no room for them.
    pub(super) passed_over: bool,
    /// The topic that the offsets belong to, or zero if any will do.
    pub(super) topic_id: Uuid,
    /// Grows when the cursor is moved back or away, which voids whatever was asked for or taken before.
    pub(super) generation: u64,
    pub(super) phase: Phase,
    pub(super) paused: bool,
    /// It is worth catching up if a poll leaves without it. Once that has found nothing, it waits for the next poll.
    pub(super) eager: bool,
    pub(super) not_before: Option<Instant>,
    /// When its unbroken run of failures began, and how many there are.
    pub(super) failing: Option<(Instant, u32)>,
    /// The turn in which it last got records. Those that have waited longest are asked for first.
    pub(super) served: u64,
    pub(super) watermarks: Option<Watermarks>,
}

/// The follower that a leader has sent the reader to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Replica {
    pub(super) node: i32,
    pub(super) leader_epoch: i32,
    pub(super) until: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Idle,
    /// A request for it is in flight.
    Asked,
    /// Its error is in the queue, and nothing is fetched until the user has that.
    Halted,
}

impl Partition {
    pub(in crate::consumer) fn new(topic: Topic, index: i32, (offset, epoch): (i64, i32), until: Option<i64>) -> Self {
        Self {
            topic_id: topic.id().unwrap_or_default(),
            topic,
            index,
            position: Start::Offset(offset),
            cursor: Start::Offset(offset),
            epoch,
            cursor_epoch: epoch,
            validated_in: NO_EPOCH,
            stored_epoch: epoch,
            awaits_committed: false,
            origin: None,
            mark: None,
            tenure: 0,
            leaving: false,
            replica: None,
            passed_over: false,
            until: until.unwrap_or(i64::MAX),
            generation: 0,
            phase: Phase::Idle,
            paused: false,
            eager: true,
            not_before: None,
            failing: None,
            served: 0,
            watermarks: None,
        }
    }

    /// Starts at the group's offset, or else at `start`.
    pub(in crate::consumer) fn from_committed(topic: Topic, index: i32, start: Start, until: Option<i64>) -> Self {
        let fresh = Self::new(topic, index, (0, NO_EPOCH), until);
        Self { position: start, cursor: start, awaits_committed: true, topic_id: Uuid::ZERO, ..fresh }
    }

    /// The position, unless it is still being looked up.
    pub(in crate::consumer) fn offset(&self) -> Option<i64> {
        match self.position {
            Start::Offset(offset) if !self.awaits_committed => Some(offset),
            _ => None,
        }
    }

    /// Sets the position of a partition that has nothing queued.
    pub(super) fn place(&mut self, offset: i64, epoch: i32) {
        (self.position, self.cursor) = (Start::Offset(offset), Start::Offset(offset));
        (self.epoch, self.cursor_epoch) = (epoch, epoch);
    }

    pub(super) fn name(&self) -> (String, i32) {
        (self.topic.name().to_owned(), self.index)
    }

    /// Whether a leader has come since the record before the cursor was written, and may not have it.
    pub(super) fn needs_validation(&self, leader_epoch: i32) -> bool {
        self.cursor_epoch >= 0 && leader_epoch > self.cursor_epoch.max(self.validated_in)
    }

    pub(in crate::consumer) fn watermarks(&self) -> Option<Watermarks> {
        self.watermarks
    }

    pub(in crate::consumer) fn lag(&self, isolation: Isolation) -> Option<i64> {
        Some(self.watermarks?.end(isolation).saturating_sub(self.offset()?).max(0))
    }

    pub(in crate::consumer) fn key(&self) -> (&str, i32) {
        (self.topic.name(), self.index)
    }

    pub(super) fn is_finished(&self) -> bool {
        !self.leaving && self.offset().is_some_and(|offset| offset >= self.until)
    }

    pub(super) fn needs_request(&self) -> bool {
        let wanted = match self.cursor {
            Start::Offset(offset) if !self.awaits_committed => offset < self.until && !self.paused,
            _ => true,
        };
        wanted && !self.leaving && self.phase == Phase::Idle
    }

    /// Says in an error which partition it is about, and where.
    pub(super) fn blame(&self, at: Start, error: Error) -> Error {
        let (topic, index) = self.key();
        error.during(match at {
            _ if self.awaits_committed => format!("find the group's offset for partition {index} of topic {topic:?}"),
            Start::Time(time) => format!("find time {time} in partition {index} of topic {topic:?}"),
            Start::Offset(offset) => format!("read partition {index} of topic {topic:?} at offset {offset}"),
            Start::Beginning => format!("find the beginning of partition {index} of topic {topic:?}"),
            Start::End => format!("find the end of partition {index} of topic {topic:?}"),
        })
    }
}
