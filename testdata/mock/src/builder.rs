//! Choosing what kind of cluster to start.

use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, SystemTime};

use tokio::runtime::Handle;

use crate::cluster::{Cluster, Settings};
use crate::error::{Cause, within};
use crate::net::{Shared, millis};
use crate::{Broker, Error};

/// The host of nodes that have no socket. No resolver knows it, so a client without the dialer reaches nothing.
const MEMORY_HOST: &str = "fencepost-mock.invalid";
const MEMORY_PORT: u16 = 9092;

/// The settings of a [`Broker`]. Finish with [`listen`](Self::listen) or [`in_memory`](Self::in_memory).
#[derive(Clone, Debug)]
#[must_use]
pub struct BrokerBuilder {
    nodes: i32,
    port: u16,
    origin: Option<SystemTime>,
    topics: Vec<(String, i32)>,
    settings: Settings,
}

impl BrokerBuilder {
    pub(crate) fn new() -> Self {
        Self { nodes: 1, port: 0, origin: None, topics: Vec::new(), settings: Settings::default() }
    }

    /// The number of nodes, up to 100. Their ids count from 1. Default: 1.
    pub fn nodes(mut self, nodes: i32) -> Self {
        self.nodes = nodes;
        self
    }

    /// The port of node 1; the others take the ports after it. Default: 0, which gives each node a free one.
    pub fn port(mut self, port: u16) -> Self {
        self.port = port;
        self
    }

    /// A topic to start with, on up to three replicas.
    pub fn topic(mut self, name: impl Into<String>, partitions: i32) -> Self {
        self.topics.push((name.into(), partitions));
        self
    }

    /// Whether a client that asks for it may create a topic of one partition by naming it. Default: false.
    pub fn auto_create_topics(mut self, create: bool) -> Self {
        self.settings.auto_create_topics = create;
        self
    }

    /// The finalized `transaction.version`: 0, 1 or 2. Default: 2.
    pub fn transaction_version(mut self, level: i16) -> Self {
        self.settings.transaction_version = level;
        self
    }

    /// Whether a write under the older transaction protocol is refused unless its partition was added to the
    /// transaction. Without the check such a write hangs. Default: true.
    pub fn verify_partitions(mut self, verify: bool) -> Self {
        self.settings.verify_partitions = verify;
        self
    }

    /// How long a decided transaction stays in its Prepare state before its markers are written. Default: no time, so
    /// that a commit is visible once it is answered. Kafka makes no such promise.
    pub fn marker_delay(mut self, delay: Duration) -> Self {
        self.settings.marker_delay = millis(delay);
        self
    }

    /// Whether a transaction completes without the marker of a partition that has no leader, as in Kafka 4.4.0. Its
    /// records there stay open until the producer's next marker decides them. Otherwise the transaction stays in its
    /// Prepare state until there is a leader, as in Kafka 3.9.2. Default: true.
    pub fn skip_leaderless_markers(mut self, skip: bool) -> Self {
        self.settings.skip_leaderless_markers = skip;
        self
    }

    /// How long an idle transactional id is remembered. Default: 7 days.
    pub fn transactional_id_expiry(mut self, expiry: Duration) -> Self {
        self.settings.id_expiry = millis(expiry);
        self
    }

    /// How long a partition remembers a producer that has no transaction open there. As in Kafka, it counts from the
    /// timestamp of the producer's last batch, and not from when that was written. Default: 1 day.
    pub fn producer_expiry(mut self, expiry: Duration) -> Self {
        self.settings.producer_expiry = millis(expiry);
        self
    }

    /// How long a group without members keeps an offset that has no retention of its own. Default: 7 days.
    pub fn offsets_retention(mut self, retention: Duration) -> Self {
        self.settings.offsets_retention = millis(retention);
        self
    }

    /// How often the broker looks for producers, offsets and records (by a topic's `retention.ms`) that are too old.
    /// Default: 10 minutes.
    pub fn expiry_check_interval(mut self, interval: Duration) -> Self {
        self.settings.expiry_check_interval = millis(interval);
        self
    }

    /// A quota measures a client's rate over eleven windows of this length. Default: 1 s.
    pub fn quota_window(mut self, window: Duration) -> Self {
        self.settings.quota_window = millis(window);
        self
    }

