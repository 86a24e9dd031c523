//! Keeping a commit whole when a late request has opened its v1 epoch again.
//!
//! Kafka 4.x skips the marker of a partition that has no leader (KAFKA-20734). If a late AddPartitionsToTxn or
//! AddOffsetsToTxn then adds that partition, the transaction that it opens adopts the committed records, and its abort
//! discards them. A timeout or the next InitProducerId would make that abort, so the transaction must be committed. It
//! has nothing else to publish, since the writer begins no other at that epoch.

use fencepost_client::seam::request::Deadline;

use super::{Claim, Facts, Wait, prove};
use crate::coordinator::{Decision, LEVEL_MAX_AGE, TransactionStatus, TxnCoordinator};
use crate::markers::OFFSETS_TOPIC;
use crate::{Finding, Protocol, Resolution, Token};

/// Whether the logs show the token's commit, and the transaction that is `open` at its epoch may hold a part of it.
pub(crate) fn has_adopted_a_commit(token: &Token, open: &TransactionStatus, found: &Resolution) -> bool {
    // ACLs can hide `__consumer_offsets` from a description.
    let may_hold_offsets = token.has_offsets()
        && (open.partitions().is_empty() || open.partitions().iter().any(|(topic, _)| topic == OFFSETS_TOPIC));
    let may_hold_records = listed_findings(open, found).any(|finding| finding != Finding::Committed);
    shows(found, Finding::Committed) && !shows_an_abort(found) && (may_hold_records || may_hold_offsets)
}

/// What the logs show of the token's transaction, if another is `open` at its epoch whose abort may discard a commit.
pub(super) async fn find_adopted(
    coordinator: &TxnCoordinator,
    token: &Token,
    open: &TransactionStatus,
    deadline: Deadline,
) -> Option<Resolution> {
    if token.0.reopenable.is_none_or(|reopenable| reopenable.start_time_ms.is_none()) {
        // Without a start time the only sign is a partition that is not listed. ACLs hide partitions too, so nothing
        // but a proven commit holds the abort back, and time is kept for sending it.
        if open.lists_all(token) {
            return None;
        }
        let found = prove(coordinator, token, Facts::of(Claim::Nothing), Wait::No, deadline.halved()).await;
        return has_adopted_a_commit(token, open, &found).then_some(found);
    }
    if token.is_succeeded_in(open) != Some(true) {
        return None;
    }
    let found = prove(coordinator, token, Facts::of(Claim::Nothing), Wait::No, deadline).await;
    // The coordinator has forgotten its decision, so without any marker that may have been a commit.
    let is_in_doubt = !shows_an_abort(&found)
        && listed_findings(open, &found)
            .any(|finding| matches!(finding, Finding::Unmarked | Finding::Unreadable | Finding::Denied));
    (is_in_doubt || has_adopted_a_commit(token, open, &found)).then_some(found)
}

/// Commits the transaction that [has adopted a commit](has_adopted_a_commit), and reads the logs again.
pub(super) async fn commit_adopted(
    coordinator: &TxnCoordinator,
    token: &Token,
    coordinators_deadline: Deadline,
    deadline: Deadline,
) -> Resolution {
    let writer = token.0.identity;
    let answer = coordinator.end(writer, Protocol::V1, Decision::Commit, LEVEL_MAX_AGE, coordinators_deadline).await;
    let wait = if answer.result.is_ok() { Wait::IfUnproven } else { Wait::No };
    prove(coordinator, token, Facts::of(Claim::Nothing), wait, deadline).await
}

/// Asks for the commit of the `open` transaction if it [has adopted a commit](has_adopted_a_commit), and says if it has.
pub(crate) async fn commit_if_adopted(
    coordinator: &TxnCoordinator,
    token: &Token,
    open: &TransactionStatus,
    deadline: Deadline,
) -> bool {
    let found = prove(coordinator, token, Facts::of(Claim::Nothing), Wait::No, deadline.halved()).await;
    let has_adopted = has_adopted_a_commit(token, open, &found);
    if has_adopted {
        drop(coordinator.end(token.0.identity, Protocol::V1, Decision::Commit, LEVEL_MAX_AGE, deadline).await.result);
    }
    has_adopted
}

/// The findings of the partitions that the `open` transaction lists.
fn listed_findings(open: &TransactionStatus, found: &Resolution) -> impl Iterator<Item = Finding> {
    let listed = found.partitions.iter().filter(move |found| open.lists(found.topic(), found.partition()));
    listed.map(|found| found.finding())
}

pub(super) fn shows_an_abort(found: &Resolution) -> bool {
    shows(found, Finding::Aborted) || shows(found, Finding::Torn)
}

fn shows(found: &Resolution, wanted: Finding) -> bool {
    found.partitions.iter().any(|found| found.finding() == wanted)
}
