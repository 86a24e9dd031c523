//! Taking a transactional id away from whoever holds it.

use fencepost_client::Result;
use fencepost_client::seam::{Call, Coordinator, Route};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;

use super::distinct;
use crate::{Admin, Results};

/// The coordinator also takes the transaction timeout as the deadline of its own write to the log, so it must leave
/// time to replicate. The shorter ones are for brokers whose `transaction.max.timeout.ms` is lower.
const TIMEOUTS_MS: [i32; 3] = [60_000, 10_000, 1_000];

/// What a transactional id has after [`Admin::fence`]. No writer holds this epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fenced {
    producer_id: i64,
    producer_epoch: i16,
}

impl Fenced {
    /// The producer id.
    pub fn producer_id(&self) -> i64 {
        self.producer_id
    }

    /// The new producer epoch.
    pub fn producer_epoch(&self) -> i16 {
        self.producer_epoch
    }
}

impl Admin {
    /// Gives each id a new epoch, so that its present writer can neither write nor commit, and waits until the
    /// transaction that it had open is aborted.
    ///
    /// That **aborts a prepared transaction** too. An id that does not exist is created; to guard against a typing
    /// mistake, ask [`describe_transactions`](Self::describe_transactions) first. A transaction that hangs in a
    /// partition without its coordinator's knowledge is not ended.
    ///
    /// After an error of class `OutcomeUnknown`, or a cancellation, an id may be fenced or not. Repeating is safe.
    pub fn fence<I>(&self, ids: I) -> impl Future<Output = Results<String, Fenced>> + Send + use<'_, I>
    where
        I: IntoIterator<Item: AsRef<str>>,
    {
        self.for_each_id("fence", distinct(ids), fence)
    }
}

async fn fence(call: Call<'_>, coordinator: Coordinator) -> Result<Fenced> {
    let (mut call, mut timeouts) = (call.changes(), TIMEOUTS_MS.as_slice());
    loop {
        let request = InitProducerIdRequest::default()
            .transactional_id(Some(coordinator.key().to_owned()))
            .transaction_timeout_ms(timeouts[0]);
        match call.ask(Route::Coordinator(&coordinator), &request, |response| response.error).await {
            Ok(response) => {
                let fenced = Fenced { producer_id: response.producer_id, producer_epoch: response.producer_epoch };
                tracing::debug!(transactional_id = ?coordinator.key(), ?fenced);
                return Ok(fenced);
            }
            Err(error) if error.code() == Some(ErrorCode::INVALID_TRANSACTION_TIMEOUT) && timeouts.len() > 1 => {
                timeouts = &timeouts[1..];
            }
            Err(error) => return Err(error),
        }
    }
}
