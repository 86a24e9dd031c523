//! The task behind a transactional producer: how it obeys commands, and how a transaction begins.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fencepost_client::seam::{Admit, Compose, Coordinator, Engine, Inlet, Internals, Session};
use fencepost_client::{Activity, Error, ErrorClass, ErrorKind, Outcome, Result};
use snafu::Snafu;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::command::Command;
use super::epoch::{Epoch, Precaution};
use super::{Reply, Transaction};
use crate::coordinator::{Decision, Described, Line};
use crate::proof::{Patience, examine};
use crate::resume::{self, Stage, Word, judge};
use crate::{Evidence, Protocol, Resolution, Token};

/// How old a reading of the cluster's level may be, so that a run of short transactions does not ask for each.
pub(super) const LEVEL_MAX_AGE: Duration = Duration::from_secs(1);

pub(super) enum State {
    Idle,
    Open {
        inlet: Inlet,
        begun_at: i64,
    },
    /// Prepared, or committed without proof. With `unanswered`, one of its requests may still arrive.
    Unresolved {
        token: Token,
        unanswered: bool,
    },
    Fenced(Error),
}

#[derive(Debug, Snafu)]
enum Obstacle {
    #[snafu(display("another one is open; commit it or abort it first"))]
    Open,
    #[snafu(display(
        "the one before is prepared or of unknown outcome, and not known to have ended; end it by its token"
    ))]
    Unresolved,
    #[snafu(display("another instance owns the id, or it has expired"))]
    Taken,
}

pub(super) struct Driver {
    pub(super) line: Arc<Line>,
    pub(super) engine: Engine,
    pub(super) cluster_id: String,
    pub(super) transaction_timeout: Duration,
    pub(super) epoch: Epoch,
    pub(super) state: State,
    /// Counts the transactions begun.
    number: u64,
    pub(super) groups: BTreeMap<String, Coordinator>,
    pub(super) last_committed: Option<Token>,
}

