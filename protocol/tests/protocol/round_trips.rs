//! Whatever is written is read back.

use std::cell::RefCell;

use bytes::Bytes;
use fencepost_protocol::frame::{decode_request, encode_request};
use fencepost_protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use fencepost_protocol::records::{BatchBuilder, Compressor, Decompressor, HEADER_LEN, Stamp, stamp};
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;

use crate::reading::{Record, enabled_codecs, only_batch, records};
use crate::seeded::check;

/// Lengths lie on both sides of the steps in a varint's width, and of the size from which frames share bytes.
fn bytes() -> impl Strategy<Value = Vec<u8>> {
    let length = prop_oneof![8 => 0..3_usize, 4 => 50..70_usize, 1 => 1_020..1_030_usize, 1 => 8_180..8_200_usize];
    (vec(any::<u8>(), 1..8), length).prop_map(|(seed, length)| seed.into_iter().cycle().take(length).collect())
}

fn record() -> impl Strategy<Value = Record> {
    let timestamp = prop_oneof![-1..200_i64, any::<i64>(), Just(i64::MIN), Just(i64::MAX)];
    (timestamp, option::of(bytes()), option::of(bytes()), vec((bytes(), option::of(bytes())), 0..3))
        .prop_map(|(timestamp, key, value, headers)| Record { offset: 0, timestamp, key, value, headers })
}

#[test]
fn any_records_survive_any_codec_and_take_the_predicted_room() {
    // One of each serves all cases, so that state left from a batch would spoil the next.
    let codecs = RefCell::new((Compressor::default(), Decompressor::default(), Vec::new(), Vec::new()));
    check(64, (vec(record(), 1..80), any::<(i64, i16, i32, bool)>()), |(mut written, identity)| {
        let mut builder = BatchBuilder::new(Vec::new());
        let mut spare = Vec::new();
        for (offset, record) in (0..).zip(&mut written) {
            record.offset = offset;
            let (key, value, headers) = (record.key.as_deref(), record.value.as_deref(), record.borrowed_headers());
            let predicted = builder.len() + builder.record_len(record.timestamp, key, value, &headers);
            builder.append(record.timestamp, key, value, &headers);
            assert_eq!((builder.len(), i64::from(builder.count())), (predicted, offset + 1));
            if offset % 8 == 0 {
                spare = builder.move_to(spare);
            }
        }
        let plain = builder.finish();

        let (compressor, decompressor, packed, payload) = &mut *codecs.borrow_mut();
        let (producer_id, producer_epoch, base_sequence, transactional) = identity;
        for codec in enabled_codecs() {
            compressor.compress(codec, &plain, packed).unwrap();
            stamp(packed, Stamp { producer_id, producer_epoch, base_sequence, transactional });
            let batch = only_batch(packed.clone());
            assert_eq!((batch.verify_crc(), batch.compression()), (Ok(()), Ok(codec)));
            assert_eq!(
                (batch.producer_id(), batch.producer_epoch(), batch.base_sequence(), batch.is_transactional()),
                identity
            );
            assert_eq!(batch.last_offset() + 1, written.len() as i64);
            assert_eq!(Some(batch.max_timestamp()), written.iter().map(|record| record.timestamp).max());
            assert_eq!(records(&batch).unwrap(), written);

            decompressor.decompress(codec, &batch.payload(), payload, usize::MAX).unwrap();
            assert!(payload[..] == plain[HEADER_LEN..], "{codec}");
        }
    });
}

#[test]
fn any_produce_request_survives_a_frame() {
    let partition = (any::<i32>(), option::of(bytes()))
        .prop_map(|(index, records)| PartitionProduceData::default().index(index).records(records.map(Bytes::from)));
    let topic = (any::<String>(), vec(partition, 0..4))
        .prop_map(|(name, partitions)| TopicProduceData::default().name(name).partition_data(partitions));
    let inputs = (3..=12_i16, any::<Option<String>>(), vec(topic, 0..4), btree_map(any::<u32>(), bytes(), 0..3));
    check(256, (inputs, any::<(i32, String)>()), |((version, id, topics, tags), (correlation_id, client_id))| {
        let mut request = ProduceRequest::default().transactional_id(id).topic_data(topics);
        for (tag, value) in tags.into_iter().filter(|_| version >= 9) {
            request.unknown_tags.insert(tag, value);
        }
        let frame = encode_request(&request, version, correlation_id, &client_id).unwrap().into_bytes();
        let (header, read) = decode_request::<ProduceRequest>(frame.slice(4..)).unwrap();
        assert_eq!((header.correlation_id, header.client_id, read), (correlation_id, Some(client_id), request));
    });
}
