//! Ends a transaction that has no token, or asks after it. Its partitions and offsets are unknown, so no log can be
//! read, and the table gets the coordinator's claim alone.

use std::time::Duration;

use fencepost_client::seam::request::{Deadline, Partition};
use fencepost_client::seam::{Compose, Identity};
use fencepost_client::{Error, ErrorKind, Outcome, Result};
use snafu::Snafu;

use super::{Claim, Facts, Subject, decide, is_no_answer};
use crate::coordinator::{Decision, EndAnswer, LEVEL_MAX_AGE, TransactionStatus, TxnCoordinator};
use crate::{Protocol, Resolution};

#[derive(Debug, Snafu)]
#[snafu(display("the broker is older than 3.0, and cannot tell when a transaction began"))]
struct NoStartTime;

/// A transaction that was ended by its id.
#[derive(Clone, Debug)]
pub(crate) struct EndedById {
    pub(crate) decision: Decision,
    /// Those that the coordinator listed just before.
    pub(crate) partitions: Vec<Partition>,
    /// Whether its end raised the epoch. If not, its writer may be alive, and a marker could tear its next transaction.
    pub(crate) epoch_is_over: bool,
}

/// Ends the transaction if the coordinator holds it open. The second result says what this call has ended, if anything.
pub(crate) async fn end(
    coordinator: &TxnCoordinator,
    subject: Subject,
    decision: Decision,
    deadline: Deadline,
) -> Result<(Resolution, Option<EndedById>)> {
    let before = coordinator.describe_confirmed(deadline).await?;
    let is_blind = before == TransactionStatus::Unsupported;
    if is_blind && subject.began_by_ms.is_some() {
        return Err(Error::new(ErrorKind::Unsupported, NoStartTime));
    }
    let resolution = weigh(coordinator, subject, &before, deadline).await?;
    if !is_blind && resolution.outcome != Outcome::Open {
        return Ok((resolution.expect(decision, None)?, None));
    }

    // One version only: a second try in the other would be accepted for the wrong reasons.
    let level = coordinator.level(Duration::ZERO, deadline).await?;
    let protocol = subject.protocol.unwrap_or(Protocol::at_level(level));
    let end_txn_bumps = protocol == Protocol::V2 && level > 0;
    let answer = if decision == Decision::Abort && !end_txn_bumps {
        abort_and_shut_out(coordinator, subject.writer, &before, deadline).await
    } else {
        coordinator.end(subject.writer, protocol, decision, LEVEL_MAX_AGE, deadline).await
    };
    let next = match answer.result {
        Ok(next) => next,
        Err(error) if !answer.in_doubt && is_no_answer(&error) => return Err(error),
        Err(error) => {
            // A request that went unanswered may yet end a transaction that still looks open.
            let after = status(coordinator, subject, deadline).await.ok();
            let after = after.filter(|after| after.outcome != Outcome::Open);
            let after = after.unwrap_or_else(|| Resolution::unknown(None, "the coordinator did not agree"));
            return Ok((after.expect(decision, Some(error))?, None));
        }
    };
    if decision == Decision::Abort && end_txn_bumps {
        confirm_v2_abort(coordinator, &before, deadline).await?;
    }

    let explanation = match subject.protocol {
        _ if is_blind => "the coordinator's word alone, since this broker cannot describe a transaction".into(),
        None if decision == Decision::Commit => format!(
            "it was open, and the coordinator agreed; a writer that did not use protocol {protocol} will report a \
             failure if it tries to end it too"
        ),
        _ => "it was open, and the coordinator agreed".into(),
    };
    let resolution = Resolution { explanation, ..decide(None, Facts::of(Claim::Decided(decision)), Vec::new()) };
    let ended = EndedById { decision, partitions: before.partitions().to_vec(), epoch_is_over: next.is_some() };
    Ok((resolution, Some(ended)))
}

/// Asks the coordinator what became of the transaction, and changes nothing.
pub(crate) async fn status(coordinator: &TxnCoordinator, subject: Subject, deadline: Deadline) -> Result<Resolution> {
    let status = coordinator.describe_confirmed(deadline).await?;
    weigh(coordinator, subject, &status, deadline).await
}

/// A v1 EndTxn leaves the epoch valid, so a writer that is alive would go on and commit the rest.
async fn abort_and_shut_out(
    coordinator: &TxnCoordinator,
    writer: Identity,
    status: &TransactionStatus,
    deadline: Deadline,
) -> EndAnswer {
    if *status != TransactionStatus::Unsupported {
        return coordinator.abort_by_epoch_bump(status, deadline).await;
    }
    // InitProducerId would abort a successor's transaction too, and only an accepted EndTxn shows that there is none.
    let answer = coordinator.end(writer, Protocol::V1, Decision::Abort, LEVEL_MAX_AGE, deadline).await;
    if answer.result.is_ok()
        && let Err(error) = coordinator.bump_epoch(Duration::from_secs(30), writer, deadline).await
    {
        tracing::warn!(%error, id = ?coordinator.id(), "aborted, but the writer's epoch may be valid; fence the id");
    }
    answer
}

/// Under v2 an abort is also accepted just after the writer's own v1 commit. It is then of an empty transaction, which
/// has a start time of its own.
async fn confirm_v2_abort(coordinator: &TxnCoordinator, before: &TransactionStatus, deadline: Deadline) -> Result<()> {
    let after = coordinator.describe_confirmed(deadline).await;
    if after.as_ref().is_ok_and(|after| after.decision_of(before) == Some(Decision::Abort)) {
        return Ok(());
    }
    let why = "the coordinator accepted the abort, but does not show that it was of this transaction";
    Err(Resolution::unknown(None, why).into_error(after.err()))
}

/// What the coordinator's status says of the writer's transaction.
async fn weigh(
    coordinator: &TxnCoordinator,
    subject: Subject,
    status: &TransactionStatus,
    deadline: Deadline,
) -> Result<Resolution> {
    let identity = match status {
        TransactionStatus::Unsupported => {
            return Ok(Resolution::unknown(None, "this broker cannot describe a transaction"));
        }
        TransactionStatus::NotFound => {
            return Ok(Resolution::unknown(None, "the id does not exist, or has expired"));
        }
        TransactionStatus::Found { identity, .. } => *identity,
    };
    if subject.began_in_time(status) == Some(false) {
        return Ok(Resolution::unknown(None, "the id's last transaction began after the time given"));
    }
    let claim = subject.claim(status, coordinator.protocol(LEVEL_MAX_AGE, deadline).await?);
    let mut resolution = decide(None, Facts::of(claim), Vec::new());
    match resolution.outcome {
        Outcome::Open => {}
        Outcome::Unknown => {
            let Identity { id, epoch } = subject.writer;
            resolution.explanation = format!("nothing is open under producer id {id} and epoch {epoch}");
            if identity != subject.writer {
                let Identity { id, epoch } = identity;
                resolution.explanation +=
                    &format!("; the id is at producer id {id} and epoch {epoch}, and may have been used again");
            }
        }
        _ => resolution.explanation = "under protocol v2, only its end leads to the next epoch".into(),
    }
    Ok(resolution)
}
