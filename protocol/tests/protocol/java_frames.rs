//! Every API and version against the frames that kafka-clients wrote.

use fencepost_protocol::{ApiVisitor, Request, Response, frame, visit_apis};

use crate::fixtures::{self, CLIENT_ID, CORRELATION_ID, Side};

#[test]
fn every_version_has_fixtures_and_every_stable_version_of_kafka_is_supported() {
    struct Check;
    impl ApiVisitor for Check {
        fn visit<R: Request>(&mut self) {
            let cases = fixtures::frames(R::KEY);
            for side in [Side::Request, Side::Response] {
                for style in ["full", "default"] {
                    let chosen = cases.iter().filter(|case| case.side == side && case.style == style);
                    let versions: Vec<_> = chosen.map(|case| case.version).collect();
                    assert_eq!(versions, R::VERSIONS.collect::<Vec<_>>(), "{} {side:?} {style}", R::KEY);
                }
            }
        }
    }
    visit_apis(&mut Check);
}

#[test]
fn requests_decode_to_what_java_set_and_encode_to_the_same_bytes() {
    struct Check;
    impl ApiVisitor for Check {
        fn visit<R: Request>(&mut self) {
            for case in fixtures::frames(R::KEY).iter().filter(|case| case.side == Side::Request) {
                let label = &case.label;
                let (header, request) = frame::decode_request::<R>(case.body()).expect(label);
                assert_eq!(format!("{request:?}"), case.debug, "{label}");
                assert_eq!(
                    (header.api_key, header.version, header.correlation_id, header.client_id.as_deref()),
                    (R::KEY, case.version, CORRELATION_ID, Some(CLIENT_ID))
                );
                assert_eq!(frame::peek_request(&case.body()), Ok(header));
                assert!(case.style != "default" || request == R::default(), "{label}");

                let encoded = frame::encode_request(&request, case.version, CORRELATION_ID, CLIENT_ID).expect(label);
                assert_eq!(encoded.into_bytes(), case.frame, "{label}");
            }
        }
    }
    visit_apis(&mut Check);
}

#[test]
fn responses_decode_to_what_java_set_and_encode_to_the_same_bytes() {
    struct Check;
    impl ApiVisitor for Check {
        fn visit<R: Request>(&mut self) {
            for case in fixtures::frames(R::KEY).iter().filter(|case| case.side == Side::Response) {
                let label = &case.label;
                let (correlation_id, response) = frame::decode_response::<R>(case.body(), case.version).expect(label);
                assert_eq!(format!("{response:?}"), case.debug, "{label}");
                assert_eq!(correlation_id, CORRELATION_ID);
                assert!(case.style != "default" || response == R::Response::default(), "{label}");

                let throttle = case.debug.split_once("throttle_time_ms: ").map_or("0", |(_, rest)| rest);
                let throttle = throttle.split([',', ' ']).next().unwrap();
                assert_eq!(response.throttle_ms().to_string(), throttle, "{label}");

                let encoded = frame::encode_response::<R>(&response, case.version, CORRELATION_ID).expect(label);
                assert_eq!(encoded.into_bytes(), case.frame, "{label}");
            }
        }
    }
    visit_apis(&mut Check);
}
