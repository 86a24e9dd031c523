//! The second half of a rebalance, which hands out what the leader has assigned.

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};

use super::{ClassicGroup, Reply, State, refused_sync};
use crate::cluster::Millis;
use crate::groups::Claim;

impl ClassicGroup {
    /// Answers in `reply`, now or when the leader has synced. Kafka hands out an assignment only once it is replicated,
    /// which it never is at a deposed coordinator.
    pub(crate) fn sync(
        &mut self,
        request: &SyncGroupRequest,
        reply: &Reply<SyncGroupResponse>,
        is_deposed: bool,
        now: Millis,
    ) -> Result<(), ErrorCode> {
        let (generation, instance_id) = (request.generation_id, request.group_instance_id.as_deref());
        let consistent = request.protocol_type.as_ref().is_none_or(|it| *it == self.roll.protocol_type)
            && (request.protocol_name.is_none() || request.protocol_name == self.roll.protocol);
        let state = self.state;
        let member = self.current_member(Claim { generation, member_id: &request.member_id, instance_id })?;
        if !consistent {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        } else if state == State::Preparing {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        } else if state == State::Completing && is_deposed {
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        member.answer_sync(refused_sync(ErrorCode::REBALANCE_IN_PROGRESS));
        (member.syncing, member.synced) = (Some(reply.clone()), true);

        let assigns = state == State::Completing && request.member_id == self.roll.leader;
        if assigns {
            for share in &request.assignments {
                if let Some(member) = self.roll.members.get_mut(&share.member_id) {
                    member.assignment = share.assignment.clone();
                }
            }
            self.state = State::Stable;
        }
        if self.state == State::Stable {
            self.hand_out(now);
        }
        if assigns {
            self.stored = self.roll.clone();
        }
        Ok(())
    }

    fn hand_out(&mut self, now: Millis) {
        let response = SyncGroupResponse::default()
            .protocol_type(self.roll.protocol_type.clone())
            .protocol_name(self.roll.protocol.clone());
        for member in self.roll.members.values_mut() {
            if member.answer_sync(response.clone().assignment(member.assignment.clone())) {
                member.hear(now);
            }
        }
    }
}
