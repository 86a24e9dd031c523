//! Republishing a prepared transaction that the broker aborted.

mod copy;
mod earlier;
mod keys;
mod markers;
mod originals;
mod pace;
mod peers;
mod plan;
mod progress;
mod receipt;
mod republish;
mod superseded;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use fencepost_client::seam::Compose;
use fencepost_client::{Client, Error, Result};

pub(crate) use self::earlier::{Earlier, untraceable};
pub(crate) use self::peers::Peers;
pub(crate) use self::progress::Listener;
pub use self::progress::{SalvageProgress, SalvageStep};
pub(crate) use self::receipt::Receipt;

use self::plan::Plan;
use crate::{Token, resume};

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
/// | Kind `Lost` | Some records are no longer in the log. Nothing was republished |
/// | The same, with an outcome | It is not proven aborted. Under `Torn`, the rest of it is committed |
/// | Kind `Refused` | Some records are [superseded](Salvage::on_superseded), or the token carries a group's offsets |
/// | With [held partitions](crate::Resolution::held_partitions) | A marker is lost. Salvage again after the repair |
/// | Another, `Unknown` or `Torn` | It is not proven aborted, or may have been republished. This call published nothing |
/// | Any other | Salvage again. A `Timeout` names what stood in the way, such as a quota |
///
/// It needs Write on the transactional id `{id}-salvage-{producer id}-{epoch}`, Read on the groups that begin with that
/// name, and Read and Write on the topics.
///
/// ```no_run
/// # async fn run(client: fencepost_client::Client, token: fencepost_txn::Token) -> fencepost_client::Result<()> {
/// # use fencepost_txn as fencepost;
/// let how = fencepost::salvage(&client, &token).on_progress(|progress| eprintln!("{progress}")).await?;
/// println!("{} records are visible: {how}", token.record_count());
/// # Ok(()) }
/// ```
pub fn salvage(client: &Client, token: &Token) -> Salvage {
    Salvage { client: client.clone(), token: token.clone(), rules: Rules::default(), peers: Peers::default() }
}

/// A salvage and its settings, from [`salvage`].
#[derive(Clone, Debug)]
#[must_use = "a salvage does nothing until it is awaited"]
pub struct Salvage {
    client: Client,
    token: Token,
    pub(crate) rules: Rules,
    pub(crate) peers: Peers,
}

/// The settings that a sink passes on to its salvages.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub(crate) on_superseded: OnSuperseded,
    pub(crate) receipt_retention: Option<Duration>,
    pub(crate) listener: Option<Listener>,
}

/// What a salvage does about a record whose key has a newer committed value in its partition.
///
/// A copy goes to the end of the log, so readers would take it for the newest value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnSuperseded {
    /// Fail with kind `Refused`, and publish nothing.
    #[default]
    Refuse,
    /// Republish only the other records. This suits a topic in which a key's last value is all that counts.
    LeaveOut,
    /// Republish every record, without reading what followed. This suits a topic in which the order does not matter.
    Publish,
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
    /// This call republished those that were not superseded, under [`OnSuperseded::LeaveOut`].
    PartlyRepublished {
        /// How many records have no copy.
        left_out: u64,
    },
    /// An earlier salvage did that. Those that it left out are never republished.
    AlreadyPartlyRepublished {
        /// How many records have no copy.
        left_out: u64,
    },
}

/// How a salvage ended, with its receipt.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Done {
    Committed,
    Now(Receipt),
    Earlier(Receipt),
}

impl Salvage {
    /// What to do about records whose keys have newer committed values. Default: refuse.
    ///
    /// To find them, a salvage reads whatever followed the records in each partition where they have keys.
    pub fn on_superseded(mut self, policy: OnSuperseded) -> Self {
        self.rules.on_superseded = policy;
        self
    }

    /// Calls `listener` about once a second while records are read or written, and at the end of each step.
    pub fn on_progress(mut self, listener: impl Fn(SalvageProgress) + Send + Sync + 'static) -> Self {
        self.rules.listener = Some(Listener(Arc::new(listener)));
        self
    }

