//! Ending a transaction that another process began.

mod by_id;
mod markers;

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_client::seam::request::Deadline;
use fencepost_client::seam::{Compose, Internals, bounded};
use fencepost_client::{Client, Error, ErrorKind, Outcome, Result};
use snafu::Snafu;
use tracing::Instrument;

pub use by_id::{ResumeById, resume_by_id};

use crate::coordinator::{Decision, TxnCoordinator};
use crate::outcome::{self, History, coordinators_share, find_loss, is_no_answer};
use crate::{Resolution, Token};

/// Takes up a prepared transaction by its token, to commit it, abort it or ask after it. It cannot write.
///
/// ```no_run
/// # use fencepost_client::{Client, Outcome};
/// # use fencepost_txn::{Token, resume};
/// # async fn run(client: Client, saved: String) -> fencepost_client::Result<()> {
/// let token: Token = saved.parse()?;
/// match resume(&client, &token).commit().await {
///     Ok(_) => println!("committed, now or earlier"),
///     Err(error) if error.outcome().is_some_and(Outcome::is_aborted) => println!("lost: {error}"),
///     Err(error) => return Err(error),
/// }
/// # Ok(()) }
/// ```
pub fn resume(client: &Client, token: &Token) -> Resume {
    Resume { client: client.clone(), token: token.clone(), timeout: client.settings().timeout }
}

/// A prepared transaction, from [`resume`].
///
/// Every call is safe to cancel and to repeat, from any number of processes, and none touches a later transaction of
/// the same id. A token from another cluster is refused before anything is sent. None of them fences the process that
/// wrote the transaction: if that may be alive, fence it once the outcome is recorded.
#[derive(Clone, Debug)]
#[must_use]
pub struct Resume {
    client: Client,
    token: Token,
    timeout: Duration,
}

#[derive(Debug, Snafu)]
#[snafu(display("the token is from cluster {theirs:?}, and this is cluster {ours:?}"))]
struct OtherCluster {
    theirs: String,
    ours: String,
}

#[derive(Debug, Snafu)]
#[snafu(display(
    "it is no longer whole, so it was left open; abort it, or commit it by its id to publish the records that are left"
))]
struct NotWhole;

impl Resume {
    /// The deadline of each call, which includes reading the transaction's range of each log. Default: the client's.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = bounded(timeout);
        self
    }

    /// Commits. `Ok` means committed, by this call or before it, and nothing else.
    ///
    /// Otherwise [`Error::outcome`] is `Aborted`, `Torn` or `Unknown`, and [`Resolution::from_error`] has the evidence.
    /// An error without an outcome means that this call changed nothing and learned nothing.
    ///
    /// An error of kind `Lost` means that Kafka no longer has all the records. If their topic was deleted or cut while
    /// the transaction was open, nothing is sent, and the outcome is `Open`.
    pub async fn commit(&self) -> Result<Resolution> {
        self.end(Decision::Commit)
            .await
            .map_err(|error| error.during(Decision::Commit.of(self.token.transactional_id())))
    }

    /// Aborts. `Ok` means aborted, by this call or before it; errors are as for [`commit`](Self::commit).
    ///
    /// A coordinator also accepts the abort of a transaction that is over, so only the logs can prove one. Without
    /// records, or the right to read them, the outcome is `Unknown` and likely aborted.
    pub async fn abort(&self) -> Result<Resolution> {
        self.end(Decision::Abort).await.map_err(|error| error.during(Decision::Abort.of(self.token.transactional_id())))
    }

    /// Asks the coordinator and each partition what became of it, and changes nothing.
    ///
    /// An empty transaction counts as committed.
    pub async fn status(&self) -> Result<Resolution> {
        let status = async {
            let (coordinator, deadline) = self.connect().await?;
            if self.token.is_empty() {
                return Ok(Resolution::of_empty(&self.token, Decision::Commit));
            }
            outcome::status(&coordinator, &self.token, deadline).await
        };
        status.await.map_err(|error| error.during(format!("look up transaction {:?}", self.token.transactional_id())))
    }

    /// Waits until the transaction has ended and the partitions' leaders show its markers, so that readers see the
    /// result. A commit returns a few milliseconds before that. This tells nothing of the outcome.
    ///
    /// A marker that Kafka has lost is written, if the outcome is proven and the principal may write markers. Otherwise
    /// the call fails, and [`Resolution::held_partitions`] says where readers are held back.
    pub async fn wait_for_markers(&self) -> Result<()> {
        let (coordinator, deadline) = self.connect().await?;
        let waited = markers::wait_for_token(&coordinator, &self.token, deadline).await;
        waited.map_err(|error| error.during(format!("see the markers of transaction {:?}", coordinator.id())))
    }

    async fn connect(&self) -> Result<(TxnCoordinator, Deadline)> {
        let deadline = Deadline::after(self.timeout);
        let ours = deadline.within(&self.client, self.client.cluster_id()).await?;
        if ours != self.token.cluster_id() {
            let other = OtherCluster { theirs: self.token.cluster_id().to_owned(), ours };
            return Err(Error::new(ErrorKind::InvalidToken, other));
        }
        Ok((TxnCoordinator::new(&self.client, self.token.transactional_id())?, deadline))
    }

    async fn end(&self, decision: Decision) -> Result<Resolution> {
        let (coordinator, deadline) = self.connect().await?;
        let span = tracing::info_span!("resume", id = coordinator.id());
        end(&coordinator, &self.token, decision, deadline).instrument(span).await
    }
}

/// Ends the transaction as a holder of its token, who knows nothing else of it.
pub(crate) async fn end(
    coordinator: &TxnCoordinator,
    token: &Token,
    decision: Decision,
    deadline: Deadline,
) -> Result<Resolution> {
    if token.is_empty() {
        return Ok(Resolution::of_empty(token, decision));
    }
    // A coordinator that cannot be confirmed must not keep the decision from being sent.
    let look = coordinators_share(deadline).halved();
    let before = coordinator.describe_confirmed(look).await.ok();
    let may_be_open = before.as_ref().is_some_and(|status| status.may_be_open_at(token.0.identity));
    // Committing would publish a part, and aborting destroy the rest. That choice is a person's.
    if may_be_open
        && decision == Decision::Commit
        && let Some(loss) = find_loss(coordinator, token, &BTreeMap::new(), look).await
    {
        let status = outcome::status(coordinator, token, deadline).await?;
        if status.outcome == Outcome::Open {
            return Err(Error::new(ErrorKind::Lost, NotWhole).because(loss).ended(Outcome::Open, status));
        }
    }

    let history = History::of_token(decision);
    let ended = outcome::end(coordinator, token, history, before.as_ref(), Duration::MAX, deadline).await;
    let refusal = ended.refusal().cloned();
    let is_untouched = refusal.as_ref().is_some_and(|error| !ended.history.in_doubt && is_no_answer(error));
    let mut resolution = ended.resolution.unwrap_or_else(|| Resolution::unknown(None, "the coordinator did not agree"));
    markers::write_lost(coordinator, token, &mut resolution, deadline).await;
    tracing::info!(?decision, %resolution, "resumed a transaction");
    match refusal {
        Some(error) if is_untouched && resolution.outcome == Outcome::Unknown => Err(error),
        refusal => resolution.expect(decision, refusal),
    }
}
