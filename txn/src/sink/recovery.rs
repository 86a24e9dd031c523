//! Ending the transactions that a restored checkpoint names.

use fencepost_client::{Client, Error, Outcome, Result};

use crate::salvage::Rules;
use crate::{Salvage, Salvaged, Token, resume, salvage};

/// What recovery does about a transaction that the checkpoint names and the broker has aborted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnAborted {
    /// Republish its records, and those of the worker's later transactions after them, so that order is kept.
    #[default]
    Salvage,
    /// Fail, and leave it and the worker's later transactions as they are.
    Fail,
    /// Go on without its records, and name it in [`Recovered::lost`].
    ReportLoss,
}

/// What a sink's recovery did.
#[derive(Clone, Debug, Default)]
pub struct Recovered {
    committed: Vec<Token>,
    salvaged: Vec<Token>,
    lost: Vec<Token>,
}

impl Recovered {
    /// The transactions that are committed, by this recovery or before it.
    pub fn committed(&self) -> &[Token] {
        &self.committed
    }

    /// The transactions whose records are republished, by this recovery or before it.
    pub fn salvaged(&self) -> &[Token] {
        &self.salvaged
    }

    /// The transactions whose records no reader will see. There are none but under [`OnAborted::ReportLoss`].
    pub fn lost(&self) -> &[Token] {
        &self.lost
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.committed.extend(other.committed);
        self.salvaged.extend(other.salvaged);
        self.lost.extend(other.lost);
    }
}

/// Resolves one old worker's tokens, oldest first. It can be stopped anywhere and run again.
pub(super) async fn recover(client: &Client, tokens: &[Token], policy: OnAborted, rules: Rules) -> Result<Recovered> {
    let salvager = |token| {
        let mut salvager = salvage(client, token);
        salvager.rules = rules;
        salvager
    };
    let mut recovered = Recovered::default();
    for (index, token) in tokens.iter().enumerate() {
        let refusal = match resume(client, token).commit().await {
            Ok(_) => {
                recovered.committed.push(token.clone());
                continue;
            }
            Err(refusal) if refusal.outcome().is_none() => return Err(refusal),
            Err(refusal) => refusal,
        };
        if policy == OnAborted::Salvage {
            recovered.extend(salvage_in_order(client, &tokens[index..], salvager).await?);
            break;
        }
        // An operator may have salvaged it since the recovery that failed on it.
        if salvager(token).has_receipt(false).await.unwrap_or(false) {
            recovered.salvaged.push(token.clone());
        } else if policy == OnAborted::ReportLoss && is_aborted(&refusal) {
            tracing::error!(error = %refusal, records = token.record_count(), "going on without a transaction's records");
            recovered.lost.push(token.clone());
        } else {
            return Err(refusal);
        }
    }
    Ok(recovered)
}

/// The copies of the first go to the end of the log, so the later ones must be aborted and copied after them.
async fn salvage_in_order<'a>(
    client: &Client,
    tokens: &'a [Token],
    salvager: impl Fn(&'a Token) -> Salvage,
) -> Result<Recovered> {
    // Nothing is aborted before it is certain that everything can be brought back.
    let mut open = Vec::new();
    for token in tokens {
        if resume(client, token).status().await?.outcome() == Outcome::Open {
            salvager(token).inspect().await?;
            open.push(token);
        } else {
            salvager(token).dry_run().await?;
        }
    }
    // The first may be open after all, if its commit only went unanswered. Then there is no order to restore.
    if open.first() == tokens.first().as_ref() {
        open.clear();
    }
    for token in open {
        match resume(client, token).abort().await {
            Err(error) if error.outcome() != Some(Outcome::Committed) => return Err(error),
            _ => {}
        }
    }
    let mut recovered = Recovered::default();
    for token in tokens {
        match salvager(token).await? {
            Salvaged::Committed => recovered.committed.push(token.clone()),
            _ => recovered.salvaged.push(token.clone()),
        }
    }
    Ok(recovered)
}

fn is_aborted(error: &Error) -> bool {
    error.outcome().is_some_and(Outcome::is_aborted)
}
