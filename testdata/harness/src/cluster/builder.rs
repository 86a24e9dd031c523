//! Describing a cluster, and bringing it up.

use std::net::Ipv4Addr;
use std::panic::catch_unwind;
use std::sync::{Mutex, OnceLock};

use super::controller_relay::ControllerRelay;
use super::port::Port;
use super::server::Server;
use super::settings::Settings;
use super::zookeeper::ZooKeeper;
use super::{Cluster, Node, new_cluster_id, ready};
use crate::Flavor;
use crate::jvm::{Jvm, Scratch};
use crate::wait::{off_thread, panic_message};

/// Describes a cluster for one test alone. [`Cluster::builder`] makes one.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterBuilder {
    pub(super) flavor: Flavor,
    pub(super) nodes: i32,
    pub(super) controllers: Option<i32>,
    pub(super) settings: Settings,
    /// Items to add to settings that are lists.
    pub(super) appended: Vec<(&'static str, String)>,
    pub(super) transaction_version: Option<i16>,
    pub(super) authorizer: bool,
    pub(super) full_speed: bool,
    pub(super) shared: bool,
    pub(super) port: Option<u16>,
}

impl Cluster {
    /// The single-node cluster that the tests of this process share. The first caller starts it.
    ///
    /// It has [quick timeouts](ClusterBuilder::quick_timeouts), and refuses to be killed, frozen or upgraded.
    pub async fn shared(flavor: Flavor) -> &'static Self {
        static SHARED: [OnceLock<Result<Cluster, String>>; Flavor::ALL.len()] = [const { OnceLock::new() }; _];
        let slot = &SHARED[flavor as usize];
        let cluster = match slot.get() {
            Some(cluster) => cluster,
            None => off_thread(move || slot.get_or_init(|| start_shared(flavor))).await,
        };
        cluster.as_ref().unwrap_or_else(|failure| panic!("the shared {flavor:?} cluster is not available: {failure}"))
    }

    /// Describes a private cluster, of one node unless told otherwise.
    pub fn builder(flavor: Flavor) -> ClusterBuilder {
        ClusterBuilder {
            flavor,
            nodes: 1,
            controllers: None,
            settings: Settings::new(),
            appended: Vec::new(),
            transaction_version: flavor.transaction_version(),
            authorizer: false,
            full_speed: false,
            shared: false,
            port: None,
        }
    }

    /// Describes the smallest KRaft cluster that can lose a node. Node 1 is the controller and a broker, and node 2 a
    /// broker that can be killed or cut off. Both coordinators then go on at node 1.
    pub fn pair(flavor: Flavor) -> ClusterBuilder {
        Self::builder(flavor).nodes(2).controllers(1)
    }
}

/// The failure is kept, so that the remaining tests report it at once.
fn start_shared(flavor: Flavor) -> Result<Cluster, String> {
    catch_unwind(|| {
        let builder = ClusterBuilder { shared: true, ..Cluster::builder(flavor) }.quick_timeouts();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("a runtime can be made").block_on(builder.start())
    })
    .map_err(|panic| panic_message(&*panic))
}

impl ClusterBuilder {
    /// Sets the number of nodes, whose ids count from 1. Topics are replicated to three of them at most.
    pub fn nodes(self, nodes: i32) -> Self {
        assert!(nodes > 0, "a cluster needs a node");
        Self { nodes, ..self }
    }

    /// Makes only the first nodes KRaft controllers. Otherwise every node is one.
    pub fn controllers(self, controllers: i32) -> Self {
        assert!(controllers > 0 && self.flavor != Flavor::Kafka28, "that takes KRaft, and at least one controller");
        Self { controllers: Some(controllers), ..self }
    }

    /// Sets a broker property on every node, over the harness's own choice.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    /// Starts at this level of `transaction.version`, in place of the flavor's.
    pub fn transaction_version(self, level: i16) -> Self {
        assert!(self.transaction_version.is_some(), "{:?} has no transaction.version", self.flavor);
        Self { transaction_version: Some(level), ..self }
    }

    /// Looks for timed-out transactions every 200 ms. A broker that is also restarted may then lose markers.
    pub fn quick_timeouts(self) -> Self {
        self.set("transaction.abort.timed.out.transaction.cleanup.interval.ms", 200)
    }

    /// Enforces ACLs. Clients may do everything until [`Cluster::deny`] says otherwise.
    pub fn authorizer(self) -> Self {
        Self { authorizer: true, ..self }
    }

    /// Gives the brokers the full JIT compiler, a 2 GB heap and their usual threads, for benchmarks.
    pub fn full_speed(self) -> Self {
        Self { full_speed: true, ..self }
    }

    /// Serves clients of the first node on this port, and of each further node on the next.
    pub fn port(self, port: u16) -> Self {
        Self { port: Some(port), ..self }
    }

    /// Starts the cluster, and waits until its transaction and group coordinators answer.
    pub async fn start(self) -> Cluster {
        let mut attempts_left = 3;
        loop {
            let cluster = self.lay_out().await;
            let Err(failure) = cluster.boot().await else {
                ready::coordinators(&cluster).await;
                return cluster;
            };
            attempts_left -= 1;
            let zookeeper = cluster.zookeeper.iter().map(|zookeeper| &zookeeper.server);
            let lost_a_port = cluster.nodes.iter().map(|node| &node.server).chain(zookeeper).any(Server::lost_its_port);
            assert!(lost_a_port && attempts_left > 0, "cannot start Kafka {}: {failure}", self.flavor.version());
        }
    }

    pub(super) fn controller_count(&self) -> i32 {
        self.controllers.unwrap_or(self.nodes)
    }

    async fn lay_out(&self) -> Cluster {
        let jvm = Jvm::new(self.flavor, self.full_speed).await;
        let scratch = Scratch::new();
        let node = |id: i32| Node {
            id,
            server: Server::new(format!("node-{id}"), &scratch),
            client_host: Mutex::new(Ipv4Addr::LOCALHOST),
            client_port: self.port.map_or_else(Port::free, |first| Port::exactly(first.saturating_add(id as u16 - 1))),
            internal_port: Port::free(),
            controller_port: Port::free(),
        };
        let nodes: Vec<_> = (1..=self.nodes).map(node).collect();
        let controllers = nodes.iter().filter(|node| node.id <= self.controller_count());
        let controllers = controllers.map(|node| (node.id, node.controller_address())).collect();
        let is_relayed = self.nodes > 1 && self.flavor != Flavor::Kafka28 && !self.full_speed;
        Cluster {
            plan: self.clone(),
            id: Mutex::new(new_cluster_id()),
            nodes,
            controller_relay: is_relayed.then(|| ControllerRelay::start(&controllers)),
            zookeeper: (self.flavor == Flavor::Kafka28).then(|| ZooKeeper::new(&scratch)),
            jvm,
            scratch,
        }
    }
}
