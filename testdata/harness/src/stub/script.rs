//! Handlers, and what they may do in place of answering.

use std::fmt;
use std::future::{pending, ready};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_protocol::{ApiKey, Request};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::defaults::Defaults;
use crate::Incoming;
use crate::front::{Link, Service};
use crate::wait::lock;

/// What a handler does about a request. Later replies on the connection wait for this one.
#[derive(Debug)]
pub enum Reply<T> {
    /// Answers.
    Answer(T),
    /// Answers after a while.
    After(Duration, T),
    /// Answers with what the test sends, or closes the connection if the test drops the sender.
    Later(oneshot::Receiver<T>),
    /// Never answers, and leaves the connection open.
    Silence,
    /// Closes the connection.
    Close,
    /// Leaves the request to the handler that was set before this one, or else to the stub's own answer.
    Pass,
}

/// Says whether it has dealt with the request.
type Handler = Box<dyn FnMut(&Incoming, &Link) -> bool + Send>;

pub(super) struct Script {
    pub(super) defaults: Mutex<Defaults>,
    handlers: Mutex<Vec<(ApiKey, Handler)>>,
}

impl Script {
    pub(super) fn new(defaults: Defaults) -> Self {
        Self { defaults: Mutex::new(defaults), handlers: Mutex::default() }
    }

    pub(super) fn add<R: Request>(&self, mut handler: impl FnMut(&Incoming, R) -> Reply<R::Response> + Send + 'static) {
        let erased =
            move |request: &Incoming, link: &Link| send::<R>(handler(request, request.decode()), request, link);
        lock(&self.handlers).push((R::KEY, Box::new(erased)));
    }

    fn handle(&self, request: &Incoming, link: &Link) {
        let mut handlers = lock(&self.handlers);
        let mut candidates = handlers.iter_mut().rev().filter(|(api, _)| *api == request.header.api_key);
        if !candidates.any(|(_, handler)| handler(request, link)) && request.expects_reply() {
            link.reply(lock(&self.defaults).answer(request));
        }
    }
}

fn send<R: Request>(reply: Reply<R::Response>, request: &Incoming, link: &Link) -> bool {
    match reply {
        Reply::Pass => return false,
        Reply::Close => link.reply_later(ready(None)),
        _ if !request.expects_reply() => {}
        Reply::Answer(response) => link.reply(request.encode_reply::<R>(&response)),
        Reply::After(delay, response) => {
            let (due, reply) = (sleep(delay), request.encode_reply::<R>(&response));
            link.reply_later(async {
                due.await;
                Some(reply)
            });
        }
        Reply::Later(response) => {
            let request = request.clone();
            link.reply_later(async move { Some(request.encode_reply::<R>(&response.await.ok()?)) });
        }
        Reply::Silence => link.reply_later(pending()),
    }
    true
}

impl Service for Script {
    fn serve(self: Arc<Self>, mut link: Link) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(async move {
            while let Some(request) = link.request().await {
                self.handle(&request, &link);
            }
        })
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Script").field("defaults", &self.defaults).finish_non_exhaustive()
    }
}
