//! The task behind a transactional producer, and how it obeys commands.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fencepost_client::seam::request::{Coordinator, Deadline, Partition};
use fencepost_client::seam::{Compose, Engine, Inlet, Internals};
use fencepost_client::{Activity, Error, ErrorClass, Outcome, Result};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::command::{Command, GroupOffsets};
use super::epoch::Epoch;
use super::gate::Gate;
use super::{Reply, Transaction};
use crate::Token;
use crate::coordinator::{Decision, TxnCoordinator};
use crate::outcome::StoredBy;

pub(super) enum State {
    Idle,
    Open {
        inlet: Inlet,
        begun_at: i64,
    },
    /// Prepared, or committed without proof.
    Unresolved(Stored),
    Fenced(Error),
}

/// A transaction whose records and offsets are all stored.
#[derive(Clone)]
pub(super) struct Stored {
    pub(super) token: Token,
    pub(super) stored_by: Arc<BTreeMap<Partition, StoredBy>>,
    /// One of its requests may still arrive.
    pub(super) unanswered: bool,
    /// Somebody else has ended it, or a part of it.
    pub(super) maybe_over: bool,
    /// The offsets that their coordinators may yet drop.
    pub(super) offsets_at_risk: GroupOffsets,
}

pub(super) struct Driver {
    pub(super) coordinator: Arc<TxnCoordinator>,
    pub(super) gate: Arc<Gate>,
    pub(super) engine: Engine,
    pub(super) cluster_id: String,
    pub(super) transaction_timeout: Duration,
    /// How long a commit may take unless its caller says otherwise.
    pub(super) commit_timeout: Duration,
    pub(super) epoch: Epoch,
    pub(super) state: State,
    /// Counts the transactions begun.
    pub(super) number: u64,
    pub(super) groups: BTreeMap<String, Arc<Coordinator>>,
    /// Until when a TxnOffsetCommit of an earlier epoch may still reach a broker.
    pub(super) stray_offsets_until: Option<Instant>,
}

impl Driver {
    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<(Command, Span)>) {
        while let Some((command, span)) = commands.recv().await {
            // Boxed, so that an idle producer does not hold the memory of the largest command.
            Box::pin(self.obey(command)).instrument(span).await;
        }
        if let Err(error) = Box::pin(self.finish_abort(self.coordinator.deadline())).await {
            let error = error.during(Decision::Abort.of(self.coordinator.id()));
            self.report("a transaction stays open until the broker's timeout", &error);
        }
    }

    async fn obey(&mut self, command: Command) {
        let started = Instant::now();
        let coordinator = self.coordinator.clone();
        let id = coordinator.id();
        match command {
            Command::Begin { mailbox, deadline, reply } => {
                let begun = match self.gate.report_loss() {
                    Ok(()) => self.begin(deadline).await,
                    Err(loss) => Err(loss),
                };
                let Epoch { identity, protocol, .. } = self.epoch;
                let begun = begun.map(|inlet| Transaction::new(mailbox, inlet, self.number, identity, protocol));
                // The abort that dropping it queues would come after a `begin` that is already waiting.
                if let Err(Ok(_unwanted)) = reply.send(begun) {
                    drop(self.abort(deadline).await);
                }
            }
            Command::Commit { offsets, deadline, reply } => {
                let result = self.commit(offsets, deadline).await;
                self.count(Decision::Commit, result.as_ref().err(), started);
                self.answer_then_abort(reply, result, || Decision::Commit.of(id), deadline).await;
            }
            Command::Prepare { offsets, deadline, reply } => {
                let result = self.prepare(offsets, deadline).await;
                match &result {
                    Ok(token) => tracing::debug!(records = token.record_count(), took = ?started.elapsed(), "prepared"),
                    Err(error) => self.count(Decision::Commit, Some(error), started),
                }
                self.answer_then_abort(reply, result, || format!("prepare transaction {id:?}"), deadline).await;
            }
            Command::Abort { number, deadline, reply } => {
                let mut result = Ok(());
                if number == self.number && matches!(self.state, State::Open { .. } | State::Unresolved(_)) {
                    result = self.abort(deadline).await;
                    self.count(Decision::Abort, result.as_ref().err(), started);
                }
                self.answer(reply, result, || Decision::Abort.of(id));
            }
            Command::EndPrepared { token, decision, deadline, reply } => {
                let result = self.end_prepared(&token, decision, deadline).await;
                self.count(decision, result.as_ref().err(), started);
                self.answer(reply, result, || decision.of(id));
            }
            Command::CheckMarkers { scope, deadline, reply } => {
                let result = self.check_markers(scope, deadline).await;
                drop(
                    reply.send(result.map_err(|error| error.during(format!("see the markers of transaction {id:?}")))),
                );
            }
            Command::Close { deadline, reply } => {
                let result = self.finish_abort(deadline).await;
                self.answer(reply, result, || Decision::Abort.of(id));
            }
        }
    }

    /// Counts and logs the end of a transaction, as its caller hears of it.
    fn count(&self, decision: Decision, failure: Option<&Error>, started: Instant) {
        let outcome = failure.map_or(decision.outcome(), |error| error.outcome().unwrap_or(Outcome::Unknown));
        let took = started.elapsed();
        self.engine.meter().ended(outcome, took);
        match failure {
            None => tracing::debug!(%outcome, ?took, "ended"),
            Some(error) => tracing::info!(%outcome, ?took, %error, "did not end as asked"),
        }
    }

    pub(super) fn report(&self, what: &str, error: &Error) {
        self.coordinator.client.report(Activity::Transacting, what, error);
    }

    fn answer<T>(&self, reply: Reply<T>, result: Result<T>, operation: impl FnOnce() -> String) {
        if let Err(Err(error)) = reply.send(result.map_err(|error| error.during(operation()))) {
            self.report("a call that nobody waits for failed", &error);
        }
    }

    /// Answers a call, and then makes the abort for which its deadline left no time.
    async fn answer_then_abort<T>(
        &mut self,
        reply: Reply<T>,
        result: Result<T>,
        operation: impl FnOnce() -> String,
        deadline: Deadline,
    ) {
        let for_the_abort = self.coordinator.deadline();
        let had_no_time = result.is_err() && deadline.has_passed();
        self.answer(reply, result, operation);
        if had_no_time && let Err(error) = self.finish_abort(for_the_abort).await {
            tracing::debug!(%error, "the next begin finishes the abort");
        }
    }

    /// An error of class `Fenced` ends the producer.
    pub(super) fn note_fencing<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if error.class() == ErrorClass::Fenced {
                self.stop(error);
            }
        })
    }

    pub(super) fn stop(&mut self, fenced: &Error) {
        self.report("fenced", &fenced.clone().during(format!("go on as {:?}", self.coordinator.id())));
        self.gate.ledger().finish(None);
        self.epoch.left_open = false;
        self.state = State::Fenced(fenced.clone());
    }
}
