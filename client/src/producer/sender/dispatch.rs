//! Finds each partition its broker, and puts the batches that can go into produce requests.

use std::collections::BTreeMap;
use std::sync::Arc;

use fencepost_protocol::messages::produce::{PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData};
use fencepost_protocol::{ErrorCode, Uuid};
use snafu::Snafu;
use tokio::time::Instant;

use super::partition::Partition;
use super::{Event, Sender, answer};
use crate::client::Internals;
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::network::{Address, Connection};
use crate::producer::delivery::Stored;
use crate::producer::options::Acks;
use crate::producer::sequencer::Answer;
use crate::producer::session::{Identity, PartitionKey};
use crate::runtime::millis;

/// A request takes no further batch once it is this large.
const REQUEST_BYTES: usize = 1 << 20;
/// The first Produce version that names topics by id, and the first whose broker verifies a transaction's partitions.
const BY_TOPIC_ID: i16 = 13;
const VERIFYING: i16 = 11;

#[derive(Debug, Snafu)]
enum Hitch {
    #[snafu(display("the topic was deleted and created again, so the records already sent to it are gone"))]
    Recreated,
    #[snafu(display("the broker's reply left the partition out"))]
    LeftOut,
    #[snafu(display("{address} has not answered"))]
    Waiting { address: Address },
}

