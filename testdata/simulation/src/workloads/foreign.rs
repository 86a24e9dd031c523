//! A v1 producer that is not fencepost. It leaves writes hanging, and then goes on at the same epoch, as Java's can.
//!
//! Its own transactions are sound, so whatever tears or destroys one of them is a repair.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use fencepost_client::Result;
use fencepost_harness::history::{Claim, History, Unit};
use fencepost_mock::{ErrorCode, SkippedMarker};
use fencepost_protocol::Request;
use fencepost_protocol::messages::add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnTopic};
use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use fencepost_protocol::records::{BatchBuilder, Stamp, stamp};
use tokio::time::sleep;

use crate::raw;
use crate::world::{PARTITIONS, TOPIC, World};

const STREAM: u64 = 200;

pub(super) struct Foreign<'a> {
    world: &'a World,
    id: String,
    pub(super) producer_id: i64,
    pub(super) epoch: i16,
    sequences: [i32; PARTITIONS as usize],
}

/// Each life has an id of its own, and ends at its first error.
pub(super) async fn run(world: Arc<World>) -> Result<()> {
    for life in 0.. {
        if !world.is_stormy() {
            break;
        }
        let id = if life == 0 { "foreign".to_owned() } else { format!("foreign-{life}") };
        if let Some(mut foreign) = Foreign::start(&world, id).await {
            foreign.live().await;
        }
        sleep(Duration::from_millis(world.below(600))).await;
    }
    Ok(())
}

impl<'a> Foreign<'a> {
    pub(super) async fn start(world: &'a World, id: String) -> Option<Self> {
        let mut foreign = Self { world, id, producer_id: -1, epoch: -1, sequences: [0; PARTITIONS as usize] };
        foreign.init(&foreign.init_request()).await?;
        Some(foreign)
    }

    async fn live(&mut self) -> Option<()> {
        let world = self.world;
        let renewal = self.init_request();
        let is_renewed = world.one_in(2);
        if is_renewed {
            self.init(&renewal).await?;
        } else {
            self.write(world.some_partition(), History::STRAY).await?;
            sleep(Duration::from_millis(world.below(1500))).await;
        }
        for _ in 0..=world.below(3) {
            if !world.is_stormy() {
                break;
            }
            self.transaction().await?;
            if self.has_lost_a_marker() {
                break;
            }
            world.pause(512).await;
        }
        if is_renewed {
            // A delayed copy of the request leaves the id Empty at the epoch of its records.
            self.to_coordinator(4, &renewal).await?;
        }
        Some(())
    }

    pub(super) async fn transaction(&mut self) -> Option<()> {
        let world = self.world;
        let unit = self.begin();
        for partition in 0..PARTITIONS {
            self.send(unit, partition).await?;
        }
        sleep(Duration::from_millis(world.below(500))).await;
        self.commit(unit).await?;

        let describe = DescribeTransactionsRequest::default().transactional_ids(vec![self.id.clone()]);
        while self.to_coordinator(0, &describe).await?.transaction_states[0].transaction_state != "CompleteCommit" {
            world.is_stormy().then_some(())?;
            sleep(Duration::from_millis(50)).await;
        }
        Some(())
    }

    pub(super) fn begin(&self) -> Unit {
        let unit = self.world.history().unit(STREAM + self.producer_id as u64);
        tracing::info!(?unit, self.producer_id, self.epoch, "a foreign transaction");
        unit
    }

    /// Adds the partition and writes the unit's next value there, which it returns.
    pub(super) async fn send(&mut self, unit: Unit, partition: i32) -> Option<String> {
        self.add(partition).await?;
        let (value, number) = self.world.history().value(unit);
        self.world.history().taken(unit, number);
        self.write(partition, &value).await?;
        Some(value)
    }

    pub(super) async fn commit(&self, unit: Unit) -> Option<()> {
        self.world.history().may_commit(unit);
        let end = EndTxnRequest::default().transactional_id(&self.id).committed(true);
        let ended = self.to_coordinator(3, &end.producer_id(self.producer_id).producer_epoch(self.epoch)).await?;
        succeeded(ended.error)?;
        self.world.history().claim(unit, Claim::Committed, "a foreign commit");
        Some(())
    }

    /// A real client would not know, and its next transaction would decide those records.
    fn has_lost_a_marker(&self) -> bool {
        self.world.broker.skipped_markers().iter().any(|marker: &SkippedMarker| marker.producer_id == self.producer_id)
    }

    fn init_request(&self) -> InitProducerIdRequest {
        let request = InitProducerIdRequest::default().transactional_id(self.id.clone()).transaction_timeout_ms(1500);
        request.producer_id(self.producer_id).producer_epoch(self.epoch)
    }

    async fn init(&mut self, request: &InitProducerIdRequest) -> Option<()> {
        let response = self.to_coordinator(4, request).await?;
        self.producer_id = response.producer_id;
        self.epoch = response.producer_epoch;
        succeeded(response.error)
    }

    pub(super) async fn add(&self, partition: i32) -> Option<()> {
        let request = AddPartitionsToTxnRequest::default()
            .v3_and_below_transactional_id(&self.id)
            .v3_and_below_producer_id(self.producer_id)
            .v3_and_below_producer_epoch(self.epoch)
            .v3_and_below_topics(vec![AddPartitionsToTxnTopic::default().name(TOPIC).partitions(vec![partition])]);
        let response = self.to_coordinator(3, &request).await?;
        succeeded(response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error)
    }

    pub(super) async fn write(&mut self, partition: i32, value: &str) -> Option<()> {
        let broker = &self.world.broker;
        let now = broker.now().duration_since(UNIX_EPOCH).expect("a time after 1970").as_millis() as i64;
        let mut builder = BatchBuilder::new(Vec::new());
        builder.append(now, None, Some(value.as_bytes()), &[]);
        let mut batch = builder.finish();
        let base_sequence = self.sequences[partition as usize];
        self.sequences[partition as usize] += 1;
        let origin =
            Stamp { producer_id: self.producer_id, producer_epoch: self.epoch, base_sequence, transactional: true };
        stamp(&mut batch, origin);

        let data = PartitionProduceData::default().index(partition).records(Some(batch.into()));
        let topic = TopicProduceData::default().name(TOPIC).partition_data(vec![data]);
        let request = ProduceRequest::default().transactional_id(self.id.clone()).acks(-1).topic_data(vec![topic]);
        let response = raw::ask(broker, broker.leader(TOPIC, partition).ok()?, 9, &request).await?;
        succeeded(response.responses[0].partition_responses[0].error)
    }

    async fn to_coordinator<R: Request>(&self, version: i16, request: &R) -> Option<R::Response> {
        let broker = &self.world.broker;
        raw::ask(broker, broker.transaction_coordinator(&self.id), version, request).await
    }
}

fn succeeded(code: ErrorCode) -> Option<()> {
    code.is_ok().then_some(())
}
