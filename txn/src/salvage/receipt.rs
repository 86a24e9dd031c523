//! What a salvage stores in the cluster, all of it as offsets of groups that are named after the token.
//!
//! | What | Written | Lasts |
//! |---|---|---|
//! | A mark in each partition | Before the first copy | Until the receipt does |
//! | The receipt | In the copies' transaction | For `offsets.retention.minutes`: TxnOffsetCommit can ask for no more |
//! | The same receipt again | After the commit's markers | For good, by the retention of OffsetCommit v2 to v4 |

use std::time::Duration;

use fencepost_client::seam::request::{
    Call, Coordinator, FanOut, OffsetCommit, OffsetFetch, Partition, committed_offsets, describe_transaction_confirmed,
    offset_commit, offset_fetch,
};
use fencepost_client::seam::{Compose, Identity};
use fencepost_client::{ErrorKind, GroupOffset, Offsets, Result};
use fencepost_protocol::ErrorCode;

use super::Salvage;
use crate::{TokenPartition, Transaction};

const FORMAT: &str = "fencepost-receipt 2";
const A_CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// One request's offsets are one batch in `__consumer_offsets`, which takes a megabyte. Each repeats the group's name.
const BYTES_PER_COMMIT: usize = 512 << 10;

/// The proof that a token's copies are committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    /// The producer id of the copies. Format 1 does not have it.
    pub(crate) producer_id: Option<i64>,
    /// Their epoch, likewise.
    pub(crate) epoch: Option<i16>,
    /// How many superseded records have no copy.
    pub(crate) left_out: u64,
}

/// A salvage has begun under this producer id, and the partition has no committed copy below this offset.
///
/// That stays true when an overtaken salvager's mark replaces its successor's, but the successor's producer id is lost.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub(super) producer_id: i64,
    pub(super) offset: i64,
}

impl Receipt {
    /// Any offset in a receipt's place is a receipt, whatever its format.
    fn read(offset: &GroupOffset) -> Self {
        let left_out = field(offset, "left-out").unwrap_or(0);
        Self { producer_id: field(offset, "producer"), epoch: field(offset, "epoch"), left_out }
    }

    pub(super) fn of(copier: Identity, left_out: u64) -> Self {
        Self { producer_id: Some(copier.id), epoch: Some(copier.epoch), left_out }
    }

    fn metadata(self) -> String {
        let producer = self.producer_id.map(|id| format!(" producer={id}")).unwrap_or_default();
        let epoch = self.epoch.map(|epoch| format!(" epoch={epoch}")).unwrap_or_default();
        format!("{FORMAT}{producer}{epoch} left-out={}", self.left_out)
    }
}

impl Salvage {
    /// The transactional id of the copies, and the group of the receipt. It is part of the token's format.
    pub(super) fn name(&self) -> String {
        let Identity { id, epoch } = self.token.0.identity;
        format!("{}-salvage-{id}-{epoch}", self.token.transactional_id())
    }

    /// The producer id and epoch of the last salvager, if the coordinator remembers one. Kafka 2.8 cannot be asked.
    pub(super) async fn last_salvager(&self) -> Result<Option<Identity>> {
        match self.describe_salvager().await {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
            described => described,
        }
    }

    pub(super) async fn describe_salvager(&self) -> Result<Option<Identity>> {
        let coordinator = Coordinator::of_transaction(self.name());
        let described = describe_transaction_confirmed(&mut Call::new(&self.client), &coordinator).await;
        let described = described.map_err(|error| error.during(format!("describe {:?}", coordinator.key())))?;
        Ok(described.map(|described| described.identity()))
    }

    pub(super) async fn read_receipt(&self) -> Result<Option<Receipt>> {
        let offsets = self.read_offsets(&self.name(), &self.receipt_partitions()).await?;
        Ok(offsets.iter().next().map(|(_, _, offset)| Receipt::read(offset)))
    }

    /// Whether the group's coordinator holds a receipt whose transaction's marker it has not seen.
    pub(super) async fn has_pending_receipt(&self) -> Result<bool> {
        let partitions = self.receipt_partitions();
        let fetch = OffsetFetch { partitions: Some(&partitions), stable: true };
        let fetched = offset_fetch(&mut Call::new(&self.client), &Coordinator::of_group(self.name()), &fetch).await?;
        Ok(fetched.refused.values().any(|error| error.code() == Some(ErrorCode::UNSTABLE_OFFSET_COMMIT)))
    }

    /// Format 1 has a spare receipt for each epoch after the first, in case a broker before 4.0 drops the receipt.
    pub(super) async fn read_spare_receipts(&self, last_epoch: i16) -> Result<Option<Receipt>> {
        let partitions = self.receipt_partitions();
        let groups = (1..=last_epoch).map(|epoch| format!("{}-{epoch}", self.name())).collect();
        let fetch = OffsetFetch { partitions: Some(&partitions), stable: false };
        for fetched in FanOut::new(&self.client).ask_confirmed(&fetch, groups).await.into_values() {
            if let Some((_, _, offset)) = fetched?.all()?.iter().next() {
                return Ok(Some(Receipt::read(offset)));
            }
        }
        Ok(None)
    }

