//! Writing a marker past the coordinator.

use fencepost_client::seam::request::{
    DescribeProducers, FanOut, Marker, MarkerResult, Partition, left_out, named, write_txn_marker,
};
use fencepost_client::seam::{Compose, Identity};
use fencepost_client::{Error, ErrorClass, ErrorKind, Outcome, Result};
use snafu::Snafu;

use super::guard::{Objection, permit};
use super::{Blocker, Scan, Verdict, log, scan};
use crate::{ActiveProducer, Admin};

/// A marker for [`Admin::repair`]: which transaction it ends, and how.
///
/// The transaction is named by its start offset, by its producer, or best by [all of them](Self::of). Whatever is given
/// must match.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Repair {
    partition: Partition,
    commit: bool,
    start_offset: Option<i64>,
    producer: Option<(i64, i16)>,
    coordinator_epoch: Option<i32>,
    force: bool,
    fence_owner: bool,
}

#[derive(Debug, Snafu)]
enum Unrepaired {
    #[snafu(display("name the transaction by its start offset, or by its producer id and epoch"))]
    Unnamed,
    #[snafu(display("another marker came first, and it is {outcome}"))]
    Overtaken { outcome: Outcome },
    #[snafu(display("it is not known how it has ended, or whether; diagnose again"))]
    Unconfirmed,
    #[snafu(display("its owner is fenced now, but no marker was written"))]
    AfterFence,
}

impl Repair {
    /// An abort marker in this partition, which discards the transaction's records there.
    pub fn abort(topic: impl Into<String>, partition: i32) -> Self {
        Self {
            partition: (topic.into(), partition),
            commit: false,
            start_offset: None,
            producer: None,
            coordinator_epoch: None,
            force: false,
            fence_owner: false,
        }
    }

    /// A commit marker in this partition, which publishes the transaction's records there.
    pub fn commit(topic: impl Into<String>, partition: i32) -> Self {
        Self { commit: true, ..Self::abort(topic, partition) }
    }

    /// Names the transaction by the start offset, producer id and epoch that were diagnosed.
    pub fn of(self, blocker: &Blocker) -> Self {
        self.start_offset(blocker.start_offset).producer(blocker.producer_id(), blocker.producer_epoch())
    }

    /// Names the transaction by its first offset.
    pub fn start_offset(self, offset: i64) -> Self {
        Self { start_offset: Some(offset), ..self }
    }

    /// Names the transaction by its producer id, and the epoch of its last record.
    pub fn producer(self, producer_id: i64, producer_epoch: i16) -> Self {
        Self { producer: Some((producer_id, producer_epoch)), ..self }
    }

    /// Requires that the partition shows this coordinator epoch, where 0 also stands for none. The marker always
    /// carries the one that the partition shows, since a higher one would shut the real coordinator out.
    pub fn coordinator_epoch(self, epoch: i32) -> Self {
        Self { coordinator_epoch: Some(epoch), ..self }
    }

    /// Takes responsibility for the verdicts [`Undecided`](Verdict::Undecided) and [`NoOwner`](Verdict::NoOwner), where
    /// the wrong marker discards committed records or publishes aborted ones. It overrides nothing else.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// [Fences](Admin::fence) the owner after the check and before the marker, so that it cannot begin writing in
    /// between. That stops its writer, and aborts what it has open in other partitions.
    pub fn fence_owner(self, fence_owner: bool) -> Self {
        Self { fence_owner, ..self }
    }

    fn outcome(&self) -> Outcome {
        if self.commit { Outcome::Committed } else { Outcome::Aborted }
    }

    fn operation(&self) -> String {
        let at = self.start_offset.map(|offset| format!(" at offset {offset}")).unwrap_or_default();
        format!("{} the transaction{at} in {}", if self.commit { "commit" } else { "abort" }, named(&self.partition))
    }

    /// The transaction that is meant, freshly diagnosed.
    async fn find(&self, fan_out: &FanOut<'_>) -> Result<Blocker> {
        let is_meant = |found: &ActiveProducer| match self.start_offset {
            Some(offset) => found.start_offset() == Some(offset),
            None => self.producer.is_some_and(|(id, _)| id == found.producer_id()),
        };
        if self.start_offset.is_none() && self.producer.is_none() {
            return Err(Error::new(ErrorKind::InvalidInput, Unrepaired::Unnamed));
        }
        let scan = Scan::new().topic(&self.partition.0).partition(self.partition.1);
        let mut diagnosis = scan::run(fan_out, &scan, is_meant).await?;
        let blocker = match (diagnosis.blockers.pop(), diagnosis.gaps.pop()) {
            (Some(blocker), Some(gap)) if blocker.verdict == Verdict::Unknown => {
                return Err(refusal(Objection::Unknown).because(gap));
            }
            (Some(blocker), _) => blocker,
            (None, gap) => return Err(gap.unwrap_or_else(|| refusal(Objection::Absent))),
        };
        let coordinator_epoch = i64::from(blocker.producer.coordinator_epoch().unwrap_or(0));
        let claims = [
            ("producer id", blocker.producer_id(), self.producer.map(|(id, _)| id)),
            ("producer epoch", blocker.producer_epoch().into(), self.producer.map(|(_, epoch)| epoch.into())),
            ("coordinator epoch", coordinator_epoch, self.coordinator_epoch.map(|epoch| epoch.max(0).into())),
        ];
        for (what, found, given) in claims {
            if let Some(given) = given.filter(|given| *given != found) {
                return Err(refusal(Objection::Differs { what, found, given }));
            }
        }
        Ok(blocker)
    }

