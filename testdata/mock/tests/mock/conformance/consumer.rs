//! Groups under the consumer protocol (KIP-848).

use fencepost_harness::unique;
use fencepost_protocol::messages::consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, TopicPartitions};
use fencepost_protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestGroup};

use super::offsets::Committer;
use super::{Probe, conform};

/// The next heartbeat, which has every field.
type Member = ConsumerGroupHeartbeatRequest;

fn member(group: &str, id: &str, topic: &str) -> Member {
    let request = Member::default().group_id(group).member_id(id).rebalance_timeout_ms(600_000);
    request.subscribed_topic_names(vec![topic.to_owned()]).server_assignor("range".to_owned()).topic_partitions(vec![])
}

impl Probe {
    /// Kafka's coordinator hears of a topic a little later than its leader does.
    async fn known_topic(&mut self, partitions: i32) -> String {
        let topic = self.topic(partitions, &[]).await;
        let scout = member(&unique("group"), "scout", &topic);
        self.until(1, &scout, |it| it.assignment.as_ref().is_some_and(|it| !it.topic_partitions.is_empty())).await;
        topic
    }

    /// Returns the member once it has done as it was told.
    async fn beat(&mut self, member: &Member) -> Member {
        let response = self.wire.call(1, member).await;
        let assigned = response.assignment.map(|assignment| assignment.topic_partitions);
        let count = |topics: &Vec<TopicPartitions>| topics.iter().map(|it| it.partitions.len()).sum::<usize>();
        let answer = (response.error, response.member_id, response.member_epoch, assigned.as_ref().map(count));
        self.note(format!("{} at {}", member.member_id, member.member_epoch), answer);
        member.clone().member_epoch(response.member_epoch).topic_partitions(assigned)
    }

    /// Commits and reads offsets under the member's epoch and its neighbours.
    async fn epochs_of(&mut self, member: &Member, topic: &str, partition: i32) {
        let (group, member_id) = (&member.group_id, &member.member_id);
        self.group_state(group).await;
        for generation in member.member_epoch - 1..=member.member_epoch + 1 {
            let instance_id = member.instance_id.clone();
            self.commit_as(Committer { group, generation, member_id, instance_id }, topic, partition).await;
            let reader = OffsetFetchRequestGroup::default().group_id(group).member_id(member_id.clone());
            let request = OffsetFetchRequest::default().groups(vec![reader.member_epoch(generation)]);
            let error = self.wire.call(9, &request).await.groups[0].error;
            self.note(format!("read at {generation}"), error);
        }
    }
}

fn share(member: &Member) -> i32 {
    member.topic_partitions.as_ref().unwrap()[0].partitions[0]
}

conform! {
    async fn a_partition_moves_once_its_owner_has_let_go(probe) {
        let (topic, group) = (probe.known_topic(2).await, unique("group"));
        let alone = probe.beat(&member(&group, "a", &topic)).await;
        probe.epochs_of(&alone, &topic, 0).await;
        let brief = Member::default().group_id(&group).member_id("a").member_epoch(alone.member_epoch);
        probe.step("no news").beat(&brief).await;

        let b = probe.step("another comes").beat(&member(&group, "b", &topic)).await;
        let a = probe.beat(&alone).await;
        probe.beat(&alone).await;
        probe.beat(&b).await;
        probe.epochs_of(&a, &topic, 1 - share(&a)).await;
        let moved = probe.step("released").beat(&a).await;
        probe.step("a missed answer").beat(&a).await;
        probe.step("it still claims both").beat(&alone).await;
        let b = probe.step("moved").beat(&b).await;
        probe.step("kept").epochs_of(&moved, &topic, share(&a)).await;
        probe.step("given away").epochs_of(&moved, &topic, share(&b)).await;
        probe.step("new").epochs_of(&b, &topic, share(&b)).await;
        probe.commit_as(Committer { group: &group, generation: -1, member_id: "", instance_id: None }, &topic, 0).await;

        probe.step("ahead").beat(&b.clone().member_epoch(9)).await;
        probe.step("gone").beat(&b.clone().member_epoch(-1)).await;
        probe.beat(&b).await;
        probe.epochs_of(&b, &topic, 0).await;
        probe.beat(&moved).await;
        let again = probe.step("from the start").beat(&member(&group, "a", &topic)).await;
        probe.beat(&again.member_epoch(-1)).await;
        probe.group_state(&group).await;
    }

    async fn heartbeats_that_cannot_work_are_refused(probe) {
        let good = member(&unique("group"), "a", "none");
        for (what, request) in [
            ("no group", good.clone().group_id("")),
            ("no id", good.clone().member_id("")),
            ("an empty instance id", good.clone().instance_id(String::new())),
            ("no timeout", good.clone().rebalance_timeout_ms(-1)),
            ("no subscription", good.clone().subscribed_topic_names(None)),
            ("no list of partitions", good.clone().topic_partitions(None)),
            ("no such assignor", good.clone().server_assignor("x".to_owned())),
            ("away, and not static", good.clone().member_epoch(-2)),
            ("no such epoch", good.clone().member_epoch(-3)),
            ("no such group", good.clone().member_epoch(1)),
            ("leaving no such group", good.clone().member_epoch(-1)),
            ("no such topic", good),
        ] {
            probe.step(what).beat(&request).await;
        }
    }

    async fn a_static_member_keeps_its_partitions_while_it_is_away(probe) {
        let (topic, group) = (probe.known_topic(2).await, unique("group"));
        let life = |id| member(&group, id, &topic).instance_id("static".to_owned());
        let a = probe.beat(&life("a")).await;
        probe.step("a missed answer").beat(&life("a")).await;
        probe.step("too early").beat(&life("b")).await;
        probe.step("away").beat(&a.clone().member_epoch(-2)).await;
        probe.beat(&a).await;
        let b = probe.step("back").beat(&life("b")).await;
        probe.epochs_of(&b, &topic, 0).await;
        probe.step("the old life").beat(&a).await;
        probe.beat(&a.clone().member_epoch(-2)).await;
        probe.epochs_of(&a, &topic, 0).await;
    }

    async fn a_member_that_does_not_let_go_in_time_is_removed(probe) {
        let (topic, group) = (probe.known_topic(2).await, unique("group"));
        let a = probe.beat(&member(&group, "a", &topic).rebalance_timeout_ms(200)).await;
        let b = probe.beat(&member(&group, "b", &topic)).await;
        let error = probe.until(1, &a, |response| !response.error.is_ok()).await.error;
        probe.note("in the end", error);
        probe.beat(&b).await;
    }
}
