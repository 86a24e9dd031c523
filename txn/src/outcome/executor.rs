//! Ends a token's transaction or asks after it, and gathers what the table needs.

use std::time::Duration;

use fencepost_client::seam::Identity;
use fencepost_client::seam::request::{Deadline, existing_topic};
use fencepost_client::{Error, ErrorKind, Outcome, Result};
use tokio::time::Instant;

use super::adoption::{commit_adopted, find_adopted, has_adopted_a_commit, shows_an_abort};
use super::end_txn::Step;
use super::{Claim, Facts, History, Progress, Subject, decide};
use crate::coordinator::{Decision, LEVEL_MAX_AGE, TransactionStatus, TxnCoordinator};
use crate::proof::{Patience, Survivors, examine};
use crate::{Evidence, Finding, Protocol, Resolution, Token};

/// How long to wait for markers that may never come, where an answer without them is still true.
pub(crate) const BRIEF_WAIT: Duration = Duration::from_secs(2);
/// How long a coordinator gets to write the markers before the logs are read without them.
const COMPLETION_WAIT: Duration = Duration::from_secs(5);
/// The most of a call's time that is kept back from the coordinator, because the logs can prove an outcome without it.
const KEPT_FOR_THE_LOGS: Duration = Duration::from_secs(5);

/// Whether to wait for markers that the logs do not have yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    No,
    /// Until the deadline, if the outcome is unknown without them.
    IfUnproven,
    /// The same, for [`BRIEF_WAIT`] at most.
    Briefly,
}

/// What came of ending a transaction.
#[derive(Debug)]
pub(crate) struct Ended {
    /// The history, with what the request added to it.
    pub(crate) history: History,
    /// The coordinator's answer, unless it was not asked to end this transaction: the producer id and epoch that
    /// follow, or its refusal.
    pub(crate) answer: Option<Result<Option<Identity>>>,
    /// The abort was an epoch bump, so the epoch that follows may be a successor's.
    pub(crate) bumped: bool,
    /// The coordinator accepted the commit for this very transaction and no log contradicts it, though none may prove it.
    pub(crate) is_own_commit: bool,
    /// `None` if the transaction is still open, cannot commit, and is for its writer to abort.
    pub(crate) resolution: Option<Resolution>,
}

impl Ended {
    pub(crate) fn refusal(&self) -> Option<&Error> {
        self.answer.as_ref()?.as_ref().err()
    }
}

/// Ends the transaction. There is no InitProducerId before a commit, since that would abort it.
///
/// `before` is what the coordinator said just now, if it was asked. For an abort it should have been. Reading the logs
/// takes no longer than `log_time`.
pub(crate) async fn end(
    coordinator: &TxnCoordinator,
    token: &Token,
    mut history: History,
    before: Option<&TransactionStatus>,
    log_time: Duration,
    deadline: Deadline,
) -> Ended {
    let writer = token.0.identity;
    let until = coordinators_share(deadline);
    let open = before.filter(|status| status.is_ongoing_at(writer));
    let is_over = open.is_none() && matches!(before, Some(TransactionStatus::Found { .. }));
    let is_v2_abort = history.decision == Decision::Abort && token.protocol() == Protocol::V2;

    // A v2 abort of a transaction that was committed under v1 is accepted, and the coordinator then shows an abort.
    if let Some(status) = before.filter(|_| is_v2_abort && is_over) {
        let facts = facts_of(coordinator, token, status, until).await;
        let resolution = prove(coordinator, token, facts, Wait::IfUnproven, deadline.capped(log_time)).await;
        return Ended { history, answer: None, bumped: false, is_own_commit: false, resolution: Some(resolution) };
    }

    if let Some(open) = open.filter(|_| token.protocol() == Protocol::V1) {
        let found = match history.decision {
            Decision::Commit => find_reopened(coordinator, token, open, until.capped(log_time)).await,
            Decision::Abort => Box::pin(find_adopted(coordinator, token, open, until.capped(log_time))).await,
        };
        if let Some(mut resolution) = found {
            if has_adopted_a_commit(token, open, &resolution) {
                resolution = Box::pin(commit_adopted(coordinator, token, until, deadline.capped(log_time))).await;
            }
            return Ended { history, answer: None, bumped: false, is_own_commit: false, resolution: Some(resolution) };
        }
    }

    // A v1 abort leaves the epoch valid, so a late AddPartitionsToTxn or AddOffsetsToTxn would open it again. The
    // coordinator would then accept the token's commit, and only a log could show that it was of another transaction.
    let may_reopen = history.decision == Decision::Abort
        && token.protocol() == Protocol::V1
        && history.by_writer
        && history.unanswered;
    // At level 0 an EndTxn leaves the epoch as it is. The next writer would get the epoch that follows the token's, and
    // its commit would pass for the token's own once the level is raised again.
    let needs_bump = open.is_some()
        && (may_reopen
            || (is_v2_abort && coordinator.level(Duration::ZERO, until).await.is_ok_and(|level| level == 0)));
    let answer = match open.filter(|_| needs_bump) {
        Some(open) => coordinator.abort_by_epoch_bump(open, until).await,
        None => coordinator.end(writer, token.protocol(), history.decision, LEVEL_MAX_AGE, until).await,
    };

    history.in_doubt = answer.in_doubt;
    // Under v1 a coordinator refuses the abort of a committed transaction, unless a late request has opened another.
    let may_abort_another = is_v2_abort || (history.decision == Decision::Abort && history.unanswered);
    history.maybe_over |= may_abort_another && !open.is_some_and(|open| open.lists_all(token));
    let mut is_own_commit = false;
    let resolution = match history.after_answer(answer.result.as_ref().err()) {
        Step::Committed => {
            is_own_commit = true;
            Some(decide(Some(token), Facts::of(Claim::Decided(Decision::Commit)), Vec::new()))
        }
        Step::MustAbort => None,
        Step::ReadLogs(mut claim, wait) => {
            // Below level 2, the commit that a v2 EndTxn seems to repeat may be that of the next epoch's v1 writer.
            let seems_repeated = token.protocol() == Protocol::V2 && open.is_none() && before.is_some();
            if seems_repeated
                && claim == Claim::Decided(Decision::Commit)
                && !coordinator.protocol(LEVEL_MAX_AGE, until).await.is_ok_and(|cluster| cluster == Protocol::V2)
            {
                claim = Claim::Suggests(Decision::Commit);
            }
            if claim == Claim::Decided(Decision::Commit) && may_have_ended_another(coordinator, token, until).await {
                claim = Claim::Suggests(Decision::Commit);
            }
            let progress = before.filter(|_| is_over).map_or(Progress::Unknown, |status| progress(status, writer));
            let facts = Facts { claim, progress, was_open: open.is_some() };
            let found = prove(coordinator, token, facts, wait, deadline.capped(log_time)).await;
            is_own_commit = claim == Claim::Decided(Decision::Commit) && !shows_an_abort(&found);
            Some(found)
        }
    };
    Ended { history, answer: Some(answer.result), bumped: needs_bump, is_own_commit, resolution }
}

