//! Picks the batches that a reader may see out of one partition's part of a fetch.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use fencepost_protocol::messages::fetch::AbortedTransaction;
use fencepost_protocol::records::{Batches, RawBatch};

use super::problem::Problem;
use crate::log::AbortedFilter;

/// What one fetch found in one partition.
#[derive(Debug)]
pub(super) struct Sifted {
    /// Neither aborted, nor control batches, nor empty. Only their headers have been read.
    pub(super) batches: VecDeque<RawBatch>,
    /// Where the next fetch starts. Everything wanted before it is in `batches`.
    pub(super) next_offset: i64,
    /// The leader epoch of the batch before that, if this fetch has passed one.
    pub(super) epoch: i32,
    /// Why reading cannot go on from there.
    pub(super) damage: Option<Problem>,
}

/// Keeps the visible batches that overlap `wanted`, which starts at the offset that was fetched.
pub(super) fn sift(records: Bytes, aborted: Vec<AbortedTransaction>, wanted: Range<i64>, check_crcs: bool) -> Sifted {
    let mut sifted = Sifted { batches: VecDeque::new(), next_offset: wanted.start, epoch: -1, damage: None };
    sifted.damage = sifted.walk(records, AbortedFilter::new(aborted), wanted, check_crcs).err();
    sifted
}

/// The base offsets of the batches that a reader at `from` is shown. It is for fuzz targets.
pub fn visible_offsets(records: Bytes, aborted: Vec<AbortedTransaction>, from: i64) -> Vec<i64> {
    sift(records, aborted, from..i64::MAX, true).batches.iter().map(RawBatch::base_offset).collect()
}

impl Sifted {
    fn walk(
        &mut self,
        records: Bytes,
        mut aborted: AbortedFilter,
        wanted: Range<i64>,
        crcs: bool,
    ) -> Result<(), Problem> {
        let mut floor = 0;
        for batch in Batches::new(records) {
            let batch = batch.map_err(|source| Problem::Unreadable { source })?;
            let (base, next) = (batch.base_offset(), batch.last_offset() + 1);
            if base < floor {
                return Err(Problem::Disorder { offset: base });
            }
            if base >= wanted.end {
                // The gap before this batch may reach beyond the last one's epoch.
                (self.next_offset, self.epoch) = (wanted.end, -1);
                break;
            }
            let epoch = batch.leader_epoch();
            let damaged = |source| Problem::Skippable { source, next };
            let hidden = aborted.hides(&batch).map_err(damaged)?;
            if !(hidden || batch.is_control() || batch.count() == 0 || next <= wanted.start) {
                self.batches.push_back(batch);
            } else if crcs && !batch.is_control() {
                // Nobody else looks at a dropped batch, and one wrong bit in its header could hide good records.
                batch.verify_crc().map_err(damaged)?;
            }
            floor = next;
            self.epoch = epoch;
            self.next_offset = self.next_offset.max(next.min(wanted.end));
            if next >= wanted.end {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fencepost_protocol::records::{BatchBuilder, Stamp, marker_batch, set_base_offset, stamp};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Step {
        Plain,
        Write,
        Commit,
        Abort,
    }

    struct Entry {
        step: Step,
        producer: i64,
        offsets: Range<i64>,
        bytes: Vec<u8>,
    }

    fn log(steps: &[(Step, i64, i64, i64)]) -> Vec<Entry> {
        let mut end = 0;
        let entry = |&(step, producer, count, gap): &(Step, i64, i64, i64)| {
            let (mut bytes, count) = match step {
                Step::Commit | Step::Abort => (marker_batch(producer, 0, step == Step::Commit, 0, 0), 1),
                Step::Plain | Step::Write => {
                    let mut builder = BatchBuilder::new(Vec::new());
                    for _ in 0..count {
                        builder.append(0, None, Some(b"value"), &[]);
                    }
                    let mut bytes = builder.finish();
                    let transactional = step == Step::Write;
                    stamp(&mut bytes, Stamp { producer_id: producer, transactional, ..Stamp::NONE });
                    (bytes, count)
                }
            };
            set_base_offset(&mut bytes, end + gap);
            end += gap + count;
            Entry { step, producer, offsets: end - count..end, bytes }
        };
        steps.iter().map(entry).collect()
    }

    /// The abort marker that ends the entry's transaction, found by looking ahead in the whole log.
    fn abort_marker(log: &[Entry], at: usize) -> Option<i64> {
        let ends =
            |later: &&Entry| later.producer == log[at].producer && matches!(later.step, Step::Commit | Step::Abort);
        let marker = log[at..].iter().find(ends)?;
        (log[at].step == Step::Write && marker.step == Step::Abort).then_some(marker.offsets.start)
    }

    /// What a broker lists: each aborted transaction whose marker is not before the fetched offset.
    fn listed(log: &[Entry], from: i64) -> Vec<AbortedTransaction> {
        let mut seen = BTreeSet::new();
        (0..log.len())
            .filter(|&at| abort_marker(log, at).is_some_and(|marker| marker >= from && seen.insert(marker)))
            .map(|at| AbortedTransaction::default().producer_id(log[at].producer).first_offset(log[at].offsets.start))
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn fetches_of_any_size_show_what_a_reader_of_the_whole_log_sees(
            steps in prop::collection::vec(
                (prop::sample::select(&[Step::Plain, Step::Write, Step::Write, Step::Commit, Step::Abort][..]),
                 0..3_i64, 1..4_i64, 0..2_i64),
                1..40,
            ),
            (start, length, fetch_bytes) in (0..30_i64, 1..120_i64, 0..900_usize),
        ) {
            let log = log(&steps);
            let until = (start + length).min(log[log.len() - 1].offsets.end);
            let expected: Vec<_> = (0..log.len())
                .filter(|&at| matches!(log[at].step, Step::Plain | Step::Write) && abort_marker(&log, at).is_none())
                .map(|at| &log[at].offsets)
                .filter(|offsets| offsets.end > start && offsets.start < until)
                .map(|offsets| offsets.start)
                .collect();

            let (mut position, mut seen) = (start, Vec::new());
            while position < until {
                let rest = log.iter().filter(|entry| entry.offsets.end > position);
                let rest: Vec<_> = rest.map(|entry| &entry.bytes[..]).collect();
                let mut bytes = rest.concat();
                bytes.truncate(fetch_bytes.max(rest[0].len()));
                let sifted = sift(bytes.into(), listed(&log, position), position..until, true);
                prop_assert!(sifted.damage.is_none() && sifted.next_offset > position && sifted.next_offset <= until);
                seen.extend(sifted.batches.iter().map(RawBatch::base_offset));
                position = sifted.next_offset;
            }
            prop_assert_eq!(seen, expected);
        }
    }

    #[test]
    fn a_batch_that_damage_makes_look_empty_is_not_dropped() {
        let mut bytes = log(&[(Step::Plain, 0, 1, 0)]).remove(0).bytes;
        bytes[60] = 0;
        let sifted = sift(bytes.into(), Vec::new(), 0..9, true);
        assert!(matches!(sifted, Sifted { next_offset: 0, damage: Some(Problem::Skippable { .. }), .. }), "{sifted:?}");
    }

    #[test]
    fn a_batch_that_goes_backwards_is_damage() {
        let log = log(&[(Step::Plain, 0, 2, 0), (Step::Plain, 0, 2, 0)]);
        let sifted = sift([&log[1].bytes[..], &log[0].bytes].concat().into(), Vec::new(), 0..9, true);
        assert!(matches!(sifted.damage, Some(Problem::Disorder { offset: 0 })), "{sifted:?}");
    }
}
