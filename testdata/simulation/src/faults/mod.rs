//! The storm: everything that a network and a cluster can really do to a client.

mod kafka;
mod requests;

use std::sync::Arc;
use std::time::Duration;

use fencepost_mock::Rule;
use tokio::time::sleep;

use crate::plan::Workload;
use crate::raw;
use crate::workloads::{GROUP, INPUT};
use crate::world::{NODES, TOPIC, World};

/// Sets the rules that hold from the start.
pub(crate) fn prepare(world: &World) {
    raw::shield(&world.broker);
    requests::deny(world);
    requests::slow_down_repairs(world);
    kafka::place_replicas(world);
}

/// Injects faults until the calm, then mends everything. Returns how many struck.
pub(crate) async fn storm(world: Arc<World>) -> u64 {
    let (usual, kafkas_own) = tokio::join!(biased; usual_faults(&world), kafka::faults(&world));
    usual + kafkas_own
}

async fn usual_faults(world: &World) -> u64 {
    let broker = &world.broker;
    let mut rules = Vec::new();
    let mut struck = 0;
    let gap = world.pick(&[40, 150, 500]);
    while world.is_stormy() {
        let node = world.some_node();
        let id = format!("writer-{}", world.below(2));
        let piped = world.plan.workload == Workload::Pipeline;
        let group = if piped { GROUP } else { id.as_str() };
        let topic = if piped { world.pick(&[INPUT, TOPIC]) } else { TOPIC };
        let choice = world.below(24);
        tracing::info!(choice, node, "fault");
        // A change that cannot be made now, such as moving a leader to a stopped node, is no fault.
        let made = match choice {
            0 => broker.stop_node(node).is_ok(),
            1..=3 => broker.start_node(node).is_ok(),
            4 => broker.restart_node(node).is_ok(),
            5 => broker.move_leader(topic, world.some_partition(), node).is_ok(),
            6 => broker.move_transaction_coordinator(&id, node).is_ok(),
            7 => broker.move_group_coordinator(group, node).is_ok(),
            8 => broker.expire_transaction(&id).is_ok(),
            9 if world.plan.changes_level => broker.set_transaction_version(world.pick(&[1, 2])).is_ok(),
            10 => {
                broker.set_marker_delay(world.delay(256));
                true
            }
            _ => {
                rules.push(requests::rule(world));
                false
            }
        };
        struck += u64::from(made);
        sleep(Duration::from_millis(1 + world.below(gap)).min(world.storm_left())).await;
    }
    broker.clear_faults();
    broker.set_marker_delay(Duration::from_millis(1));
    (1..=NODES).for_each(|node| drop(broker.start_node(node)));
    kafka::mend(world);
    struck + rules.iter().map(Rule::hits).sum::<u64>()
}
