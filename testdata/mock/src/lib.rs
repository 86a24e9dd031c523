//! An embedded Kafka broker for tests: transactions and faults, with no Java and no Docker.
//!
//! A [`Broker`] is a cluster of one or more nodes inside your process. It is a test double and never a server: it
//! keeps everything in memory and has no security. Its answers are held to Apache Kafka's by a suite that sends the
//! same requests to both.
//!
//! What these docs show is stable, as `fencepost`'s API is. Its answers may change where that brings them closer to
//! Kafka's.
//!
//! # Over loopback
//!
//! Any Kafka client can use it, in this process or another.
//!
//! ```
//! # mod fencepost { pub use {fencepost_client::*, fencepost_txn::*}; }
//! use fencepost::{Client, Record, TransactionalProducer};
//! use fencepost_mock::Broker;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let broker = Broker::builder().nodes(3).topic("orders", 1).listen()?;
//!
//! let client = Client::connect(broker.bootstrap()).await?;
//! let producer = TransactionalProducer::builder(&client, "billing-0").init().await?;
//! let txn = producer.begin().await?;
//! txn.enqueue("orders", Record::new("paid")).await?;
//! assert!(broker.committed("orders")?.is_empty());
//!
//! txn.commit().await?;
//! assert_eq!(broker.committed_values("orders")?, ["paid"]);
//! # Ok(()) }
//! ```
//!
//! # In memory, with faults
//!
//! The broker takes all its time from tokio's clock, starts no thread and draws no random number. Under a paused clock
//! a timeout costs nothing to wait for, and the same requests at the same times get the same answers.
//!
//! ```
//! # mod fencepost { pub use {fencepost_client::*, fencepost_txn::*}; }
//! use fencepost::{Client, Record, TransactionalProducer};
//! use fencepost_mock::{ApiKey, Broker, Fault};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let broker = Broker::builder().topic("orders", 1).in_memory()?;
//! let lost = broker.on(ApiKey::END_TXN).inject(Fault::LoseReply);
//!
//! let client = Client::builder(broker.bootstrap()).dialer(broker.dialer()).connect().await?;
//! let producer = TransactionalProducer::builder(&client, "billing-0").init().await?;
//! let txn = producer.begin().await?;
//! txn.enqueue("orders", Record::new("paid")).await?;
//! txn.commit().await?;
//!
//! assert_eq!(lost.hits(), 1);
//! assert_eq!(broker.committed_values("orders")?, ["paid"]);
//! # Ok(()) }
//! ```
//!
//! # Where it is not Kafka
//!
//! - Replicas never lag. What was acknowledged is lost only to [`Broker::elect_unclean`], or with `acks=1` at a deposed node.
//! - Nothing is compacted, and a topic has no `retention.ms` unless it is given one.
//! - A transaction is aborted at its timeout exactly, where Kafka looks every ten seconds.
//! - A group's members all use one protocol, classic or consumer. There are no ACLs, TLS or SASL.
//! - What it stores is bounded by [`BrokerBuilder::memory_limit`]. A request that is malformed, of an API or version
//!   that is not advertised, or over 4 MiB (100 MiB for Produce) closes its connection, and `tracing` is told why.

#![forbid(unsafe_code)]

mod api;
mod broker;
mod builder;
mod cluster;
mod coordinator;
mod error;
mod faults;
mod groups;
mod inspect;
mod log;
mod net;
mod outages;

pub use broker::Broker;
pub use builder::BrokerBuilder;
pub use error::Error;
pub use faults::{Fault, Rule, RuleBuilder};
pub use fencepost_protocol::records::RawBatch;
pub use fencepost_protocol::{ApiKey, ErrorCode};
pub use inspect::{SkippedMarker, StoredRecord};
