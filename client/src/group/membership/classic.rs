//! The classic protocol.
//!
//! ```text
//! Out --> Joining --> (the leader: Describing) --> Syncing --> Stable
//!  ^                                                             |
//!  +---------- a rebalance, once the user has let go ------------+
//! ```
//!
//! Heartbeats go on through a rebalance, so that a member which keeps its partitions knows that it is still counted.

use std::collections::BTreeMap;

use bytes::Bytes;
use fencepost_protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, LATEST_VERSION, PROTOCOL_TYPE,
};
use fencepost_protocol::messages::heartbeat::{HeartbeatRequest, HeartbeatResponse};
use fencepost_protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse};
use fencepost_protocol::messages::leave_group::{LeaveGroupRequest, MemberIdentity};
use fencepost_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment, SyncGroupResponse};
use fencepost_protocol::{ErrorCode, Uuid};
use tokio::time::Instant;

use super::leader::{Election, by_topic, flatten};
use super::problem::{Loss, Unusable, refusal};
use super::seat::{Handover, Seat};
use super::{Action, Catalog, Question};
use crate::error::Result;
use crate::group::Assignor;
use crate::runtime::millis;

#[derive(Debug, Default)]
pub(super) struct Classic {
    phase: Phase,
    /// Empty until the coordinator gives one.
    member_id: String,
    /// The last generation joined, and the name of its assignor.
    generation: Option<(i32, String)>,
    /// The generation that gave the owned partitions.
    assigned_in: Option<i32>,
    /// The present generation will not do.
    rejoin: bool,
    /// For the leader, the metadata on which the assignment rests.
    basis: Option<Catalog>,
    /// A heartbeat is in flight, and whether the member has been stable since it left.
    beating: Option<bool>,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Out,
    Joining,
    Describing(Election),
    Syncing,
    Stable,
}

impl Classic {
    pub(super) fn advance(&mut self, seat: &mut Seat, now: Instant) {
        if self.rejoin && matches!(self.phase, Phase::Stable) {
            self.phase = Phase::Out;
        }
        if matches!(self.phase, Phase::Out) && seat.handover == Handover::None {
            let cooperates = seat.settings.cooperates();
            if !seat.revoke(|_, _| cooperates) && seat.take_turn(now) {
                self.join(seat);
            }
        }
        if let Some((generation, _)) = self.generation
            && self.beating.is_none()
            && now >= seat.beat_at
        {
            self.beating = Some(matches!(self.phase, Phase::Stable));
            seat.beat_at = now + seat.settings.heartbeat_interval();
            let request = HeartbeatRequest::default()
                .group_id(&seat.group)
                .generation_id(generation)
                .member_id(&self.member_id)
                .group_instance_id(seat.settings.instance_id.clone());
            seat.ask(Question::Heartbeat(request));
        }
    }

    fn join(&mut self, seat: &mut Seat) {
        (self.phase, self.rejoin, self.basis) = (Phase::Joining, false, None);
        self.beating = self.beating.map(|_| false);
        let generation = self.assigned_in.unwrap_or(-1);
        let subscription = ConsumerProtocolSubscription::default()
            .topics(seat.topics.keys().cloned().collect())
            .owned_partitions(by_topic(seat.owned.keys()))
            .generation_id(generation)
            .rack_id(seat.settings.rack.clone());
        let protocol = |assignor: &Assignor| {
            // Leaders from before the subscription had a generation look for it here.
            let sticky = *assignor == Assignor::CooperativeSticky;
            let user_data = sticky.then(|| Bytes::copy_from_slice(&generation.to_be_bytes()));
            let metadata = subscription.clone().user_data(user_data).to_bytes(LATEST_VERSION)?;
            Ok(JoinGroupRequestProtocol::default().name(assignor.name()).metadata(metadata))
        };
        let protocols = match seat.settings.assignors.iter().map(protocol).collect() {
            Ok(protocols) => protocols,
            Err(source) => {
                seat.lose(None);
                seat.failed = true;
                return seat.actions.push(Action::Fail(Unusable::Unwritable { source }.into()));
            }
        };
        let request = JoinGroupRequest::default()
            .group_id(&seat.group)
            .session_timeout_ms(millis(seat.settings.session_timeout))
            .rebalance_timeout_ms(millis(seat.settings.max_poll_interval))
            .member_id(&self.member_id)
            .group_instance_id(seat.settings.instance_id.clone())
            .protocol_type(PROTOCOL_TYPE)
            .protocols(protocols);
        seat.ask(Question::Join(request));
    }

    pub(super) fn joined(&mut self, seat: &mut Seat, reply: Result<JoinGroupResponse>) -> Result<()> {
        self.phase = Phase::Out;
        let reply = reply?;
        match reply.error {
            ErrorCode::NONE => self.member_id.clone_from(&reply.member_id),
            ErrorCode::MEMBER_ID_REQUIRED => {
                self.member_id = reply.member_id;
                return Ok(());
            }
            code => return self.refused(seat, code),
        }
        if self.missed_a_generation(seat, reply.generation_id) {
            seat.lose(Some(Loss::Skipped));
            return Ok(());
        }
        let chosen = reply.protocol_name.clone().unwrap_or_default();
        let assignor = seat.settings.assignors.iter().copied().find(|assignor| assignor.name() == chosen);
        let assignor = assignor.ok_or_else(|| Unusable::Assignor { chosen: chosen.clone() })?;
        self.generation = Some((reply.generation_id, chosen));
        if reply.leader == reply.member_id {
            let election = Election::read(assignor, reply)?;
            seat.ask(Question::Describe(election.topics()));
            self.phase = Phase::Describing(election);
        } else {
            self.sync(seat, Vec::new());
        }
        Ok(())
    }

