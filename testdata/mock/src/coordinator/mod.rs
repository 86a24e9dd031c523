//! The transaction coordinator's table of ids, and when each next needs attention.

mod transaction;

use std::collections::{BTreeMap, BTreeSet};

use fencepost_protocol::ErrorCode;
use fencepost_protocol::records::RawBatch;

pub(crate) use self::transaction::{State, Transaction, World};
use crate::cluster::Millis;

/// A producer id and its epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

impl Identity {
    pub(crate) const NONE: Self = Self { id: -1, epoch: -1 };

    pub(crate) fn of(batch: &RawBatch) -> Self {
        Self { id: batch.producer_id(), epoch: batch.producer_epoch() }
    }
}

#[derive(Clone, Default)]
pub(crate) struct ProducerIds(i64);

impl ProducerIds {
    pub(crate) fn starting_at(first: i64) -> Self {
        Self(first)
    }

    pub(crate) fn take(&mut self) -> i64 {
        self.0 += 1;
        self.0 - 1
    }
}

#[derive(Clone, Default)]
pub(crate) struct Transactions {
    pub(crate) producer_ids: ProducerIds,
    /// Each with its entry in `deadlines`.
    by_id: BTreeMap<String, (Transaction, Option<Millis>)>,
    deadlines: BTreeSet<(Millis, String)>,
}

impl Transactions {
    pub(crate) fn get(&self, id: &str) -> Result<&Transaction, ErrorCode> {
        self.by_id.get(id).map(|(txn, _)| txn).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
    }

    pub(crate) fn get_mut(&mut self, id: &str) -> Result<(&mut Transaction, &mut ProducerIds), ErrorCode> {
        let (txn, _) = self.by_id.get_mut(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        Ok((txn, &mut self.producer_ids))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.by_id.iter().map(|(id, (txn, _))| (id.as_str(), txn))
    }

    pub(crate) fn insert(&mut self, id: &str, txn: Transaction) {
        self.by_id.insert(id.into(), (txn, None));
    }

    pub(crate) fn remove(&mut self, id: &str) {
        self.schedule(id, None);
        self.by_id.remove(id);
    }

    pub(crate) fn schedule(&mut self, id: &str, deadline: Option<Millis>) {
        let Some((_, scheduled)) = self.by_id.get_mut(id) else { return };
        if let Some(old) = std::mem::replace(scheduled, deadline) {
            self.deadlines.remove(&(old, id.into()));
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, id.into())));
    }

    pub(crate) fn next_deadline(&self) -> Option<Millis> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub(crate) fn take_due(&mut self, now: Millis) -> Option<(Millis, String)> {
        self.next_deadline().filter(|&deadline| deadline <= now).and_then(|_| self.deadlines.pop_first())
    }
}
