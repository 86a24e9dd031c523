//! What anybody who holds a token may do with it, at any time, and what each answer claims.

use fencepost_client::{Client, Error, ErrorClass, Outcome, Result};
use fencepost_harness::history::{Claim, Unit};
use fencepost_txn::{Finding, Salvaged, Token, resume, salvage};

use crate::plan::Loss;
use crate::raw;
use crate::world::World;

/// Commits, aborts, asks after or salvages the transaction.
pub(super) async fn use_token(world: &World, client: &Client, (unit, token): (Unit, Token)) {
    let resumed = resume(client, &token);
    let resolved = match world.below(8) {
        0..=3 => world.or_cancel("a resumed commit", 1, resumed.commit()).await,
        4 => world.or_cancel("a resumed abort", 1, resumed.abort()).await,
        5 => world.or_cancel("status", 1, resumed.status()).await,
        _ => return try_salvage(world, client, unit, &token).await,
    };
    match resolved {
        Some(Ok(resolution)) => note_outcome(world, unit, Some(resolution.outcome()), &resolution),
        Some(Err(error)) => note_outcome(world, unit, error.outcome(), &error),
        None => {}
    }
}

/// Salvages the transaction, and again once the cluster has forgotten every offset and id that it can.
pub(super) async fn salvage_twice(world: &World, client: &Client, (unit, token): (Unit, Token)) {
    try_salvage(world, client, unit, &token).await;
    world.broker.expire_offsets();
    for id in raw::transactional_ids(&world.broker)
        .await
        .iter()
        .filter(|id| id.starts_with(&format!("{}-", token.transactional_id())))
    {
        drop(world.broker.expire_transactional_id(id));
    }
    try_salvage(world, client, unit, &token).await;
}

async fn try_salvage(world: &World, client: &Client, unit: Unit, token: &Token) {
    world.history().may_salvage(unit);
    // A salvage is many calls, and pauses for its rivals.
    match world.or_cancel("a salvage", 300, salvage(client, token)).await {
        Some(Ok(Salvaged::Committed)) => world.history().claim(unit, Claim::Committed, "salvage found it committed"),
        Some(Ok(how)) => world.history().claim(unit, Claim::Salvaged, how.to_string()),
        Some(Err(error)) => note_outcome(world, unit, error.outcome(), &error),
        None => {}
    }
}

/// Asks after a v2 transaction, and changes nothing.
pub(super) async fn ask_after(world: &World, client: &Client, (unit, token): (Unit, Token)) {
    let was_committed = world.history().was_claimed(unit, Claim::Committed);
    if let Ok(resolution) = world.timed("status", 1, resume(client, &token).status()).await {
        if was_committed && resolution.outcome() == Outcome::Open {
            world.history().fault(format!("{unit:?} was said to be open after its commit"));
        }
        note_outcome(world, unit, Some(resolution.outcome()), &resolution);
    }
}

/// Asks after the transaction when every log can be read, so that nothing excuses missing a truncation.
pub(super) async fn prove(world: &World, client: &Client, (unit, token): (Unit, Token)) {
    let status = resume(client, &token).status().await;
    let mut findings = status.iter().flat_map(|found| found.partitions()).map(|partition| partition.finding());
    if world.plan.loss == Loss::None && findings.any(|finding| matches!(finding, Finding::Gone | Finding::Truncated)) {
        world.history().fault(format!("{unit:?} was said to have lost records, and Kafka lost none"));
    }
    match status {
        Ok(found) if found.outcome() == Outcome::Committed => {
            world.history().claim(unit, Claim::Whole, found.to_string())
        }
        Ok(found) => note_outcome(world, unit, Some(found.outcome()), &found),
        Err(error) => note_outcome(world, unit, error.outcome(), &error),
    }
}

/// Notes what the live producer's commit said. Every class but `OutcomeUnknown` promises that it did not happen.
pub(super) fn note_commit(world: &World, unit: Unit, result: &Result<()>) {
    match result {
        Ok(()) => world.history().claim(unit, Claim::Committed, "commit"),
        Err(error) if error.class() != ErrorClass::OutcomeUnknown && error.outcome().is_none() => {
            world.history().claim(unit, Claim::NotCommitted, format!("{error:?}"));
        }
        Err(error) if matches!(error.class(), ErrorClass::Fenced | ErrorClass::Abortable) => {
            world.history().claim(unit, Claim::NotCommitted, format!("{error:?}"));
        }
        Err(error) => note_outcome(world, unit, error.outcome(), error),
    }
}

pub(super) fn note_abort(world: &World, unit: Unit, result: &Result<(), Error>) {
    match result {
        Ok(()) => world.history().claim(unit, Claim::NotCommitted, "abort"),
        Err(error) => note_outcome(world, unit, error.outcome(), error),
    }
}

fn note_outcome(world: &World, unit: Unit, outcome: Option<Outcome>, words: &dyn std::fmt::Display) {
    let claim = match outcome {
        Some(Outcome::Committed) => Claim::Committed,
        Some(Outcome::Aborted) => Claim::NotCommitted,
        Some(Outcome::Torn) => Claim::Torn,
        _ => return,
    };
    tracing::info!(?unit, ?claim, %words, "claim");
    world.history().claim(unit, claim, words.to_string());
}
