//! Checks that what arrived is what the workload asked for.

use std::hash::{DefaultHasher, Hash, Hasher};

use fencepost_protocol::records::{Compression, Decompressor, RawBatch};
use race_workload::{Corpus, Result};

use crate::workloads::Workload;

const LARGEST_PAYLOAD: usize = 1 << 28;

/// Sums up batches, one partition after another.
#[derive(Default)]
pub struct Audit {
    records: usize,
    checksum: u64,
    compressed_records: usize,
    commit_markers: usize,
    /// The most records that one marker has committed, and those that wait for the next.
    longest_run: usize,
    unmarked: usize,
    stored_bytes: usize,
    decompressor: Decompressor,
    payload: Vec<u8>,
}

impl Audit {
    pub fn add(&mut self, batch: &RawBatch, codec: Compression) -> Result<()> {
        batch.verify_crc()?;
        if !batch.is_transactional() {
            return Err(format!("{batch:?} is outside any transaction").into());
        }
        if batch.is_control() {
            if batch.marker()?.is_none_or(|marker| !marker.committed) {
                return Err(format!("{batch:?} is not a commit marker").into());
            }
            self.commit_markers += 1;
            self.longest_run = self.longest_run.max(std::mem::take(&mut self.unmarked));
            return Ok(());
        }

        // Some clients leave a batch as it is when the codec does not shrink it.
        match batch.compression()? {
            used if used == codec => self.compressed_records += batch.count() as usize,
            Compression::None => {}
            used => return Err(format!("{batch:?} is in {used}, and not in {codec}").into()),
        }
        self.decompressor.decompress(batch.compression()?, &batch.payload(), &mut self.payload, LARGEST_PAYLOAD)?;
        for record in batch.records(&self.payload) {
            let record = record?;
            self.records += 1;
            self.checksum = self.checksum.wrapping_add(hash(record.key(), record.value()));
        }
        self.unmarked += batch.count() as usize;
        self.stored_bytes += batch.as_bytes().len();
        Ok(())
    }

    /// Fails unless the batches held the records of a warm-up and of a run, each once. Returns the bytes of a record.
    pub fn check_records(&self, workload: &Workload, corpus: Corpus, warm_up: usize) -> Result<f64> {
        let expected = warm_up + workload.records;
        if self.records != expected {
            return Err(format!("{} records arrived, and not {expected}", self.records).into());
        }
        let records = (0..warm_up).chain(0..workload.records).map(|index| corpus.record(index));
        if self.checksum != records.map(|(key, value)| hash(key, Some(value))).fold(0, u64::wrapping_add) {
            return Err("the records that arrived are not the ones that were to be sent".into());
        }
        if self.compressed_records < expected / 2 {
            return Err(format!("most records are not in {}", workload.codec).into());
        }
        Ok(self.stored_bytes as f64 / expected as f64)
    }

    /// Fails if there are too few markers for the transactions that were asked for, or too many records between two.
    pub fn check_commits(&self, workload: &Workload) -> Result<()> {
        let is_sized = !workload.copy && workload.per_millisecond == 0;
        let transactions = if is_sized { self.records.div_ceil(workload.per_transaction) } else { 1 };
        // Keys take a large transaction to every partition, and each gets a marker.
        let is_spread = workload.key_bytes > 0 && is_sized;
        let markers = transactions * if is_spread { workload.partitions as usize * 9 / 10 } else { 1 };
        if self.commit_markers < markers {
            return Err(format!("{transactions} transactions left only {} markers", self.commit_markers).into());
        }
        if is_sized && workload.producers == 1 && self.longest_run > workload.per_transaction {
            return Err(format!("one marker commits {} records", self.longest_run).into());
        }
        Ok(())
    }
}

fn hash(key: Option<&[u8]>, value: Option<&[u8]>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (key, value).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use fencepost_protocol::records::{BatchBuilder, Batches, Stamp, stamp};

    use super::*;
    use crate::workloads::WORKLOADS;

    fn audit(indexes: &[usize], codec: Compression) -> Result<f64> {
        let workload = Workload { records: 3, distinct: 4, codec, ..WORKLOADS[0] };
        let corpus = Corpus::new(crate::corpus::generate(&workload), workload.key_bytes, workload.value_bytes);
        let mut builder = BatchBuilder::new(Vec::new());
        for (key, value) in indexes.iter().map(|&index| corpus.record(index)) {
            builder.append(0, key, Some(value), &[]);
        }
        let mut batch = builder.finish();
        stamp(&mut batch, Stamp { transactional: true, ..Stamp::NONE });

        let mut audit = Audit::default();
        audit.add(&Batches::new(batch.into()).next().ok_or("no batch")??, codec)?;
        assert!(audit.check_commits(&workload).is_err(), "there is no marker");
        audit.check_records(&workload, corpus, 0)
    }

    #[test]
    fn a_commit_that_is_left_out_is_noticed() {
        let passes = |key_bytes, commit_markers, longest_run| {
            let workload = Workload { per_transaction: 100, key_bytes, partitions: 10, ..WORKLOADS[0] };
            Audit { records: 400, commit_markers, longest_run, ..Audit::default() }.check_commits(&workload).is_ok()
        };
        assert!(passes(0, 4, 100) && passes(16, 40, 10));
        assert!(!passes(0, 3, 100) && !passes(0, 4, 101) && !passes(16, 30, 20));
    }

    #[test]
    fn a_reader_that_repeats_one_record_for_another_has_another_sum() {
        let workload = Workload { distinct: 4, ..WORKLOADS[0] };
        let corpus = Corpus::new(crate::corpus::generate(&workload), workload.key_bytes, workload.value_bytes);
        let sum = |indexes: [usize; 2]| {
            let mut tally = race_workload::Tally::default();
            indexes.into_iter().for_each(|index| tally.touch(corpus.record(index).1));
            tally.touched
        };
        assert_ne!(sum([0, 1]), sum([0, 0]));
    }

    #[test]
    fn only_the_right_records_in_the_right_codec_pass() {
        assert!(audit(&[2, 0, 1], Compression::None).is_ok());
        for wrong in [&[0, 1][..], &[0, 1, 1], &[0, 1, 2, 2], &[0, 1, 3]] {
            assert!(audit(wrong, Compression::None).is_err(), "{wrong:?} passed");
        }
        assert!(audit(&[0, 1, 2], Compression::Lz4).is_err());
    }
}
