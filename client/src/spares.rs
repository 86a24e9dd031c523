//! Buffers that are lent out as `Bytes`, and come back when their last slice is dropped.

use std::mem;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;

use crate::runtime::lock;

/// The buffers that came back last. Dropping it frees them, and each lent one then frees itself.
#[derive(Debug)]
pub(crate) struct Spares(Arc<Shelf>);

#[derive(Debug)]
struct Shelf {
    /// Oldest first.
    buffers: Mutex<Vec<Vec<u8>>>,
    most: usize,
    largest: usize,
}

impl Spares {
    /// Keeps up to `most` buffers, and none whose capacity is over `largest`.
    pub(crate) fn new(most: usize, largest: usize) -> Self {
        Self(Arc::new(Shelf { buffers: Mutex::default(), most, largest }))
    }

    /// The newest buffer whose capacity `fits`. It is empty.
    pub(crate) fn take(&self, fits: impl Fn(usize) -> bool) -> Option<Vec<u8>> {
        let mut buffers = lock(&self.0.buffers);
        buffers.iter().rposition(|buffer| fits(buffer.capacity())).map(|index| buffers.remove(index))
    }

    pub(crate) fn lend(&self, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(Lent { buffer, shelf: Arc::downgrade(&self.0) })
    }

    #[cfg(test)]
    pub(crate) fn count(&self) -> usize {
        lock(&self.0.buffers).len()
    }
}

struct Lent {
    buffer: Vec<u8>,
    shelf: Weak<Shelf>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let Some(shelf) = self.shelf.upgrade().filter(|shelf| self.buffer.capacity() <= shelf.largest) else { return };
        let mut buffers = lock(&shelf.buffers);
        if buffers.len() == shelf.most {
            buffers.remove(0);
        }
        self.buffer.clear();
        buffers.push(mem::take(&mut self.buffer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_buffers_within_the_limit_come_back_and_they_are_empty() {
        let spares = Spares::new(2, 30);
        for length in [10, 20, 30, 40] {
            drop(spares.lend(vec![7; length]));
        }
        assert_eq!(spares.take(|capacity| capacity == 10), None);
        let left = std::iter::from_fn(|| spares.take(|_| true)).map(|buffer| (buffer.len(), buffer.capacity()));
        assert_eq!(Vec::from_iter(left), [(0, 30), (0, 20)]);
    }
}
