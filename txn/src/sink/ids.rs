//! A sink's transactional ids, and the fencing of those that earlier runs left open.

use std::time::Duration;

use fencepost_client::seam::{Compose, side_by_side};
use fencepost_client::{Client, Result};
use fencepost_protocol::ErrorCode;

use crate::coordinator::Line;
use crate::inquiry::open_transactions;

pub(super) fn id(prefix: &str, run: u64, worker: u32, slot: u32) -> String {
    format!("{prefix}-{run}-{worker}-{slot}")
}

/// The run of an id that [`id`] gives for this prefix, and of no other.
fn run_of(prefix: &str, candidate: &str) -> Option<u64> {
    let mut numbers = candidate.strip_prefix(prefix)?.strip_prefix('-')?.splitn(3, '-');
    let (run, worker, slot) =
        (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
    (id(prefix, run, worker, slot) == candidate).then_some(run)
}

pub(super) async fn open_before(client: &Client, prefix: &str, run: u64) -> Result<Vec<String>> {
    let mut ids = open_transactions(client).await?;
    ids.retain(|id| run_of(prefix, id).is_some_and(|theirs| theirs < run));
    ids.sort();
    Ok(ids)
}

/// Takes each id, which aborts its open transaction. It tries them all before it reports a failure.
pub(crate) async fn fence(client: &Client, ids: &[String]) -> Result<()> {
    let fencing = ids.iter().map(|id| async move {
        let line = Line::new(client, id)?;
        let take = async |seconds| line.init(Duration::from_secs(seconds), None, line.deadline()).await;
        // The timeout is also the deadline of the coordinator's own write, so the short one is only for a low limit.
        let fenced = match take(30).await {
            Err(error) if error.code() == Some(ErrorCode::INVALID_TRANSACTION_TIMEOUT) => take(1).await,
            fenced => fenced,
        };
        fenced.map(drop).map_err(|error| error.during(format!("fence {id:?}")))
    });
    side_by_side(32, fencing.collect()).await.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sinks_own_ids_have_a_run() {
        assert_eq!(run_of("orders", "orders-7-0-2"), Some(7));
        let others = [
            "orders-eu-7-0-2",
            "orders-1-7-0-2",
            "orders-7-0",
            "orders7-0-2",
            "orders-07-0-2",
            "orders-7-0-2-salvage-5-0",
        ];
        assert_eq!(others.map(|id| run_of("orders", id)), [None; 6]);
    }
}
