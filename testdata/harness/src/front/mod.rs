//! The side of a proxy or a stub that faces clients.

mod connection;
mod incoming;
mod shared;

use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use fencepost_protocol::{ApiKey, Request};
use tokio::net::TcpSocket;
use tokio::sync::oneshot;

pub(crate) use connection::Link;
pub use incoming::Incoming;
use shared::Shared;

use crate::cluster::join;
use crate::wait::patiently;

/// Whatever answers the requests of a connection.
pub(crate) trait Service: Send + Sync + 'static {
    fn serve(self: Arc<Self>, link: Link) -> Pin<Box<dyn Future<Output = ()> + Send>>;
}

/// The listeners, the record of requests and the network faults that a [`Proxy`](crate::Proxy) and a
/// [`Stub`](crate::Stub) have in common. Both dereference to it.
///
/// It runs on a thread of its own, so it answers while a test waits for a child process, and adds no task to the
/// test's runtime. If a closure that it runs panics, the test fails when this is dropped.
#[derive(Debug)]
pub struct Front {
    addresses: Vec<SocketAddr>,
    shared: Arc<Shared>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Front {
    /// Listens for one node on each host, and serves with what `service` makes of the addresses.
    pub(crate) async fn start<S: Service>(
        hosts: &[IpAddr],
        service: impl FnOnce(&[SocketAddr]) -> S,
    ) -> (Self, Arc<S>) {
        let listen = |&host: &IpAddr| {
            let socket = TcpSocket::new_v4()?;
            // Left to itself, the kernel would take megabytes that nobody has read.
            socket.set_recv_buffer_size(256 << 10)?;
            socket.bind((host, 0).into())?;
            let address = socket.local_addr()?;
            Ok((address, socket.listen(1024)?.into_std()?))
        };
        let listeners: std::io::Result<(Vec<_>, Vec<_>)> = hosts.iter().map(listen).collect();
        let (addresses, listeners) = listeners.unwrap_or_else(|error| panic!("cannot listen on loopback: {error}"));
        let service = Arc::new(service(&addresses));

        let shared = Arc::new(Shared::new());
        let (stop, stopped) = oneshot::channel();
        let (its_shared, its_service) = (Arc::clone(&shared), Arc::clone(&service));
        let thread = thread::spawn(move || its_shared.run(listeners, its_service, stopped));
        (Self { addresses, shared, thread: Some((stop, thread)) }, service)
    }

    /// The value for `bootstrap.servers`: the address of every node, with commas between.
    pub fn bootstrap(&self) -> String {
        join(self.addresses.iter().copied())
    }

    /// The address of one node. Ids count from 1.
    pub fn address(&self, node: i32) -> SocketAddr {
        let found = (1..).zip(&self.addresses).find(|&(id, _)| id == node);
        *found.unwrap_or_else(|| panic!("there is no node {node}; the ids are 1..={}", self.addresses.len())).1
    }

    /// The `R`s read so far with their versions, in order of arrival and before any rule changed them.
    pub fn seen<R: Request>(&self) -> Vec<(i16, R)> {
        let requests = self.requests().into_iter().filter(|request| request.header.api_key == R::KEY);
        requests.map(|request| (request.header.version, request.decode())).collect()
    }

    /// Waits until at least `count` `R`s have been read, and returns what [`seen`](Self::seen) does.
    pub async fn wait_for<R: Request>(&self, count: usize) -> Vec<(i16, R)> {
        let enough = |state: &shared::State| {
            state.journal.iter().filter(|request| request.header.api_key == R::KEY).count() >= count
        };
        patiently(format!("{count} of {}", R::NAME), self.shared.when(enough)).await;
        self.seen()
    }

    /// The API of each request read so far, in order of arrival.
    pub fn seen_keys(&self) -> Vec<ApiKey> {
        self.requests().iter().map(|request| request.header.api_key).collect()
    }

    /// Every request read so far, with its node, connection and time.
    pub fn requests(&self) -> Vec<Incoming> {
        self.shared.read(|state| state.journal.clone())
    }

    /// Empties the record of requests.
    pub fn forget_seen(&self) {
        self.shared.update(|state| state.journal.clear());
    }

    /// How many connections have been made, refused ones included.
    pub fn connections(&self) -> usize {
        self.shared.read(|state| state.connections)
    }

    /// How many connections are open. One that is stalled or was just closed may still be counted.
    pub fn open_connections(&self) -> usize {
        self.shared.read(|state| state.open)
    }

    /// Closes every open connection. Requests that were already read are still served, to nobody.
    pub fn cut_connections(&self) {
        self.shared.update(|state| state.switches.clear());
    }

    /// Makes every open connection discard what it is sent and say nothing more, not even FIN. New ones work.
    pub fn blackhole_connections(&self) {
        self.shared.read(|state| state.switches.iter().for_each(|switch| switch.send_replace(())));
    }

    /// Closes each new connection at once, until [`accept_connections`](Self::accept_connections).
    pub fn refuse_connections(&self) {
        self.shared.update(|state| state.refusing = true);
    }

    /// Serves new connections again.
    pub fn accept_connections(&self) {
        self.shared.update(|state| state.refusing = false);
    }

    /// Reads no more than this many bytes of any frame: a handshake passes, and a large request stalls its connection.
    pub fn stall_after(&self, bytes: usize) {
        self.shared.read_limit.send_replace(bytes);
    }

    /// Reads nothing more.
    pub fn stop_reading(&self) {
        self.stall_after(0);
    }

    /// Waits until a connection has bytes that are being left unread.
    pub async fn stalled(&self) {
        patiently("a connection to stall", self.shared.when(|state| !state.stalled.is_empty())).await;
    }

    /// Reads on, from where each connection stalled.
    pub fn read_normally(&self) {
        self.stall_after(usize::MAX);
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            thread.join().ok();
        }
        if let Some(failure) = self.shared.read(|state| state.failure.clone())
            && !thread::panicking()
        {
            panic!("a proxy or stub failed: {failure}");
        }
    }
}
