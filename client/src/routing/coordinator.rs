//! The cached coordinator of a transactional id or a group.

use std::sync::Mutex;

use crate::network::Address;
use crate::request::KeyType;
use crate::runtime::lock;

/// A transactional id or a group, and where its coordinator was last found.
#[derive(Debug)]
pub struct Coordinator {
    key_type: KeyType,
    key: String,
    found: Mutex<Option<Address>>,
}

impl Coordinator {
    /// The coordinator of a consumer group.
    pub fn of_group(group: impl Into<String>) -> Self {
        Self { key_type: KeyType::Group, key: group.into(), found: Mutex::default() }
    }

    /// The coordinator of a transactional id.
    pub fn of_transaction(transactional_id: impl Into<String>) -> Self {
        Self { key_type: KeyType::Transaction, key: transactional_id.into(), found: Mutex::default() }
    }

    /// The group or transactional id.
    pub fn key(&self) -> &str {
        &self.key
    }

    pub(crate) fn key_type(&self) -> KeyType {
        self.key_type
    }

    /// Sends the next request to this address.
    pub(crate) fn remember(&self, address: Address) {
        *lock(&self.found) = Some(address);
    }

    /// Where the next request goes, unless the coordinator has to be found first.
    pub fn cached(&self) -> Option<Address> {
        lock(&self.found).clone()
    }

    /// Has the next request find the coordinator again.
    pub fn forget(&self) {
        *lock(&self.found) = None;
    }
}
