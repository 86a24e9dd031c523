//! Ending a transaction of which only the id, producer id and epoch are known.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencepost_client::seam::request::Deadline;
use fencepost_client::seam::{Compose, Identity, Internals, bounded, lock};
use fencepost_client::{Client, Error, ErrorKind, Result};
use snafu::Snafu;
use tracing::{Instrument, Span};

use super::markers::wait_for_id;
use crate::coordinator::{Decision, TxnCoordinator};
use crate::outcome::Subject;
use crate::outcome::by_id::{self, EndedById};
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
    let writer = Identity { id: producer_id, epoch: producer_epoch };
    ResumeById {
        client: client.clone(),
        transactional_id: transactional_id.into(),
        subject: Subject { writer, protocol: None, has_token: false, began_by_ms: None },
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
    subject: Subject,
    timeout: Duration,
    /// What this handle, or a clone of it, has ended.
    ended: Arc<Mutex<Option<EndedById>>>,
}

#[derive(Debug, Snafu)]
#[snafu(display("a producer id and epoch are not negative, and these are {} and {}", writer.id, writer.epoch))]
struct NegativeProducer {
    writer: Identity,
}

impl ResumeById {
    /// The protocol that the writer used. Default: the cluster's.
    ///
    /// After the wrong one the transaction is ended all the same, but the writer's own attempt to end it reports a
    /// failure. Knowing that it was v2 also lets a repeated call prove a commit, until the id is used again;
    /// that proof assumes that no other tool ended it under v1.
    pub fn protocol(mut self, protocol: Protocol) -> Self {
        self.subject.protocol = Some(protocol);
        self
    }

    /// Leaves alone a transaction that began after `time`, by the coordinator's clock. Give the time of the checkpoint.
    pub fn began_by(mut self, time: SystemTime) -> Self {
        self.subject.began_by_ms = Some(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64);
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
            by_id::status(&coordinator, self.subject, deadline).await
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
        let waited = wait_for_id(&coordinator, self.subject.writer, ended, deadline).await;
        waited.map_err(|error| error.during(format!("see the markers of transaction {:?}", self.transactional_id)))
    }

    fn span(&self) -> Span {
        tracing::info_span!("resume", id = self.transactional_id)
    }

    fn connect(&self) -> Result<(TxnCoordinator, Deadline)> {
        let writer = self.subject.writer;
        if writer.id < 0 || writer.epoch < 0 {
            return Err(Error::new(ErrorKind::InvalidInput, NegativeProducer { writer }));
        }
        Ok((TxnCoordinator::new(&self.client, &self.transactional_id)?, Deadline::after(self.timeout)))
    }

    async fn end(&self, decision: Decision) -> Result<Resolution> {
        let (coordinator, deadline) = self.connect()?;
        let (resolution, ended) = by_id::end(&coordinator, self.subject, decision, deadline).await?;
        if ended.is_some() {
            *lock(&self.ended) = ended;
        }
        Ok(resolution)
    }
}
