//! The two ways to have a coordinator end a transaction: EndTxn, and an epoch bump.

use std::time::Duration;

use fencepost_client::seam::request::{Call, Confirmation, Deadline, confirm_coordinator, end_txn_request};
use fencepost_client::seam::{Compose, Identity, lock};
use fencepost_client::{Error, ErrorClass, Result};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::end_txn::EndTxnResponse;
use tokio::time::Instant;
use tracing::field::display;

use super::{TransactionStatus, TxnCoordinator, class_fencing, pause_for_successor};
use crate::Protocol;

/// The first EndTxn version of protocol v2, which raises the epoch.
const BUMPING: i16 = 5;

/// Which way a transaction is to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Commit,
    Abort,
}

/// What came of asking the coordinator to end a transaction.
#[derive(Debug)]
pub(crate) struct EndAnswer {
    /// The producer id and epoch that follow the transaction, if its end raised the epoch.
    pub(crate) result: Result<Option<Identity>>,
    /// Whether an attempt other than an accepted last one may have taken effect, or may yet.
    pub(crate) in_doubt: bool,
}

impl TxnCoordinator {
    /// Sends EndTxn. Under v2, `transaction.version` must have been read within `max_age` of each attempt.
    pub(crate) async fn end(
        &self,
        writer: Identity,
        protocol: Protocol,
        decision: Decision,
        max_age: Duration,
        deadline: Deadline,
    ) -> EndAnswer {
        let request = end_txn_request(self.id(), writer, decision == Decision::Commit);
        let mut call = self.call(deadline);
        let mut accepted_by_deposed = false;
        let mut confirmation = Confirmation::default();
        let result = loop {
            let connection = match call.connection(self.route()).await {
                Ok(connection) => connection,
                Err(error) => break Err(error),
            };
            let level = match (protocol, self.known_level(max_age)) {
                (Protocol::V1, _) => Ok(0),
                (Protocol::V2, Some(level)) => Ok(level),
                (Protocol::V2, None) => self.read_level(&connection, deadline).await,
            };
            let paused = match level {
                Ok(level) => {
                    // At level 0, version 5 jams the id until the broker restarts.
                    call = call.versions(0..=if level > 0 { BUMPING } else { BUMPING - 1 });
                    match call.send_on(&connection, &request).await {
                        Ok(response) if response.error.is_ok() => {
                            match self.vouches_for_acceptance(&mut call, &mut confirmation).await {
                                Ok(true) => break Ok(self.accepted(&response, writer)),
                                Ok(false) => {
                                    accepted_by_deposed = true;
                                    pause_for_successor(&mut call).await
                                }
                                Err(unconfirmed) => return EndAnswer { result: Err(unconfirmed), in_doubt: true },
                            }
                        }
                        Ok(response) => self.retry(&mut call, Error::refused(response.error)).await,
                        Err(error) => self.retry(&mut call, error).await,
                    }
                }
                Err(error) => call.pause(self.route(), error).await,
            };
            if let Err(error) = paused {
                break Err(error);
            }
        };
        let error = result.as_ref().err().map(display);
        tracing::debug!(producer_id = writer.id, epoch = writer.epoch, ?decision, error, "sent EndTxn");
        // A broker that is disputed may have been deposed only after it accepted the request.
        EndAnswer { result, in_doubt: call.maybe_applied() || accepted_by_deposed }
    }

    /// Whether the broker that has just accepted an EndTxn spoke of this transaction.
    ///
    /// Under v1 a deposed coordinator accepts it from its cache, if the last transaction that it saw at this epoch
    /// ended the same way. It cannot have done so if it saw this transaction begin, nor under v2, where an epoch
    /// serves one transaction. Otherwise another broker must agree that it is the coordinator.
    async fn vouches_for_acceptance(&self, call: &mut Call<'_>, confirmation: &mut Confirmation) -> Result<bool> {
        let added_at = lock(&self.last_added).as_ref().and_then(|(_, broker)| broker.clone());
        if call.version() >= BUMPING || (added_at.is_some() && added_at == self.location.cached()) {
            return Ok(true);
        }
        // Only the writer can safely repeat the request, since it has begun nothing since. Anybody else has first had
        // a confirmed coordinator describe the transaction, or has the logs bear the answer out.
        if added_at.is_some() {
            return confirmation.vouches_for_reply(call, &self.location).await;
        }
        confirm_coordinator(call, &self.location).await
    }

    fn accepted(&self, response: &EndTxnResponse, writer: Identity) -> Option<Identity> {
        lock(&self.pace).ended_at = Some(Instant::now());
        *lock(&self.last_added) = None;
        let next = Identity { id: response.producer_id, epoch: response.producer_epoch };
        (next.id >= 0 && next.epoch >= 0 && next != writer).then_some(next)
    }

    /// Aborts the transaction that `open` shows by InitProducerId, whose markers carry the next epoch. Unlike a v1
    /// EndTxn, that shuts out the writer and any of its requests that are still on their way.
    ///
    /// The request would abort a successor's transaction just as well, so each attempt follows a fresh look.
    pub(crate) async fn abort_by_epoch_bump(&self, open: &TransactionStatus, deadline: Deadline) -> EndAnswer {
        let TransactionStatus::Found { identity: writer, timeout, .. } = *open else {
            return EndAnswer { result: Err(Error::refused(ErrorCode::INVALID_TXN_STATE)), in_doubt: false };
        };
        let mut call = self.call(deadline);
        let aborting = async {
            loop {
                // CONCURRENT_TRANSACTIONS is how the coordinator says that it has begun the abort.
                let refusal = match self.try_init(&mut call, timeout, Some(writer)).await {
                    Ok(_) => Error::refused(ErrorCode::INVALID_TXN_STATE),
                    Err(error) if error.code() == Some(ErrorCode::CONCURRENT_TRANSACTIONS) => error,
                    Err(error) if error.class() == ErrorClass::Retriable => {
                        call.retry(self.route(), error.clone()).await?;
                        error
                    }
                    Err(error) => return Err(class_fencing(error)),
                };
                let status = self.describe_confirmed(deadline).await?;
                match (status.decision_of(open), &status) {
                    (Some(Decision::Abort), TransactionStatus::Found { identity, .. }) => return Ok(Some(*identity)),
                    _ if status.is_ongoing_at(writer) => call.pause(self.route(), refusal).await?,
                    _ => return Err(Error::refused(ErrorCode::PRODUCER_FENCED).classed(ErrorClass::Fenced)),
                }
            }
        };
        let result = aborting.await;
        EndAnswer { result, in_doubt: call.maybe_applied() }
    }
}
