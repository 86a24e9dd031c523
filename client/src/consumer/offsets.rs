//! A group's offsets, as they are committed and read back.

use std::collections::BTreeMap;

use super::batch::Batch;

/// For each of some partitions, the offset at which a group goes on reading. It is ordered by topic and partition.
///
/// ```
/// # use fencepost_client as fencepost;
/// let mut offsets = fencepost::Offsets::new();
/// offsets.insert("orders", 0, 42).set_metadata("checkpoint 7");
/// assert_eq!(offsets.get("orders", 0).map(|offset| offset.next_offset()), Some(42));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets {
    /// No topic's map is empty.
    topics: BTreeMap<String, BTreeMap<i32, GroupOffset>>,
}

/// One partition's entry in [`Offsets`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupOffset {
    next_offset: i64,
    leader_epoch: Option<i32>,
    metadata: Option<String>,
}

impl Offsets {
    /// No offsets.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces a partition's entry. `next_offset` is that of the first record still to be read, not the last one read.
    pub fn insert(&mut self, topic: &str, partition: i32, next_offset: i64) -> &mut GroupOffset {
        let offset = GroupOffset { next_offset, leader_epoch: None, metadata: None };
        // The name is copied only the first time, since this runs for every batch.
        if !self.topics.contains_key(topic) {
            self.topics.insert(topic.to_owned(), BTreeMap::new());
        }
        let partitions = self.topics.get_mut(topic).expect("the topic was just added");
        partitions.entry(partition).insert_entry(offset).into_mut()
    }

    /// Replaces the entry of the batch's partition with the offset that follows the batch.
    pub fn mark(&mut self, batch: &Batch) {
        self.insert(batch.topic(), batch.partition(), batch.next_offset()).leader_epoch = batch.leader_epoch();
    }

    /// Adds the entries of `other`, which replace those here for the same partitions.
    pub fn merge(&mut self, other: &Self) {
        for (topic, partition, offset) in other.iter() {
            self.insert(topic, partition, offset.next_offset).clone_from(offset);
        }
    }

    /// One partition's entry.
    pub fn get(&self, topic: &str, partition: i32) -> Option<&GroupOffset> {
        self.topics.get(topic)?.get(&partition)
    }

    /// Each topic, partition and entry, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i32, &GroupOffset)> + Clone {
        self.topics.iter().flat_map(|(topic, partitions)| {
            partitions.iter().map(move |(partition, offset)| (topic.as_str(), *partition, offset))
        })
    }

    /// Whether there is no entry.
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }
}

impl GroupOffset {
    /// The offset of the first record still to be read.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// The leader epoch of the last record read, by which a later reader can tell that the log was truncated.
    pub fn leader_epoch(&self) -> Option<i32> {
        self.leader_epoch
    }

    /// The text stored beside the offset.
    pub fn metadata(&self) -> Option<&str> {
        self.metadata.as_deref()
    }

    /// Sets the leader epoch. A negative one means that it is not known.
    pub fn set_leader_epoch(&mut self, epoch: i32) -> &mut Self {
        self.leader_epoch = (epoch >= 0).then_some(epoch);
        self
    }

    /// Sets the text stored beside the offset. Brokers keep empty text and none alike, so both read back as none.
    pub fn set_metadata(&mut self, metadata: impl Into<String>) -> &mut Self {
        self.metadata = Some(metadata.into()).filter(|metadata| !metadata.is_empty());
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_entries_replace_whole_ones_and_keep_the_order() {
        let (mut ours, mut theirs) = (Offsets::new(), Offsets::new());
        ours.insert("b", 1, 10).set_metadata("old");
        ours.insert("b", 0, 5);
        theirs.insert("b", 1, 7).set_leader_epoch(3);
        theirs.insert("a", 2, 1);
        ours.merge(&theirs);
        let entries: Vec<_> = ours.iter().map(|(topic, index, offset)| (topic, index, offset.next_offset())).collect();
        assert_eq!(entries, [("a", 2, 1), ("b", 0, 5), ("b", 1, 7)]);
        assert_eq!(ours.get("b", 1), theirs.get("b", 1));
    }
}
