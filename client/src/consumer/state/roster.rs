//! The partitions that a consumer has, by name and by slot.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::Partition;

/// A slot is never used twice, so one that outlives its partition finds nothing.
#[derive(Debug, Default)]
pub(super) struct Roster {
    slots: BTreeMap<usize, Partition>,
    names: BTreeMap<Arc<str>, BTreeMap<i32, usize>>,
    next_slot: usize,
}

impl Roster {
    pub(super) fn insert(&mut self, partition: Partition) {
        let of_topic = self.names.entry(partition.topic.shared_name().clone()).or_default();
        if let Some(replaced) = of_topic.insert(partition.index, self.next_slot) {
            self.slots.remove(&replaced);
        }
        self.slots.insert(self.next_slot, partition);
        self.next_slot += 1;
    }

    pub(super) fn remove(&mut self, slot: usize) {
        let Some(partition) = self.slots.remove(&slot) else { return };
        let (topic, index) = partition.key();
        if let Some(of_topic) = self.names.get_mut(topic) {
            of_topic.remove(&index);
            if of_topic.is_empty() {
                self.names.remove(topic);
            }
        }
    }

    pub(super) fn get(&self, slot: usize) -> Option<&Partition> {
        self.slots.get(&slot)
    }

    pub(super) fn find(&self, topic: &str, partition: i32) -> Option<usize> {
        self.names.get(topic)?.get(&partition).copied()
    }

    /// Ordered by topic and number.
    pub(super) fn slots(&self) -> Vec<usize> {
        self.names.values().flat_map(BTreeMap::values).copied().collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Partition> {
        self.slots.values()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Partition> {
        self.slots.values_mut()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }
}

impl Index<usize> for Roster {
    type Output = Partition;

    fn index(&self, slot: usize) -> &Partition {
        &self.slots[&slot]
    }
}

impl IndexMut<usize> for Roster {
    fn index_mut(&mut self, slot: usize) -> &mut Partition {
        self.slots.get_mut(&slot).expect("the slot is in use")
    }
}
