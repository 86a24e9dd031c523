//! Choosing requests, and saying what becomes of them.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_protocol::{ApiKey, Request};
use tokio::sync::{mpsc, watch};

use super::hold::{HeldReply, HeldRequest, Holding};
use super::relay::{Action, OnReply, OnRequest, Relay};
use crate::wait::lock;
use crate::{Incoming, patiently};

/// A rule in force. Dropping the handle leaves it so.
#[derive(Clone, Debug)]
pub struct Rule {
    api: ApiKey,
    hits: watch::Sender<usize>,
    removed: Arc<AtomicBool>,
}

impl Rule {
    /// How often the rule has acted. A rule about replies acts once the broker has answered.
    pub fn hits(&self) -> usize {
        *self.hits.borrow()
    }

    /// Waits until the rule has acted.
    pub async fn hit(&self) {
        self.hit_times(1).await;
    }

    /// Waits until the rule has acted at least `count` times.
    pub async fn hit_times(&self, count: usize) {
        let mut hits = self.hits.subscribe();
        patiently(format!("hit {count} of {self}"), hits.wait_for(|&hits| hits >= count)).await.ok();
    }

    /// Lets later requests pass. What the rule holds stays held.
    pub fn remove(&self) {
        self.removed.store(true, Ordering::SeqCst);
    }

    pub(super) fn count_hit(&self) {
        self.hits.send_modify(|hits| *hits += 1);
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the rule on {}", self.api)
    }
}

type Condition = Box<dyn FnMut(&Incoming) -> bool + Send>;

struct Selector {
    conditions: Vec<Condition>,
    skip: usize,
    times: usize,
}

pub(super) struct Entry {
    rule: Rule,
    selector: Selector,
    action: Action,
}

impl Entry {
    pub(super) fn take(&mut self, request: &Incoming) -> Option<(Rule, Action)> {
        let Selector { conditions, skip, times } = &mut self.selector;
        let in_force = *times > 0 && !self.rule.removed.load(Ordering::SeqCst);
        if !in_force || request.header.api_key != self.rule.api || !conditions.iter_mut().all(|holds| holds(request)) {
            return None;
        }
        if *skip > 0 {
            *skip -= 1;
            return None;
        }
        *times -= 1;
        Some((self.rule.clone(), self.action.clone()))
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rule.fmt(f)
    }
}

/// Chooses among the `R`s, for [`Proxy::on`](super::Proxy::on). Naming the action puts the rule in force.
///
/// A connection keeps its order, as TCP does: while a request is delayed, held or swallowed the later requests wait
/// behind it, and likewise the replies. Requests go on reaching the broker while a reply waits.
#[must_use = "a rule needs an action"]
pub struct RuleBuilder<'a, R> {
    relay: &'a Relay,
    selector: Selector,
    request: PhantomData<fn(R)>,
}

impl<'a, R: Request> RuleBuilder<'a, R> {
    pub(super) fn new(relay: &'a Relay) -> Self {
        Self { relay, selector: Selector { conditions: Vec::new(), skip: 0, times: usize::MAX }, request: PhantomData }
    }

    /// Chooses only requests for which this holds.
    pub fn when(mut self, mut condition: impl FnMut(&R) -> bool + Send + 'static) -> Self {
        self.selector.conditions.push(Box::new(move |request| condition(&request.decode())));
        self
    }

    /// Chooses only requests to this node.
    pub fn to_node(mut self, node: i32) -> Self {
        self.selector.conditions.push(Box::new(move |request| request.node == node));
        self
    }

    /// Lets this many of the chosen requests pass first.
    pub fn skip(mut self, count: usize) -> Self {
        self.selector.skip = count;
        self
    }

    /// Acts on this many requests, and not on all.
    pub fn times(mut self, count: usize) -> Self {
        self.selector.times = count;
        self
    }

    /// Acts on one request.
    pub fn once(self) -> Self {
        self.times(1)
    }

    /// Forwards the request late, even if its client has gone by then.
    pub fn delay_request(self, delay: Duration) -> Rule {
        self.act(Action::Request(OnRequest::Delay(delay)))
    }

    /// Forwards the reply late.
    pub fn delay_reply(self, delay: Duration) -> Rule {
        self.act(Action::Reply(OnReply::Delay(delay)))
    }

    /// Keeps the request from the broker until the test releases it. If the client goes, those behind it are lost.
    pub fn hold_request(self) -> Holding<HeldRequest<R>> {
        self.hold_request_with(false)
    }

    /// Holds the request and closes its connection, so that the client retries while the first copy is still to come.
    pub fn hold_request_and_cut(self) -> Holding<HeldRequest<R>> {
        self.hold_request_with(true)
    }

    /// Keeps the reply from the client until the test releases it.
    pub fn hold_reply(self) -> Holding<HeldReply<R>> {
        let (holding, parked) = mpsc::unbounded_channel();
        Holding::new(self.act(Action::Reply(OnReply::Hold(holding))), parked, HeldReply::new)
    }

    /// Closes the connection instead of forwarding the request.
    pub fn drop_request(self) -> Rule {
        self.act(Action::Request(OnRequest::Cut))
    }

    /// Lets the broker answer, and closes the connection instead of forwarding the reply.
    pub fn drop_reply(self) -> Rule {
        self.act(Action::Reply(OnReply::Cut))
    }

    /// Loses the request and leaves the connection open, so that only a timeout tells the client.
    pub fn swallow_request(self) -> Rule {
        self.act(Action::Request(OnRequest::Swallow))
    }

    /// Changes the request on its way to the broker.
    pub fn rewrite_request(self, rewrite: impl FnMut(&mut R) + Send + 'static) -> Rule {
        let rewrite = Mutex::new(rewrite);
        self.act(Action::Request(OnRequest::Rewrite(Arc::new(move |incoming, ()| {
            let mut request = incoming.decode();
            lock(&rewrite)(&mut request);
            incoming.replaced_by(&request)
        }))))
    }

    /// Changes the reply on its way to the client. Its addresses are already the proxy's.
    pub fn rewrite_reply(self, rewrite: impl FnMut(&mut R::Response) + Send + 'static) -> Rule {
        let rewrite = Mutex::new(rewrite);
        self.act(Action::Reply(OnReply::Rewrite(Arc::new(move |incoming, reply| {
            let mut response = incoming.decode_reply::<R>(reply);
            lock(&rewrite)(&mut response);
            incoming.encode_reply::<R>(&response)
        }))))
    }

    /// Answers in the broker's place, given the version and the request. The broker sees nothing.
    pub fn answer(self, answer: impl FnMut(i16, R) -> R::Response + Send + 'static) -> Rule {
        let answer = Mutex::new(answer);
        self.act(Action::Request(OnRequest::Answer(Arc::new(move |incoming, ()| {
            incoming.encode_reply::<R>(&lock(&answer)(incoming.header.version, incoming.decode()))
        }))))
    }

    fn hold_request_with(self, cut: bool) -> Holding<HeldRequest<R>> {
        let (holding, parked) = mpsc::unbounded_channel();
        Holding::new(self.act(Action::Request(OnRequest::Hold { holding, cut })), parked, HeldRequest::new)
    }

    fn act(self, action: Action) -> Rule {
        let rule = Rule { api: R::KEY, hits: watch::Sender::new(0), removed: Arc::default() };
        lock(&self.relay.rules).push(Entry { rule: rule.clone(), selector: self.selector, action });
        rule
    }
}

impl<R: Request> fmt::Debug for RuleBuilder<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuleBuilder").field("api", &R::KEY).finish_non_exhaustive()
    }
}
