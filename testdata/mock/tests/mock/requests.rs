//! The requests that most tests send.

use bytes::Bytes;
use fencepost_protocol::messages::add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnTopic};
use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use fencepost_protocol::records::{BatchBuilder, Stamp, stamp};

/// Long enough that no transaction times out unless a test means it to.
pub(crate) const TIMEOUT_MS: i32 = 600_000;

/// Who a request says that it is from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Writer {
    pub(crate) id: Option<String>,
    pub(crate) producer: i64,
    pub(crate) epoch: i16,
}

impl Writer {
    pub(crate) const PLAIN: Self = Self { id: None, producer: -1, epoch: -1 };

    /// One who has no producer id yet, and whose Init fences.
    pub(crate) fn named(id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..Self::PLAIN }
    }

    pub(crate) fn name(&self) -> String {
        self.id.clone().unwrap_or_default()
    }

    pub(crate) fn at(&self, producer: i64, epoch: i16) -> Self {
        Self { id: self.id.clone(), producer, epoch }
    }

    pub(crate) fn shifted(&self, epochs: i16) -> Self {
        self.at(self.producer, self.epoch + epochs)
    }

    pub(crate) fn stranger(&self) -> Self {
        self.at(self.producer + 1_000_000, self.epoch)
    }

    pub(crate) fn successor(&self) -> Self {
        self.at(-1, -1)
    }

    pub(crate) fn init(&self) -> InitProducerIdRequest {
        let request = InitProducerIdRequest::default().transactional_id(self.id.clone());
        request.transaction_timeout_ms(TIMEOUT_MS).producer_id(self.producer).producer_epoch(self.epoch)
    }

    pub(crate) fn add(&self, topic: &str, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        AddPartitionsToTxnRequest::default()
            .v3_and_below_transactional_id(self.name())
            .v3_and_below_producer_id(self.producer)
            .v3_and_below_producer_epoch(self.epoch)
            .v3_and_below_topics(vec![AddPartitionsToTxnTopic::default().name(topic).partitions(partitions.into())])
    }

    pub(crate) fn end(&self, commit: bool) -> EndTxnRequest {
        let request = EndTxnRequest::default().transactional_id(self.name()).committed(commit);
        request.producer_id(self.producer).producer_epoch(self.epoch)
    }

    pub(crate) fn describe(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest::default().transactional_ids(vec![self.name()])
    }

    /// One record with a null key for each timestamp.
    pub(crate) fn batch(&self, sequence: i32, timestamps: &[i64]) -> Vec<u8> {
        let mut builder = BatchBuilder::new(Vec::new());
        timestamps.iter().for_each(|&time| builder.append(time, None, Some(b"value"), &[]));
        let mut batch = builder.finish();
        let (producer_id, producer_epoch, transactional) = (self.producer, self.epoch, self.id.is_some());
        stamp(&mut batch, Stamp { producer_id, producer_epoch, base_sequence: sequence, transactional });
        batch
    }

    /// Two records for partition 0.
    pub(crate) fn produce(&self, topic: &str, sequence: i32) -> ProduceRequest {
        produce(topic, 0, self.batch(sequence, &[RECENT, RECENT])).transactional_id(self.id.clone())
    }
}

/// A time that lies ahead, so that Kafka never takes its producer for an idle one.
pub(crate) const RECENT: i64 = 7_000_000_000_000;

pub(crate) fn produce(topic: &str, partition: i32, batch: Vec<u8>) -> ProduceRequest {
    let data = PartitionProduceData::default().index(partition).records(Bytes::from(batch));
    let topic = TopicProduceData::default().name(topic).partition_data(vec![data]);
    ProduceRequest::default().acks(-1).timeout_ms(60_000).topic_data(vec![topic])
}

/// Asks for partition 0, and does not wait.
pub(crate) fn fetch(topic: &str, offset: i64, read_committed: bool) -> FetchRequest {
    let partition = FetchPartition::default().fetch_offset(offset).partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().topic(topic).partitions(vec![partition]);
    FetchRequest::default().isolation_level(read_committed.into()).topics(vec![topic])
}
