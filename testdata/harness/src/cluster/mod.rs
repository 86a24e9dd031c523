//! Apache Kafka on loopback.

mod admin;
mod builder;
mod controller_relay;
mod failures;
mod lifecycle;
mod placement;
mod port;
mod ready;
mod replicas;
mod secured;
mod server;
mod settings;
mod topics;
mod zookeeper;

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Mutex;

pub use admin::{Operation, Resource};
pub use builder::ClusterBuilder;
use controller_relay::ControllerRelay;
use port::Port;
pub use secured::SecuredCluster;
use server::Server;
pub use topics::TopicBuilder;
use zookeeper::ZooKeeper;

use crate::Flavor;
use crate::jvm::{self, Jvm, Scratch};
use crate::names::random;

/// Running Kafka brokers. Dropping the cluster kills them and removes their data.
///
/// Each node has one listener for clients and another for the brokers and for the methods here, so what a test does
/// to its client (an ACL, a new address) does not hinder its checks.
#[derive(Debug)]
pub struct Cluster {
    plan: ClusterBuilder,
    id: Mutex<String>,
    nodes: Vec<Node>,
    controller_relay: Option<ControllerRelay>,
    zookeeper: Option<ZooKeeper>,
    jvm: Jvm,
    scratch: Scratch,
}

impl Cluster {
    /// The Kafka release and the transaction protocol that the cluster was started with.
    pub fn flavor(&self) -> Flavor {
        self.plan.flavor
    }

    /// The cluster id of a KRaft cluster. [`replace`](Self::replace) changes it.
    pub fn id(&self) -> String {
        assert!(self.zookeeper.is_none(), "a cluster on ZooKeeper chooses its own id");
        self.id.lock().unwrap().clone()
    }

    /// The value for `bootstrap.servers`: every node's address, with commas between.
    pub fn bootstrap(&self) -> String {
        join(self.nodes.iter().map(Node::client_address))
    }

    /// The ids of the nodes.
    pub fn node_ids(&self) -> RangeInclusive<i32> {
        1..=self.plan.nodes
    }

    /// Where a node serves clients.
    pub fn address(&self, node: i32) -> SocketAddr {
        self.node(node).client_address()
    }

    /// The process id of a node's JVM, unless the node is killed.
    pub fn pid(&self, node: i32) -> Option<u32> {
        self.node(node).server.pid()
    }

    /// What a node has logged since it last started.
    pub fn log(&self, node: i32) -> String {
        jvm::read_log(&self.node(node).server.log())
    }

    fn node(&self, id: i32) -> &Node {
        let node = self.nodes.iter().find(|node| node.id == id);
        node.unwrap_or_else(|| panic!("there is no node {id}; the ids are {:?}", self.node_ids()))
    }

    /// The nodes that are not killed, frozen or cut off.
    fn serving(&self) -> Vec<&Node> {
        let serving: Vec<_> = self.nodes.iter().filter(|node| self.is_serving(node)).collect();
        assert!(!serving.is_empty(), "every node of the cluster is killed, frozen or cut off");
        serving
    }

    fn is_serving(&self, node: &Node) -> bool {
        node.server.is_serving() && !self.controller_relay.as_ref().is_some_and(|relay| relay.is_cut_off(node.id))
    }

    /// Where the nodes reach a controller.
    fn advertised_controller_address(&self, node: &Node) -> SocketAddr {
        self.controller_relay.as_ref().map_or(node.controller_address(), |relay| relay.address(node.id))
    }

    fn internal_bootstrap(&self) -> String {
        join(self.serving().into_iter().map(Node::internal_address))
    }

    fn assert_private(&self) {
        assert!(!self.plan.shared, "other tests use the shared cluster; start a private one with `Cluster::builder`");
    }
}

#[derive(Debug)]
struct Node {
    id: i32,
    server: Server,
    client_host: Mutex<Ipv4Addr>,
    client_port: Port,
    internal_port: Port,
    controller_port: Port,
}

impl Node {
    fn client_address(&self) -> SocketAddr {
        (*self.client_host.lock().unwrap(), self.client_port.number).into()
    }

    fn internal_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.internal_port.number).into()
    }

    fn controller_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.controller_port.number).into()
    }

    fn move_to(&self, host: Ipv4Addr) {
        assert!(host.is_loopback(), "{host} is not a loopback address");
        *self.client_host.lock().unwrap() = host;
    }
}

/// Sixteen bytes in base64, as Kafka wants.
fn new_cluster_id() -> String {
    format!("fence{:016x}A", random())
}

/// Lists addresses as `bootstrap.servers` wants them.
pub(crate) fn join(addresses: impl Iterator<Item = SocketAddr>) -> String {
    addresses.map(|address| address.to_string()).collect::<Vec<_>>().join(",")
}
