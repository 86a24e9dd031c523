//! Which of a worker's transactional ids may be written under. It has no socket and no clock.

use std::collections::VecDeque;

/// A slot goes round: free, writing, pending, committed, forgotten, and free again.
///
/// A committed slot is not free at once. While a checkpoint that names its token may still be restored, the
/// coordinator's memory of that commit is the last evidence once retention has taken the records.
#[derive(Debug)]
pub(super) struct Slots<T> {
    limit: usize,
    /// Slots in use or free. Retired ones do not count, and their numbers are never given out again.
    live: usize,
    next_number: u32,
    free: Vec<u32>,
    /// With its checkpoint and its transaction, oldest first.
    pending: VecDeque<(u32, u64, T)>,
    /// With the first checkpoint that left its token out, once there is one.
    committed: Vec<(u32, Option<u64>)>,
    first_snapshot: Option<u64>,
    durable: Option<u64>,
}

impl<T> Slots<T> {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            live: 0,
            next_number: 0,
            free: Vec::new(),
            pending: VecDeque::new(),
            committed: Vec::new(),
            first_snapshot: None,
            durable: None,
        }
    }

    /// A slot to write under, unless all are taken.
    pub(super) fn take(&mut self) -> Option<u32> {
        if self.free.is_empty() && self.live < self.limit {
            self.free.push(self.next_number);
            (self.live, self.next_number) = (self.live + 1, self.next_number + 1);
        }
        self.free.pop()
    }

    /// Gives back a slot under which nothing was written.
    pub(super) fn release(&mut self, slot: u32) {
        self.free.push(slot);
    }

    /// Gives up a slot that was taken.
    pub(super) fn retire(&mut self) {
        self.live -= 1;
    }

    pub(super) fn prepared(&mut self, slot: u32, checkpoint: u64, transaction: T) {
        self.pending.push_back((slot, checkpoint, transaction));
    }

    /// The transactions that this checkpoint must name.
    pub(super) fn snapshot(&mut self, checkpoint: u64) -> impl Iterator<Item = &T> {
        self.first_snapshot.get_or_insert(checkpoint);
        for (_, left_out_of) in &mut self.committed {
            left_out_of.get_or_insert(checkpoint);
        }
        self.pending.iter().map(|(_, _, transaction)| transaction)
    }

    pub(super) fn became_durable(&mut self, checkpoint: u64) {
        self.durable = self.durable.max(Some(checkpoint));
        let forgotten =
            self.committed.extract_if(.., |(_, left_out_of)| left_out_of.is_some_and(|at| at <= checkpoint));
        self.free.extend(forgotten.map(|(slot, _)| slot));
    }

    /// A checkpoint before the first snapshot is an earlier run's, and does not count.
    pub(super) fn has_durable_checkpoint(&self) -> bool {
        self.first_snapshot.is_some() && self.first_snapshot <= self.durable
    }

    /// The transactions that a durable checkpoint covers, oldest first.
    pub(super) fn all_due(&mut self) -> impl Iterator<Item = &mut T> {
        let durable = self.durable;
        let due = self.pending.iter_mut().take_while(move |(_, checkpoint, _)| Some(*checkpoint) <= durable);
        due.map(|(_, _, transaction)| transaction)
    }

    /// The oldest transaction, if a durable checkpoint covers it.
    pub(super) fn due(&mut self) -> Option<&mut T> {
        let (_, checkpoint, transaction) = self.pending.front_mut()?;
        (Some(*checkpoint) <= self.durable).then_some(transaction)
    }

    /// The transaction that was [`due`](Self::due) is committed.
    pub(super) fn committed(&mut self) {
        self.committed.extend(self.pending.pop_front().map(|(slot, _, _)| (slot, None)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_free_only_once_a_durable_checkpoint_leaves_its_token_out() {
        let mut slots = Slots::new(1);
        assert_eq!(slots.take(), Some(0));
        slots.prepared(0, 1, "first");
        assert_eq!(slots.snapshot(1).count(), 1);
        assert_eq!((slots.snapshot(2).count(), slots.due()), (1, None));
        slots.became_durable(1);
        assert_eq!(slots.due(), Some(&mut "first"));
        slots.committed();
        slots.became_durable(2);
        assert_eq!(slots.take(), None, "checkpoint 2 names the token");
        assert_eq!((slots.snapshot(3).count(), slots.take()), (0, None));
        slots.became_durable(3);
        assert_eq!(slots.take(), Some(0));
    }

    #[test]
    fn a_retired_slot_is_replaced_by_one_with_a_new_number() {
        let mut slots = Slots::<()>::new(1);
        slots.take();
        slots.retire();
        assert_eq!((slots.take(), slots.take()), (Some(1), None));
    }
}
