//! How far one partition has been fetched and read.

use fencepost_protocol::Uuid;
use tokio::time::Instant;

use crate::cluster::Topic;
use crate::consumer::assignment::Start;
use crate::consumer::watermarks::Watermarks;
use crate::error::{Compose, Error};

#[derive(Debug)]
pub(in crate::consumer) struct Partition {
    pub(super) topic: Topic,
    pub(super) index: i32,
    /// The first offset that the user has not been given. The queue holds what lies between it and the cursor.
    pub(super) position: Start,
    /// Where the next fetch starts.
    pub(super) cursor: Start,
    pub(super) until: i64,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Idle,
    /// A request for it is in flight.
    Asked,
    /// Its error is in the queue, and nothing is fetched until the user has that.
    Halted,
}

impl Partition {
    pub(in crate::consumer) fn new(topic: Topic, index: i32, offset: i64, until: Option<i64>) -> Self {
        Self {
            topic_id: topic.id().unwrap_or_default(),
            topic,
            index,
            position: Start::Offset(offset),
            cursor: Start::Offset(offset),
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

    /// The position, unless it is still being looked up.
    pub(in crate::consumer) fn offset(&self) -> Option<i64> {
        match self.position {
            Start::Offset(offset) => Some(offset),
            Start::Beginning | Start::End => None,
        }
    }

    pub(in crate::consumer) fn watermarks(&self) -> Option<Watermarks> {
        self.watermarks
    }

    pub(in crate::consumer) fn key(&self) -> (&str, i32) {
        (self.topic.name(), self.index)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.offset().is_some_and(|offset| offset >= self.until)
    }

    pub(super) fn needs_request(&self) -> bool {
        let wanted = match self.cursor {
            Start::Offset(offset) => offset < self.until && !self.paused,
            Start::Beginning | Start::End => true,
        };
        wanted && self.phase == Phase::Idle
    }

    /// Says in an error which partition it is about, and where.
    pub(super) fn blame(&self, at: Start, error: Error) -> Error {
        let (topic, index) = self.key();
        error.during(match at {
            Start::Offset(offset) => format!("read partition {index} of topic {topic:?} at offset {offset}"),
            Start::Beginning => format!("find the beginning of partition {index} of topic {topic:?}"),
            Start::End => format!("find the end of partition {index} of topic {topic:?}"),
        })
    }
}
