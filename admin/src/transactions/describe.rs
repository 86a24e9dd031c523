//! What a coordinator holds for a transactional id.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencepost_client::Error;
use fencepost_client::seam::Compose;
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::describe_transactions::{
    self as wire, DescribeTransactionsRequest, DescribeTransactionsResponse,
};

use crate::errand::{Answers, Errand, Kind, Place, Question};
use crate::results::distinct_names;
use crate::{Admin, Results};

/// The current or latest transaction of a transactional id, from [`Admin::describe_transactions`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionDescription {
    producer_id: i64,
    producer_epoch: i16,
    state: TransactionState,
    timeout: Duration,
    started_at: Option<SystemTime>,
    partitions: Vec<(String, i32)>,
}

/// Where a transaction stands at its coordinator. It prints as Kafka's name for the state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TransactionState {
    /// Nothing has been written at this epoch.
    Empty,
    /// Open. A live writer, a crashed one and a prepared transaction all look like this.
    Ongoing,
    /// Committed, with markers still to be written.
    PrepareCommit,
    /// Aborted, with markers still to be written.
    PrepareAbort,
    /// Committed.
    CompleteCommit,
    /// Aborted.
    CompleteAbort,
    /// Being aborted for a new epoch.
    PrepareEpochFence,
    /// A state that this version has no name for.
    ///
    /// A later version may give it a variant, so compare such a state by how it prints.
    Other(String),
}

/// Asks each id's coordinator about it.
pub(crate) struct Describe;

impl Admin {
    /// What each id's coordinator holds for it, or `None` for an id that was never used or has expired.
    ///
    /// Brokers before 3.0 cannot answer, which is an error of kind
    /// [`Unsupported`](fencepost_client::ErrorKind::Unsupported).
    pub fn describe_transactions<I>(
        &self,
        ids: I,
    ) -> impl Future<Output = Results<String, Option<TransactionDescription>>> + Send + use<'_, I>
    where
        I: IntoIterator<Item: AsRef<str>>,
    {
        let ids = distinct_names(ids);
        async move {
            let answers = Errand::new(&self.client).ask(&Describe, ids.clone()).await;
            Results::ordered(ids, answers, |id| format!("describe transactional id {id:?}"))
        }
    }
}

impl Question for Describe {
    type Key = String;
    type Answer = Option<TransactionDescription>;
    type Request = DescribeTransactionsRequest;

    fn place(&self, id: &String) -> Place {
        Place::Coordinator(Kind::Transaction, id.clone())
    }

    fn request(&self, ids: &[String]) -> Self::Request {
        DescribeTransactionsRequest::default().transactional_ids(ids.to_vec())
    }

    fn answers(&self, _: &[String], response: DescribeTransactionsResponse) -> Answers<Self> {
        let answer = |found: wire::TransactionState| {
            let id = found.transactional_id.clone();
            match found.error {
                ErrorCode::NONE => (id, Ok(Some(TransactionDescription::new(found)))),
                ErrorCode::TRANSACTIONAL_ID_NOT_FOUND => (id, Ok(None)),
                code => (id, Err(Error::refused(code))),
            }
        };
        response.transaction_states.into_iter().map(answer).collect()
    }
}

impl TransactionDescription {
    fn new(found: wire::TransactionState) -> Self {
        let duration = |millis: i64| u64::try_from(millis).ok().map(Duration::from_millis);
        let topics = found.topics.iter();
        let mut partitions: Vec<_> =
            topics.flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic.clone(), *index))).collect();
        partitions.sort();
        Self {
            producer_id: found.producer_id,
            producer_epoch: found.producer_epoch,
            state: TransactionState::named(found.transaction_state),
            timeout: duration(found.transaction_timeout_ms.into()).unwrap_or_default(),
            started_at: duration(found.transaction_start_time_ms).and_then(|since| UNIX_EPOCH.checked_add(since)),
            partitions,
        }
    }

    /// The producer id.
    pub fn producer_id(&self) -> i64 {
        self.producer_id
    }

    /// The producer epoch.
    pub fn producer_epoch(&self) -> i16 {
        self.producer_epoch
    }

    /// Where the transaction stands.
    pub fn state(&self) -> &TransactionState {
        &self.state
    }

    /// How long after its start the coordinator aborts it.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// When it began, by the coordinator's clock, if one has begun.
    pub fn started_at(&self) -> Option<SystemTime> {
        self.started_at
    }

    /// Its topics and partitions that have no marker yet, in order. Topics that ACLs hide are left out.
    pub fn partitions(&self) -> &[(String, i32)] {
        &self.partitions
    }
}

impl TransactionState {
    /// Whether a transaction has begun and still lacks a marker, so that it can hold readers back.
    pub fn is_unfinished(&self) -> bool {
        matches!(self, Self::Ongoing | Self::PrepareCommit | Self::PrepareAbort | Self::PrepareEpochFence)
    }

    pub(super) fn named(name: String) -> Self {
        use TransactionState::*;
        let known = [Empty, Ongoing, PrepareCommit, PrepareAbort, CompleteCommit, CompleteAbort, PrepareEpochFence];
        known.into_iter().find(|state| state.name() == name).unwrap_or(Other(name))
    }

    pub(super) fn name(&self) -> &str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::PrepareCommit => "PrepareCommit",
            Self::PrepareAbort => "PrepareAbort",
            Self::CompleteCommit => "CompleteCommit",
            Self::CompleteAbort => "CompleteAbort",
            Self::PrepareEpochFence => "PrepareEpochFence",
            Self::Other(name) => name,
        }
    }
}

impl fmt::Display for TransactionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name().escape_debug().to_string())
    }
}
