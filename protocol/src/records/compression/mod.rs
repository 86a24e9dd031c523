//! Compresses and decompresses the payloads of batches.

mod codec;
mod gzip;
mod lz4;
mod output;
#[cfg(feature = "snappy")]
mod snappy;
#[cfg(feature = "zstd")]
mod zstd;

use std::fmt;

pub use codec::{Compression, UnknownCompression};

use super::{HEADER_LEN, RecordError, layout};
use output::Output;

/// Compresses batches. It makes each codec's encoder on first use and keeps it, so reuse one for many batches.
#[derive(Default)]
pub struct Compressor {
    gzip: Option<gzip::Encoder>,
    lz4: Option<lz4::Encoder>,
    #[cfg(feature = "snappy")]
    snappy: Option<Box<snappy::Encoder>>,
    #[cfg(feature = "zstd")]
    zstd: Option<Box<zstd::Encoder>>,
}

impl Compressor {
    /// Replaces the contents of `out` with the compressed form of one whole uncompressed batch, header included.
    /// The result has no valid CRC until it is [stamped](super::stamp).
    pub fn compress(&mut self, codec: Compression, batch: &[u8], out: &mut Vec<u8>) -> Result<(), RecordError> {
        out.clear();
        let (header, payload) = batch
            .split_at_checked(HEADER_LEN)
            .ok_or_else(|| RecordError::malformed(None, "it is shorter than a header"))?;
        if layout::attributes(header) & layout::CODEC_BITS != 0 {
            return Err(RecordError::malformed(None, "it is already compressed"));
        }
        out.extend_from_slice(header);
        match codec {
            Compression::None => out.extend_from_slice(payload),
            Compression::Gzip => self.gzip.get_or_insert_default().compress(payload, out)?,
            Compression::Lz4 => self.lz4.get_or_insert_default().compress(payload, out)?,
            #[cfg(feature = "snappy")]
            Compression::Snappy => self.snappy.get_or_insert_default().compress(payload, out)?,
            #[cfg(feature = "zstd")]
            Compression::Zstd => self.zstd.get_or_insert_default().compress(payload, out)?,
            #[cfg(not(all(feature = "snappy", feature = "zstd")))]
            _ => return Err(RecordError::CodecOff { codec }),
        }
        let length = layout::length(out).ok_or_else(|| RecordError::malformed(None, "it is 2 GiB or larger"))?;
        layout::LENGTH.set(out, length.to_be_bytes());
        layout::set_attributes(out, layout::CODEC_BITS, codec.id());
        Ok(())
    }
}

impl fmt::Debug for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compressor").finish_non_exhaustive()
    }
}

/// Decompresses payloads. It keeps its working memory, so reuse one for many batches.
#[derive(Default)]
pub struct Decompressor {
    lz4: lz4::Decoder,
    #[cfg(feature = "zstd")]
    zstd: Option<Box<zstd::Decoder>>,
}

impl Decompressor {
    /// Replaces the contents of `out` with the decompressed payload. A payload that expands to more than `limit`
    /// bytes is refused before more than that is written. `out` does not grow past the limit either, except that zstd
    /// may reserve up to twice as much, and a block of 128 KiB. After an error, `out` is empty.
    pub fn decompress(
        &mut self,
        codec: Compression,
        payload: &[u8],
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), RecordError> {
        out.clear();
        let mut output = Output { bytes: out, limit };
        match codec {
            Compression::None => output.extend(payload),
            Compression::Gzip => gzip::decompress(payload, output),
            Compression::Lz4 => self.lz4.decompress(payload, output),
            #[cfg(feature = "snappy")]
            Compression::Snappy => snappy::decompress(payload, output),
            #[cfg(feature = "zstd")]
            Compression::Zstd => self.zstd.get_or_insert_default().decompress(payload, output),
            #[cfg(not(all(feature = "snappy", feature = "zstd")))]
            _ => Err(RecordError::CodecOff { codec }),
        }
        .inspect_err(|_| out.clear())
    }
}

impl fmt::Debug for Decompressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decompressor").finish_non_exhaustive()
    }
}
