//! AddPartitionsToTxn and AddOffsetsToTxn: telling the coordinator where a transaction needs a marker.

use std::ops::RangeInclusive;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::add_offsets_to_txn::AddOffsetsToTxnRequest;
use fencepost_protocol::messages::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, AddPartitionsToTxnTopic,
};

use super::{Partition, by_topic};
use crate::producer::Identity;

/// The versions of AddPartitionsToTxn that a client may send. Later ones are for brokers.
pub const ADD_PARTITIONS_VERSIONS: RangeInclusive<i16> = 0..=3;

/// The request that adds partitions, given in order, and opens the transaction if none is open.
pub fn add_partitions_request(id: &str, writer: Identity, partitions: &[Partition]) -> AddPartitionsToTxnRequest {
    let topic = |name: &str, indexes| AddPartitionsToTxnTopic::default().name(name).partitions(indexes);
    AddPartitionsToTxnRequest::default()
        .v3_and_below_transactional_id(id)
        .v3_and_below_producer_id(writer.id)
        .v3_and_below_producer_epoch(writer.epoch)
        .v3_and_below_topics(by_topic(partitions, |(_, index)| *index, topic))
}

/// The topic, the partition and the error code of each entry of the reply.
pub fn added_partitions(response: &AddPartitionsToTxnResponse) -> impl Iterator<Item = (&str, i32, ErrorCode)> + Clone {
    response.results_by_topic_v3_and_below.iter().flat_map(|topic| {
        topic.results_by_partition.iter().map(|answer| (&*topic.name, answer.partition_index, answer.partition_error))
    })
}

/// The request that adds a group's partition of `__consumer_offsets`.
pub fn add_group_request(id: &str, writer: Identity, group: &str) -> AddOffsetsToTxnRequest {
    AddOffsetsToTxnRequest::default()
        .transactional_id(id)
        .producer_id(writer.id)
        .producer_epoch(writer.epoch)
        .group_id(group)
}
