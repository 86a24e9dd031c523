//! Taking a transactional id away from whoever holds it.

use std::time::Duration;

use fencepost_client::seam::{
    Call, Compose, Coordinator, Internals, Route, millis, side_by_side, with_fencing_timeout,
};
use fencepost_client::{Error, ErrorClass, ErrorKind, Result};
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use snafu::Snafu;

use crate::errand::{Errand, Kind, Place};
use crate::results::distinct_names;
use crate::{Admin, Results, TransactionFilter};

/// How many ids are worked on at once.
const WIDTH: usize = 64;

/// What a transactional id has after [`Admin::fence`]. No writer holds this epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fenced {
    producer_id: i64,
    producer_epoch: i16,
}

#[derive(Debug, Snafu)]
#[snafu(display("an empty prefix would fence every transactional id of the cluster"))]
struct EmptyPrefix;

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
        self.fence_each(distinct_names(ids))
    }

    /// [Fences](Self::fence) every id that exists and begins with `prefix`, whatever its state.
    ///
    /// The match is on characters alone: `orders` takes in `orders-eu-0`. Nothing is fenced unless every coordinator
    /// has listed its ids, which those before Kafka 3.0 cannot.
    pub async fn fence_prefix(&self, prefix: &str) -> Result<Results<String, Fenced>> {
        if prefix.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, EmptyPrefix));
        }
        let listed = self.list_transactions(TransactionFilter::new().prefix(prefix)).await.all()?;
        Ok(self.fence_each(listed.iter().map(|found| found.transactional_id().to_owned()).collect()).await)
    }

    async fn fence_each(&self, ids: Vec<String>) -> Results<String, Fenced> {
        let client = &self.client;
        let deadline = Call::new(client).deadline();
        let places: Vec<_> = ids.iter().map(|id| Place::Coordinator(Kind::Transaction, id.clone())).collect();
        let nodes = Errand::new(client).locate(&places, deadline).await;
        let jobs = ids.into_iter().zip(nodes).enumerate().map(|(index, (id, node))| async move {
            let coordinator = Coordinator::of_transaction(&id);
            // A broker serves one request at a time on a connection, so the ids spread over the client's pool.
            let call = || Call::new(client).over(client.control_links(index)).until(deadline);
            let result = match node.and_then(|node| client.cluster().broker(node)) {
                Err(error) if error.class() != ErrorClass::Retriable || error.kind() == ErrorKind::Timeout => {
                    Err(error)
                }
                found => {
                    found.into_iter().for_each(|address| coordinator.remember(address));
                    with_fencing_timeout(|timeout| fence(call(), &coordinator, timeout)).await
                }
            };
            let result = result.map_err(|error| error.during(format!("fence transactional id {id:?}")));
            (id, result)
        });
        Results::new(side_by_side(WIDTH, jobs.collect()).await)
    }
}

async fn fence(call: Call<'_>, coordinator: &Coordinator, timeout: Duration) -> Result<Fenced> {
    let request = InitProducerIdRequest::default()
        .transactional_id(Some(coordinator.key().to_owned()))
        .transaction_timeout_ms(millis(timeout));
    let response = call.changes().ask(Route::Coordinator(coordinator), &request, |response| response.error).await?;
    let fenced = Fenced { producer_id: response.producer_id, producer_epoch: response.producer_epoch };
    tracing::debug!(transactional_id = ?coordinator.key(), ?fenced, "fenced the id");
    Ok(fenced)
}
