//! The codecs' framing and limits.

use std::io::{Read, Write};

use fencepost_protocol::records::{Batches, Compression, Compressor, Decompressor, HEADER_LEN, RecordError};
use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use crate::fixtures;
use crate::reading::{CODECS, batch_of, enabled_codecs, records};
use crate::seeded::noise;

/// The compressed form of a payload, which need not hold records.
pub(crate) fn compress(codec: Compression, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Compressor::default().compress(codec, &[&batch_of(0, &[]), payload].concat(), &mut out).unwrap();
    out.split_off(HEADER_LEN)
}

fn decompress(codec: Compression, payload: &[u8], limit: usize) -> Result<Vec<u8>, RecordError> {
    let mut out = b"left from an earlier batch".to_vec();
    let result = Decompressor::default().decompress(codec, payload, &mut out, limit);
    assert!(result.is_ok() || out.is_empty());
    result.map(|()| out)
}

/// Several blocks in every codec, of which some compress and some do not.
fn mixed() -> Vec<u8> {
    [noise(999).repeat(80), noise(140_000), b"ledger ".repeat(9_000)].concat()
}

#[test]
fn a_payload_may_reach_the_limit_but_not_pass_it() {
    for codec in enabled_codecs() {
        for plain in [vec![], vec![1], vec![0; 65_536], mixed()] {
            let packed = compress(codec, &plain);
            for limit in [plain.len(), usize::MAX] {
                assert!(decompress(codec, &packed, limit).unwrap() == plain, "{codec}, {} bytes", plain.len());
            }
            if let Some(below) = plain.len().checked_sub(1) {
                let error = decompress(codec, &packed, below).unwrap_err();
                assert!(matches!(error, RecordError::OverLimit { limit, .. } if limit == below), "{codec}: {error}");
            }
        }
    }
}

#[test]
fn streams_back_to_back_are_all_read_and_share_the_limit() {
    for codec in enabled_codecs() {
        let packed = [compress(codec, b"first "), compress(codec, b"second")].concat();
        assert_eq!(decompress(codec, &packed, 12).unwrap(), b"first second", "{codec}");
        assert!(matches!(decompress(codec, &packed, 11), Err(RecordError::OverLimit { .. })), "{codec}");
    }
}

#[test]
fn lz4_is_written_in_independent_blocks_and_under_javas_header_while_one_of_javas_holds_it() {
    for (length, is_as_in_java) in [(1 << 16, true), ((1 << 16) + 1, false), (mixed().len(), false)] {
        let packed = compress(Compression::Lz4, &mixed()[..length]);
        assert_eq!(packed[..7] == fixtures::batch("large-lz4")[HEADER_LEN..][..7], is_as_in_java);
        // This reader takes the header at its word, so a wrong checksum or a block that is too long fails here.
        let mut plain = Vec::new();
        FrameDecoder::new(&packed[..]).read_to_end(&mut plain).unwrap();
        assert!(plain == mixed()[..length]);
    }
}

#[test]
fn lz4_frames_with_any_options_are_read() {
    let plain = mixed();
    for info in [
        FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Linked),
        FrameInfo::new().block_size(BlockSize::Max256KB).block_checksums(true),
        FrameInfo::new().block_size(BlockSize::Max4MB).content_checksum(true).content_size(Some(plain.len() as u64)),
    ] {
        let mut encoder = FrameEncoder::with_frame_info(info.clone(), Vec::new());
        encoder.write_all(&plain).unwrap();
        assert!(decompress(Compression::Lz4, &encoder.finish().unwrap(), 1 << 20).unwrap() == plain, "{info:?}");
    }
}

#[cfg(feature = "snappy")]
#[test]
fn snappy_is_written_under_javas_xerial_header() {
    assert_eq!(compress(Compression::Snappy, b"a")[..16], fixtures::batch("large-snappy")[HEADER_LEN..][..16]);
}

#[test]
fn one_partition_may_mix_codecs_and_snappy_framings() {
    let names = ["large-snappy", "small-snappy-raw", "large-zstd", "small-snappy", "large-lz4", "small-gzip"];
    let batches = Batches::new(names.map(fixtures::batch).concat().into());
    let batches: Vec<_> = batches.map(Result::unwrap).collect();
    assert_eq!(batches.len(), names.len());
    for (name, batch) in names.iter().zip(batches).filter(|(_, batch)| batch.compression().unwrap().is_enabled()) {
        assert_eq!(records(&batch).unwrap().len(), if name.starts_with("large") { 6 } else { 4 }, "{name}");
    }
}

#[test]
fn a_codec_works_or_names_its_feature() {
    assert_eq!(
        CODECS.map(Compression::is_enabled),
        [true, true, cfg!(feature = "snappy"), true, cfg!(feature = "zstd")]
    );
    for codec in CODECS {
        let written = Compressor::default().compress(codec, &batch_of(0, &[b"a"]), &mut Vec::new());
        let read = decompress(codec, &fixtures::batch(&format!("small-{codec}"))[HEADER_LEN..], 1 << 20);
        for error in [written.err(), read.err()] {
            let advice = error.map(|error| error.to_string().ends_with(&format!("the cargo feature \"{codec}\"")));
            assert_eq!(advice, (!codec.is_enabled()).then_some(true), "{codec}");
        }
    }
}

#[test]
fn only_a_whole_uncompressed_batch_can_be_compressed() {
    for batch in [vec![0; HEADER_LEN - 1], fixtures::batch("small-gzip")] {
        let result = Compressor::default().compress(Compression::Lz4, &batch, &mut Vec::new());
        assert!(matches!(result, Err(RecordError::Malformed { .. })));
    }
}

#[test]
fn codecs_parse_from_the_names_that_they_print() {
    assert_eq!(CODECS.map(|codec| codec.to_string()), ["none", "gzip", "snappy", "lz4", "zstd"]);
    assert_eq!(CODECS.map(|codec| codec.to_string().to_uppercase().parse()), CODECS.map(Ok));
    let error = "brotli".parse::<Compression>().unwrap_err();
    assert_eq!(error.to_string(), "unknown compression \"brotli\"; use none, gzip, snappy, lz4 or zstd");
}
