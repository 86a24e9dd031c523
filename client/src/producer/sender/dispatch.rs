//! One pass over the partitions: which of them can send now, and to which broker.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::partition::{Awaited, Partition};
use super::{Event, Sender};
use crate::network::{Address, Connection};
use crate::producer::session::{Joining, PartitionKey};

/// A broker takes a connection's requests one at a time, so behind this many another only waits, and adds to its work.
const DEPTH: usize = 5;

type Ready<'a> = (Arc<Connection>, Vec<(&'a PartitionKey, &'a mut Partition)>);

impl Sender {
    /// Sends what can be sent. Returns when a pause ends, and whether some partition has become hopeless.
    pub(super) fn dispatch(
        &mut self,
        active: &mut BTreeMap<PartitionKey, Partition>,
        now: Instant,
        round: u64,
    ) -> (Option<Instant>, bool) {
        let mut by_broker: BTreeMap<Address, Ready<'_>> = BTreeMap::new();
        let (mut unadmitted, mut retry_at) = (Vec::new(), None::<Instant>);
        for (key, partition) in active.iter_mut().filter(|(_, partition)| partition.has_unsent()) {
            partition.retry_at.take_if(|at| *at <= now);
            if let Some(at) = partition.retry_at {
                retry_at = Some(retry_at.map_or(at, |earliest| earliest.min(at)));
                continue;
            }
            partition.awaited = None;
            self.start_search(key, partition);
            let Some(address) = self.leader(key, partition, now, round) else { continue };
            let connection = self.connection(&address, partition);
            if self.session.admit.is_some() && !self.admission.has(key) {
                partition.awaited = Some(Awaited::Admission);
                unadmitted.push(Joining { topic: partition.topic.clone(), partition: key.1 });
                continue;
            }
            let Some(connection) = connection else { continue };
            self.identify(partition);
            if self.can_seal(partition, now) || partition.sequencer.has_next(now) {
                by_broker.entry(address).or_insert((connection, Vec::new())).1.push((key, partition));
            }
        }
        self.unreachable.clear();
        for (address, (connection, partitions)) in &mut by_broker {
            if self.had_better_wait(address, partitions, now) {
                continue;
            }
            for (key, partition) in partitions.iter_mut() {
                if self.can_seal(partition, now) {
                    partition.seal_open(key, &self.intake, Some(&mut self.packer));
                }
            }
            partitions.retain(|(_, partition)| partition.sequencer.has_next(now));
            while !partitions.is_empty() {
                self.send_request(connection, partitions, now);
                partitions.retain(|(_, partition)| partition.hopeless.is_none() && partition.sequencer.has_next(now));
            }
        }
        drop(by_broker);
        if let (Some(admit), false) = (&self.session.admit, unadmitted.is_empty() || self.admission.is_asking()) {
            self.admission.ask(&unadmitted);
            let admitting = admit(unadmitted);
            self.jobs.push(async { Event::Admitted(admitting.await) });
        }
        (retry_at, active.values().any(|partition| partition.hopeless.is_some()))
    }

    /// A batch that cannot leave yet goes on filling.
    fn can_seal(&self, partition: &Partition, now: Instant) -> bool {
        partition.open.is_some_and(|open| open.id <= self.due_through) && partition.sequencer.has_room(now)
    }

    /// Whether the broker is busy, and all that there is for it could still grow. It then goes with the next request.
    fn had_better_wait(&self, address: &Address, partitions: &[(&PartitionKey, &mut Partition)], now: Instant) -> bool {
        let can_grow = |partition: &Partition| {
            partition.open.is_some_and(|open| !open.is_full) && !partition.sequencer.has_next(now)
        };
        let is_busy = self.unanswered.get(address).is_some_and(|requests| *requests >= DEPTH);
        let is_awaited = !self.drains.is_empty() || !self.flushes.is_empty();
        is_busy && !is_awaited && partitions.iter().all(|(_, partition)| can_grow(partition))
    }
}
