//! What a transactional id's records in `__transaction_state` say of its past transactions. No I/O.
//!
//! DescribeTransactions shows only the latest transaction, and none of its partitions once it is complete. The log
//! still has every transaction with its partitions, until compaction removes the id's records, oldest first.

use std::collections::BTreeMap;

use fencepost_protocol::transaction_log::TransactionLogValue;

use crate::request::Partition;

/// What is proven of open records that all have one epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// Their transaction was committed, and its marker is missing.
    Committed,
    /// Their transaction was aborted, and its marker is missing.
    Aborted,
    /// No transaction began at their epoch.
    NeverBegun,
}

/// The transactions of one producer id, as far as they bear on some partitions. It is fed the id's records in order.
#[derive(Clone, Debug)]
pub struct TransactionHistory {
    producer_id: i64,
    /// The lowest epoch of which no transaction can lie before the first record that was fed.
    complete_from: Option<i32>,
    /// The lowest epoch of this producer id among the records, and the lowest at which a transaction began.
    lowest_epoch: Option<i16>,
    lowest_used_epoch: Option<i16>,
    /// The last Ongoing record and the last Prepare record of a transaction that is not complete yet.
    ongoing: Option<TransactionLogValue>,
    prepared: Option<TransactionLogValue>,
    /// By the writer's epoch and the partition.
    tallies: BTreeMap<(i16, Partition), Tally>,
}

/// The complete transactions of one epoch that had added one partition.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    commits: u64,
    aborts: u64,
    /// The decision of the epoch's last, if its markers carried a higher epoch, as after protocol v2, a timeout or a fence.
    bumped: Option<Proof>,
}

/// How many markers of one producer epoch a partition has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MarkerCount {
    /// A coordinator sends a marker again after a disconnect, and the partition stores both, so this can be too high.
    pub all: u64,
    /// Those that end records. A transaction can list a partition and write nothing, so this can be too low.
    pub after_records: u64,
}

impl TransactionHistory {
    /// Keeps track of these epochs in these partitions.
    pub fn new(producer_id: i64, wanted: impl IntoIterator<Item = (i16, Partition)>) -> Self {
        Self {
            producer_id,
            complete_from: None,
            lowest_epoch: None,
            lowest_used_epoch: None,
            ongoing: None,
            prepared: None,
            tallies: wanted.into_iter().map(|key| (key, Tally::default())).collect(),
        }
    }

    /// Takes the id's next record. `None` is the tombstone of an id that expired.
    pub(super) fn push(&mut self, value: Option<TransactionLogValue>) {
        let Some(value) = value.filter(|value| value.producer_id == self.producer_id) else {
            self.complete_from.get_or_insert(0);
            return;
        };
        let epoch = value.producer_epoch;
        // Above epoch 0, Empty need not be where an epoch began: a repeated InitProducerId writes it again.
        let is_first_ever = value.transaction_status == TransactionLogValue::EMPTY && epoch == 0;
        self.complete_from.get_or_insert(if is_first_ever { 0 } else { i32::from(epoch) + 1 });
        self.lowest_epoch.get_or_insert(epoch);

        // A coordinator whose append timed out goes on from its old state, although the record is in the log. So a
        // later record overrules an earlier one, and only Complete tells which decision was carried out.
        match value.transaction_status {
            TransactionLogValue::ONGOING => {
                self.lowest_used_epoch.get_or_insert(epoch);
                self.ongoing = Some(value);
                self.prepared = None;
            }
            TransactionLogValue::PREPARE_COMMIT | TransactionLogValue::PREPARE_ABORT => self.prepared = Some(value),
            TransactionLogValue::COMPLETE_COMMIT => self.complete(true),
            TransactionLogValue::COMPLETE_ABORT => self.complete(false),
            _ => {
                self.ongoing = None;
                self.prepared = None;
            }
        }
    }