    /// The epoch that a new transactional id starts at. Epochs run out at 32,766, so a value just below it tests the
    /// change to a new producer id. Default: 0.
    pub fn first_epoch(mut self, epoch: i16) -> Self {
        self.settings.first_epoch = epoch;
        self
    }

    /// How often a member under the consumer group protocol is told to send a heartbeat, and so how soon it hears of a
    /// rebalance. Default: 5 s.
    pub fn group_heartbeat_interval(mut self, interval: Duration) -> Self {
        self.settings.group_heartbeat_interval = millis(interval);
        self
    }

    /// How long a member under the consumer group protocol may be silent. A classic member chooses its own. Default: 45 s.
    pub fn group_session_timeout(mut self, timeout: Duration) -> Self {
        self.settings.group_session_timeout = millis(timeout);
        self
    }

    /// The wall time at the start, from which tokio's clock counts on. The cluster id and topic ids follow from it, so
    /// set it for a run that must repeat exactly. Default: the system's time.
    pub fn clock_origin(mut self, origin: SystemTime) -> Self {
        self.origin = Some(origin);
        self
    }

    /// The most that the broker stores, in batches, partitions, transactional ids, members and offsets. Default: 1 GiB.
    ///
    /// A request that would store more gets `POLICY_VIOLATION`, with a message that names this limit where the
    /// response has room for one. An open transaction can always be ended. Deleting records or topics makes room.
    /// `__transaction_state` does not count: each of its partitions keeps its latest 1,000 records.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.settings.memory_limit = bytes;
        self
    }

    /// Starts the nodes on ports of 127.0.0.1. The present tokio runtime must have I/O and time enabled.
    ///
    /// It fails outside a runtime, if a port is taken, or if a setting or a topic is not valid.
    pub fn listen(self) -> Result<Broker, Error> {
        let runtime = self.check()?;
        let mut listeners = Vec::new();
        let mut ports = Vec::new();
        for index in 0..self.nodes as u16 {
            let port = if self.port == 0 { 0 } else { self.port + index };
            let bind = || {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
                listener.set_nonblocking(true)?;
                Ok((listener.local_addr()?.port(), tokio::net::TcpListener::from_std(listener)?))
            };
            let (port, listener) = bind().map_err(|error| Cause::Listen { port, error })?;
            ports.push(port);
            listeners.push(listener);
        }
        self.start(runtime, "127.0.0.1", &ports, listeners)
    }

    /// Starts the nodes with no socket, to be reached by [`Broker::dialer`] or [`Broker::connect`]. The present tokio
    /// runtime must have time enabled.
    ///
    /// It fails outside a runtime, or if a setting or a topic is not valid.
    pub fn in_memory(self) -> Result<Broker, Error> {
        let runtime = self.check()?;
        let first = if self.port == 0 { MEMORY_PORT } else { self.port };
        let ports: Vec<_> = (0..self.nodes as u16).map(|index| first + index).collect();
        self.start(runtime, MEMORY_HOST, &ports, Vec::new())
    }

    fn check(&self) -> Result<Handle, Cause> {
        within("the number of nodes", self.nodes, 1, 100)?;
        within("the first port", self.port, 0, 65_536 - i64::from(self.nodes))?;
        within("transaction.version", self.settings.transaction_version, 0, 2)?;
        within("the first epoch", self.settings.first_epoch, 0, 32_766)?;
        let (interval, session) = (self.settings.group_heartbeat_interval, self.settings.group_session_timeout);
        within("the group session timeout in ms", session, 2, i32::MAX.into())?;
        within("the group heartbeat interval in ms", interval, 1, session - 1)?;
        within("the expiry check interval in ms", self.settings.expiry_check_interval, 1, i64::MAX)?;
        within("the quota window in ms", self.settings.quota_window, 1, i32::MAX.into())?;
        Handle::try_current().map_err(|_| Cause::NoRuntime)
    }

    fn start(
        self,
        runtime: Handle,
        host: &'static str,
        ports: &[u16],
        listeners: Vec<tokio::net::TcpListener>,
    ) -> Result<Broker, Error> {
        let origin = self.origin.unwrap_or_else(SystemTime::now);
        let origin = origin.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let cluster = Cluster::new(self.settings, origin, host, ports);
        let broker = Broker { shared: Shared::start(runtime, cluster, listeners) };
        for (name, partitions) in &self.topics {
            broker.create_topic(name, *partitions)?;
        }
        Ok(broker)
    }
}
