//! Tells whoever watches of what fails in the client's own tasks.

use std::mem;

use tokio::sync::broadcast;
use tokio::sync::broadcast::error::RecvError;

use crate::error::Error;

/// How many failures are kept for a watcher that is behind.
const KEPT: usize = 64;

/// What fails in the background of one client, from [`Client::failures`](crate::Client::failures).
///
/// It is for alerts. Watching takes nothing away: an error that a delivery, a flush, a commit or `recv` would return is
/// still returned there. A slow watcher holds nothing up, and misses all but the latest 64.
///
/// ```no_run
/// # async fn run(client: fencepost_client::Client) {
/// let mut failures = client.failures();
/// tokio::spawn(async move {
///     while let Some(failure) = failures.recv().await {
///         eprintln!("{:?}: {}", failure.activity, failure.error);
///     }
/// });
/// # }
/// ```
#[derive(Debug)]
pub struct Failures {
    receiver: broadcast::Receiver<(Activity, Error)>,
    missed: u64,
}

/// Something that failed in one of the client's own tasks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// What the client was doing.
    pub activity: Activity,
    /// What went wrong.
    pub error: Error,
    /// How many failures just before this one the watcher was too slow to see.
    pub missed: u64,
}

/// What a client was doing when a [`Failure`] came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activity {
    /// A connection was lost with requests on it, or could not be made. A run of failed attempts is one failure. The
    /// client tries again.
    Connecting,
    /// No broker gives metadata, or a subscription's topics could not be listed. The client tries again.
    Discovering,
    /// A batch has failed for good. In a transaction, which then cannot commit, only the first is reported.
    Producing,
    /// A transactional producer was fenced, or a commit or an abort that nobody waits for failed.
    Transacting,
    /// An automatic commit of a consumer's offsets failed.
    Committing,
    /// A consumer has lost its place in its group, or the group refuses it.
    Joining,
}

impl Failures {
    /// Waits for the next failure. It is `None` once the client, and everything built on it, is gone.
    ///
    /// Cancelling loses nothing.
    pub async fn recv(&mut self) -> Option<Failure> {
        loop {
            match self.receiver.recv().await {
                Ok((activity, error)) => return Some(Failure { activity, error, missed: mem::take(&mut self.missed) }),
                Err(RecvError::Lagged(count)) => self.missed += count,
                Err(RecvError::Closed) => return None,
            }
        }
    }
}

/// The end that the client's tasks hold.
#[derive(Debug)]
pub(crate) struct Reporter(broadcast::Sender<(Activity, Error)>);

impl Reporter {
    pub(crate) fn new() -> Self {
        Self(broadcast::Sender::new(KEPT))
    }

    pub(crate) fn watch(&self) -> Failures {
        Failures { receiver: self.0.subscribe(), missed: 0 }
    }

    /// Logs the failure as a warning and passes it to the watchers, so that the two never differ.
    pub(crate) fn report(&self, activity: Activity, what: &str, error: &Error) {
        tracing::warn!(%error, "{what}");
        drop(self.0.send((activity, error.clone())));
    }
}
