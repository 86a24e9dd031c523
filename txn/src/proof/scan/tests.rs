//! Scans of logs in which producer 7, at epoch 3, wrote three records between offsets 10 and 14.

use fencepost_protocol::records::{BatchBuilder, Batches, Stamp, marker_batch, set_base_offset, stamp};

use super::*;

#[derive(Clone, Copy)]
enum Entry {
    /// One record of the transaction, with its sequence.
    Own(i32),
    Emptied,
    Data(i64, i16),
    Commit(i64),
    Abort(i64),
}
use Entry::{Abort, Commit, Data, Emptied, Own};

const OTHER: Entry = Data(8, 3);

fn batch(offset: i64, entry: Entry) -> RawBatch {
    let data = |producer_id, producer_epoch, base_sequence, records| {
        let mut builder = BatchBuilder::new(Vec::new());
        (0..records).for_each(|_| builder.append(0, None, Some(b"x"), &[]));
        let mut bytes = builder.finish();
        stamp(&mut bytes, Stamp { producer_id, producer_epoch, base_sequence, transactional: true });
        bytes
    };
    let mut bytes = match entry {
        Own(sequence) => data(7, 3, sequence, 1),
        Emptied => data(7, 3, 2, 0),
        Data(id, epoch) => data(id, epoch, 0, 1),
        Commit(id) => marker_batch(id, 4, true, 0, 0),
        Abort(id) => marker_batch(id, 9, false, 0, 0),
    };
    set_base_offset(&mut bytes, offset);
    Batches::new(bytes.into()).next().unwrap().unwrap()
}

fn fetch(log_start: i64, log: &[(i64, Entry)]) -> Scan {
    let mut scan = Scan::new(Identity { id: 7, epoch: 3 }, (10, 14), 3);
    scan.begin_fetch(log_start);
    for &(offset, entry) in log {
        scan.read(&batch(offset, entry)).unwrap();
    }
    scan
}

/// The finding and the number of missing records, for a log that comes in one fetch.
fn scan(log_start: i64, log: &[(i64, Entry)]) -> (Option<Finding>, u64) {
    let mut scan = fetch(log_start, log);
    scan.end_of_log(log.last().map_or(log_start, |(offset, _)| offset + 1));
    (scan.finding(), scan.missing_records())
}

const WHOLE: [(i64, Entry); 5] = [(10, Own(0)), (11, Abort(8)), (12, Own(1)), (13, OTHER), (14, Own(2))];

fn whole_and(rest: &[(i64, Entry)]) -> Vec<(i64, Entry)> {
    [&WHOLE[..], rest].concat()
}

#[test]
fn the_first_marker_of_the_producer_decides_at_any_epoch() {
    assert_eq!(scan(0, &whole_and(&[(15, Commit(8))])), (None, 0));
    assert_eq!(scan(0, &whole_and(&[(15, Abort(7)), (16, Commit(7))])), (Some(Finding::Aborted), 0));
    assert_eq!(scan(0, &whole_and(&[(15, Commit(7)), (16, Abort(7))])), (Some(Finding::Committed), 0));
}

#[test]
fn a_marker_that_comes_without_the_records_is_left_to_the_probe() {
    let mut scan = fetch(0, &WHOLE);
    scan.begin_fetch(0);
    scan.read(&batch(20, Commit(7))).unwrap();
    scan.read(&batch(21, OTHER)).unwrap();
    assert_eq!((scan.finding(), scan.position()), (None, 20));
}

#[test]
fn a_marker_among_the_records_is_a_tear() {
    let log = [(10, Own(0)), (11, Abort(7)), (12, Own(1)), (13, OTHER), (14, Own(2)), (15, Commit(7))];
    assert_eq!(scan(0, &log), (Some(Finding::Torn), 0));
    // The cleaner has taken the aborted record.
    assert_eq!(scan(0, &log[1..]), (Some(Finding::Torn), 0));
}

#[test]
fn a_marker_without_one_of_the_transactions_records_proves_nothing() {
    for remains in [(14, Emptied), (12, Data(7, 4)), (12, OTHER), (20, Own(3)), (9, Own(0))] {
        assert_eq!(scan(0, &[remains, (21, Commit(7))]), (Some(Finding::Gone), 0));
    }
}

#[test]
fn a_log_that_is_short_or_has_given_the_offsets_away_is_truncated() {
    assert_eq!(scan(0, &WHOLE[..3]), (Some(Finding::Truncated), 1));
    assert_eq!(scan(0, &[]), (Some(Finding::Truncated), 3));
    for filler in [OTHER, Commit(7), Data(7, 4)] {
        let log = [(10, Own(0)), (11, OTHER), (12, filler), (13, OTHER), (14, filler), (15, Commit(7))];
        assert_eq!(scan(0, &log), (Some(Finding::Truncated), 2));
        assert_eq!(scan(11, &log[1..]), (Some(Finding::Truncated), 3));
    }
}

#[test]
fn the_survivors_of_a_truncation_go_by_their_first_marker_even_within_the_range() {
    let survivors = |log: &[(i64, Entry)]| fetch(0, log).survivors();
    assert_eq!(survivors(&[(10, Own(0)), (11, Commit(7)), (12, Abort(7))]), Survivors::Committed);
    assert_eq!(survivors(&[(10, Own(0)), (11, Abort(7)), (12, Commit(7))]), Survivors::NotCommitted);
    assert_eq!(survivors(&[(10, Own(0)), (11, Abort(7)), (12, Own(1)), (13, Commit(7))]), Survivors::Committed);
    assert_eq!(survivors(&[(10, Own(0)), (11, Commit(8))]), Survivors::Unknown);
    assert_eq!(survivors(&[(10, Commit(7))]), Survivors::NotCommitted);
}

#[test]
fn records_that_were_cut_before_the_last_were_written_are_counted() {
    let log = [(10, Own(1)), (11, OTHER), (12, OTHER), (13, OTHER), (14, Own(2)), (15, Commit(7))];
    assert_eq!(scan(0, &log), (Some(Finding::Truncated), 1));
}

#[test]
fn deleted_records_are_missing_and_compacted_ones_are_not() {
    let log = whole_and(&[(15, Commit(7))]);
    assert_eq!(scan(13, &log[3..]), (Some(Finding::Committed), 2));
    assert_eq!(scan(15, &log[5..]), (Some(Finding::Gone), 3));
    assert_eq!(scan(0, &log[3..]), (Some(Finding::Committed), 0));
    assert_eq!(scan(0, &[(10, Own(0)), (15, Commit(7))]), (Some(Finding::Committed), 0));
}

#[test]
fn sequences_count_what_is_not_read_even_where_they_wrap() {
    let head = fetch(0, &[(10, Own(i32::MAX - 1))]);
    let counted = |sequence| {
        let scan = head.skipped_to(&LastBatch::of(&batch(14, Own(sequence))))?;
        Some((scan.finding(), scan.missing_records()))
    };
    assert_eq!(counted(0), Some((None, 0)));
    assert_eq!(counted(i32::MAX), Some((Some(Finding::Truncated), 1)));
    assert_eq!(counted(50), None);
}

#[test]
fn a_gap_hides_a_transaction_only_with_room_for_records_between_two_markers() {
    let last_batch = LastBatch::of(&batch(14, Own(2)));
    let hides = |read: usize| fetch(0, &WHOLE[..read]).gap_before(&last_batch).unwrap().may_hold_transaction();
    assert_eq!([hides(1), hides(2), hides(3)], [true, false, false]);
}
