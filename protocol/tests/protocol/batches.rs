//! The shapes that a partition's bytes can take in a fetch response.

use fencepost_protocol::frame::{decode_response, encode_response};
use fencepost_protocol::messages::fetch::{FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData};
use fencepost_protocol::records::{BatchBuilder, Batches, HEADER_LEN, Header, RecordError, Stamp, stamp};

use crate::fixtures::{self, OFFSET};
use crate::reading::{batch_of, only_batch, records};

/// Positions in a batch's header.
const LENGTH: usize = 8;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const COUNT: usize = 57;

fn spans(batches: &mut Batches) -> Vec<(i64, i64)> {
    batches.map(Result::unwrap).map(|batch| (batch.base_offset(), batch.last_offset())).collect()
}

fn patched(mut batch: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    batch[at..at + bytes.len()].copy_from_slice(bytes);
    batch
}

#[test]
fn a_batch_cut_off_at_any_byte_is_dropped_and_the_rest_of_the_response_is_kept() {
    let whole = [batch_of(0, &[b"a", b"b"]), batch_of(2, &[b"c"])].concat();
    let third = batch_of(3, &[b"d", b"e"]);
    for cut in 0..third.len() {
        let partitions = [[&whole, &third[..cut]].concat(), batch_of(40, &[b"z"])]
            .map(|bytes| PartitionData::default().records(Some(bytes.into())));
        let topic = FetchableTopicResponse::default().partitions(partitions.into());
        let frame = encode_response::<FetchRequest>(&FetchResponse::default().responses(vec![topic]), 12, 1).unwrap();

        let (_, response) = decode_response::<FetchRequest>(frame.into_bytes().slice(4..), 12).unwrap();
        let batches = |index: usize| Batches::new(response.responses[0].partitions[index].records.clone().unwrap());
        let mut first = batches(0);
        assert_eq!((spans(&mut first), first.leftover()), (vec![(0, 1), (2, 2)], cut));
        assert_eq!(spans(&mut batches(1)), [(40, 40)]);
    }
}

#[test]
fn a_batch_with_no_records_keeps_its_span() {
    let emptied = fixtures::batch("emptied");
    assert_eq!(records(&only_batch(emptied.clone())), Ok(vec![]));
    let between = [batch_of(OFFSET - 1, &[b"a"]), emptied, batch_of(OFFSET + 5, &[b"b"])].concat();
    assert_eq!(
        spans(&mut Batches::new(between.into())),
        [(OFFSET - 1, OFFSET - 1), (OFFSET, OFFSET + 4), (OFFSET + 5, OFFSET + 5)]
    );
}

#[test]
fn an_old_entry_is_an_error_wherever_it_lies_and_is_never_skipped() {
    for (name, expected) in [("magic0", 0), ("magic1", 1), ("magic1-gzip", 1)] {
        for before in 0..2 {
            let bytes = [batch_of(0, &[b"a"]).repeat(before), fixtures::batch(name), batch_of(9, &[b"b"])].concat();
            let results: Vec<_> = Batches::new(bytes.into()).collect();
            assert_eq!(results.len(), before + 1);
            let error = results[before].clone().unwrap_err();
            assert!(matches!(error, RecordError::UnsupportedMagic { offset: OFFSET, magic, .. } if magic == expected));
            assert!(error.to_string().contains(&format!("offset {OFFSET} has magic {expected}")), "{error}");
        }
    }
}

#[test]
fn a_header_that_would_stall_or_rewind_a_reader_is_malformed() {
    let batch = || batch_of(7, &[b"a"]);
    for (bytes, reason) in [
        (patched(batch(), LENGTH, &(-1_i32).to_be_bytes()), "its length is negative"),
        (patched(batch(), LENGTH, &0_i32.to_be_bytes()), "it is shorter than a header"),
        (patched(batch(), LENGTH, &48_i32.to_be_bytes()), "it is shorter than a header"),
        (patched(batch(), LAST_OFFSET_DELTA, &(-1_i32).to_be_bytes()), "its last offset is out of range"),
        (batch_of(i64::MAX, &[b"a"]), "its last offset is out of range"),
        (patched(batch(), COUNT, &(-1_i32).to_be_bytes()), "its record count is negative"),
    ] {
        let errors: Vec<_> = Batches::new(bytes.into()).map(|result| result.unwrap_err().to_string()).collect();
        assert!(matches!(&errors[..], [error] if error.ends_with(reason)), "{errors:?}");
    }
}

