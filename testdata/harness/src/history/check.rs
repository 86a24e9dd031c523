//! The rules that a history and its logs must obey.

use std::collections::BTreeMap;

use super::log::{Fate, PartitionLog};
use super::{Claim, History, Written};

/// What the logs hold of one unit.
#[derive(Default)]
struct Found {
    /// The producer id of its first record in each partition wrote the originals. Any other wrote copies.
    writer: Option<i64>,
    committed_originals: usize,
    visible: Vec<u32>,
}

impl History {
    /// Every way in which the logs contradict what the clients were told. The run must be over, with nothing left open.
    pub fn check(&self, logs: &[PartitionLog]) -> Vec<String> {
        let mut faults = self.faults.clone();
        let mut found: Vec<_> = self.units.iter().map(|_| Found::default()).collect();
        let mut fed = vec![Vec::new(); self.feeds.len()];
        for (partition, log) in logs.iter().enumerate() {
            let mut last_of_stream = BTreeMap::new();
            for (value, producer_id, fate) in &log.records {
                if *fate == Fate::Open {
                    faults.push(format!("{value} in partition {partition} is in a transaction that never ended"));
                }
                match parse(value) {
                    Some(('f', feed, number)) if feed < fed.len() => {
                        fed[feed].extend((*fate == Fate::Committed).then_some(number))
                    }
                    Some(('u', unit, number)) if unit < found.len() => {
                        let (written, found) = (&self.units[unit], &mut found[unit]);
                        let is_original = *found.writer.get_or_insert(*producer_id) == *producer_id;
                        if *fate != Fate::Committed {
                            continue;
                        }
                        found.committed_originals += usize::from(is_original);
                        found.visible.push(number as u32);
                        // A copy is in order only with the other copies of its unit.
                        let stream = (written.stream, (!is_original && written.may_salvage).then_some(unit));
                        if let Some(before) =
                            last_of_stream.insert(stream, (unit, number)).filter(|before| *before > (unit, number))
                        {
                            faults.push(format!(
                                "{value} comes after u{}:{} in partition {partition}",
                                before.0, before.1
                            ));
                        }
                    }
                    _ => faults.push(format!("nobody wrote {value:?}, which is in partition {partition}")),
                }
            }
        }
        for (unit, (written, found)) in self.units.iter().zip(&mut found).enumerate() {
            faults.extend(
                check_unit(written, found).map(|fault| format!("u{unit} {fault}; it was told {:?}", written.claims)),
            );
        }
        for (feed, (numbers, end)) in fed.iter().zip(&self.feeds).enumerate() {
            if !numbers.iter().copied().eq(0..*end) {
                let right = numbers.iter().zip(0..).take_while(|(number, due)| *number == due).count();
                let next: Vec<_> = numbers.iter().skip(right).take(8).collect();
                faults.push(format!(
                    "f{feed} should show 0 to {end} once each, and after {right} of them shows {next:?}"
                ));
            }
        }
        for (stream, offset) in &self.offsets {
            let commits = |(unit, written): &(usize, &Written)| {
                written.stream == *stream && written.has_offset && found[*unit].committed_originals > 0
            };
            let due = self.units.iter().enumerate().rfind(commits).map(|(unit, _)| unit as i64);
            if *offset != due {
                faults.push(format!(
                    "the group of stream {stream} is at {offset:?}, and its last commit put it at {due:?}"
                ));
            }
        }
        for (partition, (read, log)) in self.readings.iter().flat_map(|reading| reading.iter().zip(logs).enumerate()) {
            if !read.iter().map(String::as_str).eq(log.visible()) {
                faults.push(format!(
                    "a reader of partition {partition} got {read:?}, not {:?}",
                    log.visible().collect::<Vec<_>>()
                ));
            }
        }
        faults
    }
}

fn check_unit(written: &Written, found: &mut Found) -> Option<String> {
    let mut taken = written.taken.clone();
    taken.sort_unstable();
    found.visible.sort_unstable();
    let is_whole = found.visible == taken;
    if !found.visible.is_empty() && !is_whole {
        return Some(format!("took the records {taken:?}, and {:?} are visible", found.visible));
    }
    if !found.visible.is_empty() && !written.may_commit {
        return Some("is visible, and nobody committed it".to_owned());
    }
    let is_false = |(claim, _): &&(Claim, String)| match claim {
        Claim::Committed => !is_whole || (written.may_salvage && found.committed_originals != taken.len()),
        Claim::NotCommitted => found.committed_originals > 0 || (!written.may_salvage && !found.visible.is_empty()),
        Claim::Salvaged => !is_whole,
        Claim::Torn => true,
    };
    let (claim, _) = written.claims.iter().find(is_false)?;
    Some(format!(
        "is not {claim:?}: {} of its {} records are visible, {} as originals",
        found.visible.len(),
        taken.len(),
        found.committed_originals
    ))
}

fn parse(value: &str) -> Option<(char, usize, u64)> {
    let (name, number) = value.split_once(':')?;
    Some((name.chars().next()?, name.get(1..)?.parse().ok()?, number.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The faults of one transaction of two records that was told `claim`, given the log.
    fn faults(claim: Claim, log: &[(&str, Fate)]) -> usize {
        let mut history = History::default();
        let unit = history.unit(0);
        for _ in 0..2 {
            let (_, number) = history.value(unit);
            history.taken(unit, number);
        }
        history.may_commit(unit);
        history.claim(unit, claim, "");
        let records = log.iter().map(|(value, fate)| ((*value).to_owned(), 7, *fate)).collect();
        history.check(&[PartitionLog { records }]).len()
    }

    #[test]
    fn each_kind_of_wrong_log_is_a_fault_and_a_right_one_is_not() {
        use Fate::{Aborted, Committed, Open};
        assert_eq!(faults(Claim::Committed, &[("u0:0", Committed), ("u0:1", Committed)]), 0);
        assert_eq!(faults(Claim::NotCommitted, &[("u0:0", Aborted)]), 0);
        let wrong: [(Claim, &[_]); 7] = [
            (Claim::Committed, &[("u0:0", Aborted), ("u0:1", Aborted)]),
            (Claim::Committed, &[("u0:1", Committed), ("u0:0", Committed)]),
            (Claim::Committed, &[("u0:0", Committed), ("u0:1", Committed), ("u0:1", Committed)]),
            (Claim::Salvaged, &[("u0:0", Committed), ("u0:1", Aborted)]),
            (Claim::NotCommitted, &[("u0:0", Committed), ("u0:1", Committed)]),
            (Claim::NotCommitted, &[("u0:0", Open)]),
            (Claim::NotCommitted, &[("stray", Committed)]),
        ];
        for (claim, log) in wrong {
            assert_eq!(faults(claim, log), 1, "{claim:?} {log:?}");
        }
    }
}
