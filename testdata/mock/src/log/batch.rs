//! Checking a client's batch, and filling in the fields that are the broker's.

use std::ops::Range;

use bytes::Bytes;
use fencepost_protocol::ErrorCode;
use fencepost_protocol::records::{
    Batches, Compression, Decompressor, RawBatch, RecordError, RecordView, Stamp, stamp,
};

use crate::cluster::{Millis, Refusal, TopicConfig};

const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;

const LEADER_EPOCH: Range<usize> = 12..16;
const LOW_ATTRIBUTES: usize = 22;
const LOG_APPEND_TIME: u8 = 1 << 3;
const MAX_TIMESTAMP: Range<usize> = 35..43;

/// The one batch that a Produce request must have for each partition.
pub(crate) fn only_batch(records: Option<&Bytes>) -> Result<RawBatch, Refusal> {
    let mut batches = Batches::new(records.cloned().unwrap_or_default());
    match (batches.next(), batches.next()) {
        (Some(Ok(batch)), None) => Ok(batch),
        (Some(Err(error)), _) => Err(invalid(error)),
        _ => Err(invalid("a request must have exactly one whole batch for each partition")),
    }
}

/// Checks all that does not depend on the log, and returns the latest of the records' timestamps.
pub(crate) fn validate(batch: &RawBatch, config: &TopicConfig) -> Result<Millis, Refusal> {
    if batch.base_offset() != 0 {
        return Err(invalid("a client's batch must have base offset 0"));
    }
    let (size, limit) = (batch.as_bytes().len(), config.max_message_bytes());
    if size > limit {
        let message = format!("the batch has {size} bytes, and the topic's max.message.bytes is {limit}");
        return Err(Refusal::new(ErrorCode::MESSAGE_TOO_LARGE, message));
    }
    batch.verify_crc().map_err(|error| Refusal::new(ErrorCode::CORRUPT_MESSAGE, error))?;
    if batch.last_offset() + 1 != i64::from(batch.count()) {
        return Err(invalid("the batch's record count does not match its offsets"));
    }
    if batch.is_control() {
        return Err(invalid("only a broker writes control batches"));
    }
    if batch.producer_id() >= 0 && batch.base_sequence() < 0 {
        return Err(invalid("a batch with a producer id needs a sequence number"));
    }

    let (mut count, mut in_order, mut keyed, mut latest) = (0, true, true, -1);
    let read = for_each_record(batch, |record| {
        in_order &= record.offset() == count;
        keyed &= record.key().is_some();
        latest = latest.max(record.timestamp());
        count += 1;
    });
    match read {
        Err(error @ RecordError::OverLimit { .. }) => Err(Refusal::new(ErrorCode::MESSAGE_TOO_LARGE, error)),
        Err(error @ RecordError::CodecOff { .. }) => Err(Refusal::new(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, error)),
        Err(error) => Err(invalid(error)),
        Ok(()) if !in_order => Err(invalid("the records' offsets must count up from 0")),
        Ok(()) if !keyed && config.has_policy("compact") => Err(invalid("a compacted topic takes no null key")),
        Ok(()) => Ok(latest),
    }
}

pub(crate) fn for_each_record(batch: &RawBatch, mut visit: impl FnMut(RecordView<'_>)) -> Result<(), RecordError> {
    let payload = match batch.compression()? {
        Compression::None => batch.payload(),
        codec => {
            let mut plain = Vec::new();
            Decompressor::default().decompress(codec, &batch.payload(), &mut plain, MAX_DECOMPRESSED_BYTES)?;
            plain.into()
        }
    };
    batch.records(&payload).try_for_each(|record| record.map(&mut visit))
}

/// Sets the latest timestamp in `bytes`, which are a copy of `batch`, and whose time that is.
pub(crate) fn set_time(bytes: &mut [u8], batch: &RawBatch, timestamp: Millis, log_append_time: bool) {
    if (timestamp, log_append_time) == (batch.max_timestamp(), batch.is_log_append_time()) {
        return;
    }
    bytes[MAX_TIMESTAMP].copy_from_slice(&timestamp.to_be_bytes());
    bytes[LOW_ATTRIBUTES] =
        bytes[LOW_ATTRIBUTES] & !LOG_APPEND_TIME | if log_append_time { LOG_APPEND_TIME } else { 0 };
    // Stamping it as it was stamped renews the checksum.
    let (producer_id, producer_epoch) = (batch.producer_id(), batch.producer_epoch());
    let (base_sequence, transactional) = (batch.base_sequence(), batch.is_transactional());
    stamp(bytes, Stamp { producer_id, producer_epoch, base_sequence, transactional });
}

pub(super) fn set_leader_epoch(bytes: &mut [u8], epoch: i32) {
    bytes[LEADER_EPOCH].copy_from_slice(&epoch.to_be_bytes());
}

fn invalid(reason: impl std::fmt::Display) -> Refusal {
    Refusal::new(ErrorCode::INVALID_RECORD, reason)
}
