//! A Kafka client in pure Rust whose transactions can be committed after a crash.
//!
//! | To | Use |
//! |---|---|
//! | Connect | [`Client`], and [`Config`] for settings from string pairs or a properties file |
//! | Encrypt and log in | [`Tls`] and [`Sasl`], or the same [`Config`] |
//! | Write | [`Producer`], or [`TransactionalProducer`] for all or nothing |
//! | Finish a transaction that another process began | [`resume`] with its [`Token`], or [`resume_by_id`] |
//! | Read | [`Consumer`] |
//! | Count each record once | [`Pipeline`], [`CheckpointSink`] or [`SourceWriter`]; [`salvage`] after a timeout |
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
//! went wrong, and its [outcome](Outcome) what became of a transaction. An item's docs name the errors that are its
//! own. Besides those, any call that asks a broker can fail in these ways:
//!
//! | Kind | When |
//! |---|---|
//! | `Timeout` | Its deadline passed, by default the [client's](ClientBuilder::timeout). Outages are retried until then |
//! | `Tls`, `Authentication` | A connection could not be secured, or the login failed |
//! | `Denied` | An ACL is missing, which the message names |
//! | `InvalidInput` | An argument or a setting is not valid |
//! | `Unsupported` | The broker is too old for it, or a cargo feature is off |
//! | `Malformed`, `Broker` | The reply is not valid, or is a refusal that has no kind of its own |
//! | `Closed` | The handle was closed, or the client's runtime has stopped |
//!
//! A builder's setters never fail: the call that ends the builder checks them.
//!
//! # Cancelling
//!
//! Any future may be dropped at any time, as by `select!` or a timeout, and nothing blocks in `Drop`. For a call that
//! only looks, that has no effect. A call that changes something says in its docs what is left.
//!
//! # Runtimes
//!
//! The client's tasks run on tokio. Its handles and futures are `Send`, and work on any thread and executor once
//! [`ClientBuilder::runtime`] has named a runtime. Events go to `tracing`.
//!
//! A program that is not async keeps a runtime with a thread of its own, and blocks on each call:
//!
//! ```no_run
//! use fencepost::{Client, Producer, Record};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
//! let client = runtime.block_on(Client::connect("broker-1:9092"))?;
//! let producer = runtime.block_on(Producer::builder(&client).build())?;
//! runtime.block_on(producer.enqueue("orders", Record::new("paid")))?;
//! runtime.block_on(producer.close())?;
//! # Ok(()) }
//! ```
//!
//! A current-thread runtime would stand still between those calls, and send neither records nor heartbeats.
//!
//! # Cargo features
//!
//! | Feature | Gives | Default |
//! |---|---|---|
//! | `tls` | TLS, on rustls | On |
//! | `scram` | SASL's SCRAM mechanisms | On |
//! | `snappy`, `zstd` | Those codecs; gzip and LZ4 are always there | On |
//! | `stream` | `Stream` for [`Consumer`] | On |
//! | `key-stores` | PKCS12, JKS and encrypted PEM | Off |
//! | `serde` | `Serialize` and `Deserialize` for [`Token`] and [`SinkState`] | Off |
//!
//! # Stability
//!
//! A program that follows these docs keeps working with later releases, and what it has stored keeps opening. Right and
//! safe defaults come first, though: a release breaks a program where its users gain by that, and `CHANGELOG.md` then
//! gives the upgrade step. Hidden items and the crates that this one is built from change freely.
//! `docs/compatibility.md` has the whole promise.

#![forbid(unsafe_code)]

// Each name is listed, so that nothing becomes public by accident.
pub use fencepost_admin::{
    ActiveProducer, Admin, Blocker, BrokerDescription, ClusterDescription, ConfigChanges, Diagnosis, Fenced,
    ListedTransaction, LoggedMarker, NewTopic, OffsetQuery, PartitionDescription, Repair, Results, Scan,
    TopicDescription, TopicSetting, TransactionDescription, TransactionFilter, TransactionList, TransactionState,
    Verdict,
};
pub use fencepost_client::{
    Acks, Activity, Assignment, Assignor, Batch, BatchRecords, BrokerMetrics, Client, ClientBuilder, Compression,
    Config, ConfigWarning, ConsumedRecord, Consumer, ConsumerBuilder, ConsumerHandle, ConsumerMetrics, Delivered,
    Delivery, Destination, Error, ErrorClass, ErrorKind, Event, Failure, Failures, GroupMember, GroupOffset,
    GroupProtocol, Header, Headers, Isolation, Latency, Metrics, OAuthToken, Offsets, OutOfRange, Outcome, OwnedRecord,
    PartitionMetrics, Partitioner, Producer, ProducerBuilder, ProducerMetrics, Record, Result, Sasl, Start, Tls, Topic,
    Watermarks,
};
pub use fencepost_protocol::records::UnknownCompression;
pub use fencepost_txn::{
    Boundary, CachedProducer, CheckpointSink, CheckpointSinkBuilder, Evidence, Finding, HeldPartition, Offered,
    OnAborted, OnSuperseded, PartitionFinding, Pipeline, PipelineSummary, PositionStore, Prepared, ProducerCache,
    Protocol, Recovered, Resolution, Resume, ResumeById, Salvage, SalvageProgress, SalvageStep, Salvaged,
    SequencedShard, SinkState, SourceWriter, SourceWriterBuilder, Token, TokenPartition, Transaction, TransactionSizes,
    TransactionWriter, TransactionalProducer, TransactionalProducerBuilder, resume, resume_by_id, salvage,
};

/// Kafka's requests and responses, for [`Client::call`].
///
/// A request starts from its `default()`, and has a setter for each field. Later releases add messages, fields and
/// versions, and may name a field that is among the [`UnknownTags`](protocol::UnknownTags) today.
///
/// ```no_run
/// use fencepost::protocol::messages::list_groups::ListGroupsRequest;
///
/// # async fn run(client: fencepost::Client) -> fencepost::Result<()> {
/// let response = client.call_broker(1, &ListGroupsRequest::default()).await?;
/// assert!(response.error.is_ok());
/// for group in &response.groups {
///     println!("broker 1 coordinates {}", group.group_id);
/// }
/// # Ok(()) }
/// ```
pub mod protocol {
    #[doc(inline)]
    pub use fencepost_protocol::{ApiKey, ErrorCode, Message, Request, Response, UnknownTags, Uuid, messages};
}
