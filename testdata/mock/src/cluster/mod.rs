//! Everything that the nodes know, with no socket and no clock.
//!
//! There is one copy of it. A node is the right to answer for the partitions that it leads, and a coordinator is the
//! leader of a partition of an internal topic, as in Kafka. Only a deposed node has a copy of its own.

mod budget;
mod config;
mod deposed;
mod expiry;
mod groups;
mod nodes;
mod quotas;
mod refusal;
mod sessions;
mod topics;
mod transaction_log;
mod transactions;
mod writes;

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_protocol::Uuid;

pub(crate) use self::budget::Budget;
pub(crate) use self::config::{Setting, TopicConfig};
pub(crate) use self::nodes::{Coordinated, Node};
use self::quotas::Quotas;
pub(crate) use self::quotas::Traffic;
pub(crate) use self::refusal::Refusal;
use self::sessions::Sessions;
pub(crate) use self::topics::{NewTopic, Partition, Topic, check_name};
pub(crate) use self::writes::{Enlisting, Writer};
use crate::coordinator::Transactions;
use crate::groups::Groups;

/// A span of milliseconds, or a time in milliseconds since 1970.
pub(crate) type Millis = i64;

/// A topic's name and a partition's index.
pub(crate) type PartitionKey = (String, i32);

pub(crate) const MAX_TRANSACTION_TIMEOUT: i32 = 900_000;

/// Kafka's `offsets.commit.timeout.ms`.
pub(crate) const GROUP_WRITE_TIMEOUT: Millis = 5000;

/// Kafka's `metadata.max.idle.interval.ms`: how often the controller writes a record that says nothing.
const METADATA_IDLE_INTERVAL: Millis = 500;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) transaction_version: i16,
    pub(crate) verify_partitions: bool,
    pub(crate) auto_create_topics: bool,
    pub(crate) marker_delay: Millis,
    pub(crate) skip_leaderless_markers: bool,
    pub(crate) id_expiry: Millis,
    pub(crate) producer_expiry: Millis,
    pub(crate) offsets_retention: Millis,
    pub(crate) expiry_check_interval: Millis,
    pub(crate) quota_window: Millis,
    pub(crate) first_epoch: i16,
    pub(crate) memory_limit: usize,
    pub(crate) group_heartbeat_interval: Millis,
    pub(crate) group_session_timeout: Millis,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            transaction_version: 2,
            verify_partitions: true,
            auto_create_topics: false,
            marker_delay: 0,
            skip_leaderless_markers: true,
            id_expiry: 604_800_000,
            producer_expiry: 86_400_000,
            offsets_retention: 604_800_000,
            expiry_check_interval: 600_000,
            quota_window: 1000,
            first_epoch: 0,
            memory_limit: 1 << 30,
            group_heartbeat_interval: 5000,
            group_session_timeout: 45_000,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Cluster {
    pub(crate) id: Uuid,
    pub(crate) now: Millis,
    pub(crate) settings: Settings,
    /// How far the node has read the controller's log. ApiVersions gives it as the epoch of the finalized features.
    pub(crate) metadata_offset: i64,
    pub(crate) host: &'static str,
    pub(crate) nodes: Vec<Node>,
    pub(crate) topics: BTreeMap<String, Topic>,
    pub(crate) transactions: Transactions,
    pub(crate) groups: Groups,
    pub(crate) sessions: Sessions,
    pub(crate) quotas: Quotas,
    /// This is a deposed node's copy.
    pub(crate) is_stale: bool,
    /// How long the request that is being served waits for followers that will not come.
    pub(crate) replication_wait: Option<Millis>,
    /// Each deposed node's copy.
    stale_views: BTreeMap<i32, Cluster>,
    expiry_checked_at: Millis,
    budget: Budget,
    members_named: u64,
    topics_created: u64,
}

impl Cluster {
    pub(crate) fn new(settings: Settings, origin: Duration, host: &'static str, ports: &[u16]) -> Self {
        Self::with_id(scramble(origin.as_nanos()), settings, origin, host, ports)
    }

    fn with_id(id: Uuid, settings: Settings, origin: Duration, host: &'static str, ports: &[u16]) -> Self {
        let mut cluster = Self {
            id,
            now: crate::net::millis(origin),
            budget: Budget::new(settings.memory_limit),
            settings,
            metadata_offset: 1,
            host,
            nodes: (1..).zip(ports).map(|(id, &port)| Node { id, port, running: true }).collect(),
            topics: BTreeMap::new(),
            transactions: Transactions::default(),
            groups: Groups::default(),
            sessions: Sessions::default(),
            quotas: Quotas::default(),
            is_stale: false,
            replication_wait: None,
            stale_views: BTreeMap::new(),
            expiry_checked_at: crate::net::millis(origin),
            members_named: 0,
            topics_created: 0,
        };
        cluster.create_internal_topics();
        cluster
    }

    /// Puts an empty cluster with another id at the same addresses.
    pub(crate) fn replace(&mut self) {
        let ports: Vec<_> = self.nodes.iter().map(|node| node.port).collect();
        let now = Duration::from_millis(self.now.unsigned_abs());
        let id = scramble(u128::from_be_bytes(*self.id.as_bytes()));
        *self = Self::with_id(id, self.settings.clone(), now, self.host, &ports);
    }

    /// Moves the time on, doing each thing that falls due at its own moment. Tells whether there was any.
    pub(crate) fn advance(&mut self, now: Millis) -> bool {
        self.metadata_offset += (now / METADATA_IDLE_INTERVAL - self.now / METADATA_IDLE_INTERVAL).max(0);
        let mut acted = self.groups.advance(now, &mut self.budget);
        while let Some((due, id)) = self.transactions.take_due(now) {
            self.now = self.now.max(due);
            self.attend(&id);
            acted = true;
        }
        self.now = self.now.max(now);
        self.check_expiry(self.now);
        acted
    }

    pub(crate) fn next_deadline(&self) -> Option<Millis> {
        self.transactions.next_deadline().into_iter().chain(self.groups.next_deadline()).min()
    }
}

/// An id that looks random, and differs for each seed.
fn scramble(seed: u128) -> Uuid {
    const ODD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
    Uuid::from_bytes(seed.wrapping_add(1).wrapping_mul(ODD).rotate_left(61).wrapping_mul(ODD).to_be_bytes())
}
