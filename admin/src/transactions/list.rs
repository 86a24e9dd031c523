//! The transactional ids of all coordinators.

use std::time::Duration;

use fencepost_client::seam::Compose;
use fencepost_client::seam::request::{DescribeTransactions, FanOut, ListTransactions, Listing, list_transactions};
use fencepost_client::{Error, Result};

use crate::{Admin, ListedTransaction, TransactionState};

/// Which ids [`Admin::list_transactions`] keeps: those that pass every condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct TransactionFilter {
    request: ListTransactions,
    older_than: Option<Duration>,
}

/// The ids that were listed, and the reasons why others may be missing.
#[derive(Clone, Debug)]
#[must_use = "some coordinators may have failed; call `all`, or look at `gaps`"]
pub struct TransactionList(Listing);

impl TransactionFilter {
    /// Keeps every id.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps ids in this state, or in any of those given.
    pub fn state(mut self, state: TransactionState) -> Self {
        self.request.states.push(state);
        self
    }

    /// Keeps the id that has this producer id, or any of those given.
    pub fn producer_id(mut self, producer_id: i64) -> Self {
        self.request.producer_ids.push(producer_id);
        self
    }

    /// Keeps ids that begin with this text.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.request.prefix = prefix.into();
        self
    }

    /// Keeps ids that this regular expression matches as a whole. The brokers apply it, from Kafka 4.1.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.request.pattern = Some(pattern.into());
        self
    }

    /// Keeps ids with an unfinished transaction that began longer ago than this, by the local clock.
    pub fn older_than(self, age: Duration) -> Self {
        Self { older_than: Some(age), ..self }
    }
}

impl Admin {
    /// The transactional ids on all coordinators, in order. Ids that ACLs hide are left out without notice.
    ///
    /// A coordinator that fails is tried for a sixth of the client's timeout, and then becomes a
    /// [gap](TransactionList::gaps). So do ids that have no coordinator, and brokers that disagree on who the
    /// coordinators are. Those before Kafka 3.0 cannot answer.
    pub async fn list_transactions(&self, filter: TransactionFilter) -> TransactionList {
        let fan_out = FanOut::hurried(&self.client);
        let mut listing = list_transactions(&fan_out, &filter.request).await;
        if let Some(age) = filter.older_than {
            keep_older(&fan_out, &mut listing, age).await;
        }
        TransactionList(listing)
    }
}

async fn keep_older(fan_out: &FanOut<'_>, listing: &mut Listing, age: Duration) {
    listing.transactions.retain(|listed| listed.state().is_unfinished());
    let ids = listing.transactions.iter().map(|listed| listed.transactional_id().to_owned()).collect();
    let mut described = fan_out.ask(&DescribeTransactions, ids).await;
    listing.transactions.retain(|listed| match described.remove(listed.transactional_id()) {
        Some(Ok(Some(found))) => {
            let is_old = found.started_at().and_then(|start| start.elapsed().ok()).is_some_and(|since| since > age);
            is_old && found.state().is_unfinished()
        }
        Some(Err(error)) => {
            listing.gaps.push(error.during(format!("describe transactional id {:?}", listed.transactional_id())));
            false
        }
        _ => false,
    });
}

impl TransactionList {
    /// The ids, or else the first gap.
    pub fn all(self) -> Result<Vec<ListedTransaction>> {
        self.0.all()
    }

    /// The ids that were seen, in order.
    pub fn transactions(&self) -> &[ListedTransaction] {
        &self.0.transactions
    }

    /// What could not be asked. The list is complete if there is nothing here.
    pub fn gaps(&self) -> &[Error] {
        &self.0.gaps
    }
}
