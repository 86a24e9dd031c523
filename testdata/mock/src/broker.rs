//! The handle that a test holds, and what it can do to the cluster.

use std::future::{Ready, ready};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use tokio::io::DuplexStream;

use crate::cluster::{Coordinated, NewTopic};
use crate::error::{Cause, within};
use crate::net::{Shared, millis};
use crate::{BrokerBuilder, Error};

/// A running cluster of one or more nodes. Dropping it closes its ports and ends its tasks.
///
/// No method waits. One fails if it names a node, topic, partition or open transaction that is not there, gives work to
/// a stopped node, or has a value that is out of range.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), fencepost_mock::Error> {
/// let broker = fencepost_mock::Broker::builder().nodes(3).topic("orders", 1).in_memory()?;
/// broker.move_leader("orders", 0, 2)?;
/// broker.stop_node(2)?;
/// assert_eq!(broker.leader("orders", 0)?, Some(1));
/// # Ok(()) }
/// ```
pub struct Broker {
    pub(crate) shared: Arc<Shared>,
}

impl Broker {
    /// Starts from one node at `transaction.version` 2, with no topics.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::new()
    }

    /// The address of every node, as `host:port,host:port`.
    pub fn bootstrap(&self) -> String {
        self.shared.read(|cluster| {
            let addresses: Vec<_> =
                cluster.nodes.iter().map(|node| format!("{}:{}", cluster.host, node.port)).collect();
            addresses.join(",")
        })
    }

    /// Connects to a node in memory, whether or not it also listens. A stopped node or another address is refused.
    pub fn connect(&self, host: &str, port: u16) -> io::Result<DuplexStream> {
        self.shared.connect(host, port)
    }

    /// [`connect`](Self::connect) in the form that fencepost's `ClientBuilder::dialer` takes. It does not keep the
    /// broker running.
    pub fn dialer(&self) -> impl Fn(String, u16) -> Ready<io::Result<DuplexStream>> + Clone + Send + Sync + use<> {
        let shared = Arc::downgrade(&self.shared);
        move |host, port| {
            let gone = || io::Error::new(io::ErrorKind::ConnectionRefused, "the embedded broker was dropped");
            ready(shared.upgrade().ok_or_else(gone).and_then(|shared| shared.connect(&host, port)))
        }
    }

    /// The broker's wall time: its [origin](BrokerBuilder::clock_origin) and what tokio's clock has counted since.
    pub fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.shared.read(|cluster| cluster.now).unsigned_abs())
    }

    /// Creates a topic on up to three replicas. For other settings send CreateTopics, as to Kafka.
    pub fn create_topic(&self, name: &str, partitions: i32) -> Result<(), Error> {
        let created = self.shared.change(|cluster| {
            let replicas = cluster.place(0, partitions, -1)?;
            cluster.create_topic(NewTopic { name, replicas, config: Default::default() })
        });
        Ok(created
            .map(drop)
            .map_err(|refusal| Cause::CreateTopic { topic: name.into(), reason: refusal.to_string() })?)
    }

    /// Finalizes another `transaction.version`. As with Kafka, no client is told until it asks.
    pub fn set_transaction_version(&self, level: i16) -> Result<(), Error> {
        within("transaction.version", level, 0, 2)?;
        self.shared.change(|cluster| {
            cluster.settings.transaction_version = level;
            cluster.metadata_offset += 1;
        });
        Ok(())
    }

    /// Changes [`BrokerBuilder::marker_delay`], also for the transactions that are waiting now.
    pub fn set_marker_delay(&self, delay: Duration) {
        self.shared.change(|cluster| {
            cluster.settings.marker_delay = millis(delay);
            cluster.reschedule_transactions();
        });
    }

    /// Aborts the open transaction of an id now, as its timeout would.
    pub fn expire_transaction(&self, transactional_id: &str) -> Result<(), Error> {
        let expired = self.shared.change(|cluster| cluster.time_out(transactional_id));
        Ok(expired.then_some(()).ok_or_else(|| Cause::NothingOpen { id: transactional_id.into() })?)
    }

    /// The node that leads a partition, unless all its replicas are stopped.
    pub fn leader(&self, topic: &str, partition: i32) -> Result<Option<i32>, Error> {
        Ok(self.shared.read(|cluster| cluster.find_partition(topic, partition).map(|found| found.leader))?)
    }

    /// The node that coordinates a transactional id, unless every node is stopped.
    pub fn transaction_coordinator(&self, transactional_id: &str) -> Option<i32> {
        self.shared.read(|cluster| cluster.coordinator(Coordinated::Transaction, transactional_id))
    }

    /// The node that coordinates a group, unless every node is stopped.
    pub fn group_coordinator(&self, group: &str) -> Option<i32> {
        self.shared.read(|cluster| cluster.coordinator(Coordinated::Group, group))
    }

    /// Makes a running node the leader of a partition, in a new leader epoch.
    pub fn move_leader(&self, topic: &str, partition: i32, node: i32) -> Result<(), Error> {
        Ok(self.shared.change(|cluster| cluster.move_leader(topic, partition, node))?)
    }

    /// Makes a running node the coordinator of an id. As in Kafka, the ids that share its partition move with it.
    pub fn move_transaction_coordinator(&self, transactional_id: &str, node: i32) -> Result<(), Error> {
        self.move_coordinator(Coordinated::Transaction, transactional_id, node)
    }

    /// Makes a running node the coordinator of a group, and of the groups that share its partition.
    pub fn move_group_coordinator(&self, group: &str, node: i32) -> Result<(), Error> {
        self.move_coordinator(Coordinated::Group, group, node)
    }

    /// Cuts a node's connections and gives its partitions to other replicas, where one is running.
    ///
    /// A listening node keeps its port, so that nothing else can take it, and closes each connection at once.
    pub fn stop_node(&self, node: i32) -> Result<(), Error> {
        self.shared.change(|cluster| cluster.stop_node(node))?;
        self.shared.cut_connections(node);
        Ok(())
    }

    /// Starts a stopped node, which leads the partitions that have no leader. Of each producer's last five batches it
    /// remembers only the last. A [deposed](Self::depose_node) node rejoins, and keeps its connections.
    pub fn start_node(&self, node: i32) -> Result<(), Error> {
        Ok(self.shared.change(|cluster| cluster.start_node(node))?)
    }

    /// Stops a node and starts it at once.
    pub fn restart_node(&self, node: i32) -> Result<(), Error> {
        self.stop_node(node)?;
        self.start_node(node)
    }

    fn move_coordinator(&self, kind: Coordinated, key: &str, node: i32) -> Result<(), Error> {
        Ok(self.shared.change(|cluster| cluster.move_leader(kind.topic(), cluster.shard(key), node))?)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.shared.shut_down();
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("bootstrap", &self.bootstrap()).finish_non_exhaustive()
    }
}
