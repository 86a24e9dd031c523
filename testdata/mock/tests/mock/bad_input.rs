//! Malformed requests, the memory limit, and arguments that make no sense.

use std::time::Duration;

use fencepost_mock::{ApiKey, Broker, Error, ErrorCode};
use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::messages::delete_records::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use fencepost_protocol::{ApiVisitor, Request, frame, visit_apis};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::requests::{Writer, fetch};
use crate::rig::{Line, TOPIC, start, visible};

fn encode<R: Request>(version: i16, request: &R) -> Vec<u8> {
    frame::encode_request(request, version, 1, "rig").unwrap().into_bytes().into()
}

/// An empty request of each API at each version.
#[derive(Default)]
struct Blanks(Vec<(ApiKey, i16, Vec<u8>)>);

impl ApiVisitor for Blanks {
    fn visit<R: Request>(&mut self) {
        self.0.extend(R::VERSIONS.map(|version| (R::KEY, version, encode(version, &R::default()))));
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_advertised_is_answered_and_the_rest_closes_the_connection() {
    let broker = start(Broker::builder());
    let advertised = Line::to(&broker, 1).call(3, &ApiVersionsRequest::default()).await.api_keys;
    let mut blanks = Blanks::default();
    visit_apis(&mut blanks);
    for (key, version, request) in blanks.0 {
        let mut line = Line::to(&broker, 1);
        // A blank Produce has acks=0, so only the request after it can show that the connection is still open.
        line.0.write_all(&[request, encode(0, &ApiVersionsRequest::default())].concat()).await.unwrap();
        let served = advertised
            .iter()
            .any(|it| it.api_key == key.code() && (it.min_version..=it.max_version).contains(&version));
        assert_eq!(line.0.read_u32().await.is_ok(), served || key == ApiKey::API_VERSIONS, "{key} v{version}");
    }
    let too_new = Line::to(&broker, 1).call(5, &ApiVersionsRequest::default()).await;
    assert_eq!((too_new.error, too_new.api_keys[0].max_version), (ErrorCode::UNSUPPORTED_VERSION, 4));
}

#[tokio::test(start_paused = true)]
async fn foreign_or_oversized_input_closes_the_connection_at_once() {
    let broker = start(Broker::builder());
    let inputs: [&[u8]; 6] = [
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
        b"\xff\xff\xff\xff",
        b"\0\0\0\0",
        b"\0\x50\0\0\0\x03",
        b"\0\0\0\x0e\0\x03\0\x01\0\0\0\x01\xff\xff\x7f\xff\xff\xff",
    ];
    for input in inputs {
        let mut line = Line::to(&broker, 1);
        line.0.write_all(input).await.unwrap();
        assert!(timeout(Duration::from_secs(1), line.0.read_u8()).await.unwrap().is_err(), "{input:?}");
    }
    assert_eq!(Line::to(&broker, 1).write(&Writer::PLAIN, -1).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn no_damaged_request_panics() {
    // A task's panic would only close its connection, so the hook counts those of this thread.
    thread_local!(static PANICS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.set(PANICS.get() + 1);
        report(panic);
    }));

    let broker = start(Broker::builder().memory_limit(8 << 20));
    let writer = Line::to(&broker, 1).init(&Writer::named("a")).await;
    let mut blanks = Blanks::default();
    visit_apis(&mut blanks);
    let real = [
        encode(12, &writer.produce(TOPIC, 0)),
        encode(12, &fetch(TOPIC, 0, true)),
        encode(3, &writer.add(TOPIC, &[0])),
        encode(5, &writer.end(true)),
        encode(4, &writer.init()),
    ];
    for request in real.into_iter().chain(blanks.0.into_iter().map(|blank| blank.2)) {
        for (at, byte) in (4..request.len()).flat_map(|at| [0, 0x7f, 0x80, 0xff].map(|byte| (at, byte))) {
            let mut damaged = request.clone();
            damaged[at] = byte;
            let mut line = Line::to(&broker, 1);
            line.0.write_all(&damaged).await.unwrap();
            line.0.shutdown().await.unwrap();
            line.0.read_to_end(&mut Vec::new()).await.unwrap();
        }
    }
    assert_eq!(PANICS.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn memory_limit_refuses_writes_until_records_are_deleted_and_lets_a_transaction_end() {
    let broker = start(Broker::builder().memory_limit(20_000));
    let mut line = Line::to(&broker, 1);
    let writer = line.init(&Writer::named("a")).await;
    let mut sequence = 0;
    while sequence < 1000 && line.write(&writer, sequence).await.is_ok() {
        sequence += 2;
    }
    let answer = &line.call(12, &writer.produce(TOPIC, sequence)).await.responses[0].partition_responses[0];
    assert_eq!(answer.error, ErrorCode::POLICY_VIOLATION);
    assert!(answer.error_message.as_ref().unwrap().contains("memory limit of 20000 bytes"));
    assert_eq!(line.call(4, &Writer::named("b").init()).await.error, ErrorCode::POLICY_VIOLATION);
    assert_eq!(line.call(5, &writer.end(true)).await.error, ErrorCode::NONE);
    assert_eq!(visible(&broker), sequence as usize);

    let all = DeleteRecordsTopic::default().name(TOPIC).partitions(vec![DeleteRecordsPartition::default().offset(-1)]);
    line.call(2, &DeleteRecordsRequest::default().topics(vec![all])).await;
    assert_eq!(line.write(&Writer::PLAIN, -1).await, Ok(i64::from(sequence) + 1));
}

#[tokio::test(start_paused = true)]
async fn wrong_argument_is_named() {
    let broker = start(Broker::builder().nodes(2));
    broker.stop_node(2).unwrap();
    let errors: [(Option<Error>, &str); 10] = [
        (Broker::builder().nodes(0).in_memory().err(), "the number of nodes must be from 1 to 100, and is 0"),
        (Broker::builder().nodes(2).port(65_535).in_memory().err(), "the first port must be from 0 to 65534"),
        (broker.set_transaction_version(3).err(), "transaction.version must be from 0 to 2"),
        (broker.create_topic(TOPIC, 1).err(), "exists already"),
        (broker.create_topic("huge", i32::MAX).err(), "memory limit"),
        (broker.committed("none").err(), "there is no topic \"none\""),
        (broker.batches(TOPIC, -1).err(), "has no partition -1"),
        (broker.stop_node(3).err(), "there is no node 3"),
        (broker.move_leader(TOPIC, 0, 2).err(), "node 2 is stopped"),
        (broker.expire_transaction("a").err(), "no open transaction"),
    ];
    for (error, expected) in errors {
        let message = error.expect(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn starting_outside_a_runtime_is_an_error() {
    assert!(Broker::builder().in_memory().unwrap_err().to_string().contains("needs a tokio runtime"));
}
