//! Administration of Kafka transactions and topics.
//!
//! Programs depend on the `fencepost` crate, which re-exports what is promised here.

#![forbid(unsafe_code)]

mod results;
mod topics;
mod transactions;

use fencepost_client::Client;

pub use results::Results;
pub use topics::NewTopic;
pub use transactions::{Fenced, TransactionDescription, TransactionState};

/// Looks at and changes a cluster's transactions and topics.
///
/// It is a cheap handle on a [`Client`], whose timeout is the deadline of each call. A call about many things gives
/// [`Results`], since some may fail while others succeed.
///
/// ```no_run
/// # async fn run(client: fencepost_client::Client) -> fencepost_client::Result<()> {
/// use fencepost_admin::{Admin, NewTopic};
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
