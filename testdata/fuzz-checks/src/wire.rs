//! Messages, and the frames around them.

use bytes::Bytes;
use fencepost_client::seam::read_frames;
use fencepost_protocol::frame::{decode_request, decode_response, encode_request, encode_response};
use fencepost_protocol::messages::consumer_protocol::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use fencepost_protocol::{ApiKey, ApiVisitor, Request, visit_apis};

pub(crate) const FRAME_LIMIT: usize = 1 << 18;

/// The input is an API key, a version and a frame's body. Whatever decodes encodes back to an equal value.
pub(crate) fn messages(input: &[u8]) -> bool {
    let [key, version, body @ ..] = input else { return false };
    let mut message = Message {
        key: ApiKey::new((*key).into()),
        version: (*version).into(),
        body: Bytes::copy_from_slice(body),
        accepted: false,
    };
    visit_apis(&mut message);

    // What members of a group tell each other travels inside these as plain bytes.
    if let Ok(subscription) = ConsumerProtocolSubscription::from_bytes(&message.body) {
        assert_eq!(ConsumerProtocolSubscription::from_bytes(&subscription.to_bytes(3).unwrap()).unwrap(), subscription);
    }
    if let Ok(assignment) = ConsumerProtocolAssignment::from_bytes(&message.body) {
        assert_eq!(ConsumerProtocolAssignment::from_bytes(&assignment.to_bytes(3).unwrap()).unwrap(), assignment);
    }
    message.accepted
}

struct Message {
    key: ApiKey,
    version: i16,
    body: Bytes,
    accepted: bool,
}

impl ApiVisitor for Message {
    fn visit<R: Request>(&mut self) {
        if R::KEY != self.key {
            return;
        }
        if let Ok((header, request)) = decode_request::<R>(self.body.clone()) {
            let frame = encode_request(&request, header.version, 0, "").expect("a decoded request encodes");
            assert_eq!(
                decode_request::<R>(frame.into_bytes().slice(4..)).expect("an encoded request decodes").1,
                request
            );
            self.accepted = true;
        }
        if let Ok((_, response)) = decode_response::<R>(self.body.clone(), self.version) {
            let frame = encode_response::<R>(&response, self.version, 0).expect("a decoded response encodes");
            let again = decode_response::<R>(frame.into_bytes().slice(4..), self.version);
            assert_eq!(again.expect("an encoded response decodes").1, response);
            self.accepted = true;
        }
    }
}

/// The input is the size of each read, and a stream. The frames are those that its lengths mark out, however it is cut.
pub(crate) fn framing(input: &[u8]) -> bool {
    let Some((&chunk, mut stream)) = input.split_first() else { return false };
    let frames = read_frames(stream, 1 + usize::from(chunk).pow(2), FRAME_LIMIT);
    let mut expected = Vec::new();
    while let Some((length, rest)) = stream.split_first_chunk() {
        let length = u32::from_be_bytes(*length) as usize;
        let Some((frame, rest)) = rest.split_at_checked(length).filter(|_| length <= FRAME_LIMIT) else { break };
        expected.push(frame);
        stream = rest;
    }
    assert_eq!(frames, expected);
    stream.is_empty()
}