    async fn check(&self, fan_out: &FanOut<'_>) -> Result<Blocker> {
        let blocker = self.find(fan_out).await?;
        permit(blocker.verdict, self.commit, self.force).map_err(refusal)?;
        if self.fence_owner && !matches!(blocker.verdict, Verdict::Hanging | Verdict::Undecided) {
            return Err(refusal(Objection::NobodyToFence));
        }
        Ok(blocker)
    }
}

impl Admin {
    /// Diagnoses the transaction and applies every check of [`repair`](Self::repair), but changes nothing.
    pub async fn check_repair(&self, repair: &Repair) -> Result<Blocker> {
        repair.check(&FanOut::hurried(&self.client)).await.map_err(|error| error.during(repair.operation()))
    }

    /// Diagnoses a transaction afresh, writes the marker if the [`Verdict`] allows it, and confirms that the
    /// transaction has ended. It gives that diagnosis, and needs the ClusterAction or Alter ACL on the cluster.
    ///
    /// `Ok` means that it ended as asked. A check's refusal is an error of kind [`Refused`](ErrorKind::Refused), and
    /// nothing was changed. The marker is sent once and never repeated, because a late copy could end a later
    /// transaction; after an error of class `OutcomeUnknown`, or a cancellation, diagnose again.
    ///
    /// A marker names no offset. While the [owner can interfere](Blocker::owner_can_interfere), a transaction that
    /// reaches the partition in the milliseconds between check and marker is torn.
    pub async fn repair(&self, repair: &Repair) -> Result<Blocker> {
        self.mark(repair).await.map_err(|error| error.during(repair.operation()))
    }

    async fn mark(&self, repair: &Repair) -> Result<Blocker> {
        let fan_out = &FanOut::hurried(&self.client);
        let blocker = repair.check(fan_out).await?;
        if let Some(id) = blocker.transactional_id().filter(|_| repair.fence_owner) {
            self.fence([id]).await.all()?;
            // The new epoch hides the evidence for `Hanging`, so the first verdict stands if nothing else has changed.
            let again = Repair { commit: false, force: true, ..repair.clone().of(&blocker) };
            if let Err(error) = again.check(fan_out).await {
                return match log::marker_after(fan_out, &blocker).await {
                    Some(marker) => ended(repair, blocker, marker.is_commit),
                    None => Err(Error::new(ErrorKind::Transaction, Unrepaired::AfterFence).because(error)),
                };
            }
        }
        let doubt = match send(fan_out, &blocker, repair.commit).await {
            Ok(doubt) => doubt,
            // The owner's marker brings a newer coordinator epoch, for which this one is refused.
            Err(refused) => {
                let marker = log::marker_after(fan_out, &blocker).await.ok_or(refused)?;
                return ended(repair, blocker, marker.is_commit);
            }
        };

        // A marker for the wrong producer is answered with success too, and the owner's own may have come first.
        // Only the log tells how the transaction has ended.
        let sampled = fan_out.ask(&DescribeProducers { replica: None }, vec![blocker.partition.clone()]).await;
        let producers = sampled.into_values().next().unwrap_or_else(|| Err(left_out()));
        let is_gone = producers.map(|all| all.iter().all(|now| now.start_offset() != Some(blocker.start_offset)));
        match (is_gone, log::marker_after(fan_out, &blocker).await, doubt) {
            (Ok(true), Some(marker), _) => ended(repair, blocker, marker.is_commit),
            (is_gone, _, doubt) => {
                let unconfirmed = Error::new(ErrorKind::Transaction, Unrepaired::Unconfirmed);
                let error = doubt.or(is_gone.err()).into_iter().fold(unconfirmed, Error::because);
                Err(error.classed(ErrorClass::OutcomeUnknown).ended(Outcome::Unknown, ()))
            }
        }
    }
}

/// Sends the marker once, on the connection that the last sample used. The inner error leaves open whether it was
/// written; after the outer one it was not.
async fn send(fan_out: &FanOut<'_>, blocker: &Blocker, commit: bool) -> Result<Option<Error>> {
    let marker = Marker {
        partition: blocker.partition.clone(),
        producer: Identity { id: blocker.producer_id(), epoch: blocker.producer_epoch() },
        coordinator_epoch: blocker.producer.coordinator_epoch().unwrap_or(-1),
        commit,
    };
    match write_txn_marker(fan_out, &marker).await {
        MarkerResult::Written => Ok(None),
        MarkerResult::MaybeWritten(error) | MarkerResult::Unanswered(error) => Ok(Some(error)),
        MarkerResult::NotWritten(error) => Err(error),
    }
}

fn ended(repair: &Repair, blocker: Blocker, committed: bool) -> Result<Blocker> {
    let outcome = if committed { Outcome::Committed } else { Outcome::Aborted };
    if outcome == repair.outcome() {
        return Ok(blocker);
    }
    Err(Error::new(ErrorKind::Transaction, Unrepaired::Overtaken { outcome }).ended(outcome, ()))
}

fn refusal(objection: Objection) -> Error {
    Error::new(ErrorKind::Refused, objection)
}
