//! Finds out whether an earlier salvage has committed its copies, even if its receipt is gone.
//!
//! A receipt can be missing after a commit: its salvager died before making it last and it has expired, its topic was
//! deleted, or a broker before 4.0 dropped it when it refused an overtaken salvager's late TxnOffsetCommit. So whenever
//! there is a sign that a salvage began, the logs are searched for its copies. The copies follow the originals, and
//! retention and the cleaner both work from the oldest record on. So while all originals are there, and nothing can be
//! republished otherwise, every committed copy is there too.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use fencepost_client::seam::log::{LeaderCheck, RecordDecoder, damaged};
use fencepost_client::seam::{Identity, Internals};
use fencepost_client::{Error, Isolation, Result};
use fencepost_protocol::records::RawBatch;
use snafu::Snafu;

use super::originals::{Survey, unless_topic_is_gone, writer_of};
use super::progress::Tracker;
use super::receipt::{Mark, Receipt};
use super::{Salvage, SalvageStep};
use crate::inquiry::lowest_broker_setting;
use crate::{Resolution, Token, TokenPartition};

/// How long a cluster is taken to keep offsets if its brokers do not tell.
const ASSUMED_RETENTION: Duration = Duration::from_secs(24 * 3600);

/// What earlier salvages of a token have come to.
#[derive(Debug)]
pub(crate) enum Earlier {
    Republished(Receipt),
    NotFound(Absence),
}

/// A search that found no committed copies.
#[derive(Debug, Default)]
pub(crate) struct Absence {
    /// The producer ids under which salvages have begun.
    producer_ids: BTreeSet<i64>,
    /// In the token's order. A salvage that leaves a mark has ruled out every salvage before it.
    marks: Vec<Option<Mark>>,
    /// Whether records are gone among which the copies could have been.
    has_gaps: bool,
    /// The producer ids of copies that have no marker yet.
    pub(super) open_copies: BTreeSet<i64>,
    /// In the token's order: how other producers' committed transactions begin, if the marks may not name every salvager.
    strangers: Vec<BTreeSet<u64>>,
}

impl Absence {
    /// Whether copies could be committed although none were found. That cannot be while all originals are there.
    pub(crate) fn has_gaps(&self) -> bool {
        self.has_gaps
    }

    /// Whether a transaction has committed that could be the copies of a salvager whose marks were replaced.
    pub(super) fn has_strangers(&self) -> bool {
        self.strangers.iter().any(|openings| !openings.is_empty())
    }

    /// Fails if such a transaction begins as the originals do.
    pub(super) fn check_strangers(&self, survey: &Survey) -> Result<()> {
        let mut partitions = self.strangers.iter().zip(&survey.openings);
        let is_alike = partitions.any(|(theirs, ours)| ours.is_some_and(|ours| theirs.contains(&ours)));
        if is_alike { Err(unknown(Doubt::Stranger)) } else { Ok(()) }
    }

    pub(super) fn producer_ids(&self) -> impl Iterator<Item = i64> {
        self.producer_ids.iter().copied()
    }

    /// The offsets for the next attempt's marks, given where the logs ended before this search.
    pub(super) fn mark_offsets(&self, token: &Token, ends: &[i64]) -> Vec<i64> {
        let offset = |(index, (written, &end)): (usize, (&TokenPartition, &i64))| match self.marks.get(index) {
            Some(Some(mark)) => mark.offset.min(end),
            _ if self.open_copies.is_empty() => end,
            _ => after_originals(written),
        };
        token.partitions().iter().zip(ends).enumerate().map(offset).collect()
    }
}

#[derive(Debug, Snafu)]
enum Doubt {
    #[snafu(display(
        "an earlier salvage may have republished it, and neither its receipt nor its copies are left to tell"
    ))]
    Untraceable,
    #[snafu(display(
        "it may have been republished already: it is older than the cluster keeps a receipt of format 1, and in each \
         of its partitions a committed transaction begins with the same record; nothing was republished now"
    ))]
    LookAlike,
    #[snafu(display(
        "it may have been republished already: an earlier salvage began, there is no receipt, and another producer's \
         committed transaction begins with the same record; nothing was republished now"
    ))]
    Stranger,
}

/// What one partition shows of the copies.
#[derive(Debug, Default)]
struct Search {
    /// The writer and the number of committed copies.
    committed: Option<(Identity, u64)>,
    /// The epoch of the leader that was read. `None` if the topic is gone.
    leader_epoch: Option<i32>,
    /// The producer ids of copies that have no marker yet.
    open_copies: BTreeSet<i64>,
    /// Whether every record from the start of the search to the end of the log is still there.
    is_intact: bool,
    /// The [`opening`] of each other committed transaction, if the search was to note them.
    strangers: BTreeSet<u64>,
}

