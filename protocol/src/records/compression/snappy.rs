//! Snappy. The Java client frames its blocks as the xerial library does, and librdkafka writes one bare block.

use super::Output;
use crate::records::RecordError;

const XERIAL_MAGIC: &[u8; 8] = b"\x82SNAPPY\0";
/// The framing's version, and the oldest version that can read it.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK_LEN: usize = 32 * 1024;
/// Snappy's best case is a copy of 64 bytes stated in 3.
const MAX_EXPANSION: usize = 22;

pub(super) struct Encoder {
    encoder: snap::raw::Encoder,
    block: Vec<u8>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self { encoder: snap::raw::Encoder::new(), block: vec![0; snap::raw::max_compress_len(BLOCK_LEN)] }
    }
}

impl Encoder {
    pub(super) fn compress(&mut self, payload: &[u8], out: &mut Vec<u8>) -> Result<(), RecordError> {
        out.extend_from_slice(XERIAL_MAGIC);
        out.extend_from_slice(&XERIAL_VERSIONS);
        for plain in payload.chunks(BLOCK_LEN) {
            let length = self
                .encoder
                .compress(plain, &mut self.block)
                .map_err(|_| RecordError::malformed(None, "the snappy encoder refused it"))?;
            out.extend_from_slice(&(length as u32).to_be_bytes());
            out.extend_from_slice(&self.block[..length]);
        }
        Ok(())
    }
}

pub(super) fn decompress(mut payload: &[u8], mut output: Output<'_>) -> Result<(), RecordError> {
    if !payload.starts_with(XERIAL_MAGIC) {
        return block(payload, &mut output);
    }
    while !payload.is_empty() {
        // Streams may follow one another. The magic is no block's length, since it reads as a negative one.
        if let Some(rest) = payload.strip_prefix(XERIAL_MAGIC) {
            payload = rest.get(XERIAL_VERSIONS.len()..).ok_or_else(damaged)?;
            continue;
        }
        let (length, rest) = payload.split_first_chunk().ok_or_else(damaged)?;
        let (bytes, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(damaged)?;
        block(bytes, &mut output)?;
        payload = rest;
    }
    Ok(())
}

fn block(bytes: &[u8], output: &mut Output<'_>) -> Result<(), RecordError> {
    let length = snap::raw::decompress_len(bytes).map_err(|_| damaged())?;
    if length / MAX_EXPANSION > bytes.len() {
        return Err(damaged());
    }
    output.reserve(length)?;
    let start = output.bytes.len();
    output.bytes.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(bytes, &mut output.bytes[start..]).map(drop).map_err(|_| damaged())
}

fn damaged() -> RecordError {
    RecordError::malformed(None, "its snappy stream is damaged or cut off")
}
