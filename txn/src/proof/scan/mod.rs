//! Counts one transaction's records in one partition's batches, against the token. It does no I/O.

use fencepost_client::seam::Identity;
use fencepost_protocol::records::{RawBatch, RecordError};

use super::{Finding, Survivors};

/// What the batches from the token's first offset on have shown so far.
#[derive(Clone, Debug)]
pub(super) struct Scan {
    writer: Identity,
    first: i64,
    last: i64,
    records: u64,
    /// The offset to read next. It never passes the producer's first marker after the records.
    position: i64,
    log_start: i64,
    /// How many offsets the transaction's batches span. A batch keeps its span when compaction takes records from it.
    own_offsets: u64,
    /// How many offsets of the range belong to no batch. Compaction may have removed the transaction's from there.
    compacted_offsets: u64,
    /// The sequence of the transaction's first record at or after the position, if that is known.
    next_sequence: Option<i32>,
    /// Whether the log ends before the token's last offset, or has somebody else's batch at its first or last.
    is_cut: bool,
    has_marker_among_records: bool,
    has_records: bool,
    has_records_in_this_fetch: bool,
    /// Whether the marker of the latest records is yet to be seen in one fetch with them.
    has_undecided_records: bool,
    has_committed_records: bool,
    /// What the marker after the records says, if it came in one fetch with some of them.
    marker: Option<Finding>,
    is_at_marker: bool,
}

impl Scan {
    pub(super) fn new(writer: Identity, (first, last): (i64, i64), records: u64) -> Self {
        Self {
            writer,
            first,
            last,
            records,
            position: first,
            log_start: 0,
            own_offsets: 0,
            compacted_offsets: 0,
            next_sequence: None,
            is_cut: false,
            has_marker_among_records: false,
            has_records: false,
            has_records_in_this_fetch: false,
            has_undecided_records: false,
            has_committed_records: false,
            marker: None,
            is_at_marker: false,
        }
    }

    pub(super) fn position(&self) -> i64 {
        self.position
    }

    pub(super) fn last_offset(&self) -> i64 {
        self.last
    }

    /// Whether every offset of the token's range is accounted for.
    pub(super) fn is_past_the_records(&self) -> bool {
        self.position > self.last
    }

    /// Comes before the batches of each fetch.
    pub(super) fn begin_fetch(&mut self, log_start: i64) {
        self.log_start = self.log_start.max(log_start);
        if log_start > self.position {
            self.position = log_start;
            self.next_sequence = None;
        }
        self.has_records_in_this_fetch = false;
    }

    /// Takes the next batch.
    pub(super) fn read(&mut self, batch: &RawBatch) -> Result<(), RecordError> {
        if self.is_at_marker || batch.last_offset() < self.position {
            return Ok(());
        }
        let from = batch.base_offset().max(self.position);
        self.compacted_offsets += distance(self.position, from.min(self.last.saturating_add(1)));
        if from > self.position {
            self.next_sequence = None;
        }
        self.position = batch.last_offset() + 1;

        if self.is_own(batch) {
            self.own_offsets += distance(from, self.position);
            self.next_sequence = Some(sequence_after(batch));
            self.has_records |= batch.count() > 0;
            self.has_records_in_this_fetch |= batch.count() > 0;
            self.has_undecided_records |= batch.count() > 0;
            return Ok(());
        }
        // A log gives an offset out twice only after it was truncated.
        let offsets = batch.base_offset()..=batch.last_offset();
        self.is_cut |= offsets.contains(&self.first) || offsets.contains(&self.last);

        // A marker goes by the producer id alone: a timeout, and every marker of protocol v2, raises the epoch.
        if !batch.is_control() || batch.producer_id() != self.writer.id {
            return Ok(());
        }
        // The cleaner drops a transaction's marker after its records, so without them this may be a later one's.
        let marker = if self.has_records_in_this_fetch { batch.marker()? } else { None };
        if let Some(marker) = &marker {
            self.has_committed_records |= self.has_undecided_records && marker.committed;
            self.has_undecided_records = false;
        }
        if batch.base_offset() <= self.last {
            self.has_marker_among_records = true;
            return Ok(());
        }
        self.is_at_marker = true;
        self.position = batch.base_offset();
        self.marker = marker.map(|marker| if marker.committed { Finding::Committed } else { Finding::Aborted });
        Ok(())
    }

