//! What it costs to write and read batches and messages.

use std::hint::black_box;
use std::mem;

use bytes::Buf;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use fencepost_protocol::frame::{decode_response, encode_request, encode_response};
use fencepost_protocol::messages::fetch::{FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData};
use fencepost_protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use fencepost_protocol::records::{
    BatchBuilder, Batches, Compression, Compressor, Decompressor, Header, RawBatch, Stamp, stamp,
};

const TIMESTAMP: i64 = 1_700_000_000_000;
const PARTITIONS: i32 = 1000;
const VERSION: i16 = 12;

/// The records of one batch of about a megabyte.
struct Shape {
    name: &'static str,
    records: usize,
    value_bytes: usize,
    key: Option<&'static [u8]>,
    traced: bool,
}

const SMALL: Shape = Shape { name: "100 B", records: 9000, value_bytes: 100, key: None, traced: false };
const KEYED: Shape = Shape { name: "100 B, key, header", records: 6000, key: Some(&[7; 16]), traced: true, ..SMALL };
const LARGE: Shape = Shape { name: "1 KiB, key", records: 900, value_bytes: 1024, traced: false, ..KEYED };

impl Shape {
    /// JSON with varying digits, since a constant value would flatter every codec.
    fn values(&self) -> Vec<u8> {
        let numbers = (1_u64..).map(|number| number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let payments = numbers.flat_map(|bits| {
            let (id, account, cents) = (bits >> 32, bits % 9973, bits % 99_991);
            format!(r#"{{"id":"{id:08x}","account":{account},"cents":{cents},"state":"captured"}},"#).into_bytes()
        });
        payments.take(self.records * self.value_bytes).collect()
    }

    fn build(&self, values: &[u8], buffer: Vec<u8>) -> Vec<u8> {
        let trace = [Header::new("trace", b"4bf92f3577b34da6")];
        let headers = if self.traced { &trace[..] } else { &[] };
        let mut builder = BatchBuilder::new(buffer);
        for value in values.chunks(self.value_bytes) {
            builder.append(TIMESTAMP, self.key, Some(value), headers);
        }
        builder.finish()
    }
}

fn raw(mut batch: Vec<u8>) -> RawBatch {
    stamp(&mut batch, Stamp::NONE);
    Batches::new(batch.into()).next().expect("one batch").expect("a sound batch")
}

fn records(criterion: &mut Criterion) {
    for shape in [SMALL, KEYED, LARGE] {
        let mut group = criterion.benchmark_group(format!("records of {}", shape.name));
        group.throughput(Throughput::Elements(shape.records as u64));
        let values = shape.values();
        let mut buffer = shape.build(&values, Vec::new());
        group.bench_function("build", |b| b.iter(|| buffer = shape.build(black_box(&values), mem::take(&mut buffer))));
        group.bench_function("stamp", |b| b.iter(|| stamp(black_box(&mut buffer), Stamp::NONE)));

        let batch = raw(buffer);
        let payload = batch.payload();
        let read = || {
            let records = batch.records(black_box(&payload)).map(|record| record.expect("a sound record"));
            records.map(|record| record.value().map_or(0, <[u8]>::len) + record.headers().count()).sum::<usize>()
        };
        assert_eq!(read(), shape.records * (shape.value_bytes + usize::from(shape.traced)));
        group.bench_function("read", |b| b.iter(read));
    }
}

fn compression(criterion: &mut Criterion) {
    let plain = LARGE.build(&LARGE.values(), Vec::new());
    for codec in [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        let mut group = criterion.benchmark_group(codec.to_string());
        group.throughput(Throughput::Bytes(plain.len() as u64));

        let mut compressor = Compressor::default();
        let mut compress = |out: &mut Vec<u8>| compressor.compress(codec, black_box(&plain), out).expect("a codec");
        let mut out = Vec::new();
        compress(&mut out);
        let payload = raw(out.clone()).payload();
        group.bench_function("compress", |b| b.iter(|| compress(&mut out)));

        let mut decompressor = Decompressor::default();
        let mut decompress = |out: &mut Vec<u8>| {
            decompressor.decompress(codec, black_box(&payload), out, plain.len()).expect("a sound payload");
        };
        decompress(&mut out);
        assert_eq!(out, raw(plain.clone()).payload());
        group.bench_function("decompress", |b| b.iter(|| decompress(&mut out)));
    }
}

fn messages(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group(format!("messages of {PARTITIONS} partitions"));
    group.throughput(Throughput::Elements(PARTITIONS as u64));
    let batch = raw(SMALL.build(&SMALL.values()[..1000], Vec::new())).as_bytes().clone();

    let partitions = (0..PARTITIONS).map(|index| PartitionProduceData::default().index(index).records(batch.clone()));
    let topic = TopicProduceData::default().name("orders").partition_data(partitions.collect::<Vec<_>>());
    let request = ProduceRequest::default().topic_data(vec![topic]);
    let encode = || encode_request(black_box(&request), VERSION, 1, "micro").expect("a request");
    group.bench_function("encode Produce", |b| b.iter(encode));

    let partitions =
        (0..PARTITIONS).map(|index| PartitionData::default().partition_index(index).records(batch.clone()));
    let topic = FetchableTopicResponse::default().topic("orders").partitions(partitions.collect::<Vec<_>>());
    let response = FetchResponse::default().responses(vec![topic]);
    let mut frame = encode_response::<FetchRequest>(&response, VERSION, 1).expect("a response");
    frame.advance(size_of::<i32>());
    let body = frame.copy_to_bytes(frame.remaining());
    let decode = || decode_response::<FetchRequest>(black_box(body.clone()), VERSION).expect("a sound response");
    assert_eq!(decode().1, response);
    group.bench_function("decode Fetch", |b| b.iter(decode));
}

criterion_group!(codecs, records, compression, messages);
criterion_main!(codecs);
