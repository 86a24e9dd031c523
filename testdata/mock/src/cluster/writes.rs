//! Putting batches, markers and group offsets into the logs.

use fencepost_protocol::ErrorCode;
use fencepost_protocol::records::{RawBatch, marker_batch};

use super::{Budget, Cluster, Coordinated, GROUP_WRITE_TIMEOUT, PartitionKey, Refusal};
use crate::coordinator::Identity;
use crate::groups::{Committed, offsets_batch};
use crate::log::{Appended, Ending, validate};

/// How a request's version lets a partition join a transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Enlisting {
    /// The client has added it, or else gets this error.
    Verify(ErrorCode),
    /// The write adds it.
    Add,
}

#[derive(Clone, Copy)]
pub(crate) struct Writer<'a> {
    pub(crate) transactional_id: &'a str,
    pub(crate) enlisting: Enlisting,
    /// The leader that takes the write.
    pub(crate) node: i32,
}

impl Cluster {
    /// Appends a client's batch at the partition's leader.
    pub(crate) fn produce(
        &mut self,
        key: &PartitionKey,
        batch: &RawBatch,
        writer: Writer<'_>,
        acks_all: bool,
    ) -> Result<Appended, Refusal> {
        let (topic, index) = (key.0.as_str(), key.1);
        if Coordinated::is_internal(topic) {
            return Err(Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, format!("only the broker writes to {topic}")));
        }
        if batch.is_transactional() {
            // Clients that predate the check retry this code, and would give up on a coordinator's.
            self.enlist(key, Identity::of(batch), batch.base_sequence(), writer).map_err(|code| match code {
                ErrorCode::CONCURRENT_TRANSACTIONS if writer.enlisting == Enlisting::Add => code,
                ErrorCode::CONCURRENT_TRANSACTIONS | ErrorCode::COORDINATOR_NOT_AVAILABLE => {
                    ErrorCode::NOT_ENOUGH_REPLICAS
                }
                _ => code,
            })?;
        }
        let partition = self.partition(topic, index)?;
        let config = &self.topics[topic].config;
        let in_sync = partition.replicas.iter().filter(|&&node| self.seen_by(writer.node).is_running(node)).count();
        if acks_all && in_sync < config.min_insync_replicas().min(partition.replicas.len()) {
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS.into());
        }
        let max_timestamp = validate(batch, config)?;
        let reloaded_at = partition.reloaded_at.get(&writer.node).copied().unwrap_or(0);
        if let Some(earlier) = partition.log.producers.duplicate(batch, reloaded_at) {
            return Ok(earlier);
        }
        partition.log.producers.check_batch(batch)?;
        self.budget.check(batch.as_bytes().len() + Budget::ENTRY)?;

        let mut bytes = batch.as_bytes().to_vec();
        let append_time = config.uses_log_append_time();
        crate::log::set_time(&mut bytes, batch, if append_time { self.now } else { max_timestamp }, append_time);
        Ok(self.append(topic, index, bytes)?)
    }

    /// A marker that ends nothing is held to the memory limit, since there can be any number of those.
    pub(crate) fn write_operators_marker(&mut self, topic: &str, index: i32, ending: Ending) -> Result<(), ErrorCode> {
        if !self.partition(topic, index)?.log.producers.is_open(ending.producer) {
            self.budget.check(Budget::ENTRY)?;
        }
        self.write_marker(topic, index, ending)
    }

    /// Ends a producer's transaction in one partition, and with it the offsets that are pending there.
    pub(super) fn write_marker(&mut self, topic: &str, index: i32, ending: Ending) -> Result<(), ErrorCode> {
        let Ending { producer, committed, coordinator_epoch, .. } = ending;
        let marker = marker_batch(producer.id, producer.epoch, committed, coordinator_epoch, self.now);
        let partition = self.partition(topic, index)?;
        if marker.len() > self.topics[topic].config.max_message_bytes() {
            return Err(ErrorCode::MESSAGE_TOO_LARGE);
        }
        partition.log.producers.check_marker(ending)?;
        self.append(topic, index, marker)?;
        if topic == Coordinated::Group.topic() {
            self.groups.resolve(producer.id, index, committed, &mut self.budget);
        }
        Ok(())
    }

    pub(crate) fn commit_offsets(
        &mut self,
        group: &str,
        offsets: Vec<(PartitionKey, Committed)>,
    ) -> Result<(), ErrorCode> {
        self.check_replicated(GROUP_WRITE_TIMEOUT)?;
        self.groups.check_room(group, &offsets, false, &self.budget)?;
        self.groups.commit(group, offsets, &mut self.budget);
        Ok(())
    }

    /// Lets a transaction write to the partition that holds a group's offsets.
    pub(crate) fn enlist_group(
        &mut self,
        group: &str,
        producer: Identity,
        writer: Writer<'_>,
    ) -> Result<(), ErrorCode> {
        self.check_replicated(GROUP_WRITE_TIMEOUT)?;
        let key = (Coordinated::Group.topic().into(), self.shard(group));
        self.enlist(&key, producer, 0, writer)
    }

    /// Stores offsets that count once the producer's commit marker reaches the group's partition.
    pub(crate) fn stage_offsets(
        &mut self,
        group: &str,
        producer: Identity,
        offsets: Vec<(PartitionKey, Committed)>,
    ) -> Result<(), ErrorCode> {
        let (topic, shard) = (Coordinated::Group.topic(), self.shard(group));
        self.partition(topic, shard)?.log.producers.check_epoch(producer)?;
        self.groups.check_room(group, &offsets, true, &self.budget)?;
        self.append(topic, shard, offsets_batch(group, producer, &offsets, self.now))?;
        self.groups.stage(group, (producer.id, shard), offsets, &mut self.budget);
        Ok(())
    }

    /// What a leader asks the coordinator before the first write of a transaction to a partition.
    fn enlist(
        &mut self,
        key: &PartitionKey,
        producer: Identity,
        sequence: i32,
        writer: Writer<'_>,
    ) -> Result<(), ErrorCode> {
        let Writer { transactional_id: id, enlisting, node } = writer;
        if enlisting != Enlisting::Add && !self.settings.verify_partitions {
            return Ok(());
        }
        let producers = &self.partition(&key.0, key.1)?.log.producers;
        producers.check_epoch(producer)?;
        if producers.is_open(producer) {
            return Ok(());
        }
        if !self.finds_coordinator(id, node) {
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        let outcome = match enlisting {
            Enlisting::Add => self.add_to_transaction(id, producer, vec![key.clone()], true),
            Enlisting::Verify(absent) => self.transactions.get(id).and_then(|txn| txn.verify(producer, key, absent)),
        };
        // An id that nobody has leaves nothing behind, which keeps these entries within the memory limit.
        if self.transactions.get(id).is_ok_and(|txn| txn.producer.id == producer.id) {
            let producers = &mut self.partition_mut(&key.0, key.1)?.log.producers;
            producers.expect(producer, sequence, enlisting == Enlisting::Add);
        }
        outcome
            .map_err(|code| if code == ErrorCode::PRODUCER_FENCED { ErrorCode::INVALID_PRODUCER_EPOCH } else { code })
    }

    fn append(&mut self, topic: &str, index: i32, batch: Vec<u8>) -> Result<Appended, ErrorCode> {
        let cost = batch.len() + Budget::ENTRY;
        let partition = self.partition_mut(topic, index)?;
        let appended = partition.log.append(batch, partition.last_led_epoch)?;
        self.budget.charge(cost);
        Ok(appended)
    }
}
