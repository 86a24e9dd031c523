//! A value that one task publishes and others wait on.
//!
//! Tokio's own wakes its waiters in a random order, with which no run could be repeated from a seed.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use tokio::sync::{Notify, mpsc};

#[derive(Debug)]
struct Shared<T> {
    value: RwLock<T>,
    version: AtomicU64,
    closed: AtomicBool,
    changed: Notify,
}

/// The other side is gone.
#[derive(Debug)]
pub(crate) struct Closed;

#[derive(Debug)]
pub(crate) struct Sender<T> {
    shared: Arc<Shared<T>>,
    receivers: mpsc::Sender<()>,
}

/// A view of the value, which remembers the last version that it saw.
#[derive(Debug)]
pub(crate) struct Receiver<T> {
    shared: Arc<Shared<T>>,
    seen: u64,
    _held: Arc<mpsc::Receiver<()>>,
}

pub(crate) fn channel<T>(value: T) -> (Sender<T>, Receiver<T>) {
    let shared =
        Arc::new(Shared { value: value.into(), version: 0.into(), closed: false.into(), changed: Notify::new() });
    let (receivers, held) = mpsc::channel(1);
    (Sender { shared: shared.clone(), receivers }, Receiver { shared, seen: 0, _held: Arc::new(held) })
}

impl<T> Shared<T> {
    fn read(&self) -> RwLockReadGuard<'_, T> {
        self.value.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Sender<T> {
    pub(crate) fn send_replace(&self, value: T) -> T {
        let old = std::mem::replace(&mut *self.shared.value.write().unwrap_or_else(PoisonError::into_inner), value);
        self.mark_changed();
        old
    }

    /// Wakes the receivers as a new value would.
    pub(crate) fn mark_changed(&self) {
        self.shared.version.fetch_add(1, Ordering::SeqCst);
        self.shared.changed.notify_waiters();
    }

    pub(crate) fn borrow(&self) -> RwLockReadGuard<'_, T> {
        self.shared.read()
    }

    /// Ends when every receiver is gone.
    pub(crate) async fn closed(&self) {
        self.receivers.closed().await;
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::SeqCst);
        self.shared.changed.notify_waiters();
    }
}

impl<T> Receiver<T> {
    /// The value.
    pub(crate) fn borrow(&self) -> RwLockReadGuard<'_, T> {
        self.shared.read()
    }

    /// The value, which then counts as seen.
    pub(crate) fn borrow_and_update(&mut self) -> RwLockReadGuard<'_, T> {
        self.seen = self.shared.version.load(Ordering::SeqCst);
        self.shared.read()
    }

    /// Whether there is a value that was not seen. It fails once the sender is gone.
    pub(crate) fn has_changed(&self) -> Result<bool, Closed> {
        if self.shared.closed.load(Ordering::SeqCst) {
            return Err(Closed);
        }
        Ok(self.shared.version.load(Ordering::SeqCst) != self.seen)
    }

    /// Waits for a value that was not seen, unless the sender goes first.
    pub(crate) async fn changed(&mut self) -> Result<(), Closed> {
        loop {
            let changed = self.shared.changed.notified();
            let (closed, version) =
                (self.shared.closed.load(Ordering::SeqCst), self.shared.version.load(Ordering::SeqCst));
            if std::mem::replace(&mut self.seen, version) != version {
                return Ok(());
            } else if closed {
                return Err(Closed);
            }
            changed.await;
        }
    }

    /// Waits until the value has been as `wanted`, unless the sender goes first.
    pub(crate) async fn wait_for(&mut self, wanted: impl Fn(&T) -> bool) -> Result<RwLockReadGuard<'_, T>, Closed> {
        while !wanted(&self.borrow_and_update()) {
            self.changed().await?;
        }
        Ok(self.borrow())
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), seen: self.seen, _held: self._held.clone() }
    }
}
