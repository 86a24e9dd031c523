//! Keeps one connection to one address, dialing when it is needed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::time::{Instant, sleep_until};

use super::{Address, Connection, Network, handshake};
use crate::error::{Compose, Error, Result};
use crate::failures::Activity;
use crate::runtime::lock;
use crate::watch;

#[derive(Debug)]
enum Attempt {
    Dialing,
    Connected(Arc<Connection>),
    Failed { error: Error, failures: u32, retry_at: Instant },
}

/// The place for one connection. All who want it at the same time share one attempt.
#[derive(Debug)]
pub struct Link {
    network: Arc<Network>,
    address: Address,
    attempt: Mutex<Option<watch::Receiver<Attempt>>>,
}

impl Link {
    /// The connection, if it is open now.
    pub fn open(&self) -> Option<Arc<Connection>> {
        match &*lock(&self.attempt).as_ref()?.borrow() {
            Attempt::Connected(connection) if connection.is_open() => Some(connection.clone()),
            _ => None,
        }
    }

    /// The connection, after one attempt to make it if need be. Cancelling leaves the attempt running.
    pub async fn connection(&self) -> Result<Arc<Connection>> {
        let mut attempt = self.current_attempt();
        match attempt.wait_for(|state| !matches!(state, Attempt::Dialing)).await.as_deref() {
            Ok(Attempt::Connected(connection)) => Ok(connection.clone()),
            Ok(Attempt::Failed { error, .. }) => Err(error.clone()),
            Ok(Attempt::Dialing) | Err(_) => Err(Error::closed("client")),
        }
    }

    fn current_attempt(&self) -> watch::Receiver<Attempt> {
        let mut slot = lock(&self.attempt);
        let (mut failures, mut not_before) = (0, None);
        if let Some(attempt) = &*slot {
            // Read first: an attempt that is over by then has published its result.
            let running = attempt.has_changed().is_ok();
            match &*attempt.borrow() {
                Attempt::Dialing if running => return attempt.clone(),
                Attempt::Connected(connection) if connection.is_open() => return attempt.clone(),
                Attempt::Failed { failures: count, retry_at, .. } => (failures, not_before) = (*count, Some(*retry_at)),
                Attempt::Dialing | Attempt::Connected(_) => {}
            }
        }
        let (publish, attempt) = watch::channel(Attempt::Dialing);
        let (network, address) = (self.network.clone(), self.address.clone());
        self.network.runtime.spawn(self.network.span(&self.address), async move {
            tokio::select! {
                biased;
                () = publish.closed() => {}
                result = dial(&network, &address, failures, not_before) => drop(publish.send_replace(result)),
            }
        });
        slot.insert(attempt).clone()
    }
}

async fn dial(network: &Arc<Network>, address: &Address, failures: u32, not_before: Option<Instant>) -> Attempt {
    if let Some(instant) = not_before {
        sleep_until(instant).await;
    }
    match handshake::open(network, address).await {
        Ok(connection) => Attempt::Connected(connection),
        Err(error) => {
            let failures = failures.saturating_add(1);
            lock(&network.meters.of(address)).connect_failures += 1;
            match failures {
                1 => network.reporter.report(Activity::Connecting, "no connection", &error),
                _ => tracing::debug!(%error, failures, "still no connection"),
            }
            let pause = network.settings.reconnect_backoff.pause(failures, network.runtime.random());
            Attempt::Failed { error, failures, retry_at: Instant::now() + pause }
        }
    }
}

/// One link to each broker, for one kind of traffic. Dropping it closes them.
#[derive(Debug)]
pub struct Links {
    network: Arc<Network>,
    links: Mutex<BTreeMap<Address, Arc<Link>>>,
}

impl Links {
    /// More links than this are searched for dead ones, which brokers that change address leave behind.
    const TIDY_ABOVE: usize = 256;

    pub(crate) fn new(network: &Arc<Network>) -> Self {
        Self { network: network.clone(), links: Mutex::default() }
    }

    /// The link to `address`.
    pub fn to(&self, address: &Address) -> Arc<Link> {
        let mut links = lock(&self.links);
        if let Some(link) = links.get(address) {
            return link.clone();
        }
        if links.len() > Self::TIDY_ABOVE {
            links.retain(|_, link| Arc::strong_count(link) > 1 || link.open().is_some());
        }
        let link = Link { network: self.network.clone(), address: address.clone(), attempt: Mutex::default() };
        links.entry(address.clone()).or_insert(Arc::new(link)).clone()
    }
}
