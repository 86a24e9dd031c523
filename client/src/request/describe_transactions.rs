//! DescribeTransactions: what a coordinator holds for a transactional id.
//!
//! Brokers before 3.0 cannot answer, which is an error of kind `Unsupported`.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::describe_transactions::{
    self as wire, DescribeTransactionsRequest, DescribeTransactionsResponse,
};

use super::confirm::Confirmation;
use super::{Answers, BatchedRequest, Call, Coordinator, KeyType, Route, Target, left_out};
use crate::error::{Compose, Error, Result};
use crate::producer::Identity;

/// The current or latest transaction of a transactional id, as its coordinator describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionDescription {
    producer_id: i64,
    producer_epoch: i16,
    state: TransactionState,
    timeout: Duration,
    start_time_ms: i64,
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

/// Asks each id's coordinator about it. The answer is `None` for an id that was never used or has expired.
#[derive(Clone, Copy, Debug)]
pub struct DescribeTransactions;

/// What one id's coordinator holds for it, or `None` for an id that was never used or has expired.
///
/// This is one broker's word, and that broker may have been deposed.
pub async fn describe_transaction(
    call: &mut Call<'_>,
    coordinator: &Coordinator,
) -> Result<Option<TransactionDescription>> {
    let request = DescribeTransactions.request(&[coordinator.key().to_owned()]);
    let only =
        |mut response: DescribeTransactionsResponse| read(response.transaction_states.pop().ok_or_else(left_out)?);
    call.versions = DescribeTransactions.versions();
    call.ask_for(Route::Coordinator(coordinator), &request, only).await
}

/// As [`describe_transaction`], from a broker that others have just [confirmed](Confirmation) as the coordinator.
pub async fn describe_transaction_confirmed(
    call: &mut Call<'_>,
    coordinator: &Coordinator,
) -> Result<Option<TransactionDescription>> {
    let mut confirmation = Confirmation::default();
    loop {
        let described = describe_transaction(call, coordinator).await?;
        if confirmation.vouches_for_reply(call, coordinator).await? {
            return Ok(described);
        }
    }
}

impl BatchedRequest for DescribeTransactions {
    type Key = String;
    type Answer = Option<TransactionDescription>;
    type Request = DescribeTransactionsRequest;

    fn target(&self, id: &String) -> Target {
        Target::Coordinator(KeyType::Transaction, id.clone())
    }

    fn request(&self, ids: &[String]) -> Self::Request {
        DescribeTransactionsRequest::default().transactional_ids(ids.to_vec())
    }

    fn answers(&self, _: &[String], response: DescribeTransactionsResponse) -> Answers<Self> {
        response.transaction_states.into_iter().map(|found| (found.transactional_id.clone(), read(found))).collect()
    }
}

fn read(found: wire::TransactionState) -> Result<Option<TransactionDescription>> {
    match found.error {
        // An id is Dead while the coordinator removes it after its expiry.
        ErrorCode::NONE if found.transaction_state == "Dead" => Ok(None),
        ErrorCode::NONE => Ok(Some(TransactionDescription::new(found))),
        ErrorCode::TRANSACTIONAL_ID_NOT_FOUND => Ok(None),
        code => Err(Error::refused(code)),
    }
}

impl TransactionDescription {
    fn new(found: wire::TransactionState) -> Self {
        let topics = found.topics.iter();
        let mut partitions: Vec<_> =
            topics.flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic.clone(), *index))).collect();
        partitions.sort();
        Self {
            producer_id: found.producer_id,
            producer_epoch: found.producer_epoch,
            state: TransactionState::named(found.transaction_state),
            timeout: Duration::from_millis(found.transaction_timeout_ms.try_into().unwrap_or(0)),
            start_time_ms: found.transaction_start_time_ms,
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

    /// Both of those.
    #[doc(hidden)]
    pub fn identity(&self) -> Identity {
        Identity { id: self.producer_id, epoch: self.producer_epoch }
    }

    /// When it began, in milliseconds since the Unix epoch, or -1.
    #[doc(hidden)]
    pub fn start_time_ms(&self) -> i64 {
        self.start_time_ms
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
        UNIX_EPOCH.checked_add(Duration::from_millis(self.start_time_ms.try_into().ok()?))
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
