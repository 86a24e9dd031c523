//! The rules that a history and its logs must obey.

use std::collections::{BTreeMap, BTreeSet};

use super::log::{Fate, Name, PartitionLog, Stored, parse};
use super::{Claim, History, Written};

/// What the logs hold of one unit.
#[derive(Default)]
struct Found {
    /// The producer id of its first record wrote the originals. Any other wrote copies.
    writer: Option<i64>,
    /// The records that Kafka lost, or whose marker it lost. The other fields leave them out.
    excused: BTreeSet<u32>,
    /// A record that an unclean election took is in no log any more.
    is_incomplete: bool,
    committed_originals: usize,
    visible: Vec<u32>,
}

impl History {
    /// Every way in which the logs contradict what the clients were told. The run must be over, with nothing left open.
    pub fn check(&self, logs: &[PartitionLog]) -> Vec<String> {
        let mut faults = self.faults.clone();
        let found = self.find(logs);
        for (partition, log) in logs.iter().enumerate() {
            let problems = [self.check_records(log), self.check_markers(log, &found), self.check_order(log, &found)];
            faults.extend(problems.concat().into_iter().map(|problem| format!("in partition {partition}, {problem}")));
        }
        for (unit, (written, found)) in self.units.iter().zip(&found).enumerate() {
            let fault = check_unit(written, found);
            faults.extend(fault.map(|fault| format!("u{unit} {fault}; it was told {:?}", written.claims)));
        }
        faults.extend(self.check_feeds(logs));
        faults.extend(self.offsets.iter().filter_map(|&(stream, offset)| self.check_offset(stream, offset, &found)));
        for (partition, (read, log)) in self.readings.iter().flat_map(|reading| reading.iter().zip(logs).enumerate()) {
            let visible: Vec<_> = log.visible().collect();
            if *read != visible {
                faults.push(format!("a reader of partition {partition} got {read:?}, not {visible:?}"));
            }
        }
        faults
    }

    fn unit_of(&self, record: &Stored) -> Option<(usize, u32)> {
        match parse(&record.value)? {
            Name::Unit(unit, number) if unit < self.units.len() => Some((unit, number)),
            _ => None,
        }
    }

    fn find(&self, logs: &[PartitionLog]) -> Vec<Found> {
        let records =
            logs.iter().enumerate().flat_map(|(partition, log)| log.records.iter().map(move |it| (partition, it)));
        let mut by_unit = vec![Vec::new(); self.units.len()];
        for (partition, record) in records {
            if let Some((unit, number)) = self.unit_of(record) {
                by_unit[unit].push((partition, number, record));
            }
        }
        let find = |(written, records): (&Written, Vec<(usize, u32, &Stored)>)| {
            let reopened = records.iter().filter(|(partition, ..)| written.reopened.contains(partition));
            let mut found = Found {
                writer: written.writer.or(records.first().map(|(.., record)| record.producer_id)),
                excused: reopened.map(|(_, number, _)| *number).chain(written.truncated.iter().copied()).collect(),
                is_incomplete: written.truncated.iter().any(|lost| records.iter().all(|(_, number, _)| number != lost)),
                ..Found::default()
            };
            found.excused.extend(&written.expired_open);
            for (_, number, record) in records {
                if record.fate == Fate::Committed && !found.excused.contains(&number) {
                    found.committed_originals += usize::from(found.writer == Some(record.producer_id));
                    found.visible.push(number);
                }
            }
            found.visible.sort_unstable();
            found
        };
        self.units.iter().zip(by_unit).map(find).collect()
    }

    /// Each record was written by somebody, and its transaction has ended.
    fn check_records(&self, log: &PartitionLog) -> Vec<String> {
        let check = |record: &Stored| {
            let is_known = match parse(&record.value) {
                Some(Name::Unit(unit, _)) => unit < self.units.len(),
                Some(Name::Feed(feed, _)) => feed < self.feeds.len(),
                None => record.value == Self::STRAY,
            };
            if !is_known {
                return Some(format!("nobody wrote {:?}", record.value));
            }
            let hangs = record.fate == Fate::Open && !self.is_cut_short;
            hangs.then(|| format!("{} is in a transaction that never ended", record.value))
        };
        log.records.iter().filter_map(check).collect()
    }

    /// A marker decides one transaction: its records have one epoch, and are of one unit.
    fn check_markers(&self, log: &PartitionLog, found: &[Found]) -> Vec<String> {
        let mut first_by_marker = BTreeMap::new();
        let mut faults = Vec::new();
        for record in log.records.iter().filter(|record| record.value != Self::STRAY) {
            let Some(marker) = record.marker_offset else { continue };
            let unit = self.unit_of(record);
            if unit.is_some_and(|(unit, number)| found[unit].excused.contains(&number)) {
                continue;
            }
            let transaction = (record.producer_epoch, unit.map(|(unit, _)| unit));
            let (first_transaction, first) = *first_by_marker.entry(marker).or_insert((transaction, record));
            if transaction != first_transaction {
                faults.push(format!(
                    "{} was decided by the marker of a later transaction, {}",
                    first.value, record.value
                ));
                first_by_marker.insert(marker, (transaction, record));
            }
        }
        faults
    }

