//! What is counted for each consumer.

use super::Latency;

/// What one consumer has done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerMetrics {
    /// Its number among the consumers of its client, from 0. Its log lines carry the same.
    pub number: u64,
    /// Its group, if it has one.
    pub group: Option<String>,
    /// Records returned to the program. One that is read again after a seek counts again.
    pub records: u64,
    /// The batches of those records.
    pub batches: u64,
    /// The bytes of those batches' records, after decompression.
    pub bytes: u64,
    /// Times that a partition's fetch or lookup failed and was tried again.
    pub retries: u64,
    /// Fetches and lookups that wait for their reply now.
    pub in_flight: u64,
    /// Bytes that are fetched and not yet returned.
    pub buffer_used: u64,
    /// Times that the group has given it partitions or taken some away.
    pub rebalances: u64,
    /// Commits of offsets that failed.
    pub failed_commits: u64,
    /// How long each successful commit of offsets took. Offsets in a transaction are the producer's to commit.
    pub commit_latency: Latency,
    /// Its partitions, in the order of topic and number.
    pub partitions: Vec<PartitionMetrics>,
}

/// How far a consumer is in one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionMetrics {
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// The next offset to be returned, unless it is being looked up.
    pub position: Option<i64>,
    /// Offsets between the position and the readable end as of the latest fetch, if there has been one.
    pub lag: Option<i64>,
}
