//! Joins each transaction's decisions to the clock, the logs and the node that coordinates it.

use fencepost_protocol::ErrorCode;

use super::{Budget, Cluster, Coordinated, Millis, PartitionKey};
use crate::coordinator::{Identity, State, Transaction, World};
use crate::log::Ending;

impl Cluster {
    pub(crate) fn init_transactions(
        &mut self,
        id: &str,
        timeout: i32,
        current: Option<Identity>,
    ) -> Result<Identity, ErrorCode> {
        if self.transactions.get(id).is_ok() {
            return self.decide(id, |txn, world| txn.init(timeout, current, world));
        }
        self.check_replicated(timeout.into())?;
        self.budget.check(cost(id))?;
        self.budget.charge(cost(id));
        let producer = Identity { id: self.transactions.producer_ids.take(), epoch: self.settings.first_epoch };
        self.transactions.insert(id, Transaction::new(producer, timeout, self.now));
        self.log_change(id);
        self.schedule(id);
        Ok(producer)
    }

    pub(crate) fn add_to_transaction(
        &mut self,
        id: &str,
        producer: Identity,
        partitions: Vec<PartitionKey>,
        v2: bool,
    ) -> Result<(), ErrorCode> {
        self.decide(id, |txn, world| txn.add(producer, partitions, v2, world))
    }

    /// Returns the identity of the next transaction.
    pub(crate) fn end_transaction(
        &mut self,
        id: &str,
        producer: Identity,
        commit: bool,
        v2: bool,
    ) -> Result<Identity, ErrorCode> {
        self.decide(
            id,
            |txn, world| if v2 { txn.end_v2(producer, commit, world) } else { txn.end_v1(producer, commit, world) },
        )
    }

    /// Aborts an open transaction and fences its epoch. Tells whether there was one.
    pub(crate) fn time_out(&mut self, id: &str) -> bool {
        self.coordinator(Coordinated::Transaction, id).is_some()
            && self.decide(id, |txn, world| Ok(txn.time_out(world))) == Ok(true)
    }

    /// Forgets an id that has nothing open. Tells whether there was one.
    pub(crate) fn expire_id(&mut self, id: &str) -> bool {
        let idle =
            self.transactions.get(id).is_ok_and(|txn| matches!(txn.state, State::Empty | State::Complete { .. }));
        if idle {
            self.transactions.remove(id);
            self.budget.refund(cost(id));
            self.log_change(id);
        }
        idle
    }

    /// For when something has changed that any deadline may depend on.
    pub(crate) fn reschedule_transactions(&mut self) {
        for id in self.transactions.iter().map(|(id, _)| id.to_owned()).collect::<Vec<_>>() {
            self.schedule(&id);
        }
    }

    /// A new coordinator knows only what the last one stored, so it is neither jammed nor stalled.
    pub(super) fn reload_transactions(&mut self, shard: i32) {
        let ids = self.transactions.iter().map(|(id, _)| id).filter(|id| self.shard(id) == shard);
        for id in ids.map(str::to_owned).collect::<Vec<_>>() {
            if let Ok((txn, _)) = self.transactions.get_mut(&id) {
                txn.stuck = false;
            }
        }
    }

    /// Does what a transaction's deadline was set for.
    pub(super) fn attend(&mut self, id: &str) {
        match self.transactions.get(id).map(|txn| txn.state) {
            Ok(State::Ongoing) => drop(self.time_out(id)),
            Ok(State::Prepare { commit }) => self.write_markers(id, commit),
            Ok(State::Empty | State::Complete { .. }) => drop(self.expire_id(id)),
            Err(_) => {}
        }
    }

    fn write_markers(&mut self, id: &str, committed: bool) {
        let Ok(txn) = self.transactions.get(id) else { return };
        let shard = self.partition(Coordinated::Transaction.topic(), self.shard(id));
        let coordinator_epoch = shard.map_or(0, |partition| partition.leader_epoch);
        let ending = Ending { producer: txn.producer, committed, coordinator_epoch, v2: txn.ended_by_v2 };
        let mut unmarked = txn.partitions.clone();
        let mut refused = false;
        unmarked.retain(|key| {
            if self.is_leaderless(key) {
                if self.settings.skip_leaderless_markers {
                    self.note_skipped_marker(key, ending);
                }
                return !self.settings.skip_leaderless_markers;
            }
            let outcome = self.write_marker(&key.0, key.1, ending);
            let failed = outcome.is_err_and(|code| code != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
            refused |= failed;
            failed
        });
        if let Ok((txn, _)) = self.transactions.get_mut(id) {
            txn.marked(unmarked, refused, self.now);
        }
        self.log_change(id);
        self.schedule(id);
    }

    fn note_skipped_marker(&mut self, key: &PartitionKey, ending: Ending) {
        let Ok(partition) = self.partition_mut(&key.0, key.1) else { return };
        let producer = partition.log.producers.iter().find(|(id, _)| *id == ending.producer.id);
        if let Some(first_offset) = producer.and_then(|(_, producer)| producer.open_since) {
            partition.skipped.entry(first_offset).or_insert((ending.producer.id, ending.committed));
        }
    }

    fn is_leaderless(&self, key: &PartitionKey) -> bool {
        self.partition(&key.0, key.1).is_ok_and(|partition| partition.leader.is_none())
    }

    /// Whether an attempt at the markers would take this partition off the transaction's list.
    fn can_mark(&self, key: &PartitionKey) -> bool {
        self.settings.skip_leaderless_markers || !self.is_leaderless(key)
    }

    fn decide<T>(
        &mut self,
        id: &str,
        decision: impl FnOnce(&mut Transaction, &mut World<'_>) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let (txn, producer_ids) = self.transactions.get_mut(id)?;
        let mut world = World { now: self.now, level: self.settings.transaction_version, producer_ids };
        if self.is_stale {
            // A deposed coordinator gives every answer that needs no write, and a change waits for its followers.
            let mut changed = txn.clone();
            let outcome = decision(&mut changed, &mut world);
            if changed != *txn {
                self.check_replicated(changed.timeout.into())?;
            }
            return outcome;
        }
        let outcome = decision(txn, &mut world);
        self.log_change(id);
        self.schedule(id);
        outcome
    }

    fn schedule(&mut self, id: &str) {
        let deadline = self.deadline(id);
        self.transactions.schedule(id, deadline);
    }

    fn deadline(&self, id: &str) -> Option<Millis> {
        self.coordinator(Coordinated::Transaction, id)?;
        let txn = self.transactions.get(id).ok().filter(|txn| !txn.stuck)?;
        match txn.state {
            State::Ongoing => Some(txn.started_at + Millis::from(txn.timeout)),
            State::Prepare { .. } => (txn.partitions.is_empty() || txn.partitions.iter().any(|key| self.can_mark(key)))
                .then_some(txn.updated_at + self.settings.marker_delay),
            State::Empty | State::Complete { .. } => Some(txn.updated_at + self.settings.id_expiry),
        }
    }
}

fn cost(id: &str) -> usize {
    2 * (id.len() + Budget::ENTRY)
}
