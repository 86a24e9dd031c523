//! Which transactional id has a producer id, and what its coordinator holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fencepost_client::seam::Compose;
use fencepost_client::seam::request::{DescribeTransactions, FanOut, ListTransactions, Partition, list_transactions};
use fencepost_client::{Error, ErrorKind};

use super::verdict::Ownership;
use crate::TransactionDescription;

/// A transactional id, and what its coordinator holds.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Owner {
    pub(super) transactional_id: String,
    pub(super) description: TransactionDescription,
}

impl Owner {
    pub(super) fn lists(&self, partition: &Partition) -> bool {
        self.description.partitions().binary_search(partition).is_ok()
    }
}

/// One look at the coordinators.
#[derive(Debug, Default)]
pub(super) struct Owners {
    found: BTreeMap<i64, Arc<Owner>>,
    /// Producer ids of which it is not known whether they have an owner, or what state that is in.
    unanswered: BTreeSet<i64>,
    pub(super) gaps: Vec<Error>,
}

impl Owners {
    /// Describes the owners of these producer ids. Those that an `earlier` look found need not be searched for.
    pub(super) async fn look(fan_out: &FanOut<'_>, producer_ids: BTreeSet<i64>, earlier: &Self) -> Self {
        let mut owners = Self::default();
        let known = |producer_id: &i64| Some((earlier.found.get(producer_id)?.transactional_id.clone(), *producer_id));
        let mut ids: BTreeMap<_, _> = producer_ids.iter().filter_map(known).collect();
        let mut sought: BTreeSet<_> = producer_ids.into_iter().filter(|id| !earlier.found.contains_key(id)).collect();
        if !sought.is_empty() {
            let filter = ListTransactions { producer_ids: sought.iter().copied().collect(), ..Default::default() };
            let listed = list_transactions(fan_out, &filter).await;
            for found in listed.transactions.iter().filter(|found| sought.remove(&found.producer_id())) {
                ids.insert(found.transactional_id().to_owned(), found.producer_id());
            }
            // Brokers that cannot list have said all they can.
            owners.gaps.extend(listed.gaps.into_iter().filter(|gap| gap.kind() != ErrorKind::Unsupported));
            if !owners.gaps.is_empty() {
                owners.unanswered = sought;
            }
        }
        // A deposed coordinator still describes an id as it last knew it.
        for (id, answer) in fan_out.ask_confirmed(&DescribeTransactions, ids.keys().cloned().collect()).await {
            let producer_id = ids[&id];
            match answer {
                Ok(Some(description)) if description.producer_id() == producer_id => {
                    owners.found.insert(producer_id, Arc::new(Owner { transactional_id: id, description }));
                }
                // The id has expired or moved to another producer id just now, and markers may be on their way.
                Ok(_) => drop(owners.unanswered.insert(producer_id)),
                Err(error) => {
                    owners.unanswered.insert(producer_id);
                    owners.gaps.push(error.during(format!("describe transactional id {id:?}")));
                }
            }
        }
        owners
    }

    pub(super) fn of(&self, producer_id: i64) -> Option<&Arc<Owner>> {
        self.found.get(&producer_id)
    }

    pub(super) fn ownership(&self, earlier: &Self, producer_id: i64, partition: &Partition) -> Ownership {
        let Some(owner) = self.of(producer_id) else {
            // An id that was moving between coordinators can slip through one listing, so both must have missed it.
            let is_unanswered = self.unanswered.contains(&producer_id) || earlier.unanswered.contains(&producer_id);
            return if is_unanswered { Ownership::Unanswered } else { Ownership::Missing };
        };
        let stage =
            |found: &TransactionDescription| (found.state().clone(), found.producer_epoch(), found.started_at());
        Ownership::Found {
            state: owner.description.state().clone(),
            epoch: owner.description.producer_epoch(),
            lists_partition: owner.lists(partition),
            is_steady: earlier
                .of(producer_id)
                .is_some_and(|before| stage(&before.description) == stage(&owner.description)),
        }
    }
}
