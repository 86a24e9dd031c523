//! The storm: everything that a network and a cluster can really do to a client.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fencepost_mock::{ApiKey, ErrorCode, Fault, Rule};
use tokio::time::sleep;

use crate::workloads::{GROUP, INPUT};
use crate::world::{NODES, PARTITIONS, TOPIC, World};

const APIS: [ApiKey; 14] = [
    ApiKey::PRODUCE,
    ApiKey::PRODUCE,
    ApiKey::PRODUCE,
    ApiKey::END_TXN,
    ApiKey::END_TXN,
    ApiKey::END_TXN,
    ApiKey::ADD_PARTITIONS_TO_TXN,
    ApiKey::ADD_OFFSETS_TO_TXN,
    ApiKey::TXN_OFFSET_COMMIT,
    ApiKey::INIT_PRODUCER_ID,
    ApiKey::FETCH,
    ApiKey::METADATA,
    ApiKey::FIND_COORDINATOR,
    ApiKey::DESCRIBE_TRANSACTIONS,
];

/// Half of the rules go to these where there is a group.
const GROUP_APIS: [ApiKey; 12] = [
    ApiKey::JOIN_GROUP,
    ApiKey::SYNC_GROUP,
    ApiKey::HEARTBEAT,
    ApiKey::LEAVE_GROUP,
    ApiKey::CONSUMER_GROUP_HEARTBEAT,
    ApiKey::CONSUMER_GROUP_HEARTBEAT,
    ApiKey::OFFSET_FETCH,
    ApiKey::OFFSET_FOR_LEADER_EPOCH,
    ApiKey::LIST_OFFSETS,
    ApiKey::FETCH,
    ApiKey::TXN_OFFSET_COMMIT,
    ApiKey::TXN_OFFSET_COMMIT,
];

/// Injects faults until the calm, then mends everything. Returns how many struck.
pub(crate) async fn storm(world: Arc<World>, may_change_level: bool, piped: bool) -> u64 {
    let broker = &world.broker;
    let (mut rules, mut struck) = (Vec::new(), 0);
    let gap = world.pick(&[40, 150, 500]);
    while world.is_stormy() {
        let node = 1 + world.below(NODES as u64) as i32;
        let id = format!("writer-{}", world.below(2));
        let (group, topic) = if piped { (GROUP, world.pick(&[INPUT, TOPIC])) } else { (id.as_str(), TOPIC) };
        let choice = world.below(24);
        tracing::info!(choice, node, "fault");
        // A change that cannot be made now, such as moving a leader to a stopped node, is no fault.
        let made = match choice {
            0 => broker.stop_node(node).is_ok(),
            1..=3 => broker.start_node(node).is_ok(),
            4 => broker.restart_node(node).is_ok(),
            5 => broker.move_leader(topic, world.below(PARTITIONS as u64) as i32, node).is_ok(),
            6 => broker.move_transaction_coordinator(&id, node).is_ok(),
            7 => broker.move_group_coordinator(group, node).is_ok(),
            8 => broker.expire_transaction(&id).is_ok(),
            9 if may_change_level => broker.set_transaction_version(world.pick(&[1, 2])).is_ok(),
            10 => {
                broker.set_marker_delay(world.delay(256));
                true
            }
            _ => {
                rules.push(rule(&world, if piped && world.one_in(2) { &GROUP_APIS } else { &APIS }));
                false
            }
        };
        struck += u64::from(made);
        sleep(Duration::from_millis(1 + world.below(gap))).await;
    }
    broker.clear_faults();
    broker.set_marker_delay(Duration::from_millis(1));
    (1..=NODES).for_each(|node| drop(broker.start_node(node)));
    struck + rules.iter().map(Rule::hits).sum::<u64>()
}

fn rule(world: &World, apis: &[ApiKey]) -> Rule {
    let (api, delay) = (world.pick(apis), world.delay(2048));
    let of_partitions =
        matches!(api, ApiKey::PRODUCE | ApiKey::FETCH | ApiKey::LIST_OFFSETS | ApiKey::OFFSET_FOR_LEADER_EPOCH);
    let moved = if of_partitions { ErrorCode::NOT_LEADER_OR_FOLLOWER } else { ErrorCode::NOT_COORDINATOR };
    let fault = match (world.below(11), api) {
        (0, _) => Fault::LoseRequest,
        (1, _) => Fault::DelayRequest(delay),
        (2, _) => Fault::DelayReply(delay),
        (3..=5, _) => Fault::StrandRequest(delay),
        // TCP repeats nothing, and under v1 nothing could defend against a copy of an answered EndTxn.
        (6, ApiKey::PRODUCE | ApiKey::INIT_PRODUCER_ID) => Fault::RepeatRequest(delay),
        (_, ApiKey::METADATA | ApiKey::FIND_COORDINATOR) => Fault::LoseReply,
        (7, ApiKey::PRODUCE) => Fault::Refuse(world.pick(&[ErrorCode::NOT_ENOUGH_REPLICAS, ErrorCode::INVALID_RECORD])),
        (8, ApiKey::PRODUCE) => {
            Fault::FailAfter(world.pick(&[ErrorCode::REQUEST_TIMED_OUT, ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND]))
        }
        (7, _) => Fault::Refuse(moved),
        (8 | 9, _) => Fault::FailAfter(moved),
        _ => Fault::LoseReply,
    };
    let repeats_writes = api == ApiKey::PRODUCE && matches!(fault, Fault::RepeatRequest(_));
    world.repeats_writes.fetch_or(repeats_writes, Ordering::Relaxed);
    let times = world.pick(&[1, 1, 1, 1, 2, 3, 16]);
    tracing::info!(%api, ?fault, times, "rule");
    world.broker.on(api).skip(world.below(3)).times(times).inject(fault)
}
