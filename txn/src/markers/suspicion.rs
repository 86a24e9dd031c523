//! Whether an open transaction that a principal may not look into is accounted for by another writer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencepost_client::ErrorKind;
use fencepost_client::seam::request::{
    Deadline, DescribeTransactions, FanOut, ListTransactions, TransactionState, list_transactions,
};

use super::{EarlierWrite, Place, Sighting};
use crate::coordinator::TxnCoordinator;

/// Transactions that outlast this are not waited for. The short ones of busy writers end long before.
const LONG_TRANSACTION: Duration = Duration::from_secs(2);

/// A transactional id, and when its open transaction began.
type OpenTransaction = (String, i64);

/// The suspected places of one check.
pub(super) struct Suspicion {
    /// When a suspicion that nothing has cleared becomes the answer.
    limit: Deadline,
    /// For each place, the transactions that could account for it at first sight, and when to look at them again.
    rivals: BTreeMap<Place, (BTreeSet<OpenTransaction>, Deadline)>,
}

impl Suspicion {
    pub(super) fn new(limit: Deadline) -> Self {
        Self { limit, rivals: BTreeMap::new() }
    }

    pub(super) fn has_lasted(&self) -> bool {
        self.limit.has_passed()
    }

    /// `Closed` if there is no reason to suspect the write any longer, and `Suspected` otherwise.
    ///
    /// A known transaction's own partition has had an election, which is evidence. All that points to a predecessor is
    /// that somebody's transaction is old, and that is none if another writer's long transaction is open there.
    pub(super) async fn weigh(
        &mut self,
        coordinator: &TxnCoordinator,
        place: &Place,
        write: &EarlierWrite,
    ) -> Sighting {
        if write.is_presumed_closed {
            return Sighting::Closed;
        }
        if !write.author.is_predecessor() || write.author.decision(place).is_some() {
            return Sighting::Suspected;
        }
        if self.rivals.get(place).is_some_and(|(rivals, again)| rivals.is_empty() || !again.has_passed()) {
            return Sighting::Suspected;
        }
        // Brokers that cannot list transactions do not skip markers either.
        let Some(mut open) = open_elsewhere(coordinator, place, self.limit).await else { return Sighting::Closed };
        if let Some((earlier, _)) = self.rivals.get(place) {
            open.retain(|transaction| earlier.contains(transaction));
            if !open.is_empty() {
                return Sighting::Closed;
            }
        }
        self.rivals.insert(place.clone(), (open, Deadline::after(LONG_TRANSACTION)));
        Sighting::Suspected
    }
}

/// The visible open transactions of other ids that may hold the place, unless the brokers cannot list them.
async fn open_elsewhere(
    coordinator: &TxnCoordinator,
    place: &Place,
    deadline: Deadline,
) -> Option<BTreeSet<OpenTransaction>> {
    let fan_out = FanOut::hurried(&coordinator.client).until(deadline);
    let filter = ListTransactions { states: vec![TransactionState::Ongoing], ..ListTransactions::default() };
    let listing = list_transactions(&fan_out, &filter).await;
    if listing.gaps.iter().any(|gap| gap.kind() == ErrorKind::Unsupported) {
        return None;
    }
    let ids = listing.transactions.iter().map(|listed| listed.transactional_id().to_owned());
    let others = ids.filter(|id| id != coordinator.id()).collect();
    let mut open = BTreeSet::new();
    for (id, described) in fan_out.ask(&DescribeTransactions, others).await {
        let Ok(Some(described)) = described else { continue };
        let may_hold_it = match place {
            Place::Partition(partition) => described.partitions().binary_search(partition).is_ok(),
            // ACLs hide `__consumer_offsets` from a description too.
            Place::Group(_) => described.state().is_unfinished(),
        };
        if may_hold_it {
            open.insert((id, described.start_time_ms()));
        }
    }
    Some(open)
}
