//! Where a producer's transactions have written, and which of those writes are not yet known to have their marker.
//!
//! There is no I/O here. A place is in one of these states:
//!
//! ```text
//!   never used ──check──▶ joined ──the transaction ends──▶ unconfirmed ──check──▶ closed
//!                           ▲                                                       │
//!                           └───────────────────────────────────────────────────────┘
//! ```
//!
//! A place that was never used needs a check only if the id had a predecessor. A closed one needs another only after
//! an election, which may have been unclean and cut the marker off.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use fencepost_client::seam::request::Partition;
use fencepost_client::seam::{Identity, Report};

use crate::Token;
use crate::coordinator::{Decision, Predecessor};
use crate::markers::{Author, Checked, EarlierWrite, EarlierWrites, GroupWrite, OFFSETS_TOPIC, Place};
use crate::outcome::StoredBy;

#[derive(Debug)]
pub(super) struct Ledger {
    /// The producer id and epoch of the current or next transaction.
    identity: Identity,
    predecessor: Option<Author>,
    unconfirmed: EarlierWrites,
    /// Each with the leader epoch at which its marker was seen.
    closed: BTreeMap<Place, (EarlierWrite, Option<i32>)>,
    /// The places of the current transaction, each with its leader epoch then or its offsets.
    joined: BTreeMap<Place, (Option<i32>, Option<GroupWrite>)>,
    /// What the current transaction has stored, once it takes no more.
    token: Option<Token>,
    /// Unconfirmed places whose abort marker only the coordinator can write.
    lost_aborts: BTreeSet<Place>,
}

impl Ledger {
    pub(super) fn new(identity: Identity, predecessor: Option<Predecessor>) -> Self {
        let listed = predecessor.iter().flat_map(|last| &last.unfinished).flat_map(|(_, listed)| listed.clone());
        // The partitions of `__consumer_offsets` are checked by their groups.
        let listed: Vec<_> = listed.filter(|(topic, _)| topic != OFFSETS_TOPIC).collect();
        let predecessor =
            predecessor.map(|last| Author::Predecessor { taken_at: identity.epoch, last: Arc::new(last) });
        let mut unconfirmed = EarlierWrites::new();
        if let Some(author) = &predecessor {
            unconfirmed.extend(listed.into_iter().map(|key| (Place::Partition(key), EarlierWrite::by(author.clone()))));
        }
        Self {
            identity,
            predecessor,
            unconfirmed,
            closed: BTreeMap::new(),
            joined: BTreeMap::new(),
            token: None,
            lost_aborts: BTreeSet::new(),
        }
    }

    pub(super) fn identity(&self) -> Identity {
        self.identity
    }

    /// Moves on to the next transaction's producer id and epoch. No marker of a new producer id can end older records.
    pub(super) fn advance(&mut self, identity: Identity) {
        self.finish(None);
        if identity.id != self.identity.id {
            *self = Self::new(identity, None);
        }
        self.identity = identity;
    }

    /// The write that must have its marker before the place joins a transaction, if there is one.
    pub(super) fn in_the_way(&self, place: &Place, leader_epoch: Option<i32>) -> Option<EarlierWrite> {
        if self.joined.contains_key(place) {
            return None;
        }
        if let Some(write) = self.unconfirmed.get(place) {
            return Some(write.clone());
        }
        match self.closed.get(place) {
            Some((_, seen_at)) if *seen_at >= leader_epoch => None,
            Some((write, _)) => Some(EarlierWrite { is_presumed_closed: true, ..write.clone() }),
            None => self.predecessor.clone().map(EarlierWrite::by),
        }
    }

    pub(super) fn unconfirmed(&self, wanted: impl Fn(&Place, &EarlierWrite) -> bool) -> EarlierWrites {
        let writes = self.unconfirmed.iter().filter(|(place, write)| wanted(place, write));
        writes.map(|(place, write)| (place.clone(), write.clone())).collect()
    }

    /// Takes in what a check of these writes has found.
    pub(super) fn note(&mut self, mut writes: EarlierWrites, checked: &Checked) {
        for place in &checked.leaderless {
            self.unconfirmed.entry(place.clone()).and_modify(|write| write.note_no_leader(place));
        }
        for (place, leader_epoch) in &checked.closed {
            self.unconfirmed.remove(place);
            self.lost_aborts.remove(place);
            if let Some(write) = writes.remove(place) {
                let seen_at = write.leader_epoch.max(*leader_epoch);
                self.closed.insert(place.clone(), (write, seen_at));
            }
        }
        for place in &checked.lost_aborts {
            self.lost_aborts.insert(place.clone());
            self.unconfirmed.extend(writes.remove_entry(place));
        }
    }

