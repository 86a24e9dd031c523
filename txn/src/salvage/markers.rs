//! Seeing that readers get what a salvage has decided, although Kafka 4.x skips the markers of leaderless partitions.
//!
//! Nobody writes under a salvage's transactional id again, so no later transaction would notice a lost marker.

use std::sync::Arc;

use fencepost_client::seam::Compose;
use fencepost_client::seam::request::{Coordinator, Deadline};
use fencepost_client::{Error, ErrorKind, Outcome, Result};
use snafu::Snafu;

use super::Salvage;
use super::receipt::Receipt;
use crate::coordinator::{Decision, TxnCoordinator};
use crate::markers::{Author, EarlierWrite, EarlierWrites, GroupWrite, MarkerCheck, Place};
use crate::{Resolution, resume};

#[derive(Debug, Snafu)]
enum Unmarked {
    #[snafu(display("it is committed, but readers may not see it yet"))]
    Committed,
    #[snafu(display("nothing was republished, because a later commit could still publish the originals"))]
    Originals,
    #[snafu(display("its copies are committed, but readers may not see them yet"))]
    Copies,
}

impl Salvage {
    /// Waits for the markers of a transaction that needed no copies, and writes those that are lost.
    pub(super) async fn see_commit_markers(&self) -> Result<()> {
        let seen = resume(&self.client, &self.token).wait_for_markers().await;
        seen.map_err(|error| unmarked(Unmarked::Committed, Outcome::Committed, error))
    }

    /// The same for aborted originals. Without its marker a record stays open, and the next marker of its producer id
    /// decides it.
    pub(super) async fn see_abort_markers(&self) -> Result<()> {
        let seen = resume(&self.client, &self.token).wait_for_markers().await;
        seen.map_err(|error| unmarked(Unmarked::Originals, Outcome::Aborted, error))
    }

    /// The same for an earlier salvage's copies and its receipt, which proves that they were committed.
    pub(super) async fn see_earlier_markers(&self, receipt: Receipt) -> Result<()> {
        let Some((producer_id, epoch)) = receipt.producer_id.zip(receipt.epoch) else { return Ok(()) };
        // Where records were left out, a partition may have no copies, and what is open there may be another attempt's.
        let decision = (receipt.left_out == 0).then_some(Decision::Commit);
        let write = EarlierWrite::by(Author::Transaction { epoch, decision, token: None });
        let mut writes = EarlierWrites::new();
        for written in self.token.partitions() {
            writes.insert(
                Place::Partition(written.key()),
                EarlierWrite { topic_id: written.topic_id(), ..write.clone() },
            );
        }
        let group = GroupWrite::new(Arc::new(Coordinator::of_group(self.name())), self.receipt_partitions());
        writes.insert(Place::Group(self.name()), EarlierWrite { group: Some(group), ..write });

        let coordinator = TxnCoordinator::new(&self.client, &self.name())?;
        let check = MarkerCheck::new(&coordinator, producer_id, Deadline::of(&self.client));
        let checked = Box::pin(check.run(writes, |_| true)).await;
        checked.into_result(|| Resolution::unknown(None, "a partition has no marker")).map_err(unmarked_copies)
    }
}

/// The outcome is `Unknown`, because `Committed` would be taken for the originals' and `Aborted` for a loss.
pub(super) fn unmarked_copies(cause: Error) -> Error {
    unmarked(Unmarked::Copies, Outcome::Unknown, cause)
}

/// Keeps the held partitions of `cause`. Its kind `Refused` would say that the salvage was.
fn unmarked(what: Unmarked, outcome: Outcome, cause: Error) -> Error {
    let kind = if cause.kind() == ErrorKind::Refused { ErrorKind::Transaction } else { cause.kind() };
    let error = Error::new(kind, what).classed(cause.class());
    match Resolution::from_error(&cause).cloned() {
        Some(resolution) => error.because(cause).ended(outcome, Resolution { outcome, ..resolution }),
        None => error.because(cause),
    }
}
