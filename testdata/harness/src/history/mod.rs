//! What clients were told, checked against what the logs hold. It shares no code with the client.
//!
//! A workload writes values that this module makes, and notes each answer. There are two kinds. A [`Unit`] is written
//! once and is visible whole or not at all: a transaction, or one record outside any. A [`Feed`] is a numbered input that
//! is written again after each failure, and must come out exactly once.

mod check;
mod log;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use log::PartitionLog;
use log::{Fate, Name, parse};

/// Everything that the clients of one run did and heard.
#[derive(Debug, Default)]
pub struct History {
    units: Vec<Written>,
    feeds: Vec<u64>,
    /// Each reader's values, by partition.
    readings: Vec<Vec<Vec<String>>>,
    /// Each stream's group offset at the end.
    offsets: Vec<(u64, Option<i64>)>,
    faults: Vec<String>,
    /// The cluster was replaced, so what was open then never ended.
    is_cut_short: bool,
    /// The partition and offset of each record whose commit marker an unclean election took.
    cut_commits: BTreeSet<(usize, i64)>,
}

/// A transaction, or one record outside any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(usize);

/// A numbered input that goes to one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feed(usize);

/// What a client was told of a [`Unit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// Its own records are committed.
    Committed,
    /// A proof that could read every log found all its records there, and committed.
    Whole,
    /// Its own records are not committed, and never will be.
    NotCommitted,
    /// Its records or their copies are visible.
    Salvaged,
    /// Some of its records are committed and others are not.
    Torn,
}

#[derive(Debug, Default)]
struct Written {
    stream: u64,
    /// How many values were made, and which of them the client took.
    made: u32,
    taken: Vec<u32>,
    may_commit: bool,
    may_salvage: bool,
    has_offset: bool,
    claims: Vec<(Claim, String)>,
    /// Who wrote the originals, kept for when an unclean election takes them.
    writer: Option<i64>,
    /// The records that an unclean election took.
    truncated: BTreeSet<u32>,
    /// Retention took some of its records, which the checker is still shown.
    has_expired: bool,
    /// Those of them that had no marker yet.
    expired_open: BTreeSet<u32>,
    /// The partitions in which an unclean election took its marker.
    reopened: BTreeSet<usize>,
}

impl History {
    /// A new unit. Within a partition, those of one stream must be visible in the order of these calls.
    pub fn unit(&mut self, stream: u64) -> Unit {
        self.units.push(Written { stream, ..Written::default() });
        Unit(self.units.len() - 1)
    }

    /// The unit's next value, and its number. It must not be visible unless it is [`taken`](Self::taken).
    pub fn value(&mut self, unit: Unit) -> (String, u32) {
        let written = &mut self.units[unit.0];
        written.made += 1;
        (format!("u{}:{}", unit.0, written.made - 1), written.made - 1)
    }

    /// The client accepted this value.
    pub fn taken(&mut self, unit: Unit, number: u32) {
        self.units[unit.0].taken.push(number);
    }

    /// Somebody asked for the unit to be committed, or can. Without that it must not be visible.
    pub fn may_commit(&mut self, unit: Unit) {
        self.units[unit.0].may_commit = true;
    }

    /// Somebody may republish it, after later units of its stream.
    pub fn may_salvage(&mut self, unit: Unit) {
        self.units[unit.0].may_salvage = true;
    }

    /// The offset that the unit is to commit for its stream's group. It must have a record too.
    pub fn offset(&mut self, unit: Unit) -> i64 {
        self.units[unit.0].has_offset = true;
        unit.0 as i64
    }

    /// A client was told this, in these words.
    pub fn claim(&mut self, unit: Unit, claim: Claim, words: impl Into<String>) {
        self.units[unit.0].claims.push((claim, words.into()));
    }

    /// A new feed.
    pub fn feed(&mut self) -> Feed {
        self.feeds.push(0);
        Feed(self.feeds.len() - 1)
    }

