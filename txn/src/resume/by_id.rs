//! Ending a transaction of which only the id, producer id and epoch are known.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencepost_client::seam::request::Deadline;
use fencepost_client::seam::{Compose, Identity, Internals, bounded, lock};
use fencepost_client::{Client, Error, ErrorKind, Outcome, Result};
use snafu::Snafu;
use tracing::{Instrument, Span};

use super::markers::{EndedById, wait_for_id};
use crate::coordinator::{Decision, EndAnswer, LEVEL_MAX_AGE, TransactionStatus, TxnCoordinator};
use crate::outcome::{Claim, Facts, Subject, decide, is_no_answer};
use crate::{Protocol, Resolution};

/// Takes up any client's transaction by what Flink's state, or the coordinator, says of it.
///
/// There is less to go on than with a token. No log can be asked, and a writer under protocol v1 uses one epoch for many
/// transactions. So the caller must know that the writer is dead and had flushed: committing a transaction that was
/// still being written publishes part of it. An abort shuts the writer out.
pub fn resume_by_id(
    client: &Client,
    transactional_id: impl Into<String>,
    producer_id: i64,
    producer_epoch: i16,
) -> ResumeById {
    ResumeById {
        client: client.clone(),
        transactional_id: transactional_id.into(),
        writer: Identity { id: producer_id, epoch: producer_epoch },
        protocol: None,
        began_by: None,
        timeout: client.settings().timeout,
        ended: Arc::default(),
    }
}

/// A transaction known by id, producer id and epoch, from [`resume_by_id`].
///
/// It is ended only if the coordinator holds a transaction open under exactly that producer id and epoch. In any other
/// state nothing is sent and the outcome is `Unknown`, often with a [`likely`](Resolution::likely) one, since the id may
/// have been used again. A broker older than 3.0 cannot be asked first, and its answer is all the evidence there is.
/// A call that is cancelled may still take effect.
#[derive(Clone, Debug)]
#[must_use]
pub struct ResumeById {
    client: Client,
    transactional_id: String,
    writer: Identity,
    protocol: Option<Protocol>,
    began_by: Option<SystemTime>,
    timeout: Duration,
    /// What this handle, or a clone of it, has ended.
    ended: Arc<Mutex<Option<EndedById>>>,
}

#[derive(Debug, Snafu)]
enum Unusable {
    #[snafu(display("a producer id and epoch are not negative, and these are {} and {}", writer.id, writer.epoch))]
    Negative { writer: Identity },
    #[snafu(display("the broker is older than 3.0, and cannot tell when a transaction began"))]
    NoStartTime,
}

impl ResumeById {
    /// The protocol that the writer used. Default: the cluster's.
    ///
    /// After the wrong one the transaction is ended all the same, but the writer's own attempt to end it reports a
    /// failure. Knowing that it was v2 also lets a repeated call prove a commit, until the id is used again;
    /// that proof assumes that no other tool ended it under v1.
    pub fn protocol(mut self, protocol: Protocol) -> Self {
        self.protocol = Some(protocol);
        self
    }

    /// Leaves alone a transaction that began after `time`, by the coordinator's clock. Give the time of the checkpoint.
    pub fn began_by(mut self, time: SystemTime) -> Self {
        self.began_by = Some(time);
        self
    }

