//! Rules that make chosen requests go wrong.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fencepost_protocol::frame::RequestHeader;
use fencepost_protocol::{ApiKey, ErrorCode};

use crate::Broker;
use crate::net::Shared;

/// What goes wrong with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The request is not applied, and everything in it is answered with this error.
    Refuse(ErrorCode),
    /// The request is applied, and everything in it is answered with this error all the same.
    FailAfter(ErrorCode),
    /// The request is not applied, and the connection closes.
    LoseRequest,
    /// The request is applied, and the connection closes.
    LoseReply,
    /// The request arrives this much later, even if the client has hung up by then. Those behind it wait.
    DelayRequest(Duration),
    /// The request is applied at once and answered this much later. Those behind it wait.
    DelayReply(Duration),
    /// The connection closes at once, and the request still arrives this much later, so that a retry overtakes it.
    StrandRequest(Duration),
    /// The request is served, and a copy of it arrives this much later. Nobody gets the copy's reply.
    RepeatRequest(Duration),
    /// The reply is sent twice.
    RepeatReply,
}

impl Broker {
    /// Begins a rule for requests of one API. It strikes once unless told otherwise.
    ///
    /// ```
    /// use fencepost_mock::{ApiKey, Broker, ErrorCode, Fault};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), fencepost_mock::Error> {
    /// let broker = Broker::builder().nodes(3).in_memory()?;
    /// // The second and third writes to node 2 are stored, and reported as timed out.
    /// let rule = broker.on(ApiKey::PRODUCE).node(2).skip(1).times(2);
    /// let rule = rule.inject(Fault::FailAfter(ErrorCode::REQUEST_TIMED_OUT));
    /// assert_eq!(rule.hits(), 0);
    /// # Ok(()) }
    /// ```
    pub fn on(&self, api: ApiKey) -> RuleBuilder<'_> {
        let mut rule = self.on_any();
        rule.pattern.api = Some(api);
        rule
    }

    /// Begins a rule for requests of every API.
    pub fn on_any(&self) -> RuleBuilder<'_> {
        RuleBuilder { broker: self, pattern: Pattern { api: None, node: None, client_id: None, skip: 0, times: 1 } }
    }

    /// Removes every rule. Requests that are already delayed still arrive.
    pub fn clear_faults(&self) {
        self.shared.rules().0.clear();
    }
}

/// Chooses the requests that a fault strikes. The oldest rule that strikes a request hides it from the others.
#[derive(Debug)]
#[must_use = "a rule does nothing until `inject`"]
pub struct RuleBuilder<'a> {
    broker: &'a Broker,
    pattern: Pattern,
}

impl RuleBuilder<'_> {
    /// Only requests to this node.
    pub fn node(mut self, node: i32) -> Self {
        self.pattern.node = Some(node);
        self
    }

    /// Only requests from clients of this name.
    pub fn client_id(mut self, client_id: impl Into<String>) -> Self {
        self.pattern.client_id = Some(client_id.into());
        self
    }

    /// Lets this many matching requests pass first.
    pub fn skip(mut self, requests: u64) -> Self {
        self.pattern.skip = requests;
        self
    }

    /// Strikes this many requests.
    pub fn times(mut self, requests: u64) -> Self {
        self.pattern.times = requests;
        self
    }

    /// Strikes until the rule is removed.
    pub fn always(self) -> Self {
        self.times(u64::MAX)
    }

    /// Puts the rule in force.
    pub fn inject(self, fault: Fault) -> Rule {
        let hits = Arc::<AtomicU64>::default();
        if self.pattern.times > 0 {
            self.broker.shared.rules().0.push(Armed { pattern: self.pattern, fault, hits: hits.clone() });
        }
        Rule { shared: Arc::downgrade(&self.broker.shared), hits }
    }
}

/// A rule in force. Dropping this handle leaves it so.
#[derive(Clone, Debug)]
pub struct Rule {
    shared: Weak<Shared>,
    hits: Arc<AtomicU64>,
}

impl Rule {
    /// How many requests it has struck. Assert on it, so that a test cannot pass by missing its fault.
    pub fn hits(&self) -> u64 {
        self.hits.load(Ordering::Relaxed)
    }

    /// Ends the rule.
    pub fn remove(&self) {
        if let Some(shared) = self.shared.upgrade() {
            shared.rules().0.retain(|armed| !Arc::ptr_eq(&armed.hits, &self.hits));
        }
    }
}

#[derive(Debug)]
struct Pattern {
    api: Option<ApiKey>,
    node: Option<i32>,
    client_id: Option<String>,
    skip: u64,
    times: u64,
}

struct Armed {
    pattern: Pattern,
    fault: Fault,
    hits: Arc<AtomicU64>,
}

/// The rules that can still strike, oldest first.
#[derive(Default)]
pub(crate) struct Rules(Vec<Armed>);

impl Rules {
    pub(crate) fn strike(&mut self, node: i32, header: &RequestHeader) -> Option<Fault> {
        let index = self.0.iter_mut().position(|armed| armed.pattern.strikes(node, header))?;
        let armed = &self.0[index];
        let fault = armed.fault;
        if armed.hits.fetch_add(1, Ordering::Relaxed) + 1 == armed.pattern.times {
            self.0.remove(index);
        }
        Some(fault)
    }
}

impl Pattern {
    fn strikes(&mut self, node: i32, header: &RequestHeader) -> bool {
        let matches = self.api.is_none_or(|api| api == header.api_key)
            && self.node.is_none_or(|wanted| wanted == node)
            && (self.client_id.is_none() || self.client_id == header.client_id);
        if matches && self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        matches
    }
}
