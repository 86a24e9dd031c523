//! Loopback ports that stay ours while a node is down.

use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use crate::names::random;

/// Below the ports that the kernel gives to outgoing connections and to listeners on port 0.
const CANDIDATES: Range<u16> = 20_000..32_000;

/// A TCP port, claimed against other test processes by holding the UDP port of the same number.
#[derive(Debug)]
pub(super) struct Port {
    pub(super) number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub(super) fn free() -> Self {
        let candidate = || CANDIDATES.start + (random() % CANDIDATES.len() as u64) as u16;
        let port = (0..1000).find_map(|_| Self::claim(candidate()).ok());
        port.unwrap_or_else(|| panic!("no loopback port in {CANDIDATES:?} is free"))
    }

    pub(super) fn exactly(number: u16) -> Self {
        Self::claim(number).unwrap_or_else(|error| panic!("cannot use port {number}: {error}; choose another"))
    }

    fn claim(number: u16) -> io::Result<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number))?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number))?;
        Ok(Self { number, _claim: claim })
    }
}