    /// The place is part of the current transaction from now on, so its next marker is that transaction's.
    pub(super) fn join(&mut self, place: Place, leader_epoch: Option<i32>, group: Option<GroupWrite>) {
        self.closed.remove(&place);
        self.joined.insert(place, (leader_epoch, group));
    }

    pub(super) fn lost_aborts(&self) -> EarlierWrites {
        self.unconfirmed(|place, _| self.lost_aborts.contains(place))
    }

    /// The leaders that have stored the current transaction's records.
    pub(super) fn stored_by(&self, report: &Report) -> BTreeMap<Partition, StoredBy> {
        let leaders = report.written.iter().filter_map(|((topic, index), written)| {
            let partition = (topic.to_string(), *index);
            let joined_at_epoch = self.joined.get(&Place::Partition(partition.clone()))?.0?;
            Some((partition, StoredBy { node: written.stored_by, joined_at_epoch }))
        });
        leaders.collect()
    }

    /// The current transaction has stored all that it ever will, as far as its writer knows.
    pub(super) fn seal(&mut self, token: &Token) {
        self.token = Some(token.clone());
    }

    /// The coordinator has ended the current transaction, if there is one. Its decision may not be known.
    pub(super) fn finish(&mut self, decision: Option<Decision>) {
        let token = self.token.take();
        let written = token.iter().flat_map(|token| token.partitions());
        let mut written: BTreeMap<_, _> = written.map(|written| (Place::Partition(written.key()), written)).collect();
        let proof = token.clone().filter(|_| decision.is_none());
        let author = Author::Transaction { epoch: self.identity.epoch, decision, token: proof };
        for (place, (leader_epoch, group)) in mem::take(&mut self.joined) {
            let write = match written.remove(&place) {
                Some(written) => EarlierWrite::of(written, author.clone()),
                None => EarlierWrite::by(author.clone()),
            };
            let write = EarlierWrite { leader_epoch, group, ..write };
            self.lost_aborts.remove(&place);
            self.unconfirmed.insert(place, write);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Identity = Identity { id: 7, epoch: 3 };

    fn orders(partition: i32) -> Place {
        Place::Partition(("orders".to_owned(), partition))
    }

    fn close(ledger: &mut Ledger, place: &Place, leader_epoch: i32) {
        let writes = EarlierWrites::from([(place.clone(), ledger.in_the_way(place, Some(leader_epoch)).unwrap())]);
        ledger.note(writes, &Checked { closed: vec![(place.clone(), Some(leader_epoch))], ..Checked::default() });
    }

    #[test]
    fn each_partition_keeps_the_decision_of_the_last_transaction_that_joined_it() {
        let mut ledger = Ledger::new(FIRST, None);
        assert!(ledger.in_the_way(&orders(0), Some(0)).is_none());
        ledger.join(orders(0), Some(0), None);
        ledger.finish(Some(Decision::Commit));
        ledger.join(orders(1), Some(0), None);
        ledger.finish(Some(Decision::Abort));
        let decision = |place| ledger.in_the_way(&place, Some(0)).unwrap().author.decision(&place);
        assert_eq!([decision(orders(0)), decision(orders(1))], [Some(Decision::Commit), Some(Decision::Abort)]);
    }

    #[test]
    fn a_closed_partition_is_checked_again_only_after_an_election() {
        let mut ledger = Ledger::new(FIRST, Some(Predecessor::default()));
        close(&mut ledger, &orders(0), 4);
        assert!(ledger.in_the_way(&orders(0), Some(4)).is_none());
        assert!(ledger.in_the_way(&orders(0), Some(5)).is_some_and(|write| write.is_presumed_closed));
        assert!(ledger.in_the_way(&orders(1), Some(4)).is_some_and(|write| !write.is_presumed_closed));
    }

    #[test]
    fn a_new_producer_id_has_nothing_in_its_way() {
        let mut ledger = Ledger::new(FIRST, Some(Predecessor::default()));
        ledger.join(orders(0), Some(0), None);
        ledger.advance(Identity { id: 8, epoch: 0 });
        assert!(ledger.in_the_way(&orders(0), Some(0)).is_none() && ledger.in_the_way(&orders(1), Some(0)).is_none());
    }
}
