//! The protocol of KIP-848: the coordinator names a target, and each heartbeat says how far the member has come.
//!
//! Every heartbeat carries every field, so one that is lost or repeated needs no care.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencepost_protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicPartitions,
};
use fencepost_protocol::{ErrorCode, Uuid};
use tokio::time::Instant;

use super::problem::{Loss, refusal};
use super::seat::{Handover, Seat};
use super::{Action, Question};
use crate::error::Result;
use crate::runtime::millis;

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
const LEAVING_FOR_NOW: i32 = -2;

/// Topic ids and partition numbers.
type ById = BTreeSet<(Uuid, i32)>;

#[derive(Debug)]
pub(super) struct Reconciler {
    member_id: String,
    epoch: i32,
    target: ById,
    /// What the last heartbeat said that the member owns, or `None` if the next one has other news.
    reported: Option<ById>,
    beating: bool,
    /// The coordinator may hold a place for the member.
    known: bool,
}

impl Reconciler {
    pub(super) fn new(id: Uuid) -> Self {
        let member_id = id.to_string();
        Self { member_id, epoch: JOINING, target: ById::new(), reported: None, beating: false, known: false }
    }

    pub(super) fn advance(&mut self, seat: &mut Seat, now: Instant) {
        if seat.handover == Handover::None && !seat.revoke(|(_, index), id| self.target.contains(&(id, *index))) {
            let names: BTreeMap<_, _> = seat.topics.iter().map(|(name, shape)| (shape.id, name)).collect();
            let named = self.target.iter().filter_map(|(id, index)| Some((((*names.get(id)?).clone(), *index), *id)));
            seat.assign(named.collect());
        }
        let owned: ById = seat.owned.iter().map(|((_, index), id)| (*id, *index)).collect();
        let due = now >= seat.beat_at || self.reported.as_ref() != Some(&owned);
        if self.beating || !due || !seat.take_turn(now) {
            return;
        }
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for (id, index) in &owned {
            topics.entry(*id).or_default().push(*index);
        }
        let topics = topics.into_iter().map(|(id, all)| TopicPartitions::default().topic_id(id).partitions(all));
        let request = self
            .request(seat, self.epoch)
            .rack_id(seat.settings.rack.clone())
            .rebalance_timeout_ms(millis(seat.settings.max_poll_interval))
            .subscribed_topic_names(seat.topics.keys().cloned().collect::<Vec<_>>())
            .server_assignor(seat.settings.server_assignor.clone())
            .topic_partitions(topics.collect::<Vec<_>>());
        seat.ask(Question::Reconcile(request));
        (self.reported, self.beating, self.known) = (Some(owned), true, true);
    }

    fn request(&self, seat: &Seat, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .group_id(&seat.group)
            .member_id(&self.member_id)
            .member_epoch(epoch)
            .instance_id(seat.settings.instance_id.clone())
    }

    pub(super) fn heard(
        &mut self,
        seat: &mut Seat,
        reply: Result<ConsumerGroupHeartbeatResponse>,
        sent: Instant,
    ) -> Result<()> {
        (self.beating, seat.beat_at) = (false, sent);
        let reply = reply?;
        match reply.error {
            ErrorCode::NONE => {}
            code @ (ErrorCode::FENCED_MEMBER_EPOCH | ErrorCode::UNKNOWN_MEMBER_ID) => {
                seat.lose(Some(Loss::Removed { code }));
                return Ok(());
            }
            code @ ErrorCode::GROUP_ID_NOT_FOUND if self.epoch != JOINING => {
                seat.lose(Some(Loss::Removed { code }));
                return Ok(());
            }
            code => return Err(refusal(code, reply.error_message.as_deref())),
        }
        let interval = Duration::from_millis(reply.heartbeat_interval_ms.max(0) as u64);
        seat.beat_at = sent + interval;
        // The coordinator does not tell its session timeout, but it is longer than its interval.
        seat.lease = sent + seat.settings.session_timeout.max(interval * 2);
        if let Some(member_id) = reply.member_id.filter(|member_id| !member_id.is_empty()) {
            self.member_id = member_id;
        }
        if std::mem::replace(&mut self.epoch, reply.member_epoch) != self.epoch {
            seat.identify(self.epoch, &self.member_id);
        }
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.iter();
            let all = topics.flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index)));
            self.target = all.filter(|(_, index)| *index >= 0).collect();
        }
        let known: BTreeSet<_> = seat.topics.values().map(|shape| shape.id).collect();
        if self.target.iter().any(|(id, _)| !known.contains(id)) {
            seat.actions.push(Action::Refresh);
        }
        Ok(())
    }

    pub(super) fn surveyed(&mut self, resubscribed: bool) {
        self.reported.take_if(|_| resubscribed);
    }

    pub(super) fn reset(&mut self) {
        (self.epoch, self.target, self.reported, self.beating) = (JOINING, ById::new(), None, false);
    }

    pub(super) fn leave(&mut self, seat: &Seat) -> Option<ConsumerGroupHeartbeatRequest> {
        self.reset();
        let epoch = if seat.settings.instance_id.is_some() { LEAVING_FOR_NOW } else { LEAVING };
        std::mem::take(&mut self.known).then(|| self.request(seat, epoch))
    }
}
