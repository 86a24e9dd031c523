//! Finds which records of a transaction have a newer committed value of their key. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};

/// A key's 128-bit hash, which takes the same room however long the key is.
type KeyHash = [u64; 2];

/// One of the transaction's records that has a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Keyed {
    hash: KeyHash,
    pub(super) offset: i64,
    /// How many of the transaction's records precede it in its partition.
    pub(super) index: u64,
}

/// Hashes keys with a random seed, so that no writer can choose two keys that collide.
#[derive(Clone, Copy, Debug)]
pub(super) struct KeyHasher {
    pub(super) seed: u64,
}

impl KeyHasher {
    pub(super) fn keyed(self, key: &[u8], offset: i64, index: u64) -> Keyed {
        Keyed { hash: self.hash(key), offset, index }
    }

    fn hash(self, key: &[u8]) -> KeyHash {
        [0, 1].map(|half| {
            let mut hasher = DefaultHasher::new();
            hasher.write_u64(self.seed ^ half);
            hasher.write(key);
            hasher.finish()
        })
    }
}

/// For each key, named by the place of its first original, the highest offset at which another writer has it.
type Newest = BTreeMap<usize, i64>;

/// Takes other writers' records and markers in the order of the log.
#[derive(Debug)]
pub(super) struct KeyScan {
    hasher: KeyHasher,
    /// Sorted by key and then by offset.
    originals: Vec<Keyed>,
    committed: Newest,
    /// By producer id, what supersedes if that producer's open transaction commits.
    open: BTreeMap<i64, Newest>,
    superseding_producers: BTreeSet<i64>,
}

impl KeyScan {
    pub(super) fn new(hasher: KeyHasher, mut originals: Vec<Keyed>) -> Self {
        originals.sort_unstable();
        Self {
            hasher,
            originals,
            committed: Newest::new(),
            open: BTreeMap::new(),
            superseding_producers: BTreeSet::new(),
        }
    }

    /// Takes a record. With a `producer_id`, it belongs to that producer's transaction and waits for its marker.
    pub(super) fn record(&mut self, key: &[u8], offset: i64, producer_id: Option<i64>) {
        let hash = self.hasher.hash(key);
        let first = self.originals.partition_point(|original| original.hash < hash);
        if self.originals.get(first).is_some_and(|original| original.hash == hash && original.offset < offset) {
            let newest = match producer_id {
                Some(producer_id) => self.open.entry(producer_id).or_default(),
                None => &mut self.committed,
            };
            newest.insert(first, offset);
        }
    }

    /// Ends a producer's open transaction.
    pub(super) fn marker(&mut self, producer_id: i64, committed: bool) {
        let Some(records) = self.open.remove(&producer_id).filter(|_| committed) else { return };
        self.superseding_producers.insert(producer_id);
        for (key, offset) in records {
            let newest = self.committed.entry(key).or_insert(offset);
            *newest = offset.max(*newest);
        }
    }

    /// The producers whose open transactions have a newer value of some key.
    pub(super) fn undecided_producers(&self) -> BTreeSet<i64> {
        self.open.keys().copied().collect()
    }

    /// The producers whose committed transactions have a newer value of some key.
    pub(super) fn superseding_producers(&self) -> &BTreeSet<i64> {
        &self.superseding_producers
    }

    /// Each superseded original, with the offset of its key's newest value.
    pub(super) fn superseded(&self) -> impl Iterator<Item = (Keyed, i64)> {
        self.committed.iter().flat_map(|(&first, &newest)| {
            let hash = self.originals[first].hash;
            let older = move |original: &&Keyed| original.hash == hash && original.offset < newest;
            self.originals[first..].iter().take_while(older).map(move |original| (*original, newest))
        })
    }
}

/// A set of a partition's originals by their [`Keyed::index`], at one bit for each.
#[derive(Clone, Debug, Default)]
pub(super) struct RecordSet {
    words: Vec<u64>,
}

impl RecordSet {
    pub(super) fn insert(&mut self, index: u64) {
        let word = (index / 64) as usize;
        self.words.resize(self.words.len().max(word + 1), 0);
        self.words[word] |= 1 << (index % 64);
    }

    pub(super) fn contains(&self, index: u64) -> bool {
        self.words.get((index / 64) as usize).is_some_and(|word| word & (1 << (index % 64)) != 0)
    }

    pub(super) fn len(&self) -> u64 {
        self.words.iter().map(|word| u64::from(word.count_ones())).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The originals are `a` at 10 and 14, and `b` at 12.
    fn scan() -> KeyScan {
        let hasher = KeyHasher { seed: 1 };
        KeyScan::new(hasher, vec![hasher.keyed(b"a", 10, 0), hasher.keyed(b"b", 12, 1), hasher.keyed(b"a", 14, 2)])
    }

    fn superseded(scan: &KeyScan) -> BTreeSet<i64> {
        scan.superseded().map(|(original, _)| original.offset).collect()
    }

    #[test]
    fn a_record_supersedes_only_the_originals_of_its_key_that_precede_it() {
        let mut scan = scan();
        scan.record(b"b", 11, None);
        scan.record(b"a", 13, None);
        scan.record(b"c", 15, None);
        assert_eq!(superseded(&scan), [10].into());
        scan.record(b"a", 16, None);
        assert_eq!(superseded(&scan), [10, 14].into());
    }

    #[test]
    fn a_transactions_record_supersedes_once_it_commits() {
        let mut scan = scan();
        scan.record(b"a", 15, Some(7));
        scan.record(b"b", 16, Some(8));
        scan.record(b"c", 17, Some(9));
        assert_eq!(superseded(&scan), [].into());
        assert_eq!(scan.undecided_producers(), [7, 8].into());

        scan.marker(7, false);
        scan.marker(8, true);
        scan.marker(7, true);
        assert_eq!(superseded(&scan), [12].into());
        assert_eq!(scan.superseding_producers(), &[8].into());
        assert_eq!(scan.undecided_producers(), [].into());
    }

    #[test]
    fn a_late_commit_does_not_hide_a_newer_record() {
        let mut scan = scan();
        scan.record(b"a", 11, Some(7));
        scan.record(b"a", 15, None);
        scan.marker(7, true);
        assert_eq!(superseded(&scan), [10, 14].into());
    }
}
