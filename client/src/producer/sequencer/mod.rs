//! One partition's batches: which to send next, under which numbers, and what each answer means.
//!
//! It has no socket and no clock. Its invariants:
//!
//! 1. Batches are first sent in order, and settled in order.
//! 2. Once an attempt may have been applied, the batch keeps its epoch and sequence for good.
//! 3. A sequence that may be in the log is never given to other records. Giving up on a numbered batch spends the epoch.
//! 4. At most five numbered batches are unsettled, since a broker remembers no more. It is one until the broker has
//!    shown that it knows this producer, because a broker that does not accepts any first sequence.
//! 5. A refusal counts only if the batch was first in line when sent. Otherwise its predecessor may be the cause.
//! 6. A batch that may have been applied is not sent again while the broker may have forgotten the producer.
//! 7. A batch gets new numbers only if neither it nor any later batch may have been applied.

mod search;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use fencepost_protocol::records::Stamp;
use tokio::time::Instant;

use self::search::Searching;
pub(super) use self::search::{Found, Search};
use super::delivery::Stored;
use super::session::Identity;
use crate::error::Error;

const WINDOW: usize = 5;
/// After this long without an acknowledgement the broker may have forgotten the producer.
const MEMORY: Duration = Duration::from_secs(60);

/// What the sequencer needs to know of a batch.
pub(super) trait Sequenced {
    fn count(&self) -> u32;
    fn deadline(&self) -> Instant;
    fn is_ready(&self) -> bool;
    /// The latest timestamp among the records of a batch that has been sent.
    fn max_timestamp(&self) -> i64;
    /// Takes back the attempt in flight, and tells whether that certainly never left.
    fn withdraw(&self) -> bool;
}

/// What came of one attempt.
#[derive(Clone, Debug)]
pub(super) enum Answer {
    Stored(Stored),
    /// A failure that may pass.
    Retry {
        error: Error,
        maybe_applied: bool,
    },
    /// The broker's idea of this producer's sequence is not ours.
    OutOfOrder(Error),
    TooLarge(Error),
    /// A failure that will not pass.
    Refused {
        error: Error,
        maybe_applied: bool,
    },
}

/// What became of the first batch in line.
#[derive(Debug)]
pub(super) enum Verdict<B> {
    Stored(B, Stored),
    /// `error` is `None` for a batch whose deadline passed or that was abandoned.
    Failed {
        batch: B,
        error: Option<Error>,
        maybe_applied: bool,
    },
    /// It is too large and certainly not stored. Its halves go back by [`Sequencer::push_front`].
    Split(B),
}

#[derive(Debug)]
enum State {
    Waiting,
    InFlight { attempt: u64, first_in_line: bool },
    Stored(Stored),
    OutOfOrder(Error),
    TooLarge(Error),
    Refused(Error),
}

#[derive(Debug)]
struct Entry<B> {
    batch: B,
    state: State,
    sequence: Option<i32>,
    maybe_applied: bool,
    /// The leader epoch that was known when it was last sent.
    leader_epoch: i32,
}

impl<B> Entry<B> {
    fn new(batch: B) -> Self {
        Self { batch, state: State::Waiting, sequence: None, maybe_applied: false, leader_epoch: -1 }
    }
}

#[derive(Debug)]
pub(super) struct Sequencer<B> {
    transactional: bool,
    queue: VecDeque<Entry<B>>,
    identity: Option<Identity>,
    next_sequence: i32,
    /// No new sequence may be given out under this identity.
    spent: bool,
    /// When the broker last stored the first batch in line, unless something has failed since.
    proven_at: Option<Instant>,
    /// Attempts without an answer, those of batches that were given up on included.
    in_flight: usize,
    attempts: u64,
    searching: Searching,
    /// The offset after the last batch that was stored, as far as it is known.
    stored_until: i64,
    /// The leader epoch in which that batch was sent. A later leader may have a shorter log.
    stored_in_epoch: i32,
    /// The partition's leader epoch by the client's metadata, or -1.
    leader_epoch: i32,
    /// The last batch that was sent has old records, so the broker may forget the producer at any moment.
    is_forgettable: bool,
}

