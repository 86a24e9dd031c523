//! Counts the traffic with each address.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::Address;
use crate::metrics::BrokerMetrics;
use crate::runtime::lock;

/// Shared by the connections to one address.
pub(super) type Meter = Arc<Mutex<BrokerMetrics>>;

#[derive(Debug, Default)]
pub(crate) struct Meters(Mutex<BTreeMap<Address, Meter>>);

impl Meters {
    /// With more addresses than this, those without a connection are forgotten. Brokers that move leave them behind.
    const TIDY_ABOVE: usize = 1024;

    pub(super) fn of(&self, address: &Address) -> Meter {
        let mut meters = lock(&self.0);
        if meters.len() > Self::TIDY_ABOVE && !meters.contains_key(address) {
            meters.retain(|_, meter| Arc::strong_count(meter) > 1);
        }
        meters.entry(address.clone()).or_default().clone()
    }

    /// How many requests have been sent to all addresses.
    pub(crate) fn requests(&self) -> u64 {
        lock(&self.0).values().map(|meter| lock(meter).requests).sum()
    }

    /// Whether a request waits for its reply, or was sent since [`requests`](Self::requests) returned this count.
    pub(crate) fn is_busy_since(&self, requests: u64) -> bool {
        self.requests() != requests || lock(&self.0).values().any(|meter| lock(meter).in_flight > 0)
    }

    pub(crate) fn read(&self, brokers: &BTreeMap<i32, Address>) -> Vec<BrokerMetrics> {
        let ids: BTreeMap<_, _> = brokers.iter().map(|(id, address)| (address, *id)).collect();
        let read = |(address, meter): (&Address, &Meter)| BrokerMetrics {
            address: address.to_string(),
            broker_id: ids.get(address).copied(),
            ..lock(meter).clone()
        };
        lock(&self.0).iter().map(read).collect()
    }
}
