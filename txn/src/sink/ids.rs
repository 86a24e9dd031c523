//! A sink's transactional ids, and which of them earlier runs left open.

use fencepost_client::{Client, Result};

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
