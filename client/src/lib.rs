//! Connections, metadata, the producer and the consumer of fencepost.
//!
//! Programs depend on the `fencepost` crate, which re-exports what is promised here.

#![forbid(unsafe_code)]

mod backoff;
mod builder;
mod client;
mod cluster;
mod config;
mod consumer;
mod error;
mod failures;
mod group;
mod jobs;
mod log;
mod metrics;
mod network;
mod outcome;
mod producer;
mod request;
mod routing;
mod runtime;
mod security;
mod settings;
mod spares;
mod watch;

pub use builder::ClientBuilder;
pub use client::Client;
pub use cluster::Topic;
pub use config::{Config, ConfigWarning};
pub use consumer::{
    Assignment, Batch, BatchRecords, ConsumedRecord, Consumer, ConsumerBuilder, ConsumerHandle, Event, GroupOffset,
    Isolation, Offsets, OutOfRange, OwnedRecord, Start, Watermarks,
};
pub use error::{Error, ErrorClass, ErrorKind, Result};
pub use failures::{Activity, Failure, Failures};
pub use fencepost_protocol::records::{Compression, Header, Headers};
pub use group::{Assignor, GroupMember, GroupProtocol};
pub use metrics::{BrokerMetrics, ConsumerMetrics, Latency, Metrics, PartitionMetrics, ProducerMetrics};
pub use outcome::Outcome;
pub use producer::{Acks, Delivered, Delivery, Destination, Partitioner, Producer, ProducerBuilder, Record};
pub use security::{OAuthToken, Sasl, Tls};

/// What the other crates of the workspace build on. It changes without notice.
#[doc(hidden)]
pub mod seam {
    pub use crate::backoff::Backoff;
    pub use crate::builder::{repeatable, with_default_timeout};
    pub use crate::client::Internals;
    pub use crate::cluster::Cluster;
    pub use crate::config::configure_batching;
    pub use crate::consumer::{group_reaches, mark_positions, readable_ends, visible_offsets};
    pub use crate::error::Compose;
    pub use crate::group::is_loss;
    pub use crate::jobs::side_by_side;
    pub use crate::network::{Address, Connection, Link, Links, Pending, read_frames};
    pub use crate::producer::{
        Admit, Engine, Errand, Identity, Inlet, Joining, Meter, Options, PartitionKey, Renew, Report, Session,
        StoredRecord, Written, is_usable,
    };
    pub use crate::runtime::{Runtime, WallClock, bounded, lock, millis};
    pub use crate::security::parsers;
    pub use crate::settings::Settings;

    /// Reading a partition's raw log.
    pub mod log {
        pub use crate::log::{
            Fate, LeaderCheck, Limit, Log, MarkerCount, Probe, Proof, Reader, RecordDecoder, TransactionHistory,
            damaged, read_transaction_log,
        };
    }

    /// The request layer.
    pub mod request {
        pub use crate::request::*;
    }
}
