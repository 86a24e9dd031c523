//! Seeing that a transaction which another process began has its markers, and writing those that Kafka has lost.

use fencepost_client::seam::request::{Deadline, Poller};
use fencepost_client::seam::{Compose, Identity};
use fencepost_client::{Error, ErrorKind, Outcome, Result};
use snafu::Snafu;

use crate::coordinator::{Decision, TransactionStatus, TxnCoordinator};
use crate::markers::{Author, EarlierWrite, EarlierWrites, MarkerCheck, OFFSETS_TOPIC, Place};
use crate::outcome::by_id::EndedById;
use crate::outcome::{self, BRIEF_WAIT, Claim, Facts, commit_if_adopted, decide};
use crate::{Finding, Resolution, Token};

#[derive(Debug, Snafu)]
#[snafu(display("the coordinator still holds the transaction open"))]
struct StillOpen;

pub(super) async fn wait_for_token(coordinator: &TxnCoordinator, token: &Token, deadline: Deadline) -> Result<()> {
    if token.is_empty() {
        return Ok(());
    }
    let status = wait_for_the_end(coordinator, token.0.identity, Some(token), deadline).await?;
    let mut writes = EarlierWrite::all_of(token, None);
    if token.has_offsets() {
        let author = Author::Transaction { epoch: token.producer_epoch(), decision: None, token: Some(token.clone()) };
        writes.extend(offsets_partitions(coordinator, &author, deadline).await);
    }
    let check = MarkerCheck::new(coordinator, token.producer_id(), deadline).at_rest(Some(status));
    let checked = check.run(writes, |_| true).await;
    if checked.held.is_empty() {
        return Ok(());
    }
    let status = outcome::status(coordinator, token, deadline.capped(BRIEF_WAIT)).await;
    checked.into_result(|| status.unwrap_or_else(|_| decide(Some(token), Facts::of(Claim::Nothing), Vec::new())))
}

pub(super) async fn wait_for_id(
    coordinator: &TxnCoordinator,
    writer: Identity,
    ended: Option<EndedById>,
    deadline: Deadline,
) -> Result<()> {
    let Some(EndedById { decision, partitions, epoch_is_over }) = ended else {
        return wait_for_the_end(coordinator, writer, None, deadline).await.map(drop);
    };
    let author = Author::Transaction { epoch: writer.epoch, decision: Some(decision), token: None };
    let writes =
        partitions.into_iter().map(|partition| (Place::Partition(partition), EarlierWrite::by(author.clone())));
    let resolution = || decide(None, Facts::of(Claim::Decided(decision)), Vec::new());
    let check = MarkerCheck::new(coordinator, writer.id, deadline).writes_markers(epoch_is_over);
    check.run(writes.collect(), |_| true).await.into_result(resolution)
}

/// Writes the markers that a proof has shown to be lost, and notes in the resolution those that it cannot.
pub(super) async fn write_lost(
    coordinator: &TxnCoordinator,
    token: &Token,
    resolution: &mut Resolution,
    deadline: Deadline,
) {
    let decision = match resolution.outcome {
        Outcome::Committed if resolution.is_complete => Decision::Commit,
        Outcome::Aborted if resolution.is_complete => Decision::Abort,
        _ => return,
    };
    let mut writes = EarlierWrite::all_of(token, Some(decision));
    for found in resolution.partitions.iter().filter(|found| found.finding() != Finding::Unmarked) {
        writes.remove(&Place::Partition((found.topic().to_owned(), found.partition())));
    }
    if !writes.is_empty() {
        let check = MarkerCheck::new(coordinator, token.producer_id(), deadline);
        resolution.held = Box::pin(check.run(writes, |_| true)).await.held_partitions();
    }
}

/// The coordinator's status, once it has ended the writer's transaction and is writing no markers.
async fn wait_for_the_end(
    coordinator: &TxnCoordinator,
    writer: Identity,
    token: Option<&Token>,
    deadline: Deadline,
) -> Result<TransactionStatus> {
    let mut poller = Poller::new(&coordinator.client, deadline);
    loop {
        let mut status = coordinator.describe_at_rest(deadline).await?;
        // A deposed coordinator would hold it open for ever.
        if status.is_ongoing_at(writer) {
            status = coordinator.describe_confirmed(deadline).await?;
        }
        let mut is_open = status.is_ongoing_at(writer);
        // What a late request has opened is waited for only if it has adopted a commit, which its timeout would abort.
        if is_open
            && let Some(token) = token
            && token.is_succeeded_in(&status) == Some(true)
        {
            is_open = Box::pin(commit_if_adopted(coordinator, token, &status, deadline)).await;
        }
        if !is_open && !status.is_writing_markers() {
            return Ok(status);
        }
        poller.wait_or(Error::new(ErrorKind::Timeout, StillOpen)).await?;
    }
}

/// A token does not name its groups, so each partition of `__consumer_offsets` that ACLs show may have their offsets.
async fn offsets_partitions(coordinator: &TxnCoordinator, author: &Author, deadline: Deadline) -> EarlierWrites {
    let topics = coordinator.fan_out(deadline).topics(&[OFFSETS_TOPIC.to_owned()]).await;
    let partitions = topics.into_values().flatten().flat_map(|topic| topic.partitions);
    let write = EarlierWrite { is_presumed_closed: true, is_a_guess: true, ..EarlierWrite::by(author.clone()) };
    let places = partitions.map(|found| Place::Partition((OFFSETS_TOPIC.to_owned(), found.partition_index)));
    places.map(|place| (place, write.clone())).collect()
}
