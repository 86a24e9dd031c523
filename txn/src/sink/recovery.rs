//! Ending the transactions that a restored checkpoint names.

use fencepost_client::seam::Compose;
use fencepost_client::{Client, ErrorKind, Outcome, Result};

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
            // This passes only for a transaction that is proven aborted, or that has a receipt.
            let first = salvager(token);
            first.confirmed_plan(refusal).await.map_err(|error| error.during(first.operation()))?;
            abort_the_open(client, &tokens[index + 1..], &salvager).await?;
            for token in &tokens[index..] {
                match salvager(token).await? {
                    Salvaged::Committed => recovered.committed.push(token.clone()),
                    _ => recovered.salvaged.push(token.clone()),
                }
            }
            break;
        }
        // An operator may have salvaged it since the recovery that failed on it. These policies need no right to look.
        let salvaged = match salvager(token).has_receipt(true).await {
            Err(error) if error.kind() == ErrorKind::Denied => false,
            found => found?,
        };
        if salvaged {
            recovered.salvaged.push(token.clone());
        } else if policy == OnAborted::ReportLoss && refusal.outcome() == Some(Outcome::Aborted) {
            let records = token.record_count();
            tracing::error!(error = %refusal, records, "going on without a transaction's records");
            recovered.lost.push(token.clone());
        } else {
            return Err(refusal);
        }
    }
    Ok(recovered)
}

/// Copies go to the end of the log, so the transactions after a salvaged one must be aborted and copied too.
async fn abort_the_open<'a>(
    client: &Client,
    later: &'a [Token],
    salvager: impl Fn(&'a Token) -> Salvage,
) -> Result<()> {
    // Nothing is aborted before it is certain that everything can be brought back.
    let mut open = Vec::new();
    for token in later {
        let (transaction, salvager) = (resume(client, token), salvager(token));
        if transaction.status().await?.outcome() == Outcome::Open {
            let possible = async { salvager.inspect().await.and(salvager.check_rights().await) };
            possible.await.map_err(|error| error.during(salvager.operation()))?;
            open.push(transaction);
        } else {
            // Its timeout is close behind that of the first, so its markers may be on their way.
            transaction.wait_for_markers().await?;
            salvager.dry_run().await?;
        }
    }
    for transaction in open {
        match transaction.abort().await {
            Err(error) if error.outcome() != Some(Outcome::Committed) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
