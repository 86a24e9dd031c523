//! What a driver tells the producer core, and what it hears back.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use fencepost_protocol::Uuid;
use tokio::time::Instant;

use crate::cluster::Topic;
use crate::error::{Error, Result};

/// A producer id and epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The producer id.
    pub id: i64,
    /// The producer epoch.
    pub epoch: i16,
}

impl Identity {
    /// That of a producer without idempotence.
    pub const NONE: Self = Self { id: -1, epoch: -1 };
}

/// A topic's name and a partition.
pub type PartitionKey = (Arc<str>, i32);

/// Work that a driver does for the core, on the core's task.
pub type Errand<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

/// Lets partitions, given in order, join the transaction. It tells whether a request went unanswered on the way.
pub type Admit = Box<dyn Fn(Vec<Joining>) -> Errand<bool> + Send + Sync>;

/// A partition that has its first batch of a transaction ready.
#[derive(Clone, Debug)]
pub struct Joining {
    /// Its topic.
    pub topic: Topic,
    /// Its number.
    pub partition: i32,
}

/// Gets a new producer id.
pub type Renew = Box<dyn Fn() -> Errand<Identity> + Send + Sync>;

/// Under what terms the core sends.
pub struct Session {
    /// Who sends. Without one, [`renew`](Self::renew) is asked first.
    pub identity: Option<Identity>,
    /// With an id, the first failure ends the session. Without one, each batch fails alone.
    pub transactional_id: Option<String>,
    /// The lowest and highest Produce version that may be used.
    pub produce_versions: (i16, i16),
    /// Given if a partition needs admission before its first batch.
    pub admit: Option<Admit>,
    /// Given if the core may move to new epochs by itself.
    pub renew: Option<Renew>,
}

impl Session {
    /// No idempotence and no transaction.
    pub(super) fn plain() -> Self {
        Self {
            identity: Some(Identity::NONE),
            transactional_id: None,
            produce_versions: (0, i16::MAX),
            admit: None,
            renew: None,
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("identity", &self.identity).finish_non_exhaustive()
    }
}

/// What a transactional session has done so far.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// What each partition has acknowledged.
    pub written: BTreeMap<PartitionKey, Written>,
    /// The first failure of a record, after which nothing more is sent.
    pub failure: Option<Error>,
    /// What last stood in the way of a batch.
    pub obstacle: Option<Error>,
    /// When the first batch was sent. It may have been in the log ever since, however late its answer came.
    pub first_sent_at: Option<Instant>,
    /// When the first batch was acknowledged.
    pub first_stored_at: Option<Instant>,
    /// Whether a batch was sent, so that the coordinator may know of the transaction.
    pub touched: bool,
    /// Whether any request went unanswered, and so may still arrive.
    pub unanswered: bool,
    /// Whether a batch that may still arrive was given up on.
    pub gave_up: bool,
}

/// The records that one partition has acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written {
    /// The topic's id, or zero.
    pub topic_id: Uuid,
    /// The first and last offset, unless the broker left one of them unsaid.
    pub offsets: Option<(i64, i64)>,
    /// How many records.
    pub count: u64,
    /// The id of the broker that acknowledged the last of them.
    pub stored_by: i32,
}

impl Report {
    pub(super) fn add(
        &mut self,
        key: &PartitionKey,
        topic_id: Uuid,
        stored_by: i32,
        base_offset: Option<i64>,
        count: u32,
    ) {
        let offsets = base_offset.map(|base| (base, base.saturating_add(i64::from(count) - 1)));
        let written = self.written.entry(key.clone()).or_insert(Written { topic_id, offsets, count: 0, stored_by });
        written.stored_by = stored_by;
        written.count += u64::from(count);
        written.offsets = written.offsets.zip(offsets).map(|(old, new)| (old.0.min(new.0), old.1.max(new.1)));
    }
}
