//! A connection that writes down the answers it gets, without what is bound to differ between two clusters.

use std::fmt::{Debug, Display};
use std::time::Duration;

use fencepost_harness::{Wire, patiently, unique};
use fencepost_protocol::messages::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use fencepost_protocol::messages::describe_producers::{DescribeProducersRequest, PartitionResponse, TopicRequest};
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_protocol::records::Batches;
use fencepost_protocol::{ErrorCode, Request};

use crate::requests::{TIMEOUT_MS, Writer, fetch};

pub(super) struct Probe {
    pub(super) bootstrap: String,
    pub(super) wire: Wire,
    answers: Vec<String>,
    step: String,
    /// In the order that they were first seen.
    producers: Vec<i64>,
    lasting_writer: Option<Writer>,
}

impl Probe {
    pub(super) async fn connect(bootstrap: String) -> Self {
        let wire = Wire::connect(&bootstrap).await;
        Self { bootstrap, wire, answers: Vec::new(), step: String::new(), producers: Vec::new(), lasting_writer: None }
    }

    pub(super) fn into_answers(self) -> Vec<String> {
        self.answers
    }

    /// Labels the answers that follow.
    pub(super) fn step(&mut self, step: impl Display) -> &mut Self {
        self.step = step.to_string();
        self
    }

    pub(super) fn note(&mut self, what: impl Display, answer: impl Debug) {
        self.answers.push(format!("{:3} [{}] {what}: {answer:?}", self.answers.len(), self.step));
    }

    pub(super) fn alias(&mut self, producer: i64) -> String {
        if producer >= 0 && !self.producers.contains(&producer) {
            self.producers.push(producer);
        }
        self.producers.iter().position(|&seen| seen == producer).map_or(producer.to_string(), |at| format!("P{at}"))
    }

