//! Ending a transaction of which only the id, producer id and epoch are known.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencepost_client::seam::{Compose, Identity, Internals, bounded};
use fencepost_client::{Client, Error, ErrorKind, Outcome, Result};
use snafu::Snafu;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::is_no_answer;
use crate::coordinator::{Decision, Described, Line};
use crate::{Evidence, Protocol, Resolution};

/// Takes up any client's transaction by what Flink's state, or the coordinator, says of it.
///
/// There is less to go on than with a token. No log can be asked, and a writer under protocol v1 uses one epoch for many
/// transactions. So the caller must know that the writer is dead and had flushed: committing a transaction that was
/// still being written publishes part of it, and under v1 so does aborting one whose writer goes on.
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
    /// failure. Knowing that it was v2 also lets a repeated call prove the outcome, until the id is used again;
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
            let (line, deadline) = self.connect()?;
            self.read(&line, line.describe(deadline).await?, deadline).await
        };
        status.await.map_err(|error| error.during(format!("look up transaction {:?}", self.transactional_id)))
    }

    fn span(&self) -> Span {
        tracing::info_span!("resume", id = self.transactional_id)
    }

    fn connect(&self) -> Result<(Line, Instant)> {
        if self.writer.id < 0 || self.writer.epoch < 0 {
            return Err(Error::new(ErrorKind::InvalidInput, Unusable::Negative { writer: self.writer }));
        }
        Ok((Line::new(&self.client, &self.transactional_id)?, Instant::now() + self.timeout))
    }

    async fn end(&self, decision: Decision) -> Result<Resolution> {
        let (line, deadline) = self.connect()?;
        let described = line.describe(deadline).await?;
        let blind = described == Described::CannotSay;
        if blind && self.began_by.is_some() {
            return Err(Error::new(ErrorKind::Unsupported, Unusable::NoStartTime));
        }
        let before = self.read(&line, described, deadline).await?;
        if !blind && before.outcome != Outcome::Open {
            return before.expect(decision, None);
        }

        // One version only: a second try in the other would be accepted for the wrong reasons.
        let protocol = self.writers_protocol(&line, deadline).await?;
        let ending = line.end((self.writer, protocol), decision, Duration::ZERO, deadline).await;
        let error = match ending.result {
            Ok(_) => {
                if (decision, self.protocol) == (Decision::Abort, Some(Protocol::V1)) && !blind {
                    self.use_up_the_next_epoch(&line, deadline).await;
                }
                let why = match self.protocol {
                    _ if blind => {
                        "the coordinator's word alone, since this broker cannot describe a transaction".to_owned()
                    }
                    Some(_) => "it was open, and the coordinator agreed".to_owned(),
                    None => format!(
                        "it was open, and the coordinator agreed; a writer that did not use protocol {protocol} will \
                         report a failure if it tries to end it too"
                    ),
                };
                return Ok(Resolution::new(decision.outcome(), Evidence::Coordinator, why));
            }
            Err(error) if !ending.in_doubt && is_no_answer(&error) => return Err(error),
            Err(error) => error,
        };
        let after = async { self.read(&line, line.describe(deadline).await?, deadline).await };
        // A request that went unanswered may yet end a transaction that still looks open.
        let after = after.await.ok().filter(|after| after.outcome != Outcome::Open);
        after
            .unwrap_or_else(|| Resolution::unknown(None, "the coordinator did not agree"))
            .expect(decision, Some(error))
    }

    /// A v1 abort leaves the epoch as it is. Had the writer used v2, a successor's commit at the next epoch would then
    /// pass for this transaction's own, so on a cluster that has v2 nobody may get that epoch.
    async fn use_up_the_next_epoch(&self, line: &Line, deadline: Instant) {
        let using_up = async {
            let has_v2 = line.protocol(Duration::from_secs(1), deadline).await? == Protocol::V2;
            if has_v2
                && line.describe_at_rest(deadline).await?.decision_since(self.writer) == Some((Decision::Abort, 0))
            {
                line.init(Duration::from_secs(30), Some(self.writer), deadline).await?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = using_up.await {
            tracing::warn!(%error, id = ?line.id(), "aborted, but the writer's epoch is still valid; fence the id");
        }
    }

    async fn writers_protocol(&self, line: &Line, deadline: Instant) -> Result<Protocol> {
        match self.protocol {
            Some(protocol) => Ok(protocol),
            None => line.protocol(Duration::from_secs(1), deadline).await,
        }
    }

    /// What the coordinator's state says of the writer's transaction.
    async fn read(&self, line: &Line, described: Described, deadline: Instant) -> Result<Resolution> {
        let (identity, began_at) = match described {
            Described::CannotSay => return Ok(Resolution::unknown(None, "this broker cannot describe a transaction")),
            Described::NoSuchId => return Ok(Resolution::unknown(None, "the id does not exist, or has expired")),
            Described::Found { identity, began_at, .. } => (identity, began_at),
        };
        let limit = self.began_by.map(|time| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis());
        if limit.is_some_and(|limit| u128::try_from(began_at).is_ok_and(|began_at| began_at > limit)) {
            return Ok(Resolution::unknown(None, "the id's last transaction began after the time given"));
        }
        if described.is_ongoing_at(self.writer) {
            return Ok(Resolution::new(Outcome::Open, Evidence::Coordinator, "the coordinator holds it open"));
        }
        // Below level 2 the next epoch may be that of a successor, whose transactions end without raising it.
        let at_level_2 = line.protocol(Duration::from_secs(1), deadline).await? == Protocol::V2;
        let likely = match (described.decision_since(self.writer), self.protocol) {
            (Some((decision, 1)), Some(Protocol::V2)) if at_level_2 => {
                let why = "under protocol v2, only its end leads to the next epoch";
                return Ok(Resolution::new(decision.outcome(), Evidence::Coordinator, why));
            }
            // Under v2 that is the end of the transaction before it.
            (Some((_, 0)), Some(Protocol::V2)) if at_level_2 => None,
            // A timeout raises the epoch under both protocols.
            (Some((decision, 0) | (decision @ Decision::Abort, 1)), _) => Some(decision),
            (Some((decision, 1)), _) if at_level_2 => Some(decision),
            _ => None,
        };
        let Identity { id, epoch } = self.writer;
        let mut why = format!("nothing is open under producer id {id} and epoch {epoch}");
        if identity != self.writer {
            let Identity { id, epoch } = identity;
            why += &format!("; the id is at producer id {id} and epoch {epoch}, and may have been used again");
        }
        Ok(Resolution::unknown(likely.map(Decision::outcome), why))
    }
}
