//! An operator who looks for stuck transactions and repairs them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fencepost_admin::{Admin, Blocker, Repair, Scan, Verdict};
use fencepost_client::Result;
use tokio::time::sleep;

use crate::plan::Loss;
use crate::process::{self, OPERATOR};
use crate::world::{NODES, OFFSETS, PARTITIONS, TOPIC, World};

/// Applies whatever `stuck` would print, without a thought, for as long as the storm lasts.
pub(super) async fn repair_by_default(world: Arc<World>) -> Result<()> {
    while world.is_stormy() {
        // Each run of the command is a new client, which believes the broker that it asks first.
        let admin = Admin::new(&process::named(&world, OPERATOR).0);
        if let Ok(diagnosis) = admin.diagnose(scan()).await {
            for repair in diagnosis.blockers().iter().filter_map(Blocker::repair) {
                world.pause(256).await;
                apply(&world, &admin, &repair).await;
            }
        }
        sleep(Duration::from_millis(world.below(1500))).await;
    }
    Ok(())
}

/// Once the faults have stopped, repairs what is left. Where a person must choose, this one knows the right marker.
pub(super) async fn clean_up(world: Arc<World>) -> Result<()> {
    let repaired = repair_the_rest(world.clone()).await;
    world.is_cleaned_up.store(true, Ordering::Relaxed);
    repaired
}

/// Comes back for records whose marker an election cut. No repair is offered while their owner has a transaction open,
/// and one that a delayed request opened under a salvager's id outlasts [`clean_up`].
pub(super) async fn come_back(world: &Arc<World>) -> Result<()> {
    let is_open = |partition| world.log(TOPIC, partition).has_open_transaction();
    if world.plan.loss == Loss::UncleanElections && (0..PARTITIONS).any(is_open) {
        repair_the_rest(world.clone()).await?;
    }
    Ok(())
}

pub(super) async fn repair_the_rest(world: Arc<World>) -> Result<()> {
    sleep(world.storm_left() + Duration::from_millis(2100)).await;
    let mut admin = None;
    for _ in 0..8 {
        if !may_be_stuck(&world) {
            break;
        }
        let admin = admin.get_or_insert_with(|| Admin::new(&process::named(&world, OPERATOR).0));
        for blocker in admin.diagnose(scan()).await?.blockers() {
            if let Some(repair) = blocker.repair().or_else(|| forced_repair(&world, blocker)) {
                apply(&world, admin, &repair).await;
            }
        }
        // A transaction that is still open may turn out to have left something behind.
        sleep(Duration::from_secs(2)).await;
    }
    Ok(())
}

fn scan() -> Scan {
    Scan::new().settle(Duration::from_millis(50))
}

async fn apply(world: &World, admin: &Admin, repair: &Repair) {
    tracing::info!(?repair, "repairing");
    match admin.repair(repair).await {
        Ok(blocker) => {
            tracing::info!(verdict = %blocker.verdict(), "repaired");
            world.count_repair();
        }
        Err(error) => tracing::info!(%error, "not repaired"),
    }
}

fn forced_repair(world: &World, blocker: &Blocker) -> Option<Repair> {
    if !matches!(blocker.verdict(), Verdict::Undecided | Verdict::NoOwner) {
        return None;
    }
    let place = (blocker.topic(), blocker.partition(), blocker.start_offset());
    let skipped = world.broker.skipped_markers();
    let committed =
        skipped.iter().any(|it| it.committed && (it.topic.as_str(), it.partition, it.first_offset) == place);
    let was_cut = blocker.topic() == TOPIC && world.history().has_lost_its_commit(place.1 as usize, place.2);
    // A leader does not verify a batch of a producer that has a transaction open. So once an election has cut a commit
    // marker and the abort marker after it, a late batch of the aborted transaction joins the committed records.
    let is_mixed = was_cut && world.history().forbids_commit(place.1 as usize, &world.log(TOPIC, place.1), place.2);
    let marker = if committed || (was_cut && !is_mixed) { Repair::commit } else { Repair::abort };
    Some(marker(blocker.topic(), blocker.partition()).of(blocker).force(true))
}

/// A scan costs more than the rest of a quiet seed, so it is left out where nothing can be found.
fn may_be_stuck(world: &World) -> bool {
    if world.plan.hangs || world.plan.loss == Loss::UncleanElections {
        return (0..PARTITIONS).any(|partition| world.log(TOPIC, partition).has_open_transaction())
            || (0..NODES).any(|partition| world.log(OFFSETS, partition).has_open_transaction());
    }
    let is_open = |topic: &str, partition, offset| world.log(topic, partition).is_committed(offset).is_none();
    world.broker.skipped_markers().iter().any(|it| is_open(&it.topic, it.partition, it.first_offset))
}
