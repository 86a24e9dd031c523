//! Proving what was decided for records that their owner no longer lists.
//!
//! A Kafka 4 coordinator skips the marker of a partition that has no leader, and completes the transaction
//! (KAFKA-20734). DescribeTransactions cannot tell which transaction such records belong to, and neither can a marker
//! in another partition by itself: under protocol v1, which a client may use on any cluster, an epoch serves many.

mod siblings;

use std::collections::BTreeMap;

use fencepost_client::seam::log::{MarkerCount, TransactionHistory, read_transaction_log};
use fencepost_client::seam::request::FanOut;
use fencepost_client::seam::side_by_side;

use super::survey::Candidate;
use siblings::Siblings;

/// How many owners' histories are read at once.
const WIDTH: usize = 4;

/// Gives each candidate the proof that can be found. Every one has an owner, and records of a single epoch.
pub(super) async fn prove(fan_out: &FanOut<'_>, candidates: Vec<&mut Candidate>) {
    let mut by_producer = BTreeMap::<_, Vec<_>>::new();
    for candidate in candidates {
        by_producer.entry(candidate.blocker.producer_id()).or_default().push(candidate);
    }
    let reading = by_producer.into_values().map(|candidates| prove_by_state_log(fan_out, candidates));
    let uncovered: Vec<_> = side_by_side(WIDTH, reading.collect()).await.into_iter().flatten().collect();

    // A marker of the next epoch exists only if the owner has reached that epoch.
    let has_moved_on = |candidate: &&mut Candidate| {
        candidate.blocker.owner().is_some_and(|owner| owner.producer_epoch() > candidate.blocker.producer_epoch())
    };
    let uncovered: Vec<_> = uncovered.into_iter().filter(has_moved_on).collect();
    if uncovered.is_empty() {
        return;
    }
    let producer_ids = uncovered.iter().map(|candidate| candidate.blocker.producer_id()).collect();
    let mut siblings = Siblings::find(fan_out, &producer_ids).await;
    for candidate in uncovered {
        candidate.proof = siblings.proof(candidate).await;
    }
}

/// Proves what it can of one producer's candidates, and returns those whose epoch the transaction log does not cover.
async fn prove_by_state_log<'c>(fan_out: &FanOut<'_>, candidates: Vec<&'c mut Candidate>) -> Vec<&'c mut Candidate> {
    let owner = &candidates[0].blocker;
    let id = owner.transactional_id().unwrap_or_default();
    let wanted = candidates.iter().map(|found| (found.blocker.producer_epoch(), found.blocker.partition.clone()));
    let history = match read_transaction_log(fan_out, id, TransactionHistory::new(owner.producer_id(), wanted)).await {
        Ok(Some(history)) => history,
        Ok(None) => return candidates,
        Err(error) => {
            tracing::debug!(transactional_id = ?id, %error, "cannot read the transaction log");
            return candidates;
        }
    };
    let mut uncovered = Vec::new();
    for candidate in candidates {
        let epoch = candidate.blocker.producer_epoch();
        candidate.proof = history.proof(epoch, &candidate.blocker.partition, marker_count(candidate));
        if !history.covers(epoch) {
            uncovered.push(candidate);
        }
    }
    uncovered
}

/// How many markers of the records' epoch the partition has, if that is known.
fn marker_count(candidate: &Candidate) -> Option<MarkerCount> {
    let scan = candidate.before_start.as_ref()?;
    // A partition shows a coordinator epoch for a producer from its first marker on.
    let never_had_one = scan.markers.is_empty() && candidate.blocker.producer.coordinator_epoch().is_none();
    scan.marker_count.or(never_had_one.then(MarkerCount::default))
}
