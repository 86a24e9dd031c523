//! FindCoordinator: which broker coordinates a transactional id or a group.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::find_coordinator::FindCoordinatorRequest;

use super::{BATCH, Call, Coordinator, left_out};
use crate::error::{Compose, Error, Result};
use crate::jobs::side_by_side;
use crate::network::{Address, Connection};

/// The first version that takes many keys.
const MANY_KEYS: i16 = 4;
/// How many requests wait on the connection at once, where each names one key.
const PIPELINED: usize = 16;

/// What a coordinator's key is the name of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyType {
    /// A consumer group.
    Group = 0,
    /// A transactional id.
    Transaction = 1,
}

/// The broker that FindCoordinator named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Location {
    pub(super) node: i32,
    pub(super) address: Address,
}

/// One broker's answer for each key that it was asked about.
pub(super) type Locations = BTreeMap<String, Result<Location>>;

/// Asks the connection's broker once, and caches its answer in `coordinator`.
pub(crate) async fn find_coordinator(
    call: Call<'_>,
    connection: &Arc<Connection>,
    coordinator: &Coordinator,
) -> Result<Address> {
    let key = coordinator.key().to_owned();
    let mut found = send(call, connection, coordinator.key_type(), slice::from_ref(&key)).await?;
    let address = found.remove(&key).ok_or_else(left_out)??.address;
    tracing::debug!(?key, coordinator = %address, "found the coordinator");
    coordinator.remember(address.clone());
    Ok(address)
}

/// Asks the connection's broker once about each key, in as few requests as its version allows.
pub(super) async fn find_coordinators(
    call: &Call<'_>,
    connection: &Arc<Connection>,
    key_type: KeyType,
    keys: &[String],
) -> Result<Locations> {
    let version = connection.version::<FindCoordinatorRequest>(1..=i16::MAX)?;
    let batches = keys.chunks(if version >= MANY_KEYS { BATCH } else { 1 });
    let asking = batches.map(|keys| send(call.nested(), connection, key_type, keys));
    let mut locations = Locations::new();
    for found in side_by_side(PIPELINED, asking.collect()).await {
        locations.extend(found?);
    }
    Ok(locations)
}

async fn send(call: Call<'_>, connection: &Arc<Connection>, key_type: KeyType, keys: &[String]) -> Result<Locations> {
    let request =
        FindCoordinatorRequest::default().key_type(key_type as i8).key(&keys[0]).coordinator_keys(keys.to_vec());
    // Version 0 has no key type.
    let mut call = call.versions(1..=i16::MAX);
    let response = call.send_on(connection, &request).await?;
    if call.version() < MANY_KEYS {
        let found = location(response.error, response.error_message, response.node_id, &response.host, response.port);
        return Ok([(keys[0].clone(), found)].into());
    }
    let entries = response.coordinators.into_iter();
    Ok(entries.map(|one| (one.key, location(one.error, one.error_message, one.node_id, &one.host, one.port))).collect())
}

fn location(code: ErrorCode, message: Option<String>, node: i32, host: &str, port: i32) -> Result<Location> {
    if !code.is_ok() {
        return Err(Error::refused_with(code, message.as_deref()));
    }
    let address =
        Address::advertised(host, port).ok_or_else(|| Error::refused(ErrorCode::COORDINATOR_NOT_AVAILABLE))?;
    Ok(Location { node, address })
}
