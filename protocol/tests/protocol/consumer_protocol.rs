//! Subscriptions and assignments against those that kafka-clients wrote.

use bytes::Bytes;
use fencepost_protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, LATEST_VERSION,
};

use crate::fixtures;

#[test]
fn subscriptions_and_assignments_read_and_write_as_javas_and_no_prefix_of_one_is_accepted() {
    let text = fixtures::text("frames/consumer-protocol.txt");
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines.len(), 8 * (LATEST_VERSION as usize + 1));
    for case in lines.chunks(2) {
        let byte = |at| u8::from_str_radix(&case[0][at..at + 2], 16).unwrap();
        let bytes: Bytes = (0..case[0].len()).step_by(2).map(byte).collect();
        macro_rules! check {
            ($structure:ident) => {{
                let value = $structure::from_bytes(&bytes).unwrap();
                assert_eq!(format!("{value:?}"), case[1]);
                assert_eq!(value.to_bytes(bytes[1].into()).unwrap(), bytes);
                assert!((0..bytes.len()).all(|end| $structure::from_bytes(&bytes.slice(..end)).is_err()));
            }};
        }
        if case[1].starts_with("ConsumerProtocolSubscription") {
            check!(ConsumerProtocolSubscription);
        } else {
            check!(ConsumerProtocolAssignment);
        }
    }
}

#[test]
fn a_later_version_is_read_as_far_as_it_is_known() {
    let known = ConsumerProtocolSubscription::default().topics(vec!["orders".into()]).generation_id(7);
    let mut later = known.to_bytes(LATEST_VERSION).unwrap().to_vec();
    later[1] += 1;
    later.extend(b"a new field");
    assert_eq!(ConsumerProtocolSubscription::from_bytes(&later.into()).unwrap(), known);
    assert!(known.to_bytes(LATEST_VERSION + 1).is_err());
}
