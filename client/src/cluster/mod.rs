//! What the client knows of the cluster: its brokers, and the topics in use.

mod refresher;
mod snapshot;
mod survey;
mod topic;
mod view;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_protocol::messages::metadata::MetadataResponse;
use snafu::Snafu;
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) use topic::Leader;
pub use topic::Topic;

use self::view::View;
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::network::{Address, Network};
use crate::runtime::lock;
use crate::watch;

/// How long a new topic may take to reach every broker, and how long brokers may take to create one that is asked for.
const MISSING_GRACE: Duration = Duration::from_millis(300);
const CREATION_GRACE: Duration = Duration::from_secs(10);

/// The client's view of the cluster. One task, the refresher, keeps it up to date.
#[derive(Debug)]
pub struct Cluster {
    identity: u64,
    grace: Duration,
    view: Mutex<View>,
    wake: Notify,
    rounds: watch::Receiver<Round>,
}

/// One finished attempt to refresh the view.
#[derive(Clone, Debug, Default)]
pub(crate) struct Round {
    number: u64,
    failure: Option<Error>,
}

impl Round {
    /// The number that [`Cluster::request_refresh`] returned for it.
    pub(crate) fn number(&self) -> u64 {
        self.number
    }
}

#[derive(Debug, Snafu)]
enum Stray {
    #[snafu(display("broker {node} is not among the cluster's live brokers"))]
    UnknownBroker { node: i32 },
    #[snafu(display("{name:?} is not a topic name: a name has 1 to 249 ASCII letters, digits, '.', '_' and '-'"))]
    BadName { name: String },
}

impl Cluster {
    /// Starts the refresher, which does no I/O until a refresh is wanted and ends with `abandoned`.
    pub(crate) fn start(network: &Arc<Network>, abandoned: impl Future + Send + 'static) -> Arc<Self> {
        static CLIENTS: AtomicU64 = AtomicU64::new(0);
        let (publish, rounds) = watch::channel(Round::default());
        let identity = CLIENTS.fetch_add(1, Ordering::Relaxed);
        let grace = if network.settings.auto_create_topics { CREATION_GRACE } else { MISSING_GRACE };
        let view = Mutex::new(View::new(network.settings.bootstrap.len()));
        let cluster = Arc::new(Self { identity, grace, view, wake: Notify::new(), rounds });
        let refresher = refresher::run(network.clone(), cluster.clone(), publish);
        let span = tracing::info_span!(parent: None, "metadata", client = network.settings.client_id);
        network.runtime.spawn(span, async move {
            tokio::select! {
                biased;
                _ = abandoned => {}
                () = refresher => {}
            }
        });
        cluster
    }

    #[inline]
    pub(crate) fn owns(&self, topic: &Topic) -> bool {
        topic.owner() == self.identity
    }

    /// The live brokers, as last seen.
    pub fn brokers(&self) -> BTreeMap<i32, Address> {
        lock(&self.view).brokers.clone()
    }

    /// One broker's address.
    pub fn broker(&self, node: i32) -> Result<Address> {
        let unknown = || Error::new(ErrorKind::Connect, Stray::UnknownBroker { node });
        lock(&self.view).brokers.get(&node).cloned().ok_or_else(unknown)
    }

    /// Whether the address was a live broker's and no longer is. A deposed broker may well still answer there.
    pub(crate) fn has_dropped(&self, address: &Address) -> bool {
        lock(&self.view).dropped.contains(address)
    }

    /// Whether the client has ever known of more than one broker.
    pub(crate) fn has_peers(&self) -> bool {
        lock(&self.view).has_peers
    }

    /// Lets metadata that was read outside a refresh count for [`has_peers`](Self::has_peers).
    pub(crate) fn note_peers(&self, reply: &MetadataResponse) {
        lock(&self.view).note_peers(reply);
    }

    /// Whether this broker's metadata offset is known to have risen after `since`.
    pub(crate) fn has_followed_controller(&self, address: &Address, since: Instant) -> bool {
        lock(&self.view).followed_controller.as_ref().is_some_and(|(broker, at)| broker == address && *at >= since)
    }

    /// Takes note that this broker's metadata offset has risen after `since`.
    pub(crate) fn note_followed_controller(&self, address: &Address, since: Instant) {
        lock(&self.view).followed_controller = Some((address.clone(), since));
    }

    /// A partition's leader and its address. The error is `Retriable` while another refresh may find one.
    pub(crate) fn leader(&self, topic: &Topic, partition: i32) -> Result<(Leader, Address)> {
        let leader = topic.leader(partition)?;
        Ok((leader, self.broker(leader.node).map_err(|_| topic.leaderless(partition))?))
    }

    /// The id of a partition's leader and its leader epoch, if it has one.
    pub fn leader_and_epoch(&self, topic: &Topic, partition: i32) -> Option<(i32, i32)> {
        topic.leader(partition).ok().map(|leader| (leader.node, leader.epoch))
    }

    /// The broker that takes requests for the controller.
    pub(crate) fn controller(&self) -> Result<Address> {
        let node = lock(&self.view).controller;
        self.broker(node)
    }

    /// The broker whose metadata was adopted last, or `None` before the first contact.
    pub(crate) fn answering(&self) -> Option<Address> {
        lock(&self.view).answering.clone()
    }

    /// The handle of a topic, which from now on is part of every refresh. It may not have been looked up yet.
    pub(crate) fn track(&self, name: &str) -> Result<Topic> {
        self.track_for(name, false)
    }

    /// As [`track`](Self::track), but this handle never has the topic created.
    pub(crate) fn track_existing(&self, name: &str) -> Result<Topic> {
        self.track_for(name, true)
    }

    fn track_for(&self, name: &str, lookup_only: bool) -> Result<Topic> {
        let mut view = lock(&self.view);
        if let Some((topic, used)) = view.topics.get_mut(name) {
            *used = Instant::now();
            topic.set_lookup_only(lookup_only && !topic.may_be_created());
            return Ok(topic.clone());
        }
        let legal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if !legal || name.len() > 249 || matches!(name, "" | "." | "..") {
            return Err(Error::new(ErrorKind::InvalidInput, Stray::BadName { name: name.chars().take(300).collect() }));
        }
        let index = view.free_indexes.pop().unwrap_or(view.topics.len());
        let topic = Topic::new(name.into(), self.identity, index, self.grace);
        topic.set_lookup_only(lookup_only);
        view.has_new_topic = true;
        view.topics.insert(topic.shared_name().clone(), (topic.clone(), Instant::now()));
        Ok(topic)
    }

    /// Asks for a round that starts after this call, and returns its number. Requests that overlap share one.
    pub(crate) fn request_refresh(&self) -> u64 {
        let mut view = lock(&self.view);
        view.wanted = view.started + 1;
        self.wake.notify_one();
        view.wanted
    }

    /// Waits for a round that starts after this call. It has no deadline of its own.
    pub(crate) async fn refresh(&self) -> Result<()> {
        let wanted = self.request_refresh();
        let mut rounds = self.rounds.clone();
        let round = rounds.wait_for(|round| round.number >= wanted).await.map_err(|_| Error::closed("client"))?;
        round.failure.clone().map_or(Ok(()), Err)
    }

    /// Changes after every round.
    pub(crate) fn rounds(&self) -> watch::Receiver<Round> {
        self.rounds.clone()
    }

    /// Why the last round failed, if it did.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.rounds.borrow().failure.clone()
    }
}
