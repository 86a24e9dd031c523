//! What a coordinator holds for a transactional id.

use fencepost_client::seam::request::{DescribeTransactions, FanOut};

use crate::results::distinct_names;
use crate::{Admin, Results, TransactionDescription};

impl Admin {
    /// What each id's coordinator holds for it, or `None` for an id that was never used or has expired.
    ///
    /// An answer counts only once another broker, if there is one, agrees on who the coordinator is.
    /// Brokers before 3.0 cannot answer, which is an error of kind
    /// [`Unsupported`](fencepost_client::ErrorKind::Unsupported).
    pub fn describe_transactions<I>(
        &self,
        ids: I,
    ) -> impl Future<Output = Results<String, Option<TransactionDescription>>> + Send + use<'_, I>
    where
        I: IntoIterator<Item: AsRef<str>>,
    {
        let ids = distinct_names(ids);
        async move {
            let answers = FanOut::new(&self.client).ask_confirmed(&DescribeTransactions, ids.clone()).await;
            Results::ordered(ids, answers, |id| format!("describe transactional id {id:?}"))
        }
    }
}