    /// The deadline of each call. Default: the client's.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = bounded(timeout);
        self
    }

    /// Commits. `Ok` means committed and nothing else; errors are as for [`Resume::commit`](crate::Resume::commit).
    pub async fn commit(&self) -> Result<Resolution> {
        self.end(Decision::Commit)
            .instrument(self.span())
            .await
            .map_err(|error| error.during(Decision::Commit.of(&self.transactional_id)))
    }

    /// Aborts. `Ok` means aborted and nothing else.
    pub async fn abort(&self) -> Result<Resolution> {
        self.end(Decision::Abort)
            .instrument(self.span())
            .await
            .map_err(|error| error.during(Decision::Abort.of(&self.transactional_id)))
    }

    /// Asks the coordinator, and changes nothing.
    pub async fn status(&self) -> Result<Resolution> {
        let status = async {
            let (coordinator, deadline) = self.connect()?;
            self.weigh(&coordinator, &coordinator.describe_confirmed(deadline).await?, deadline).await
        };
        status.await.map_err(|error| error.during(format!("look up transaction {:?}", self.transactional_id)))
    }

    /// Waits until the transaction has ended and its markers are written, as
    /// [`Resume::wait_for_markers`](crate::Resume::wait_for_markers) does.
    ///
    /// The coordinator forgets a transaction's partitions when it ends. So their leaders are asked only after a
    /// [`commit`](Self::commit) or an [`abort`](Self::abort) by this handle, or a clone of it, has ended it.
    pub async fn wait_for_markers(&self) -> Result<()> {
        let (coordinator, deadline) = self.connect()?;
        let ended = lock(&self.ended).clone();
        let waited = wait_for_id(&coordinator, self.writer, ended, deadline).await;
        waited.map_err(|error| error.during(format!("see the markers of transaction {:?}", self.transactional_id)))
    }

    fn span(&self) -> Span {
        tracing::info_span!("resume", id = self.transactional_id)
    }

    fn connect(&self) -> Result<(TxnCoordinator, Deadline)> {
        if self.writer.id < 0 || self.writer.epoch < 0 {
            return Err(Error::new(ErrorKind::InvalidInput, Unusable::Negative { writer: self.writer }));
        }
        Ok((TxnCoordinator::new(&self.client, &self.transactional_id)?, Deadline::after(self.timeout)))
    }

    async fn end(&self, decision: Decision) -> Result<Resolution> {
        let (coordinator, deadline) = self.connect()?;
        let status = coordinator.describe_confirmed(deadline).await?;
        let is_blind = status == TransactionStatus::Unsupported;
        if is_blind && self.began_by.is_some() {
            return Err(Error::new(ErrorKind::Unsupported, Unusable::NoStartTime));
        }
        let before = self.weigh(&coordinator, &status, deadline).await?;
        if !is_blind && before.outcome != Outcome::Open {
            return before.expect(decision, None);
        }

        // One version only: a second try in the other would be accepted for the wrong reasons.
        let level = coordinator.level(Duration::ZERO, deadline).await?;
        let protocol = self.protocol.unwrap_or(Protocol::at_level(level));
        let end_txn_bumps = protocol == Protocol::V2 && level > 0;
        let answer = if decision == Decision::Abort && !end_txn_bumps {
            self.abort_and_shut_out(&coordinator, &status, deadline).await
        } else {
            coordinator.end(self.writer, protocol, decision, LEVEL_MAX_AGE, deadline).await
        };
        // Under v2 an abort is also accepted just after the writer's own v1 commit. It is then of an empty transaction,
        // which has a start time of its own.
        if decision == Decision::Abort && end_txn_bumps && answer.result.is_ok() {
            let after = coordinator.describe_confirmed(deadline).await;
            if !after.as_ref().is_ok_and(|after| after.decision_of(&status) == Some(Decision::Abort)) {
                let why = "the coordinator accepted the abort, but does not show that it was of this transaction";
                return Err(Resolution::unknown(None, why).into_error(after.err()));
            }
        }
        let error = match answer.result {
            Ok(next) => {
                let partitions = status.partitions().to_vec();
                *lock(&self.ended) = Some(EndedById { decision, partitions, epoch_is_over: next.is_some() });
                let why = match self.protocol {
                    _ if is_blind => {
                        "the coordinator's word alone, since this broker cannot describe a transaction".into()
                    }
                    None if decision == Decision::Commit => format!(
                        "it was open, and the coordinator agreed; a writer that did not use protocol {protocol} will \
                         report a failure if it tries to end it too"
                    ),
                    _ => "it was open, and the coordinator agreed".into(),
                };
                return Ok(Resolution {
                    explanation: why,
                    ..decide(None, Facts::of(Claim::Decided(decision)), Vec::new())
                });
            }
            Err(error) if !answer.in_doubt && is_no_answer(&error) => return Err(error),
            Err(error) => error,
        };
        let after =
            async { self.weigh(&coordinator, &coordinator.describe_confirmed(deadline).await?, deadline).await };
        // A request that went unanswered may yet end a transaction that still looks open.
        let after = after.await.ok().filter(|after| after.outcome != Outcome::Open);
        after
            .unwrap_or_else(|| Resolution::unknown(None, "the coordinator did not agree"))
            .expect(decision, Some(error))
    }

    /// A v1 EndTxn leaves the epoch valid, so a writer that is alive would go on and commit the rest.
    async fn abort_and_shut_out(
        &self,
        coordinator: &TxnCoordinator,
        status: &TransactionStatus,
        deadline: Deadline,
    ) -> EndAnswer {
        if *status != TransactionStatus::Unsupported {
            return coordinator.abort_by_epoch_bump(status, deadline).await;
        }
        // InitProducerId would abort a successor's transaction too, and only an accepted EndTxn shows that there is none.
        let answer = coordinator.end(self.writer, Protocol::V1, Decision::Abort, LEVEL_MAX_AGE, deadline).await;
        if answer.result.is_ok()
            && let Err(error) = coordinator.bump_epoch(Duration::from_secs(30), self.writer, deadline).await
        {
            tracing::warn!(%error, id = ?coordinator.id(), "aborted, but the writer's epoch may be valid; fence the id");
        }
        answer
    }

    /// What the coordinator's status says of the writer's transaction.
    async fn weigh(
        &self,
        coordinator: &TxnCoordinator,
        status: &TransactionStatus,
        deadline: Deadline,
    ) -> Result<Resolution> {
        let identity = match status {
            TransactionStatus::Unsupported => {
                return Ok(Resolution::unknown(None, "this broker cannot describe a transaction"));
            }
            TransactionStatus::NotFound => {
                return Ok(Resolution::unknown(None, "the id does not exist, or has expired"));
            }
            TransactionStatus::Found { identity, .. } => *identity,
        };
        let began_by_ms =
            self.began_by.map(|time| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64);
        let subject = Subject { writer: self.writer, protocol: self.protocol, has_token: false, began_by_ms };
        if subject.began_in_time(status) == Some(false) {
            return Ok(Resolution::unknown(None, "the id's last transaction began after the time given"));
        }
        let claim = subject.claim(status, coordinator.protocol(LEVEL_MAX_AGE, deadline).await?);
        let mut resolution = decide(None, Facts::of(claim), Vec::new());
        match resolution.outcome {
            Outcome::Open => {}
            Outcome::Unknown => {
                let Identity { id, epoch } = self.writer;
                resolution.explanation = format!("nothing is open under producer id {id} and epoch {epoch}");
                if identity != self.writer {
                    let Identity { id, epoch } = identity;
                    resolution.explanation +=
                        &format!("; the id is at producer id {id} and epoch {epoch}, and may have been used again");
                }
            }
            _ => resolution.explanation = "under protocol v2, only its end leads to the next epoch".into(),
        }
        Ok(resolution)
    }
}
