//! Reading one transactional id's records from `__transaction_state`, which takes the Read ACL on that topic.

use fencepost_protocol::records::RawBatch;
use fencepost_protocol::transaction_log::{TransactionLogValue, transactional_id};

use super::{Limit, Log, RecordDecoder, TransactionHistory};
use crate::consumer::Isolation;
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::request::{FanOut, ListOffsets, left_out, partition_for};

const STATE_TOPIC: &str = "__transaction_state";
/// How far from the log's end each attempt starts. The id shares its partition with many others.
const DISTANCES: [i64; 3] = [1 << 10, 1 << 16, i64::MAX];

/// Feeds the id's records to `empty`, from as far back as it needs. It gives `None` if they changed under the read.
pub async fn read_transaction_log(
    fan_out: &FanOut<'_>,
    id: &str,
    empty: TransactionHistory,
) -> Result<Option<TransactionHistory>> {
    let topic = fan_out.topics(&[STATE_TOPIC.to_owned()]).await.into_values().next().ok_or_else(left_out)??;
    let index = partition_for(id, topic.partitions.len());
    let ends = fan_out.ask(&ListOffsets::high_watermark(), vec![(STATE_TOPIC.to_owned(), index)]).await;
    let end = ends.into_values().next().ok_or_else(left_out)??.ok_or_else(left_out)?;
    let log =
        Log::open(fan_out.client, STATE_TOPIC, index, None, Limit::Deadline(fan_out.deadline().instant())).await?;

    let mut decoder = RecordDecoder::default();
    for distance in DISTANCES {
        let from = end.saturating_sub(distance).max(0);
        let mut history = empty.clone();
        let mut first_offset = None;
        let mut reader = log.read(from..end, Isolation::ReadUncommitted);
        while let Some(batch) = reader.next().await? {
            for (offset, value) in changes(&mut decoder, &batch, id)? {
                first_offset.get_or_insert(offset);
                history.push(value);
            }
        }
        if history.covers_all() || from == 0 {
            // The cleaner removes an id's records oldest first, so while the first is there, none was removed meanwhile.
            let Some(first) = first_offset else { return Ok(None) };
            let Some(batch) = log.read(first..first + 1, Isolation::ReadUncommitted).next().await? else { break };
            let is_intact = changes(&mut decoder, &batch, id)?.iter().any(|(offset, _)| *offset == first);
            return Ok((is_intact && reader.position() >= end).then_some(history));
        }
    }
    Ok(None)
}

/// The id's records in a batch, each with its offset. A tombstone has no value.
fn changes(decoder: &mut RecordDecoder, batch: &RawBatch, id: &str) -> Result<Vec<(i64, Option<TransactionLogValue>)>> {
    let mut changes = Vec::new();
    for record in decoder.records(batch)? {
        let record = record?;
        if record.key().and_then(transactional_id) == Some(id.as_bytes()) {
            let value = record.value().map(|value| TransactionLogValue::from_bytes(&value.to_vec().into())).transpose();
            changes.push((record.offset(), value.map_err(|cause| Error::new(ErrorKind::Malformed, cause))?));
        }
    }
    Ok(changes)
}
