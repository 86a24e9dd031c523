//! Apache Kafka, its Java client and a fault proxy, for the tests.
//!
//! It needs a Unix with JDK 17 or later and Maven. The first use downloads Kafka's jars into `$FENCEPOST_CACHE`, or
//! else `~/.cache/fencepost`. Everything listens on loopback, and no process or file outlives the test process,
//! however that ends. Functions here panic when they fail, unless the failure is something that a test looks at.
//!
//! # Brokers
//!
//! Most tests take the [shared](Cluster::shared) cluster of a [`Flavor`] and keep apart by [`unique`] names;
//! [`on_every_broker!`] repeats a test for each flavor, and any other test that needs Java is marked
//! [`#[fencepost_harness::test]`](macro@test). What Java's consumer reads is the truth to assert on.
//!
//! ```no_run
//! # use fencepost_harness::{Cluster, Flavor};
//! # async fn test() {
//! let cluster = Cluster::shared(Flavor::V2).await;
//! let topic = cluster.topic(1).await;
//! cluster.write(&topic, ["a", "b"]).await;
//! assert_eq!(cluster.committed_values(&topic).await, ["a", "b"]);
//! # }
//! ```
//!
//! A test that kills a node or needs other settings starts its own cluster, which costs some seconds for each node.
//!
//! ```no_run
//! # use fencepost_harness::{Cluster, Flavor, Operation, Resource};
//! # async fn test() {
//! let cluster = Cluster::builder(Flavor::V2).nodes(3).authorizer().start().await;
//! let topic = cluster.topic_with(1).set("max.message.bytes", 1000).create().await;
//! cluster.deny(Operation::Read, Resource::Topic(&topic)).await;
//! cluster.kill(cluster.leader(&topic, 0).await).await;
//! # }
//! ```
//!
//! Tests of TLS and SASL share the [`SecuredCluster`], whose keys take OpenSSL 3 to make.
//!
//! # Kafka's own failures
//!
//! A [`pair`](Cluster::pair) of nodes can stage each of them: a partition that is [`leaderless`](Cluster::leaderless)
//! when a transaction ends, a broker that is [`cut_off`](Cluster::cut_off) from its controller, an
//! [unclean election](Cluster::elect_unclean), a [quota](Cluster::set_quota), and a cluster that is
//! [replaced](Cluster::replace). Mark a slow test `#[fencepost_harness::test(long)]`.
//!
//! ```no_run
//! # use fencepost_harness::{Cluster, Flavor};
//! # async fn test() {
//! let cluster = Cluster::pair(Flavor::V2).start().await;
//! let topic = cluster.topic_on(&[&[2], &[1]]).await;
//! let transactional_id = cluster.transactional_id_on(1).await;
//! // Here a transaction writes to both partitions.
//! cluster.kill(2).await;
//! cluster.leaderless(&topic, 0).await;
//! // Here it commits, and partition 0 gets no marker.
//! cluster.start(2).await;
//! # }
//! ```
//!
//! # The Java client
//!
//! ```no_run
//! # use fencepost_harness::java::{self, JavaProducer, NewRecord};
//! # async fn test(bootstrap: &str, topic: &str) {
//! java::write(bootstrap, topic, "zstd", [NewRecord::new("value").key("key").null_header("trace")]).await;
//!
//! let producer = JavaProducer::init(bootstrap, &fencepost_harness::unique("billing")).await;
//! producer.begin().await;
//! producer.send(topic, ["left open"]).await;
//! producer.flush().await;
//! let (producer_id, epoch) = producer.id_and_epoch().await;
//! # }
//! ```
//!
//! # Raw requests
//!
//! A [`Wire`] sends any request at any version, and a [`RawProducer`] makes transactions out of them.
//!
//! ```no_run
//! # use fencepost_harness::{RawProducer, Wire};
//! # use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;
//! # async fn test(bootstrap: &str, topic: &str, id: String) {
//! let mut producer = RawProducer::init(bootstrap, &id).await;
//! producer.add_partition(topic, 0).await.unwrap();
//! producer.produce(topic, 0, &["a", "b"]).await.unwrap();
//!
//! let mut wire = Wire::to_transaction_coordinator(bootstrap, &id).await;
//! let answer = wire.call(0, &DescribeTransactionsRequest::default().transactional_ids(vec![id])).await;
//! assert_eq!(answer.transaction_states[0].transaction_state, "Ongoing");
//! # }
//! ```
//!
//! # Faults
//!
//! A [`Proxy`] belongs to one test, so it can stand in front of a shared cluster. [`RuleBuilder`] lists what it can do
//! to a request; [`Front`] has its record of requests and what it can do to connections.
//!
//! ```no_run
//! # use fencepost_harness::{Cluster, Proxy};
//! # use fencepost_protocol::messages::{end_txn::EndTxnRequest, produce::ProduceRequest};
//! # async fn test(cluster: &Cluster) {
//! let proxy = Proxy::start(cluster).await;
//! let lost = proxy.on::<ProduceRequest>().skip(1).once().drop_reply();
//! let commits = proxy.on::<EndTxnRequest>().when(|request| request.committed).once().hold_request_and_cut();
//!
//! // Here a client of `proxy.bootstrap()` writes, commits by a retry, and begins its next transaction.
//!
//! let late = commits.held().await.release().await;
//! assert!(!late.error.is_ok());
//! assert_eq!((lost.hits(), proxy.seen::<EndTxnRequest>().len()), (1, 2));
//! # }
//! ```
//!
//! A [`Stub`] needs no Java, and says whatever the test wants.
//!
//! ```
//! # use fencepost_harness::{Stub, Wire};
//! # use fencepost_protocol::ErrorCode;
//! # use fencepost_protocol::messages::end_txn::{EndTxnRequest, EndTxnResponse};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let stub = Stub::start().await;
//! stub.topic("orders", 3);
//! stub.on::<EndTxnRequest>(|_version, _request| EndTxnResponse::default().error(ErrorCode::INVALID_TXN_STATE));
//!
//! let answer = Wire::connect(stub.bootstrap()).await.call(4, &EndTxnRequest::default()).await;
//! assert_eq!(answer.error, ErrorCode::INVALID_TXN_STATE);
//! # }
//! ```

#![forbid(unsafe_code)]

pub mod history;
pub mod java;

mod cluster;
mod dice;
mod flavor;
mod framing;
mod front;
mod frozen;
mod jvm;
mod names;
mod proxy;
mod stub;
mod wait;
mod wire;

pub use cluster::{Cluster, ClusterBuilder, Operation, Resource, SecuredCluster, TopicBuilder};
pub use dice::Dice;
pub use fencepost_harness_attribute::test;
pub use flavor::Flavor;
pub use front::{Front, Incoming};
pub use frozen::Frozen;
pub use jvm::fill_cache;
pub use names::unique;
pub use proxy::{HeldReply, HeldRequest, Holding, Proxy, Rule, RuleBuilder};
pub use stub::{Reply, Stub};
pub use wait::{eventually, patiently};
pub use wire::{RawProducer, Wire, batch};
