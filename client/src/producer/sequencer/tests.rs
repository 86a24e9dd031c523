//! The sequencer against a model of a partition, under any order of faults.

use std::collections::BTreeMap;

use fencepost_protocol::ErrorCode;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::error::Compose;

#[derive(Clone, Debug)]
struct Records {
    numbers: Vec<u32>,
    deadline: Instant,
}

impl Sequenced for Records {
    fn count(&self) -> u32 {
        self.numbers.len() as u32
    }

    fn deadline(&self) -> Instant {
        self.deadline
    }

    fn withdraw(&self) -> bool {
        false
    }

    fn max_timestamp(&self) -> i64 {
        0
    }

    fn is_ready(&self) -> bool {
        true
    }
}

/// A partition as Kafka keeps it: it knows the last five batches, and takes any sequence from a stranger.
#[derive(Default)]
struct Log {
    records: Vec<u32>,
    epoch: i16,
    recent: VecDeque<(i32, usize)>,
}

impl Log {
    const MOST_RECORDS: usize = 3;

    fn append(&mut self, stamp: Stamp, numbers: &[u32]) -> Answer {
        let out_of_order = Answer::OutOfOrder(Error::refused(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
        if numbers.len() > Self::MOST_RECORDS {
            return Answer::TooLarge(Error::refused(ErrorCode::MESSAGE_TOO_LARGE));
        }
        let this = (stamp.base_sequence, numbers.len());
        match self.recent.back() {
            None => {}
            Some(_) if stamp.producer_epoch < self.epoch => return out_of_order,
            Some(_) if stamp.producer_epoch > self.epoch && this.0 == 0 => self.recent.clear(),
            Some(_) if stamp.producer_epoch > self.epoch => return out_of_order,
            Some(_) if self.recent.contains(&this) => return Answer::Stored(Stored::default()),
            Some(&(sequence, count)) if sequence + count as i32 != this.0 => return out_of_order,
            Some(_) => {}
        }
        self.epoch = stamp.producer_epoch;
        self.recent.push_back(this);
        if self.recent.len() > 5 {
            self.recent.pop_front();
        }
        self.records.extend(numbers);
        Answer::Stored(Stored::default())
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Push(u32),
    Serve,
    LoseReply,
    LoseRequest,
    Refuse,
    RestartBroker,
    Wait,
}

#[derive(Debug, PartialEq)]
enum Fate {
    Stored,
    Absent,
    Unknown,
}

struct World {
    sequencer: Sequencer<Records>,
    log: Log,
    wire: VecDeque<(u64, Stamp, Vec<u32>)>,
    fates: BTreeMap<u32, Fate>,
    pushed: u32,
    now: Instant,
}

impl World {
    fn new() -> Self {
        let (sequencer, log) = (Sequencer::new(false), Log::default());
        Self { sequencer, log, wire: VecDeque::new(), fates: BTreeMap::new(), pushed: 0, now: Instant::now() }
    }

    fn step(&mut self, step: Step) {
        let lost = Answer::Retry { error: Error::refused(ErrorCode::REQUEST_TIMED_OUT), maybe_applied: true };
        match step {
            Step::Push(count) => {
                let numbers = (self.pushed..self.pushed + count).collect();
                self.pushed += count;
                self.sequencer.push_back(Records { numbers, deadline: self.now + Duration::from_secs(10) });
            }
            Step::RestartBroker => drop(self.log.recent.drain(..self.log.recent.len().saturating_sub(1))),
            Step::Wait => self.now += Duration::from_secs(4),
            _ => {
                if let Some((attempt, stamp, numbers)) = self.wire.pop_front() {
                    let answer = match step {
                        Step::Serve => self.log.append(stamp, &numbers),
                        Step::LoseReply => (self.log.append(stamp, &numbers), lost).1,
                        Step::LoseRequest => lost,
                        _ => Answer::Refused { error: Error::refused(ErrorCode::INVALID_RECORD), maybe_applied: false },
                    };
                    self.sequencer.answered(attempt, answer, self.now);
                }
            }
        }
        self.drive();
    }

    fn drive(&mut self) {
        while let Some(verdict) = self.sequencer.settle(self.now, false) {
            match verdict {
                Verdict::Stored(batch, _) => self.fates.extend(batch.numbers.iter().map(|n| (*n, Fate::Stored))),
                Verdict::Failed { batch, maybe_applied, .. } => {
                    let fate = || if maybe_applied { Fate::Unknown } else { Fate::Absent };
                    self.fates.extend(batch.numbers.iter().map(|n| (*n, fate())));
                }
                Verdict::Split(mut batch) => {
                    let numbers = batch.numbers.split_off(batch.numbers.len() / 2);
                    self.sequencer.push_front(Records { numbers, deadline: batch.deadline });
                    self.sequencer.push_front(batch);
                }
            }
        }
        if self.sequencer.needs_identity() {
            let epoch = self.sequencer.identity().map_or(0, |identity| identity.epoch + 1);
            self.sequencer.restart(Identity { id: 7, epoch });
        }
        while let Some((batch, stamp, attempt)) = self.sequencer.next(self.now) {
            self.wire.push_back((attempt, stamp, batch.numbers.clone()));
        }
        assert!(self.wire.len() <= WINDOW);
    }

    fn serve_all(&mut self) {
        while !self.wire.is_empty() {
            self.step(Step::Serve);
        }
    }

    fn sequences_in_flight(&self) -> Vec<i32> {
        self.wire.iter().map(|(_, stamp, _)| stamp.base_sequence).collect()
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        6 => (1..=4_u32).prop_map(Step::Push),
        8 => Just(Step::Serve),
        2 => Just(Step::LoseReply),
        1 => Just(Step::LoseRequest),
        1 => Just(Step::Refuse),
        1 => Just(Step::RestartBroker),
        1 => Just(Step::Wait),
    ];
    prop::collection::vec(step, 0..120)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_fate_is_false_and_the_log_has_each_record_once_in_order(steps in steps()) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.step(step));
        world.serve_all();
        // Once faults stop, work goes on.
        world.step(Step::Push(1));
        world.serve_all();
        prop_assert_eq!(&world.fates[&(world.pushed - 1)], &Fate::Stored);

        prop_assert!(world.log.records.is_sorted_by(|a, b| a < b), "{:?}", world.log.records);
        for number in 0..world.pushed {
            let wrong = if world.log.records.contains(&number) { Fate::Absent } else { Fate::Stored };
            prop_assert_ne!(&world.fates[&number], &wrong, "record {}", number);
        }
    }
}

#[test]
fn one_batch_is_in_flight_until_the_broker_knows_the_producer_and_again_after_a_long_pause() {
    let mut world = World::new();
    (0..8).for_each(|_| world.step(Step::Push(1)));
    assert_eq!(world.sequences_in_flight(), [0]);
    world.step(Step::Serve);
    assert_eq!(world.sequences_in_flight(), [1, 2, 3, 4, 5]);
    world.serve_all();

    world.now += MEMORY;
    (0..3).for_each(|_| world.step(Step::Push(1)));
    assert_eq!(world.sequences_in_flight(), [8]);
}

#[test]
fn the_sequence_wraps_at_two_to_the_31st() {
    let mut world = World::new();
    world.drive();
    (world.sequencer.next_sequence, world.sequencer.proven_at) = (i32::MAX - 2, Some(world.now));
    world.step(Step::Push(10));
    world.step(Step::Push(1));
    assert_eq!(world.sequences_in_flight(), [i32::MAX - 2, 7]);
}

#[test]
fn a_refused_resend_is_unknown_and_never_renumbered() {
    let mut world = World::new();
    for step in [Step::Push(1), Step::Serve, Step::Push(1), Step::Push(1), Step::LoseReply, Step::LoseReply] {
        world.step(step);
    }
    world.step(Step::RestartBroker);
    world.serve_all();
    assert_eq!(world.log.records, [0, 1, 2]);
    assert_eq!(world.fates.into_values().collect::<Vec<_>>(), [Fate::Stored, Fate::Unknown, Fate::Stored]);
}

#[test]
fn a_refused_batch_is_not_renumbered_behind_a_later_one_that_may_be_stored() {
    for later in [Step::Serve, Step::LoseReply] {
        let mut world = World::new();
        for step in [Step::Push(1), Step::Serve, Step::Push(1), Step::Serve, Step::Push(1), Step::Push(1)] {
            world.step(step);
        }
        // One unclean election leaves a gap before record 2, and another makes the producer a stranger.
        world.log.recent.pop_back();
        world.step(Step::Serve);
        world.log = Log::default();
        world.step(later);
        world.step(Step::Push(1));
        world.serve_all();
        assert_eq!(world.log.records, [3, 4]);
        assert_eq!([&world.fates[&2], &world.fates[&3]], [&Fate::Absent, &Fate::Stored]);
    }
}

#[test]
fn old_batches_in_doubt_wait_for_one_search_of_the_log() {
    let now = Instant::now();
    let batch = |number| Records { numbers: vec![number], deadline: now + Duration::from_secs(60) };
    let at = |offset| Stored { offset: Some(offset), log_append_time: None };
    let timeout = Error::refused(ErrorCode::REQUEST_TIMED_OUT);
    let mut sequencer = Sequencer::new(false);
    sequencer.restart(Identity { id: 1, epoch: 0 });
    (0..3).for_each(|number| sequencer.push_back(batch(number)));
    let send = |sequencer: &mut Sequencer<Records>| sequencer.next(now).unwrap().2;

    let first = send(&mut sequencer);
    sequencer.answered(first, Answer::Stored(at(40)), now);
    assert!(matches!(sequencer.settle(now, false), Some(Verdict::Stored(..))));
    for attempt in [send(&mut sequencer), send(&mut sequencer)] {
        assert!(sequencer.start_search().is_none());
        sequencer.distrust_if_older(1);
        sequencer.answered(attempt, Answer::Retry { error: timeout.clone(), maybe_applied: true }, now);
    }
    let search = sequencer.start_search().unwrap();
    assert_eq!((&search.sequences[..], search.from), (&[1, 2][..], 41));
    assert!(!sequencer.has_next(now));

    sequencer.searched(&search, &Found { stored: [(1, at(45))].into(), doubt: Some(timeout) });
    assert!(matches!(sequencer.settle(now, false), Some(Verdict::Stored(_, stored)) if stored == at(45)));
    assert!(matches!(sequencer.settle(now, false), Some(Verdict::Failed { maybe_applied: true, .. })));
}

#[test]
fn batches_go_one_at_a_time_behind_old_records_until_a_fresh_one_is_stored() {
    let now = Instant::now();
    let mut sequencer = Sequencer::new(false);
    sequencer.restart(Identity { id: 1, epoch: 0 });
    for number in 0..6 {
        sequencer.push_back(Records { numbers: vec![number], deadline: now + Duration::from_secs(60) });
    }
    for is_old in [true, true, false] {
        let attempt = sequencer.next(now).unwrap().2;
        sequencer.note_age(is_old);
        assert!(!sequencer.has_next(now));
        sequencer.answered(attempt, Answer::Stored(Stored::default()), now);
        assert!(matches!(sequencer.settle(now, false), Some(Verdict::Stored(..))));
    }
    sequencer.next(now).unwrap();
    sequencer.note_age(false);
    assert!(sequencer.has_next(now));
}
