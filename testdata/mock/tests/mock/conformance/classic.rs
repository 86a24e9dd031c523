//! Groups under the classic protocol.

use bytes::Bytes;
use fencepost_harness::{Wire, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::heartbeat::HeartbeatRequest;
use fencepost_protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse};
use fencepost_protocol::messages::leave_group::{LeaveGroupRequest, MemberIdentity};
use fencepost_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};

use super::offsets::Committer;
use super::{Probe, conform};

/// A member with a connection of its own, on which its requests can be held.
struct Member {
    wire: Wire,
    /// Its name is the metadata of its protocols.
    join: JoinGroupRequest,
    generation: i32,
    protocol: Option<String>,
}

fn protocols(member: &'static str, names: &[&str]) -> Vec<JoinGroupRequestProtocol> {
    names.iter().map(|&name| JoinGroupRequestProtocol::default().name(name).metadata(Bytes::from(member))).collect()
}

impl Member {
    async fn new(probe: &Probe, group: &str, name: &'static str) -> Self {
        let join = JoinGroupRequest::default().group_id(group).session_timeout_ms(600_000).protocol_type("test");
        let join = join.rebalance_timeout_ms(600_000).protocols(protocols(name, &["x", "y"]));
        Self { wire: Wire::connect(&probe.bootstrap).await, join, generation: -1, protocol: None }
    }

    /// Gets an id first, if it needs one.
    async fn ask_to_join(&mut self) {
        if self.join.member_id.is_empty() && self.join.group_instance_id.is_none() {
            let response = self.wire.call(9, &self.join).await;
            assert_eq!(response.error, ErrorCode::MEMBER_ID_REQUIRED);
            self.join.member_id = response.member_id;
        }
        self.wire.send(9, &self.join).await.unwrap();
    }

    async fn joined(&mut self, probe: &mut Probe) {
        let (_, response) = self.wire.receive::<JoinGroupRequest>(9).await.unwrap();
        note_join(probe, "join", &response);
        (self.join.member_id, self.generation) = (response.member_id, response.generation_id);
        self.protocol = response.protocol_name;
    }

    async fn join(&mut self, probe: &mut Probe) {
        self.ask_to_join().await;
        self.joined(probe).await;
    }

