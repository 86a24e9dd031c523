//! Transactions made of single requests, in any order.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnTopic};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use fencepost_protocol::records::{self, BatchBuilder, Stamp};

use super::Wire;
use crate::wait::until;

/// One uncompressed batch of these values with null keys and the present time, for a request or a stub's answer.
pub fn batch(base_offset: i64, stamp: Stamp, values: impl IntoIterator<Item: AsRef<[u8]>>) -> Bytes {
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64);
    let mut builder = BatchBuilder::new(Vec::new());
    for value in values {
        builder.append(now, None, Some(value.as_ref()), &[]);
    }
    let mut batch = builder.finish();
    records::stamp(&mut batch, stamp);
    records::set_base_offset(&mut batch, base_offset);
    batch.into()
}

/// A transactional producer that keeps no rule: each method is one request, and a refusal is returned.
///
/// Adding and producing wait out `CONCURRENT_TRANSACTIONS`, and ending does not. A clone is a zombie.
#[derive(Clone, Debug)]
pub struct RawProducer {
    /// The transactional id that requests name.
    pub transactional_id: String,
    /// The producer id that requests carry.
    pub producer_id: i64,
    /// The epoch that requests carry. Sequences start at 0 in each.
    pub epoch: i16,
    bootstrap: String,
    /// By producer id, epoch, topic and partition.
    next_sequences: HashMap<(i64, i16, String, i32), i32>,
}

impl RawProducer {
    /// Sends InitProducerId with a timeout of a minute, which fences any earlier holder of the id.
    pub async fn init(bootstrap: &str, transactional_id: &str) -> Self {
        Self::init_with_timeout(bootstrap, transactional_id, Duration::from_secs(60)).await
    }

    /// Like [`init`](Self::init), with another transaction timeout.
    pub async fn init_with_timeout(bootstrap: &str, transactional_id: &str, timeout: Duration) -> Self {
        let request = InitProducerIdRequest::default()
            .transactional_id(transactional_id.to_owned())
            .transaction_timeout_ms(timeout.as_millis() as i32);
        let answer = until(format!("the coordinator to init {transactional_id}"), || async {
            let answer = Wire::to_transaction_coordinator(bootstrap, transactional_id).await.call(4, &request).await;
            let passing = answer.error == ErrorCode::CONCURRENT_TRANSACTIONS || answer.error.is_retriable();
            if passing { Err(answer.error) } else { Ok(answer) }
        })
        .await;
        assert!(answer.error.is_ok(), "cannot init {transactional_id}: {}", answer.error);
        Self::assume(bootstrap, transactional_id, answer.producer_id, answer.producer_epoch)
    }

    /// Acts as another producer, without telling the coordinator.
    pub fn assume(bootstrap: &str, transactional_id: &str, producer_id: i64, epoch: i16) -> Self {
        let (transactional_id, bootstrap) = (transactional_id.to_owned(), bootstrap.to_owned());
        Self { transactional_id, producer_id, epoch, bootstrap, next_sequences: HashMap::new() }
    }

    /// Sends AddPartitionsToTxn for one partition.
    pub async fn add_partition(&self, topic: &str, partition: i32) -> Result<(), ErrorCode> {
        let request = AddPartitionsToTxnRequest::default()
            .v3_and_below_transactional_id(&self.transactional_id)
            .v3_and_below_producer_id(self.producer_id)
            .v3_and_below_producer_epoch(self.epoch)
            .v3_and_below_topics(vec![AddPartitionsToTxnTopic::default().name(topic).partitions(vec![partition])]);
        until(format!("the coordinator to add {topic}-{partition}"), || async {
            let answer = self.coordinator().await.call(3, &request).await;
            settled(answer.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error)
        })
        .await
    }

    /// Sends one transactional batch by Produce v9, which does not add the partition, and returns its base offset.
    pub async fn produce(&mut self, topic: &str, partition: i32, values: &[&str]) -> Result<i64, ErrorCode> {
        self.produce_at(9, topic, partition, values).await
    }

    /// Like [`produce`](Self::produce), at a version up to 12. That one adds the partition itself.
    pub async fn produce_at(
        &mut self,
        version: i16,
        topic: &str,
        partition: i32,
        values: &[&str],
    ) -> Result<i64, ErrorCode> {
        let (producer_id, producer_epoch) = (self.producer_id, self.epoch);
        let sequence = self.next_sequences.entry((producer_id, producer_epoch, topic.into(), partition)).or_default();
        let stamp = Stamp { producer_id, producer_epoch, base_sequence: *sequence, transactional: true };
        let data = PartitionProduceData::default().index(partition).records(batch(0, stamp, values));
        let request = ProduceRequest::default()
            .transactional_id(self.transactional_id.clone())
            .acks(-1)
            .timeout_ms(30_000)
            .topic_data(vec![TopicProduceData::default().name(topic).partition_data(vec![data])]);
        let stored = until(format!("the leader of {topic}-{partition} to take a batch"), || async {
            let answer = Wire::to_leader(&self.bootstrap, topic, partition).await.call(version, &request).await;
            let answer = &answer.responses[0].partition_responses[0];
            settled(answer.error).map(|outcome| outcome.map(|()| answer.base_offset))
        });
        stored.await.inspect(|_| *sequence += values.len() as i32)
    }

    /// Sends EndTxn once. Version 3 suits every flavor; version 5 moves the producer to its next epoch.
    pub async fn end(&mut self, version: i16, commit: bool) -> Result<(), ErrorCode> {
        let request = EndTxnRequest::default()
            .transactional_id(&self.transactional_id)
            .producer_id(self.producer_id)
            .producer_epoch(self.epoch)
            .committed(commit);
        let answer = self.coordinator().await.call(version, &request).await;
        if answer.error.is_ok() && version >= 5 {
            (self.producer_id, self.epoch) = (answer.producer_id, answer.producer_epoch);
        }
        outcome(answer.error)
    }

    /// Ends the transaction by version 3, and waits until the coordinator has completed it and so accepts a repeat.
    pub async fn complete(&mut self, commit: bool) {
        self.end(3, commit).await.unwrap_or_else(|error| panic!("cannot end {}: {error}", self.transactional_id));
        let what = format!("the coordinator to complete {}", self.transactional_id);
        until(what, || async { self.clone().end(3, commit).await }).await;
    }

    async fn coordinator(&self) -> Wire {
        Wire::to_transaction_coordinator(&self.bootstrap, &self.transactional_id).await
    }
}

/// Fails while the markers of the last transaction are still being written.
fn settled(error: ErrorCode) -> Result<Result<(), ErrorCode>, ErrorCode> {
    if error == ErrorCode::CONCURRENT_TRANSACTIONS { Err(error) } else { Ok(outcome(error)) }
}

fn outcome(error: ErrorCode) -> Result<(), ErrorCode> {
    if error.is_ok() { Ok(()) } else { Err(error) }
}
