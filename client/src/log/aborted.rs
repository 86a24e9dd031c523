//! Tells the batches of aborted transactions from the rest, in one reply to a read_committed fetch.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fencepost_protocol::messages::fetch::AbortedTransaction;
use fencepost_protocol::records::{RawBatch, RecordError};

/// The aborted transactions of one reply. Each runs from its first offset to its producer's next abort marker.
#[derive(Debug)]
pub(crate) struct AbortedFilter {
    /// The transactions that begin after the batches seen so far, the nearest last.
    ahead: Vec<AbortedTransaction>,
    /// The producers whose aborted transaction has begun and not yet ended.
    inside: BTreeSet<i64>,
}

impl AbortedFilter {
    pub(crate) fn new(mut listed: Vec<AbortedTransaction>) -> Self {
        listed.sort_unstable_by_key(|transaction| Reverse(transaction.first_offset));
        Self { ahead: listed, inside: BTreeSet::new() }
    }

    /// Whether the batch holds aborted records. It must be given every batch of the reply in order, markers included.
    pub(crate) fn hides(&mut self, batch: &RawBatch) -> Result<bool, RecordError> {
        while let Some(reached) = self.ahead.pop_if(|transaction| transaction.first_offset <= batch.last_offset()) {
            self.inside.insert(reached.producer_id);
        }
        if batch.marker()?.is_some_and(|marker| !marker.committed) {
            self.inside.remove(&batch.producer_id());
        }
        Ok(batch.is_transactional() && !batch.is_control() && self.inside.contains(&batch.producer_id()))
    }
}
