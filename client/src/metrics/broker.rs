//! What is counted for each broker.

use std::time::Duration;

use super::Latency;

/// A client's traffic with one address, over all its connections.
///
/// The requests that open a connection and log in are not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerMetrics {
    /// `HOST:PORT`, as configured or advertised.
    pub address: String,
    /// The id of the live broker that advertises this address, if one does.
    pub broker_id: Option<i32>,
    /// Connections that are open now.
    pub connections: u64,
    /// Connections made.
    pub connects: u64,
    /// Attempts to connect that failed, in the name lookup, TCP, TLS or the login.
    pub connect_failures: u64,
    /// Connections that ended other than by the client's choice, timeouts included.
    pub disconnects: u64,
    /// Connections given up because a request got no reply within the request timeout.
    pub timeouts: u64,
    /// Requests sent.
    pub requests: u64,
    /// Requests that wait for their reply now.
    pub in_flight: u64,
    /// The bytes of the requests, before TLS.
    pub bytes_sent: u64,
    /// The bytes of the replies, after TLS.
    pub bytes_received: u64,
    /// The pauses that the broker has asked for because of a quota, added up.
    pub throttled: Duration,
    /// From sending a request to its reply. Those that the broker holds on purpose, polls and joins, are left out.
    pub request_latency: Latency,
}
