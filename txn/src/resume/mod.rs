//! Ending a transaction that another process began.

mod by_id;
mod judge;

use std::time::Duration;

use fencepost_client::seam::{Compose, Internals, bounded};
use fencepost_client::{Client, Error, ErrorClass, ErrorKind, Outcome, Result};
use snafu::Snafu;
use tokio::time::Instant;
use tracing::Instrument;

pub use by_id::{ResumeById, resume_by_id};
pub(crate) use judge::{Word, judge};

use crate::coordinator::{Decision, Described, Line};
use crate::proof::{POLLING, Patience, examine};
use crate::{Evidence, Finding, Protocol, Resolution, Token};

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
            let (line, deadline) = self.connect().await?;
            if self.token.is_empty() {
                return Ok(empty(&self.token, Decision::Commit));
            }
            let described = line.describe(share_of(deadline)).await;
            let word = described.as_ref().map_or(Word::Nothing, |described| word_of(*described, &self.token));
            let resolution =
                judge(&self.token, word, examine(&self.client, &self.token, Patience::OnePass, deadline).await);
            match described {
                Err(error) if resolution.outcome == Outcome::Unknown => Err(error),
                _ => Ok(resolution),
            }
        };
        status
            .await
            .map_err(|error: Error| error.during(format!("look up transaction {:?}", self.token.transactional_id())))
    }

    /// Waits until the transaction has ended and its markers are written, so that readers see the result.
    ///
    /// A commit returns a few milliseconds before that, once the decision is durable. This tells nothing of the outcome.
    pub async fn wait_for_markers(&self) -> Result<()> {
        let (line, deadline) = self.connect().await?;
        wait_for_markers(&line, &self.token, Stage::MaybeOpen, deadline).await
    }

    async fn connect(&self) -> Result<(Line, Instant)> {
        let deadline = Instant::now() + self.timeout;
        let ours = self.client.runtime().within(deadline, self.client.cluster_id()).await;
        let ours = ours.unwrap_or_else(|| Err(Error::timed_out(self.timeout, None)))?;
        if ours != self.token.cluster_id() {
            let other = OtherCluster { theirs: self.token.cluster_id().to_owned(), ours };
            return Err(Error::new(ErrorKind::InvalidToken, other));
        }
        Ok((Line::new(&self.client, self.token.transactional_id())?, deadline))
    }

    async fn end(&self, decision: Decision) -> Result<Resolution> {
        let (line, deadline) = self.connect().await?;
        end(&line, &self.token, decision, deadline).instrument(tracing::info_span!("resume", id = line.id())).await
    }
}

/// Ends the token's transaction. There is no InitProducerId first, since that would abort it.
pub(crate) async fn end(line: &Line, token: &Token, decision: Decision, deadline: Instant) -> Result<Resolution> {
    if token.is_empty() {
        return Ok(empty(token, decision));
    }
    // A v2 abort of a transaction that was committed under v1 is accepted, and the coordinator then shows an abort.
    if (decision, token.protocol()) == (Decision::Abort, Protocol::V2)
        && let Ok(described @ Described::Found { .. }) = line.describe(share_of(deadline)).await
        && !described.is_ongoing_at(token.0.identity)
    {
        let resolution = ask_logs(&line.client, token, word_of(described, token), Patience::ForMarkers, deadline).await;
        return resolution.expect(decision, None);
    }
    let ending = line.end((token.0.identity, token.protocol()), decision, Duration::ZERO, share_of(deadline)).await;
    let untouched = ending.result.as_ref().is_err_and(|error| !ending.in_doubt && is_no_answer(error));
    let (word, patience) = match (&ending.result, decision) {
        (Ok(_), Decision::Commit) => (Word::Decided(decision), Patience::OnePass),
        (Ok(_), Decision::Abort) => (Word::Suggests(decision), Patience::ForMarkers),
        (Err(_), _) => (Word::Nothing, if untouched { Patience::OnePass } else { Patience::ForMarkers }),
    };
    let resolution = ask_logs(&line.client, token, word, patience, deadline).await;
    tracing::info!(?decision, %resolution, "resumed a transaction");
    match ending.result {
        Err(error) if untouched && resolution.outcome == Outcome::Unknown => Err(error),
        result => resolution.expect(decision, result.err()),
    }
}

