//! Finds a client's producers or consumers, without keeping them alive.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crate::runtime::lock;

pub(crate) struct Registry<T> {
    numbers_given: AtomicU64,
    members: Mutex<Vec<Weak<T>>>,
}

impl<T> Registry<T> {
    /// Adds what `make` builds from the next number.
    pub(crate) fn enrol(&self, make: impl FnOnce(u64) -> T) -> Arc<T> {
        let mut members = lock(&self.members);
        let member = Arc::new(make(self.numbers_given.fetch_add(1, Ordering::Relaxed)));
        // Sweeping only in place of growing keeps the list short at a constant cost for each member.
        if members.len() == members.capacity() {
            members.retain(|member| member.strong_count() > 0);
        }
        members.push(Arc::downgrade(&member));
        member
    }

    /// Those that are alive, oldest first.
    pub(crate) fn members(&self) -> Vec<Arc<T>> {
        lock(&self.members).iter().filter_map(Weak::upgrade).collect()
    }
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self { numbers_given: AtomicU64::new(0), members: Mutex::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_that_come_and_go_do_not_pile_up() {
        let registry = Registry::default();
        let kept: Vec<_> = (0..1000).map(|_| registry.enrol(|number| number)).filter(|n| **n % 400 == 0).collect();
        assert_eq!(registry.members(), kept);
        assert_eq!(kept.iter().map(|number| **number).collect::<Vec<_>>(), [0, 400, 800]);
        assert!(lock(&registry.members).len() <= 8);
    }
}
