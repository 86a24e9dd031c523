//! Snapshots of what a client, its producers and its consumers have done.
//!
//! Each count is kept beside the state that it describes, and moves once for a batch or a request, never for a record.

mod broker;
mod consumer;
mod latency;
mod producer;
mod registry;

pub use broker::BrokerMetrics;
pub use consumer::{ConsumerMetrics, PartitionMetrics};
pub use latency::Latency;
pub use producer::ProducerMetrics;
pub(crate) use registry::Registry;

/// A snapshot of a client and of everything built on it, from [`Client::metrics`](crate::Client::metrics).
///
/// Counts start at zero and only rise. The parts are read one after another, so they may be a moment apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// Each address that was dialed, in the order of host and port.
    pub brokers: Vec<BrokerMetrics>,
    /// The running producers, oldest first, with those inside pipelines, sinks and source writers.
    pub producers: Vec<ProducerMetrics>,
    /// The running consumers, oldest first, with those inside pipelines.
    pub consumers: Vec<ConsumerMetrics>,
}
