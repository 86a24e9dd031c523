//! Zstandard, as one or more frames back to back.

use zrip::{CompressContext, DecompressContext, DecompressError};

use super::Output;
use crate::records::RecordError;

/// The Java client's default.
const LEVEL: i32 = 3;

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
        match self.0.decompress_into_with_limit(payload, output.bytes, output.limit) {
            Ok(_) => Ok(()),
            Err(DecompressError::OutputTooSmall) => Err(output.over_limit()),
            Err(_) => Err(RecordError::malformed(None, "its zstd frame is damaged or cut off")),
        }
    }
}
