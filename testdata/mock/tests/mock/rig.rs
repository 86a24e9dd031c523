//! Raw requests to a broker in memory, with no timer of their own to disturb a paused clock.

use std::io;

use fencepost_mock::{Broker, BrokerBuilder, ErrorCode};
use fencepost_protocol::{Request, frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::requests::Writer;

pub(crate) const TOPIC: &str = "orders";

/// Node 1 leads the one partition of [`TOPIC`].
pub(crate) fn start(builder: BrokerBuilder) -> Broker {
    builder.topic(TOPIC, 1).in_memory().unwrap()
}

pub(crate) struct Line(pub(crate) DuplexStream);

impl Line {
    pub(crate) fn try_to(broker: &Broker, node: i32) -> io::Result<Self> {
        let bootstrap = broker.bootstrap();
        let (host, port) = bootstrap.split(',').nth(node as usize - 1).unwrap().split_once(':').unwrap();
        broker.connect(host, port.parse().unwrap()).map(Self)
    }

    pub(crate) fn to(broker: &Broker, node: i32) -> Self {
        Self::try_to(broker, node).unwrap()
    }

    pub(crate) async fn send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<()> {
        self.0.write_all_buf(&mut frame::encode_request(request, version, 1, "rig").unwrap()).await
    }

    pub(crate) async fn receive<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let mut body = vec![0; self.0.read_u32().await? as usize];
        self.0.read_exact(&mut body).await?;
        Ok(frame::decode_response::<R>(body.into(), version).unwrap().1)
    }

    pub(crate) async fn try_call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        self.send(version, request).await?;
        self.receive::<R>(version).await
    }

    pub(crate) async fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.try_call(version, request).await.unwrap()
    }

    pub(crate) async fn init(&mut self, writer: &Writer) -> Writer {
        let response = self.call(4, &writer.init()).await;
        assert_eq!(response.error, ErrorCode::NONE);
        writer.at(response.producer_id, response.producer_epoch)
    }

    /// Writes two records, and returns the offset of the first.
    pub(crate) async fn write(&mut self, writer: &Writer, sequence: i32) -> Result<i64, ErrorCode> {
        let answer = &self.call(12, &writer.produce(TOPIC, sequence)).await.responses[0].partition_responses[0];
        if answer.error.is_ok() { Ok(answer.base_offset) } else { Err(answer.error) }
    }

    pub(crate) async fn state(&mut self, writer: &Writer) -> String {
        let state = self.call(0, &writer.describe()).await.transaction_states.remove(0);
        if state.error.is_ok() { state.transaction_state } else { state.error.name().unwrap().into() }
    }
}

pub(crate) fn visible(broker: &Broker) -> usize {
    broker.committed(TOPIC).unwrap().len()
}
