//! The body of a stored token.

use std::sync::Arc;

use bytes::BufMut;
use fencepost_client::seam::Identity;
use fencepost_protocol::Uuid;

use super::{Contents, Reopenable, TokenPartition};
use crate::Protocol;
use crate::stored::{Format, Reader, Unreadable, put_text};

pub(super) static FORMAT: Format = Format { name: "token", magic: *b"FPT", version: 2, prefix: "fencepost_" };
static FORMAT_1: Format = Format { version: 1, ..FORMAT };
const HAS_OFFSETS: u8 = 1;
/// Format 2 adds this flag, and the start time that goes with it.
const REOPENABLE: u8 = 2;
/// The end of the year 9999, which every platform's clock can hold.
const LATEST_TIME: u64 = 253_402_300_799_999;

/// Few tokens need format 2. The others stay readable during a rolling upgrade, by programs that know only format 1.
pub(super) fn oldest_format_for(token: &Contents) -> &'static Format {
    if token.reopenable.is_some() { &FORMAT } else { &FORMAT_1 }
}

pub(super) fn write(token: &Contents, out: &mut Vec<u8>) {
    out.put_u8(match token.protocol {
        Protocol::V1 => 1,
        Protocol::V2 => 2,
    });
    let has_offsets = if token.has_offsets { HAS_OFFSETS } else { 0 };
    let reopenable = if token.reopenable.is_some() { REOPENABLE } else { 0 };
    out.put_u8(has_offsets | reopenable);
    put_text(out, &token.cluster_id);
    put_text(out, &token.transactional_id);
    out.put_i64(token.identity.id);
    out.put_i16(token.identity.epoch);
    out.put_u64(token.begun_at.min(LATEST_TIME));
    out.put_u64(token.prepared_at.min(LATEST_TIME));
    out.put_u32(token.timeout_ms);
    if let Some(reopenable) = token.reopenable {
        out.put_i64(reopenable.start_time_ms.unwrap_or(-1));
    }

    let topics = || token.partitions.chunk_by(|a, b| (&a.topic, a.topic_id) == (&b.topic, b.topic_id));
    out.put_u32(topics().count() as u32);
    for partitions in topics() {
        put_text(out, &partitions[0].topic);
        out.put_slice(partitions[0].topic_id.as_bytes());
        out.put_u32(partitions.len() as u32);
        for partition in partitions {
            let (first, last) = partition.offsets.unwrap_or((-1, -1));
            out.put_i32(partition.partition);
            out.put_i64(first);
            out.put_i64(last);
            out.put_u64(partition.records);
        }
    }
}

pub(super) fn read(reader: &mut Reader<'_>) -> Result<Contents, Unreadable> {
    let [protocol, flags] = reader.take()?;
    reader.require(matches!(protocol, 1 | 2) && flags & !(HAS_OFFSETS | REOPENABLE) == 0, "its header is not valid")?;
    let mut token = Contents {
        protocol: if protocol == 1 { Protocol::V1 } else { Protocol::V2 },
        has_offsets: flags & HAS_OFFSETS != 0,
        cluster_id: reader.text()?.to_owned(),
        transactional_id: reader.text()?.to_owned(),
        identity: Identity { id: reader.i64()?, epoch: i16::from_be_bytes(reader.take()?) },
        begun_at: reader.u64()?,
        prepared_at: reader.u64()?,
        timeout_ms: reader.u32()?,
        reopenable: None,
        partitions: Vec::new(),
    };
    if flags & REOPENABLE != 0 {
        token.reopenable = Some(Reopenable { start_time_ms: Some(reader.i64()?).filter(|time| *time >= 0) });
    }
    let named = !token.transactional_id.is_empty() && token.identity.id >= 0 && token.identity.epoch >= 0;
    reader.require(named, "it names no producer")?;
    reader.require(token.begun_at.max(token.prepared_at) <= LATEST_TIME, "a time is out of range")?;
    for _ in 0..reader.u32()? {
        let (topic, topic_id) = (Arc::<str>::from(reader.text()?), Uuid::from_bytes(reader.take()?));
        for _ in 0..reader.u32()? {
            let (partition, first, last) = (i32::from_be_bytes(reader.take()?), reader.i64()?, reader.i64()?);
            let offsets = ((first, last) != (-1, -1)).then_some((first, last));
            let in_range = partition >= 0 && (offsets.is_none() || (0..=last).contains(&first));
            reader.require(in_range, "an offset is out of range")?;
            let records = reader.u64()?;
            token.partitions.push(TokenPartition { topic: topic.clone(), topic_id, partition, offsets, records });
        }
    }
    Ok(token)
}
