//! Decides what to ask each broker for.
//!
//! A third of the prefetch budget is shared out among the brokers' polls, and a poll starts only while the queue is
//! within the rest. So idle brokers cannot take the room of a busy one, and even after a full reply the next fetch
//! leaves before the user has begun to read.
//!
//! A broker fills a reply in the order of the request, so the partitions that have waited longest come first. Within a
//! session the order is the broker's, so a poll for a partition that was passed over is made outside the session.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::partition::{NO_EPOCH, Phase};
use super::{Claim, State};
use crate::consumer::assignment::Start;
use crate::consumer::leader::Target;
use crate::consumer::problem::Problem;
use crate::error::Error;

/// Stands for the group's coordinator among the brokers.
const COORDINATOR: i32 = -1;

/// A kind of request. A broker has at most one of each in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::consumer) enum Lane {
    /// The usual fetch, which the broker holds until there are records.
    Poll,
    /// A fetch that is answered at once, for partitions that would otherwise wait out a poll that left without them.
    CatchUp,
    /// ListOffsets, after a seek to a time or to either end.
    LookUp,
    /// OffsetForLeaderEpoch, before the first fetch from a new leader.
    Validate,
    /// OffsetFetch, for partitions that start at the group's offset.
    Recall,
}

/// One request to make.
#[derive(Debug)]
pub(in crate::consumer) struct Order {
    pub(in crate::consumer) node: i32,
    pub(in crate::consumer) lane: Lane,
    pub(in crate::consumer) max_bytes: usize,
    pub(in crate::consumer) in_session: bool,
    pub(in crate::consumer) targets: Vec<Target>,
    pub(super) claims: Vec<Claim>,
    pub(super) sent: Instant,
}

#[derive(Debug, Default)]
pub(in crate::consumer) struct Plan {
    pub(in crate::consumer) orders: Vec<Order>,
    /// When to plan again, if nothing happens before.
    pub(in crate::consumer) wake_at: Option<Instant>,
    /// A leader is missing from the metadata, or the metadata is behind.
    pub(in crate::consumer) refresh: bool,
}

impl State {
    /// `no_metadata` is why the last refresh failed, if it did.
    pub(in crate::consumer) fn plan(&mut self, now: Instant, random: u64, no_metadata: Option<Error>) -> Plan {
        let mut plan = Plan::default();
        let mut brokers = BTreeSet::new();
        let mut ready = BTreeMap::<_, Vec<_>>::new();
        for slot in self.partitions.slots() {
            let partition = &mut self.partitions[slot];
            let leader = partition.topic.leader(partition.index);
            let epoch = leader.as_ref().map(|leader| leader.epoch).ok();
            partition.replica.take_if(|replica| replica.until <= now || Some(replica.leader_epoch) != epoch);
            let replica = partition.replica.map(|replica| replica.node);
            brokers.extend(replica.or(leader.as_ref().map(|leader| leader.node).ok()));
            partition.not_before.take_if(|instant| *instant <= now);
            if !partition.needs_request() || partition.not_before.is_some() {
                continue;
            }
            let leader = match leader {
                Ok(leader) => leader,
                Err(error) => {
                    self.fail(
                        slot,
                        no_metadata.clone().filter(Error::is_locked_out).unwrap_or(error),
                        now,
                        now,
                        random,
                    );
                    plan.refresh = true;
                    continue;
                }
            };
            if partition.topic_id.is_zero() {
                partition.topic_id = leader.topic_id;
            }
            let source = replica.unwrap_or(leader.node);
            let (node, lane, at) = match partition.cursor {
                _ if partition.awaits_committed => (COORDINATOR, Lane::Recall, 0),
                Start::Offset(_) if partition.topic_id != leader.topic_id => {
                    self.halt(slot, Problem::Recreated.into());
                    continue;
                }
                // The offset was read from a later leader than the metadata knows (KIP-320). The earlier one would call
                // it out of range, or serve other records at it.
                Start::Offset(_) if (0..partition.stored_epoch).contains(&leader.epoch) => {
                    let behind = Problem::MetadataBehind { stored: partition.stored_epoch, known: leader.epoch };
                    self.fail(slot, behind.into(), now, now, random);
                    plan.refresh = true;
                    continue;
                }
                Start::Offset(offset) if partition.needs_validation(leader.epoch) => {
                    (leader.node, Lane::Validate, offset)
                }
                Start::Offset(offset) if !self.in_flight.contains_key(&(source, Lane::Poll)) => {
                    (source, Lane::Poll, offset)
                }
                Start::Offset(offset) if partition.eager => (source, Lane::CatchUp, offset),
                Start::Offset(_) => continue,
                start => (leader.node, Lane::LookUp, start.timestamp()),
            };
            if !self.in_flight.contains_key(&(node, lane)) {
                ready.entry((node, lane)).or_default().push((slot, leader, at));
            }
        }

        (self.room_at, self.replan) = (None, false);
        for ((node, lane), mut members) in ready {
            let Some(max_bytes) = self.reserve(node, lane, brokers.len()) else { continue };
            members.sort_by_key(|(slot, ..)| self.partitions[*slot].served);
            let in_session = lane == Lane::Poll && members.iter().all(|(slot, ..)| !self.partitions[*slot].passed_over);
            let mut order =
                Order { node, lane, max_bytes, in_session, targets: Vec::new(), claims: Vec::new(), sent: now };
            for (slot, leader, at) in members {
                let partition = &mut self.partitions[slot];
                (partition.phase, partition.topic_id) = (Phase::Asked, leader.topic_id);
                partition.origin = partition.origin.or(partition.offset());
                partition.stored_epoch = NO_EPOCH;
                let (until, epoch) = (partition.until, partition.cursor_epoch);
                order.targets.push(Target {
                    until,
                    epoch,
                    ..Target::new(&partition.topic, partition.index, leader, at)
                });
                order.claims.push(self.claim(slot));
            }
            plan.orders.push(order);
        }
        let waiting = self.partitions.iter().filter(|partition| partition.needs_request());
        plan.wake_at = waiting.filter_map(|partition| partition.not_before).min();
        plan
    }

    /// Takes the lane and returns how many bytes to ask for, unless they have to wait for the queue to shrink.
    fn reserve(&mut self, node: i32, lane: Lane, brokers: usize) -> Option<usize> {
        let for_polls = self.config.prefetch_bytes / 3;
        let for_queue = self.config.prefetch_bytes - for_polls;
        let share = (for_polls / brokers).min(self.config.fetch_max_bytes);
        let catching_up: usize =
            self.in_flight.iter().filter(|((_, lane), _)| *lane == Lane::CatchUp).map(|(_, bytes)| bytes).sum();
        // Catching up is paid for out of the queue's part.
        let (bytes, room) = match lane {
            Lane::Poll => (share, for_queue.saturating_sub(catching_up)),
            Lane::CatchUp => (share, for_queue.saturating_sub(catching_up + share)),
            Lane::LookUp | Lane::Validate | Lane::Recall => (0, usize::MAX),
        };
        if self.queued_bytes > room {
            self.room_at = self.room_at.max(Some(room));
            return None;
        }
        self.in_flight.insert((node, lane), bytes);
        Some(bytes)
    }
}
