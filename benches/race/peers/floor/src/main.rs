//! The least work that the records need: batches built or walked in one reused buffer, with their CRC, on a socket.
//!
//! It speaks no protocol, reads no clock and waits for no reply. It shares no code with fencepost, whose own waste
//! would otherwise be hidden in it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;

use race_workload::{BATCH_BYTES, Job, Result, Tally};

// Places in the header of a batch.
const LENGTH: Range<usize> = 8..12;
const MAGIC: usize = 16;
const CRC: Range<usize> = 17..21;
const ATTRIBUTES: Range<usize> = 21..23;
const LAST_OFFSET_DELTA: Range<usize> = 23..27;
const COUNT: Range<usize> = 57..61;
const HEADER_LEN: usize = 61;

const TRANSACTIONAL: u16 = 1 << 4;
const LZ4: u16 = 3;

/// The magic number, and the descriptor of independent 64 KiB blocks.
const LZ4_FRAME_START: [u8; 7] = [0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82];
const LZ4_BLOCK_LEN: usize = 64 << 10;

fn main() -> Result<()> {
    let job = Job::from_arguments()?;
    let socket = TcpStream::connect(&job.bootstrap)?;
    socket.set_nodelay(true)?;
    // Room for a batch that runs over by one record, compressed or not.
    let buffer = || vec![0; 2 * BATCH_BYTES];
    let mut floor = Floor { socket, plain: buffer(), packed: buffer() };
    job.run(
        |records, tally| if job.consume { floor.consume(records, tally) } else { floor.produce(&job, records, tally) },
    )
}

struct Floor {
    socket: TcpStream,
    plain: Vec<u8>,
    packed: Vec<u8>,
}

impl Floor {
    fn produce(&mut self, job: &Job, records: usize, tally: &mut Tally) -> Result<()> {
        while tally.records < records {
            let (batch, mut count) = (&mut self.plain, 0);
            batch.truncate(HEADER_LEN);
            while batch.len() < BATCH_BYTES && tally.records < records {
                let (key, value) = job.corpus.record(tally.records);
                append(batch, count, key, value);
                (count, tally.records) = (count + 1, tally.records + 1);
            }
            let (batch, codec) = match job.codec.as_str() {
                "none" => (&mut batch[..], 0),
                "lz4" => (compress(&batch[HEADER_LEN..], &mut self.packed)?, LZ4),
                other => return Err(format!("the floor has no codec {other:?}").into()),
            };
            seal(batch, count, codec);
            self.socket.write_all(batch)?;
        }
        Ok(())
    }

    fn consume(&mut self, records: usize, tally: &mut Tally) -> Result<()> {
        while tally.records < records {
            self.socket.read_exact(&mut self.plain[..LENGTH.end])?;
            let end = LENGTH.end + u32::from_be_bytes(self.plain[LENGTH].try_into()?) as usize;
            let batch = &mut self.plain[..end];
            self.socket.read_exact(&mut batch[LENGTH.end..])?;
            if batch[CRC] != crc32c::crc32c(&batch[CRC.end..]).to_be_bytes() {
                return Err("a batch fails its CRC".into());
            }
            let mut rest = &batch[HEADER_LEN..];
            while !rest.is_empty() {
                let mut record = &take_bytes(&mut rest)[1..];
                let (_timestamp, _offset) = (take_varint(&mut record), take_varint(&mut record));
                let _key = take_bytes(&mut record);
                tally.touch(take_bytes(&mut record));
            }
        }
        Ok(())
    }
}

fn append(batch: &mut Vec<u8>, offset: usize, key: Option<&[u8]>, value: &[u8]) {
    let (key_length, key) = key.map_or((-1, &[][..]), |key| (key.len() as i64, key));
    let varints = varint_len(offset as i64) + varint_len(key_length) + varint_len(value.len() as i64);
    // The attributes, the timestamp and the number of headers are a zero each.
    put_varint(batch, (3 + varints + key.len() + value.len()) as i64);
    batch.extend_from_slice(&[0, 0]);
    put_varint(batch, offset as i64);
    put_varint(batch, key_length);
    batch.extend_from_slice(key);
    put_varint(batch, value.len() as i64);
    batch.extend_from_slice(value);
    batch.push(0);
}

fn compress<'a>(payload: &[u8], batch: &'a mut [u8]) -> Result<&'a mut [u8]> {
    let mut end = HEADER_LEN + LZ4_FRAME_START.len();
    batch[HEADER_LEN..end].copy_from_slice(&LZ4_FRAME_START);
    for block in payload.chunks(LZ4_BLOCK_LEN) {
        let length = lz4_flex::block::compress_into(block, &mut batch[end + 4..])?;
        batch[end..end + 4].copy_from_slice(&(length as u32).to_le_bytes());
        end += 4 + length;
    }
    batch[end..end + 4].fill(0);
    Ok(&mut batch[..end + 4])
}

fn seal(batch: &mut [u8], count: usize, codec: u16) {
    let length = (batch.len() - LENGTH.end) as u32;
    batch[LENGTH].copy_from_slice(&length.to_be_bytes());
    batch[MAGIC] = 2;
    batch[ATTRIBUTES].copy_from_slice(&(TRANSACTIONAL | codec).to_be_bytes());
    batch[LAST_OFFSET_DELTA].copy_from_slice(&(count as u32 - 1).to_be_bytes());
    batch[COUNT].copy_from_slice(&(count as u32).to_be_bytes());
    let crc = crc32c::crc32c(&batch[CRC.end..]);
    batch[CRC].copy_from_slice(&crc.to_be_bytes());
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

fn varint_len(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

fn put_varint(batch: &mut Vec<u8>, number: i64) {
    let mut bits = zigzag(number);
    while bits >= 0x80 {
        batch.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    batch.push(bits as u8);
}

fn take_varint(bytes: &mut &[u8]) -> i64 {
    let (mut bits, mut shift) = (0, 0);
    while let Some(&byte) = bytes.split_off_first() {
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
        shift += 7;
    }
    (bits >> 1) as i64 ^ -((bits & 1) as i64)
}

fn take_bytes<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = take_varint(bytes).max(0) as usize;
    let taken;
    (taken, *bytes) = bytes.split_at(length);
    taken
}
