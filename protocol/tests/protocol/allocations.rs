//! What the crate allocates, on the hot path and on hostile input.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use bytes::Bytes;
use fencepost_protocol::frame::decode_response;
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::records::{
    BatchBuilder, Compression, Compressor, Decompressor, Header, RecordError, Stamp, stamp,
};

use crate::compression::compress;
use crate::reading::{batch_of, enabled_codecs, only_batch};

#[derive(Clone, Copy, Debug)]
struct Usage {
    count: usize,
    largest: usize,
}

const UNUSED: Usage = Usage { count: 0, largest: 0 };

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(UNUSED) };
}

struct Counting;

// SAFETY: every call goes to the system allocator unchanged. The provided `realloc` and `alloc_zeroed` call `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Usage { count, largest } = USAGE.get();
        USAGE.set(Usage { count: count + 1, largest: largest.max(layout.size()) });
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    USAGE.set(UNUSED);
    (work(), USAGE.get())
}

#[test]
fn writing_and_reading_records_allocates_nothing() {
    let buffer = Vec::with_capacity(1 << 17);
    let (batch, usage) = measure(|| {
        let mut builder = BatchBuilder::new(buffer);
        for timestamp in 0..1_000 {
            builder.append(timestamp, Some(b"key"), Some(&[7; 100]), &[Header::new("trace", b"id")]);
        }
        let mut batch = builder.finish();
        stamp(&mut batch, Stamp::NONE);
        batch
    });
    assert_eq!(usage.count, 0);

    let batch = only_batch(batch);
    let payload = batch.payload();
    let (headers, usage) = measure(|| batch.records(&payload).flat_map(|record| record.unwrap().headers()).count());
    assert_eq!((headers, usage.count), (1_000, 0));
}

#[test]
fn a_record_that_exactly_fits_does_not_grow_the_buffer() {
    let size = batch_of(0, &[b"value"]).len();
    let mut builder = BatchBuilder::new(Vec::with_capacity(size));
    builder.append(0, None, Some(b"value"), &[]);
    assert_eq!((builder.len(), builder.capacity()), (size, size));
}

#[test]
fn a_warm_compressor_keeps_its_tables_and_buffers() {
    let batch = batch_of(0, &[&b"an entry in the ledger"[..]; 4_000]);
    for codec in enabled_codecs() {
        let (mut compressor, mut out) = (Compressor::default(), Vec::with_capacity(2 * batch.len()));
        compressor.compress(codec, &batch, &mut out).unwrap();
        let ((), usage) = measure(|| compressor.compress(codec, &batch, &mut out).unwrap());
        assert!(usage.count < 100 && usage.largest < 16 * 1024, "{codec}: {usage:?}");
    }
}

#[test]
fn a_payload_that_expands_hugely_is_refused_near_the_limit() {
    const LIMIT: usize = 700_000;
    let zeros = vec![0; 8 << 20];
    let ours = enabled_codecs().map(|codec| (codec, compress(codec, &zeros), LIMIT));
    // The Java client's zstd frames do not state their size, so the output doubles. This one is 64 runs of 128 KiB.
    let sizeless = [&[0x28, 0xb5, 0x2f, 0xfd, 0, 0x58][..], &[2, 0, 0x10, 0].repeat(63), &[3, 0, 0x10, 0]].concat();
    let javas = Compression::Zstd.is_enabled().then_some((Compression::Zstd, sizeless, 2 * LIMIT));
    for (codec, packed, allowed) in ours.chain(javas) {
        let (result, usage) = measure(|| Decompressor::default().decompress(codec, &packed, &mut Vec::new(), LIMIT));
        assert!(matches!(result, Err(RecordError::OverLimit { .. })), "{codec}: {result:?}");
        assert!(usage.largest <= allowed, "{codec}: {usage:?}");
    }
}

#[test]
fn a_size_that_a_short_payload_only_claims_is_not_allocated() {
    let one_gib = [
        (Compression::Snappy, &[0x80, 0x80, 0x80, 0x80, 0x04, 0, b'a'][..]),
        (Compression::Zstd, &[0x28, 0xb5, 0x2f, 0xfd, 0x80, 0, 0, 0, 0, 0x40, 0x09, 0, 0, b'a']),
    ];
    for (codec, payload) in one_gib {
        let (result, usage) =
            measure(|| Decompressor::default().decompress(codec, payload, &mut Vec::new(), usize::MAX));
        assert!(result.is_err() && usage.largest < 1 << 20, "{codec}: {result:?} {usage:?}");
    }
}

#[test]
fn a_count_that_a_frame_only_claims_is_not_allocated() {
    const SIZE: i32 = 100_000;
    for claimed in [SIZE, i32::MAX] {
        // A Fetch v4 response whose topics are all garbage.
        let body = Bytes::from([&[0; 8][..], &claimed.to_be_bytes(), &[0xf0; SIZE as usize]].concat());
        let (result, usage) = measure(|| decode_response::<FetchRequest>(body, 4));
        assert!(result.is_err() && usage.largest < 2 * SIZE as usize, "{usage:?}");
    }
}
