//! Reading and answering the produce requests that a proxy or a stub sees.

use bytes::Bytes;
use fencepost_client::Compression;
use fencepost_harness::{Front, Stub};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::produce::{
    PartitionProduceResponse, ProduceRequest, ProduceResponse, TopicProduceResponse,
};
use fencepost_protocol::records::Batches;
use fencepost_protocol::{ApiKey, Request};

/// One attempt at a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Attempt {
    pub(crate) node: i32,
    pub(crate) partition: i32,
    pub(crate) epoch: i16,
    pub(crate) sequence: i32,
    pub(crate) count: i32,
    pub(crate) codec: Compression,
    pub(crate) bytes: Bytes,
}

/// Every batch seen so far, in order of arrival.
pub(crate) fn attempts(front: &Front) -> Vec<Attempt> {
    let mut attempts = Vec::new();
    for incoming in front.requests().iter().filter(|incoming| incoming.header.api_key == ApiKey::PRODUCE) {
        for data in incoming.decode::<ProduceRequest>().topic_data.into_iter().flat_map(|topic| topic.partition_data) {
            attempts.extend(Batches::new(data.records.unwrap()).map(Result::unwrap).map(|batch| Attempt {
                node: incoming.node,
                partition: data.index,
                epoch: batch.producer_epoch(),
                sequence: batch.base_sequence(),
                count: batch.count(),
                codec: batch.compression().unwrap(),
                bytes: batch.as_bytes().clone(),
            }));
        }
    }
    attempts
}

/// The epoch and sequence of each attempt on one partition.
pub(crate) fn numbers(front: &Front, partition: i32) -> Vec<(i16, i32)> {
    let attempts = attempts(front).into_iter().filter(|attempt| attempt.partition == partition);
    attempts.map(|attempt| (attempt.epoch, attempt.sequence)).collect()
}

/// The number of the connection that each `R` came on.
pub(crate) fn connections_of<R: Request>(front: &Front) -> Vec<usize> {
    let requests = front.requests().into_iter().filter(|incoming| incoming.header.api_key == R::KEY);
    requests.map(|incoming| incoming.connection).collect()
}

/// A reply that gives every partition of the request this code.
pub(crate) fn reply(request: &ProduceRequest, code: ErrorCode) -> ProduceResponse {
    let topics = request.topic_data.iter().map(|topic| {
        let partitions = topic.partition_data.iter().map(|data| PartitionProduceResponse::default().index(data.index));
        let partitions = partitions.map(|answer| answer.error(code).base_offset(if code.is_ok() { 0 } else { -1 }));
        TopicProduceResponse::default()
            .name(&topic.name)
            .topic_id(topic.topic_id)
            .partition_responses(partitions.collect())
    });
    ProduceResponse::default().responses(topics.collect())
}

/// Brokers that list the topic `orders` and acknowledge every batch.
pub(crate) async fn accepting_stub(nodes: usize, partitions: i32) -> Stub {
    let stub = Stub::with_nodes(nodes).await;
    stub.topic("orders", partitions);
    stub.on::<ProduceRequest>(|_, request| reply(&request, ErrorCode::NONE));
    stub
}
