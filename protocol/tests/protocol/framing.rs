//! What frames do beyond matching Java: sharing, refusals and errors.

use std::io::IoSlice;

use bytes::{Buf, Bytes};
use fencepost_protocol::frame::{
    Frame, decode_request, decode_response, encode_request, encode_response, peek_request,
};
use fencepost_protocol::messages::api_versions::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use fencepost_protocol::messages::end_txn::{EndTxnRequest, EndTxnResponse};
use fencepost_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use fencepost_protocol::{ApiKey, ErrorCode, Uuid};

use crate::seeded::{check, noise};

fn body(frame: Frame) -> Bytes {
    let mut bytes = frame.into_bytes();
    assert_eq!(bytes.get_i32() as usize, bytes.len());
    bytes
}

fn produce(batches: &[Bytes]) -> ProduceRequest {
    let partitions = batches.iter().map(|batch| PartitionProduceData::default().records(batch.clone())).collect();
    ProduceRequest::default().topic_data(vec![TopicProduceData::default().name("orders").partition_data(partitions)])
}

#[test]
fn large_records_are_shared_in_both_directions() {
    let batches = [noise(5_000), noise(10), noise(70_000)].map(Bytes::from);
    for version in [3, 12] {
        let frame = encode_request(&produce(&batches), version, 1, "test").unwrap();
        let mut slices = [IoSlice::new(&[]); 8];
        let filled = frame.chunks_vectored(&mut slices);
        let shared = batches.each_ref().map(|batch| slices.iter().any(|slice| slice.as_ptr() == batch.as_ptr()));
        assert_eq!(shared, [true, false, true]);
        assert_eq!(slices[..filled].iter().map(|slice| slice.len()).sum::<usize>(), frame.remaining());

        let body = body(frame);
        let (_, request) = decode_request::<ProduceRequest>(body.clone()).unwrap();
        assert_eq!(request, produce(&batches));
        for partition in &request.topic_data[0].partition_data {
            assert!(body.as_ptr_range().contains(&partition.records.as_ref().unwrap().as_ptr()));
        }
    }
}

#[test]
fn a_frame_written_in_pieces_of_any_size_arrives_whole() {
    let frame = encode_request(&produce(&[noise(2_000).into(), noise(3_000).into()]), 8, 1, "test").unwrap();
    check(128, (1..4_000_usize, 1..4_usize), |(piece, width)| {
        let (mut rest, mut sent) = (frame.clone(), Vec::new());
        while rest.has_remaining() {
            let mut slices = vec![IoSlice::new(&[]); width];
            let filled = rest.chunks_vectored(&mut slices);
            assert_eq!(rest.chunk(), &*slices[0]);
            let before = sent.len();
            sent.extend(slices[..filled].iter().flat_map(|slice| slice.iter().copied()).take(piece));
            assert!(sent.len() > before);
            rest.advance(sent.len() - before);
        }
        assert_eq!(sent, frame.clone().into_bytes());
        assert!(rest.into_bytes().is_empty());
    });
}

#[test]
fn the_version_chooses_between_a_topics_name_and_its_id() {
    let id = Uuid::from_bytes([7; 16]);
    let request = ProduceRequest::default().topic_data(vec![TopicProduceData::default().name("orders").topic_id(id)]);
    for (version, name, id) in [(12, "orders", Uuid::ZERO), (13, "", id)] {
        let body = body(encode_request(&request, version, 1, "test").unwrap());
        let (_, sent) = decode_request::<ProduceRequest>(body).unwrap();
        assert_eq!((sent.topic_data[0].name.as_str(), sent.topic_data[0].topic_id), (name, id));
    }
}

#[test]
fn an_unknown_tag_goes_out_before_a_higher_known_one() {
    let mut request = FetchRequest::default();
    request.replica_state.replica_id = 3;
    request.unknown_tags.insert(0, &b"\x02c"[..]);
    let body = body(encode_request(&request, 15, 1, "test").unwrap());
    let tags = [&[2, 0, 2, 2, b'c', 1, 13, 0, 0, 0, 3][..], &[0xff; 8], &[0]].concat();
    assert!(body.ends_with(&tags), "{body:?}");
}

#[test]
fn a_tag_from_a_later_version_is_carried_as_unknown() {
    let topic = FetchTopic::default().partitions(vec![FetchPartition::default().high_watermark(5)]);
    let mut body = body(encode_request(&FetchRequest::default().topics(vec![topic]), 18, 1, "test").unwrap()).to_vec();
    body[2..4].copy_from_slice(&17_i16.to_be_bytes());

    let (_, request) = decode_request::<FetchRequest>(body.into()).unwrap();
    let partition = &request.topics[0].partitions[0];
    assert_eq!(partition.high_watermark, i64::MAX);
    assert_eq!(partition.unknown_tags.get(1).unwrap()[..], 5_i64.to_be_bytes());
}

