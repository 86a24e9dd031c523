//! Connections to brokers.
//!
//! A [`Link`] is one place for a connection to one address, and dials again when that is lost. A [`Connection`] is
//! the handle of a task that owns the socket. A broker serves one request at a time on each connection, so each kind of
//! traffic has its own set of [`Links`].

mod address;
mod connection;
mod dial;
mod driver;
mod fault;
mod handshake;
mod identity;
mod line;
mod link;
mod meter;
mod reader;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::Instant;
use tracing::Span;

pub use address::Address;
pub use connection::{Connection, Pending};
pub(crate) use dial::{Dialer, Stream};
pub(crate) use driver::Ticket;
pub(crate) use fault::still_connecting;
pub(crate) use identity::WrongCluster;
pub(crate) use line::Line;
pub use link::{Link, Links};
pub use reader::read_frames;

use self::identity::ClusterId;
use self::meter::Meters;
use crate::failures::Reporter;
use crate::runtime::{Runtime, lock};
use crate::security::Security;
use crate::settings::Settings;

/// No quota asks for a longer pause; a reply that does would silence a broker for days.
const LONGEST_THROTTLE: Duration = Duration::from_secs(300);

/// What all connections of one client share.
#[derive(Debug)]
pub(crate) struct Network {
    pub(crate) settings: Settings,
    pub(crate) runtime: Runtime,
    pub(crate) security: Security,
    pub(crate) meters: Meters,
    pub(crate) reporter: Reporter,
    pub(crate) cluster_id: ClusterId,
    dialer: Dialer,
    connected: AtomicBool,
    connections: Mutex<Vec<Weak<Connection>>>,
    /// Until when each broker has asked us not to send.
    throttles: Mutex<BTreeMap<Address, Instant>>,
}

impl Network {
    pub(crate) fn new(settings: Settings, security: Security, runtime: Runtime, dialer: Dialer) -> Arc<Self> {
        Arc::new(Self {
            settings,
            runtime,
            security,
            meters: Meters::default(),
            reporter: Reporter::new(),
            cluster_id: ClusterId::default(),
            dialer,
            connected: AtomicBool::new(false),
            connections: Mutex::default(),
            throttles: Mutex::default(),
        })
    }

    /// Whether any connection has got through TLS and the login, which shows that the settings can work.
    pub(crate) fn has_connected(&self) -> bool {
        self.connected.load(Ordering::Relaxed)
    }

    /// Fails the requests that wait at a broker that has left the cluster, so that they are routed again.
    pub(crate) fn close_connections_to(&self, address: &Address) {
        let connections: Vec<_> = lock(&self.connections).iter().filter_map(Weak::upgrade).collect();
        for connection in connections.iter().filter(|connection| connection.address() == address) {
            connection.close_as_dropped();
        }
    }

    fn register(&self, connection: &Arc<Connection>) {
        let mut connections = lock(&self.connections);
        connections.retain(|known| known.strong_count() > 0);
        connections.push(Arc::downgrade(connection));
    }

    /// The span of the tasks that make and serve a connection.
    fn span(&self, address: &Address) -> Span {
        tracing::info_span!(parent: None, "connection", client = self.settings.client_id, broker = %address)
    }

    fn throttle(&self, address: &Address, pause: Duration) {
        tracing::debug!(?pause, "throttled");
        let (now, pause) = (Instant::now(), pause.min(LONGEST_THROTTLE));
        lock(&self.meters.of(address)).throttled += pause;
        let mut throttles = lock(&self.throttles);
        throttles.retain(|_, until| *until > now);
        let until = throttles.entry(address.clone()).or_insert(now);
        *until = (*until).max(now + pause);
    }

    /// The end of the broker's throttle, if that is still ahead.
    fn throttled_until(&self, address: &Address) -> Option<Instant> {
        lock(&self.throttles).get(address).copied().filter(|until| *until > Instant::now())
    }
}
