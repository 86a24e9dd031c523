//! Administration of Kafka transactions and topics.
//!
//! Programs depend on the `fencepost` crate, which re-exports what is promised here.

#![forbid(unsafe_code)]

mod cluster;
mod groups;
mod partitions;
mod results;
mod stuck;
mod topics;
mod transactions;

use fencepost_client::Client;

pub use cluster::{BrokerDescription, ClusterDescription};
pub use fencepost_client::seam::request::{
    ActiveProducer, ListedTransaction, TransactionDescription, TransactionState,
};
pub use partitions::OffsetQuery;
pub use results::Results;
pub use stuck::{Blocker, Diagnosis, LoggedMarker, Repair, Scan, Verdict};
pub use topics::{ConfigChanges, NewTopic, PartitionDescription, TopicDescription, TopicSetting};
pub use transactions::{Fenced, TransactionFilter, TransactionList};

/// Looks at and changes a cluster's transactions and topics.
///
/// It is a cheap handle on a [`Client`], whose timeout is the deadline of each call. A call about many things gives
/// [`Results`], since some may fail while others succeed, and sends each broker a few requests for all of them.
/// Cancelling a call that only looks has no effect; one that changes something may still do so.
///
/// ```no_run
/// # async fn run(client: fencepost_client::Client) -> fencepost_client::Result<()> {
/// # use fencepost_admin as fencepost;
/// use fencepost::{Admin, NewTopic};
///
/// let admin = Admin::new(&client);
/// admin.create_topic(NewTopic::new("orders").partitions(6)).await?;
/// admin.fence(["billing-0", "billing-1"]).await.all()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
}

impl Admin {
    /// Administers the cluster of this client.
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone() }
    }
}
