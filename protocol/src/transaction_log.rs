//! The records of `__transaction_state`, in which a coordinator stores each change of a transactional id.
//!
//! The format is the broker's own and no part of the wire protocol, so a version that is not known here is an error.

use bytes::Bytes;

use crate::wire::{Cause, Fault, Field, Reader, Writer, message};
use crate::{DecodeError, EncodeError};

const LATEST_VERSION: i16 = 1;

message! {
    /// The state of a transactional id after one change.
    TransactionLogValue {
        producer_id: i64,
        producer_epoch: i16,
        transaction_timeout_ms: i32,
        /// One of the constants of this type.
        transaction_status: i8,
        transaction_partitions: Option<Vec<TransactionLogTopic>>,
        transaction_last_update_timestamp_ms: i64,
        transaction_start_timestamp_ms: i64,
    }

    /// The partitions of one topic that a transaction has added.
    TransactionLogTopic {
        topic: String,
        partition_ids: Vec<i32>,
    }
}

impl TransactionLogValue {
    /// The status after InitProducerId.
    pub const EMPTY: i8 = 0;
    /// The status after a partition was added.
    pub const ONGOING: i8 = 1;
    /// The status after a commit was decided.
    pub const PREPARE_COMMIT: i8 = 2;
    /// The status after an abort was decided.
    pub const PREPARE_ABORT: i8 = 3;
    /// The status after the commit markers were written, or skipped.
    pub const COMPLETE_COMMIT: i8 = 4;
    /// The status after the abort markers were written, or skipped.
    pub const COMPLETE_ABORT: i8 = 5;

    /// Reads a record's value.
    pub fn from_bytes(bytes: &Bytes) -> Result<Self, DecodeError> {
        read(bytes).map_err(|fault| fault.decoding("TransactionLogValue", None))
    }

    /// Writes a record's value: version 1 if `flexible`, as from `transaction.version` 1 on, and else version 0.
    pub fn to_bytes(&self, flexible: bool) -> Result<Vec<u8>, EncodeError> {
        let version = i16::from(flexible);
        let mut writer = Writer::new(version, flexible);
        writer.put(&version.to_be_bytes());
        self.encode(&mut writer).map_err(|fault| fault.encoding("TransactionLogValue", version))?;
        Ok(Vec::from(writer.into_segments()).concat())
    }
}

/// The key of a transactional id's records.
pub fn key(transactional_id: &str) -> Result<Vec<u8>, EncodeError> {
    let length = Writer::bounded(transactional_id.len(), i16::MAX.into());
    let length = length.map_err(|fault| fault.encoding("TransactionLogKey", 0))? as i16;
    Ok([&[0, 0], &length.to_be_bytes(), transactional_id.as_bytes()].concat())
}

/// The transactional id in a record's key, which is version 0 and then a string with a length of two bytes.
pub fn transactional_id(key: &[u8]) -> Option<&[u8]> {
    key.strip_prefix(&[0, 0])?.get(2..)
}

fn read(bytes: &Bytes) -> Result<TransactionLogValue, Fault> {
    let mut reader = Reader::new(bytes, 0, false);
    reader.version = i16::decode(&mut reader)?;
    if !(0..=LATEST_VERSION).contains(&reader.version) {
        return Err(Fault::new(Cause::Version { oldest: 0, newest: LATEST_VERSION }));
    }
    reader.flexible = reader.version >= 1;
    let value = TransactionLogValue::decode(&mut reader)?;
    reader.finish()?;
    Ok(value)
}
