//! Record batches, their codecs, and which of them a reader of committed records may see.

use bytes::Bytes;
use fencepost_client::seam::visible_offsets;
use fencepost_protocol::messages::fetch::AbortedTransaction;
use fencepost_protocol::records::{
    BatchBuilder, Batches, Compression, Compressor, Decompressor, Header, RawBatch, Stamp, marker_batch,
    set_base_offset, stamp,
};

/// What a batch may decompress to.
pub(crate) const LIMIT: usize = 1 << 20;

type Contents = Vec<(i64, Option<Vec<u8>>, Option<Vec<u8>>, Vec<(Vec<u8>, Option<Vec<u8>>)>)>;

/// The input is a partition's bytes, with checksums ignored. Records that read can be written and read again.
pub(crate) fn batches(input: &[u8]) -> bool {
    let mut accepted = false;
    for batch in Batches::new(Bytes::copy_from_slice(input)).flatten() {
        drop((batch.marker(), batch.verify_crc()));
        let Some(records) = contents(&batch, LIMIT) else { continue };
        let mut builder = BatchBuilder::new(Vec::new());
        for (timestamp, key, value, headers) in &records {
            let headers: Vec<_> =
                headers.iter().map(|(key, value)| Header::from_parts(key, value.as_deref())).collect();
            builder.append(*timestamp, key.as_deref(), value.as_deref(), &headers);
        }
        let mut written = Vec::new();
        Compressor::default().compress(batch.compression().unwrap(), &builder.finish(), &mut written).unwrap();
        stamp(&mut written, Stamp::NONE);
        let again = Batches::new(written.into()).next().unwrap().unwrap();
        assert_eq!((again.verify_crc(), contents(&again, 4 * LIMIT)), (Ok(()), Some(records)));
        accepted = true;
    }
    accepted
}

/// A batch's first few thousand records and headers, if all of it reads.
fn contents(batch: &RawBatch, limit: usize) -> Option<Contents> {
    let mut payload = batch.payload().to_vec();
    if batch.compression().ok()? != Compression::None {
        Decompressor::default().decompress(batch.compression().ok()?, &batch.payload(), &mut payload, limit).ok()?;
        assert!(payload.len() <= limit);
    }
    batch.records(&payload).try_for_each(|record| record.map(drop)).ok()?;
    let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let records = batch.records(&payload).flatten().take(4000).map(|record| {
        let headers = record.headers().take(16).map(|header| (header.key_bytes().to_vec(), own(header.value())));
        (record.timestamp(), own(record.key()), own(record.value()), headers.collect())
    });
    Some(records.collect())
}

/// The input is the offset to read from, and a byte for each batch of a log: its producer, and what it is.
///
/// The batches that are shown are those outside transactions, and those whose producer's next marker commits.
pub(crate) fn isolation(input: &[u8]) -> bool {
    let Some((&from, steps)) = input.split_first() else { return false };
    let (from, mut log, mut aborted, mut expected) = (i64::from(from), Vec::new(), Vec::new(), Vec::new());
    let mut open: [Vec<i64>; 4] = Default::default();
    // Every transaction ends, as it has below the last stable offset.
    for (offset, step) in (0..).zip(steps.iter().copied().chain([8, 9, 10, 11])) {
        let (producer, producer_id) = (usize::from(step & 3), i64::from(step & 3));
        let data = |transactional| {
            let mut builder = BatchBuilder::new(Vec::new());
            builder.append(0, None, None, &[]);
            let mut batch = builder.finish();
            stamp(&mut batch, Stamp { producer_id, producer_epoch: 0, base_sequence: 0, transactional });
            batch
        };
        let mut batch = match step >> 2 & 7 {
            0 => (expected.push(offset), data(false)).1,
            1 => (expected.append(&mut open[producer]), marker_batch(producer_id, 0, true, 0, 0)).1,
            2 => {
                let first = std::mem::take(&mut open[producer]).first().copied().filter(|_| offset >= from);
                aborted.extend(
                    first.map(|first| AbortedTransaction::default().producer_id(producer_id).first_offset(first)),
                );
                marker_batch(producer_id, 0, false, 0, 0)
            }
            _ => (open[producer].push(offset), data(true)).1,
        };
        set_base_offset(&mut batch, offset);
        log.extend(batch.into_iter().filter(|_| offset >= from));
    }
    expected.retain(|offset| *offset >= from);
    expected.sort_unstable();
    assert_eq!(visible_offsets(log.into(), aborted, from), expected);
    !expected.is_empty()
}