    fn sync_request(&self, shares: &[(&str, &'static str)]) -> SyncGroupRequest {
        let shares = shares
            .iter()
            .map(|&(id, share)| SyncGroupRequestAssignment::default().member_id(id).assignment(Bytes::from(share)));
        let request = SyncGroupRequest::default().group_id(&self.join.group_id).member_id(&self.join.member_id);
        let request = request.generation_id(self.generation).group_instance_id(self.join.group_instance_id.clone());
        request.protocol_type("test".to_owned()).protocol_name(self.protocol.clone()).assignments(shares.collect())
    }

    async fn sync(&mut self, probe: &mut Probe, shares: &[(&str, &'static str)]) {
        probe.note("sync", self.wire.call(5, &self.sync_request(shares)).await);
    }

    fn heartbeat(&self) -> HeartbeatRequest {
        let request = HeartbeatRequest::default().group_id(&self.join.group_id).member_id(&self.join.member_id);
        request.generation_id(self.generation).group_instance_id(self.join.group_instance_id.clone())
    }

    async fn await_rebalance(&self, probe: &mut Probe) {
        let error = probe.until(4, &self.heartbeat(), |response| !response.error.is_ok()).await.error;
        probe.note("heartbeat, in the end", error);
    }

    /// Writes down the group's state, and what it makes of a heartbeat and of commits, right and wrong.
    async fn standing(&self, probe: &mut Probe, topic: &str) {
        let JoinGroupRequest { group_id: group, member_id, group_instance_id, .. } = &self.join;
        probe.group_state(group).await;
        for (generation, member_id) in [(self.generation, &**member_id), (self.generation + 1, member_id), (1, "x")] {
            let error =
                probe.wire.call(4, &self.heartbeat().generation_id(generation).member_id(member_id)).await.error;
            probe.note(format!("heartbeat in {generation}"), error);
            let instance_id = group_instance_id.clone();
            probe.commit_as(Committer { group, generation, member_id, instance_id }, topic, 0).await;
        }
        probe.commit_as(Committer { group, generation: -1, member_id: "", instance_id: None }, topic, 0).await;
    }

    async fn leave(&self, probe: &mut Probe, version: i16, id: &str) {
        let member = MemberIdentity::default().member_id(id).group_instance_id(self.join.group_instance_id.clone());
        let request = LeaveGroupRequest::default().group_id(&self.join.group_id).member_id(id).members(vec![member]);
        let response = probe.wire.call(version, &request).await;
        probe.note("leave", (response.error, Vec::from_iter(response.members.iter().map(|it| it.error))));
    }
}

fn note_join(probe: &mut Probe, what: &str, it: &JoinGroupResponse) {
    let mut members = Vec::from_iter(it.members.iter().map(|it| (&it.metadata, &it.group_instance_id)));
    members.sort();
    let role = it.error.is_ok().then_some((it.leader == it.member_id, it.skip_assignment, &it.protocol_name));
    probe.note(what, (it.error, it.generation_id, role, members));
}

/// Makes a stable group of the two, which the first leads.
async fn gather(probe: &mut Probe, first: &mut Member, second: &mut Member) {
    first.join(probe).await;
    first.sync(probe, &[]).await;
    second.ask_to_join().await;
    first.await_rebalance(probe).await;
    first.join(probe).await;
    second.joined(probe).await;
    first.sync(probe, &[(&first.join.member_id.clone(), "one"), (&second.join.member_id, "two")]).await;
}

conform! {
    async fn classic_members_join_sync_commit_and_leave(probe) {
        let (topic, group) = (probe.topic(1, &[]).await, unique("group"));
        let (mut a, mut b) = (Member::new(probe, &group, "a").await, Member::new(probe, &group, "b").await);
        a.join(probe.step("alone")).await;
        a.standing(probe, &topic).await;
        a.sync(probe, &[(&a.join.member_id.clone(), "all")]).await;
        a.standing(probe.step("stable"), &topic).await;

        b.join.protocols = protocols("b", &["z", "y"]);
        b.ask_to_join().await;
        a.await_rebalance(probe.step("another comes")).await;
        a.standing(probe, &topic).await;
        a.sync(probe, &[]).await;
        a.join(probe).await;
        b.joined(probe).await;
        a.join(probe.step("a missed answer")).await;
        b.wire.send(5, &b.sync_request(&[])).await.unwrap();
        a.sync(probe, &[(&b.join.member_id, "half")]).await;
        probe.note("the held sync", b.wire.receive::<SyncGroupRequest>(5).await.unwrap().1);
        b.join(probe).await;
        b.sync(probe, &[]).await;
        for (version, protocol) in [(5, Some("x".to_owned())), (5, None), (4, None)] {
            let error = probe.wire.call(version, &b.sync_request(&[]).protocol_name(protocol.clone())).await.error;
            probe.note(format!("v{version} sync with the protocol {protocol:?}"), error);
        }

        a.leave(probe.step("the leader leaves"), 5, &a.join.member_id).await;
        a.leave(probe, 5, &a.join.member_id).await;
        a.leave(probe, 1, &a.join.member_id).await;
        b.join(probe).await;
        b.leave(probe, 1, &b.join.member_id).await;
        b.standing(probe.step("empty"), &topic).await;
    }

    async fn joins_that_cannot_work_are_refused(probe) {
        let group = unique("group");
        let mut a = Member::new(probe, &group, "a").await;
        let good = a.join.clone();
        for _ in ["before the group", "in it"] {
            for (what, request) in [
                ("no group", good.clone().group_id("")),
                ("no session", good.clone().session_timeout_ms(0)),
                ("an endless session", good.clone().session_timeout_ms(i32::MAX)),
                ("an unknown id", good.clone().member_id("x")),
                ("no protocol", good.clone().protocols(Vec::new())),
                ("no type", good.clone().protocol_type("")),
            ] {
                let response = probe.wire.call(9, &request).await;
                note_join(probe, what, &response);
            }
            a.join(probe).await;
        }
        for request in [good.clone().protocol_type("other"), good.clone().protocols(protocols("b", &["z"]))] {
            let response = probe.wire.call(9, &request).await;
            note_join(probe, "nothing in common", &response);
        }
        let response = probe.wire.call(2, &good.group_id(unique("group"))).await;
        note_join(probe, "a version that needs no id", &response);
    }

    async fn a_static_member_takes_the_place_of_its_last_life(probe) {
        let (topic, group) = (probe.topic(1, &[]).await, unique("group"));
        let mut lives = Vec::new();
        for name in ["a", "b", "a", "b"] {
            lives.push(Member::new(probe, &group, name).await);
            lives.last_mut().unwrap().join.group_instance_id = Some(name.into());
        }
        let [a, b, next_a, next_b] = &mut lives[..] else { unreachable!() };
        gather(probe, a, b).await;
        b.sync(probe, &[]).await;
        for (old, new) in [(a, &mut *next_a), (b, &mut *next_b)] {
            new.join(probe.step("the new life")).await;
            new.sync(probe, &[]).await;
            new.standing(probe, &topic).await;
            old.standing(probe.step("the old life"), &topic).await;
            old.sync(probe, &[]).await;
            old.leave(probe, 5, &old.join.member_id).await;
            old.join(probe).await;
        }
        next_b.leave(probe.step("removed by its instance id"), 5, "").await;
        next_a.await_rebalance(probe).await;
        next_a.join(probe).await;
    }

    async fn a_classic_member_that_is_silent_or_slow_is_left_behind(probe) {
        for lapse in ["session", "join", "sync"] {
            let group = unique("group");
            let (mut a, mut b) = (Member::new(probe, &group, "a").await, Member::new(probe, &group, "b").await);
            gather(probe.step(lapse), &mut a, &mut b).await;
            // The short timeouts come with the last join, so that none can run out before.
            for member in [&mut a, &mut b] {
                member.join.rebalance_timeout_ms = if lapse == "session" { 600_000 } else { 2000 };
            }
            b.join.session_timeout_ms = if lapse == "session" { 2000 } else { 600_000 };
            a.ask_to_join().await;
            b.await_rebalance(probe).await;
            b.join(probe).await;
            a.joined(probe).await;
            a.sync(probe, &[]).await;
            if lapse != "sync" {
                b.sync(probe, &[]).await;
            }
            if lapse != "join" {
                a.await_rebalance(probe).await;
            }
            a.join(probe).await;
            b.await_rebalance(probe).await;
        }
    }
}
