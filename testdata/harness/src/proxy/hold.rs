//! Requests and replies that wait for the test's word.

use std::io;
use std::ops::Deref;

use bytes::Bytes;
use fencepost_protocol::Request;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::Rule;
use super::upstream::{Route, Upstream};
use crate::{Incoming, patiently};

/// An exchange that has been stopped. Dropping it closes the client's connection.
#[derive(Debug)]
pub(super) struct Parked {
    request: Incoming,
    reply: Option<Bytes>,
    routes: Vec<Route>,
    client: oneshot::Sender<Bytes>,
}

impl Parked {
    pub(super) fn new(request: Incoming, reply: Option<Bytes>, routes: &[Route]) -> (Self, oneshot::Receiver<Bytes>) {
        let (client, released) = oneshot::channel();
        (Self { request, reply, routes: routes.to_vec(), client }, released)
    }
}

/// A [`Rule`] that holds things, and the way to get at them.
#[derive(Debug)]
#[must_use = "without this, whatever the rule holds is dropped"]
pub struct Holding<T> {
    rule: Rule,
    parked: Mutex<mpsc::UnboundedReceiver<Parked>>,
    present: fn(Parked) -> T,
}

impl<T> Holding<T> {
    pub(super) fn new(rule: Rule, parked: mpsc::UnboundedReceiver<Parked>, present: fn(Parked) -> T) -> Self {
        Self { rule, parked: Mutex::new(parked), present }
    }

    /// Waits for the next thing that the rule holds.
    pub async fn held(&self) -> T {
        let parked =
            patiently(format!("{} to hold something", self.rule), async { self.parked.lock().await.recv().await });
        (self.present)(parked.await.expect("the proxy is running"))
    }

    /// Drops what the rule holds and nobody has taken, and whatever it holds from now on.
    pub fn drop_held(&mut self) {
        let parked = self.parked.get_mut();
        parked.close();
        while parked.try_recv().is_ok() {}
    }
}

impl<T> Deref for Holding<T> {
    type Target = Rule;

    fn deref(&self) -> &Rule {
        &self.rule
    }
}

/// A request that the broker has not seen. Dropping it loses the request and closes its connection.
#[derive(Debug)]
#[must_use = "dropping this loses the request and closes its connection"]
pub struct HeldRequest<R> {
    /// The version that it was sent at.
    pub version: i16,
    /// What it says.
    pub request: R,
    parked: Parked,
}

impl<R: Request> HeldRequest<R> {
    pub(super) fn new(parked: Parked) -> Self {
        Self { version: parked.request.header.version, request: parked.request.decode(), parked }
    }

    /// Sends the request on a new connection and returns the broker's answer. The client gets it too, if it is there.
    pub async fn release(self) -> R::Response {
        self.try_release().await.unwrap_or_else(|error| panic!("the held {} got no answer: {error}", R::NAME))
    }

    async fn try_release(self) -> io::Result<R::Response> {
        let Parked { request, routes, client, .. } = self.parked;
        let mut upstream = Upstream::connect(&routes, request.node).await?;
        let reply = patiently(format!("an answer to the held {}", R::NAME), upstream.call(&request)).await?;
        let reply = reply.ok_or_else(|| io::Error::other("it asks for none"))?;
        client.send(reply.clone()).ok();
        Ok(request.decode_reply::<R>(reply))
    }
}

/// A broker's reply that the client has not seen. Dropping it loses the reply and closes its connection.
#[derive(Debug)]
#[must_use = "dropping this loses the reply and closes its connection"]
pub struct HeldReply<R: Request> {
    /// The version of the exchange.
    pub version: i16,
    /// What was asked.
    pub request: R,
    /// What the broker answered.
    pub response: R::Response,
    reply: Bytes,
    client: oneshot::Sender<Bytes>,
}

impl<R: Request> HeldReply<R> {
    pub(super) fn new(Parked { request, reply, client, .. }: Parked) -> Self {
        let reply = reply.expect("a rule that holds replies parks them");
        let response = request.decode_reply::<R>(reply.clone());
        Self { version: request.header.version, request: request.decode(), response, reply, client }
    }

    /// Lets the reply go on to the client, and those behind it.
    pub fn release(self) {
        self.client.send(self.reply).ok();
    }
}