    /// Exactly the feed's numbers below `end` must be visible.
    pub fn fed(&mut self, feed: Feed, end: u64) {
        self.feeds[feed.0] = end;
    }

    /// What one `read_committed` reader got from each partition, from its beginning to its end.
    pub fn read(&mut self, partitions: Vec<Vec<String>>) {
        self.readings.push(partitions);
    }

    /// The offset that a stream's group has at the end.
    pub fn final_offset(&mut self, stream: u64, offset: Option<i64>) {
        self.offsets.push((stream, offset));
    }

    /// An unclean election is about to cut this log at `end`. That excuses the records that it takes, and those whose
    /// marker it takes, and no others.
    pub fn truncate(&mut self, partition: usize, log: &PartitionLog, end: i64) {
        self.cut_commits.retain(|&(cut, offset)| cut != partition || offset < end);
        for record in &log.records {
            let Some(Name::Unit(unit, number)) = parse(&record.value) else { continue };
            self.units[unit].writer.get_or_insert(record.producer_id);
            if record.offset >= end {
                self.units[unit].truncated.insert(number);
            }
            if record.marker_offset.is_some_and(|marker| marker >= end) {
                self.units[unit].reopened.insert(partition);
                if record.fate == Fate::Committed && record.offset < end {
                    self.cut_commits.insert((partition, record.offset));
                }
            }
        }
    }

    /// Whether an unclean election took the commit marker of the record at this offset.
    pub fn has_lost_its_commit(&self, partition: usize, offset: i64) -> bool {
        self.cut_commits.contains(&(partition, offset))
    }

    /// Whether a commit marker for the open transaction that starts at this offset would show a record that must stay
    /// hidden, and that no election excuses.
    pub fn forbids_commit(&self, partition: usize, log: &PartitionLog, start: i64) -> bool {
        let Some(first) = log.records.iter().find(|record| record.offset == start) else { return false };
        let mut open = log.records.iter().filter(|it| it.producer_id == first.producer_id && it.fate == Fate::Open);
        open.any(|record| {
            let Some(Name::Unit(unit, number)) = parse(&record.value) else { return false };
            let written = &self.units[unit];
            let is_excused = written.truncated.contains(&number) || written.reopened.contains(&partition);
            let is_aborted = written.claims.iter().any(|(claim, _)| matches!(claim, Claim::NotCommitted));
            !is_excused && (!written.may_commit || (is_aborted && !written.may_salvage))
        })
    }

    /// Retention is taking this log's records below `start`. Their units may be called torn from now on, and no marker
    /// can show or hide those that are still open.
    pub fn expire(&mut self, log: &PartitionLog, start: i64) {
        for record in log.records.iter().take_while(|record| record.offset < start) {
            if let Some(Name::Unit(unit, number)) = parse(&record.value) {
                self.units[unit].has_expired = true;
                self.units[unit].expired_open.extend((record.fate == Fate::Open).then_some(number));
            }
        }
    }

    /// The cluster is gone, and its open transactions with it.
    pub fn cut_short(&mut self) {
        self.is_cut_short = true;
    }

    /// A value for a stray write, which belongs to no transaction and may share the fate of any.
    pub const STRAY: &str = "stray";

    /// Something that the workload itself found wrong, such as a call that outlasted its deadline.
    pub fn fault(&mut self, what: impl Into<String>) {
        self.faults.push(what.into());
    }

    /// Whether anybody has been told this of the unit so far.
    pub fn was_claimed(&self, unit: Unit, claim: Claim) -> bool {
        self.units[unit.0].claims.iter().any(|(made, _)| *made == claim)
    }

    /// How often each claim was made, so that a run can show that it was not idle.
    pub fn count(&self, claim: Claim) -> usize {
        self.units.iter().flat_map(|unit| &unit.claims).filter(|(made, _)| *made == claim).count()
    }
}

impl Feed {
    /// The value of the record with this number.
    pub fn value(self, number: u64) -> String {
        format!("f{}:{number}", self.0)
    }
}