impl<B: Sequenced> Sequencer<B> {
    pub(super) fn new(transactional: bool) -> Self {
        Self {
            transactional,
            queue: VecDeque::new(),
            identity: None,
            next_sequence: 0,
            spent: true,
            proven_at: None,
            in_flight: 0,
            attempts: 0,
            searching: Searching::No,
            stored_until: 0,
            stored_in_epoch: -1,
            leader_epoch: -1,
            is_forgettable: false,
        }
    }

    pub(super) fn push_back(&mut self, batch: B) {
        self.queue.push_back(Entry::new(batch));
    }

    pub(super) fn push_front(&mut self, batch: B) {
        self.queue.push_front(Entry::new(batch));
    }

    pub(super) fn first(&self) -> Option<&B> {
        self.queue.front().map(|entry| &entry.batch)
    }

    pub(super) fn batches_mut(&mut self) -> impl Iterator<Item = &mut B> {
        self.queue.iter_mut().map(|entry| &mut entry.batch)
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Whether a batch is acknowledged, and waits for those before it to be settled.
    pub(super) fn has_stored(&self) -> bool {
        self.queue.iter().any(|entry| matches!(entry.state, State::Stored(_)))
    }

    pub(super) fn identity(&self) -> Option<Identity> {
        self.identity
    }

    /// Whether it waits for [`restart`](Self::restart): it has no usable epoch, and no batch that needs the old one.
    pub(super) fn needs_identity(&self) -> bool {
        self.spent && self.queue.iter().all(|entry| entry.sequence.is_none())
    }

    /// Goes on from sequence 0, under an identity that this partition has not seen.
    pub(super) fn restart(&mut self, identity: Identity) {
        (self.identity, self.next_sequence, self.spent, self.proven_at) = (Some(identity), 0, false, None);
    }

    /// The partition is a new one of the same name, which may or may not have seen our last batches.
    pub(super) fn log_replaced(&mut self) {
        self.proven_at = None;
        self.stored_until = 0;
        self.spent |= !self.transactional && self.is_numbering();
    }

    /// Whether every batch waits for the broker's answer.
    pub(super) fn is_all_sent(&self) -> bool {
        self.queue.iter().all(|entry| matches!(entry.state, State::InFlight { .. }))
    }

    /// Whether one more batch would be sent at once.
    pub(super) fn has_room(&self, now: Instant) -> bool {
        self.is_all_sent() && self.in_flight.max(self.queue.len()) < self.window(now)
    }

    /// Whether [`next`](Self::next) has a batch.
    pub(super) fn has_next(&self, now: Instant) -> bool {
        self.next_index(now).is_some()
    }

    /// The batch to send now, its stamp, and the number under which to report the answer.
    pub(super) fn next(&mut self, now: Instant) -> Option<(&mut B, Stamp, u64)> {
        let (index, identity, numbering) = (self.next_index(now)?, self.identity?, self.is_numbering());
        let entry = &mut self.queue[index];
        if numbering && entry.sequence.is_none() {
            entry.sequence = Some(self.next_sequence);
            self.next_sequence = self.next_sequence.wrapping_add_unsigned(entry.batch.count()) & i32::MAX;
        }
        self.attempts += 1;
        self.in_flight += 1;
        entry.state = State::InFlight { attempt: self.attempts, first_in_line: index == 0 };
        entry.leader_epoch = self.leader_epoch;
        let stamp = Stamp {
            producer_id: identity.id,
            producer_epoch: identity.epoch,
            base_sequence: entry.sequence.unwrap_or(-1),
            transactional: self.transactional,
        };
        Some((&mut entry.batch, stamp, self.attempts))
    }

    /// Takes the one answer to an attempt.
    pub(super) fn answered(&mut self, attempt: u64, answer: Answer, now: Instant) {
        self.in_flight -= 1;
        let found = self.queue.iter_mut().enumerate().take(WINDOW).find_map(|(index, entry)| match entry.state {
            State::InFlight { attempt: sent, first_in_line } if sent == attempt => Some((index, entry, first_in_line)),
            _ => None,
        });
        let Some((index, entry, first_in_line)) = found else { return };
        match answer {
            Answer::Stored(_) if index == 0 => self.proven_at = Some(now),
            Answer::Stored(_) => {}
            _ => self.proven_at = None,
        }
        if let Answer::Retry { maybe_applied, .. } | Answer::Refused { maybe_applied, .. } = answer {
            entry.maybe_applied |= maybe_applied;
        }
        entry.state = match answer {
            Answer::Stored(stored) => State::Stored(stored),
            Answer::OutOfOrder(error) if first_in_line => State::OutOfOrder(error),
            Answer::TooLarge(error) if first_in_line => State::TooLarge(error),
            Answer::Refused { error, .. } if first_in_line => State::Refused(error),
            _ => State::Waiting,
        };
    }

    /// The fate of the first batch, if it has one. With `abandon`, a batch that would be sent or resent fails instead.
    pub(super) fn settle(&mut self, now: Instant, abandon: bool) -> Option<Verdict<B>> {
        let first = self.queue.front()?;
        let overdue = now >= first.batch.deadline();
        let error = match &first.state {
            &State::Stored(stored) => {
                if let Some(offset) = stored.offset {
                    self.stored_until = offset.saturating_add(first.batch.count().into());
                    self.stored_in_epoch = first.leader_epoch;
                }
                return self.queue.pop_front().map(|entry| Verdict::Stored(entry.batch, stored));
            }
            State::Waiting if overdue || abandon => None,
            State::InFlight { .. } if overdue => None,
            State::Waiting | State::InFlight { .. } => return None,
            State::Refused(error) => Some(error.clone()),
            State::OutOfOrder(error) | State::TooLarge(error) if overdue || abandon => Some(error.clone()),
            // What follows depends on the answers to the later batches.
            State::OutOfOrder(_) | State::TooLarge(_) if self.in_flight > 0 => return None,
            // A partition that loses the producer's last record, as to an unclean election, takes any sequence. So it may
            // have stored a later batch after refusing this one, which under new numbers would land behind it.
            State::OutOfOrder(error) | State::TooLarge(error) if self.any_maybe_applied() => Some(error.clone()),
            State::OutOfOrder(error) if first.sequence.is_none() || self.transactional => Some(error.clone()),
            State::OutOfOrder(_) => {
                self.spent = true;
                self.take_back_sequences();
                return None;
            }
            State::TooLarge(error) => {
                let error = error.clone();
                self.next_sequence = first.sequence.unwrap_or(self.next_sequence);
                self.take_back_sequences();
                if self.queue[0].batch.count() > 1 {
                    return self.queue.pop_front().map(|entry| Verdict::Split(entry.batch));
                }
                Some(error)
            }
        };
        self.fail_first(error)
    }

    /// Gives up on the first batch, whatever its state.
    pub(super) fn fail_first(&mut self, error: Option<Error>) -> Option<Verdict<B>> {
        let entry = self.queue.pop_front()?;
        if let State::Stored(stored) = entry.state {
            return Some(Verdict::Stored(entry.batch, stored));
        }
        if entry.sequence.is_some() {
            (self.spent, self.proven_at) = (true, None);
        }
        if self.in_flight == 0 && !self.queue.iter().take(WINDOW).any(Entry::awaits_resend_in_doubt) {
            self.searching = Searching::No;
        }
        let is_out = matches!(entry.state, State::InFlight { .. }) && !entry.batch.withdraw();
        let maybe_applied = entry.maybe_applied || is_out;
        Some(Verdict::Failed { batch: entry.batch, error, maybe_applied })
    }

    fn next_index(&self, now: Instant) -> Option<usize> {
        let window = self.window(now);
        let is_pending = |entry: &Entry<B>| !matches!(entry.state, State::InFlight { .. } | State::Stored(_));
        let index = self.queue.iter().take(window).position(is_pending)?;
        let entry = &self.queue[index];
        let can_go = matches!(entry.state, State::Waiting) && entry.batch.is_ready() && self.searching == Searching::No;
        (can_go && self.in_flight < window && (entry.sequence.is_some() || !self.spent)).then_some(index)
    }

    fn window(&self, now: Instant) -> usize {
        let proven = self.proven_at.is_some_and(|at| now.saturating_duration_since(at) < MEMORY);
        if proven && self.is_numbering() && !self.is_forgettable { WINDOW } else { 1 }
    }

    fn is_numbering(&self) -> bool {
        self.identity != Some(Identity::NONE)
    }

    fn any_maybe_applied(&self) -> bool {
        self.queue.iter().any(|entry| entry.maybe_applied || matches!(entry.state, State::Stored(_)))
    }

    /// Frees the batches to be numbered again. None of them may have been applied.
    fn take_back_sequences(&mut self) {
        for entry in &mut self.queue {
            entry.sequence = None;
            entry.state = State::Waiting;
        }
    }
}
