//! What a partition needs before it can send: a leader, a connection to it, and a producer epoch.

use std::sync::Arc;

use snafu::Snafu;
use tokio::time::Instant;

use super::partition::{Awaited, Partition};
use super::{Event, Sender};
use crate::client::Internals;
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::network::{Address, Connection};
use crate::producer::options::Acks;
use crate::producer::session::{Identity, PartitionKey};

#[derive(Debug, Snafu)]
#[snafu(display("the topic was deleted and created again, so the records already sent to it are gone"))]
struct Recreated;

impl Sender {
    /// The address of the partition's leader. Without one, metadata is asked for.
    pub(super) fn leader(
        &mut self,
        key: &PartitionKey,
        partition: &mut Partition,
        now: Instant,
        round: u64,
    ) -> Option<Address> {
        let cluster = self.intake.client.cluster();
        let (leader, address) = match cluster.leader(&partition.topic, key.1) {
            Ok(found) => found,
            Err(error) => {
                let wanted = cluster.request_refresh();
                let (awaited, since) = *partition.awaited_round.get_or_insert((wanted, now));
                let locked_out = cluster.failure().filter(Error::is_locked_out);
                let error = locked_out.unwrap_or_else(|| partition.topic.doubt(error, since));
                let reliable = cluster.failure().is_none() || error.is_locked_out();
                // Only metadata that is younger than the batches may condemn them.
                if error.class() != ErrorClass::Retriable && round >= awaited && reliable {
                    (partition.hopeless, partition.awaited_round) = (Some(error), None);
                } else {
                    partition.obstacle = Some(cluster.failure().unwrap_or(error));
                }
                return None;
            }
        };
        partition.awaited_round = None;
        if partition.sequencer.in_flight() == 0 {
            partition.leader = leader.node;
            partition.sequencer.note_leader_epoch(leader.epoch);
        }
        let is_replaced = partition.topic_id.is_some_and(|old| old != leader.topic_id && !old.is_zero());
        let transactional = self.session.transactional_id.is_some();
        // Only its answer tells whether the old topic has taken a batch that is in flight.
        if is_replaced && transactional && partition.sequencer.in_flight() > 0 {
            return None;
        }
        partition.topic_id = Some(leader.topic_id);
        if is_replaced {
            partition.sequencer.log_replaced();
            if transactional && (partition.sequencer.has_stored() || self.report.written.contains_key(key)) {
                partition.hopeless = Some(Error::new(ErrorKind::UnknownTopic, Recreated));
                return None;
            }
        }
        Some(address)
    }

    /// The connection on which the partition may send now. Without an open one, one is dialed.
    pub(super) fn connection(&mut self, address: &Address, partition: &mut Partition) -> Option<Arc<Connection>> {
        if let (Some(in_use), 1..) = (&partition.connection, partition.sequencer.in_flight()) {
            return (in_use.address() == address && in_use.is_open()).then(|| in_use.clone());
        }
        let link = self.intake.client.produce_links(self.lane).to(address);
        if let Some(connection) = link.open() {
            return Some(connection);
        }
        match self.unreachable.get(address) {
            Some(error) if error.class() == ErrorClass::Fatal => {
                partition.hopeless = Some(error.clone());
                return None;
            }
            Some(error) => partition.obstacle = Some(error.clone()),
            None => {}
        }
        partition.awaited = Some(Awaited::Connection(address.clone()));
        if self.dialing.insert(address.clone()) {
            // Closing the connection is a broker's only way to say that it no longer leads, if it may not answer.
            if self.intake.options.acks == Acks::None {
                self.intake.client.cluster().request_refresh();
            }
            let address = address.clone();
            self.jobs.push(async move { Event::Dialed(address, link.connection().await.map(drop)) });
        }
        None
    }

    /// Gives a partition that has no usable epoch one that it has not seen.
    pub(super) fn identify(&mut self, partition: &mut Partition) {
        if !partition.sequencer.needs_identity() {
            return;
        }
        let next = match (partition.sequencer.identity(), self.session.identity) {
            (None, session) => session,
            _ if self.session.renew.is_none() => None,
            // A broker keeps an epoch for each partition, and without a coordinator it is ours to raise.
            (Some(spent), _) if spent.epoch < i16::MAX => Some(Identity { epoch: spent.epoch + 1, ..spent }),
            (Some(spent), session) => session.filter(|session| session.id != spent.id),
        };
        partition.awaited = next.is_none().then_some(Awaited::ProducerId);
        match (next, &self.session.renew) {
            (Some(identity), _) => partition.sequencer.restart(identity),
            (None, Some(renew)) if !self.renewing => {
                self.renewing = true;
                let renewing = renew();
                self.jobs.push(async { Event::Renewed(renewing.await) });
            }
            (None, _) => {}
        }
    }

    pub(super) fn renewed(&mut self, result: Result<Identity>) {
        self.renewing = false;
        let error = match result {
            Ok(identity) => return self.session.identity = Some(identity),
            Err(error) => error,
        };
        for partition in self.active.values_mut().filter(|partition| partition.sequencer.needs_identity()) {
            let place =
                if error.class() == ErrorClass::Fatal { &mut partition.hopeless } else { &mut partition.obstacle };
            *place = Some(error.clone());
        }
    }
}