/// A produce request's batches, by attempt, and what came back.
pub(super) struct Produced {
    attempts: Vec<(PartitionKey, Uuid, u64)>,
    response: Result<ProduceResponse>,
}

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
        for (key, partition) in active.iter_mut().filter(|(_, partition)| partition.oldest_id().is_some()) {
            partition.retry_at.take_if(|at| *at <= now);
            if let Some(at) = partition.retry_at {
                retry_at = Some(retry_at.map_or(at, |earliest| earliest.min(at)));
                continue;
            }
            let Some(address) = self.leader(key, partition, round) else { continue };
            let connection = self.connection(&address, partition);
            if self.session.admit.is_some() && !self.admission.has(key) {
                unadmitted.push(key.clone());
                continue;
            }
            let Some(connection) = connection else { continue };
            self.identify(partition);
            // A batch that cannot leave yet goes on filling.
            if partition.open.is_some_and(|open| open.id <= self.due_through) && partition.sequencer.has_room(now) {
                partition.seal_open(key, &self.intake, Some(&mut self.packer));
            }
            if partition.sequencer.has_next(now) {
                by_broker.entry(address).or_insert((connection, Vec::new())).1.push((key, partition));
            }
        }
        self.unreachable.clear();
        for (connection, partitions) in by_broker.values_mut() {
            while !partitions.is_empty() {
                self.send_request(connection, partitions, now);
                partitions.retain(|(_, partition)| partition.hopeless.is_none() && partition.sequencer.has_next(now));
            }
        }
        drop(by_broker);
        if let (Some(admit), false) = (&self.session.admit, unadmitted.is_empty() || self.admission.is_asking()) {
            self.admission.ask(&unadmitted);
            self.report.touched = true;
            let admitting = admit(unadmitted);
            self.jobs.push(async { Event::Admitted(admitting.await) });
        }
        (retry_at, active.values().any(|partition| partition.hopeless.is_some()))
    }

    /// The address of the partition's leader. Without one, metadata is asked for.
    fn leader(&mut self, key: &PartitionKey, partition: &mut Partition, round: u64) -> Option<Address> {
        let cluster = self.intake.client.cluster();
        let (leader, address) = match cluster.leader(&partition.topic, key.1) {
            Ok(found) => found,
            Err(error) => {
                let wanted = cluster.request_refresh();
                let awaited = *partition.awaited_round.get_or_insert_with(|| {
                    partition.topic.doubt();
                    wanted
                });
                // Only metadata that is younger than the batches may condemn them.
                if error.class() != ErrorClass::Retriable && round >= awaited && cluster.failure().is_none() {
                    (partition.hopeless, partition.awaited_round) = (Some(error), None);
                } else {
                    partition.obstacle = Some(cluster.failure().unwrap_or(error));
                }
                return None;
            }
        };
        partition.awaited_round = None;
        if partition.topic_id.replace(leader.topic_id).is_some_and(|old| old != leader.topic_id && !old.is_zero()) {
            partition.sequencer.log_replaced();
            let doubtful = partition.sequencer.in_flight() > 0 || self.report.written.contains_key(key);
            if doubtful && self.session.transactional_id.is_some() {
                partition.hopeless = Some(Error::new(ErrorKind::UnknownTopic, Hitch::Recreated));
                return None;
            }
        }
        Some(address)
    }

    /// The connection on which the partition may send now. Without an open one, one is dialed.
    fn connection(&mut self, address: &Address, partition: &mut Partition) -> Option<Arc<Connection>> {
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
        if self.dialing.insert(address.clone()) {
            let address = address.clone();
            self.jobs.push(async move { Event::Dialed(address, link.connection().await.map(drop)) });
        }
        None
    }

    /// Gives a partition that has no usable epoch one that it has not seen.
    fn identify(&mut self, partition: &mut Partition) {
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

    /// Sends one batch of each of the first partitions, which are in the order of their keys.
    fn send_request(
        &mut self,
        connection: &Arc<Connection>,
        partitions: &mut [(&PartitionKey, &mut Partition)],
        now: Instant,
    ) {
        let (lowest, mut highest) = self.session.produce_versions;
        if partitions.iter().any(|(_, partition)| partition.topic_id.is_none_or(|id| id.is_zero())) {
            highest = highest.min(BY_TOPIC_ID - 1);
        }
        let version = match connection.version::<ProduceRequest>(lowest..=highest) {
            Ok(version) => version,
            Err(error) => {
                return partitions.iter_mut().for_each(|(_, partition)| partition.hopeless = Some(error.clone()));
            }
        };

        let (mut topics, mut attempts, mut size) = (Vec::<TopicProduceData>::new(), Vec::new(), 0);
        for (key, partition) in partitions {
            let topic_id = partition.topic_id.unwrap_or(Uuid::ZERO);
            let Some((batch, stamp, attempt)) = partition.sequencer.next(now) else { continue };
            let records = batch.stamped(stamp);
            size += records.len();
            let data = PartitionProduceData::default().index(key.1).records(records);
            match topics.last_mut().filter(|topic| *topic.name == *key.0) {
                Some(topic) => topic.partition_data.push(data),
                None => {
                    topics.push(TopicProduceData::default().name(&*key.0).topic_id(topic_id).partition_data(vec![data]))
                }
            }
            partition.connection = Some(connection.clone());
            attempts.push(((*key).clone(), topic_id, attempt));
            if size >= REQUEST_BYTES {
                break;
            }
        }

        let request_timeout = self.intake.client.settings().request_timeout;
        let acks = self.intake.options.acks;
        let request = ProduceRequest::default()
            .transactional_id(self.session.transactional_id.clone())
            .acks(match acks {
                Acks::None => 0,
                Acks::Leader => 1,
                Acks::All => -1,
            })
            .timeout_ms(millis(request_timeout))
            .topic_data(topics);
        let pending = match acks {
            Acks::None => connection.send_unanswered(&request, version),
            // The margin lets the broker's own timeout arrive as an answer.
            _ => connection.send(&request, version, request_timeout / 8),
        };
        self.report.touched = true;
        self.report.unverified |= version < VERIFYING;
        self.jobs.push(async { Event::Produced(Produced { attempts, response: pending.await }) });
    }

    pub(super) fn produced(&mut self, Produced { attempts, response }: Produced) {
        let (client, now) = (&self.intake.client, Instant::now());
        let mut answers = BTreeMap::new();
        for topic in response.iter().flat_map(|response| &response.responses) {
            let name = if topic.topic_id.is_zero() { topic.name.as_str() } else { "" };
            answers
                .extend(topic.partition_responses.iter().map(|answer| ((name, topic.topic_id, answer.index), answer)));
        }
        for (key, topic_id, attempt) in &attempts {
            let found = answers.get(&(&*key.0, Uuid::ZERO, key.1)).or_else(|| answers.get(&("", *topic_id, key.1)));
            let answer = match (&response, found) {
                (_, Some(found)) => answer::read(found),
                (Ok(_), None) if self.intake.options.acks == Acks::None => Answer::Stored(Stored::default()),
                (Ok(_), None) => {
                    Answer::Retry { error: Error::new(ErrorKind::Malformed, Hitch::LeftOut), maybe_applied: true }
                }
                (Err(error), None) if error.kind() == ErrorKind::InvalidInput => {
                    Answer::Refused { error: error.clone(), maybe_applied: false }
                }
                (Err(error), None) => {
                    let maybe_applied = error.class() == ErrorClass::OutcomeUnknown;
                    self.report.unanswered |= maybe_applied;
                    Answer::Retry { error: error.clone(), maybe_applied }
                }
            };
            let Some(partition) = self.active.get_mut(key) else { continue };
            match answer.error() {
                None => (partition.failures, partition.obstacle) = (0, None),
                Some(error) => {
                    tracing::debug!(topic = ?key.0, partition = key.1, %error, "a batch was not acknowledged");
                    if matches!(answer, Answer::Retry { .. })
                        && error.code() != Some(ErrorCode::CONCURRENT_TRANSACTIONS)
                    {
                        client.cluster().request_refresh();
                    }
                    if partition.sequencer.in_flight() == 1 && !matches!(answer, Answer::TooLarge(_)) {
                        partition.failures = partition.failures.saturating_add(1);
                        let pause =
                            client.settings().retry_backoff.pause(partition.failures, client.runtime().random());
                        partition.retry_at = Some(now + pause);
                    }
                    partition.obstacle = Some(error.clone());
                }
            }
            partition.sequencer.answered(*attempt, answer, now);
        }
    }
}

impl Partition {
    /// Why its first batch has not been acknowledged.
    pub(super) fn why_stuck(&self) -> Option<Error> {
        let waiting =
            self.connection.as_ref().filter(|_| self.sequencer.in_flight() > 0).map(|connection| {
                Error::new(ErrorKind::Timeout, Hitch::Waiting { address: connection.address().clone() })
            });
        self.obstacle.clone().or(waiting)
    }
}