    /// A static member whose join is late keeps its place, but the leader sees only what it owned at its join before. So
    /// others may have read its partitions since, and the new generation would let it commit over them. Any other member
    /// that is late is removed, and hears so.
    fn missed_a_generation(&self, seat: &Seat, generation: i32) -> bool {
        let skipped = self.generation.as_ref().is_some_and(|(last, _)| generation > last.saturating_add(1));
        skipped && seat.settings.instance_id.is_some() && !seat.owned.is_empty()
    }

    pub(super) fn described(&mut self, seat: &mut Seat, catalog: Result<Catalog>) -> Result<()> {
        if let Phase::Describing(election) = std::mem::take(&mut self.phase) {
            let assignments = election.assign(self.basis.insert(catalog?))?;
            self.sync(seat, assignments);
        }
        Ok(())
    }

    fn sync(&mut self, seat: &mut Seat, assignments: Vec<SyncGroupRequestAssignment>) {
        let Some((generation, assignor)) = self.generation.clone() else { return };
        self.phase = Phase::Syncing;
        let request = SyncGroupRequest::default()
            .group_id(&seat.group)
            .generation_id(generation)
            .member_id(&self.member_id)
            .group_instance_id(seat.settings.instance_id.clone())
            .protocol_type(PROTOCOL_TYPE.to_owned())
            .protocol_name(assignor)
            .assignments(assignments);
        seat.ask(Question::Sync(request));
    }

    pub(super) fn synced(&mut self, seat: &mut Seat, reply: Result<SyncGroupResponse>, sent: Instant) -> Result<()> {
        self.phase = Phase::Out;
        let reply = reply?;
        let Some((generation, _)) = self.generation.as_ref().filter(|_| reply.error.is_ok()) else {
            return self.refused(seat, reply.error);
        };
        // A member that the leader left out gets no bytes at all.
        let assignment = match &reply.assignment {
            bytes if bytes.is_empty() => ConsumerProtocolAssignment::default(),
            bytes => ConsumerProtocolAssignment::from_bytes(bytes).map_err(|source| Unusable::Assignment { source })?,
        };
        let mut share = flatten(assignment.assigned_partitions);
        (self.phase, self.assigned_in) = (Phase::Stable, Some(*generation));
        seat.lease = seat.lease.max(sent + seat.settings.session_timeout);
        seat.identify(*generation, &self.member_id);

        // A static member that comes back with fewer topics can be given its old share.
        let given = share.len();
        share.retain(|(topic, partition)| seat.topics.contains_key(topic) && *partition >= 0);
        self.rejoin |= share.len() < given;
        self.rejoin |= seat.revoke(|partition, _| share.contains(partition));
        seat.assign(share.into_iter().map(|partition| (partition, Uuid::ZERO)).collect::<BTreeMap<_, _>>());
        Ok(())
    }

    pub(super) fn heard(&mut self, seat: &mut Seat, reply: Result<HeartbeatResponse>, sent: Instant) -> Result<()> {
        let current = self.beating.take() == Some(true);
        let code = reply?.error;
        if matches!(code, ErrorCode::NONE | ErrorCode::REBALANCE_IN_PROGRESS) {
            seat.lease = seat.lease.max(sent + seat.settings.session_timeout);
        }
        // One that crossed a join speaks of a generation that is over, and the join's own answer says more.
        let joining = matches!(self.phase, Phase::Joining | Phase::Describing(_) | Phase::Syncing);
        let waiting_for_user = !joining && seat.handover != Handover::None && code == ErrorCode::UNKNOWN_MEMBER_ID;
        if code.is_ok() || !(current || waiting_for_user) { Ok(()) } else { self.refused(seat, code) }
    }

    fn refused(&mut self, seat: &mut Seat, code: ErrorCode) -> Result<()> {
        match code {
            ErrorCode::REBALANCE_IN_PROGRESS => self.rejoin = true,
            ErrorCode::ILLEGAL_GENERATION | ErrorCode::UNKNOWN_MEMBER_ID => {
                if code == ErrorCode::UNKNOWN_MEMBER_ID {
                    self.member_id.clear();
                }
                seat.lose(Some(Loss::Removed { code }));
            }
            _ => return Err(refusal(code, None)),
        }
        Ok(())
    }

    pub(super) fn surveyed(&mut self, resubscribed: bool, described: &Catalog) {
        self.rejoin |= resubscribed || self.basis.as_ref().is_some_and(|basis| basis != described);
    }

    /// Keeps only the member id, under which the coordinator may still hold a place.
    pub(super) fn reset(&mut self) {
        *self = Self { member_id: std::mem::take(&mut self.member_id), ..Self::default() };
    }

    /// A static member says nothing, so that its place is kept for the session timeout.
    pub(super) fn leave(&mut self, seat: &Seat) -> Option<LeaveGroupRequest> {
        let member_id = std::mem::take(self).member_id;
        (!member_id.is_empty() && seat.settings.instance_id.is_none()).then(|| {
            let member = MemberIdentity::default().member_id(&member_id);
            LeaveGroupRequest::default().group_id(&seat.group).member_id(member_id).members(vec![member])
        })
    }
}
