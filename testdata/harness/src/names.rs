//! Names that keep tests apart on a shared broker.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// A name for a topic, a group or a transactional id that no other test uses.
///
/// Names with the same prefix are equally long, so none is a prefix of another.
pub fn unique(prefix: &str) -> String {
    static PROCESS: LazyLock<u32> = LazyLock::new(|| random() as u32);
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}-{:08x}{:04x}", *PROCESS, NEXT.fetch_add(1, Ordering::Relaxed))
}

pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}