    /// How long the cluster keeps a group's offsets, and so a receipt of format 1. For an older token, the salvage reads
    /// what followed the records, for copies whose receipt has expired. Receipts of format 2 do not expire.
    ///
    /// Default: the brokers' `offsets.retention.minutes`, or a day if they do not tell.
    pub fn receipt_retention(mut self, retention: Duration) -> Self {
        self.rules.receipt_retention = Some(retention);
        self
    }

    /// What a salvage would do now, with the same errors. It changes nothing.
    pub async fn dry_run(&self) -> Result<Salvaged> {
        self.rehearse(None).await.map(Done::salvaged)
    }

    /// A dry run, for a caller that may already have had the commit refused.
    pub(crate) async fn rehearse(&self, refusal: Option<Error>) -> Result<Done> {
        let planned = async {
            let refusal = match refusal {
                Some(refusal) => refusal,
                None => match self.foresee_refusal().await? {
                    Some(refusal) => refusal,
                    None => return Ok(Done::Committed),
                },
            };
            match self.plan(refusal).await? {
                Plan::AlreadyRepublished(receipt) => Ok(Done::Earlier(receipt)),
                Plan::Republish(_, check) => {
                    Ok(Done::Now(Receipt { producer_id: None, epoch: None, left_out: check.superseded_count() }))
                }
                Plan::Lost(lost, absence) => Err(self.explain_loss(lost, &absence).await),
            }
        };
        planned.await.map_err(|error: Error| error.during(self.operation()))
    }

    pub(crate) async fn run(self) -> Result<Done> {
        // The commit comes first, since it also refuses another cluster's token and needs no right to the groups.
        let refusal = match resume(&self.client, &self.token).commit().await {
            Ok(_) => None,
            Err(error) if error.outcome().is_none() => return Err(error),
            Err(error) => Some(error),
        };
        let salvaging = async {
            let Some(refusal) = refusal else {
                self.see_commit_markers().await?;
                return Ok(Done::Committed);
            };
            let done = match self.plan(refusal).await? {
                Plan::AlreadyRepublished(receipt) => Done::Earlier(receipt),
                Plan::Republish(survey, check) => {
                    self.see_abort_markers().await?;
                    self.republish(&survey, check).await?
                }
                Plan::Lost(lost, _) => Done::Earlier(self.confirm_loss(lost).await?),
            };
            if let Done::Earlier(receipt) = done {
                let seen = self.see_earlier_markers(receipt).await;
                self.keep_receipt(receipt, seen.is_ok()).await;
                seen?;
            }
            Ok(done)
        };
        salvaging.await.map_err(|error: Error| error.during(self.operation()))
    }

    fn operation(&self) -> String {
        format!("salvage transaction {:?}", self.token.transactional_id())
    }
}

impl IntoFuture for Salvage {
    type Output = Result<Salvaged>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.run().await.map(Done::salvaged) })
    }
}

impl Done {
    pub(crate) fn receipt(self) -> Option<Receipt> {
        match self {
            Self::Committed => None,
            Self::Now(receipt) | Self::Earlier(receipt) => Some(receipt),
        }
    }

    fn salvaged(self) -> Salvaged {
        match self {
            Self::Committed => Salvaged::Committed,
            Self::Now(Receipt { left_out: 0, .. }) => Salvaged::Republished,
            Self::Earlier(Receipt { left_out: 0, .. }) => Salvaged::AlreadyRepublished,
            Self::Now(Receipt { left_out, .. }) => Salvaged::PartlyRepublished { left_out },
            Self::Earlier(Receipt { left_out, .. }) => Salvaged::AlreadyPartlyRepublished { left_out },
        }
    }
}

/// Writes `committed`, `salvaged`, `already-salvaged`, `partly-salvaged` or `already-partly-salvaged`.
impl std::fmt::Display for Salvaged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Committed => "committed",
            Self::Republished => "salvaged",
            Self::AlreadyRepublished => "already-salvaged",
            Self::PartlyRepublished { .. } => "partly-salvaged",
            Self::AlreadyPartlyRepublished { .. } => "already-partly-salvaged",
        })
    }
}
