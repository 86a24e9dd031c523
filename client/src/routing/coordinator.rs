//! Finding the coordinator of a transactional id or a group.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::find_coordinator::FindCoordinatorRequest;

use crate::error::{Compose, Error, ErrorClass, Result};
use crate::network::{Address, Connection};
use crate::runtime::lock;

/// A transactional id or a group, and where its coordinator was last found.
#[derive(Debug)]
pub struct Coordinator {
    key_type: i8,
    key: String,
    found: Mutex<Option<Address>>,
}

impl Coordinator {
    /// The coordinator of a consumer group.
    pub fn of_group(group: impl Into<String>) -> Self {
        Self { key_type: 0, key: group.into(), found: Mutex::default() }
    }

    /// The coordinator of a transactional id.
    pub fn of_transaction(transactional_id: impl Into<String>) -> Self {
        Self { key_type: 1, key: transactional_id.into(), found: Mutex::default() }
    }

    /// The group or transactional id.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Starts from an address that was found for many keys at once.
    pub fn remember(&self, address: Address) {
        *lock(&self.found) = Some(address);
    }

    pub(super) fn cached(&self) -> Option<Address> {
        lock(&self.found).clone()
    }

    pub(super) fn forget(&self) {
        *lock(&self.found) = None;
    }

    pub(super) async fn find(&self, connection: &Arc<Connection>) -> Result<Address> {
        let version = connection.version::<FindCoordinatorRequest>(1..=i16::MAX)?;
        let request = FindCoordinatorRequest::default()
            .key_type(self.key_type)
            .key(self.key.clone())
            .coordinator_keys(vec![self.key.clone()]);
        let response =
            connection.send(&request, version, Duration::ZERO).await.map_err(|error| match error.class() {
                ErrorClass::OutcomeUnknown => error.classed(ErrorClass::Retriable),
                _ => error,
            })?;
        let (code, message, host, port) = match response.coordinators.first() {
            Some(found) => (found.error, &found.error_message, &found.host, found.port),
            None => (response.error, &response.error_message, &response.host, response.port),
        };
        if !code.is_ok() {
            return Err(Error::refused_with(code, message.as_deref()));
        }
        let address =
            Address::advertised(host, port).ok_or_else(|| Error::refused(ErrorCode::COORDINATOR_NOT_AVAILABLE))?;
        tracing::debug!(key = ?self.key, coordinator = %address, "found the coordinator");
        *lock(&self.found) = Some(address.clone());
        Ok(address)
    }
}
