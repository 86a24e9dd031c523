//! The first half of a rebalance, which gathers the members of the next generation.

use bytes::Bytes;
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::join_group::{JoinGroupRequest, JoinGroupResponse, JoinGroupResponseMember};

use super::{ClassicGroup, Reply, State, refused_join, refused_sync};
use crate::cluster::Millis;

impl ClassicGroup {
    /// Answers in `reply`, now or when the others have come. A member that has no id gets `new_id`.
    pub(crate) fn join(
        &mut self,
        (request, version): (&JoinGroupRequest, i16),
        new_id: String,
        reply: &Reply<JoinGroupResponse>,
        now: Millis,
    ) -> Result<(), ErrorCode> {
        if !self.supports(request) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let instance_id = request.group_instance_id.as_deref();
        let id = if !request.member_id.is_empty() {
            if instance_id.is_some() || self.promised.remove(&request.member_id).is_none() {
                return self.rejoin(request, reply, now);
            }
            request.member_id.clone()
        } else if let Some(old_id) = instance_id.and_then(|it| self.holder(it)).map(str::to_owned) {
            self.replace((request, version), (old_id, new_id), reply, now);
            return Ok(());
        } else if instance_id.is_none() && version >= 4 {
            self.promised.insert(new_id.clone(), now + Millis::from(request.session_timeout_ms));
            reply.get_or_init(|| refused_join(ErrorCode::MEMBER_ID_REQUIRED).member_id(new_id));
            return Ok(());
        } else {
            new_id
        };
        if self.roll.members.is_empty() {
            self.roll.protocol_type.clone_from(&request.protocol_type);
            self.roll.leader.clone_from(&id);
        }
        self.roll.members.entry(id).or_default().update(request, reply);
        self.rebalance(now);
        Ok(())
    }

    fn rejoin(
        &mut self,
        request: &JoinGroupRequest,
        reply: &Reply<JoinGroupResponse>,
        now: Millis,
    ) -> Result<(), ErrorCode> {
        // A leader rejoins to have the partitions assigned anew. Anybody else may only have missed the answer.
        let may_have_missed = match self.state {
            State::Completing => true,
            State::Stable => request.member_id != self.roll.leader,
            State::Empty | State::Preparing => false,
        };
        let member = self.member(&request.member_id, request.group_instance_id.as_deref())?;
        if may_have_missed && member.protocols == request.protocols {
            reply.get_or_init(|| self.joined(&request.member_id));
        } else {
            member.update(request, reply);
            self.rebalance(now);
        }
        Ok(())
    }

    /// A static member's new life takes the place of its old one, in a stable group without a rebalance.
    fn replace(
        &mut self,
        (request, version): (&JoinGroupRequest, i16),
        (old_id, new_id): (String, String),
        reply: &Reply<JoinGroupResponse>,
        now: Millis,
    ) {
        let mut member = self.roll.members.remove(&old_id).unwrap_or_default();
        member.refuse(ErrorCode::FENCED_INSTANCE_ID);
        member.update(request, reply);
        member.hear(now);
        member.synced = true;
        self.roll.members.insert(new_id.clone(), member);
        // A leader that cannot be told to skip the assignment is not told that it leads.
        let as_follower = self.joined(&new_id);
        if self.roll.leader == old_id {
            self.roll.leader.clone_from(&new_id);
        }
        if self.state != State::Stable || self.vote() != self.roll.protocol {
            return self.rebalance(now);
        }
        let leads = self.roll.leader == new_id;
        let response = if version >= 9 { self.joined(&new_id).skip_assignment(leads) } else { as_follower };
        self.roll.members.entry(new_id).or_default().answer_join(response);
        self.stored = self.roll.clone();
    }

    /// Starts a rebalance, or goes on with the one that is gathering members.
    pub(super) fn rebalance(&mut self, now: Millis) {
        if self.state != State::Preparing {
            for member in self.roll.members.values_mut() {
                if member.answer_sync(refused_sync(ErrorCode::REBALANCE_IN_PROGRESS)) {
                    member.hear(now);
                }
            }
            self.start_phase(State::Preparing, now);
        }
        self.complete_join_if_ready(now);
    }

    pub(super) fn complete_join_if_ready(&mut self, now: Millis) {
        let all_joined = self.promised.is_empty() && self.roll.members.values().all(|member| member.joining.is_some());
        if self.state == State::Preparing && all_joined {
            self.complete_join(now);
        }
    }

    /// A static member that has not joined keeps its place until its session ends.
    pub(super) fn complete_join(&mut self, now: Millis) {
        self.remove(|_, member| member.joining.is_none() && member.instance_id.is_none());
        let joined = |id: &&String| self.roll.members.get(*id).is_some_and(|member| member.joining.is_some());
        let leader = [&self.roll.leader].into_iter().chain(self.roll.members.keys()).find(joined).cloned();
        if leader.is_none() && !self.roll.members.is_empty() {
            return self.start_phase(State::Preparing, now);
        }
        self.roll.generation += 1;
        (self.roll.leader, self.roll.protocol) = (leader.unwrap_or_default(), self.vote());
        if self.roll.members.is_empty() {
            (self.state, self.phase_ends, self.stored) = (State::Empty, None, self.roll.clone());
            return;
        }
        self.start_phase(State::Completing, now);
        let responses = Vec::from_iter(self.roll.members.keys().map(|id| self.joined(id)));
        for (member, response) in self.roll.members.values_mut().zip(responses) {
            member.answer_join(response);
            member.hear(now);
            (member.synced, member.assignment) = (false, Bytes::new());
        }
    }

    fn joined(&self, id: &str) -> JoinGroupResponse {
        let protocol = self.roll.protocol.as_deref().unwrap_or_default();
        let members = self.roll.members.iter().filter(|_| id == self.roll.leader).map(|(id, member)| {
            JoinGroupResponseMember::default()
                .member_id(id)
                .group_instance_id(member.instance_id.clone())
                .metadata(member.metadata(protocol).cloned().unwrap_or_default())
        });
        JoinGroupResponse::default()
            .generation_id(self.roll.generation)
            .protocol_type(self.roll.protocol_type.clone())
            .protocol_name(protocol.to_owned())
            .leader(&self.roll.leader)
            .member_id(id)
            .members(members.collect())
    }

    fn supports(&self, request: &JoinGroupRequest) -> bool {
        let fits = self.roll.members.is_empty() || request.protocol_type == self.roll.protocol_type;
        fits && !request.protocol_type.is_empty() && request.protocols.iter().any(|it| self.is_common(&it.name))
    }

    fn is_common(&self, protocol: &str) -> bool {
        self.roll.members.values().all(|member| member.metadata(protocol).is_some())
    }

    /// Each member votes for its first choice among the protocols that all have.
    fn vote(&self) -> Option<String> {
        let choices = self.roll.members.values().map(|member| member.protocols.iter().map(|offered| &offered.name));
        let votes = Vec::from_iter(choices.filter_map(|mut names| names.find(|name| self.is_common(name))));
        votes.iter().max_by_key(|name| votes.iter().filter(|vote| vote == name).count()).map(|name| name.to_string())
    }
}
