//! Follows one transaction through one partition's batches, up to the marker that ends it.

use fencepost_client::seam::Identity;
use fencepost_protocol::records::{RawBatch, RecordError};

use crate::Finding;

/// The first marker of the producer id is the verdict, at whatever epoch. It counts only after one of the
/// transaction's own batches, since without that it may belong to a later transaction.
#[derive(Debug)]
pub(super) struct Scan {
    writer: Identity,
    first: i64,
    last: i64,
    /// The offset to read next.
    pub(super) position: i64,
    /// An offset of the last batch of the transaction that was seen.
    pub(super) witness: Option<i64>,
}

impl Scan {
    pub(super) fn new(writer: Identity, (first, last): (i64, i64)) -> Self {
        Self { writer, first, last, position: first, witness: None }
    }

    /// Takes the next batch, and returns the finding once there is one.
    pub(super) fn read(&mut self, batch: &RawBatch) -> Result<Option<Finding>, RecordError> {
        if batch.last_offset() < self.position {
            return Ok(None);
        }
        self.position = batch.last_offset() + 1;
        if batch.is_control() && batch.producer_id() == self.writer.id {
            return Ok(Some(match batch.marker()? {
                Some(_) if self.witness.is_none() => Finding::Gone,
                Some(_) if batch.base_offset() <= self.last => Finding::Torn,
                Some(marker) if marker.committed => Finding::Committed,
                Some(_) => Finding::Aborted,
                // Compaction has taken the marker out of its batch.
                None => Finding::Gone,
            }));
        }
        if self.is_witness(batch) {
            batch.verify_crc()?;
            self.witness = Some(batch.last_offset());
        }
        Ok((self.witness.is_none() && self.position > self.last).then_some(Finding::Gone))
    }

    /// An emptied batch is no witness: the cleaner keeps a producer's last one even after it has dropped the marker.
    pub(super) fn is_witness(&self, batch: &RawBatch) -> bool {
        (batch.producer_id(), batch.producer_epoch()) == (self.writer.id, self.writer.epoch)
            && batch.is_transactional()
            && !batch.is_control()
            && batch.count() > 0
            && self.first <= batch.base_offset()
            && batch.last_offset() <= self.last
    }

    /// Whether every offset of the transaction has been passed.
    pub(super) fn is_past_the_records(&self) -> bool {
        self.position > self.last
    }

    /// Goes on at the log's new start. What was seen before it no longer counts.
    pub(super) fn skip_to(&mut self, log_start: i64) -> Option<Finding> {
        let ahead = log_start > self.position && log_start <= self.last;
        (self.position, self.witness) = (log_start, None);
        (!ahead).then_some(Finding::Gone)
    }
}

#[cfg(test)]
mod tests {
    use fencepost_protocol::records::{BatchBuilder, Batches, Stamp, marker_batch, set_base_offset, stamp};

    use super::*;

    #[derive(Clone, Copy)]
    enum Entry {
        Data(i64, i16),
        Emptied,
        Commit(i64),
        Abort(i64),
    }
    use Entry::{Abort, Commit, Data, Emptied};

    /// The finding for producer 7 at epoch 3, which wrote offsets 10 to 12.
    fn scan(log: &[(i64, Entry)]) -> Option<Finding> {
        let mut scan = Scan::new(Identity { id: 7, epoch: 3 }, (10, 12));
        log.iter().find_map(|&(offset, entry)| {
            let data = |producer_id, producer_epoch, records| {
                let mut builder = BatchBuilder::new(Vec::new());
                (0..records).for_each(|_| builder.append(0, None, Some(b"x"), &[]));
                let mut bytes = builder.finish();
                stamp(&mut bytes, Stamp { producer_id, producer_epoch, base_sequence: 0, transactional: true });
                bytes
            };
            let mut bytes = match entry {
                Data(id, epoch) => data(id, epoch, 1),
                Emptied => data(7, 3, 0),
                Commit(id) => marker_batch(id, 4, true, 0, 0),
                Abort(id) => marker_batch(id, 9, false, 0, 0),
            };
            set_base_offset(&mut bytes, offset);
            scan.read(&Batches::new(bytes.into()).next().unwrap().unwrap()).unwrap()
        })
    }

    #[test]
    fn the_first_marker_of_the_producer_decides_at_any_epoch() {
        let records = [(10, Data(7, 3)), (11, Abort(8)), (12, Data(7, 3)), (13, Commit(8))];
        assert_eq!(scan(&records), None);
        assert_eq!(scan(&[&records[..], &[(14, Abort(7)), (15, Commit(7))]].concat()), Some(Finding::Aborted));
        assert_eq!(scan(&[&records[..], &[(14, Commit(7)), (15, Abort(7))]].concat()), Some(Finding::Committed));
    }

    #[test]
    fn a_marker_among_the_records_is_a_tear() {
        assert_eq!(scan(&[(10, Data(7, 3)), (11, Abort(7)), (12, Data(7, 3)), (13, Commit(7))]), Some(Finding::Torn));
    }

    #[test]
    fn a_marker_without_one_of_the_transactions_batches_proves_nothing() {
        for remains in [(12, Emptied), (12, Data(7, 4)), (12, Data(8, 3)), (20, Data(7, 3)), (9, Data(7, 3))] {
            assert_eq!(scan(&[remains, (21, Commit(7))]), Some(Finding::Gone));
        }
    }
}
