//! Republishing a prepared transaction that the broker aborted.

mod originals;
mod receipt;
mod republish;

use std::pin::Pin;
use std::time::Duration;

use fencepost_client::seam::{Compose, Internals};
use fencepost_client::{Client, Error, ErrorKind, Outcome, Result};
use snafu::Snafu;

use self::originals::Survey;
use crate::coordinator::Decision;
use crate::inquiry::{cleanup_policy, lowest_broker_setting, may_use_group, may_use_id};
use crate::{Finding, Token, resume};

const ASSUMED_RETENTION: Duration = Duration::from_secs(24 * 3600);

/// Makes a prepared transaction's records visible exactly once, even if the broker has aborted it. Await the result.
///
/// It commits the transaction if it still can. Otherwise the records are still in the log, marked aborted, and it
/// writes them again to the same partitions, in order, with their timestamps and headers and at new offsets. It is safe
/// to cancel, to repeat, and to run in several processes at once.
///
/// **A transaction that was aborted on purpose looks the same**, and is republished too.
///
/// | The error | What happened |
/// |---|---|
/// | Kind `Lost` | Some records are no longer in the log. Nothing was published. |
/// | The same, with outcome `Unknown` | The proof of the abort went with them, so it is only likely |
/// | Kind `Refused` | It would not be safe: the token carries offsets, is too old, or names a compacted topic |
/// | Another, `Unknown` or `Torn` | The transaction is not proven aborted. Nothing was published |
/// | Any other | Salvage again |
///
/// It needs Write on the transactional id `{id}-salvage-{producer id}-{epoch}`, Read on the groups that begin with that
/// name, and Read, Write and DescribeConfigs on the topics. Deleting those groups deletes the receipt.
///
/// ```no_run
/// # async fn run(client: fencepost_client::Client, token: fencepost_txn::Token) -> fencepost_client::Result<()> {
/// # use fencepost_txn as fencepost;
/// let how = fencepost::salvage(&client, &token).await?;
/// println!("{} records are visible: {how}", token.record_count());
/// # Ok(()) }
/// ```
pub fn salvage(client: &Client, token: &Token) -> Salvage {
    Salvage { client: client.clone(), token: token.clone(), rules: Rules::default() }
}

/// A salvage and its settings, from [`salvage`].
#[derive(Clone, Debug)]
#[must_use = "a salvage does nothing until it is awaited"]
pub struct Salvage {
    client: Client,
    token: Token,
    pub(crate) rules: Rules,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rules {
    pub(crate) allow_compacted: bool,
    pub(crate) receipt_retention: Option<Duration>,
}

/// How a transaction's records came to be visible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Salvaged {
    /// The transaction itself is committed, so nothing was copied.
    Committed,
    /// This call republished them.
    Republished,
    /// They had been republished already.
    AlreadyRepublished,
}

#[derive(Debug, Snafu)]
enum Unsafe {
    #[snafu(display(
        "it carries a group's offsets, so that group reads its input again and copies would be duplicates"
    ))]
    Offsets,
    #[snafu(display(
        "it was prepared {} minutes ago, and the receipt of an earlier salvage would have expired after {} \
         (offsets.retention.minutes)", age.as_secs() / 60, retention.as_secs() / 60
    ))]
    TooOld { age: Duration, retention: Duration },
    #[snafu(display("topic {topic:?} is compacted, so an old value could replace a newer one"))]
    Compacted { topic: String },
}

impl Salvage {
    /// Also republishes to compacted topics, where a copy replaces any newer value of its key. Default: no.
    pub fn allow_compacted(mut self, allow: bool) -> Self {
        self.rules.allow_compacted = allow;
        self
    }

    /// How long the cluster keeps a group's offsets, and so a receipt. An older token is refused.
    ///
    /// Default: the brokers' `offsets.retention.minutes`, or a day if they do not tell.
    pub fn receipt_retention(mut self, retention: Duration) -> Self {
        self.rules.receipt_retention = Some(retention);
        self
    }

    /// What a salvage would do now, with the same errors. It changes nothing.
    pub async fn dry_run(&self) -> Result<Salvaged> {
        let planned = async {
            let status = resume(&self.client, &self.token).status().await?;
            if status.outcome() == Outcome::Open {
                return Ok(Salvaged::Committed);
            }
            let Err(refusal) = status.expect(Decision::Commit, None) else { return Ok(Salvaged::Committed) };
            Ok(self.plan(refusal).await?.map_or(Salvaged::AlreadyRepublished, |_| Salvaged::Republished))
        };
        planned.await.map_err(|error: Error| error.during(self.operation()))
    }

