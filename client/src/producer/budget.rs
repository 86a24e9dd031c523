//! A producer's memory: a limit on the buffers in use, and spare ones to use again.

use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::metrics::ProducerMetrics;
use crate::runtime::lock;

/// The smallest buffer, and the unit of the accounts. Every buffer is this times a power of two.
const UNIT: usize = 1024;

pub(super) struct Budget {
    units: u32,
    /// Fair, so that a large record is not starved by small ones.
    free: Arc<Semaphore>,
    spares: Arc<Spares>,
    waiters: AtomicUsize,
}

/// One who waits for room, for as long as this lives.
pub(super) struct Waiter<'a>(&'a Budget);

/// A share of the budget, given back when it is dropped.
pub(super) type Lease = OwnedSemaphorePermit;

/// An empty buffer, and the share of the budget that pays for it.
pub(super) struct Room {
    pub(super) buffer: Vec<u8>,
    pub(super) lease: Lease,
}

/// The most recently used last, since that one is likeliest to be in the cache.
type Spares = Mutex<Vec<Vec<u8>>>;

impl Budget {
    /// More would only lengthen the search.
    const MOST_SPARES: usize = 4096;

    pub(super) fn new(bytes: usize) -> Self {
        let units = (bytes / UNIT).clamp(1, 1 << 28);
        let free = Arc::new(Semaphore::new(units));
        Self { units: units as u32, free, spares: Arc::default(), waiters: AtomicUsize::new(0) }
    }

    /// Room for at least `bytes`, if that is free now and nobody waits.
    pub(super) fn try_take(&self, bytes: usize) -> Option<Room> {
        let lease = self.free.clone().try_acquire_many_owned(self.price(bytes)).ok()?;
        Some(self.furnish(bytes, lease))
    }

    pub(super) fn waiter(&self) -> Waiter<'_> {
        self.waiters.fetch_add(1, Ordering::Relaxed);
        Waiter(self)
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiters.load(Ordering::Relaxed) > 0
    }

    pub(super) fn measure(&self, metrics: &mut ProducerMetrics) {
        metrics.buffer_size = u64::from(self.units) * UNIT as u64;
        metrics.buffer_used = metrics.buffer_size - self.free.available_permits() as u64 * UNIT as u64;
        metrics.waiting_sends = self.waiters.load(Ordering::Relaxed) as u64;
    }

    /// A buffer that is larger than the whole budget costs the whole budget, so that it can still be had.
    fn price(&self, bytes: usize) -> u32 {
        (capacity_for(bytes) / UNIT).min(self.units as usize) as u32
    }

    fn furnish(&self, bytes: usize, lease: Lease) -> Room {
        let capacity = capacity_for(bytes);
        let mut spares = lock(&self.spares);
        if let Some(index) = spares.iter().rposition(|spare| spare.capacity() == capacity) {
            return Room { buffer: spares.remove(index), lease };
        }
        // Spares live in the part of the budget that is not in use, and make way for a buffer of another size.
        let mut room = self.free.available_permits() * UNIT;
        let fits = |spare: &&Vec<u8>| room.checked_sub(spare.capacity()).map(|left| room = left).is_some();
        let surplus = spares.len() - spares.iter().rev().take_while(fits).count();
        spares.drain(..surplus);
        drop(spares);
        Room { buffer: Vec::with_capacity(capacity), lease }
    }

    /// Wraps a buffer so that it becomes a spare when it is dropped.
    pub(super) fn recycling(&self, buffer: Vec<u8>) -> Buffer {
        Buffer { bytes: buffer, spares: Some(self.spares.clone()) }
    }

    pub(super) fn drop_spares(&self) {
        *lock(&self.spares) = Vec::new();
    }

    pub(super) fn close(&self) {
        self.free.close();
    }
}

impl Waiter<'_> {
    /// Room for at least `bytes`, in turn, or `None` once the budget is closed.
    pub(super) async fn take(self, bytes: usize) -> Option<Room> {
        let lease = self.0.free.clone().acquire_many_owned(self.0.price(bytes)).await.ok()?;
        Some(self.0.furnish(bytes, lease))
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.waiters.fetch_sub(1, Ordering::Relaxed);
    }
}

fn capacity_for(bytes: usize) -> usize {
    bytes.max(UNIT).next_power_of_two()
}

/// The bytes of a batch.
pub(super) struct Buffer {
    pub(super) bytes: Vec<u8>,
    spares: Option<Arc<Spares>>,
}

/// A buffer that the budget did not hand out, and does not take back.
impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, spares: None }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(spares) = &self.spares else { return };
        let mut spares = lock(spares);
        if spares.len() < Budget::MOST_SPARES && self.bytes.capacity().is_power_of_two() {
            spares.push(mem::take(&mut self.bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_in_use_and_spares_together_stay_within_the_budget() {
        let budget = Budget::new(8 * UNIT);
        let rooms: Vec<_> = std::iter::from_fn(|| budget.try_take(UNIT + 1)).collect();
        assert_eq!(rooms.len(), 4);
        for room in rooms {
            drop(budget.recycling(room.buffer));
        }
        let large = budget.try_take(4 * UNIT).unwrap();
        let spare: usize = lock(&budget.spares).iter().map(Vec::capacity).sum();
        assert_eq!((large.buffer.capacity(), spare), (4 * UNIT, 4 * UNIT));
    }

    #[test]
    fn a_returned_buffer_is_used_again() {
        let budget = Budget::new(8 * UNIT);
        let buffer = budget.try_take(10).unwrap().buffer;
        let address = buffer.as_ptr();
        drop(budget.recycling(buffer));
        assert_eq!(budget.try_take(UNIT).unwrap().buffer.as_ptr(), address);
    }
}
