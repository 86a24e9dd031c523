//! Raw requests, for staging what a correct client would never do.

mod producer;
mod route;

use std::fmt::Display;
use std::io;

use fencepost_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponse};
use fencepost_protocol::{Request, frame};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

pub use self::producer::{RawProducer, batch};
pub(crate) use self::route::Role;
use crate::framing::read_frame;
use crate::wait::patiently;

const CLIENT_ID: &str = "fencepost-harness";

/// One connection that sends exactly what it is told, at the version it is told, and never retries.
#[derive(Debug)]
pub struct Wire {
    stream: TcpStream,
    address: String,
    client_id: String,
    sent: i32,
}

impl Wire {
    /// Connects to an address, or to the first of a bootstrap list that accepts.
    pub async fn connect(address: impl Display) -> Self {
        Self::try_connect(&address).await.unwrap_or_else(|error| panic!("cannot connect to {address}: {error}"))
    }

    /// Like [`connect`](Self::connect), where the test expects that it may fail.
    pub async fn try_connect(address: impl Display) -> io::Result<Self> {
        let mut failure = io::ErrorKind::InvalidInput.into();
        let addresses = address.to_string();
        for address in addresses.split(',') {
            match TcpStream::connect(address).await {
                Ok(stream) => {
                    stream.set_nodelay(true)?;
                    return Ok(Self { stream, address: address.to_owned(), client_id: CLIENT_ID.to_owned(), sent: 0 });
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Sends the requests that follow under this client id, for instance one that has a quota.
    #[must_use]
    pub fn client_id(self, client_id: &str) -> Self {
        Self { client_id: client_id.to_owned(), ..self }
    }

    /// Sends a request and waits for its response.
    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let response = self.try_call(version, request).await;
        response.unwrap_or_else(|error| panic!("{} gave no answer to {} v{version}: {error}", self.address, R::KEY))
    }

    /// Like [`call`](Self::call), where the test expects that the connection may be lost.
    pub async fn try_call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        let asked = self.send(version, request).await?;
        let (answered, response) = self.receive::<R>(version).await?;
        assert_eq!(answered, asked, "{} answered another request than {}", self.address, R::KEY);
        Ok(response)
    }

    /// Sends a request without waiting, and returns its correlation id.
    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<i32> {
        self.sent += 1;
        let frame = frame::encode_request(request, version, self.sent, &self.client_id);
        self.stream.write_all_buf(&mut frame.unwrap_or_else(|error| panic!("{error}"))).await?;
        Ok(self.sent)
    }

    /// Reads the next response, which must be to an `R`, and returns it with its correlation id.
    pub async fn receive<R: Request>(&mut self, version: i16) -> io::Result<(i32, R::Response)> {
        let what = format!("{} to answer {}", self.address, R::KEY);
        let body = patiently(what, read_frame(&mut self.stream)).await?;
        frame::decode_response::<R>(body, version).map_err(io::Error::other)
    }

    /// Asks for the brokers and these topics, at a version that every flavor has and without creating any.
    pub async fn metadata(&mut self, topics: &[&str]) -> MetadataResponse {
        let topics: Vec<_> = topics.iter().map(|&name| MetadataRequestTopic::default().name(name.to_owned())).collect();
        self.call(11, &MetadataRequest::default().topics(topics).allow_auto_topic_creation(false)).await
    }
}
