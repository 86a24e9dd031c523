//! Requests and replies that are lost, late, repeated or refused.

use std::sync::atomic::Ordering;
use std::time::Duration;

use fencepost_mock::{ApiKey, ErrorCode, Fault, Rule};

use crate::plan::Workload;
use crate::process::{BLIND, OPERATOR, PROCESS};
use crate::world::World;

const APIS: [ApiKey; 19] = [
    ApiKey::PRODUCE,
    ApiKey::PRODUCE,
    ApiKey::PRODUCE,
    ApiKey::PRODUCE,
    ApiKey::END_TXN,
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
    ApiKey::DESCRIBE_PRODUCERS,
    ApiKey::LIST_OFFSETS,
    ApiKey::OFFSET_COMMIT,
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

/// A quarter of the rules go to these where there may be something to repair.
const REPAIR_APIS: [ApiKey; 4] =
    [ApiKey::WRITE_TXN_MARKERS, ApiKey::WRITE_TXN_MARKERS, ApiKey::DESCRIBE_PRODUCERS, ApiKey::LIST_TRANSACTIONS];

const TO_LEADERS: [ApiKey; 6] = [
    ApiKey::PRODUCE,
    ApiKey::FETCH,
    ApiKey::LIST_OFFSETS,
    ApiKey::OFFSET_FOR_LEADER_EPOCH,
    ApiKey::DESCRIBE_PRODUCERS,
    ApiKey::WRITE_TXN_MARKERS,
];

/// Takes away the rights that the plan leaves out, until the calm. It must come before any other rule.
pub(super) fn deny(world: &World) {
    let plan = world.plan;
    let denials = [
        (BLIND, ApiKey::FETCH, false),
        (BLIND, ApiKey::DESCRIBE_PRODUCERS, false),
        (PROCESS, ApiKey::FETCH, plan.may_fetch),
        (PROCESS, ApiKey::DESCRIBE_PRODUCERS, plan.may_describe_producers),
        (PROCESS, ApiKey::WRITE_TXN_MARKERS, plan.may_write_markers),
    ];
    for (client_id, api, _) in denials.into_iter().filter(|(.., allowed)| !allowed) {
        let code = match api {
            ApiKey::WRITE_TXN_MARKERS => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
            _ => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
        };
        world.broker.on(api).client_id(client_id).always().inject(Fault::Refuse(code));
    }
}

/// Opens a gap between an operator's last look and the arrival of the marker, in which the owner may write.
pub(super) fn slow_down_repairs(world: &World) {
    if world.plan.hangs && world.one_in(2) {
        let delay = Duration::from_millis(100 + world.below(500));
        world.broker.on(ApiKey::WRITE_TXN_MARKERS).client_id(OPERATOR).always().inject(Fault::DelayRequest(delay));
    }
}

pub(super) fn rule(world: &World) -> Rule {
    let plan = world.plan;
    let api = if plan.workload == Workload::Pipeline && world.one_in(2) {
        world.pick(&GROUP_APIS)
    } else if (plan.leaderless || plan.hangs) && world.one_in(4) {
        world.pick(&REPAIR_APIS)
    } else {
        world.pick(&APIS)
    };
    let delay = world.delay(2048);
    let moved = match TO_LEADERS.contains(&api) {
        true => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        false => world.pick(&[ErrorCode::NOT_COORDINATOR, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS]),
    };
    let fault = match (world.below(11), api) {
        (0, _) => Fault::LoseRequest,
        // A partition that has forgotten a producer stores any late batch of it, even one that it has already.
        (1 | 3..=6, ApiKey::PRODUCE) if plan.backdates => Fault::LoseReply,
        (1, _) => Fault::DelayRequest(delay),
        (2, _) => Fault::DelayReply(delay),
        (3..=5, _) => Fault::StrandRequest(delay),
        // TCP repeats nothing, and under v1 nothing could defend against a copy of an answered EndTxn.
        (6, ApiKey::PRODUCE | ApiKey::INIT_PRODUCER_ID) => Fault::RepeatRequest(delay),
        (_, ApiKey::METADATA | ApiKey::FIND_COORDINATOR | ApiKey::LIST_TRANSACTIONS) => Fault::LoseReply,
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