    fn complete(&mut self, is_commit: bool) {
        let Some((ongoing, prepared)) = self.ongoing.take().zip(self.prepared.take()) else { return };
        for partition in partitions(&prepared) {
            let Some(tally) = self.tallies.get_mut(&(ongoing.producer_epoch, partition)) else { continue };
            tally.commits += u64::from(is_commit);
            tally.aborts += u64::from(!is_commit);
            if prepared.producer_epoch > ongoing.producer_epoch {
                tally.bumped = Some(if is_commit { Proof::Committed } else { Proof::Aborted });
            }
        }
    }

    /// Whether every transaction of this epoch has been fed.
    pub fn covers(&self, epoch: i16) -> bool {
        self.complete_from.is_some_and(|from| from <= i32::from(epoch))
    }

    /// Whether that is so of every epoch that it keeps track of.
    pub(super) fn covers_all(&self) -> bool {
        self.tallies.keys().all(|(epoch, _)| self.covers(*epoch))
    }

    /// What is proven of open records that all have this epoch. `markers` are the partition's markers of the epoch, if
    /// they could all be counted.
    pub fn proof(&self, epoch: i16, partition: &Partition, markers: Option<MarkerCount>) -> Option<Proof> {
        if !self.covers(epoch) {
            return None;
        }
        if epoch == 0 && self.lowest_epoch == Some(0) && self.lowest_used_epoch != Some(0) {
            return Some(Proof::NeverBegun);
        }
        let unfinished = self.ongoing.as_ref().filter(|ongoing| ongoing.producer_epoch == epoch);
        if unfinished.is_some_and(|ongoing| lists(ongoing, partition)) {
            return None;
        }
        let tally = self.tallies.get(&(epoch, partition.clone()))?;
        // If every transaction got its marker, the records are a write that belongs to none of them. A marker with a
        // higher epoch has not come, or the partition would show that epoch.
        let transactions = tally.commits + tally.aborts;
        let lacks_marker = tally.bumped.is_some() || markers.is_some_and(|count| count.all < transactions);
        // If each of the others has its marker, the records are those of the transaction that ended the epoch.
        if tally.bumped.is_some() && markers.is_some_and(|count| count.after_records == transactions - 1) {
            return tally.bumped;
        }
        // Otherwise nothing tells which of a v1 epoch's transactions wrote the records, so all must agree.
        match (tally.commits, tally.aborts) {
            (1.., 0) if lacks_marker => Some(Proof::Committed),
            (0, 1..) if lacks_marker => Some(Proof::Aborted),
            _ => None,
        }
    }
}

fn partitions(value: &TransactionLogValue) -> impl Iterator<Item = Partition> {
    let topics = value.transaction_partitions.iter().flatten();
    topics.flat_map(|topic| topic.partition_ids.iter().map(|index| (topic.topic.clone(), *index)))
}

fn lists(value: &TransactionLogValue, (name, index): &Partition) -> bool {
    value
        .transaction_partitions
        .iter()
        .flatten()
        .any(|topic| topic.topic == *name && topic.partition_ids.contains(index))
}

#[cfg(test)]
mod tests {
    use fencepost_protocol::transaction_log::TransactionLogTopic;

    use super::*;

    /// The proof for partition 0. Each word is a record: its status, its epoch, and the partitions that it lists.
    fn proof(records: &str, epoch: i16, markers: Option<u64>) -> Option<Proof> {
        proof_with(records, epoch, markers.map(|all| MarkerCount { all, after_records: all }))
    }

