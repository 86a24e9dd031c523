//! Talking to the real brokers, and hiding their addresses.

use std::io;
use std::net::SocketAddr;

use bytes::Bytes;
use fencepost_protocol::ApiKey;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::Incoming;
use crate::framing::{framed, read_frame};

/// A broker, and the port on the same host where the proxy stands in for it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Route {
    pub(super) broker: SocketAddr,
    pub(super) proxy_port: u16,
}

#[derive(Debug)]
pub(super) struct Upstream {
    stream: TcpStream,
    routes: Vec<Route>,
}

impl Upstream {
    pub(super) async fn connect(routes: &[Route], node: i32) -> io::Result<Self> {
        let stream = TcpStream::connect(routes[node as usize - 1].broker).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, routes: routes.to_vec() })
    }

    /// Sends a request and returns its reply, if it is to have one.
    ///
    /// A broker takes one request of a connection at a time, so nothing is lost by not sending the next sooner.
    pub(super) async fn call(&mut self, request: &Incoming) -> io::Result<Option<Bytes>> {
        self.stream.write_all(&framed(&request.body)).await?;
        if !request.expects_reply() {
            return Ok(None);
        }
        let reply = read_frame(&mut self.stream).await?;
        Ok(Some(self.disguise(request.header.api_key, reply)))
    }

    /// Ends when the broker closes a connection that owes no reply.
    pub(super) async fn closed(&self) {
        self.stream.peek(&mut [0]).await.ok();
    }

    /// Every version of every response writes an address as its host and then its port, and the proxy has the broker's
    /// host. So ports are replaced in place, and all else reaches the client as Kafka wrote it, not as we would.
    fn disguise(&self, api: ApiKey, reply: Bytes) -> Bytes {
        /// Node endpoints are the last field, and records are not to be searched.
        const ENDPOINTS: usize = 512;
        let start = match api {
            ApiKey::METADATA | ApiKey::FIND_COORDINATOR | ApiKey::DESCRIBE_CLUSTER => 0,
            ApiKey::PRODUCE | ApiKey::FETCH => reply.len().saturating_sub(ENDPOINTS),
            _ => return reply,
        };
        let mut reply = Vec::from(reply);
        for route in &self.routes {
            let host = route.broker.ip().to_string();
            let address = |port: u16| [host.as_bytes(), &i32::from(port).to_be_bytes()].concat();
            let (real, shown) = (address(route.broker.port()), address(route.proxy_port));
            for at in start..reply.len() {
                if reply[at..].starts_with(&real) {
                    reply[at..][..shown.len()].copy_from_slice(&shown);
                }
            }
        }
        reply.into()
    }
}
