//! The byte form of a token. `docs/tokens.md` lays it out.

use std::sync::Arc;

use bytes::BufMut;
use fencepost_client::seam::Identity;
use fencepost_protocol::Uuid;

use super::{BadToken, Contents, Token, TokenPartition};
use crate::Protocol;

/// Every format starts with these and its version, and ends with the CRC-32C of all that comes before.
const MAGIC: &[u8; 3] = b"FPT";
const VERSION: u8 = 1;
const HAS_OFFSETS: u8 = 1;
/// The end of the year 9999, which every platform's clock can hold.
const LATEST_TIME: u64 = 253_402_300_799_999;

pub(super) fn encode(token: &Contents) -> Vec<u8> {
    let mut out = MAGIC.to_vec();
    out.put_u8(VERSION);
    out.put_u8(match token.protocol {
        Protocol::V1 => 1,
        Protocol::V2 => 2,
    });
    out.put_u8(if token.has_offsets { HAS_OFFSETS } else { 0 });
    put_text(&mut out, &token.cluster_id);
    put_text(&mut out, &token.transactional_id);
    out.put_i64(token.identity.id);
    out.put_i16(token.identity.epoch);
    out.put_u64(token.begun_at.min(LATEST_TIME));
    out.put_u64(token.prepared_at.min(LATEST_TIME));
    out.put_u32(token.timeout_ms);

    let topics = || token.partitions.chunk_by(|a, b| (&a.topic, a.topic_id) == (&b.topic, b.topic_id));
    out.put_u32(topics().count() as u32);
    for partitions in topics() {
        put_text(&mut out, &partitions[0].topic);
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
    out.put_u32(crc32c::crc32c(&out));
    out
}

/// Kafka's own strings are shorter than 32 KiB, and each of these has been through its protocol.
fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

pub(super) fn decode(bytes: &[u8]) -> Result<Contents, BadToken> {
    if bytes.len() > Token::MAX_LEN {
        return Err(BadToken::TooLong);
    }
    if !bytes.starts_with(&MAGIC[..bytes.len().min(MAGIC.len())]) {
        return Err(BadToken::Foreign);
    }
    let (body, checksum) = bytes.split_last_chunk().ok_or(CUT_SHORT)?;
    require(crc32c::crc32c(body) == u32::from_be_bytes(*checksum), "its checksum does not match")?;

    let mut reader = Reader(body);
    let [_, _, _, version] = reader.take()?;
    if version > VERSION {
        return Err(BadToken::Newer { version });
    }
    let [protocol, flags] = reader.take()?;
    require(version == VERSION && matches!(protocol, 1 | 2) && flags & !HAS_OFFSETS == 0, "its header is not valid")?;
    let mut token = Contents {
        protocol: if protocol == 1 { Protocol::V1 } else { Protocol::V2 },
        has_offsets: flags == HAS_OFFSETS,
        cluster_id: reader.text()?.to_owned(),
        transactional_id: reader.text()?.to_owned(),
        identity: Identity { id: i64::from_be_bytes(reader.take()?), epoch: i16::from_be_bytes(reader.take()?) },
        begun_at: u64::from_be_bytes(reader.take()?),
        prepared_at: u64::from_be_bytes(reader.take()?),
        timeout_ms: u32::from_be_bytes(reader.take()?),
        partitions: Vec::new(),
    };
    let named = !token.transactional_id.is_empty() && token.identity.id >= 0 && token.identity.epoch >= 0;
    require(named, "it names no producer")?;
    require(token.begun_at.max(token.prepared_at) <= LATEST_TIME, "a time is out of range")?;
    for _ in 0..u32::from_be_bytes(reader.take()?) {
        let (topic, topic_id) = (Arc::<str>::from(reader.text()?), Uuid::from_bytes(reader.take()?));
        for _ in 0..u32::from_be_bytes(reader.take()?) {
            token.partitions.push(reader.partition(&topic, topic_id)?);
        }
    }
    require(reader.0.is_empty(), "it has bytes left over")?;
    Ok(token)
}

const CUT_SHORT: BadToken = BadToken::Damaged { flaw: "it is cut short" };

fn require(holds: bool, flaw: &'static str) -> Result<(), BadToken> {
    if holds { Ok(()) } else { Err(BadToken::Damaged { flaw }) }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], BadToken> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*taken)
    }

    fn text(&mut self) -> Result<&'a str, BadToken> {
        let length = u16::from_be_bytes(self.take()?);
        let bytes = self.0.split_off(..usize::from(length)).ok_or(CUT_SHORT)?;
        str::from_utf8(bytes).map_err(|_| BadToken::Damaged { flaw: "a name is not UTF-8" })
    }

    fn partition(&mut self, topic: &Arc<str>, topic_id: Uuid) -> Result<TokenPartition, BadToken> {
        let partition = i32::from_be_bytes(self.take()?);
        let (first, last) = (i64::from_be_bytes(self.take()?), i64::from_be_bytes(self.take()?));
        let records = u64::from_be_bytes(self.take()?);
        let offsets = ((first, last) != (-1, -1)).then_some((first, last));
        require(partition >= 0 && (offsets.is_none() || (0..=last).contains(&first)), "an offset is out of range")?;
        Ok(TokenPartition { topic: topic.clone(), topic_id, partition, offsets, records })
    }
}
