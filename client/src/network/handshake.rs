//! From a fresh socket to a connection that is encrypted, knows the broker's versions, is logged in, and is known to
//! lead to the client's cluster.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::{ApiKey, ErrorCode};

use super::fault::Fault;
use super::identity::identify;
use super::line::{Line, Versions};
use super::{Address, Connection, Network};
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::security::explain_missing_login;

/// Later versions name the cluster and node that the client expects, which a first contact cannot know.
const FIRST_VERSION: i16 = 4;

pub(super) async fn open(network: &Arc<Network>, address: &Address) -> Result<Arc<Connection>> {
    let mut line = greet(network, address).await?;
    let session = match &network.security.sasl {
        Some(login) => login.run(&mut line).await?,
        None => None,
    };
    network.connected.store(true, Ordering::Relaxed);
    match identify(&mut line).await {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::Disconnected && network.cluster_id.get().is_none() => {
            return Err(why_turned_away(network, address).await.unwrap_or(error));
        }
        Err(error) => return Err(error),
    }
    tracing::debug!(tls = network.security.tls.is_some(), "connected");
    Ok(Connection::over(line, session))
}

/// Asks a broker that hung up on a client without SASL whether it wants a login.
async fn why_turned_away(network: &Arc<Network>, address: &Address) -> Option<Error> {
    if network.security.sasl.is_some() {
        return None;
    }
    explain_missing_login(&mut greet(network, address).await.ok()?).await
}

async fn greet(network: &Arc<Network>, address: &Address) -> Result<Line> {
    let advertised = !network.settings.bootstrap.contains(address);
    let dialed = network.dialer.dial(address, network.settings.connect_timeout).await;
    let mut stream =
        dialed.map_err(|fault| if advertised { Fault::Advertised { source: fault.into() } } else { fault })?;
    if let Some(tls) = &network.security.tls {
        stream = tls.secure(stream, address, network).await?;
    }
    let mut line = Line::new(stream, network, address);
    negotiate(&mut line).await?;
    Ok(line)
}

async fn negotiate(line: &mut Line) -> Result<()> {
    let request = Connection::api_versions_request();
    let mut version = FIRST_VERSION;
    loop {
        let response = line.exchange(&request, version).await.map_err(|fault| explain(fault, &line.network))?;
        if response.error.is_ok() {
            let ranges =
                response.api_keys.iter().map(|api| (ApiKey::new(api.api_key), api.min_version..=api.max_version));
            line.versions = Versions(Arc::new(ranges.collect()));
            line.features_epoch = response.finalized_features_epoch;
            return Ok(());
        }
        let theirs = response.api_keys.iter().find(|api| api.api_key == ApiKey::API_VERSIONS.code());
        let highest = theirs.map_or(0, |api| api.max_version.max(0));
        if response.error != ErrorCode::UNSUPPORTED_VERSION || highest >= version {
            let refusal = Error::refused(response.error).classed(ErrorClass::Fatal);
            return Err(refusal.during(format!("agree on versions with {}", line.address)));
        }
        version = highest;
    }
}

fn explain(fault: Fault, network: &Network) -> Error {
    let explained = match (&fault, &network.security.tls) {
        (Fault::Lost { address, source }, Some(tls)) => tls.explain_early_loss(source, address, network),
        // A server on OpenSSL sends no alert in answer to plain text.
        (Fault::Lost { .. }, None) if !network.connected.load(Ordering::Relaxed) => {
            return Fault::HungUp { source: fault.into() }.into();
        }
        _ => None,
    };
    explained.unwrap_or_else(|| fault.into())
}

impl Connection {
    /// The request with which this library introduces itself.
    pub fn api_versions_request() -> ApiVersionsRequest {
        ApiVersionsRequest::default()
            .client_software_name("fencepost")
            .client_software_version(env!("CARGO_PKG_VERSION"))
    }
}
