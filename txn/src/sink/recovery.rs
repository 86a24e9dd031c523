//! Ending the transactions that a restored checkpoint names.

use fencepost_client::seam::{Compose, side_by_side};
use fencepost_client::{Client, Error, ErrorKind, Outcome, Result};

use super::ids::Abandoned;
use super::{CheckpointSinkBuilder, SinkState};
use crate::salvage::{Earlier, Peers, Receipt, Rules, untraceable};
use crate::{Resolution, Salvage, Token, resume, salvage};

/// What recovery does about a transaction that the checkpoint names and the broker has aborted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnAborted {
    /// Republish its records, and those of the worker's later transactions after them, so that order is kept.
    #[default]
    Salvage,
    /// Fail, and leave it and the worker's later transactions as they are.
    Fail,
    /// Go on without its records, and name it in [`Recovered::lost`]. The same goes for a transaction of which the
    /// cluster has lost some records, as by an unclean election.
    ReportLoss,
}

/// What a sink's recovery did.
#[derive(Clone, Debug, Default)]
pub struct Recovered {
    pub(super) committed: Vec<Token>,
    salvaged: Vec<Token>,
    lost: Vec<Token>,
    left_out: u64,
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

    /// How many records of the salvaged transactions were [left out](crate::OnSuperseded::LeaveOut) as superseded.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }

    /// The transactions of which readers miss some records or all. There are none but under [`OnAborted::ReportLoss`].
    pub fn lost(&self) -> &[Token] {
        &self.lost
    }

    pub(super) fn add_salvaged(&mut self, token: &Token, receipt: Receipt) {
        self.salvaged.push(token.clone());
        self.left_out += receipt.left_out;
    }

    fn extend(&mut self, other: Self) {
        self.committed.extend(other.committed);
        self.salvaged.extend(other.salvaged);
        self.lost.extend(other.lost);
        self.left_out += other.left_out;
    }
}

/// One worker's recovery from the states that fall to it. It can be stopped anywhere and run again.
pub(super) struct Recovery<'a> {
    pub(super) client: &'a Client,
    states: &'a [SinkState],
    policy: OnAborted,
    rules: &'a Rules,
    pub(super) peers: Peers,
}

/// A state's tokens from the first that could not be committed.
pub(super) struct Backlog<'a> {
    pub(super) state: &'a SinkState,
    pub(super) tokens: &'a [Token],
    /// Why the first of them could not be committed.
    pub(super) refusal: Error,
}

impl<'a> Recovery<'a> {
    pub(super) fn new(settings: &'a CheckpointSinkBuilder, states: &'a [SinkState]) -> Self {
        let abandoned = |state: &SinkState| Abandoned {
            prefix: state.prefix.clone(),
            restored_run: state.run,
            worker: state.worker,
            current_run: if state.prefix == settings.prefix { settings.run } else { 0 },
        };
        let mut peers = Peers::default();
        peers.abandoned = states.iter().map(abandoned).collect();
        Self { client: &settings.client, states, policy: settings.policy, rules: &settings.rules, peers }
    }

    /// Commits what can be committed, and only then salvages, since whatever commits can supersede a record.
    pub(super) async fn run(mut self) -> Result<Recovered> {
        let mut recovered = Recovered::default();
        let mut backlogs = Vec::new();
        let committing = self.states.iter().map(|state| self.commit(state));
        for (state, result) in self.states.iter().zip(side_by_side(4, committing.collect()).await) {
            let (resolved, backlog) = result.map_err(|error| during_recovery(error, state))?;
            recovered.extend(resolved);
            backlogs.extend(backlog);
        }
        // Kafka 4.x skips the marker of a leaderless partition, and nobody writes under these ids again. The tokens leave
        // the state after this recovery, and with them the proof that a repair needs.
        let unconfirmed: Vec<_> = recovered.committed.iter().chain(&recovered.lost).cloned().collect();
        self.salvage_all(backlogs, &mut recovered).await?;
        for token in &unconfirmed {
            resume(self.client, token).wait_for_markers().await?;
        }
        Ok(recovered)
    }

    pub(super) fn salvager(&self, token: &Token) -> Salvage {
        let mut salvager = salvage(self.client, token);
        salvager.rules = self.rules.clone();
        salvager.peers = self.peers.clone();
        salvager
    }

    /// Resolves one old worker's tokens, oldest first, and returns those that are left for a salvage.
    async fn commit(&self, state: &'a SinkState) -> Result<(Recovered, Option<Backlog<'a>>)> {
        let mut recovered = Recovered::default();
        for (index, token) in state.tokens.iter().enumerate() {
            match resume(self.client, token).commit().await {
                Ok(_) => recovered.committed.push(token.clone()),
                Err(refusal) if refusal.outcome().is_none() => return Err(refusal),
                Err(refusal) if self.policy == OnAborted::Salvage && refusal.outcome() != Some(Outcome::Open) => {
                    return Ok((recovered, Some(Backlog { state, tokens: &state.tokens[index..], refusal })));
                }
                Err(refusal) => self.go_without(token, refusal, &mut recovered).await?,
            }
        }
        Ok((recovered, None))
    }

    /// Deals with a refused commit under the policies that salvage nothing.
    async fn go_without(&self, token: &Token, refusal: Error, recovered: &mut Recovered) -> Result<()> {
        // An operator may have salvaged it since the recovery that failed on it. These policies need no right to look.
        match self.salvager(token).look_up_earlier().await {
            Ok(Earlier::Republished(receipt)) => {
                recovered.add_salvaged(token, receipt);
                return Ok(());
            }
            Ok(Earlier::NotFound(absence)) if absence.has_gaps() => return Err(untraceable().because(refusal)),
            Err(error) if error.kind() != ErrorKind::Denied => return Err(error),
            _ => {}
        }
        let is_loss = refusal.outcome() == Some(Outcome::Aborted) || refusal.kind() == ErrorKind::Lost;
        if self.policy != OnAborted::ReportLoss || !is_loss {
            return Err(refusal);
        }
        if refusal.outcome() == Some(Outcome::Open) {
            self.abort_the_remains(token).await?;
        }
        tracing::error!(error = %refusal, records = token.record_count(), "going on without a transaction's records");
        recovered.lost.push(token.clone());
        Ok(())
    }

    /// Aborts an open transaction that has lost records. The log that could prove the abort may be among what is lost.
    async fn abort_the_remains(&self, token: &Token) -> Result<()> {
        match resume(self.client, token).abort().await {
            Err(error) if Resolution::from_error(&error).and_then(Resolution::likely) != Some(Outcome::Aborted) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn during_recovery(error: Error, state: &SinkState) -> Error {
    error.during(format!("recover worker {} of run {} from checkpoint {}", state.worker, state.run, state.checkpoint))
}
