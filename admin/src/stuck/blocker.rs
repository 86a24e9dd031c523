//! What a scan finds.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencepost_client::Error;
use fencepost_client::seam::request::Partition;
use fencepost_protocol::records::RawBatch;

use super::guard::Standing;
use super::owners::Owner;
use crate::{ActiveProducer, Repair, TransactionDescription, Verdict};

/// The result of [`Admin::diagnose`](crate::Admin::diagnose).
#[derive(Clone, Debug)]
#[must_use = "the scan may be incomplete; look at `gaps`"]
pub struct Diagnosis {
    pub(super) blockers: Vec<Blocker>,
    pub(super) gaps: Vec<Error>,
    pub(super) partitions_scanned: usize,
}

/// A transaction that stayed open in a partition throughout a scan, and so holds back readers of committed records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub(super) verdict: Verdict,
    pub(super) partition: Partition,
    pub(super) start_offset: i64,
    pub(super) producer: ActiveProducer,
    /// Shared, because a description lists every partition of a transaction and each of them has a blocker.
    pub(super) owner: Option<Arc<Owner>>,
    pub(super) log_start: i64,
    pub(super) high_watermark: i64,
    pub(super) first_epoch: Option<i16>,
    pub(super) markers: Vec<LoggedMarker>,
    pub(super) groups: Vec<String>,
}

/// A marker that ended one of a producer's earlier transactions in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoggedMarker {
    pub(super) offset: i64,
    pub(super) producer_epoch: i16,
    pub(super) is_commit: bool,
    pub(super) timestamp: i64,
}

impl Diagnosis {
    /// What was found, by topic, partition and start offset.
    pub fn blockers(&self) -> &[Blocker] {
        &self.blockers
    }

    /// What could not be asked, so that blockers may be missing or have the verdict [`Unknown`](Verdict::Unknown).
    pub fn gaps(&self) -> &[Error] {
        &self.gaps
    }

    /// Whether there is no gap. Topics that ACLs hide altogether cannot be noticed.
    pub fn is_complete(&self) -> bool {
        self.gaps.is_empty()
    }

    /// How many partitions answered.
    pub fn partitions_scanned(&self) -> usize {
        self.partitions_scanned
    }
}

impl Blocker {
    /// Why it is open.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.partition.0
    }

    /// The partition.
    pub fn partition(&self) -> i32 {
        self.partition.1
    }

    /// The offset of its first record, which readers of committed records do not pass.
    pub fn start_offset(&self) -> i64 {
        self.start_offset
    }

    /// The start offset, or the log's start if the first records have been deleted.
    pub fn first_readable_offset(&self) -> i64 {
        self.start_offset.max(self.log_start)
    }

    /// How many offsets, of any producer, lie between [`first_readable_offset`](Self::first_readable_offset) and the
    /// high watermark.
    pub fn held_back(&self) -> u64 {
        self.high_watermark.saturating_sub(self.first_readable_offset()).try_into().unwrap_or(0)
    }

    /// The producer id of its records.
    pub fn producer_id(&self) -> i64 {
        self.producer.producer_id()
    }

    /// The epoch of its last record, which a marker must carry.
    pub fn producer_epoch(&self) -> i16 {
        self.producer.producer_epoch()
    }

    /// The epoch of its first record, if that could be read.
    pub fn first_epoch(&self) -> Option<i16> {
        self.first_epoch
    }

    /// The transactional id that has the producer id, if one was found.
    pub fn transactional_id(&self) -> Option<&str> {
        self.owner.as_ref().map(|owner| owner.transactional_id.as_str())
    }

    /// What the coordinator holds for that id.
    pub fn owner(&self) -> Option<&TransactionDescription> {
        self.owner.as_ref().map(|owner| &owner.description)
    }

    /// The repair that needs no judgement, for [`Admin::repair`](crate::Admin::repair).
    ///
    /// It is `None` where a person must choose: the verdict proves no marker right, or the owner
    /// [can interfere](Self::owner_can_interfere) and has a transaction open, which a fence would abort.
    pub fn repair(&self) -> Option<Repair> {
        let repair = match self.verdict {
            Verdict::Hanging | Verdict::UnmarkedAbort => Repair::abort(self.topic(), self.partition()),
            Verdict::UnmarkedCommit => Repair::commit(self.topic(), self.partition()),
            _ => return None,
        };
        (self.standing() != Standing::Busy).then(|| repair.of(self))
    }

    /// Whether the owner could begin writing to the partition between a repair's last check and its marker, which
    /// would tear that transaction. [`Admin::repair`](crate::Admin::repair) fences such an owner first.
    pub fn owner_can_interfere(&self) -> bool {
        self.verdict != Verdict::Unknown && matches!(self.standing(), Standing::Idle | Standing::Busy)
    }

    /// Whether a later sample of the partition shows the same transaction.
    pub(super) fn is_shown_by(&self, now: &ActiveProducer) -> bool {
        now.producer_id() == self.producer_id() && now.start_offset() == Some(self.start_offset)
    }

    pub(super) fn standing(&self) -> Standing {
        match &self.owner {
            None => Standing::Unseen,
            Some(owner) if owner.lists(&self.partition) => Standing::ListsPartition,
            Some(owner) if owner.description.producer_epoch() > self.producer_epoch() => Standing::LaterEpoch,
            Some(owner) if owner.description.state().is_unfinished() => Standing::Busy,
            Some(_) => Standing::Idle,
        }
    }

    /// The producer's last few markers before the start offset, oldest first. They are looked for only where the owner
    /// does not account for the transaction, and only within a few thousand offsets.
    pub fn nearby_markers(&self) -> &[LoggedMarker] {
        &self.markers
    }

    /// The groups that it stops, as far as they can be seen, by name.
    ///
    /// They are those whose committed offset in the partition is not past the start offset. In `__consumer_offsets`
    /// they are those whose offsets the transaction holds: their consumers cannot start, at any isolation level.
    pub fn groups(&self) -> &[String] {
        &self.groups
    }
}

impl LoggedMarker {
    /// The marker in this batch, if it holds one.
    pub(super) fn of(batch: &RawBatch) -> Option<Self> {
        let marker = batch.marker().ok()??;
        Some(Self {
            offset: batch.base_offset(),
            producer_epoch: batch.producer_epoch(),
            is_commit: marker.committed,
            timestamp: batch.max_timestamp(),
        })
    }

    /// Its offset.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The producer epoch that it carries.
    pub fn producer_epoch(&self) -> i16 {
        self.producer_epoch
    }

    /// Whether it commits, or else aborts.
    pub fn is_commit(&self) -> bool {
        self.is_commit
    }

    /// When it was written, by the leader's clock.
    pub fn written_at(&self) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::from_millis(self.timestamp.try_into().ok()?))
    }
}
