//! Killing and freezing clients.

use std::sync::Arc;
use std::time::Duration;

use fencepost_harness::Dice;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::process::Process;
use super::{POLL, Run};
use crate::plan::Phase;

/// Runs one life of a role after another while the storm lasts, and returns those that are still alive.
pub(super) async fn supervise(run: Arc<Run>, role: String, seed: u64) -> Vec<Process> {
    let mut dice = Dice::new(seed);
    let (mut zombies, mut left) = (JoinSet::new(), Vec::new());
    let mut process = Process::start(&run, &role, dice.roll());
    let (kills, freezes) = (format!("kills of {role}"), format!("freezes of {role}"));
    loop {
        // The first round is all that a short run has, so its faults come soon and are brief.
        let is_first_round = run.ledger().counted("rounds") == 0;
        let (killed, frozen) = {
            let ledger = run.ledger();
            (ledger.counted(&kills) > 0, ledger.counted(&freezes) > 0)
        };
        let life = dice.millis(if killed && frozen { 3000..20_000 } else { 2000..5000 });
        storm_for(&run, life, || process.has_ended()).await;
        if run.ledger().phase != Phase::Storm {
            break;
        }
        // A long absence lets the broker time its transactions out.
        let is_long = !is_first_round && dice.one_in(4);
        let absence = dice.millis(if is_long { 12_000..25_000 } else { 0..3000 });
        if process.has_ended() {
            sleep(POLL).await;
        } else if !killed || (frozen && dice.one_in(2)) {
            run.strike(&kills, process.name());
            drop(process);
            storm_for(&run, absence, || false).await;
        } else {
            run.strike(&freezes, process.name());
            process.freeze();
            let run = run.clone();
            let thawed = async move {
                storm_for(&run, absence, || false).await;
                process.thaw();
                process
            };
            if dice.one_in(2) {
                process = thawed.await;
                continue;
            }
            zombies.spawn(thawed);
        }
        left.extend(std::iter::from_fn(|| zombies.try_join_next()).map(|zombie| zombie.expect("no panic")));
        left.retain(|zombie: &Process| !zombie.has_ended());
        process = Process::start(&run, &role, dice.roll());
    }
    left.extend(zombies.join_all().await);
    left.push(process);
    left
}

/// Waits for so long, unless the storm ends or `is_cut_short` first.
async fn storm_for(run: &Run, duration: Duration, is_cut_short: impl Fn() -> bool) {
    let end = Instant::now() + duration;
    while Instant::now() < end && run.ledger().phase == Phase::Storm && !is_cut_short() {
        sleep(POLL).await;
    }
}
