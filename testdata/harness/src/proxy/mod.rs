//! A proxy between a client and real brokers, which does to chosen requests what a bad network would.

mod hold;
mod relay;
mod rule;
mod upstream;

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use fencepost_protocol::Request;

pub use hold::{HeldReply, HeldRequest, Holding};
use relay::Relay;
pub use rule::{Rule, RuleBuilder};
use upstream::Route;

use crate::{Cluster, Front};

/// Stands in for every node of a cluster. A client given its [`bootstrap`](Front::bootstrap) learns no other address.
#[derive(Debug)]
pub struct Proxy {
    front: Front,
    relay: Arc<Relay>,
}

impl Proxy {
    /// Starts a proxy with no rules. It follows a node through restarts, but not to another address.
    pub async fn start(cluster: &Cluster) -> Self {
        let brokers: Vec<_> = cluster.node_ids().map(|node| cluster.address(node)).collect();
        let hosts: Vec<_> = brokers.iter().map(SocketAddr::ip).collect();
        let (front, relay) = Front::start(&hosts, |addresses| {
            let routes = brokers.iter().zip(addresses).map(|(&broker, own)| Route { broker, proxy_port: own.port() });
            Relay { routes: routes.collect(), rules: Mutex::default() }
        })
        .await;
        Self { front, relay }
    }

    /// Begins a rule about `R`s. Of the rules that choose a request, the oldest alone acts.
    pub fn on<R: Request>(&self) -> RuleBuilder<'_, R> {
        RuleBuilder::new(&self.relay)
    }
}

impl Deref for Proxy {
    type Target = Front;

    fn deref(&self) -> &Front {
        &self.front
    }
}
