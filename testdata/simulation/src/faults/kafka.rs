//! The ways in which Kafka itself is wrong, slow or forgetful.

use std::sync::atomic::Ordering;
use std::time::Duration;

use fencepost_mock::RawBatch;
use tokio::time::sleep;

use crate::plan::{Loss, Workload};
use crate::process::{OPERATOR, PROCESS, READER};
use crate::raw;
use crate::workloads::{GROUP, POSITIONS};
use crate::world::{NODES, OFFSETS, PARTITIONS, TOPIC, World};

const THROTTLED: [&str; 3] = [PROCESS, OPERATOR, READER];

/// With one replica, a partition loses its leader with its node, and takes writes while that node is deposed.
pub(super) fn place_replicas(world: &World) {
    if world.plan.leaderless && world.one_in(2) {
        world
            .broker
            .move_replicas(TOPIC, world.some_partition(), &[world.some_node()])
            .expect("a node and a partition");
    }
}

/// Injects the faults of the plan, each at its own pace, until the calm. Returns how many struck.
pub(super) async fn faults(world: &World) -> u64 {
    let plan = world.plan;
    let struck = tokio::join!(
        biased;
        repeat(world, plan.leaderless, remove_leader),
        repeat(world, plan.deposes, depose),
        repeat(world, plan.throttles, throttle),
        repeat(world, plan.expires, expire),
        repeat(world, plan.loss == Loss::UncleanElections, elect_unclean),
        repeat(world, plan.loss == Loss::Retention, delete_old_records),
    );
    <[u64; 6]>::from(struck).iter().sum()
}

/// Gives every partition a leader, and lifts the quotas. The nodes must be running.
pub(super) fn mend(world: &World) {
    let broker = &world.broker;
    let partitions = (0..PARTITIONS).map(|index| (TOPIC, index)).chain((0..NODES).map(|index| (OFFSETS, index)));
    for (topic, index) in partitions.chain([(POSITIONS, 0)]) {
        if matches!(broker.leader(topic, index), Ok(None)) {
            broker.move_leader(topic, index, 1).expect("the node runs");
        }
    }
    THROTTLED.into_iter().for_each(|client_id| set_quotas(world, client_id, None));
}

async fn repeat(world: &World, planned: bool, fault: impl AsyncFn(&World) -> bool) -> u64 {
    let mut struck = 0;
    let gap = world.pick(&[300, 1500]);
    while planned && pass(world, 1 + world.below(gap)).await {
        struck += u64::from(fault(world).await);
    }
    struck
}

/// Waits, and tells whether the storm still lasts.
async fn pass(world: &World, millis: u64) -> bool {
    sleep(Duration::from_millis(millis).min(world.storm_left())).await;
    world.is_stormy()
}

async fn remove_leader(world: &World) -> bool {
    let broker = &world.broker;
    let group = match world.plan.workload {
        Workload::Pipeline => GROUP,
        Workload::Source => "source",
        _ => "writer-0",
    };
    let (topic, index) = match world.below(8) {
        0 => (OFFSETS, broker.offsets_partition(group)),
        1 => (OFFSETS, world.some_node() - 1),
        2 | 3 if world.plan.workload == Workload::Source => (POSITIONS, 0),
        _ => (TOPIC, world.some_partition()),
    };
    tracing::info!(topic, index, "a partition loses its leader");
    let removed = broker.remove_leader(topic, index).is_ok();
    // A slow marker is more likely to fall into the gap.
    if world.one_in(4) {
        broker.set_marker_delay(Duration::from_millis(world.below(200)));
    }
    let longest = world.pick(&[100, 500, 2000]);
    if pass(world, world.below(longest)).await {
        let first = world.some_node();
        let node = (0..NODES)
            .map(|step| (first + step) % NODES + 1)
            .find(|&node| broker.move_leader(topic, index, node).is_ok());
        tracing::info!(topic, index, node, "it has a leader again");
    }
    removed
}

async fn depose(world: &World) -> bool {
    let broker = &world.broker;
    let coordinator = broker.transaction_coordinator(world.pick(&["writer-0", "writer-0", "foreign"]));
    let node = coordinator.filter(|_| world.one_in(2)).unwrap_or_else(|| world.some_node());
    if broker.depose_node(node).is_err() {
        return false;
    }
    tracing::info!(node, "deposed");
    world.deposed.store(node, Ordering::Relaxed);
    if pass(world, world.below(3000)).await {
        tracing::info!(node, "rejoins");
        broker.start_node(node).expect("a node");
    }
    world.deposed.store(0, Ordering::Relaxed);
    true
}

async fn throttle(world: &World) -> bool {
    let client_id = world.pick(&[PROCESS, PROCESS, OPERATOR, READER]);
    let rate = world.pick(&[Some(1000), Some(3000), Some(10_000), None]);
    tracing::info!(client_id, rate, "quota");
    set_quotas(world, client_id, rate);
    rate.is_some()
}

fn set_quotas(world: &World, client_id: &str, rate: Option<u64>) {
    world.broker.set_fetch_quota(client_id, rate).expect("a valid rate");
    world.broker.set_produce_quota(client_id, rate).expect("a valid rate");
}

async fn expire(world: &World) -> bool {
    let choice = world.below(3);
    tracing::info!(choice, "expiry");
    match choice {
        0 => {
            let ids = raw::transactional_ids(&world.broker).await;
            return !ids.is_empty() && world.broker.expire_transactional_id(&world.pick(&ids)).is_ok();
        }
        // Without its offsets, a group rightly reads its input again.
        1 if matches!(world.plan.workload, Workload::Writers(_)) => world.broker.expire_offsets(),
        _ => world.broker.expire_producers(),
    }
    true
}

async fn elect_unclean(world: &World) -> bool {
    let partition = world.some_partition();
    let batches = world.broker.batches(TOPIC, partition).unwrap_or_default();
    let Some(end) = batches.iter().rev().nth(world.below(4) as usize).map(RawBatch::base_offset) else { return false };
    world.elect_unclean(partition, world.some_node(), end).is_ok()
}

async fn delete_old_records(world: &World) -> bool {
    let partition = world.some_partition();
    let mut batches = world.broker.batches(TOPIC, partition).unwrap_or_default();
    batches.truncate(batches.len().saturating_sub(world.below(6) as usize));
    let Some(start) = batches.last().map(|batch| batch.last_offset() + 1) else { return false };
    world.expire_records(partition, start);
    true
}
