//! What is counted for each producer.

use super::Latency;

/// What one producer has done, plain or transactional. A record is counted when its batch is stored or has failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerMetrics {
    /// Its number among the producers of its client, from 0. Its log lines carry the same.
    pub number: u64,
    /// Its transactional id, if it has one.
    pub transactional_id: Option<String>,
    /// Records that a broker has stored, whatever became of their transaction.
    pub records: u64,
    /// The batches of those records.
    pub batches: u64,
    /// The bytes of those batches, before compression.
    pub bytes: u64,
    /// Records that were taken and then failed, or were dropped unsent by an abort.
    pub failed_records: u64,
    /// Times that a batch was sent again.
    pub retries: u64,
    /// Batches that wait for a broker's answer now.
    pub in_flight: u64,
    /// The part of the buffer that batches hold now, in bytes.
    pub buffer_used: u64,
    /// The size of the buffer, in bytes.
    pub buffer_size: u64,
    /// Calls that wait for room in the buffer now.
    pub waiting_sends: u64,
    /// From a batch's first record to its acknowledgement, with lingering and retries.
    pub delivery_latency: Latency,
    /// Transactions that it saw committed.
    pub commits: u64,
    /// Transactions that it saw aborted.
    pub aborts: u64,
    /// Transactions that it tried to end, with proof of neither.
    pub unresolved: u64,
    /// How long each successful `commit` took, with its wait for the records if they were not prepared.
    pub commit_latency: Latency,
}
