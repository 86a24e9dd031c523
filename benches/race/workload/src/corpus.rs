//! The records that every peer sends.

use std::fmt;

/// Keys and values of fixed sizes, back to back. A run that needs more of them goes round again.
///
/// The bytes live as long as the process, so a client that wants to own its records can have them without a copy.
#[derive(Clone, Copy)]
pub struct Corpus {
    bytes: &'static [u8],
    key_bytes: usize,
    entry_bytes: usize,
    mask: usize,
}

impl Corpus {
    /// The number of entries must be a power of two, so that going round costs no division.
    pub fn new(bytes: Vec<u8>, key_bytes: usize, value_bytes: usize) -> Self {
        let entry_bytes = key_bytes + value_bytes;
        let entries = bytes.len() / entry_bytes;
        assert!(entries.is_power_of_two(), "a corpus has {entries} entries, which is no power of two");
        Self { bytes: bytes.leak(), key_bytes, entry_bytes, mask: entries - 1 }
    }

    /// The key, unless the workload has none, and the value of a record.
    #[inline]
    pub fn record(&self, index: usize) -> (Option<&'static [u8]>, &'static [u8]) {
        let entry = &self.bytes[(index & self.mask) * self.entry_bytes..][..self.entry_bytes];
        let (key, value) = entry.split_at(self.key_bytes);
        ((!key.is_empty()).then_some(key), value)
    }
}

impl fmt::Debug for Corpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Corpus").field("entries", &(self.mask + 1)).finish_non_exhaustive()
    }
}
