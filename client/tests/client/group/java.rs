//! Sharing a group with Java's consumer.

use fencepost_client::{Assignor, GroupProtocol};
use fencepost_harness::java::JavaMember;
use fencepost_harness::{Flavor, eventually, on_every_broker, patiently};
use fencepost_protocol::messages::sync_group::SyncGroupRequest;

use super::{Group, Member, PARTITIONS};

on_every_broker! {
    [v2, kafka39, kafka28]

    async fn either_leads_under_range(cluster) {
        either_leads(cluster.flavor(), Assignor::Range, "RangeAssignor").await;
    }

    async fn either_leads_under_round_robin(cluster) {
        either_leads(cluster.flavor(), Assignor::RoundRobin, "RoundRobinAssignor").await;
    }

    async fn either_leads_under_cooperative_sticky(cluster) {
        either_leads(cluster.flavor(), Assignor::CooperativeSticky, "CooperativeStickyAssignor").await;
    }
}

#[fencepost_harness::test]
async fn either_comes_first_under_the_consumer_protocol() {
    let run = async |ours_first, assignor| {
        let group = Group::new(Flavor::V2, GroupProtocol::Consumer).await;
        let ours = group.builder().await.server_assignor(assignor);
        let settings = [("group.protocol", "consumer"), ("group.remote.assignor", assignor)];
        meet(&group, ours, &settings, ours_first).await;
    };
    tokio::join!(run(true, "uniform"), run(false, "uniform"), run(true, "range"), run(false, "range"));
}

async fn either_leads(flavor: Flavor, assignor: Assignor, class: &str) {
    let class = format!("org.apache.kafka.clients.consumer.{class}");
    let run = async |ours_first| {
        let group = Group::new(flavor, GroupProtocol::Classic).await;
        let (proxy, ours) = group.behind_proxy().await;
        let settings = [("partition.assignment.strategy", class.as_str()), ("heartbeat.interval.ms", "50")];
        let ours = meet(&group, ours.assignors([assignor]), &settings, ours_first).await;

        let led_both = proxy.seen::<SyncGroupRequest>().iter().any(|(_, sync)| sync.assignments.len() == 2);
        assert_eq!(led_both, ours_first);
        if assignor == Assignor::CooperativeSticky {
            assert_eq!(ours.revoked.len(), if ours_first { 2 } else { 0 });
        }
    };
    tokio::join!(run(true), run(false));
}

/// One reads alone, both share, and Java leaves. No partition is owned twice, and no record is read twice.
async fn meet(
    group: &Group,
    ours: fencepost_client::ConsumerBuilder,
    settings: &[(&str, &str)],
    ours_first: bool,
) -> Member {
    let bootstrap = group.cluster.bootstrap();
    let join_java = JavaMember::join(&bootstrap, &group.id, &group.topic, settings);
    group.write("a").await;
    let (mut ours, java) = if ours_first {
        let mut ours = group.alone(ours).await;
        ours.read(4).await;
        (ours, join_java.await)
    } else {
        let java = join_java.await;
        eventually("Java to read alone", || async { java.values().await.len() == 4 }).await;
        (group.join(ours).await, java)
    };
    let mut written = false;
    patiently("both to read their share", async {
        while ours.values().len() + java.values().await.len() < 8 {
            ours.step().await;
            let theirs = java.owned().await;
            assert!(ours.owned.is_disjoint(&theirs), "ours are {:?} and Java's {theirs:?}", ours.owned);
            if (ours.owned.len(), theirs.len(), written) == (2, 2, false) {
                group.write("b").await;
                written = true;
            }
        }
    })
    .await;
    java.close().await;
    group.write("c").await;
    ours.until("Java's partitions", |ours| ours.values().iter().filter(|value| value.starts_with('c')).count() == 4)
        .await;

    let theirs = java.values().await;
    assert_eq!(theirs.len(), if ours_first { 2 } else { 6 });
    let mut all = [ours.values(), theirs].concat();
    all.sort();
    let expected = ["a", "b", "c"].map(|prefix| (0..PARTITIONS).map(move |index| format!("{prefix}{index}")));
    assert_eq!(all, expected.into_iter().flatten().collect::<Vec<_>>());
    assert_eq!(ours.lost, []);
    ours
}
