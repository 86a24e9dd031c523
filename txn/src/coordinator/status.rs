//! What a coordinator says of its id, through DescribeTransactions.

use std::time::Duration;

use fencepost_client::seam::request::{
    Deadline, Partition, TransactionDescription, TransactionState, describe_transaction, describe_transaction_confirmed,
};
use fencepost_client::seam::{Compose, Identity};
use fencepost_client::{Error, ErrorKind, Result};
use snafu::Snafu;

use super::{Decision, TxnCoordinator};
use crate::Token;

/// The state of a transactional id at its coordinator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TransactionStatus {
    /// The broker is older than 3.0, and has no DescribeTransactions.
    Unsupported,
    /// The id was never used, or has expired.
    NotFound,
    Found {
        identity: Identity,
        phase: Phase,
        /// When the latest transaction began, by the coordinator's clock. It tells two transactions of one epoch apart.
        start_time_ms: i64,
        timeout: Duration,
        /// The transaction's partitions that have no marker yet, in order, less those that ACLs hide.
        partitions: Vec<Partition>,
    },
}

/// Kafka's states of a transaction, with the decision taken out of their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Empty,
    Ongoing,
    /// Decided, with its markers still being written.
    Prepare(Decision),
    /// Every marker is written, or was skipped.
    Complete(Decision),
}

#[derive(Debug, Snafu)]
#[snafu(display("the coordinator reports the state {state:?}, which this release of fencepost does not know"))]
struct UnknownState {
    state: String,
}

impl TxnCoordinator {
    /// One broker's word, which is stale if that broker has been deposed. No outcome may rest on it.
    pub(crate) async fn describe(&self, deadline: Deadline) -> Result<TransactionStatus> {
        TransactionStatus::read(describe_transaction(&mut self.call(deadline), &self.location).await)
    }

    /// The word of a broker that another confirms to be the coordinator.
    pub(crate) async fn describe_confirmed(&self, deadline: Deadline) -> Result<TransactionStatus> {
        TransactionStatus::read(describe_transaction_confirmed(&mut self.call(deadline), &self.location).await)
    }

    /// The status of the writer's own open transaction. Only news that it is not open costs a confirmation.
    pub(crate) async fn describe_own(&self, writer: Identity, deadline: Deadline) -> Result<TransactionStatus> {
        let status = self.describe(deadline).await?;
        if status.may_be_open_at(writer) {
            return Ok(status);
        }
        self.describe_confirmed(deadline).await
    }
}

impl TransactionStatus {
    fn read(described: Result<Option<TransactionDescription>>) -> Result<Self> {
        let found = match described {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(Self::NotFound),
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(Self::Unsupported),
            Err(error) => return Err(error),
        };
        let phase = match found.state() {
            TransactionState::Empty => Phase::Empty,
            TransactionState::Ongoing => Phase::Ongoing,
            TransactionState::PrepareCommit => Phase::Prepare(Decision::Commit),
            TransactionState::PrepareAbort | TransactionState::PrepareEpochFence => Phase::Prepare(Decision::Abort),
            TransactionState::CompleteCommit => Phase::Complete(Decision::Commit),
            TransactionState::CompleteAbort => Phase::Complete(Decision::Abort),
            other => return Err(Error::new(ErrorKind::Unsupported, UnknownState { state: other.to_string() })),
        };
        Ok(Self::Found {
            identity: found.identity(),
            phase,
            start_time_ms: found.start_time_ms(),
            timeout: found.timeout(),
            partitions: found.partitions().to_vec(),
        })
    }

    /// Whether a transaction is open under exactly this producer id and epoch.
    pub(crate) fn is_ongoing_at(&self, wanted: Identity) -> bool {
        matches!(self, Self::Found { identity, phase: Phase::Ongoing, .. } if *identity == wanted)
    }

    /// As [`is_ongoing_at`](Self::is_ongoing_at), but also true of a broker that cannot say.
    pub(crate) fn may_be_open_at(&self, wanted: Identity) -> bool {
        *self == Self::Unsupported || self.is_ongoing_at(wanted)
    }

    pub(crate) fn is_writing_markers(&self) -> bool {
        matches!(self, Self::Found { phase: Phase::Prepare(_), .. })
    }

    /// The last decision under the writer's producer id, and how many epochs after the writer's it is recorded.
    pub(crate) fn decision_since(&self, writer: Identity) -> Option<(Decision, i32)> {
        match self {
            Self::Found { identity, phase: Phase::Prepare(decision) | Phase::Complete(decision), .. }
                if identity.id == writer.id =>
            {
                Some((*decision, i32::from(identity.epoch) - i32::from(writer.epoch)))
            }
            _ => None,
        }
    }

    /// The decision of the transaction that an `earlier` status showed unfinished, if this status is still about it.
    pub(crate) fn decision_of(&self, earlier: &Self) -> Option<Decision> {
        match self {
            Self::Found { phase: Phase::Prepare(decision) | Phase::Complete(decision), .. }
                if self.start_time_ms() == earlier.start_time_ms() =>
            {
                Some(*decision)
            }
            _ => None,
        }
    }

    pub(crate) fn start_time_ms(&self) -> Option<i64> {
        match self {
            Self::Found { start_time_ms, .. } => Some(*start_time_ms).filter(|time| *time >= 0),
            _ => None,
        }
    }

    pub(crate) fn partitions(&self) -> &[Partition] {
        match self {
            Self::Found { partitions, .. } => partitions,
            _ => &[],
        }
    }

    pub(crate) fn lists(&self, topic: &str, partition: i32) -> bool {
        self.partitions().binary_search_by(|(name, index)| (name.as_str(), *index).cmp(&(topic, partition))).is_ok()
    }

    pub(crate) fn lists_all(&self, token: &Token) -> bool {
        token.partitions().iter().all(|written| self.lists(written.topic(), written.partition()))
    }

    /// A status with no partitions, for tests.
    #[cfg(test)]
    pub(crate) fn example(id: i64, epoch: i16, phase: Phase) -> Self {
        let identity = Identity { id, epoch };
        Self::Found { identity, phase, start_time_ms: 1000, timeout: Duration::ZERO, partitions: Vec::new() }
    }
}