    /// A stream's units are visible in order, and no copy lands behind a newer value of its key.
    fn check_order(&self, log: &PartitionLog, found: &[Found]) -> Vec<String> {
        let mut faults = Vec::new();
        let mut last_of_stream = BTreeMap::new();
        let mut first_offsets = BTreeMap::new();
        let mut last_original_of_key = BTreeMap::new();
        for record in &log.records {
            let Some(name @ (unit, number)) = self.unit_of(record) else { continue };
            let original_offset = *first_offsets.entry(name).or_insert(record.offset);
            if record.fate != Fate::Committed || found[unit].excused.contains(&number) {
                continue;
            }
            let written = &self.units[unit];
            let is_copy = written.may_salvage && found[unit].writer != Some(record.producer_id);
            // A copy is in order only with the other copies of its unit.
            let before = last_of_stream.insert((written.stream, is_copy.then_some(unit)), name);
            if let Some((unit, number)) = before.filter(|before| *before > name) {
                faults.push(format!("{} comes after u{unit}:{number}", record.value));
            }
            let Some(key) = &record.key else { continue };
            if !is_copy {
                last_original_of_key.insert(key, record);
            } else if let Some(newer) = last_original_of_key.get(key).filter(|newer| newer.offset > original_offset) {
                faults.push(format!("the copy of {} hides {}, a newer value of its key", record.value, newer.value));
            }
        }
        faults
    }

    fn check_feeds(&self, logs: &[PartitionLog]) -> Vec<String> {
        let mut fed = vec![Vec::new(); self.feeds.len()];
        for name in logs.iter().flat_map(PartitionLog::visible).filter_map(parse) {
            if let Name::Feed(feed, number) = name
                && let Some(numbers) = fed.get_mut(feed)
            {
                numbers.push(number);
            }
        }
        let mut faults = Vec::new();
        for (feed, (numbers, end)) in fed.iter().zip(&self.feeds).enumerate() {
            if !numbers.iter().copied().eq(0..*end) {
                let right = numbers.iter().zip(0..).take_while(|(number, due)| *number == due).count();
                let next: Vec<_> = numbers.iter().skip(right).take(8).collect();
                faults.push(format!(
                    "f{feed} should show 0 to {end} once each, and after {right} of them shows {next:?}"
                ));
            }
        }
        faults
    }

    /// A group's offset is that of the last commit. A unit whose records Kafka all lost may have been that commit.
    fn check_offset(&self, stream: u64, offset: Option<i64>, found: &[Found]) -> Option<String> {
        let mut due = None;
        for (unit, written) in self.units.iter().enumerate() {
            let is_untraceable = written.taken.iter().all(|number| found[unit].excused.contains(number));
            let committed = found[unit].committed_originals > 0 || is_untraceable && offset == Some(unit as i64);
            if written.stream == stream && written.has_offset && committed {
                due = Some(unit as i64);
            }
        }
        (offset != due)
            .then(|| format!("the group of stream {stream} is at {offset:?}, and its last commit put it at {due:?}"))
    }
}

fn check_unit(written: &Written, found: &Found) -> Option<String> {
    let mut taken: Vec<_> = written.taken.iter().copied().filter(|number| !found.excused.contains(number)).collect();
    taken.sort_unstable();
    let is_whole = found.visible == taken;
    if !found.visible.is_empty() && !is_whole {
        return Some(format!("took the records {taken:?}, and {:?} are visible", found.visible));
    }
    if !found.visible.is_empty() && !written.may_commit {
        return Some("is visible, and nobody committed it".to_owned());
    }
    let is_committed = is_whole && (!written.may_salvage || found.committed_originals == taken.len());
    let is_false = |(claim, _): &&(Claim, String)| match claim {
        Claim::Committed => !is_committed,
        Claim::Whole => !is_committed || found.is_incomplete,
        Claim::NotCommitted => found.committed_originals > 0 || (!written.may_salvage && !found.visible.is_empty()),
        Claim::Salvaged => !is_whole,
        Claim::Torn => found.excused.is_empty() && !written.has_expired,
    };
    let (claim, _) = written.claims.iter().find(is_false)?;
    Some(format!(
        "is not {claim:?}: {} of its {} records are visible, {} as originals, and Kafka lost {}",
        found.visible.len(),
        written.taken.len(),
        found.committed_originals,
        found.excused.len(),
    ))
}
