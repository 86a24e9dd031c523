//! From a fresh socket to a connection that knows the broker's versions.

use std::sync::Arc;
use std::time::Duration;

use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::{ApiKey, ErrorCode};

use super::{Address, Connection, Network};
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};

/// Later versions name the cluster and node that the client expects, which a first contact cannot know.
const FIRST_VERSION: i16 = 4;

pub(super) async fn open(network: &Arc<Network>, address: &Address) -> Result<Arc<Connection>> {
    let stream = network.dialer.dial(address, network.settings.connect_timeout).await?;
    let connection = Connection::over(stream, network, address);
    negotiate(&connection).await.map_err(|error| match error.kind() {
        // Whatever became of the handshake, the caller's own request has not been sent.
        ErrorKind::Disconnected | ErrorKind::Timeout => error.classed(ErrorClass::Retriable),
        _ => error.classed(ErrorClass::Fatal),
    })?;
    tracing::debug!(broker = %address, "connected");
    Ok(connection)
}

async fn negotiate(connection: &Arc<Connection>) -> Result<()> {
    let request = Connection::api_versions_request();
    let mut version = FIRST_VERSION;
    loop {
        let response = connection.send(&request, version, Duration::ZERO).await?;
        if response.error.is_ok() {
            let ranges =
                response.api_keys.iter().map(|api| (ApiKey::new(api.api_key), api.min_version..=api.max_version));
            connection.versions.get_or_init(|| ranges.collect());
            return Ok(());
        }
        let theirs = response.api_keys.iter().find(|api| api.api_key == ApiKey::API_VERSIONS.code());
        let highest = theirs.map_or(0, |api| api.max_version.max(0));
        if response.error != ErrorCode::UNSUPPORTED_VERSION || highest >= version {
            return Err(
                Error::refused(response.error).during(format!("agree on versions with {}", connection.address()))
            );
        }
        version = highest;
    }
}

impl Connection {
    /// The request with which this library introduces itself.
    pub fn api_versions_request() -> ApiVersionsRequest {
        ApiVersionsRequest::default()
            .client_software_name("fencepost")
            .client_software_version(env!("CARGO_PKG_VERSION"))
    }
}
