//! Looking at what the cluster holds, without a client.

use bytes::Bytes;
use fencepost_protocol::records::RawBatch;

use crate::error::Cause;
use crate::log::for_each_record;
use crate::{Broker, Error};

/// A record as a reader gets it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredRecord {
    /// The partition that holds it.
    pub partition: i32,
    /// Its place in the partition.
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    /// `None` for a null key.
    pub key: Option<Bytes>,
    /// `None` for a tombstone.
    pub value: Option<Bytes>,
    /// Keys and values, in the order that they were written.
    pub headers: Vec<(String, Option<Bytes>)>,
}

/// A marker that a coordinator did not write, because the partition had no leader.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SkippedMarker {
    /// The topic that missed it.
    pub topic: String,
    /// The partition that missed it.
    pub partition: i32,
    /// Whose transaction it was.
    pub producer_id: i64,
    /// The transaction's first offset in the partition.
    pub first_offset: i64,
    /// What the coordinator decided.
    pub committed: bool,
}

impl Broker {
    /// Every marker that was skipped where its transaction had records, whether or not another has come since.
    pub fn skipped_markers(&self) -> Vec<SkippedMarker> {
        let mut markers = Vec::new();
        self.shared.read(|cluster| {
            for (name, topic) in &cluster.topics {
                for (partition, found) in (0..).zip(&topic.partitions) {
                    markers.extend(found.skipped.iter().map(|(&first_offset, &(producer_id, committed))| {
                        SkippedMarker { topic: name.clone(), partition, producer_id, first_offset, committed }
                    }));
                }
            }
        });
        markers
    }

    /// Every batch of a partition as it is stored, with markers and with open and aborted transactions.
    pub fn batches(&self, topic: &str, partition: i32) -> Result<Vec<RawBatch>, Error> {
        let batches = self.shared.read(|cluster| {
            cluster.find_partition(topic, partition).map(|found| found.log.batches_from(0).cloned().collect())
        });
        Ok(batches?)
    }

    /// What a `read_committed` reader of the topic sees now, one partition after another: nothing aborted, and nothing
    /// from the first open transaction on.
    pub fn committed(&self, topic: &str) -> Result<Vec<StoredRecord>, Error> {
        let partitions: Vec<(i64, Vec<RawBatch>)> = self.shared.read(|cluster| {
            let logs = cluster.find_topic(topic)?.partitions.iter().map(|partition| &partition.log);
            Ok::<_, Cause>(logs.map(|log| (log.start(), log.committed_batches())).collect())
        })?;
        let mut records = Vec::new();
        for (partition, (start, batches)) in (0..).zip(partitions) {
            for batch in batches {
                for_each_record(&batch, |record| {
                    let copy = |bytes: Option<&[u8]>| bytes.map(Bytes::copy_from_slice);
                    records.extend((record.offset() >= start).then(|| StoredRecord {
                        partition,
                        offset: record.offset(),
                        timestamp: record.timestamp(),
                        key: copy(record.key()),
                        value: copy(record.value()),
                        headers: record.headers().map(|header| (header.key().into(), copy(header.value()))).collect(),
                    }));
                })
                .map_err(|error| Cause::Unreadable { topic: topic.into(), reason: error.to_string() })?;
            }
        }
        Ok(records)
    }

    /// The values of [`committed`](Self::committed) as text, with U+FFFD for what is not UTF-8 and nothing for null.
    pub fn committed_values(&self, topic: &str) -> Result<Vec<String>, Error> {
        let values = self.committed(topic)?.into_iter().map(|record| record.value.unwrap_or_default());
        Ok(values.map(|value| String::from_utf8_lossy(&value).into_owned()).collect())
    }

    /// The offset that a group has committed. One that an open transaction holds does not count yet.
    pub fn committed_offset(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        self.shared
            .read(|cluster| cluster.groups.committed(group, &(topic.into(), partition)).map(|found| found.offset))
    }
}
