//! One client's connection: requests are read as they come, and replies are written in their order.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use fencepost_protocol::frame::peek_request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};

use super::{Incoming, Service, Shared};
use crate::framing::{framed, length_of};

/// The bytes of a reply once they are due, or `None` to close the connection instead.
type Outgoing = Pin<Box<dyn Future<Output = Option<Bytes>> + Send>>;

/// What a service has of a connection. Dropping it closes the connection, after the replies that are queued.
pub(crate) struct Link {
    pub(crate) node: i32,
    requests: mpsc::UnboundedReceiver<Incoming>,
    replies: mpsc::UnboundedSender<Outgoing>,
}

impl Link {
    /// The next request. Those already read are still given when the client has gone, as a network delivers them.
    pub(crate) async fn request(&mut self) -> Option<Incoming> {
        self.requests.recv().await
    }

    pub(crate) fn reply(&self, body: Bytes) {
        self.reply_later(async { Some(body) });
    }

    /// Queues a reply that later ones wait for. If it comes to `None`, the connection is closed.
    pub(crate) fn reply_later(&self, body: impl Future<Output = Option<Bytes>> + Send + 'static) {
        self.replies.send(Box::pin(async { body.await.map(|body| framed(&body)) })).ok();
    }

    pub(crate) async fn client_gone(&self) {
        self.replies.closed().await;
    }
}

pub(super) async fn serve(shared: Arc<Shared>, service: Arc<dyn Service>, node: i32, mut stream: TcpStream) {
    let (switch, mut blackholed) = watch::channel(());
    let Some(connection) = shared.admit(switch) else { return };
    stream.set_nodelay(true).ok();
    let (to_service, requests) = mpsc::unbounded_channel();
    let (replies, from_service) = mpsc::unbounded_channel();
    shared.spawn(service.serve(Link { node, requests, replies }));

    let (input, output) = stream.split();
    let reader = Reader { shared: &shared, node, connection, input };
    let swallow = tokio::select! {
        biased;
        changed = blackholed.changed() => changed.is_ok(),
        _ = reader.run(to_service) => false,
        _ = write_replies(output, from_service) => false,
    };
    if swallow {
        let mut nowhere = tokio::io::sink();
        tokio::select! {
            () = async { while blackholed.changed().await.is_ok() {} } => {}
            _ = tokio::io::copy(&mut stream, &mut nowhere) => {}
        }
    }
    shared.update(|state| {
        state.open -= 1;
        state.stalled.remove(&connection);
    });
}

async fn write_replies(mut output: WriteHalf<'_>, mut replies: mpsc::UnboundedReceiver<Outgoing>) -> Option<()> {
    loop {
        let bytes = replies.recv().await?.await?;
        output.write_all(&bytes).await.ok()?;
    }
}

struct Reader<'a> {
    shared: &'a Shared,
    node: i32,
    connection: usize,
    input: ReadHalf<'a>,
}

impl Reader<'_> {
    async fn run(mut self, service: mpsc::UnboundedSender<Incoming>) -> io::Result<()> {
        loop {
            let mut length = [0; 4];
            self.fill(&mut length, 0).await?;
            let mut body = vec![0; length_of(length)?];
            self.fill(&mut body, length.len()).await?;
            let header = peek_request(&body).map_err(io::Error::other)?;
            let (node, connection) = (self.node, self.connection);
            let request = Incoming { node, connection, at: Instant::now(), header, body: body.into() };
            self.shared.update(|state| state.journal.push(request.clone()));
            service.send(request).ok();
        }
    }

    /// Reads the part of a frame that begins `start` bytes into it.
    async fn fill(&mut self, part: &mut [u8], start: usize) -> io::Result<()> {
        let mut limits = self.shared.read_limit.subscribe();
        let mut filled = 0;
        while filled < part.len() {
            // The limit that counts is the one in force when the bytes are there.
            if self.input.peek(&mut [0]).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let allowed = limits.borrow_and_update().saturating_sub(start + filled);
            if allowed == 0 {
                self.shared.update(|state| state.stalled.insert(self.connection));
                limits.changed().await.ok();
                self.shared.update(|state| state.stalled.remove(&self.connection));
                continue;
            }
            let end = part.len().min(filled.saturating_add(allowed));
            filled += self.input.read(&mut part[filled..end]).await?;
        }
        Ok(())
    }
}
