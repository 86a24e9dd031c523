//! A Kafka client in pure Rust whose transactions can be committed after a crash.
//!
//! | To | Use |
//! |---|---|
//! | Connect | [`Client`], and [`Config`] for settings from string pairs or a properties file |
//! | Encrypt and log in | [`Tls`] and [`Sasl`], or the same [`Config`] |
//! | Write | [`Producer`], or [`TransactionalProducer`] for all or nothing |
//! | Finish a transaction that another process began | [`resume`] with its [`Token`], or [`resume_by_id`] |
//! | Read | [`Consumer`] |
//! | Look after transactions and topics | [`Admin`] |
//! | Watch it work | [`Client::metrics`], [`Client::failures`] and `tracing` |
//! | Send a request that has no verb here | [`Client::call`] and [`protocol`] |
//!
//! # Commit after a crash
//!
//! A writer prepares its transaction and saves the token where its own state is:
//!
//! ```no_run
//! use fencepost::{Client, Record, TransactionalProducer};
//!
//! # async fn write() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect("broker-1:9092,broker-2:9092").await?;
//! let orders = client.topic("orders").await?;
//! let producer = TransactionalProducer::builder(&client, "billing-0").init().await?;
//!
//! let txn = producer.begin().await?;
//! txn.enqueue(&orders, Record::new("paid").key("order-7")).await?;
//! let prepared = txn.prepare().await?;
//! std::fs::write("checkpoint", prepared.token().to_string())?;
//! prepared.commit().await?;
//! # Ok(()) }
//! ```
//!
//! Whoever comes after it commits from the token, whether or not the writer got that far. This comes before `init`,
//! which would abort the transaction.
//!
//! ```no_run
//! use fencepost::{Client, Token, resume};
//!
//! # async fn recover(client: Client) -> Result<(), Box<dyn std::error::Error>> {
//! let token: Token = std::fs::read_to_string("checkpoint")?.parse()?;
//! resume(&client, &token).commit().await?; // `Ok` means committed and nothing else.
//! # Ok(()) }
//! ```
//!
//! # Errors
//!
//! Every call fails with the one [`Error`]. Its [class](ErrorClass) says what to do next, its [kind](ErrorKind) what
//! went wrong, and its [outcome](Outcome) what became of a transaction. Every call has a deadline.
//!
//! # Runtimes
//!
//! The client's tasks run on tokio. Its handles and futures are `Send`, and work on any thread and executor once
//! [`ClientBuilder::runtime`] has named a runtime. Nothing blocks in `Drop`. Events go to `tracing`.

#![forbid(unsafe_code)]

pub use fencepost_admin::*;
pub use fencepost_client::{
    Acks, Activity, Assignment, Assignor, Batch, BatchRecords, BrokerMetrics, Client, ClientBuilder, Compression,
    Config, ConfigWarning, ConsumedRecord, Consumer, ConsumerBuilder, ConsumerHandle, ConsumerMetrics, Delivered,
    Delivery, Destination, Error, ErrorClass, ErrorKind, Event, Failure, Failures, GroupMember, GroupOffset,
    GroupProtocol, Header, Headers, Isolation, Latency, Metrics, OAuthToken, Offsets, OutOfRange, Outcome, OwnedRecord,
    PartitionMetrics, Partitioner, Producer, ProducerBuilder, ProducerMetrics, Record, Result, Sasl, Start, Tls, Topic,
    Watermarks,
};
#[doc(inline)]
pub use fencepost_protocol as protocol;
pub use fencepost_txn::*;