#[test]
fn a_count_that_disagrees_with_the_payload_is_an_error() {
    for (count, sound, reason) in [(0, 0, "left over"), (1, 1, "left over"), (3, 2, "fewer"), (i32::MAX, 2, "fewer")] {
        let batch = only_batch(patched(batch_of(7, &[b"a", b"b"]), COUNT, &count.to_be_bytes()));
        let payload = batch.payload();
        let results: Vec<_> = batch.records(&payload).collect();
        assert_eq!(results.len(), sound + 1);
        let error = results[sound].clone().unwrap_err().to_string();
        assert!(error.starts_with("the batch at offset 7 is malformed") && error.contains(reason), "{error}");
    }
}

#[test]
fn a_record_with_badly_framed_headers_is_refused_before_they_are_read() {
    let batch = only_batch(batch_of(0, &[b"a"]));
    // A record with a null key and value. Lengths and counts are zigzag: 1 is -1, 2 is 1 and 4 is 2.
    let is_sound = |headers: &[u8]| {
        let payload = [&[2 * (5 + headers.len() as u8), 0, 0, 0, 1, 1], headers].concat();
        batch.records(&payload).next().unwrap().is_ok()
    };
    assert!(is_sound(&[2, 2, b'k', 2, b'v']));
    assert!(!is_sound(&[4, 2, b'k', 2, b'v']), "a header is missing");
    assert!(!is_sound(&[0, 2, b'k', 2, b'v']), "a header is not counted");
    assert!(!is_sound(&[2, 2, b'k', 4, b'v']), "a value runs past the record");
    assert!(!is_sound(&[2, 1, 2, b'v']), "a key is null");
    assert!(!is_sound(&[1]), "the count is negative");
}

#[test]
fn a_flip_of_any_bit_under_the_crc_is_caught() {
    let batch = fixtures::batch("small-none");
    for bit in 8 * CRC..8 * batch.len() {
        let flipped = patched(batch.clone(), bit / 8, &[batch[bit / 8] ^ 1 << (bit % 8)]);
        // The reader refuses a negative count or span before the CRC is looked at.
        if let Ok(flipped) = Batches::new(flipped.into()).next().unwrap() {
            assert!(matches!(flipped.verify_crc(), Err(RecordError::BadCrc { offset: OFFSET, .. })), "bit {bit}");
        }
    }
}

#[test]
fn a_damaged_abort_marker_is_never_read_as_a_commit() {
    let commit = fixtures::batch("marker-commit");
    let damaged = patched(fixtures::batch("marker-abort"), HEADER_LEN, &commit[HEADER_LEN..]);
    assert!(matches!(only_batch(damaged).marker(), Err(RecordError::BadCrc { .. })));
}

#[test]
fn a_control_record_too_short_to_be_a_marker_is_malformed() {
    for (key, value) in [(&[0, 0, 0][..], &[0; 6][..]), (&[0, 0, 0, 1], &[0; 5]), (&[0xff, 0xff, 0, 1], &[0; 6])] {
        let mut builder = BatchBuilder::new(Vec::new());
        builder.append(0, Some(key), Some(value), &[]);
        let mut batch = patched(builder.finish(), ATTRIBUTES, &[0, 1 << 5]);
        stamp(&mut batch, Stamp::NONE);
        assert!(matches!(only_batch(batch).marker(), Err(RecordError::Malformed { .. })), "{key:?} {value:?}");
    }
}

#[test]
fn an_unknown_codec_is_an_error() {
    let error = only_batch(patched(batch_of(7, &[b"a"]), ATTRIBUTES, &[0, 5])).compression().unwrap_err();
    assert_eq!(error.to_string(), "the batch at offset 7 is malformed: its compression codec is unknown");
}

#[test]
fn a_header_key_that_is_not_utf8_keeps_its_bytes() {
    let header = Header::from_parts(b"a\xff", None);
    assert_eq!((header.key().as_ref(), header.key_bytes()), ("a\u{fffd}", &b"a\xff"[..]));
}