#[test]
fn a_refusal_of_api_versions_is_in_the_v0_layout_whatever_was_asked() {
    let wire = Bytes::from_static(&[0, 0, 0, 9, 0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 3]);
    let refusal = ApiVersionsResponse::default()
        .error(ErrorCode::UNSUPPORTED_VERSION)
        .api_keys(vec![ApiVersion::default().api_key(18).max_version(3)]);
    for asked in [0, 4, 99] {
        assert_eq!(decode_response::<ApiVersionsRequest>(wire.clone(), asked), Ok((9, refusal.clone())));
        assert_eq!(body(encode_response::<ApiVersionsRequest>(&refusal, asked, 9).unwrap()), wire);
    }
}

#[test]
fn the_header_of_an_unknown_api_can_be_read() {
    let header = peek_request(&[3, 231, 0, 77, 0, 0, 0, 9, 0xff, 0xff, 1, 2, 3]).unwrap();
    assert_eq!((header.api_key, header.version, header.correlation_id), (ApiKey::new(999), 77, 9));
    assert_eq!(header.client_id, None);
}

#[test]
fn encoding_errors_name_the_message_and_the_field() {
    let long = "x".repeat(32_768);
    let errors = [
        encode_request(&MetadataRequest::default().topics(None), 0, 1, "test"),
        encode_request(&EndTxnRequest::default().transactional_id(&long), 5, 1, "test"),
        encode_request(&EndTxnRequest::default(), 5, 1, &long),
        encode_request(&ProduceRequest::default(), 2, 1, "test"),
    ];
    assert_eq!(
        errors.map(|result| result.unwrap_err().to_string()),
        [
            "cannot encode MetadataRequest v0 at MetadataRequest.topics: it is null, which this version does not allow",
            "cannot encode EndTxnRequest v5 at EndTxnRequest.transactional_id: \
             its length is 32768 and the protocol allows at most 32767",
            "cannot encode EndTxnRequest v5 at client_id: its length is 32768 and the protocol allows at most 32767",
            "cannot encode ProduceRequest v2: only versions 3 to 13 are supported",
        ]
    );
}

#[test]
fn decoding_errors_name_the_message_and_the_innermost_field() {
    // A Metadata v0 response with one broker, up to its host.
    let error = |host: &[u8]| {
        let body = [&[0, 0, 0, 9, 0, 0, 0, 1, 0, 0, 0, 1], host].concat();
        let error = decode_response::<MetadataRequest>(body.into(), 0).unwrap_err().to_string();
        error.strip_prefix("cannot decode MetadataResponse v0 at MetadataResponseBroker.host: ").unwrap().to_owned()
    };
    assert_eq!(error(&[0, 9, b'a']), "it needs at least 9 bytes and only 1 are left");
    assert_eq!(error(&[0, 1, 0xff]), "the text is not UTF-8");
    assert_eq!(error(&[0xff, 0xff]), "it is null, which this version does not allow");
    assert_eq!(error(&[0xff, 0xfe]), "its length is -2");
}

#[test]
fn a_null_is_refused_in_a_version_that_does_not_allow_it() {
    let mut body = body(encode_request(&MetadataRequest::default().topics(None), 1, 1, "test").unwrap()).to_vec();
    body[2..4].copy_from_slice(&0_i16.to_be_bytes());
    let error = decode_request::<MetadataRequest>(body.into()).unwrap_err();
    assert!(error.to_string().contains("MetadataRequest.topics: it is null"), "{error}");
}

#[test]
fn a_request_of_another_api_is_refused() {
    let body = body(encode_request(&EndTxnRequest::default(), 5, 1, "test").unwrap());
    let error = decode_request::<ProduceRequest>(body).unwrap_err();
    assert_eq!(error.to_string(), "cannot decode ProduceRequest v5: the frame holds a request for EndTxn");
}

#[test]
fn extra_bytes_fail_a_response_but_not_a_request() {
    let padded = |frame| Bytes::from([&body(frame)[..], &[0; 3]].concat());
    let response = padded(encode_response::<EndTxnRequest>(&EndTxnResponse::default(), 2, 1).unwrap());
    let error = decode_response::<EndTxnRequest>(response, 2).unwrap_err();
    assert_eq!(error.to_string(), "cannot decode EndTxnResponse v2: 3 bytes are left over after the last field");

    let request = padded(encode_request(&EndTxnRequest::default(), 2, 1, "test").unwrap());
    assert_eq!(decode_request::<EndTxnRequest>(request).unwrap().1, EndTxnRequest::default());
}
