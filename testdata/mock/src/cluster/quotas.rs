//! Byte-rate quotas by client id. As in Kafka, each node measures a client for itself.

use std::collections::{BTreeMap, VecDeque};

use super::Millis;

/// Kafka's `quota.window.num`.
const WINDOWS: Millis = 11;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Traffic {
    Produce,
    Fetch,
}

#[derive(Clone, Default)]
pub(crate) struct Quotas(BTreeMap<Traffic, BTreeMap<String, Quota>>);

#[derive(Clone)]
pub(crate) struct Quota {
    bytes_per_second: u64,
    window: Millis,
    /// For each node, when each window began and the bytes in it.
    samples: BTreeMap<i32, VecDeque<(Millis, usize)>>,
}

impl Quotas {
    pub(crate) fn set(&mut self, traffic: Traffic, client_id: &str, bytes_per_second: Option<u64>, window: Millis) {
        let quotas = self.0.entry(traffic).or_default();
        let Some(bytes_per_second) = bytes_per_second else {
            quotas.remove(client_id);
            return;
        };
        let new = Quota { bytes_per_second, window, samples: BTreeMap::new() };
        quotas.entry(client_id.into()).or_insert(new).bytes_per_second = bytes_per_second;
    }

    pub(crate) fn get(&mut self, traffic: Traffic, client_id: Option<&str>) -> Option<&mut Quota> {
        self.0.get_mut(&traffic)?.get_mut(client_id?)
    }
}

impl Quota {
    /// The most that a response can hold without being throttled by its own size.
    pub(crate) fn burst(&self) -> usize {
        (self.bytes_per_second as f64 * ((WINDOWS - 1) * self.window) as f64 / 1000.0) as usize
    }

    /// Counts bytes, and returns how many milliseconds it takes for the rate to fall to the quota.
    pub(crate) fn record(&mut self, node: i32, bytes: usize, now: Millis) -> i32 {
        let samples = self.samples.entry(node).or_default();
        samples.retain(|(began, _)| now - began < WINDOWS * self.window);
        match samples.back_mut() {
            Some((began, counted)) if now - *began < self.window => *counted += bytes,
            _ => samples.push_back((now, bytes)),
        }
        let elapsed = samples.front().map_or(0, |(began, _)| now - began);
        let measured = elapsed.max((WINDOWS - 1) * self.window + elapsed % self.window);
        let total: usize = samples.iter().map(|(_, counted)| counted).sum();
        let needed = total as f64 * 1000.0 / self.bytes_per_second as f64;
        (needed - measured as f64).max(0.0).round() as i32
    }

    /// Takes back the bytes that were last counted, for a response that is not sent.
    pub(crate) fn unrecord(&mut self, node: i32, bytes: usize) {
        if let Some((_, counted)) = self.samples.get_mut(&node).and_then(VecDeque::back_mut) {
            *counted -= bytes;
        }
    }
}