    /// Repeats a request until its answer is `done`.
    pub(super) async fn until<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        done: impl Fn(&R::Response) -> bool,
    ) -> R::Response {
        let asking = async {
            loop {
                let response = self.wire.call(version, request).await;
                if done(&response) {
                    return response;
                }
                tokio::time::sleep(Duration::from_millis(3)).await;
            }
        };
        patiently(format!("the awaited answer to {request:?}"), asking).await
    }

    pub(super) async fn topic(&mut self, partitions: i32, settings: &[(&str, &str)]) -> String {
        let name = unique("conform");
        let request = CreateTopicsRequest::default().topics(vec![new_topic(&name, partitions, settings)]);
        assert_eq!(self.wire.call(7, &request).await.topics[0].error, ErrorCode::NONE);
        for partition in 0..partitions {
            self.await_partition(&name, partition, ErrorCode::NONE).await;
        }
        name
    }

    pub(super) async fn await_partition(&mut self, topic: &str, partition: i32, code: ErrorCode) {
        let mut request = fetch(topic, 0, false);
        request.topics[0].partitions[0].partition = partition;
        self.until(12, &request, |response| response.responses[0].partitions[0].error == code).await;
    }

    /// A new transactional id.
    pub(super) async fn writer(&mut self) -> Writer {
        self.start(Writer::named(unique("conform")), TIMEOUT_MS).await
    }

    /// One transactional id for the whole case.
    pub(super) async fn lasting_writer(&mut self) -> Writer {
        let writer = match self.lasting_writer.take() {
            Some(writer) => writer,
            None => self.writer().await,
        };
        self.lasting_writer.insert(writer).clone()
    }

    pub(super) async fn start(&mut self, writer: Writer, timeout_ms: i32) -> Writer {
        let request = writer.init().transaction_timeout_ms(timeout_ms);
        let response = self.until(4, &request, |response| !response.error.is_retriable()).await;
        assert_eq!(response.error, ErrorCode::NONE);
        self.alias(response.producer_id);
        writer.at(response.producer_id, response.producer_epoch)
    }

    /// Returns the identity that the answer gives, or else the one that asked.
    pub(super) async fn init(&mut self, writer: &Writer) -> Writer {
        let response = self.wire.call(4, &writer.init()).await;
        let answer = (response.error, self.alias(response.producer_id), response.producer_epoch);
        self.note(format!("Init from epoch {}", writer.epoch), answer);
        if response.error.is_ok() { writer.at(response.producer_id, response.producer_epoch) } else { writer.clone() }
    }

    pub(super) async fn add(&mut self, writer: &Writer, topic: &str, partitions: &[i32]) {
        let response = self.wire.call(3, &writer.add(topic, partitions)).await;
        let results = response.results_by_topic_v3_and_below.iter().flat_map(|topic| &topic.results_by_partition);
        let mut results: Vec<_> = results.map(|it| (it.partition_index, it.partition_error)).collect();
        results.sort_by_key(|result| result.0);
        self.note(format!("add at epoch {}", writer.epoch), results);
    }

    /// Sends EndTxn and does not wait for the markers. Returns the identity of the next transaction.
    pub(super) async fn decide(&mut self, version: i16, writer: &Writer, commit: bool) -> Writer {
        let response = self.wire.call(version, &writer.end(commit)).await;
        let answer = (response.error, self.alias(response.producer_id), response.producer_epoch);
        self.note(format!("v{version} {} at epoch {}", if commit { "commit" } else { "abort" }, writer.epoch), answer);
        if response.producer_id < 0 { writer.clone() } else { writer.at(response.producer_id, response.producer_epoch) }
    }

    pub(super) async fn end(&mut self, version: i16, writer: &Writer, commit: bool) -> Writer {
        let next = self.decide(version, writer, commit).await;
        self.settle(writer).await;
        next
    }

    /// Waits for the markers, and writes the state down.
    pub(super) async fn settle(&mut self, writer: &Writer) {
        self.describe_when(writer, |state| !state.starts_with("Prepare")).await;
    }

    pub(super) async fn describe_when(&mut self, writer: &Writer, wanted: impl Fn(&str) -> bool) {
        let response =
            self.until(0, &writer.describe(), |it| wanted(&it.transaction_states[0].transaction_state)).await;
        let it = &response.transaction_states[0];
        if !it.error.is_ok() {
            return self.note("state", it.error);
        }
        let partitions: usize = it.topics.iter().map(|topic| topic.partitions.len()).sum();
        let producer = (self.alias(it.producer_id), it.producer_epoch);
        let times = (it.transaction_timeout_ms, it.transaction_start_time_ms.signum());
        self.note("state", (it.error, &it.transaction_state, producer, times, partitions));
    }

    pub(super) async fn write(&mut self, version: i16, writer: &Writer, topic: &str, sequence: i32) {
        let what = format!("v{version} write at epoch {}, sequence {sequence}", writer.epoch);
        self.produce(what, version, &writer.produce(topic, sequence)).await;
    }

    pub(super) async fn produce(&mut self, what: impl Display, version: i16, request: &ProduceRequest) {
        let response = self.wire.call(version, request).await;
        let it = &response.responses[0].partition_responses[0];
        let stored = it.error.is_ok().then_some((it.log_start_offset, it.log_append_time_ms.signum()));
        self.note(what, (it.error, it.base_offset, stored));
    }

    pub(super) async fn read(&mut self, topic: &str, offset: i64, read_committed: bool) {
        let what = format!("read from {offset}, committed only: {read_committed}");
        self.fetch(what, 12, &fetch(topic, offset, read_committed)).await;
    }

    pub(super) async fn fetch(&mut self, what: impl Display, version: i16, request: &FetchRequest) {
        let response = self.wire.call(version, request).await;
        let mut partitions = Vec::new();
        for it in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let mut batches = Batches::new(it.records.clone().unwrap_or_default());
            let headers = Vec::from_iter(batches.by_ref().map(Result::unwrap).map(|batch| {
                batch.verify_crc().unwrap();
                let (producer, epoch) = (self.alias(batch.producer_id()), batch.producer_epoch());
                let marker = batch.marker().unwrap().map(|marker| marker.committed);
                let (first, last, leader) = (batch.base_offset(), batch.last_offset(), batch.leader_epoch());
                format!("{first}-{last} {producer}/{epoch} {marker:?} {leader} {}", batch.is_log_append_time())
            }));
            let aborted = it.aborted_transactions.as_ref().map(|list| {
                Vec::from_iter(list.iter().map(|aborted| (self.alias(aborted.producer_id), aborted.first_offset)))
            });
            let marks = (it.log_start_offset, it.last_stable_offset, it.high_watermark);
            partitions.push((it.error, marks, aborted, headers, batches.leftover()));
        }
        self.note(what, (response.error, partitions));
    }

    pub(super) async fn describe_producers(&mut self, topic: &str, partition: i32) -> PartitionResponse {
        let topics = vec![TopicRequest::default().name(topic).partition_indexes(vec![partition])];
        let mut response = self.wire.call(0, &DescribeProducersRequest::default().topics(topics)).await;
        response.topics.remove(0).partitions.remove(0)
    }

    pub(super) async fn producers(&mut self, topic: &str, partition: i32) {
        let partition = self.describe_producers(topic, partition).await;
        let mut producers = Vec::from_iter(partition.active_producers.iter().map(|it| {
            let position = (it.last_sequence, it.current_txn_start_offset);
            (self.alias(it.producer_id), it.producer_epoch, position, it.coordinator_epoch)
        }));
        producers.sort();
        self.note("producers", (partition.error, producers));
    }
}

pub(super) fn new_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let configs =
        settings.iter().map(|&(name, value)| CreatableTopicConfig::default().name(name).value(value.to_owned()));
    CreatableTopic::default().name(name).num_partitions(partitions).replication_factor(1).configs(configs.collect())
}
