//! Each change of a transactional id as a record of `__transaction_state`. The coordinator never reads them back.

use fencepost_protocol::records::{BatchBuilder, Stamp, stamp};
use fencepost_protocol::transaction_log::{self, TransactionLogTopic, TransactionLogValue};

use super::{Cluster, Coordinated};
use crate::coordinator::{State, Transaction};

/// Stands in for compaction, which also removes an id's records oldest first.
const RECORDS_KEPT: i64 = 1000;

impl Cluster {
    /// Appends the id's state if that has changed, or a tombstone if the id is gone. The log has its own bound, and so
    /// stays outside the memory limit.
    pub(super) fn log_change(&mut self, id: &str) {
        let value = match self.transactions.get_mut(id) {
            Ok((txn, _)) if !txn.unlogged => return,
            Ok((txn, _)) => {
                txn.unlogged = false;
                Some(log_value(txn).to_bytes(self.settings.transaction_version >= 1).expect("a topic's name is short"))
            }
            Err(_) => None,
        };
        let Ok(key) = transaction_log::key(id) else { return };
        let mut batch = BatchBuilder::new(Vec::new());
        batch.append(self.now, Some(&key), value.as_deref(), &[]);
        let mut batch = batch.finish();
        stamp(&mut batch, Stamp::NONE);

        let Ok(partition) = self.partition_mut(Coordinated::Transaction.topic(), self.shard(id)) else { return };
        partition.log.append(batch, partition.last_led_epoch).expect("the batch is well formed");
        partition.log.delete_before(partition.log.end() - RECORDS_KEPT);
    }
}

fn log_value(txn: &Transaction) -> TransactionLogValue {
    let keys = Vec::from_iter(&txn.partitions);
    let topics = keys.chunk_by(|a, b| a.0 == b.0).map(|run| {
        TransactionLogTopic::default().topic(&run[0].0).partition_ids(run.iter().map(|key| key.1).collect())
    });
    let status = match txn.state {
        State::Empty => TransactionLogValue::EMPTY,
        State::Ongoing => TransactionLogValue::ONGOING,
        State::Prepare { commit: true } => TransactionLogValue::PREPARE_COMMIT,
        State::Prepare { commit: false } => TransactionLogValue::PREPARE_ABORT,
        State::Complete { commit: true } => TransactionLogValue::COMPLETE_COMMIT,
        State::Complete { commit: false } => TransactionLogValue::COMPLETE_ABORT,
    };
    let mut value = TransactionLogValue::default()
        .producer_id(txn.producer.id)
        .producer_epoch(txn.producer.epoch)
        .transaction_timeout_ms(txn.timeout)
        .transaction_status(status)
        .transaction_last_update_timestamp_ms(txn.updated_at)
        .transaction_start_timestamp_ms(txn.started_at);
    value.transaction_partitions = (txn.state != State::Empty).then(|| topics.collect());
    value
}