    /// Takes note that the log has no more batches, and ends at this offset.
    pub(super) fn end_of_log(&mut self, end: i64) {
        self.is_cut |= end <= self.last;
        self.compacted_offsets += distance(self.position, end.min(self.last.saturating_add(1)));
        self.position = self.position.max(self.last.saturating_add(1));
    }

    /// Whether the batch is one of the transaction's, though compaction may have emptied it.
    pub(super) fn is_own(&self, batch: &RawBatch) -> bool {
        batch.producer_id() == self.writer.id
            && batch.producer_epoch() == self.writer.epoch
            && batch.is_transactional()
            && !batch.is_control()
            && self.first <= batch.base_offset()
            && batch.last_offset() <= self.last
    }

    /// What lies between the position and the transaction's last batch, if their sequences can tell.
    pub(super) fn gap_before(&self, last_batch: &LastBatch) -> Option<Gap> {
        let records = u64::try_from(last_batch.base_sequence.wrapping_sub(self.next_sequence?) & i32::MAX).ok()?;
        let offsets = u64::try_from(last_batch.base_offset - self.position).ok()?;
        (records <= offsets).then_some(Gap { records, offsets })
    }

    /// The scan as it would be after reading through the last batch, had it met no marker on the way.
    ///
    /// A broker appends a producer's batches only in an unbroken run of sequences, and an election cuts only the end
    /// of a log. So two batches that are in the log vouch for every sequence between them.
    pub(super) fn skipped_to(&self, last_batch: &LastBatch) -> Option<Self> {
        let gap = self.gap_before(last_batch)?;
        let position = self.last.saturating_add(1);
        let own_offsets = self.own_offsets + gap.records + distance(last_batch.base_offset, position);
        Some(Self { position, own_offsets, ..self.clone() })
    }

    /// How many records the log is known not to hold. Only for a scan that is past the records.
    pub(super) fn missing_records(&self) -> u64 {
        let unaccounted = self.records.saturating_sub(self.own_offsets + self.compacted_offsets);
        unaccounted.max(u64::from(self.is_cut))
    }

    /// What became of the records that were read, unless it takes a probe.
    pub(super) fn survivors(&self) -> Survivors {
        if self.has_committed_records {
            Survivors::Committed
        } else if self.has_undecided_records {
            Survivors::Unknown
        } else {
            Survivors::NotCommitted
        }
    }

    /// The finding, unless it takes a probe. Only for a scan that is past the records.
    pub(super) fn finding(&self) -> Option<Finding> {
        let is_head_deleted = self.log_start > self.first;
        if self.is_cut || (self.missing_records() > 0 && !is_head_deleted) {
            Some(Finding::Truncated)
        } else if !self.has_records {
            Some(Finding::Gone)
        } else if self.has_marker_among_records {
            Some(Finding::Torn)
        } else {
            self.marker
        }
    }
}

/// Where the transaction's last batch begins.
#[derive(Clone, Copy, Debug)]
pub(super) struct LastBatch {
    base_offset: i64,
    base_sequence: i32,
}

impl LastBatch {
    pub(super) fn of(batch: &RawBatch) -> Self {
        Self { base_offset: batch.base_offset(), base_sequence: batch.base_sequence() }
    }
}

/// A part of the token's range that has not been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Gap {
    /// How many of the transaction's records were written there.
    records: u64,
    offsets: u64,
}

impl Gap {
    /// Whether some offset there is not one of the transaction's records, and so might be a marker.
    pub(super) fn may_hold_marker(self) -> bool {
        self.offsets > self.records
    }

    /// Whether records there could lie between two markers, and so have a fate that neither end of the range shares.
    pub(super) fn may_hold_transaction(self) -> bool {
        self.records > 0 && self.offsets >= self.records + 2
    }
}

fn distance(from: i64, to: i64) -> u64 {
    u64::try_from(to.saturating_sub(from)).unwrap_or(0)
}

/// Sequences wrap from `i32::MAX` to 0.
fn sequence_after(batch: &RawBatch) -> i32 {
    let span = (batch.last_offset() - batch.base_offset()) as i32;
    batch.base_sequence().wrapping_add(span).wrapping_add(1) & i32::MAX
}

#[cfg(test)]
mod tests;
