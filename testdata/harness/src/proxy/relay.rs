//! Carrying one connection's requests to the broker and its replies back, as the rules say.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::hold::Parked;
use super::rule::{Entry, Rule};
use super::upstream::{Route, Upstream};
use crate::Incoming;
use crate::front::{Link, Service};
use crate::wait::lock;

#[derive(Debug)]
pub(super) struct Relay {
    pub(super) routes: Vec<Route>,
    pub(super) rules: Mutex<Vec<Entry>>,
}

type Closure<I, O> = Arc<dyn Fn(&Incoming, I) -> O + Send + Sync>;

#[derive(Clone)]
pub(super) enum Action {
    Request(OnRequest),
    Reply(OnReply),
}

#[derive(Clone)]
pub(super) enum OnRequest {
    Delay(Duration),
    Hold { holding: mpsc::UnboundedSender<Parked>, cut: bool },
    Cut,
    Swallow,
    Rewrite(Closure<(), Incoming>),
    Answer(Closure<(), Bytes>),
}

#[derive(Clone)]
pub(super) enum OnReply {
    Delay(Duration),
    Hold(mpsc::UnboundedSender<Parked>),
    Cut,
    Rewrite(Closure<Bytes, Bytes>),
}

impl Service for Relay {
    fn serve(self: Arc<Self>, link: Link) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(async move {
            if let Ok(upstream) = Upstream::connect(&self.routes, link.node).await {
                Session { relay: self, link, upstream }.run().await;
            }
        })
    }
}

/// Each method gives `None` to end the connection.
struct Session {
    relay: Arc<Relay>,
    link: Link,
    upstream: Upstream,
}

impl Session {
    async fn run(mut self) -> Option<()> {
        loop {
            let request = tokio::select! {
                request = self.link.request() => request?,
                () = self.upstream.closed() => return None,
            };
            let chosen = lock(&self.relay.rules).iter_mut().find_map(|entry| entry.take(&request));
            match chosen {
                None => self.pass(&request).await?,
                Some((rule, Action::Request(action))) => {
                    rule.count_hit();
                    self.act_on_request(request, action).await?;
                }
                Some((rule, Action::Reply(action))) => self.act_on_reply(request, &rule, action).await?,
            }
        }
    }

    async fn pass(&mut self, request: &Incoming) -> Option<()> {
        if let Some(reply) = self.upstream.call(request).await.ok()? {
            self.link.reply(reply);
        }
        Some(())
    }

    async fn act_on_request(&mut self, request: Incoming, action: OnRequest) -> Option<()> {
        match action {
            OnRequest::Delay(delay) => {
                sleep(delay).await;
                self.pass(&request).await?;
            }
            OnRequest::Hold { holding, cut } => {
                let (parked, released) = Parked::new(request, None, &self.relay.routes);
                holding.send(parked).ok().filter(|()| !cut)?;
                tokio::select! {
                    reply = released => self.link.reply(reply.ok()?),
                    () = self.link.client_gone() => return None,
                }
            }
            OnRequest::Cut => return None,
            OnRequest::Swallow if request.expects_reply() => {
                self.link.client_gone().await;
                return None;
            }
            OnRequest::Swallow => {}
            OnRequest::Rewrite(rewrite) => self.pass(&rewrite(&request, ())).await?,
            OnRequest::Answer(answer) => {
                let reply = answer(&request, ());
                if request.expects_reply() {
                    self.link.reply(reply);
                }
            }
        }
        Some(())
    }

    async fn act_on_reply(&mut self, request: Incoming, rule: &Rule, action: OnReply) -> Option<()> {
        let Some(reply) = self.upstream.call(&request).await.ok()? else { return Some(()) };
        rule.count_hit();
        match action {
            OnReply::Delay(delay) => {
                let due = sleep(delay);
                self.link.reply_later(async {
                    due.await;
                    Some(reply)
                });
            }
            OnReply::Hold(holding) => {
                let (parked, released) = Parked::new(request, Some(reply), &self.relay.routes);
                holding.send(parked).ok();
                self.link.reply_later(async { released.await.ok() });
            }
            OnReply::Cut => return None,
            OnReply::Rewrite(rewrite) => self.link.reply(rewrite(&request, reply)),
        }
        Some(())
    }
}
