//! A transactional writer that saves its tokens, and settles those that an earlier life left.

use fencepost_client::{Client, Error, ErrorClass, Offsets, Outcome, Record, Result};
use fencepost_harness::Dice;
use fencepost_harness::history::Claim;
use fencepost_txn::{Protocol, Salvaged, Token, Transaction, TransactionalProducer, resume, salvage};
use tokio::time::sleep;

use super::line::{ask, number, partitions, phase};
use super::{TRANSACTION_TIMEOUT, needs_a_repair, note_error};
use crate::plan::{CLAIMS, Phase, WRITTEN};

struct Writer<'a> {
    client: &'a Client,
    stream: usize,
    /// Its transactional id, and its group.
    id: String,
}

pub(super) async fn run(client: &Client, stream: usize, dice: &mut Dice, is_last: bool) -> Result<()> {
    let writer = Writer { client, stream, id: format!("writer-{stream}") };
    writer.settle_saved().await?;
    let builder = TransactionalProducer::builder(client, &writer.id).transaction_timeout(TRANSACTION_TIMEOUT);
    let producer = builder.batch_bytes(100).init().await?;
    if is_last {
        let txn = producer.begin().await?;
        let unit = writer.fill(&txn, dice).await;
        writer.commit(txn, unit).await?;
    }
    while phase() == Phase::Storm {
        match async { writer.transaction(producer.begin().await?, dice).await }.await {
            Err(error) if error.class() == ErrorClass::Fenced || needs_a_repair(&error) => return Err(error),
            Err(error) => {
                note_error(&error);
                writer.settle_saved().await.unwrap_or_else(|error| note_error(&error));
            }
            Ok(()) => {}
        }
        sleep(dice.millis(0..150)).await;
    }
    producer.close().await
}

impl Writer<'_> {
    async fn transaction(&self, txn: Transaction, dice: &mut Dice) -> Result<()> {
        let unit = self.fill(&txn, dice).await;
        match dice.below(10) {
            0 => Ok(()),
            1 => note_abort(unit, txn.abort().await),
            2..=5 => self.commit(txn, unit).await,
            _ => {
                let prepared = txn.prepare().await?;
                self.save(unit, prepared.token());
                // Most kills and freezes find a writer here.
                sleep(dice.millis(0..600)).await;
                match dice.below(8) {
                    0 => note_abort(unit, prepared.abort().await)?,
                    1 => return self.settle_saved().await,
                    _ => self.note_commit(unit, prepared.token().protocol(), prepared.commit().await)?,
                }
                ask(format_args!("forget {unit}"));
                Ok(())
            }
        }
    }

    /// Sends the records of a new unit, and sometimes an offset. A record that is refused must fail the commit.
    async fn fill(&self, txn: &Transaction, dice: &mut Dice) -> usize {
        let answer = ask(format_args!("unit {} {}", self.stream, 1 + dice.below(12)));
        let (unit, partitions) = (number(&answer[0]), partitions());
        tracing::info!(unit, producer_id = txn.producer_id(), epoch = txn.producer_epoch(), "transaction");
        for value in &answer[1..] {
            drop(txn.enqueue(WRITTEN, Record::new(value).partition(dice.below(partitions) as i32)).await);
            sleep(dice.millis(0..20)).await;
        }
        if dice.one_in(3) {
            let mut offsets = Offsets::new();
            offsets.insert(WRITTEN, 0, number(&ask(format_args!("offset {unit}"))[0]) as i64);
            txn.send_offsets(&self.id, &offsets);
        }
        unit
    }

    async fn commit(&self, txn: Transaction, unit: usize) -> Result<()> {
        ask(format_args!("may-commit {unit}"));
        let result = self.note_commit(unit, txn.protocol(), txn.commit().await);
        if let Some(token) = result.as_ref().err().and_then(Token::from_error) {
            self.save(unit, token);
        }
        result
    }

    /// Every class but `OutcomeUnknown` promises that the commit did not happen.
    fn note_commit(&self, unit: usize, protocol: Protocol, result: Result<()>) -> Result<()> {
        match &result {
            Ok(()) => {
                claim(unit, Claim::Committed, &"commit");
                ask(format_args!("count commits of {}", self.id));
                ask(format_args!("count writers' commits under {protocol}"));
            }
            Err(error) if error.class() == ErrorClass::OutcomeUnknown => _ = note_outcome(unit, error),
            Err(error) if error.outcome() == Some(Outcome::Torn) => claim(unit, Claim::Torn, error),
            Err(error) => claim(unit, Claim::NotCommitted, error),
        }
        result
    }

    fn save(&self, unit: usize, token: &Token) {
        ask(format_args!("may-commit {unit}"));
        ask(format_args!("save {unit} {} {token}", self.stream));
    }

    /// Commits or salvages each saved token. One is forgotten only when its outcome is certain.
    async fn settle_saved(&self) -> Result<()> {
        let saved = ask(format_args!("saved {}", self.stream));
        for saved in saved.chunks(2) {
            let (unit, token) = (number(&saved[0]), saved[1].parse::<Token>()?);
            // Every life makes the same choice, so a salvage that was cut short is finished.
            if unit.is_multiple_of(2) && !token.has_offsets() {
                ask(format_args!("may-salvage {unit}"));
                match salvage(self.client, &token).await.inspect_err(|error| _ = note_outcome(unit, error))? {
                    Salvaged::Committed => claim(unit, Claim::Committed, &"salvage found it committed"),
                    how => claim(unit, Claim::Salvaged, &how),
                }
            } else {
                match resume(self.client, &token).commit().await {
                    Ok(resolution) => claim(unit, Claim::Committed, &resolution),
                    Err(error) if note_outcome(unit, &error) => {}
                    Err(error) => return Err(error),
                }
            }
            ask(format_args!("forget {unit}"));
            ask(format_args!("count writers' tokens resumed"));
        }
        Ok(())
    }
}

fn note_abort(unit: usize, result: Result<()>) -> Result<()> {
    match &result {
        Ok(()) => claim(unit, Claim::NotCommitted, &"abort"),
        Err(error) => _ = note_outcome(unit, error),
    }
    result
}

/// Whether the error has a certain outcome.
fn note_outcome(unit: usize, error: &Error) -> bool {
    match error.outcome() {
        Some(Outcome::Committed) => claim(unit, Claim::Committed, error),
        Some(Outcome::Aborted) => claim(unit, Claim::NotCommitted, error),
        Some(Outcome::Torn) => claim(unit, Claim::Torn, error),
        _ => return false,
    }
    true
}

fn claim(unit: usize, claim: Claim, words: &dyn std::fmt::Display) {
    let place = CLAIMS.iter().position(|listed| *listed == claim).expect("every claim is listed");
    ask(format_args!("claim {unit} {place} {words}"));
}
