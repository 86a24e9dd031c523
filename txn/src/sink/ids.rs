//! A sink's transactional ids, and which of them earlier runs left open.

use fencepost_client::{Client, Result};

use crate::inquiry::open_transactions;

pub(super) fn id(prefix: &str, run: u64, worker: u32, slot: u32) -> String {
    format!("{prefix}-{run}-{worker}-{slot}")
}

/// The ids whose open transactions never commit, once the tokens of one restored state are resolved.
#[derive(Clone, Debug)]
pub(crate) struct Abandoned {
    pub(super) prefix: String,
    pub(super) restored_run: u64,
    pub(super) worker: u32,
    /// The run that recovers, or 0 if it has another prefix.
    pub(super) current_run: u64,
}

impl Abandoned {
    /// Only the restored checkpoint can name an earlier run's transaction, and only its own run's. Another worker's
    /// state may name any id of that worker.
    pub(crate) fn contains(&self, transactional_id: &str) -> bool {
        run_and_worker(&self.prefix, transactional_id).is_some_and(|(run, worker)| {
            if run == self.restored_run { worker == self.worker } else { run < self.current_run }
        })
    }
}

fn run_of(prefix: &str, candidate: &str) -> Option<u64> {
    run_and_worker(prefix, candidate).map(|(run, _)| run)
}

/// The run and the worker of an id that [`id`] gives for this prefix, and of no other.
fn run_and_worker(prefix: &str, candidate: &str) -> Option<(u64, u32)> {
    let mut numbers = candidate.strip_prefix(prefix)?.strip_prefix('-')?.splitn(3, '-');
    let (run, worker, slot) =
        (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
    (id(prefix, run, worker, slot) == candidate).then_some((run, worker))
}

pub(super) async fn open_before(client: &Client, prefix: &str, run: u64) -> Result<Vec<String>> {
    let mut ids = open_transactions(client, &format!("{prefix}-")).await?;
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
