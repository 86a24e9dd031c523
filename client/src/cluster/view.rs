//! The metadata that a client has adopted, and which answers may replace it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fencepost_protocol::messages::metadata::MetadataResponse;
use tokio::time::Instant;

use super::Topic;
use super::snapshot::Snapshot;
use crate::network::Address;

/// For how long a broker with a lower metadata offset than the view's is watched before that offset can be believed.
const PROBATION: Duration = Duration::from_secs(2);
/// How many addresses of former brokers are remembered. Brokers that come back at new addresses leave them behind.
const DROPPED_KEPT: usize = 256;

#[derive(Debug, Default)]
pub(super) struct View {
    pub(super) brokers: BTreeMap<i32, Address>,
    pub(super) controller: i32,
    /// The broker that gave the adopted answer. It is the one to ask when any will do.
    pub(super) answering: Option<Address>,
    /// See [`Snapshot::metadata_offset`].
    pub(super) metadata_offset: Option<i64>,
    /// Whether more than one broker has ever been known, if only as a replica, so that one can be behind another.
    pub(super) has_peers: bool,
    /// The last lone broker whose metadata offset was seen to rise, and an instant before it did.
    pub(super) followed_controller: Option<(Address, Instant)>,
    /// The addresses that were among the brokers and no longer are, oldest first.
    pub(super) dropped: Vec<Address>,
    /// The brokers whose metadata offset is below the view's: the first such offset of each, and when it came.
    behind: BTreeMap<Address, (i64, Instant)>,
    /// Each topic, and when it was last seen in use.
    pub(super) topics: BTreeMap<Arc<str>, (Topic, Instant)>,
    pub(super) free_indexes: Vec<usize>,
    /// Whether a topic has been added since the last round started.
    pub(super) has_new_topic: bool,
    /// The numbers of the last round that started, and of the last that somebody wants.
    pub(super) started: u64,
    pub(super) wanted: u64,
}

/// How a broker's answer compares with the view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Freshness {
    /// Nothing shows it to be older.
    Current,
    /// It is probably older, and is adopted only if every other broker fails.
    Suspect,
    /// It is older. Adopting it would bring back deposed brokers, their leaderships, and deleted topics' ids.
    Older,
}

impl View {
    /// A view with nothing in it, for a client that has this many bootstrap servers.
    pub(super) fn new(bootstrap_servers: usize) -> Self {
        Self { has_peers: bootstrap_servers > 1, ..Self::default() }
    }

    /// Forgets the topics that nobody has held or asked for within `max_idle`.
    pub(super) fn expire_topics(&mut self, now: Instant, max_idle: Duration) {
        self.topics.retain(|_, (topic, used)| {
            if topic.is_held_elsewhere() {
                *used = now;
            }
            let keep = now.saturating_duration_since(*used) <= max_idle;
            if !keep {
                self.free_indexes.push(topic.index());
            }
            keep
        });
    }

    pub(super) fn freshness(&mut self, snapshot: &Snapshot, now: Instant) -> Freshness {
        if !self.has_peers {
            return Freshness::Current;
        }
        match snapshot.metadata_offset.zip(self.metadata_offset) {
            Some((theirs, ours)) if theirs > ours => Freshness::Current,
            // A deposed broker's offset never falls. A broker's that does counts in another log now, as after a return
            // from KRaft to ZooKeeper.
            Some((theirs, ours)) if theirs < ours && self.answering.as_ref() == Some(&snapshot.source) => {
                Freshness::Suspect
            }
            Some((theirs, ours)) if theirs < ours => {
                let (first, since) = *self.behind.entry(snapshot.source.clone()).or_insert((theirs, now));
                // A deposed broker's offset stands still. One that is low and rising has a controller: the cluster's
                // metadata log was restored or begun anew under the same cluster id, and may never get as far again.
                if theirs > first && now >= since + PROBATION { Freshness::Suspect } else { Freshness::Older }
            }
            _ if self.looks_older(snapshot) => Freshness::Suspect,
            _ => Freshness::Current,
        }
    }

    /// The signs that are left where metadata offsets do not tell: a broker that counts itself among the live ones
    /// while the view does not, or a lower leader epoch.
    fn looks_older(&self, snapshot: &Snapshot) -> bool {
        let is_listed = self.brokers.is_empty() || self.brokers.values().any(|address| *address == snapshot.source);
        let has_lower_epoch = snapshot.reply.topics.iter().any(|described| {
            let known = described.name.as_deref().and_then(|name| self.topics.get(name));
            known.is_some_and(|(topic, _)| topic.is_ahead_of(described))
        });
        has_lower_epoch || (!is_listed && snapshot.lists(&snapshot.source))
    }

    /// Takes note of a second broker in the reply. One that is down is still named as a replica.
    pub(super) fn note_peers(&mut self, reply: &MetadataResponse) {
        let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
        let mut replicas = partitions.flat_map(|partition| &partition.replica_nodes);
        self.has_peers = self.has_peers
            || reply.brokers.len() > 1
            || replicas.any(|node| reply.brokers.iter().any(|broker| broker.node_id != *node));
    }

    /// Takes the answer for the truth, and returns the addresses that have left the list of brokers.
    pub(super) fn adopt(&mut self, snapshot: Snapshot, now: Instant) -> Vec<Address> {
        let left: Vec<_> = self.brokers.values().filter(|address| !snapshot.lists(address)).cloned().collect();
        self.dropped.retain(|address| !snapshot.lists(address));
        self.dropped.extend_from_slice(&left);
        self.dropped.drain(..self.dropped.len().saturating_sub(DROPPED_KEPT));

        let Snapshot { source, metadata_offset, brokers, reply } = snapshot;
        if brokers != self.brokers {
            let listed: Vec<_> = brokers.iter().map(|(id, address)| format!("{id}={address}")).collect();
            tracing::info!(cluster = reply.cluster_id, brokers = listed.join(" "), "the cluster's live brokers");
        }
        self.note_peers(&reply);
        self.brokers = brokers;
        self.controller = reply.controller_id;
        self.answering = Some(source);
        self.metadata_offset = metadata_offset;
        self.behind.clear();
        for described in &reply.topics {
            if let Some((topic, _)) = described.name.as_deref().and_then(|name| self.topics.get(name)) {
                topic.update(described, now);
            }
        }
        left
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::MISSING_GRACE;

    #[test]
    fn only_topics_that_nobody_holds_or_asks_for_expire() {
        let (mut view, start, limit) = (View::default(), Instant::now(), Duration::from_secs(300));
        let held = Topic::new("held".into(), 0, 0, MISSING_GRACE);
        view.topics.insert("held".into(), (held.clone(), start));
        view.topics.insert("unused".into(), (Topic::new("unused".into(), 0, 1, MISSING_GRACE), start));
        view.topics.insert("recent".into(), (Topic::new("recent".into(), 0, 2, MISSING_GRACE), start + limit));
        view.expire_topics(start + limit * 2, limit);
        assert_eq!(view.topics.keys().map(|name| &**name).collect::<Vec<_>>(), ["held", "recent"]);
        assert_eq!(view.free_indexes, [1]);
    }
}
