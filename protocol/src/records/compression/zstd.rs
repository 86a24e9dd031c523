//! Zstandard, as one or more frames back to back.

use zrip::{CompressContext, DecompressContext, DecompressError};

use super::Output;
use crate::records::RecordError;

/// The Java client's default.
const LEVEL: i32 = 3;
/// Zstandard's best case is a run of 128 KiB stated in 4 bytes.
const MAX_EXPANSION: usize = 32 * 1024;

pub(super) struct Encoder(CompressContext);

impl Default for Encoder {
    fn default() -> Self {
        Self(CompressContext::new(LEVEL).expect("zrip has this level"))
    }
}

impl Encoder {
    pub(super) fn compress(&mut self, payload: &[u8], out: &mut Vec<u8>) -> Result<(), RecordError> {
        let frame =
            self.0.compress(payload).map_err(|_| RecordError::malformed(None, "the zstd encoder refused it"))?;
        out.extend_from_slice(&frame);
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Decoder(DecompressContext);

impl Decoder {
    pub(super) fn decompress(&mut self, payload: &[u8], output: Output<'_>) -> Result<(), RecordError> {
        // zrip allocates the size that a frame claims, up to the bound that it is given.
        let bound = output.limit.min(payload.len().saturating_mul(MAX_EXPANSION));
        match self.0.decompress_into_with_limit(payload, output.bytes, bound) {
            Ok(_) => Ok(()),
            Err(DecompressError::OutputTooSmall) if bound == output.limit => Err(output.over_limit()),
            Err(_) => Err(RecordError::malformed(None, "its zstd frame is damaged or cut off")),
        }
    }
}