/// Weighs the coordinator's word against the logs.
pub(crate) async fn ask_logs(
    client: &Client,
    token: &Token,
    word: Word,
    patience: Patience,
    deadline: Instant,
) -> Resolution {
    let resolution = judge(token, word, examine(client, token, patience, deadline).await);
    // One log contradicts a decision whose markers are on their way to the others. They will tell what became of it.
    let awaits_markers = resolution.partitions.iter().any(|found| found.finding == Finding::Unmarked);
    if resolution.outcome == Outcome::Unknown && matches!(word, Word::Decided(_)) && awaits_markers {
        return judge(token, word, examine(client, token, Patience::ForMarkers, deadline).await);
    }
    resolution
}

/// What is known of a transaction whose markers are awaited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    MaybeOpen,
    /// Whatever is open at its epoch is a later transaction, which cannot begin before those markers are written.
    Decided,
}

pub(crate) async fn wait_for_markers(line: &Line, token: &Token, stage: Stage, deadline: Instant) -> Result<()> {
    let (runtime, started) = (line.client.runtime(), Instant::now());
    let waiting = async {
        for round in 1.. {
            let pending = match line.describe_at_rest(deadline).await? {
                Described::CannotSay => {
                    let found = examine(&line.client, token, Patience::ForMarkers, deadline).await;
                    let mut unseen = found.iter().filter(|found| found.finding != Finding::Gone);
                    unseen.try_for_each(|found| found.error.clone().map_or(Ok(()), Err))?;
                    found.iter().any(|found| matches!(found.finding, Finding::Unmarked | Finding::Unreadable))
                }
                described => stage == Stage::MaybeOpen && described.is_ongoing_at(token.0.identity),
            };
            let again_at = Instant::now() + POLLING.pause(round, runtime.random());
            if !pending {
                return Ok(());
            } else if again_at >= deadline {
                break;
            }
            runtime.sleep_until(again_at).await;
        }
        Err(Error::timed_out(deadline.saturating_duration_since(started), None))
    };
    let result = if token.is_empty() { Ok(()) } else { waiting.await };
    result.map_err(|error| error.during(format!("see the markers of transaction {:?}", line.id())))
}

/// The coordinator's share of the time. The rest is for the logs, which can prove an outcome without it.
pub(crate) fn share_of(deadline: Instant) -> Instant {
    deadline - deadline.saturating_duration_since(Instant::now()) / 4
}

/// Whether the coordinator never considered the request, as against refusing it.
pub(crate) fn is_no_answer(error: &Error) -> bool {
    error.code().is_none()
        || matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported)
        || error.class() == ErrorClass::Retriable
}

fn empty(token: &Token, decision: Decision) -> Resolution {
    Resolution { token: Some(token.clone()), ..Resolution::new(decision.outcome(), Evidence::Empty, "it is empty") }
}

/// A commit counts where repeating it would be accepted. An abort never does: it may be an empty one that came later.
fn word_of(described: Described, token: &Token) -> Word {
    match (described.decision_since(token.0.identity), token.protocol()) {
        _ if described == Described::CannotSay => Word::Unasked,
        _ if described.is_ongoing_at(token.0.identity) => Word::Open,
        (Some((Decision::Commit, 0)), Protocol::V1) | (Some((Decision::Commit, 1)), Protocol::V2) => {
            Word::Decided(Decision::Commit)
        }
        (Some((decision, 0 | 1)), _) => Word::Suggests(decision),
        _ => Word::Nothing,
    }
}
