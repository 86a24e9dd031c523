//! gzip, as one or more members back to back.

use flate2::{Compress, Decompress, FlushCompress, FlushDecompress, Status};

use super::Output;
use crate::records::RecordError;

const WINDOW_BITS: u8 = 15;
/// On JSON, the usual level 6 takes twice the time to save 6% of the bytes.
const LEVEL: u32 = 3;

pub(super) struct Encoder(Compress);

impl Default for Encoder {
    fn default() -> Self {
        Self(Compress::new_gzip(flate2::Compression::new(LEVEL), WINDOW_BITS))
    }
}

impl Encoder {
    pub(super) fn compress(&mut self, payload: &[u8], out: &mut Vec<u8>) -> Result<(), RecordError> {
        self.0.reset();
        loop {
            out.reserve(payload.len() / 8 + 64);
            let rest = &payload[self.0.total_in() as usize..];
            match self.0.compress_vec(rest, out, FlushCompress::Finish) {
                Ok(Status::StreamEnd) => return Ok(()),
                Ok(_) => {}
                Err(_) => return Err(RecordError::malformed(None, "the gzip encoder refused it")),
            }
        }
    }
}

pub(super) fn decompress(mut payload: &[u8], mut output: Output<'_>) -> Result<(), RecordError> {
    loop {
        member(&mut payload, &mut output)?;
        if payload.is_empty() {
            return Ok(());
        }
    }
}

fn member(input: &mut &[u8], output: &mut Output<'_>) -> Result<(), RecordError> {
    let damaged = || RecordError::malformed(None, "its gzip stream is damaged or cut off");
    let mut inflater = Decompress::new_gzip(WINDOW_BITS);
    loop {
        let before = (inflater.total_in(), inflater.total_out());
        let rest = &input[before.0 as usize..];
        // The inflater fills what it is given, so it gets a piece that ends at the limit. With no room left it gets
        // one spare byte, which tells a stream that ends here from one that goes on.
        let (start, piece) = (output.bytes.len(), rest.len().saturating_mul(4).clamp(1 << 10, 1 << 16));
        let piece = piece.min(output.room());
        output.reserve(piece)?;
        output.bytes.resize(start + piece, 0);
        let target = if piece == 0 { &mut [0] } else { &mut output.bytes[start..] };
        let status = inflater.decompress(rest, target, FlushDecompress::None).map_err(|_| damaged())?;
        let written = (inflater.total_out() - before.1) as usize;
        if written > piece {
            return Err(output.over_limit());
        }
        output.bytes.truncate(start + written);
        if status == Status::StreamEnd {
            *input = &input[inflater.total_in() as usize..];
            return Ok(());
        }
        if before == (inflater.total_in(), inflater.total_out()) {
            return Err(damaged());
        }
    }
}
