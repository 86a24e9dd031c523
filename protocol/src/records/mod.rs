//! Record batches: building, compressing and reading them, with no allocation for each record.
//!
//! A producer appends to a [`BatchBuilder`], may pass the result through a [`Compressor`], and calls [`stamp`] last.
//! A consumer splits a partition's bytes with [`Batches`], may pass a batch's payload through a [`Decompressor`], and
//! reads borrowed [`RecordView`]s. Only the format that Kafka has written since 0.11 (magic 2) is supported.
//!
//! ```
//! use fencepost_protocol::records::{BatchBuilder, Batches, Compression, Compressor, Decompressor, Stamp, stamp};
//!
//! let mut builder = BatchBuilder::new(Vec::new());
//! builder.append(1_700_000_000_000, Some(b"key"), Some(b"value"), &[]);
//! let mut sent = Vec::new();
//! Compressor::default().compress(Compression::Lz4, &builder.finish(), &mut sent)?;
//! stamp(&mut sent, Stamp::NONE);
//!
//! let batch = Batches::new(sent.into()).next().expect("one batch")?;
//! batch.verify_crc()?;
//! let mut payload = Vec::new();
//! Decompressor::default().decompress(batch.compression()?, &batch.payload(), &mut payload, 1 << 20)?;
//! let record = batch.records(&payload).next().expect("one record")?;
//! assert_eq!(record.value(), Some(&b"value"[..]));
//! # Ok::<(), fencepost_protocol::records::RecordError>(())
//! ```

mod batch;
mod builder;
mod compression;
mod error;
mod header;
mod layout;
mod marker;
mod record;
mod varint;

pub use batch::{Batches, RawBatch};
pub use builder::{BatchBuilder, Stamp, set_base_offset, stamp};
pub use compression::{Compression, Compressor, Decompressor, UnknownCompression};
pub use error::RecordError;
pub use header::{Header, Headers};
pub use layout::HEADER_LEN;
pub use marker::{Marker, marker_batch};
pub use record::{RecordView, Records};
