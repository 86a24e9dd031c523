//! Carries the connections to KRaft controllers, so that one node's can be cut while it goes on serving clients.
//!
//! Plain threads do the work, since a test may block its runtime for longer than a broker's session lasts.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::wait::lock;

/// One listener in front of each controller.
#[derive(Debug)]
pub(super) struct ControllerRelay {
    addresses: BTreeMap<i32, SocketAddr>,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    has_one_controller: bool,
    cut_off: BTreeSet<i32>,
    /// By the address of the connecting end.
    connections: BTreeMap<SocketAddr, Connection>,
    stopped: bool,
}

#[derive(Debug)]
struct Connection {
    from_node: i32,
    to_controller: i32,
    stream: TcpStream,
}

impl ControllerRelay {
    /// Takes each controller's node id and real address.
    pub(super) fn start(controllers: &BTreeMap<i32, SocketAddr>) -> Self {
        let state = Arc::new(Mutex::new(State { has_one_controller: controllers.len() == 1, ..State::default() }));
        let mut addresses = BTreeMap::new();
        for (&controller, &upstream) in controllers {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port is free");
            addresses.insert(controller, listener.local_addr().expect("a listener has an address"));
            let state = Arc::clone(&state);
            thread::spawn(move || accept(&listener, controller, upstream, &state));
        }
        Self { addresses, state }
    }

    /// Where the nodes are told to reach a controller.
    pub(super) fn address(&self, controller: i32) -> SocketAddr {
        self.addresses[&controller]
    }

    /// Closes a node's connections, and every new one until it is healed.
    pub(super) fn cut_off(&self, node: i32) {
        let mut state = lock(&self.state);
        state.cut_off.insert(node);
        for connection in state.connections.values().filter(|connection| state.forbids(connection)) {
            connection.stream.shutdown(Shutdown::Both).ok();
        }
    }

    pub(super) fn heal(&self, node: i32) {
        lock(&self.state).cut_off.remove(&node);
    }

    pub(super) fn is_cut_off(&self, node: i32) -> bool {
        lock(&self.state).cut_off.contains(&node)
    }
}

impl Drop for ControllerRelay {
    fn drop(&mut self) {
        lock(&self.state).stopped = true;
        // Only a connection wakes a thread that waits for one.
        for address in self.addresses.values() {
            TcpStream::connect(address).ok();
        }
    }
}

impl State {
    /// A member of a quorum is cut off in both directions. The only controller has to stay within the others' reach.
    fn forbids(&self, connection: &Connection) -> bool {
        self.cut_off.contains(&connection.from_node)
            || (!self.has_one_controller && self.cut_off.contains(&connection.to_controller))
    }
}

fn accept(listener: &TcpListener, controller: i32, upstream: SocketAddr, state: &Arc<Mutex<State>>) {
    while let Ok((stream, peer)) = listener.accept() {
        if lock(state).stopped {
            return;
        }
        let state = Arc::clone(state);
        thread::spawn(move || {
            carry(stream, controller, upstream, &state).ok();
            lock(&state).connections.remove(&peer);
        });
    }
}

fn carry(mut node: TcpStream, to_controller: i32, upstream: SocketAddr, state: &Mutex<State>) -> io::Result<()> {
    let (header, from_node) = read_first_header(&mut node)?;
    let connection = Connection { from_node, to_controller, stream: node.try_clone()? };
    {
        let mut state = lock(state);
        if state.forbids(&connection) {
            return Ok(());
        }
        state.connections.insert(node.peer_addr()?, connection);
    }
    let mut controller = TcpStream::connect(upstream)?;
    node.set_nodelay(true)?;
    controller.set_nodelay(true)?;
    controller.write_all(&header)?;
    thread::scope(|scope| {
        scope.spawn(|| copy_then_close(&controller, &node));
        copy_then_close(&node, &controller);
    });
    Ok(())
}

/// Reads a request up to the end of its client id, which names the node that sent it: `2`, or `raft-client-2`.
fn read_first_header(stream: &mut TcpStream) -> io::Result<(Vec<u8>, i32)> {
    // The frame's length, the API key and version, the correlation id, and the length of the client id.
    let mut fixed = [0; 14];
    stream.read_exact(&mut fixed)?;
    let mut client_id = vec![0; u16::from_be_bytes([fixed[12], fixed[13]]).into()];
    stream.read_exact(&mut client_id)?;
    let node = String::from_utf8_lossy(&client_id).trim_start_matches("raft-client-").parse();
    Ok(([&fixed[..], &client_id].concat(), node.map_err(io::Error::other)?))
}

fn copy_then_close(mut from: &TcpStream, mut to: &TcpStream) {
    io::copy(&mut from, &mut to).ok();
    from.shutdown(Shutdown::Both).ok();
    to.shutdown(Shutdown::Both).ok();
}
