//! Gets metadata from the brokers: a first answer, and a second opinion on it.
//!
//! The first answer comes from the broker that gave the last one, for as long as it answers. That broker cannot tell
//! that it has been deposed, so another is always asked as well, and the newer answer counts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::messages::metadata::MetadataRequest;
use snafu::Snafu;
use tokio::time::{Instant, sleep, sleep_until};

use super::Cluster;
use super::snapshot::Snapshot;
use super::view::Freshness;
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::jobs::Jobs;
use crate::network::{Address, Connection, Links, Network, WrongCluster};
use crate::runtime::lock;

/// How long one broker may keep silent before the next is asked as well, and the least wait for a second opinion.
const HEDGE: Duration = Duration::from_millis(500);
/// For how long a broker that gave no second opinion is not asked for another, so that it does not slow every round.
const EXCUSED_FOR: Duration = Duration::from_secs(5);
/// For how long the source's metadata offset may stand still before second opinions are sought from another broker.
const STANDSTILL: Duration = Duration::from_secs(1);

#[derive(Debug, Snafu)]
enum UnusableMetadata {
    #[snafu(display("{address} knows of no live broker yet"))]
    NoBrokers { address: Address },
    #[snafu(display(
        "{address} has older metadata than this client has seen; it may have lost its connection to the controller"
    ))]
    Older { address: Address },
}

pub(super) struct Surveyor {
    network: Arc<Network>,
    cluster: Arc<Cluster>,
    links: Links,
    /// Picks the broker for second opinions. It stays the same while all is well, which saves connections.
    turn: usize,
    turn_began: Instant,
    /// The brokers that failed to give a second opinion, and when.
    excused: BTreeMap<Address, Instant>,
}

impl Surveyor {
    pub(super) fn new(network: &Arc<Network>, cluster: &Arc<Cluster>) -> Self {
        Self {
            network: network.clone(),
            cluster: cluster.clone(),
            links: Links::new(network),
            turn: usize::from(network.runtime.random() as u16),
            turn_began: Instant::now(),
            excused: BTreeMap::new(),
        }
    }

    /// The newest answer to the request that could be had. Cancelling loses nothing.
    pub(super) async fn survey(&mut self, request: &MetadataRequest) -> Result<Snapshot> {
        let started = Instant::now();
        let first = self.first_answer(request).await?;
        self.take_turns(&first);
        // Brokers that are far away, or slow to log in to, get longer.
        let deadline = Instant::now() + HEDGE.max(started.elapsed() * 2).min(HEDGE * 4);
        Ok(self.second_opinion(request, first, deadline).await)
    }

    /// Whom to ask first: the last to answer, the other brokers, then the bootstrap list.
    fn candidates(&self) -> Vec<Address> {
        let view = lock(&self.cluster.view);
        let mut brokers: Vec<_> = view.brokers.values().collect();
        let turn = self.network.runtime.random() as usize % brokers.len().max(1);
        brokers.rotate_left(turn);
        distinct(view.answering.iter().chain(brokers).chain(&self.network.settings.bootstrap))
    }

    /// The first answer that is not behind the view. Without one, a suspect answer, or the failure that says most.
    async fn first_answer(&self, request: &MetadataRequest) -> Result<Snapshot> {
        let candidates = self.candidates();
        let mut unasked = candidates.iter();
        let mut asking = Jobs::default();
        let mut asking_again = Jobs::default();
        let mut suspect = None;
        let mut failure = None;
        loop {
            if let Some(address) = unasked.next() {
                asking.push(self.ask(address, request));
            }
            let answer = tokio::select! {
                biased;
                answer = asking.next() => match answer {
                    Some(answer) => answer,
                    None => return suspect.ok_or_else(|| failure.unwrap_or_else(|| Error::closed("client"))),
                },
                Some(answer) = asking_again.next() => answer,
                () = sleep(HEDGE), if unasked.len() > 0 => continue,
            };
            let snapshot = match answer {
                Ok(snapshot) => snapshot,
                Err(error) => {
                    keep_most_telling(&mut failure, error);
                    continue;
                }
            };
            let address = snapshot.source.clone();
            let freshness = lock(&self.cluster.view).freshness(&snapshot, Instant::now());
            match freshness {
                Freshness::Current => return Ok(snapshot),
                Freshness::Suspect => suspect = Some(snapshot),
                Freshness::Older => {
                    let older = UnusableMetadata::Older { address: address.clone() };
                    keep_most_telling(&mut failure, Error::new(ErrorKind::Connect, older));
                }
            }
            // A healthy broker that was a moment behind must not have to wait for the silent ones to time out.
            asking_again.push(async move {
                sleep(HEDGE).await;
                self.ask(&address, request).await
            });
        }
    }

