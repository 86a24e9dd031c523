//! Each kind of wrong log is a fault, and a right one is not.

use super::log::Fate::{self, Aborted, Committed, Open};
use super::log::Stored;
use super::{Claim, History, PartitionLog, Unit};

/// A history of units of two records each, all of which may be committed.
fn history(units: usize) -> History {
    let mut history = History::default();
    for _ in 0..units {
        let unit = history.unit(0);
        for _ in 0..2 {
            let (_, number) = history.value(unit);
            history.taken(unit, number);
        }
        history.may_commit(unit);
    }
    history
}

/// One producer's records. A marker of its own decides each.
fn log(records: &[(&str, Fate)]) -> PartitionLog {
    let stored = |(offset, &(value, fate)): (i64, &(&str, Fate))| Stored {
        offset,
        key: None,
        value: value.to_owned(),
        producer_id: 7,
        producer_epoch: 0,
        fate,
        marker_offset: (fate != Open).then_some(offset),
    };
    PartitionLog { records: (0..).zip(records).map(stored).collect() }
}

fn faults(mut history: History, claim: Claim, log: PartitionLog) -> Vec<String> {
    history.claim(Unit(0), claim, "");
    history.check(&[log])
}

#[test]
fn claim_must_agree_with_the_log() {
    assert!(faults(history(1), Claim::Committed, log(&[("u0:0", Committed), ("u0:1", Committed)])).is_empty());
    assert!(faults(history(1), Claim::NotCommitted, log(&[("u0:0", Aborted)])).is_empty());
    let wrong: [(Claim, &[_]); 8] = [
        (Claim::Committed, &[("u0:0", Aborted), ("u0:1", Aborted)]),
        (Claim::Committed, &[("u0:1", Committed), ("u0:0", Committed)]),
        (Claim::Committed, &[("u0:0", Committed), ("u0:1", Committed), ("u0:1", Committed)]),
        (Claim::Salvaged, &[("u0:0", Committed), ("u0:1", Aborted)]),
        (Claim::NotCommitted, &[("u0:0", Committed), ("u0:1", Committed)]),
        (Claim::NotCommitted, &[("u0:0", Open)]),
        (Claim::NotCommitted, &[("unheard of", Committed)]),
        (Claim::Torn, &[("u0:0", Aborted)]),
    ];
    for (claim, records) in wrong {
        assert_eq!(faults(history(1), claim, log(records)).len(), 1, "{claim:?} {records:?}");
    }
}

#[test]
fn marker_of_a_later_transaction_is_a_fault_even_if_it_agrees() {
    let mut log = log(&[("u0:0", Committed), ("u0:1", Committed), ("u1:0", Committed), ("u1:1", Committed)]);
    log.records.iter_mut().for_each(|record| record.marker_offset = Some(4));
    let expected = "in partition 0, u0:0 was decided by the marker of a later transaction, u1:0";
    assert_eq!(faults(history(2), Claim::Committed, log), [expected]);
}

#[test]
fn truncation_excuses_only_what_it_took_and_no_later_proof() {
    let truncated = || {
        let mut history = history(1);
        history.truncate(0, &log(&[("u0:0", Open), ("u0:1", Open)]), 1);
        history
    };
    assert!(faults(truncated(), Claim::Committed, log(&[("u0:0", Committed)])).is_empty());
    assert_eq!(faults(truncated(), Claim::Committed, log(&[("u0:0", Aborted)])).len(), 1);
    assert_eq!(faults(truncated(), Claim::Whole, log(&[("u0:0", Committed)])).len(), 1);
}

#[test]
fn late_batch_of_an_aborted_unit_forbids_restoring_a_cut_commit() {
    let mut history = history(2);
    let mut before = log(&[("u0:0", Committed)]);
    before.records[0].marker_offset = Some(1);
    history.truncate(0, &before, 1);
    history.claim(Unit(1), Claim::NotCommitted, "");
    assert!(!history.forbids_commit(0, &log(&[("u0:0", Open)]), 0));
    assert!(history.forbids_commit(0, &log(&[("u0:0", Open), ("u1:0", Open)]), 0));
}

#[test]
fn copy_must_not_hide_a_newer_value() {
    for (newer_key, expected) in [("other", 0), ("same", 1)] {
        let mut history = history(2);
        history.may_salvage(Unit(0));
        let originals = [("u0:0", Aborted), ("u0:1", Aborted), ("u1:0", Committed), ("u1:1", Committed)];
        let mut log = log(&[&originals[..], &[("u0:0", Committed), ("u0:1", Committed)]].concat());
        log.records[4..].iter_mut().for_each(|copy| copy.producer_id = 8);
        for (index, key) in [(0, "same"), (2, newer_key), (4, "same")] {
            log.records[index].key = Some(key.into());
        }
        assert_eq!(faults(history, Claim::Salvaged, log).len(), expected);
    }
}
