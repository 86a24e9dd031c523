//! A stream engine with checkpoints, whose job crashes, rescales and leaves zombies.

use std::sync::{Arc, Mutex};

use fencepost_client::{Client, Record, Result};
use fencepost_harness::history::Feed;
use fencepost_txn::{CheckpointSink, SinkState};

use super::{TRANSACTION_TIMEOUT, calm};
use crate::process::{self, supervise};
use crate::world::{PARTITIONS, TOPIC, World};

/// The engine's durable storage.
#[derive(Clone, Default)]
struct Storage {
    run: u64,
    positions: [u64; PARTITIONS as usize],
    states: Vec<SinkState>,
}

#[derive(Clone)]
struct Job {
    world: Arc<World>,
    feeds: [Feed; PARTITIONS as usize],
    storage: Arc<Mutex<Storage>>,
}

pub(super) async fn run(world: Arc<World>) -> Result<()> {
    let job =
        Job { feeds: std::array::from_fn(|_| world.history().feed()), world: world.clone(), storage: Arc::default() };
    supervise(&world, |client| {
        let job = job.clone();
        async move { drop(job.run(client).await.inspect_err(|error| tracing::info!(%error, "the job failed"))) }
    })
    .await;
    calm(&world).await;
    job.run(process::client(&world).0).await?;
    let positions = job.storage.lock().expect("no actor panicked").positions;
    job.feeds.into_iter().zip(positions).for_each(|(feed, end)| world.history().fed(feed, end));
    Ok(())
}

impl Job {
    /// One run, from the last durable checkpoint until the calm.
    async fn run(&self, client: Client) -> Result<()> {
        let world = &self.world;
        let Storage { run, mut positions, states } = {
            let mut storage = self.storage.lock().expect("no actor panicked");
            storage.run += 1;
            storage.clone()
        };
        let (workers, mut sinks) = (1 + world.below(3) as usize, Vec::new());
        for worker in 0..workers {
            let inherited: Vec<_> = states.iter().skip(worker).step_by(workers).cloned().collect();
            let builder =
                CheckpointSink::builder(&client, "sink", run, worker as u32).transaction_timeout(TRANSACTION_TIMEOUT);
            sinks.push(builder.recover(&inherited).await?.0);
        }
        for checkpoint in 1.. {
            for _ in 0..world.below(6) {
                let feed = world.below(PARTITIONS as u64) as usize;
                let value = self.feeds[feed].value(positions[feed]);
                sinks[feed % workers].send(TOPIC, Record::new(&value).partition(feed as i32)).await?;
                positions[feed] += 1;
            }
            let mut states = Vec::new();
            for sink in &mut sinks {
                states.push(SinkState::from_bytes(
                    &world.timed("snapshot", 1, sink.snapshot(checkpoint)).await?.to_bytes(),
                )?);
            }
            let last = !world.is_stormy();
            if !last {
                world.pause(512).await;
                // The engine gives some checkpoints up, so that several are pending.
                if world.one_in(4) {
                    continue;
                }
            }
            match &mut *self.storage.lock().expect("no actor panicked") {
                storage if storage.run == run => *storage = Storage { run, positions, states },
                _ => return Ok(()),
            }
            tracing::info!(run, checkpoint, ?positions, "durable");
            for sink in &sinks {
                let committing = sink.commit(checkpoint);
                if last || !world.one_in(3) {
                    committing.await?;
                }
            }
            if last || world.one_in(4) {
                sinks[0].fence_earlier_runs().await?;
            }
            if last {
                break;
            }
        }
        Ok(())
    }
}
