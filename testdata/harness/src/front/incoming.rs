//! A request as a client sent it.

use std::time::Instant;

use bytes::Bytes;
use fencepost_protocol::frame::{self, RequestHeader};
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_protocol::{ApiKey, Request};

/// A request that a [`Proxy`](crate::Proxy) or a [`Stub`](crate::Stub) has read.
#[derive(Clone, Debug)]
pub struct Incoming {
    /// The node that it was sent to.
    pub node: i32,
    /// The connection that it came on, counting from 0 in order of arrival.
    pub connection: usize,
    /// When its last byte was read.
    pub at: Instant,
    /// Its API, version, correlation id and client id.
    pub header: RequestHeader,
    /// The frame without its length.
    pub(crate) body: Bytes,
}

impl Incoming {
    /// Decodes the request, which must be an `R`.
    pub fn decode<R: Request>(&self) -> R {
        frame::decode_request(self.body.clone()).unwrap_or_else(|error| panic!("the client sent this: {error}")).1
    }

    pub(crate) fn expects_reply(&self) -> bool {
        self.header.api_key != ApiKey::PRODUCE || self.decode::<ProduceRequest>().acks != 0
    }

    /// The same request with other content.
    pub(crate) fn replaced_by<R: Request>(&self, request: &R) -> Self {
        let RequestHeader { version, correlation_id, client_id, .. } = &self.header;
        let frame = frame::encode_request(request, *version, *correlation_id, client_id.as_deref().unwrap_or_default());
        Self { body: frame.unwrap_or_else(|error| panic!("{error}")).into_bytes().slice(4..), ..self.clone() }
    }

    /// A reply to this request, without its length.
    pub(crate) fn encode_reply<R: Request>(&self, response: &R::Response) -> Bytes {
        let frame = frame::encode_response::<R>(response, self.header.version, self.header.correlation_id);
        frame.unwrap_or_else(|error| panic!("{error}")).into_bytes().slice(4..)
    }

    pub(crate) fn decode_reply<R: Request>(&self, reply: Bytes) -> R::Response {
        let decoded = frame::decode_response::<R>(reply, self.header.version);
        decoded.unwrap_or_else(|error| panic!("the broker sent this: {error}")).1
    }
}
