//! An array that grows without moving, so that reading it takes no lock.

use std::sync::OnceLock;

/// Items by index, made with their defaults when first reached. Each chunk is twice as long as the one before.
#[derive(Default)]
pub(super) struct Table<T> {
    chunks: [OnceLock<Box<[T]>>; 32],
}

impl<T: Default> Table<T> {
    /// The item at an index below 2^31.
    #[inline]
    pub(super) fn get(&self, index: usize) -> &T {
        let chunk = (index + 1).ilog2() as usize;
        let items = self.chunks[chunk].get_or_init(|| (0..1_usize << chunk).map(|_| T::default()).collect());
        &items[index + 1 - (1 << chunk)]
    }

    /// Every item made so far.
    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().filter_map(OnceLock::get).flatten()
    }
}
