//! What can go wrong between us and one broker.

use std::io;
use std::time::Duration;

use fencepost_protocol::{ApiKey, DecodeError, EncodeError};
use snafu::Snafu;

use super::Address;
use crate::error::{Compose, Error, ErrorKind};

#[derive(Debug, Snafu)]
pub(super) enum Fault {
    #[snafu(display("cannot resolve {address}: {source}"))]
    Resolve { address: Address, source: io::Error },
    #[snafu(display("cannot connect to {address}: {source}"))]
    Connect { address: Address, source: io::Error },
    #[snafu(display("{source}; the broker advertised this address, so check its advertised.listeners"))]
    Advertised { source: Box<Fault> },
    #[snafu(display("lost the connection to {address}: {source}"))]
    Lost { address: Address, source: io::Error },
    #[snafu(display("{source}; it never answered, so if it wants TLS, set security.protocol to SSL or SASL_SSL"))]
    HungUp { source: Box<Fault> },
    #[snafu(display("{address} did not answer {api} within {after:.1?}"))]
    Silent { address: Address, api: ApiKey, after: Duration },
    #[snafu(display("no connection to {address} was made"))]
    Connecting { address: Address },
    #[snafu(display("{address} has not answered"))]
    Waiting { address: Address },
    #[snafu(display("{address} is throttling this client, which is over a quota"))]
    Throttled { address: Address },
    #[snafu(display("the connection to {address} was closed"))]
    Retired { address: Address },
    #[snafu(display("closed the connection to {address}, which is no longer among the cluster's live brokers"))]
    Dropped { address: Address },
    #[snafu(display("{address} is not a Kafka listener: it answered in {protocol}"))]
    Foreign { address: Address, protocol: &'static str },
    #[snafu(display(
        "{address} is not a plaintext listener: it answered in TLS; set security.protocol to SSL or SASL_SSL"
    ))]
    Encrypted { address: Address },
    #[snafu(display(
        "{address} announced a reply of {length} bytes, over the limit of {limit} (receive.message.max.bytes); is it \
         a Kafka broker?"
    ))]
    Oversized { address: Address, length: u32, limit: usize },
    #[snafu(display("{address} sent a reply that no request asked for; is it a Kafka broker?"))]
    Unasked { address: Address },
    #[snafu(display("{address} sent a malformed reply: {source}"))]
    Decode { address: Address, source: DecodeError },
    #[snafu(display("{source}"))]
    Encode { source: EncodeError },
    #[snafu(display(
        "{address} supports no version of {api} that this call can use; {}",
        if *api == ApiKey::METADATA { "is it a controller's port, and not a broker's?" } else { "the broker is too old for it" }
    ))]
    Version { address: Address, api: ApiKey },
}

/// The cause of a timeout that came in the middle of an attempt to connect.
pub(crate) fn still_connecting(address: Address) -> Error {
    Fault::Connecting { address }.into()
}

#[doc(hidden)]
impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Error::new(fault.kind(), fault)
    }
}

impl Fault {
    fn kind(&self) -> ErrorKind {
        match self {
            Fault::Advertised { source } | Fault::HungUp { source } => source.kind(),
            Fault::Encrypted { .. } => ErrorKind::Tls,
            Fault::Resolve { .. } => ErrorKind::Resolve,
            Fault::Connect { .. } | Fault::Connecting { .. } => ErrorKind::Connect,
            Fault::Lost { .. } | Fault::Retired { .. } | Fault::Dropped { .. } => ErrorKind::Disconnected,
            Fault::Silent { .. } | Fault::Waiting { .. } | Fault::Throttled { .. } => ErrorKind::Timeout,
            Fault::Oversized { .. } => ErrorKind::TooLarge,
            Fault::Foreign { .. } | Fault::Unasked { .. } | Fault::Decode { .. } => ErrorKind::Malformed,
            Fault::Encode { .. } => ErrorKind::InvalidInput,
            Fault::Version { .. } => ErrorKind::Unsupported,
        }
    }
}
