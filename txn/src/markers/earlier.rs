//! What is known of the last write under a producer id to a partition or a group.

use std::collections::BTreeMap;
use std::sync::Arc;

use fencepost_client::seam::request::Partition;
use fencepost_protocol::Uuid;

use super::GroupWrite;
use crate::coordinator::{Decision, Predecessor};
use crate::{Token, TokenPartition};

/// Somewhere that a transaction leaves a marker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Partition(Partition),
    /// The partition of `__consumer_offsets` that holds this group.
    Group(String),
}

pub(crate) type EarlierWrites = BTreeMap<Place, EarlierWrite>;

/// A write of a transaction that has ended, whose marker has not been seen.
#[derive(Clone, Debug)]
pub(crate) struct EarlierWrite {
    pub(crate) author: Author,
    /// The first and the last offset that were acknowledged.
    pub(crate) offsets: Option<(i64, i64)>,
    /// How many records that was.
    pub(crate) records: u64,
    pub(crate) topic_id: Option<Uuid>,
    /// The partition's leader epoch before the first write.
    pub(crate) leader_epoch: Option<i32>,
    /// For a [`Place::Group`], the offsets.
    pub(crate) group: Option<GroupWrite>,
    /// Whether only certain evidence counts against it: its marker was seen once, or it may never have been made.
    pub(crate) is_presumed_closed: bool,
    /// The transaction may never have added the partition, so records of an earlier epoch there are not its own.
    pub(crate) is_a_guess: bool,
    /// Its writer may have stored it after Kafka skipped the marker, so no election need lie between it and now.
    pub(crate) may_follow_its_abort: bool,
}

/// Whose write it is.
#[derive(Clone, Debug)]
pub(crate) enum Author {
    /// One transaction. Without a decision, its token may still prove one from the other partitions' markers.
    Transaction { epoch: i16, decision: Option<Decision>, token: Option<Token> },
    /// Whoever had the transactional id before this producer took it at `taken_at`. Nothing says where they wrote.
    Predecessor { taken_at: i16, last: Arc<Predecessor> },
}

impl EarlierWrite {
    pub(crate) fn by(author: Author) -> Self {
        Self {
            author,
            offsets: None,
            records: 0,
            topic_id: None,
            leader_epoch: None,
            group: None,
            is_presumed_closed: false,
            is_a_guess: false,
            may_follow_its_abort: false,
        }
    }

    /// A write whose records were acknowledged.
    pub(crate) fn of(written: &TokenPartition, author: Author) -> Self {
        Self { offsets: written.offsets, records: written.records, topic_id: written.topic_id(), ..Self::by(author) }
    }

    /// The place was seen without a leader, so Kafka may have skipped its marker.
    ///
    /// Only the marker tells a partition that a predecessor is fenced. Without it, a leader that does not verify
    /// transactions still takes that writer's v1 batches.
    pub(crate) fn note_no_leader(&mut self, place: &Place) {
        self.may_follow_its_abort =
            self.author.is_predecessor() && self.author.decision(place) == Some(Decision::Abort);
    }

    /// The epoch and the records of a committed write, if its partition has had an election since.
    pub(crate) fn committed_before(&self, place: &Place, leader_epoch: i32) -> Option<(i16, TokenPartition)> {
        let (Place::Partition((topic, partition)), Some(written_at)) = (place, self.leader_epoch) else { return None };
        let written = || TokenPartition {
            topic: topic.as_str().into(),
            topic_id: self.topic_id.unwrap_or(Uuid::ZERO),
            partition: *partition,
            offsets: self.offsets,
            records: self.records,
        };
        let is_at_risk = written_at < leader_epoch && self.author.decision(place) == Some(Decision::Commit);
        is_at_risk.then(|| (self.author.last_epoch(), written()))
    }

    /// The writes of a token's transaction.
    pub(crate) fn all_of(token: &Token, decision: Option<Decision>) -> EarlierWrites {
        let author = Author::Transaction { epoch: token.producer_epoch(), decision, token: Some(token.clone()) };
        let writes = token
            .partitions()
            .iter()
            .map(|written| (Place::Partition(written.key()), Self::of(written, author.clone())));
        writes.collect()
    }
}

impl Author {
    /// The highest epoch that its records can have.
    pub(super) fn last_epoch(&self) -> i16 {
        match self {
            Self::Transaction { epoch, .. } => *epoch,
            Self::Predecessor { taken_at, .. } => taken_at - 1,
        }
    }

    /// The decision for whatever it has open in a place, as far as that is known without reading a log.
    pub(crate) fn decision(&self, place: &Place) -> Option<Decision> {
        match (self, place) {
            (Self::Transaction { decision, .. }, _) => *decision,
            (Self::Predecessor { last, .. }, Place::Partition(partition)) => {
                let (decision, listed) = last.unfinished.as_ref()?;
                listed.binary_search(partition).ok().map(|_| *decision)
            }
            (Self::Predecessor { .. }, Place::Group(_)) => None,
        }
    }

    pub(super) fn is_predecessor(&self) -> bool {
        matches!(self, Self::Predecessor { .. })
    }
}
