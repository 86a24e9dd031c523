//! Puts batches into a produce request, and takes each partition its part of the reply.

use std::collections::BTreeMap;
use std::sync::Arc;

use fencepost_protocol::messages::produce::{PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData};
use fencepost_protocol::{ErrorCode, Uuid};
use snafu::Snafu;
use tokio::time::Instant;

use super::partition::Partition;
use super::{Event, Sender, answer, search};
use crate::client::Internals;
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::network::{Address, Connection, Ticket};
use crate::producer::delivery::Stored;
use crate::producer::options::Acks;
use crate::producer::sequencer::{Answer, Sequenced};
use crate::producer::session::PartitionKey;
use crate::runtime::{lock, millis};

/// A request takes no further batch once it is this large.
const REQUEST_BYTES: usize = 1 << 20;
/// The first Produce version that names topics by id.
const BY_TOPIC_ID: i16 = 13;

#[derive(Debug, Snafu)]
#[snafu(display("the broker's reply left the partition out"))]
struct LeftOut;

/// A produce request's batches, by attempt, and what came back.
pub(super) struct Produced {
    address: Address,
    attempts: Vec<(PartitionKey, Uuid, u64)>,
    response: Result<ProduceResponse>,
}

impl Sender {
    /// Sends one batch of each of the first partitions, which are in the order of their keys.
    pub(super) fn send_request(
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
        let ticket = Arc::<Ticket>::default();
        let old_before = search::old_before(&self.intake.client);
        for (key, partition) in partitions {
            let topic_id = partition.topic_id.unwrap_or(Uuid::ZERO);
            let Some((batch, stamp, attempt)) = partition.sequencer.next(now) else { continue };
            let records = batch.stamped(stamp);
            let is_old = batch.max_timestamp() < old_before;
            if batch.ticket.replace(ticket.clone()).is_some() {
                lock(&self.intake.counts).retries += 1;
            }
            partition.sequencer.note_age(is_old);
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
        // The margin lets the broker's own timeout arrive as an answer.
        let hold = (acks != Acks::None).then_some(request_timeout / 8);
        let pending = connection.enqueue(&request, version, hold, ticket);
        lock(&self.intake.counts).in_flight += attempts.len() as u64;
        self.report.touched = true;
        self.report.first_sent_at.get_or_insert(now);
        let address = connection.address().clone();
        *self.unanswered.entry(address.clone()).or_default() += 1;
        self.jobs.push(async { Event::Produced(Produced { address, attempts, response: pending.await }) });
    }

    pub(super) fn produced(&mut self, Produced { address, attempts, response }: Produced) {
        self.unanswered.entry(address).and_modify(|requests| *requests -= 1);
        self.unanswered.retain(|_, requests| *requests > 0);
        let (client, now) = (&self.intake.client, Instant::now());
        lock(&self.intake.counts).in_flight -= attempts.len() as u64;
        let (mut answers, mut failed, mut first_failure) = (BTreeMap::new(), 0, None);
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
                    Answer::Retry { error: Error::new(ErrorKind::Malformed, LeftOut), maybe_applied: true }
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
                    failed += 1;
                    first_failure.get_or_insert_with(|| (key, error.clone()));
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
            if let Answer::Retry { maybe_applied: true, .. } | Answer::Refused { maybe_applied: true, .. } = answer {
                partition.has_unanswered |= response.is_err();
                partition.sequencer.distrust_if_older(search::old_before(client));
            }
            partition.sequencer.answered(*attempt, answer, now);
        }
        if let Some(((topic, partition), error)) = first_failure {
            tracing::debug!(?topic, partition, %error, others = failed - 1, "a batch was not acknowledged");
        }
    }
}