/// Whether the EndTxn that was just accepted may have been for a transaction that a late request had opened.
async fn may_have_ended_another(coordinator: &TxnCoordinator, token: &Token, deadline: Deadline) -> bool {
    if token.0.reopenable.is_none() {
        return false;
    }
    let Ok(status) = coordinator.describe_confirmed(deadline).await else { return true };
    token.is_succeeded_in(&status) != Some(false)
}

/// What the logs show of a v1 transaction, if the one that is `open` at its epoch is another and must not pass for it.
///
/// A late request opens an aborted epoch again, with only its own partitions. Once that is committed, the coordinator
/// says of the token's epoch just what it would after the token's own commit.
async fn find_reopened(
    coordinator: &TxnCoordinator,
    token: &Token,
    open: &TransactionStatus,
    deadline: Deadline,
) -> Option<Resolution> {
    if token.is_succeeded_in(open) == Some(true) {
        return Some(prove(coordinator, token, Facts::of(Claim::Nothing), Wait::No, deadline).await);
    }
    // Not every token has the start time. A partition that the coordinator does not list is a sign as well.
    let client = &coordinator.client;
    let mut unlisted = Vec::new();
    for written in token.partitions().chunk_by(|a, b| a.topic == b.topic) {
        let topic = written[0].topic();
        if written.iter().all(|written| open.lists(topic, written.partition())) {
            continue;
        }
        // The coordinator also leaves out a topic that the principal may not describe.
        let found = deadline.within(client, existing_topic(client, topic)).await;
        if !found.is_err_and(|error| matches!(error.kind(), ErrorKind::Denied | ErrorKind::UnknownTopic)) {
            unlisted.push(topic);
        }
    }
    if unlisted.is_empty() {
        return None;
    }
    let found = prove(coordinator, token, Facts::of(Claim::Nothing), Wait::No, deadline).await;
    // If somebody has committed its first part by id, committing the rest is the only way to make it whole.
    let is_another = found.partitions.iter().any(|ended| {
        unlisted.contains(&ended.topic())
            && !open.lists(ended.topic(), ended.partition())
            && ended.finding() != Finding::Committed
    });
    is_another.then_some(found)
}

