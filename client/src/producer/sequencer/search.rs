//! Holds back the resend of batches that the broker might store twice, until the log has been searched for them.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{Sequenced, Sequencer, State, WINDOW};
use crate::error::Error;
use crate::producer::delivery::Stored;
use crate::producer::session::Identity;

/// Whether sending waits for a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Searching {
    No,
    /// It starts once every attempt has its answer.
    Due,
    Running,
}

/// What to look for in the log.
#[derive(Debug)]
pub(in crate::producer) struct Search {
    pub(in crate::producer) identity: Identity,
    /// The base sequences of the batches in doubt.
    pub(in crate::producer) sequences: Vec<i32>,
    /// None of them lies before this offset, unless an election has cut the log since `leader_epoch`.
    pub(in crate::producer) from: i64,
    /// The leader epoch in which the log reached `from`, or an earlier one.
    pub(in crate::producer) leader_epoch: i32,
    pub(in crate::producer) deadline: Instant,
    /// The sequencer's count of attempts, which tells this search from a later one.
    attempts: u64,
}

/// What a search has shown.
#[derive(Debug, Default)]
pub(in crate::producer) struct Found {
    /// The batches that are in the log, by base sequence.
    pub(in crate::producer) stored: BTreeMap<i32, Stored>,
    /// Why the others may be there too, or may still come. Without it they are safe to send again.
    pub(in crate::producer) doubt: Option<Error>,
}

impl<B: Sequenced> Sequencer<B> {
    /// Follows an answer that leaves a batch in doubt. If records from before `cutoff` were sent, a search is due.
    ///
    /// The broker goes by the last batch that it has stored, so an old batch also endangers the fresh ones before it.
    /// A producer with an open transaction is never forgotten.
    pub(in crate::producer) fn distrust_if_older(&mut self, cutoff: i64) {
        let mut sent = self.queue.iter().take(WINDOW).filter(|entry| entry.sequence.is_some());
        if !self.transactional && sent.any(|entry| entry.batch.max_timestamp() < cutoff) {
            self.searching = Searching::Due;
        }
    }

    /// Follows each send of a batch, with whether its records are old.
    ///
    /// A broker that has forgotten the producer takes any sequence, so a batch could overtake one that was refused. Behind
    /// old records, batches therefore go one at a time, until a fresh one has been stored.
    pub(in crate::producer) fn note_age(&mut self, is_old: bool) {
        if !self.transactional && self.is_forgettable != is_old {
            self.is_forgettable = is_old;
            self.proven_at = None;
        }
    }

    /// Takes the epoch of the leader that the next batches go to.
    pub(in crate::producer) fn note_leader_epoch(&mut self, epoch: i32) {
        self.leader_epoch = epoch;
    }

    /// The search to run now, if one is due. Nothing is sent until [`searched`](Self::searched) has its result.
    pub(in crate::producer) fn start_search(&mut self) -> Option<Search> {
        if self.searching != Searching::Due || self.in_flight > 0 {
            return None;
        }
        let in_doubt = || self.queue.iter().take(WINDOW).filter(|entry| entry.awaits_resend_in_doubt());
        let Some(deadline) = in_doubt().map(|entry| entry.batch.deadline()).max() else {
            self.searching = Searching::No;
            return None;
        };
        let sequences = in_doubt().filter_map(|entry| entry.sequence).collect();
        let search = Search {
            identity: self.identity?,
            sequences,
            from: self.stored_until,
            leader_epoch: self.stored_in_epoch,
            deadline,
            attempts: self.attempts,
        };
        self.searching = Searching::Running;
        Some(search)
    }

    pub(in crate::producer) fn searched(&mut self, search: &Search, found: &Found) {
        if self.searching != Searching::Running || self.attempts != search.attempts {
            return;
        }
        self.searching = Searching::No;
        for entry in self.queue.iter_mut().take(WINDOW).filter(|entry| entry.awaits_resend_in_doubt()) {
            if let Some(stored) = entry.sequence.and_then(|sequence| found.stored.get(&sequence)) {
                entry.state = State::Stored(*stored);
            } else if let Some(doubt) = &found.doubt {
                entry.state = State::Refused(doubt.clone());
            }
        }
    }
}

impl<B> super::Entry<B> {
    pub(super) fn awaits_resend_in_doubt(&self) -> bool {
        self.maybe_applied && self.sequence.is_some() && matches!(self.state, State::Waiting)
    }
}