    pub(super) fn add_receipt(&self, txn: &Transaction, receipt: Receipt) {
        txn.send_offsets(&self.name(), &self.receipt_offsets(receipt));
    }

    /// Makes a committed receipt last, and lets the marks expire. After a failure the marks still lead to the copies.
    ///
    /// Until the group has its marker, the coordinator accepts a late duplicate of the TxnOffsetCommit. The offset that
    /// was written last stands, so the marker would then put an expiring receipt in place of this one. The marks
    /// therefore stay unless the caller `has_seen_markers`.
    pub(super) async fn keep_receipt(&self, receipt: Receipt, has_seen_markers: bool) {
        let keeping = async {
            self.commit_offsets(&self.name(), &self.receipt_offsets(receipt), Some(A_CENTURY)).await?;
            if !has_seen_markers {
                return Ok(());
            }
            self.commit_offsets(&self.mark_group(), &self.read_mark_offsets().await?, None).await
        };
        if let Err(error) = keeping.await {
            tracing::warn!(%error, "cannot make the receipt of a salvage last");
        }
    }

    /// Each partition's mark, in the token's order.
    pub(super) async fn read_marks(&self) -> Result<Vec<Option<Mark>>> {
        let offsets = self.read_mark_offsets().await?;
        let mark = |written: &TokenPartition| {
            let stored = offsets.get(written.topic(), written.partition)?;
            Some(Mark { producer_id: field(stored, "producer")?, offset: stored.next_offset() })
        };
        Ok(self.token.partitions().iter().map(mark).collect())
    }

    /// Stores a lasting mark for each partition, at its offset in `starts`.
    pub(super) async fn write_marks(&self, producer_id: i64, starts: &[i64]) -> Result<()> {
        let mut offsets = Offsets::new();
        for (written, &start) in self.token.partitions().iter().zip(starts) {
            let mark = offsets.insert(written.topic(), written.partition, start);
            mark.set_metadata(format!("{FORMAT} begun producer={producer_id}"));
        }
        self.commit_offsets(&self.mark_group(), &offsets, Some(A_CENTURY)).await
    }

    pub(super) fn mark_group(&self) -> String {
        format!("{}-begun", self.name())
    }

    async fn read_mark_offsets(&self) -> Result<Offsets> {
        self.read_offsets(&self.mark_group(), &self.partitions()).await
    }

    /// An offset is deleted along with its topic, so the receipt is stored for the first partition of every topic.
    pub(super) fn receipt_partitions(&self) -> Vec<Partition> {
        let mut partitions = self.partitions();
        partitions.dedup_by(|later, first| later.0 == first.0);
        partitions
    }

    fn receipt_offsets(&self, receipt: Receipt) -> Offsets {
        let mut offsets = Offsets::new();
        for (topic, partition) in self.receipt_partitions() {
            offsets.insert(&topic, partition, 0).set_metadata(receipt.metadata());
        }
        offsets
    }

    async fn read_offsets(&self, group: &str, partitions: &[Partition]) -> Result<Offsets> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let fetch = OffsetFetch { partitions: Some(partitions), stable: false };
        committed_offsets(&mut Call::new(&self.client), &Coordinator::of_group(group), &fetch).await
    }

    async fn commit_offsets(&self, group: &str, offsets: &Offsets, retention: Option<Duration>) -> Result<()> {
        let coordinator = Coordinator::of_group(group);
        let offsets: Vec<_> = offsets.iter().collect();
        for chunk in offsets.chunks(BYTES_PER_COMMIT.div_ceil(group.len() + 400)) {
            let mut offsets = Offsets::new();
            for &(topic, partition, offset) in chunk {
                offsets.insert(topic, partition, 0).clone_from(offset);
            }
            let mut commit = OffsetCommit::new(&offsets).skip_missing(true);
            if let Some(retention) = retention {
                commit = commit.retention(retention);
            }
            let committed = offset_commit(&mut Call::new(&self.client), &coordinator, &commit).await;
            committed.map_err(|error| error.during(format!("store offsets in group {group:?}")))?;
        }
        Ok(())
    }
}

/// The writer of the transaction that a transactional id salvages, if it is the id of a salvage.
pub(super) fn salvaged_writer(transactional_id: &str) -> Option<Identity> {
    let (_, writer) = transactional_id.rsplit_once("-salvage-")?;
    let (id, epoch) = writer.split_once('-')?;
    Some(Identity { id: id.parse().ok()?, epoch: epoch.parse().ok()? })
}

/// The value of `name=value` in an offset's metadata.
fn field<T: std::str::FromStr>(offset: &GroupOffset, name: &str) -> Option<T> {
    let mut fields = offset.metadata()?.split(' ').filter_map(|field| field.split_once('='));
    fields.find(|(found, _)| *found == name)?.1.parse().ok()
}
