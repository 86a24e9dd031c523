//! The LZ4 frame format, over lz4_flex's blocks. Its own frame types allocate their buffers anew for each frame.

use lz4_flex::block::{self, CompressTable, DecompressError};

use super::Output;
use crate::records::RecordError;

const MAGIC: [u8; 4] = 0x184d_2204_u32.to_le_bytes();

const VERSION_BITS: u8 = 0b1100_0000;
const VERSION_1: u8 = 1 << 6;
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
const DICTIONARY: u8 = 1;

/// A length of blocks, and a descriptor: the flags, the code for that length, and the checksum of those two bytes.
///
/// Kafka refuses linked blocks, so each block starts with no history, and longer ones compress better. A reader sets a
/// whole block's memory aside, so only a payload that needs them gets them.
type Blocks = (usize, [u8; 3]);
const SHORT_BLOCKS: Blocks = (64 << 10, [VERSION_1 | INDEPENDENT_BLOCKS, 4 << 4, 0x82]);
const LONG_BLOCKS: Blocks = (256 << 10, [VERSION_1 | INDEPENDENT_BLOCKS, 5 << 4, 0xfb]);
/// Set in the length of a block that is not compressed.
const STORED: u32 = 1 << 31;
const END_MARK: u32 = 0;

pub(super) struct Encoder {
    table: CompressTable,
    block: Vec<u8>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self { table: CompressTable::large(), block: vec![0; block::get_maximum_output_size(LONG_BLOCKS.0)] }
    }
}

impl Encoder {
    pub(super) fn compress(&mut self, payload: &[u8], out: &mut Vec<u8>) -> Result<(), RecordError> {
        let (block_len, descriptor) = if payload.len() <= SHORT_BLOCKS.0 { SHORT_BLOCKS } else { LONG_BLOCKS };
        out.extend_from_slice(&MAGIC);
        out.extend_from_slice(&descriptor);
        for plain in payload.chunks(block_len) {
            let length = block::compress_into_with_table(plain, &mut self.block, &mut self.table)
                .map_err(|_| RecordError::malformed(None, "the lz4 encoder refused it"))?;
            let (bytes, flag) = if length < plain.len() { (&self.block[..length], 0) } else { (plain, STORED) };
            out.extend_from_slice(&(bytes.len() as u32 | flag).to_le_bytes());
            out.extend_from_slice(bytes);
        }
        out.extend_from_slice(&END_MARK.to_le_bytes());
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Decoder {
    /// A block does not state its decompressed size, so it lands here first and the output grows by just that much.
    block: Vec<u8>,
}

impl Decoder {
    pub(super) fn decompress(&mut self, mut payload: &[u8], mut output: Output<'_>) -> Result<(), RecordError> {
        loop {
            self.frame(&mut payload, &mut output)?;
            if payload.is_empty() {
                return Ok(());
            }
        }
    }

    /// The frame's own checksums are skipped, because the batch's CRC covers the same bytes.
    fn frame(&mut self, input: &mut &[u8], output: &mut Output<'_>) -> Result<(), RecordError> {
        let magic = array(input)?;
        let [flags, size_code] = array(input)?;
        let size_code = size_code >> 4;
        if magic != MAGIC || flags & (VERSION_BITS | DICTIONARY) != VERSION_1 || !(4..=7).contains(&size_code) {
            return Err(damaged());
        }
        let max_block_len = 1 << (8 + 2 * size_code);
        let optional = |flag, length| if flags & flag == 0 { 0 } else { length };
        slice(input, optional(CONTENT_SIZE, 8) + 1)?;

        let frame_start = output.bytes.len();
        loop {
            let length = u32::from_le_bytes(array(input)?);
            if length == END_MARK {
                return slice(input, optional(CONTENT_CHECKSUM, 4)).map(drop);
            }
            let bytes = slice(input, (length & !STORED) as usize)?;
            slice(input, optional(BLOCK_CHECKSUMS, 4))?;
            if length & STORED != 0 {
                output.extend(bytes)?;
                continue;
            }

            let space = output.room().min(max_block_len);
            if self.block.len() < space {
                self.block = vec![0; space];
            }
            let target = &mut self.block[..space];
            let result = if flags & INDEPENDENT_BLOCKS != 0 {
                block::decompress_into(bytes, target)
            } else {
                block::decompress_into_with_dict(bytes, target, &output.bytes[frame_start..])
            };
            match result {
                Ok(length) => output.extend(&target[..length])?,
                Err(DecompressError::OutputTooSmall { .. }) if space < max_block_len => return Err(output.over_limit()),
                Err(_) => return Err(damaged()),
            }
        }
    }
}

fn slice<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], RecordError> {
    input.split_off(..length).ok_or_else(damaged)
}

fn array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], RecordError> {
    slice(input, N)?.try_into().map_err(|_| damaged())
}

fn damaged() -> RecordError {
    RecordError::malformed(None, "its lz4 frame is damaged or cut off")
}
