//! Proving the decision for records that have lost their marker, and writing that marker.

use std::sync::atomic::Ordering;

use fencepost_client::seam::log::{Limit, Log, Proof, TransactionHistory, read_transaction_log};
use fencepost_client::seam::request::{DescribeProducers, Marker, MarkerResult, write_txn_marker};
use fencepost_client::seam::{Compose, Identity, Internals};
use fencepost_client::{Activity, Error, ErrorClass, Isolation, Outcome, Result};
use fencepost_protocol::ErrorCode;

use super::held::Obstacle;
use super::partitions::sighting;
use super::{Author, EarlierWrite, MarkerCheck, OpenRecords, Place, Sighting};
use crate::coordinator::Decision;
use crate::outcome;

/// What became of a lost marker.
#[derive(Clone, Debug)]
pub(super) enum Repair {
    Done,
    /// It is an abort marker that this client cannot write, for this reason.
    LeftToCoordinator(Error),
}

impl MarkerCheck<'_> {
    /// Writes the marker of open records. The error is `Retriable` if another look may get further.
    pub(super) async fn repair(&self, place: &Place, write: &EarlierWrite, open: &OpenRecords) -> Result<Repair> {
        let Some(decision) = self.proven_decision(place, write, open).await? else {
            return Err(Obstacle::Unproven { place: place.name() }.into());
        };
        let marker = if decision == Decision::Commit { "commit" } else { "abort" };
        let unwritable = Error::from(Obstacle::Unwritable { place: place.name(), marker });
        let error = match open.producer {
            // Records of a later epoch follow these with no marker between, and nothing can part them any more.
            Some(producer) if producer.producer_epoch() > write.author.last_epoch() => return Err(unwritable),
            Some(_) if self.writes_markers => match self.write_marker(write, open, decision).await {
                Ok(()) => {
                    let lost = Error::from(Obstacle::Unseen { place: place.name() });
                    let what = format!("wrote the {marker} marker that Kafka had lost");
                    self.coordinator.client.report(Activity::Transacting, &what, &lost);
                    return Ok(Repair::Done);
                }
                Err(error) if error.class() == ErrorClass::Retriable => return Err(error),
                Err(error) => unwritable.because(error),
            },
            _ => unwritable,
        };
        // The coordinator writes a marker for any partition that is added to a transaction. For a commit that is not
        // safe: a timeout or a successor between the two requests would write an abort marker over committed records.
        if decision == Decision::Abort { Ok(Repair::LeftToCoordinator(error)) } else { Err(error) }
    }

    async fn proven_decision(
        &self,
        place: &Place,
        write: &EarlierWrite,
        open: &OpenRecords,
    ) -> Result<Option<Decision>> {
        let known = write.author.decision(place).or(write.author.decision(&Place::Partition(open.partition.clone())));
        let decision = match (&write.author, known) {
            (_, Some(decision)) => Some(decision),
            (Author::Transaction { token: Some(token), .. }, None) => {
                match Box::pin(outcome::status(self.coordinator, token, self.deadline)).await?.outcome() {
                    Outcome::Committed => Some(Decision::Commit),
                    Outcome::Aborted => Some(Decision::Abort),
                    _ => None,
                }
            }
            (Author::Predecessor { .. }, None) => self.decision_in_transaction_log(open).await?,
            (Author::Transaction { token: None, .. }, None) => None,
        };
        // Records that begin elsewhere than the transaction's own are a late write, which no commit has covered.
        let are_its_records = write.offsets.is_none_or(|(first, last)| (first..=last).contains(&open.start_offset));
        Ok(decision.filter(|decision| *decision == Decision::Abort || are_its_records))
    }

    /// The decision that `__transaction_state` proves for the open records, if the principal may read it.
    async fn decision_in_transaction_log(&self, open: &OpenRecords) -> Result<Option<Decision>> {
        let Some(epoch) = self.only_epoch(open).await? else { return Ok(None) };
        let wanted = TransactionHistory::new(self.producer_id, [(epoch, open.partition.clone())]);
        let fan_out = self.coordinator.fan_out(self.deadline);
        let history = match read_transaction_log(&fan_out, self.coordinator.id(), wanted).await {
            Ok(history) => history,
            Err(error) if error.class() == ErrorClass::Retriable => return Err(error),
            Err(error) => {
                tracing::debug!(%error, "cannot read the transaction log");
                None
            }
        };
        Ok(match history.and_then(|history| history.proof(epoch, &open.partition, None)) {
            Some(Proof::Committed) => Some(Decision::Commit),
            Some(Proof::Aborted) => Some(Decision::Abort),
            Some(Proof::NeverBegun) | None => None,
        })
    }

    /// The epoch of the open records, if the first has the same as the last.
    async fn only_epoch(&self, open: &OpenRecords) -> Result<Option<i16>> {
        let Some(epoch) = open.producer.map(|producer| producer.producer_epoch()) else { return Ok(None) };
        let (topic, partition) = &open.partition;
        let limit = Limit::Deadline(self.deadline.instant());
        let log = Log::open(&self.coordinator.client, topic, *partition, None, limit).await?;
        let first = log.read(open.start_offset..open.start_offset + 1, Isolation::ReadUncommitted).next().await?;
        let is_same =
            first.is_some_and(|batch| batch.producer_id() == self.producer_id && batch.producer_epoch() == epoch);
        Ok(is_same.then_some(epoch))
    }

    /// Looks once more, and sends the marker once, over the same connection.
    async fn write_marker(&self, write: &EarlierWrite, open: &OpenRecords, decision: Decision) -> Result<()> {
        let leader = self.coordinator.fan_out(self.deadline);
        let partition = &open.partition;
        let mut answers = leader.ask_once(&DescribeProducers { replica: None }, vec![partition.clone()]).await;
        let producers = answers.remove(partition).unwrap_or(Ok(Vec::new()))?;
        let is_unchanged = sighting(partition, write, &producers, self.producer_id) == Sighting::Open(open.clone());
        let Some(producer) = open.producer.filter(|_| is_unchanged) else {
            return Err(Error::refused(ErrorCode::CONCURRENT_TRANSACTIONS));
        };
        let marker = Marker {
            partition: partition.clone(),
            producer: Identity { id: self.producer_id, epoch: producer.producer_epoch() },
            coordinator_epoch: producer.coordinator_epoch().unwrap_or(-1),
            commit: decision == Decision::Commit,
        };
        // The flag is raised first, because this future may be dropped while the marker is on its way.
        let stray = &self.coordinator.stray_marker;
        let was_stray = self.live != Some(marker.producer) || stray.swap(true, Ordering::Relaxed);
        let result = write_txn_marker(&leader, &marker).await;
        if !was_stray && !matches!(result, MarkerResult::Unanswered(_)) {
            stray.store(false, Ordering::Relaxed);
        }
        match result {
            MarkerResult::Written => Ok(()),
            // A later epoch has reached the partition since the look, so the next look will differ.
            MarkerResult::NotWritten(error) if error.code() != Some(ErrorCode::INVALID_PRODUCER_EPOCH) => Err(error),
            MarkerResult::NotWritten(error) | MarkerResult::MaybeWritten(error) | MarkerResult::Unanswered(error) => {
                Err(error.classed(ErrorClass::Retriable))
            }
        }
    }
}
