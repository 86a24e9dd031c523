//! A job with checkpoints, which has another number of workers in each run.

use fencepost_client::{Client, Record, Result};
use fencepost_harness::Dice;
use fencepost_harness::history::History;
use fencepost_txn::{CheckpointSink, SinkState};
use tokio::time::sleep;

use super::TRANSACTION_TIMEOUT;
use super::line::{ask, number, partitions, phase};
use crate::plan::{Feeds, MOST_PARTITIONS, Phase, SUNK};

/// One run, from the last durable checkpoint.
pub(super) async fn run(client: &Client, job: usize, dice: &mut Dice, is_last: bool) -> Result<()> {
    let (feeds, restored) = (Feeds::new(&mut History::default()).sunk[job], ask(format_args!("restore {job}")));
    let (run, (positions, states)) = (number(&restored[0]) as u64, restored[1..].split_at(MOST_PARTITIONS));
    let mut positions: Vec<_> = positions.iter().map(|position| number(position) as u64).collect();
    let states = states.iter().map(|state| state.parse()).collect::<Result<Vec<SinkState>>>()?;

    let (workers, mut sinks) = (1 + dice.below(2), Vec::new());
    for worker in 0..workers {
        let inherited: Vec<_> = states.iter().skip(worker).step_by(workers).cloned().collect();
        let builder = CheckpointSink::builder(client, format!("sink{job}"), run, worker as u32);
        let (sink, recovered) = builder.transaction_timeout(TRANSACTION_TIMEOUT).recover(&inherited).await?;
        recovered.committed().iter().for_each(|_| drop(ask(format_args!("count sinks' tokens resumed"))));
        recovered.salvaged().iter().for_each(|_| drop(ask(format_args!("count sinks' tokens salvaged"))));
        sinks.push(sink);
    }

    let mut gave_up_last = false;
    for checkpoint in 1.. {
        for partition in 0..partitions() {
            for _ in 0..usize::from(is_last) + dice.below(4) {
                let value = feeds[partition].value(positions[partition]);
                sinks[partition % workers].send(SUNK, Record::new(&value).partition(partition as i32)).await?;
                positions[partition] += 1;
            }
        }
        let mut stored: Vec<_> = positions.iter().map(u64::to_string).collect();
        for sink in &mut sinks {
            stored.push(sink.snapshot(checkpoint).await?.to_string());
        }
        let goes_on = phase() == Phase::Storm;
        sleep(dice.millis(0..300)).await;
        // The engine gives some checkpoints up, so that two are pending.
        gave_up_last = goes_on && !gave_up_last && dice.one_in(5);
        if gave_up_last {
            continue;
        }
        if ask(format_args!("checkpoint {job} {run} {}", stored.join(" "))) != ["stored"] {
            break;
        }
        sleep(dice.millis(0..500)).await;
        for sink in &sinks {
            sink.commit(checkpoint).await?;
        }
        ask(format_args!("count commits of sink-{job}"));
        if checkpoint < 3 || dice.one_in(4) {
            sinks[0].fence_earlier_runs().await?;
        }
        if !goes_on {
            break;
        }
    }
    Ok(())
}