impl Driver {
    pub(super) fn new(
        line: Arc<Line>,
        engine: Engine,
        cluster_id: String,
        transaction_timeout: Duration,
        epoch: Epoch,
    ) -> Self {
        let (state, groups) = (State::Idle, BTreeMap::new());
        Self { line, engine, cluster_id, transaction_timeout, epoch, state, number: 0, groups, last_committed: None }
    }

    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<(Command, Span)>) {
        while let Some((command, span)) = commands.recv().await {
            // Boxed, so that an idle producer does not hold the memory of the largest command.
            Box::pin(self.obey(command)).instrument(span).await;
        }
        if let Err(error) = Box::pin(self.finish_abort(self.line.deadline())).await {
            let error = error.during(Decision::Abort.of(self.line.id()));
            self.report("a transaction stays open until the broker's timeout", &error);
        }
    }

    async fn obey(&mut self, command: Command) {
        let started = Instant::now();
        match command {
            Command::Begin { mailbox, deadline, reply } => {
                let begun = self.begin(deadline).await;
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
                self.answer(reply, result, || Decision::Commit.of(self.line.id()));
            }
            Command::Prepare { offsets, deadline, reply } => {
                let result = self.prepare(offsets, deadline).await;
                match &result {
                    Ok(token) => tracing::debug!(records = token.record_count(), took = ?started.elapsed(), "prepared"),
                    Err(error) => self.count(Decision::Commit, Some(error), started),
                }
                self.answer(reply, result, || format!("prepare transaction {:?}", self.line.id()));
            }
            Command::Abort { number, deadline, reply } => {
                let mut result = Ok(());
                if number == self.number && matches!(self.state, State::Open { .. } | State::Unresolved { .. }) {
                    result = self.abort(deadline).await;
                    self.count(Decision::Abort, result.as_ref().err(), started);
                }
                self.answer(reply, result, || Decision::Abort.of(self.line.id()));
            }
            Command::EndPrepared { token, decision, deadline, reply } => {
                let result = self.end(&token, decision, true, deadline).await;
                self.count(decision, result.as_ref().err(), started);
                self.answer(reply, result, || decision.of(self.line.id()));
            }
            Command::WaitForMarkers { deadline, reply } => drop(reply.send(match &self.last_committed {
                Some(token) => resume::wait_for_markers(&self.line, token, Stage::Decided, deadline).await,
                None => Ok(()),
            })),
            Command::Close { deadline, reply } => {
                let result = self.finish_abort(deadline).await;
                self.answer(reply, result, || Decision::Abort.of(self.line.id()));
            }
        }
    }

    /// Counts and logs the end of a transaction, as its caller hears of it.
    fn count(&self, decision: Decision, failure: Option<&Error>, started: Instant) {
        let outcome = match (failure, decision) {
            (None, Decision::Commit) => Outcome::Committed,
            (None, Decision::Abort) => Outcome::Aborted,
            (Some(error), _) => error.outcome().unwrap_or(Outcome::Unknown),
        };
        let took = started.elapsed();
        self.engine.meter().ended(outcome, took);
        match failure {
            None => tracing::debug!(%outcome, ?took, "ended"),
            Some(error) => tracing::info!(%outcome, ?took, %error, "did not end as asked"),
        }
    }

    fn report(&self, what: &str, error: &Error) {
        self.line.client.report(Activity::Transacting, what, error);
    }

    fn answer<T>(&self, reply: Reply<T>, result: Result<T>, operation: impl FnOnce() -> String) {
        if let Err(Err(error)) = reply.send(result.map_err(|error| error.during(operation()))) {
            self.report("a call that nobody waits for failed", &error);
        }
    }

    async fn begin(&mut self, deadline: Instant) -> Result<Inlet> {
        match &self.state {
            State::Idle => {}
            State::Open { .. } => return Err(Error::new(ErrorKind::Transaction, Obstacle::Open)),
            State::Fenced(error) => return Err(error.clone()),
            State::Unresolved { token, .. } => {
                self.check_ended(token, deadline).await?;
                self.epoch.spend();
                self.state = State::Idle;
            }
        }
        let protocol = self.line.protocol(LEVEL_MAX_AGE, deadline).await?;
        while self.epoch.needs_renewal(protocol) {
            let renewed = self.renew(protocol, deadline).await;
            self.note_fencing(renewed)?;
        }

        let (line, identity) = (self.line.clone(), self.epoch.identity);
        let admit: Admit = Box::new(move |keys| {
            let line = line.clone();
            Box::pin(async move { line.add_partitions(identity, &keys, line.deadline()).await })
        });
        let inlet = self.engine.reopen(Session {
            identity: Some(identity),
            transactional_id: Some(self.line.id().to_owned()),
            produce_versions: protocol.produce_versions(),
            hold: (protocol == Protocol::V2).then(|| self.line.markers_in_the_way()).flatten(),
            admit: (protocol == Protocol::V1).then_some(admit),
            renew: None,
        });
        self.number += 1;
        self.state = State::Open { inlet: inlet.clone(), begun_at: self.line.client.runtime().timestamp() };
        tracing::debug!(producer_id = identity.id, epoch = identity.epoch, %protocol, "began");
        Ok(inlet)
    }

    /// Fails unless another process, or the broker's timeout, has ended the token's transaction. It changes nothing.
    async fn check_ended(&self, token: &Token, deadline: Instant) -> Result<()> {
        let resolution = match self.line.describe(deadline).await? {
            // The other process's commit returns before its markers are written.
            Described::CannotSay => {
                judge(token, Word::Unasked, examine(&self.line.client, token, Patience::Brief, deadline).await)
            }
            described if described.is_ongoing_at(token.0.identity) => {
                let open = Resolution::new(Outcome::Open, Evidence::Coordinator, "the coordinator holds it open");
                Resolution { token: Some(token.clone()), ..open }
            }
            _ => return Ok(()),
        };
        match resolution.outcome {
            Outcome::Committed | Outcome::Aborted => Ok(()),
            outcome => Err(Error::new(ErrorKind::Transaction, Obstacle::Unresolved).ended(outcome, resolution)),
        }
    }

    async fn renew(&mut self, protocol: Protocol, deadline: Instant) -> Result<()> {
        let taken = || Error::new(ErrorKind::Transaction, Obstacle::Taken).classed(ErrorClass::Fenced);
        // An attempt that fails may still be applied, so the old epoch is done for in any case.
        self.epoch.spend();
        // While markers are written an InitProducerId is refused, and its retries would go on blind.
        let described = self.line.describe_at_rest(deadline).await?;
        match self.epoch.precaution(described) {
            Precaution::None if self.epoch.leaves_v2(protocol, described) => self.leave_v2(deadline).await?,
            Precaution::None => {}
            Precaution::Stop => return Err(taken()),
            Precaution::Abort => {
                self.epoch.left_open = true;
                self.finish_abort(deadline).await?;
            }
        }
        self.epoch.asked_for_next = true;
        let next = self.line.init(self.transaction_timeout, Some(self.epoch.identity), deadline).await?;
        if self.epoch.renewed(next, protocol) { Ok(()) } else { Err(taken()) }
    }

    /// Runs an empty transaction in the manner of v1. At level 0 a coordinator cannot store an id that is still marked
    /// as v2, and an InitProducerId would jam it until the broker restarts.
    async fn leave_v2(&mut self, deadline: Instant) -> Result<()> {
        self.line.open_empty(self.epoch.identity, deadline).await?;
        let writer = (self.epoch.identity, Protocol::V1);
        self.line.end(writer, Decision::Abort, LEVEL_MAX_AGE, deadline).await.result.map(drop)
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
        self.report("fenced", &fenced.clone().during(format!("go on as {:?}", self.line.id())));
        self.epoch.left_open = false;
        self.state = State::Fenced(fenced.clone());
    }
}
