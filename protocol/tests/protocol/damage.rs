//! Cut and mutated input gives an error or a sound value, and never a panic.

use std::cell::RefCell;

use bytes::Bytes;
use fencepost_protocol::frame::{decode_request, decode_response, encode_request, encode_response, peek_request};
use fencepost_protocol::records::{Batches, Decompressor, HEADER_LEN};
use fencepost_protocol::{ApiVisitor, Request, visit_apis};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::fixtures::{self, Side};
use crate::reading::{enabled_codecs, only_batch, records};
use crate::seeded::check;

/// Positions, and bytes to put there. The chosen values make lengths zero, null or huge.
fn mutations() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec((any::<Index>(), prop_oneof![any::<u8>(), Just(0), Just(1), Just(0x7f), Just(0x80), Just(0xff)]), 1..4)
}

fn mutated(bytes: &[u8], mutations: &[(Index, u8)]) -> Bytes {
    let mut bytes = bytes.to_vec();
    for (position, byte) in mutations {
        *position.get_mut(&mut bytes) = *byte;
    }
    bytes.into()
}

#[test]
fn a_frame_cut_at_any_byte_is_an_error() {
    struct Check;
    impl ApiVisitor for Check {
        fn visit<R: Request>(&mut self) {
            for case in fixtures::frames(R::KEY) {
                for cut in (0..case.body().len()).map(|length| case.body().slice(..length)) {
                    let failed = match case.side {
                        Side::Request => decode_request::<R>(cut.clone()).is_err(),
                        Side::Response => decode_response::<R>(cut.clone(), case.version).is_err(),
                    };
                    assert!(failed, "{} cut to {} bytes", case.label, cut.len());
                }
            }
        }
    }
    visit_apis(&mut Check);
}

#[test]
fn a_mutated_frame_that_still_decodes_survives_another_round_trip() {
    struct Check;
    impl ApiVisitor for Check {
        fn visit<R: Request>(&mut self) {
            let cases = fixtures::frames(R::KEY);
            check(1_000, (any::<Index>(), mutations()), |(case, mutations)| {
                let case = case.get(&cases);
                let body = mutated(&case.body(), &mutations);
                let peeked = peek_request(&body);
                if let Ok((header, request)) = decode_request::<R>(body.clone()) {
                    assert_eq!(peeked.as_ref(), Ok(&header));
                    let again = encode_request(&request, header.version, 1, "test").unwrap().into_bytes();
                    assert_eq!(decode_request::<R>(again.slice(4..)).unwrap().1, request);
                }
                if let Ok((id, response)) = decode_response::<R>(body, case.version) {
                    let again = encode_response::<R>(&response, case.version, id).unwrap().into_bytes();
                    assert_eq!(decode_response::<R>(again.slice(4..), case.version), Ok((id, response)));
                }
            });
        }
    }
    visit_apis(&mut Check);
}

#[test]
fn a_mutated_batch_gives_an_error_or_as_many_records_as_it_counts() {
    for (name, _) in fixtures::batch_contents() {
        let original = fixtures::batch(&name);
        let cases = if name.starts_with("large") { 60 } else { 1_000 };
        check(cases, mutations(), |mutations| {
            for batch in Batches::new(mutated(&original, &mutations)).flatten() {
                assert!(batch.base_offset() < batch.last_offset() + 1);
                if let Ok(records) = records(&batch) {
                    assert_eq!(records.len(), batch.count() as usize);
                }
                if let Ok(Some(marker)) = batch.marker() {
                    assert_eq!(marker.committed, name == "marker-commit");
                }
            }
        });
    }
}

#[test]
fn a_payload_cut_at_any_byte_never_reads_as_whole() {
    let (mut decompressor, mut out) = (Decompressor::default(), Vec::new());
    for (name, _) in fixtures::batch_contents().iter().filter(|(name, _)| name.starts_with("small")) {
        let batch = only_batch(fixtures::batch(name));
        for length in 0..batch.payload().len() {
            let failed = decompressor
                .decompress(batch.compression().unwrap(), &batch.payload()[..length], &mut out, 1 << 20)
                .is_err();
            assert!(failed || batch.records(&out).any(|record| record.is_err()), "{name} cut to {length} bytes");
        }
    }
}

#[test]
fn a_decompressor_that_met_damage_reads_the_next_batch_correctly() {
    let decompressor = RefCell::new(Decompressor::default());
    let plain = fixtures::batch("small-none");
    for codec in enabled_codecs() {
        let payload = only_batch(fixtures::batch(&format!("small-{codec}"))).payload();
        check(300, mutations(), |mutations| {
            let (decompressor, mut out) = (&mut *decompressor.borrow_mut(), Vec::new());
            let damaged = decompressor.decompress(codec, &mutated(&payload, &mutations), &mut out, 1_000);
            assert!(out.len() <= if damaged.is_ok() { 1_000 } else { 0 });
            decompressor.decompress(codec, &payload, &mut out, 1_000).unwrap();
            assert_eq!(out, plain[HEADER_LEN..]);
        });
    }
}