/// Asks the coordinator and each partition what became of the transaction, and changes nothing.
pub(crate) async fn status(coordinator: &TxnCoordinator, token: &Token, deadline: Deadline) -> Result<Resolution> {
    let until = coordinators_share(deadline);
    let described = coordinator.describe_confirmed(until).await;
    let facts = match &described {
        Ok(status) => facts_of(coordinator, token, status, until).await,
        Err(_) => Facts::of(Claim::Nothing),
    };
    let resolution = prove(coordinator, token, facts, Wait::No, deadline).await;
    match described {
        Err(error) if resolution.outcome == Outcome::Unknown => Err(error),
        _ => Ok(resolution),
    }
}

/// Reads the logs and weighs them against the facts.
pub(crate) async fn prove(
    coordinator: &TxnCoordinator,
    token: &Token,
    mut facts: Facts,
    wait: Wait,
    deadline: Deadline,
) -> Resolution {
    let deadline = if wait == Wait::Briefly { deadline.capped(BRIEF_WAIT) } else { deadline };
    let needs_markers = token.protocol() == Protocol::V1 || !matches!(facts.claim, Claim::Decided(_));
    if wait != Wait::No && needs_markers && facts.progress != Progress::Complete && !token.partitions().is_empty() {
        facts = await_completion(coordinator, token, facts, coordinators_share(deadline)).await;
    }
    let is_complete = facts.progress == Progress::Complete;
    let read = async |patience| {
        let findings = examine(&coordinator.client, token.0.identity, token.partitions(), patience, deadline).await;
        Resolution { is_complete, ..decide(Some(token), facts, findings) }
    };
    let mut resolution = read(Patience::OnePass).await;
    let awaits_markers = !is_complete && resolution.partitions.iter().any(|found| found.finding() == Finding::Unmarked);
    let is_undecided = matches!(resolution.outcome, Outcome::Unknown | Outcome::Open);
    if wait != Wait::No && is_undecided && awaits_markers && !deadline.has_passed() {
        resolution = read(Patience::ForMarkers).await;
    }
    if may_hide_committed_records(&resolution) {
        return read(Patience::ForSurvivors).await;
    }
    resolution
}

/// Whether an abort rests on the other logs' markers alone, while a truncated log has records of unknown fate.
///
/// Those markers may be a later transaction's, if an unclean election has cut the commit markers there.
fn may_hide_committed_records(resolution: &Resolution) -> bool {
    let mut truncated = resolution.partitions.iter().filter(|found| found.finding == Finding::Truncated);
    resolution.outcome == Outcome::Aborted
        && resolution.evidence == Evidence::Log
        && truncated.any(|found| found.survivors == Survivors::Unknown)
}

/// Briefly waits for the coordinator to write the markers. Only it can tell one on its way from one that is lost.
async fn await_completion(coordinator: &TxnCoordinator, token: &Token, facts: Facts, until: Deadline) -> Facts {
    let until = until.capped(COMPLETION_WAIT);
    let Ok(status) = coordinator.describe_confirmed_after_markers(until).await else { return facts };
    let described = facts_of(coordinator, token, &status, until).await;
    let says_more =
        described.progress != Progress::Unknown && matches!(facts.claim, Claim::Nothing | Claim::Suggests(_));
    let claim = if says_more && described.claim != Claim::Nothing { described.claim } else { facts.claim };
    Facts { claim, progress: described.progress, ..facts }
}

/// The deadline of the requests to the coordinator, in a call that may have to read the logs afterwards.
pub(crate) fn coordinators_share(deadline: Deadline) -> Deadline {
    let left = deadline.instant().saturating_duration_since(Instant::now());
    deadline.capped(left - KEPT_FOR_THE_LOGS.min(left / 4))
}

async fn facts_of(coordinator: &TxnCoordinator, token: &Token, status: &TransactionStatus, until: Deadline) -> Facts {
    let cluster = match token.protocol() {
        Protocol::V1 => Protocol::V1,
        Protocol::V2 => coordinator.protocol(LEVEL_MAX_AGE, until).await.unwrap_or(Protocol::V1),
    };
    let claim = match (Subject::of(token).claim(status, cluster), token.is_succeeded_in(status)) {
        (_, Some(true)) => Claim::Nothing,
        (Claim::Decided(decision), None) => Claim::Suggests(decision),
        (claim, _) => claim,
    };
    Facts { claim, progress: progress(status, token.0.identity), was_open: claim == Claim::Open }
}

fn progress(status: &TransactionStatus, writer: Identity) -> Progress {
    match status.decision_since(writer) {
        _ if status.may_be_open_at(writer) => Progress::Unknown,
        Some((_, 0 | 1)) if status.is_writing_markers() => Progress::WritingMarkers,
        _ => Progress::Complete,
    }
}

impl Resolution {
    /// The resolution of a transaction that has neither records nor offsets.
    pub(crate) fn of_empty(token: &Token, decision: Decision) -> Self {
        Self { token: Some(token.clone()), ..Self::new(decision.outcome(), Evidence::Empty, "it is empty") }
    }
}
