//! Calls about transactional ids, each of which goes to the id's coordinator.

mod describe;
mod fence;

use std::collections::HashSet;

use fencepost_client::seam::{Call, Compose, Coordinator, Internals, side_by_side};
use fencepost_client::{Error, ErrorKind, Result};
use snafu::Snafu;

pub use describe::{TransactionDescription, TransactionState};
pub use fence::Fenced;

use crate::{Admin, Results};

/// How many ids are worked on at once.
const WIDTH: usize = 64;

#[derive(Debug, Snafu)]
#[snafu(display("a transactional id has 1 to 32,767 bytes"))]
struct BadId;

/// Each id once, in the order given.
fn distinct(ids: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    let mut seen = HashSet::new();
    ids.into_iter().map(|id| id.as_ref().to_owned()).filter(|id| seen.insert(id.clone())).collect()
}

impl Admin {
    /// Does `work` for the ids side by side, under one deadline. `verb` names it in errors.
    async fn for_each_id<'a, T: Send, F>(
        &'a self,
        verb: &str,
        ids: Vec<String>,
        work: impl Fn(Call<'a>, Coordinator) -> F + Sync,
    ) -> Results<String, T>
    where
        F: Future<Output = Result<T>> + Send,
    {
        let (client, work) = (&self.client, &work);
        let deadline = Call::new(client).deadline();
        let jobs = ids.into_iter().enumerate().map(|(index, id)| async move {
            // A broker serves one request at a time on a connection, so the ids spread over the client's pool.
            let call = Call::new(client).over(client.control_links(index)).until(deadline);
            let result = match id.len() {
                1..=32_767 => work(call, Coordinator::of_transaction(&id)).await,
                _ => Err(Error::new(ErrorKind::InvalidInput, BadId)),
            };
            let result = result.map_err(|error| error.during(format!("{verb} transactional id {id:?}")));
            (id, result)
        });
        Results::new(side_by_side(WIDTH, jobs.collect()).await)
    }
}