    async fn run(self) -> Result<Salvaged> {
        // The commit comes first, since it also refuses another cluster's token and needs no right to the group.
        let refusal = match resume(&self.client, &self.token).commit().await {
            Ok(_) => return Ok(Salvaged::Committed),
            Err(error) if error.outcome().is_none() => return Err(error),
            Err(error) => error,
        };
        let salvaged = match self.confirmed_plan(refusal).await {
            Ok(Some(survey)) => self.republish(&survey).await,
            done => done.map(|_| Salvaged::AlreadyRepublished),
        };
        salvaged.map_err(|error| error.during(self.operation()))
    }

    /// What there is to copy after a commit was refused, or `None` if it has been copied. It changes nothing.
    async fn plan(&self, refusal: Error) -> Result<Option<Survey>> {
        if self.has_receipt(false).await? {
            return Ok(None);
        }
        if refusal.outcome() != Some(Outcome::Aborted) {
            return Err(self.unproven(refusal).await);
        }
        self.inspect().await.map(Some)
    }

    /// As [`plan`](Self::plan), but a loss is final: a rival that read the records in time can no longer commit them.
    pub(crate) async fn confirmed_plan(&self, refusal: Error) -> Result<Option<Survey>> {
        match self.plan(refusal).await {
            Err(lost) if lost.kind() == ErrorKind::Lost => self.confirm(lost).await.map(|_| None),
            plan => plan,
        }
    }

    /// The error for a transaction that is neither committed nor proven aborted.
    async fn unproven(&self, refusal: Error) -> Error {
        let Ok(status) = resume(&self.client, &self.token).status().await else { return refusal };
        // Retention takes the proof of an abort along with the records.
        let some_gone = status.partitions().iter().any(|found| found.finding() == Finding::Gone);
        if !some_gone || status.likely() != Some(Outcome::Aborted) {
            return refusal;
        }
        match (originals::survey(&self.client, &self.token).await, status.clone().expect(Decision::Commit, None)) {
            (Err(lost), Err(doubt)) if lost.kind() == ErrorKind::Lost => {
                lost.because(doubt).ended(status.outcome(), status)
            }
            _ => refusal,
        }
    }

    /// Fails if the principal may not write the copies' transaction or their receipt. It changes nothing.
    pub(crate) async fn check_rights(&self) -> Result<()> {
        let Some(first) = self.token.partitions().first() else { return Ok(()) };
        may_use_id(&self.client, &self.name()).await?;
        may_use_group(&self.client, &self.name(), first.topic()).await
    }

    /// Fails unless a republication would be safe and whole.
    pub(crate) async fn inspect(&self) -> Result<Survey> {
        if self.token.has_offsets() {
            return Err(refused(Unsafe::Offsets));
        }
        let retention = match self.rules.receipt_retention {
            Some(retention) => retention,
            None => lowest_broker_setting(&self.client, "offsets.retention.minutes")
                .await
                .map_or(ASSUMED_RETENTION, |minutes| Duration::from_secs(minutes.saturating_mul(60))),
        };
        let age =
            Duration::from_millis((self.client.runtime().timestamp() as u64).saturating_sub(self.token.0.prepared_at));
        if age >= retention {
            return Err(refused(Unsafe::TooOld { age, retention }));
        }
        let survey = originals::survey(&self.client, &self.token).await?;
        for partitions in
            self.token.partitions().chunk_by(|a, b| a.topic == b.topic).filter(|_| !self.rules.allow_compacted)
        {
            let topic = partitions[0].topic();
            if cleanup_policy(&self.client, topic).await?.0 {
                return Err(refused(Unsafe::Compacted { topic: topic.to_owned() }));
            }
        }
        Ok(survey)
    }

    pub(crate) fn operation(&self) -> String {
        format!("salvage transaction {:?}", self.token.transactional_id())
    }
}

impl IntoFuture for Salvage {
    type Output = Result<Salvaged>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

/// Writes `committed`, `salvaged` or `already-salvaged`.
impl std::fmt::Display for Salvaged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Committed => "committed",
            Self::Republished => "salvaged",
            Self::AlreadyRepublished => "already-salvaged",
        })
    }
}

fn refused(reason: Unsafe) -> Error {
    Error::new(ErrorKind::Refused, reason)
}