impl Salvage {
    /// Looks for earlier salvages, and changes nothing. A rival may commit right afterwards.
    pub(crate) async fn look_up_earlier(&self) -> Result<Earlier> {
        self.find_earlier(None).await
    }

    /// Looks for earlier salvages, none of which can commit any more, since the caller has taken their transactional id
    /// as `ours`.
    pub(super) async fn settle_earlier(&self, ours: Identity) -> Result<Earlier> {
        self.find_earlier(Some(ours)).await
    }

    async fn find_earlier(&self, ours: Option<Identity>) -> Result<Earlier> {
        // The marks come first, because they are left to expire once the receipt lasts.
        let marks = self.read_marks().await?;
        if let Some(mut receipt) = self.read_receipt().await? {
            if receipt.producer_id.is_none() {
                receipt.producer_id = self.last_salvager().await.ok().flatten().map(|salvager| salvager.id);
            }
            return Ok(Earlier::Republished(receipt));
        }
        let predecessor = match ours {
            Some(ours) => (ours.epoch > 0).then(|| Identity { id: ours.id, epoch: ours.epoch - 1 }),
            None => self.last_salvager().await?,
        };
        let is_marked = marks.iter().any(Option::is_some);
        if let Some(predecessor) = predecessor.filter(|_| !is_marked)
            && let Some(receipt) = self.read_spare_receipts(predecessor.epoch).await?
        {
            return Ok(Earlier::Republished(receipt));
        }
        let mut producer_ids: BTreeSet<_> = marks.iter().flatten().map(|mark| mark.producer_id).collect();
        producer_ids.extend(predecessor.map(|predecessor| predecessor.id));
        if producer_ids.is_empty() {
            return Ok(Earlier::NotFound(Absence::default()));
        }

        // Nothing fences an OffsetCommit, so a late one can replace the marks of a later salvager. If the transactional id
        // expired between the two and has again since, nothing names the producer id of that salvager's copies.
        let may_be_stale = marks.iter().flatten().any(|mark| Some(mark.producer_id) != predecessor.map(|last| last.id));
        let mut tracker = Tracker::start(self, SalvageStep::Checking, 0);
        let mut searches = Vec::new();
        for (written, mark) in self.token.partitions().iter().zip(&marks) {
            let from = mark.map_or_else(|| after_originals(written), |mark| mark.offset);
            let is_copy =
                |batch: &RawBatch| Ok(producer_ids.contains(&batch.producer_id()) && Some(writer_of(batch)) != ours);
            searches.push(self.search(written, from, is_copy, may_be_stale, &mut tracker).await?);
        }
        if let Some((copier, _)) = searches.iter().find_map(|search| search.committed) {
            let left_out =
                self.token.partitions().iter().zip(&searches).map(|(written, search)| search.left_out(written));
            return Ok(Earlier::Republished(Receipt::of(copier, left_out.sum())));
        }
        let leaders = LeaderCheck::new(&self.client, self.token.partitions().iter().map(TokenPartition::topic));
        for (written, search) in self.token.partitions().iter().zip(&searches) {
            self.confirm_read(&leaders, written, search.leader_epoch).await?;
        }
        // A salvage that left no mark left no record out either, so any one partition would show its copies.
        let intact = searches.iter().filter(|search| search.is_intact).count();
        Ok(Earlier::NotFound(Absence {
            marks,
            has_gaps: if is_marked { intact < searches.len() } else { intact == 0 },
            strangers: searches.iter().map(|search| search.strangers.clone()).collect(),
            open_copies: searches.into_iter().flat_map(|search| search.open_copies).collect(),
            producer_ids,
        }))
    }

    /// Fails if a salvage that left no trace may have republished the records. All originals must still be there.
    pub(super) async fn check_for_look_alikes(&self, absence: &Absence) -> Result<()> {
        if !self.may_have_left_no_trace(absence).await {
            return Ok(());
        }
        let mut tracker = Tracker::start(self, SalvageStep::Checking, 0);
        let mut decoder = RecordDecoder::default();
        for written in self.token.partitions() {
            let mut originals = self.originals(written, self.client.settings().timeout).await?;
            let Some(original) = originals.next().await? else { return self.check_whole(&[(written, 0)]) };
            let original = FirstRecord::of(&mut decoder, &original)?;
            let is_copy =
                |batch: &RawBatch| Ok(batch.base_sequence() == 0 && FirstRecord::of(&mut decoder, batch)? == original);
            if self.search(written, after_originals(written), is_copy, false, &mut tracker).await?.committed.is_none() {
                return Ok(());
            }
        }
        Err(unknown(Doubt::LookAlike))
    }

