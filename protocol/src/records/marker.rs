//! The control record that ends a transaction in a partition.
//!
//! Its key is a version and a type, and its value a version and the coordinator's epoch. Later versions may only add
//! to the end of either.

use super::{BatchBuilder, Compression, HEADER_LEN, RawBatch, RecordError, Stamp, layout, stamp};

const VERSION: i16 = 0;
const ABORT: i16 = 0;
const COMMIT: i16 = 1;

/// How a transaction ended. The batch that holds it says whose it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Marker {
    /// False for an abort.
    pub committed: bool,
    /// The epoch of the coordinator that wrote the marker.
    pub coordinator_epoch: i32,
}

impl Marker {
    pub(super) fn read(batch: &RawBatch) -> Result<Option<Self>, RecordError> {
        if !batch.is_control() {
            return Ok(None);
        }
        // One bit tells a commit from an abort.
        batch.verify_crc()?;
        if batch.count() == 0 {
            return Ok(None);
        }
        let malformed = |reason| RecordError::malformed(batch.base_offset(), reason);
        if batch.compression()? != Compression::None {
            return Err(malformed("it is a control batch, yet compressed"));
        }
        let Some(record) = batch.records(&batch.as_bytes()[HEADER_LEN..]).next().transpose()? else {
            return Ok(None);
        };
        let kind = versioned(record.key()).ok_or_else(|| malformed("its control record has no type"))?;
        let committed = match i16::from_be_bytes(kind) {
            ABORT => false,
            COMMIT => true,
            _ => return Ok(None),
        };
        let epoch = versioned(record.value()).ok_or_else(|| malformed("its marker has no coordinator epoch"))?;
        Ok(Some(Self { committed, coordinator_epoch: i32::from_be_bytes(epoch) }))
    }
}

/// The `N` bytes that follow a valid version.
fn versioned<const N: usize>(bytes: Option<&[u8]>) -> Option<[u8; N]> {
    let (version, rest) = bytes?.split_first_chunk()?;
    rest.first_chunk().copied().filter(|_| i16::from_be_bytes(*version) >= VERSION)
}

/// A control batch that ends a transaction, as a broker writes it, at offset 0 and with a valid CRC.
pub fn marker_batch(
    producer_id: i64,
    producer_epoch: i16,
    committed: bool,
    coordinator_epoch: i32,
    timestamp: i64,
) -> Vec<u8> {
    let kind = if committed { COMMIT } else { ABORT };
    let key = [VERSION.to_be_bytes(), kind.to_be_bytes()].concat();
    let value = [&VERSION.to_be_bytes()[..], &coordinator_epoch.to_be_bytes()].concat();
    let mut builder = BatchBuilder::new(Vec::new());
    builder.append(timestamp, Some(&key), Some(&value), &[]);
    let mut batch = builder.finish();
    layout::set_attributes(&mut batch, layout::CONTROL_BIT, layout::CONTROL_BIT);
    stamp(&mut batch, Stamp { producer_id, producer_epoch, transactional: true, ..Stamp::NONE });
    batch
}
