//! Apache Kafka, its Java client and a fault proxy, for the tests.
//!
//! It needs a Unix with JDK 17 or later and Maven. The first use downloads Kafka's jars into `$FENCEPOST_CACHE`, or
//! else `~/.cache/fencepost`. Everything listens on loopback, and no process or file outlives the test process,
//! however that ends. Functions here panic when they fail, unless the failure is something that a test looks at.
//!
//! # Brokers
//!
//! Most tests take the [shared](Cluster::shared) cluster of a [`Flavor`] and keep apart by [`unique`] names;
//! [`on_every_broker!`] repeats a test for each flavor. What Java's consumer reads is the truth to assert on.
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
//! cluster.restart(cluster.leader(&topic, 0).await).await;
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

#![forbid(unsafe_code)]

pub mod java;

mod cluster;
mod flavor;
mod framing;
mod jvm;
mod names;
mod wait;
mod wire;

pub use cluster::{Cluster, ClusterBuilder, Operation, Resource, TopicBuilder};
pub use flavor::Flavor;
pub use jvm::fill_cache;
pub use names::unique;
pub use wait::{eventually, patiently};
pub use wire::Wire;
