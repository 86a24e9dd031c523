//! What there is to do about a transaction that cannot be committed. Nothing here changes anything.

use fencepost_client::seam::request::{FanOut, ListOffsets, Partition, left_out, may_use_group, may_use_id};
use fencepost_client::seam::{Compose, Internals};
use fencepost_client::{Error, ErrorKind, Outcome, Result};
use snafu::Snafu;

use super::Salvage;
use super::earlier::{Absence, Earlier, untraceable};
use super::originals::Survey;
use super::receipt::Receipt;
use super::superseded::{KeyCheck, Waits};
use crate::coordinator::Decision;
use crate::{Finding, Resolution, TokenPartition, resume};

/// What a salvage finds before it writes.
pub(super) enum Plan<'a> {
    AlreadyRepublished(Receipt),
    Republish(Survey, KeyCheck<'a>),
    /// Some originals are gone. A rival that read them in time may still commit its copies.
    Lost(Error, Absence),
}

#[derive(Debug, Snafu)]
enum Unsalvageable {
    #[snafu(display(
        "it carries a group's offsets, so that group reads its input again and copies would be duplicates"
    ))]
    Offsets,
    #[snafu(display("nothing was republished"))]
    NothingRepublished,
    #[snafu(display("it is still open, but some of its records are no longer in the log"))]
    OpenInPart,
}

impl Salvage {
    /// The error that a commit would give now, or `None` if it would succeed.
    pub(super) async fn foresee_refusal(&self) -> Result<Option<Error>> {
        let status = resume(&self.client, &self.token).status().await?;
        if status.outcome() == Outcome::Open {
            let is_whole =
                !status.has_lost_records && status.partitions().iter().all(|found| found.missing_records() == 0);
            let lost = Error::new(ErrorKind::Lost, Unsalvageable::OpenInPart);
            return Ok((!is_whole).then(|| lost.ended(Outcome::Open, status)));
        }
        Ok(status.expect(Decision::Commit, None).err())
    }

    /// The plan for a transaction whose commit was refused with this error.
    pub(super) async fn plan(&self, refusal: Error) -> Result<Plan<'_>> {
        let absence = match self.look_up_earlier().await? {
            Earlier::Republished(receipt) => return Ok(Plan::AlreadyRepublished(receipt)),
            Earlier::NotFound(absence) => absence,
        };
        if refusal.outcome() != Some(Outcome::Aborted) {
            return self.likely_loss(&refusal).await.map(|lost| Plan::Lost(lost, absence)).ok_or(refusal);
        }
        match self.inspect(&absence).await {
            Ok((survey, check)) => Ok(Plan::Republish(survey, check)),
            Err(lost) if lost.kind() == ErrorKind::Lost => Ok(Plan::Lost(lost, absence)),
            // What looked like newer values may be the copies of a rival that has committed meanwhile.
            Err(error) if error.kind() == ErrorKind::Refused => {
                self.read_receipt().await?.map(Plan::AlreadyRepublished).ok_or(error)
            }
            Err(error) => Err(error),
        }
    }

    /// Fails unless a transaction that is still open could be salvaged after an abort.
    pub(crate) async fn check_open(&self) -> Result<()> {
        let checking = async {
            self.inspect(&Absence::default()).await?;
            if self.token.partitions().is_empty() {
                return Ok(());
            }
            may_use_id(&self.client, &self.name()).await?;
            may_use_group(&self.client, &self.name()).await?;
            may_use_group(&self.client, &self.mark_group()).await
        };
        checking.await.map_err(|error| error.during(self.operation()))
    }

    /// Fails unless a republication would be safe and whole.
    async fn inspect(&self, absence: &Absence) -> Result<(Survey, KeyCheck<'_>)> {
        if self.token.has_offsets() {
            return Err(Error::new(ErrorKind::Refused, Unsalvageable::Offsets));
        }
        let survey = self.survey().await?;
        absence.check_strangers(&survey)?;
        self.check_for_look_alikes(absence).await?;
        let mut check = KeyCheck::new(self, &survey);
        check.peers.add_own(absence.producer_ids());
        if survey.has_keys.contains(&true) {
            let timeout = self.client.settings().timeout;
            check.read_until(&self.log_ends().await?, Waits { stall: timeout, open_transaction: timeout }).await?;
            check.enforce()?;
        }
        Ok((survey, check))
    }

    /// The loss of a transaction that is likely aborted. Retention takes the proof of an abort along with the records.
    async fn likely_loss(&self, refusal: &Error) -> Option<Error> {
        if refusal.kind() == ErrorKind::Lost {
            return None;
        }
        let status = resume(&self.client, &self.token).status().await.ok()?;
        let some_gone = status.partitions().iter().any(|found| found.finding() == Finding::Gone);
        if !some_gone || status.likely() != Some(Outcome::Aborted) {
            return None;
        }
        let lost = self.survey().await.err().filter(|error| error.kind() == ErrorKind::Lost)?;
        let doubt = status.clone().expect(Decision::Commit, None).err()?;
        Some(lost.because(doubt).ended(status.outcome(), status))
    }

    /// Adds to a loss what is known of earlier salvages, whose copies it may have taken too.
    pub(super) async fn explain_loss(&self, lost: Error, absence: &Absence) -> Error {
        if absence.has_gaps() || absence.has_strangers() || self.may_have_left_no_trace(absence).await {
            return untraceable().because(lost);
        }
        let explained = Error::new(ErrorKind::Lost, Unsalvageable::NothingRepublished);
        match Resolution::from_error(&lost).cloned() {
            Some(status) => explained.because(lost).ended(status.outcome(), status),
            None => explained.because(lost),
        }
    }

    pub(super) fn partitions(&self) -> Vec<Partition> {
        self.token.partitions().iter().map(TokenPartition::key).collect()
    }

    /// Each partition's high watermark, in the token's order.
    pub(super) async fn log_ends(&self) -> Result<Vec<i64>> {
        let partitions = self.partitions();
        let mut ends = FanOut::new(&self.client).ask(&ListOffsets::high_watermark(), partitions.clone()).await;
        partitions.iter().map(|partition| ends.remove(partition).ok_or_else(left_out)??.ok_or_else(left_out)).collect()
    }
}
