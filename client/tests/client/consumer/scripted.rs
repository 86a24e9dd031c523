//! A stub that serves logs made by hand, within the limits of each fetch.

use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use fencepost_harness::{Reply, Stub, batch};
use fencepost_protocol::messages::fetch::{FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData};
use fencepost_protocol::messages::list_offsets::{
    ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsResponse, ListOffsetsTopicResponse,
};
use fencepost_protocol::records::{Batches, Stamp};

pub(super) const TOPIC: &str = "orders";

/// Serves one topic, [`TOPIC`]. A fetch that finds nothing is held for as long as it allows.
pub(super) struct Scripted {
    stub: Stub,
    logs: Arc<Mutex<Vec<Vec<Bytes>>>>,
}

impl Scripted {
    pub(super) async fn start(nodes: usize, logs: Vec<Vec<Bytes>>) -> Self {
        let stub = Stub::with_nodes(nodes).await;
        stub.topic(TOPIC, logs.len() as i32);
        let logs = Arc::new(Mutex::new(logs));
        let (for_fetch, for_lookup) = (logs.clone(), logs.clone());
        stub.script::<FetchRequest>(move |_, request| fetch(&for_fetch.lock().unwrap(), &request));
        stub.on::<ListOffsetsRequest>(move |_, request| list(&for_lookup.lock().unwrap(), &request));
        Self { stub, logs }
    }

    pub(super) fn append(&self, partition: usize, entry: Bytes) {
        self.logs.lock().unwrap()[partition].push(entry);
    }

    pub(super) fn replace(&self, partition: usize, log: Vec<Bytes>) {
        self.logs.lock().unwrap()[partition] = log;
    }

    /// The partition and offset of everything that has been asked for.
    pub(super) fn asked(&self) -> Vec<(i32, i64)> {
        let topics = self.seen::<FetchRequest>().into_iter().flat_map(|(_, request)| request.topics);
        topics.flat_map(|topic| topic.partitions).map(|asked| (asked.partition, asked.fetch_offset)).collect()
    }
}

impl Deref for Scripted {
    type Target = Stub;

    fn deref(&self) -> &Stub {
        &self.stub
    }
}

pub(super) fn plain(base_offset: i64, values: &[&str]) -> Bytes {
    batch(base_offset, Stamp::NONE, values)
}

/// A reply with `data` of each partition number and offset that the request asks for.
pub(super) fn reply(request: &FetchRequest, mut data: impl FnMut(i32, i64) -> PartitionData) -> FetchResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter();
        let partitions =
            partitions.map(|asked| data(asked.partition, asked.fetch_offset).partition_index(asked.partition));
        FetchableTopicResponse::default().topic(&topic.topic).topic_id(topic.topic_id).partitions(partitions.collect())
    });
    FetchResponse::default().responses(topics.collect())
}

fn next_offset(entry: &Bytes) -> i64 {
    match Batches::new(entry.clone()).next() {
        Some(Ok(batch)) => batch.last_offset() + 1,
        _ => i64::from_be_bytes(*entry.first_chunk().unwrap()) + 1,
    }
}

fn fetch(logs: &[Vec<Bytes>], request: &FetchRequest) -> Reply<FetchResponse> {
    let partition_limit = request.topics[0].partitions[0].partition_max_bytes as usize;
    let mut sent = 0;
    let response = reply(request, |partition, offset| {
        let log = &logs[partition as usize];
        let rest: Vec<_> = log.iter().filter(|entry| next_offset(entry) > offset).map(|entry| &entry[..]).collect();
        let whole = if sent == 0 { rest.first().map_or(0, |first| first.len()) } else { 0 };
        let mut records = rest.concat();
        records.truncate((request.max_bytes as usize).saturating_sub(sent).min(partition_limit).max(whole));
        sent += records.len();
        PartitionData::default().high_watermark(log.last().map_or(0, next_offset)).records(Bytes::from(records))
    });
    Reply::After(Duration::from_millis(if sent == 0 { request.max_wait_ms as u64 } else { 0 }), response)
}

fn list(logs: &[Vec<Bytes>], request: &ListOffsetsRequest) -> ListOffsetsResponse {
    let answers = request.topics[0].partitions.iter().map(|asked| {
        let last = logs[asked.partition_index as usize].last().filter(|_| asked.timestamp == -1);
        ListOffsetsPartitionResponse::default()
            .partition_index(asked.partition_index)
            .offset(last.map_or(0, next_offset))
    });
    let topic = ListOffsetsTopicResponse::default().name(TOPIC).partitions(answers.collect());
    ListOffsetsResponse::default().topics(vec![topic])
}
