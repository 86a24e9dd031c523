//! An idempotent producer outside transactions, which lives through the whole run.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fencepost_client::{Client, Compression, ErrorClass, Producer, Record, Result};
use fencepost_harness::history::Claim;
use fencepost_mock::ErrorCode;
use tokio::task::JoinSet;

use crate::plan::Loss;
use crate::process;
use crate::world::{PARTITIONS, TIMEOUT, TOPIC, World};

const STREAM: u64 = 100;
const LONG_AGO: i64 = 1_700_000_000_000;

pub(super) async fn run(world: Arc<World>) -> Result<()> {
    let (client, _) = process::client(&world);
    let producer = send_through_the_storm(&world, &client).await?;
    super::calm(&world).await;

    if world.plan.loss == Loss::UncleanElections {
        // A partition that has lost the producer's last batches refuses the next, whose outcome may then be unknown.
        let mut deliveries = JoinSet::new();
        for partition in 0..PARTITIONS {
            send(&world, &producer, partition, &mut deliveries).await;
        }
        deliveries.join_all().await;
    }
    drop(producer.flush().await);
    let mut deliveries = JoinSet::new();
    for _ in 0..6 {
        send(&world, &producer, world.some_partition(), &mut deliveries).await;
    }
    assert_eq!(deliveries.len(), 6);
    deliveries.join_all().await.into_iter().collect::<Result<()>>()?;
    producer.close().await
}

pub(super) async fn send_through_the_storm(world: &Arc<World>, client: &Client) -> Result<Producer> {
    let producer = Producer::builder(client)
        .linger(Duration::from_millis(world.pick(&[0, 5])))
        .batch_bytes(world.pick(&[80, 120, 1000]))
        .buffer_bytes(world.pick(&[8 << 10, 1 << 20]))
        .compression(world.pick(&[Compression::None, Compression::None, Compression::Lz4]))
        .delivery_timeout(TIMEOUT / world.pick(&[1, 8]))
        .build_lazy()?;
    let mut deliveries = JoinSet::new();
    while world.is_stormy() {
        for _ in 0..world.below(12) {
            send(world, &producer, world.some_partition(), &mut deliveries).await;
        }
        if world.one_in(10) {
            world.or_cancel("flush", 1, producer.flush()).await;
        }
        world.pause(1024).await;
    }
    deliveries.join_all().await;
    Ok(producer)
}

async fn send(world: &Arc<World>, producer: &Producer, partition: i32, deliveries: &mut JoinSet<Result<()>>) {
    let unit = world.history().unit(STREAM);
    let (value, number) = world.history().value(unit);
    let mut record = Record::new(&value).partition(partition);
    if world.plan.backdates && !world.one_in(8) {
        // A partition takes the producer of such a record for one that has long been idle.
        record = record.timestamp(LONG_AGO);
    }
    let Some(Ok(delivery)) = world.or_cancel("send", 2, producer.send(TOPIC, record)).await else { return };
    world.history().taken(unit, number);
    world.history().may_commit(unit);
    let world = world.clone();
    deliveries.spawn(async move {
        let delivered = world.timed("a delivery", 1, delivery).await.map(drop);
        match &delivered {
            Ok(()) => world.history().claim(unit, Claim::Committed, "delivered"),
            Err(error) if error.class() == ErrorClass::OutcomeUnknown => {}
            // No client can know that a copy was stored between two refusals, the second of them made up.
            Err(error)
                if error.code() == Some(ErrorCode::INVALID_RECORD) && world.repeats_writes.load(Ordering::Relaxed) => {}
            Err(error) => world.history().claim(unit, Claim::NotCommitted, error.to_string()),
        }
        delivered
    });
}
