//! Salvages the transactions of a restored checkpoint in the order in which they were written.
//!
//! Copies go to the end of the log, so a worker's transactions after a salvaged one must be aborted and copied too.

use std::collections::VecDeque;

use fencepost_client::{Error, Outcome, Result};

use super::SinkState;
use super::recovery::{Backlog, Recovered, Recovery, during_recovery};
use crate::salvage::Receipt;
use crate::{Token, resume};

/// One token of a backlog.
struct Entry<'a> {
    state: &'a SinkState,
    token: &'a Token,
    /// Why its commit was refused. Only the first of a backlog has been tried.
    refusal: Option<Error>,
    is_open: bool,
}

impl Recovery<'_> {
    pub(super) async fn salvage_all(&mut self, backlogs: Vec<Backlog<'_>>, recovered: &mut Recovered) -> Result<()> {
        let mut entries = in_log_order(backlogs);
        for entry in entries.iter_mut().filter(|entry| entry.refusal.is_none()) {
            entry.is_open = self.is_open(entry.token).await.map_err(|error| during_recovery(error, entry.state))?;
        }
        let open = || entries.iter().filter(|entry| entry.is_open);
        // Nothing is aborted or copied before it is certain that everything can be brought back.
        if entries.len() > 1 {
            self.peers.to_be_aborted = open().map(|entry| entry.token.producer_id()).collect();
            for entry in &entries {
                self.rehearse(entry).await.map_err(|error| during_recovery(error, entry.state))?;
            }
            self.peers.to_be_aborted.clear();
        }
        for Entry { state, token, .. } in open() {
            match resume(self.client, token).abort().await {
                Err(error) if error.outcome() != Some(Outcome::Committed) => return Err(during_recovery(error, state)),
                _ => {}
            }
        }
        for Entry { state, token, .. } in entries {
            let done = self.salvager(token).run().await.map_err(|error| during_recovery(error, state))?;
            match done.receipt() {
                Some(receipt) => {
                    self.note_copies(token, receipt);
                    recovered.add_salvaged(token, receipt);
                }
                None => recovered.committed.push(token.clone()),
            }
        }
        Ok(())
    }

    async fn is_open(&self, token: &Token) -> Result<bool> {
        let transaction = resume(self.client, token);
        if transaction.status().await?.outcome() == Outcome::Open {
            return Ok(true);
        }
        // Its timeout is close behind that of the first, so its markers may be on their way.
        transaction.wait_for_markers().await?;
        Ok(false)
    }

    async fn rehearse(&mut self, entry: &Entry<'_>) -> Result<()> {
        let salvager = self.salvager(entry.token);
        if entry.is_open {
            return salvager.check_open().await;
        }
        if let Some(receipt) = salvager.rehearse(entry.refusal.clone()).await?.receipt() {
            self.note_copies(entry.token, receipt);
        }
        Ok(())
    }

    /// Keeps a transaction's copies from counting as newer than the records of the transactions after it.
    fn note_copies(&mut self, token: &Token, receipt: Receipt) {
        if let Some(producer_id) = receipt.producer_id {
            self.peers.add_salvage(producer_id, token.0.identity);
        }
    }
}

/// Merges the workers' backlogs. Each keeps its order, and of two tokens that share a partition the earlier goes first.
fn in_log_order(backlogs: Vec<Backlog<'_>>) -> Vec<Entry<'_>> {
    let mut queues = Vec::new();
    for Backlog { state, tokens, refusal } in backlogs {
        let mut refusal = Some(refusal);
        let entries = tokens.iter().map(|token| Entry { state, token, refusal: refusal.take(), is_open: false });
        queues.push(entries.collect::<VecDeque<_>>());
    }
    let mut merged = Vec::new();
    while !queues.is_empty() {
        let mut next = 0;
        for (index, queue) in queues.iter().enumerate() {
            if precedes(queue[0].token, queues[next][0].token) {
                next = index;
            }
        }
        merged.extend(queues[next].pop_front());
        queues.retain(|queue| !queue.is_empty());
    }
    merged
}

/// Whether a token's records begin before another's, in the first partition that they share.
fn precedes(token: &Token, other: &Token) -> bool {
    let shared = token.partitions().iter().find_map(|ours| {
        let place = (ours.topic(), ours.partition);
        let found =
            other.partitions().binary_search_by(|theirs| (theirs.topic(), theirs.partition).cmp(&place)).ok()?;
        Some(ours.offsets < other.partitions()[found].offsets)
    });
    shared.unwrap_or(false)
}
