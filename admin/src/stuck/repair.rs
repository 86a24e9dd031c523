//! Which transaction a repair means, and the checks before its marker.

use fencepost_client::seam::Compose;
use fencepost_client::seam::request::{FanOut, Partition, named};
use fencepost_client::{Error, ErrorKind, Result};
use snafu::Snafu;

use super::guard::{Fencing, Objection, fencing, permit};
use super::{Blocker, Scan, Verdict, marker, survey};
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
#[snafu(display("name the transaction by its start offset, or by its producer id and epoch"))]
struct Unnamed;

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
    /// the wrong marker discards committed records or publishes aborted ones. It also accepts that an owner which
    /// [can interfere](Blocker::owner_can_interfere) stays unfenced, if it has a transaction open or may not be fenced.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// [Fences](Admin::fence) the owner before the marker at any epoch, and even if that aborts what it has open in other
    /// partitions. Without this, only an idle owner that [can interfere](Blocker::owner_can_interfere) is fenced.
    pub fn fence_owner(self, fence_owner: bool) -> Self {
        Self { fence_owner, ..self }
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
            return Err(Error::new(ErrorKind::InvalidInput, Unnamed));
        }
        let scan = Scan::new().topic(&self.partition.0).partition(self.partition.1);
        let mut diagnosis = survey::run(fan_out, &scan, is_meant).await?;
        let blocker = match (diagnosis.blockers.pop(), diagnosis.gaps.pop()) {
            (Some(blocker), Some(gap)) if blocker.verdict == Verdict::Unknown => {
                return Err(Objection::Unknown.into_error().because(gap));
            }
            (Some(blocker), _) => blocker,
            (None, gap) => return Err(gap.unwrap_or_else(|| Objection::Absent.into_error())),
        };
        let coordinator_epoch = i64::from(blocker.producer.coordinator_epoch().unwrap_or(0));
        let claims = [
            ("producer id", blocker.producer_id(), self.producer.map(|(id, _)| id)),
            ("producer epoch", blocker.producer_epoch().into(), self.producer.map(|(_, epoch)| epoch.into())),
            ("coordinator epoch", coordinator_epoch, self.coordinator_epoch.map(|epoch| epoch.max(0).into())),
        ];
        for (what, found, given) in claims {
            if let Some(given) = given.filter(|given| *given != found) {
                return Err(Objection::Differs { what, found, given }.into_error());
            }
        }
        Ok(blocker)
    }

    async fn check(&self, fan_out: &FanOut<'_>) -> Result<(Blocker, Fencing)> {
        let blocker = self.find(fan_out).await?;
        permit(blocker.verdict, self.commit, self.force).map_err(Objection::into_error)?;
        let fencing = fencing(blocker.standing(), self.force, self.fence_owner).map_err(Objection::into_error)?;
        Ok((blocker, fencing))
    }
}

impl Admin {
    /// Diagnoses the transaction and applies every check of [`repair`](Self::repair), but changes nothing.
    pub async fn check_repair(&self, repair: &Repair) -> Result<Blocker> {
        let checked = repair.check(&FanOut::hurried(&self.client)).await;
        checked.map(|(blocker, _)| blocker).map_err(|error| error.during(repair.operation()))
    }

    /// Diagnoses a transaction afresh, writes the marker if the [`Verdict`] allows it, and confirms that the
    /// transaction has ended. It gives that diagnosis, and needs the ClusterAction or Alter ACL on the cluster.
    ///
    /// `Ok` means that it ended as asked. A check's refusal is an error of kind [`Refused`](ErrorKind::Refused), and
    /// nothing was changed. The marker is sent once and never repeated, because a late copy could end a later
    /// transaction; after an error of class `OutcomeUnknown`, or a cancellation, diagnose again.
    ///
    /// A marker names no offset, so it could tear a transaction that the owner begins meanwhile. An owner that
    /// [can interfere](Blocker::owner_can_interfere) is therefore [fenced](Self::fence) first, which stops its writer
    /// and needs the Write ACL on its id. If it has a transaction open, or may not be fenced, the repair is refused
    /// unless it is [forced](Repair::force) or [asks for the fence](Repair::fence_owner).
    ///
    /// Where an abort marker is denied or not supported, the coordinator of a fenced owner is made to write it.
    pub async fn repair(&self, repair: &Repair) -> Result<Blocker> {
        let fan_out = &FanOut::hurried(&self.client);
        let repairing = async {
            let (blocker, fencing) = repair.check(fan_out).await?;
            marker::end(fan_out, &blocker, repair.commit, fencing).await?;
            Ok(blocker)
        };
        repairing.await.map_err(|error: Error| error.during(repair.operation()))
    }
}
