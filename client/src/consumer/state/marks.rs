//! What the user has marked. A mark lives in its partition, and goes when that does.

use super::State;
use crate::consumer::batch::Batch;
use crate::consumer::offsets::Offsets;
use crate::consumer::problem::Problem;
use crate::group::GroupMember;

/// All that one commit needs, as of one moment.
#[derive(Debug)]
pub(in crate::consumer) struct Marks {
    pub(in crate::consumer) offsets: Offsets,
    pub(in crate::consumer) member: Option<GroupMember>,
    /// Grows with every mark.
    pub(in crate::consumer) revision: u64,
}

impl State {
    /// Ignores a batch from before the partition was last assigned or rewound.
    pub(in crate::consumer) fn mark_batch(&mut self, batch: &Batch) {
        let slot = self.partitions.find(batch.topic(), batch.partition());
        if let Some(slot) = slot.filter(|slot| self.partitions[*slot].tenure == batch.tenure) {
            self.mark(slot, batch.next_offset(), batch.raw.leader_epoch());
        }
    }

    pub(in crate::consumer) fn mark(&mut self, slot: usize, next_offset: i64, epoch: i32) {
        self.partitions[slot].mark = Some((next_offset, epoch));
        self.revision += 1;
    }

    /// Marks each position that is ahead of its mark, and tells whether there was one.
    pub(in crate::consumer) fn mark_positions(&mut self) -> bool {
        let before = self.revision;
        for slot in self.partitions.slots() {
            let partition = &self.partitions[slot];
            let is_ahead = |position: &i64| partition.mark.is_none_or(|(marked, _)| *position > marked);
            if let Some(position) = partition.offset().filter(is_ahead) {
                self.mark(slot, position, partition.epoch);
            }
        }
        self.revision != before
    }

    pub(in crate::consumer) fn marked(&self) -> Offsets {
        let mut offsets = Offsets::new();
        for partition in self.partitions.iter() {
            if let Some((next_offset, epoch)) = partition.mark {
                offsets.insert(partition.topic.name(), partition.index, next_offset).set_leader_epoch(epoch);
            }
        }
        offsets
    }

    pub(in crate::consumer) fn losses(&self) -> u64 {
        self.handover.as_ref().map_or(0, |handover| handover.losses)
    }

    /// The marks, unless the partitions have been lost: unknown to the user, or since [`losses`](Self::losses).
    pub(in crate::consumer) fn marks(&self, losses: u64) -> Result<Marks, Problem> {
        let offsets = self.marked();
        let losing = self.handover.as_ref().is_some_and(|handover| handover.is_losing() && !offsets.is_empty());
        if losing || self.losses() != losses {
            return Err(Problem::Lost);
        }
        Ok(Marks { offsets, member: self.member(), revision: self.revision })
    }

    pub(in crate::consumer) fn member(&self) -> Option<GroupMember> {
        self.handover.as_ref()?.member.clone()
    }
}