    /// Moves on to another broker for second opinions unless the source is evidently in touch with its controller.
    /// Two brokers can be cut off together, and would agree with each other for ever.
    fn take_turns(&mut self, first: &Snapshot) {
        let now = Instant::now();
        if first.metadata_offset > lock(&self.cluster.view).metadata_offset {
            self.turn_began = now;
        } else if now >= self.turn_began + STANDSTILL {
            self.turn += 1;
            self.turn_began = now;
        }
    }

    /// Whom to ask for a second opinion, in order: the brokers that the first answer lists, then the bootstrap list.
    fn peers(&mut self, first: &Snapshot) -> Vec<Address> {
        self.excused.retain(|_, since| since.elapsed() < EXCUSED_FOR);
        let mut brokers: Vec<_> = first.brokers.values().filter(|address| **address != first.source).collect();
        let turn = self.turn % brokers.len().max(1);
        brokers.rotate_left(turn);
        let bootstrap = &self.network.settings.bootstrap;
        // A lone broker that was reached under another name than it advertises is no second opinion on itself.
        if first.brokers.len() == 1 && !first.lists(&first.source) && bootstrap.len() == 1 {
            return Vec::new();
        }
        let others = bootstrap.iter().filter(|_| bootstrap.len() > 1);
        let mut peers = distinct(brokers.into_iter().chain(others));
        peers.retain(|address| *address != first.source && !self.excused.contains_key(address));
        peers
    }

    /// Returns `first`, unless another broker gives a newer answer by the deadline.
    async fn second_opinion(&mut self, request: &MetadataRequest, first: Snapshot, deadline: Instant) -> Snapshot {
        let peers = self.peers(&first);
        // A source that is known only by a bootstrap name may be any one of the listed brokers.
        let wanted = if first.lists(&first.source) { 1 } else { 2 };
        let mut newest = first;
        let mut unasked = peers.iter();
        let mut unanswered = Vec::new();
        let mut answers = 0;
        let mut running = 0;
        let mut asking = Jobs::default();
        while answers < wanted {
            for address in unasked.by_ref().take(wanted - answers - running) {
                unanswered.push(address.clone());
                running += 1;
                asking.push(self.ask(address, request));
            }
            let answer = tokio::select! {
                biased;
                answer = asking.next() => answer,
                () = sleep_until(deadline) => None,
            };
            let Some(answer) = answer else { break };
            running -= 1;
            let Ok(snapshot) = answer else { continue };
            answers += 1;
            unanswered.retain(|address| *address != snapshot.source);
            if snapshot.supersedes(&newest) {
                tracing::debug!(behind = %newest.source, ahead = %snapshot.source, "a broker's metadata is behind");
                newest = snapshot;
            }
        }
        drop(asking);
        self.excused.extend(unanswered.into_iter().map(|address| (address, Instant::now())));
        newest
    }

    async fn ask(&self, address: &Address, request: &MetadataRequest) -> Result<Snapshot> {
        let connection = self.links.to(address).connection().await?;
        // Before v4 a request cannot forbid the creation of the topics that it names.
        let version = connection.version::<MetadataRequest>(4..=i16::MAX)?;
        // The broker answers in order, so the metadata is at least as new as the offset.
        let mut versions = None;
        if lock(&self.cluster.view).has_peers {
            let version = connection.version::<ApiVersionsRequest>(3..=4).ok();
            versions = version.map(|at| connection.send(&Connection::api_versions_request(), at, Duration::ZERO));
        }
        let metadata = connection.send(request, version, Duration::ZERO);
        let features_epoch = match versions {
            Some(pending) => pending.await.map_err(retriable)?.finalized_features_epoch,
            None => connection.first_features_epoch(),
        };
        let reply = metadata.await.map_err(retriable)?;
        self.network.cluster_id.check(&reply, address)?;
        let snapshot = Snapshot::new(address.clone(), Some(features_epoch).filter(|epoch| *epoch >= 0), reply);
        if snapshot.brokers.is_empty() {
            return Err(Error::new(ErrorKind::Connect, UnusableMetadata::NoBrokers { address: address.clone() }));
        }
        Ok(snapshot)
    }
}

/// The requests here can be repeated whatever became of them, unless TLS or the login failed.
fn retriable(error: Error) -> Error {
    if error.is_locked_out() { error } else { error.classed(ErrorClass::Retriable) }
}

/// Keeps a failure of TLS or of the login, else one that names another cluster, else a useless answer, else the first.
fn keep_most_telling(kept: &mut Option<Error>, error: Error) {
    let rank = |error: &Error| (error.is_locked_out(), error.is::<WrongCluster>(), error.is::<UnusableMetadata>());
    if kept.as_ref().is_none_or(|kept| rank(&error) > rank(kept)) {
        *kept = Some(error);
    }
}

fn distinct<'a>(addresses: impl Iterator<Item = &'a Address>) -> Vec<Address> {
    let mut distinct = Vec::new();
    for address in addresses {
        if !distinct.contains(address) {
            distinct.push(address.clone());
        }
    }
    distinct
}