    fn proof_with(records: &str, epoch: i16, markers: Option<MarkerCount>) -> Option<Proof> {
        let partition = ("orders".to_owned(), 0);
        let mut history = TransactionHistory::new(7, [(epoch, partition.clone())]);
        for word in records.split(' ') {
            let fields: Vec<_> = word.split(':').collect();
            let statuses = ["empty", "open", "commit", "abort", "committed", "aborted"];
            let listed = fields[2..].iter().map(|index| index.parse().unwrap()).collect();
            let value = TransactionLogValue::default()
                .producer_id(7)
                .producer_epoch(fields[1].parse().unwrap())
                .transaction_status(statuses.iter().position(|status| *status == fields[0]).unwrap() as i8)
                .transaction_partitions(Some(vec![
                    TransactionLogTopic::default().topic("orders").partition_ids(listed),
                ]));
            history.push(Some(value));
        }
        history.proof(epoch, &partition, markers)
    }

    #[test]
    fn the_only_transaction_of_an_epoch_proves_its_decision() {
        assert_eq!(proof("empty:0 open:0:0:1 commit:1:0:1 committed:1", 0, None), Some(Proof::Committed));
        assert_eq!(proof("empty:2 empty:3 open:3:0 abort:4:0 aborted:4 empty:5", 3, None), Some(Proof::Aborted));
    }

    #[test]
    fn a_later_transaction_of_the_epoch_in_other_partitions_does_not_count() {
        let records = "empty:0 open:0:0 abort:0:0 aborted:0 open:0:1 commit:1:1 committed:1";
        assert_eq!(proof(records, 0, Some(0)), Some(Proof::Aborted));
    }

    #[test]
    fn transactions_of_one_epoch_that_disagree_prove_nothing() {
        assert_eq!(proof("empty:0 open:0:0 abort:0:0 aborted:0 open:0:0 commit:0:0 committed:0", 0, Some(0)), None);
    }

    #[test]
    fn the_abort_that_ended_an_epoch_is_proven_if_every_commit_before_it_has_its_marker() {
        let records = "empty:0 open:0:0 commit:0:0 committed:0 open:0:0 abort:1:0 aborted:1 empty:2 empty:3";
        assert_eq!([Some(1), Some(0), None].map(|count| proof(records, 0, count)), [Some(Proof::Aborted), None, None]);
    }

    #[test]
    fn a_marker_that_was_stored_twice_does_not_stand_in_for_a_lost_one() {
        let commit = "open:0:0 commit:0:0 committed:0";
        let records = format!("empty:0 {commit} {commit} open:0:0 abort:1:0 aborted:1");
        assert_eq!(proof_with(&records, 0, Some(MarkerCount { all: 2, after_records: 1 })), None);
    }

    #[test]
    fn a_commit_covers_open_records_only_if_its_marker_is_known_to_be_missing() {
        let records = "empty:0 open:0:0 commit:0:0 committed:0";
        assert_eq!(
            [Some(0), Some(1), None].map(|count| proof(records, 0, count)),
            [Some(Proof::Committed), None, None]
        );
    }

    #[test]
    fn an_epoch_whose_beginning_is_not_in_the_log_proves_nothing() {
        assert_eq!(proof("open:0:0 commit:1:0 committed:1", 0, Some(0)), None);
        assert_eq!(proof("empty:3 open:3:0 commit:4:0 committed:4", 3, Some(0)), None);
        assert_eq!(proof("empty:1", 0, Some(0)), None);
    }

    #[test]
    fn a_decision_that_the_coordinator_did_not_carry_out_proves_nothing() {
        assert_eq!(proof("empty:0 open:0:0 commit:1:0 abort:1:0 aborted:1", 0, None), Some(Proof::Aborted));
        assert_eq!(proof("empty:0 open:0:0 commit:0:0 committed:0 open:0:0 abort:0:0", 0, Some(0)), None);
    }

    #[test]
    fn a_first_epoch_without_a_transaction_stays_proven_after_a_fence() {
        assert_eq!(proof("empty:0 empty:1 open:1:1 commit:1:1 committed:1", 0, None), Some(Proof::NeverBegun));
        assert_eq!(proof("empty:0 open:0:1 commit:0:1 committed:0 empty:1", 0, Some(0)), None);
    }
}