    /// A salvage of format 1 left no mark, and both its receipt and its transactional id expire. Only the token's age
    /// says that this may have happened. A wrong clock alone hides nothing, while the broker remembers either of them.
    pub(super) async fn may_have_left_no_trace(&self, absence: &Absence) -> bool {
        if absence.marks.iter().any(Option::is_some) {
            return false;
        }
        let retention = match self.rules.receipt_retention {
            Some(retention) => retention,
            None => lowest_broker_setting(&self.client, "offsets.retention.minutes")
                .await
                .map_or(ASSUMED_RETENTION, |minutes| Duration::from_secs(minutes.saturating_mul(60))),
        };
        let now = self.client.runtime().timestamp() as u64;
        Duration::from_millis(now.saturating_sub(self.token.0.prepared_at)) >= retention
    }

    /// Reads a partition from an offset to the first commit marker that ends some copies, or else to its end.
    async fn search(
        &self,
        written: &TokenPartition,
        from: i64,
        mut is_copy: impl FnMut(&RawBatch) -> Result<bool>,
        notes_strangers: bool,
        tracker: &mut Tracker<'_>,
    ) -> Result<Search> {
        let searching = async {
            let (log, leader_epoch) = self.log_and_epoch(written, self.client.settings().timeout).await?;
            let leader_epoch = Some(leader_epoch);
            let mut reader = log.read(from..i64::MAX, Isolation::ReadUncommitted);
            let mut open_copies = BTreeMap::new();
            let mut decoder = RecordDecoder::default();
            let mut open_strangers = BTreeMap::<i64, u64>::new();
            let mut strangers = BTreeSet::new();
            let mut is_intact = true;
            let mut position = from;
            while let Some(batch) = reader.next().await? {
                if position == from {
                    tracker.extend((reader.end() - from).max(0) as u64);
                }
                tracker.advance((reader.position() - position) as u64);
                let is_full = i64::from(batch.count()) == batch.last_offset() - batch.base_offset() + 1;
                is_intact &= is_full && batch.base_offset() <= position;
                position = reader.position();

                let producer_id = batch.producer_id();
                if batch.is_control() {
                    let is_commit = batch.marker().map_err(damaged)?.is_some_and(|marker| marker.committed);
                    if let Some(copies) = open_copies.remove(&producer_id).filter(|_| is_commit) {
                        return Ok(Search {
                            committed: Some(copies),
                            leader_epoch,
                            open_copies: BTreeSet::new(),
                            is_intact,
                            strangers,
                        });
                    }
                    strangers.extend(open_strangers.remove(&producer_id).filter(|_| is_commit));
                } else if batch.is_transactional() && is_copy(&batch)? {
                    open_copies.entry(producer_id).or_insert((writer_of(&batch), 0)).1 += batch.count() as u64;
                } else if notes_strangers && batch.is_transactional() && batch.base_sequence() == 0 {
                    open_strangers.insert(producer_id, opening(&mut decoder, &batch)?);
                }
            }
            is_intact &= reader.position() == position;
            Ok(Search {
                committed: None,
                leader_epoch,
                open_copies: open_copies.into_keys().collect(),
                is_intact,
                strangers,
            })
        };
        Ok(unless_topic_is_gone(searching.await)?.unwrap_or_default())
    }
}

impl Search {
    /// How many of a partition's records a committed salvage is seen to have left out.
    fn left_out(&self, written: &TokenPartition) -> u64 {
        let copies = self.committed.map_or(0, |(_, count)| count);
        if self.is_intact && self.open_copies.is_empty() { written.records.saturating_sub(copies) } else { 0 }
    }
}

/// What a copy keeps of a batch's first record.
#[derive(PartialEq, Eq, Hash)]
struct FirstRecord {
    /// `None` where the broker sets the timestamps.
    timestamp: Option<i64>,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
}

impl FirstRecord {
    fn of(decoder: &mut RecordDecoder, batch: &RawBatch) -> Result<Option<Self>> {
        let first = decoder.records(batch)?.next().transpose()?;
        Ok(first.map(|record| Self {
            timestamp: (!batch.is_log_append_time()).then(|| record.timestamp()),
            key: record.key().map(<[u8]>::to_vec),
            value: record.value().map(<[u8]>::to_vec),
        }))
    }
}

/// A hash of what a copy keeps of a batch's first record.
pub(super) fn opening(decoder: &mut RecordDecoder, batch: &RawBatch) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    FirstRecord::of(decoder, batch)?.hash(&mut hasher);
    Ok(hasher.finish())
}

fn after_originals(written: &TokenPartition) -> i64 {
    written.offsets.map_or(0, |(_, last)| last.saturating_add(1))
}

pub(crate) fn untraceable() -> Error {
    unknown(Doubt::Untraceable)
}

/// The error for records that may or may not be visible.
fn unknown(doubt: Doubt) -> Error {
    Resolution::unknown(None, doubt.to_string()).into_error(None)
}
