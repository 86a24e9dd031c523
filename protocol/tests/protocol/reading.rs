//! Reads batches to the end, as a consumer would, into values that tests can compare.

use bytes::Bytes;
use fencepost_protocol::records::{
    BatchBuilder, Batches, Compression, Decompressor, Header, RawBatch, RecordError, Stamp, set_base_offset, stamp,
};

pub(crate) const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

pub(crate) fn enabled_codecs() -> impl Iterator<Item = Compression> {
    CODECS.into_iter().filter(|codec| codec.is_enabled())
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Record {
    pub(crate) fn borrowed_headers(&self) -> Vec<Header<'_>> {
        self.headers.iter().map(|(key, value)| Header::from_parts(key, value.as_deref())).collect()
    }
}

pub(crate) fn only_batch(bytes: impl Into<Bytes>) -> RawBatch {
    let mut batches = Batches::new(bytes.into());
    let batch = batches.next().unwrap().unwrap();
    assert_eq!(batches.leftover(), 0);
    batch
}

pub(crate) fn records(batch: &RawBatch) -> Result<Vec<Record>, RecordError> {
    let mut payload = Vec::new();
    Decompressor::default().decompress(batch.compression()?, &batch.payload(), &mut payload, 1 << 20)?;
    let mut records = Vec::new();
    for view in batch.records(&payload) {
        let view = view?;
        let headers: Vec<_> =
            view.headers().map(|header| (header.key_bytes().to_vec(), header.value().map(Vec::from))).collect();
        assert_eq!(headers.len(), view.headers().len());
        records.push(Record {
            offset: view.offset(),
            timestamp: view.timestamp(),
            key: view.key().map(Vec::from),
            value: view.value().map(Vec::from),
            headers,
        });
    }
    Ok(records)
}

/// An uncompressed batch with one record for each value.
pub(crate) fn batch_of(base_offset: i64, values: &[&[u8]]) -> Vec<u8> {
    let mut builder = BatchBuilder::new(Vec::new());
    for value in values {
        builder.append(0, None, Some(value), &[]);
    }
    let mut batch = builder.finish();
    stamp(&mut batch, Stamp::NONE);
    set_base_offset(&mut batch, base_offset);
    batch
}
