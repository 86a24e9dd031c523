//! The producer core, as its drivers see it.

use std::fmt;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::intake::{Inlet, Intake, Notice};
use super::meter::Meter;
use super::options::Options;
use super::sender::Sender;
use super::session::{Report, Session};
use crate::client::{Client, Internals};
use crate::error::{Compose, Error, Result};
use crate::runtime::lock;

/// Batches records and gets them stored, under whatever session it is given. It knows nothing of coordinators.
///
/// Dropping it lets the records already taken finish, and then ends its task.
pub struct Engine {
    intake: Arc<Intake>,
}

impl Engine {
    /// Starts the task. Nothing can be sent before the first [`reopen`](Self::reopen).
    pub fn start(client: &Client, options: Options, lane: usize, transactional_id: Option<&str>) -> Result<Self> {
        let intake = Intake::new(client, options.checked()?, transactional_id);
        let (client_id, number) = (&client.settings().client_id, lock(&intake.counts).number);
        let span = tracing::info_span!(parent: None, "producer", client = client_id, number, id = transactional_id);
        client.runtime().spawn(span, Sender::new(intake.clone(), lane).run());
        Ok(Self { intake })
    }

    /// Begins a session. The one before must have been sealed, and drained without failure or discarded.
    ///
    /// Sequences go on if the identity is the same, and start again otherwise. After discarding a session that made any
    /// request, the identity must be a new one.
    pub fn reopen(&self, session: Session) -> Inlet {
        let transactional = session.transactional_id.is_some();
        Inlet::new(self.intake.clone(), self.intake.reopen(session), transactional)
    }

    /// Waits until every record of a sealed session is stored, or one has failed.
    pub async fn drain(&self) -> Result<Report> {
        self.ask(Notice::Drain).await
    }

    /// Fails the unsent records of a sealed session, and waits for the answers to the others, at most until `until`.
    pub async fn discard(&self, until: Instant) -> Result<Report> {
        self.ask(|reply| Notice::Discard { until, reply }).await
    }

    /// The way to its metrics.
    pub fn meter(&self) -> Meter {
        Meter(self.intake.clone())
    }

    async fn ask(&self, notice: impl FnOnce(oneshot::Sender<Report>) -> Notice) -> Result<Report> {
        let (reply, report) = oneshot::channel();
        self.intake.post(notice(reply));
        report.await.map_err(|_| Error::closed("producer"))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.intake.post(Notice::Stop);
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("options", &self.intake.options).finish_non_exhaustive()
    }
}
