//! Taking a transactional id away from whoever holds it.

use fencepost_client::seam::{Compose, Identity, request};
use fencepost_client::{Error, ErrorKind, Result};
use snafu::Snafu;

use crate::results::distinct_names;
use crate::{Admin, Results, TransactionFilter};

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
    /// Each id has the client's timeout to itself, from when its turn comes.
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
        let fenced = |identity: Identity| Fenced { producer_id: identity.id, producer_epoch: identity.epoch };
        let results = request::fence(&self.client, &ids).await.into_iter().map(|result| result.map(fenced));
        Results::new(ids.into_iter().zip(results).collect())
    }
}
