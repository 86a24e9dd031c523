//! Kafka's own failures: markers that it skips, and a broker that answers from an old state.
//!
//! Node 2 is cut off from its controller once. Every case begins before that, and goes on during it and after it.

use fencepost_harness::java::JavaProducer;
use fencepost_harness::{Cluster, Flavor, Operation, Proxy, RawProducer, Resource, Wire, eventually};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;
use fencepost_protocol::messages::find_coordinator::FindCoordinatorRequest;
use fencepost_protocol::messages::write_txn_markers::WriteTxnMarkersRequest;
use serde_json::{Value, json};

use super::stage::{finding, follow, offered, stuck, visible, writer};
use crate::program::{prepare, run, run_at};

const STATE_TOPIC: Resource<'_> = Resource::Topic("__transaction_state");

/// A writer that node 1 coordinates, and a topic whose partition 0 is on node 2 alone.
struct Case {
    topic: String,
    writer: RawProducer,
}

impl Case {
    async fn new(cluster: &Cluster) -> Self {
        let topic = cluster.topic_on(&[&[2], &[1]]).await;
        let raw = writer(cluster, &cluster.transactional_id_on(1).await).await;
        let writer = RawProducer::assume(&node(cluster, 1), &raw.transactional_id, raw.producer_id, raw.epoch);
        Self { topic, writer }
    }

    async fn write_v1(&mut self, partition: i32, value: &str) {
        self.writer.add_partition(&self.topic, partition).await.unwrap();
        self.writer.produce(&self.topic, partition, &[value]).await.unwrap();
    }

    /// Writes `{name}0` to partition 0, and `{name}1` to partition 1.
    async fn write_v2(&mut self, name: &str) {
        for partition in 0..2 {
            self.writer.produce_at(12, &self.topic, partition, &[&format!("{name}{partition}")]).await.unwrap();
        }
    }

    async fn end_v2(&mut self, cluster: &Cluster, commit: bool) {
        self.writer.end(5, commit).await.unwrap();
        completed(cluster, &self.writer.transactional_id).await;
    }

    /// Follows the one repair that `stuck` prints, and checks what Java's consumer sees then.
    async fn repair(&self, cluster: &Cluster, verb: &str, expected: &[&str]) {
        let found = finding(cluster, &self.topic, &format!("unmarked-{verb}")).await;
        assert!(!offered(&found, verb).contains(&"--force"));
        follow(cluster, &found, verb, &[]).await.exits(0);
        let mut seen = cluster.committed_values(&self.topic).await;
        seen.sort();
        assert_eq!(seen, expected);
    }
}

fn node(cluster: &Cluster, id: i32) -> String {
    cluster.address(id).to_string()
}

async fn completed(cluster: &Cluster, id: &str) {
    let describe = DescribeTransactionsRequest::default().transactional_ids(vec![id.to_owned()]);
    eventually("the coordinator to complete the transaction", || async {
        let described = Wire::connect(cluster.address(1)).await.call(0, &describe).await;
        described.transaction_states[0].transaction_state.starts_with("Complete")
    })
    .await;
}

#[fencepost_harness::test]
async fn lost_markers_are_proven_and_repaired_and_a_deposed_broker_decides_nothing() {
    let cluster = &Cluster::pair(Flavor::V2).authorizer().start().await;
    let mut first_commit = Case::new(cluster).await;
    first_commit.write_v2("a").await;
    let mut first_abort = Case::new(cluster).await;
    first_abort.write_v2("a").await;
    let mut later_commit = Case::new(cluster).await;
    let mut later_abort = Case::new(cluster).await;
    for case in [&mut later_commit, &mut later_abort] {
        case.write_v2("a").await;
        case.end_v2(cluster, true).await;
        case.write_v2("b").await;
    }
    let mut v1_commit = Case::new(cluster).await;
    v1_commit.write_v1(0, "a0").await;
    v1_commit.writer.complete(true).await;
    v1_commit.write_v1(0, "b0").await;
    let mut v1_reused_epoch = Case::new(cluster).await;
    v1_reused_epoch.write_v1(0, "aborted").await;
    let offsets = GroupCase::new(cluster).await;
    let commands = CommandCases::new(cluster).await;
    let deposed = writer(cluster, &cluster.transactional_id_on(2).await).await;
    let healthy_topic = cluster.topic_on(&[&[1]]).await;
    cluster.in_sync().await;

    cluster.cut_off(2).await;
    cluster.leaderless(&first_commit.topic, 0).await;
    first_commit.end_v2(cluster, true).await;
    first_abort.end_v2(cluster, false).await;
    later_commit.end_v2(cluster, true).await;
    later_abort.end_v2(cluster, false).await;
    v1_commit.writer.complete(true).await;
    // The partitions then look just as if one transaction of protocol v2 had been committed in both.
    v1_reused_epoch.writer.complete(false).await;
    v1_reused_epoch.write_v1(1, "committed").await;
    v1_reused_epoch.end_v2(cluster, true).await;
    offsets.java.commit().await;
    completed(cluster, &offsets.id).await;
    let repairs = commands.end_without_a_leader(cluster).await;
    a_deposed_broker_permits_no_marker(cluster, &deposed, &healthy_topic, &first_commit.topic).await;
    cluster.heal(2).await;
    cluster.in_sync().await;

    // Without the transaction log, the markers prove a decision only where they show that the writer used v2.
    cluster.deny(Operation::Read, STATE_TOPIC).await;
    later_commit.repair(cluster, "commit", &["a0", "a1", "b0", "b1"]).await;
    later_abort.repair(cluster, "abort", &["a0", "a1"]).await;
    finding(cluster, &v1_reused_epoch.topic, "undecided").await;
    finding(cluster, &v1_commit.topic, "undecided").await;
    cluster.allow(Operation::Read, STATE_TOPIC).await;

    first_commit.repair(cluster, "commit", &["a0", "a1"]).await;
    first_abort.repair(cluster, "abort", &[]).await;
    v1_reused_epoch.repair(cluster, "abort", &["committed"]).await;
    a_busy_owner_needs_a_person(cluster, &mut v1_commit).await;
    v1_commit.repair(cluster, "commit", &["a0", "b0", "c1"]).await;
    assert!(v1_commit.writer.add_partition(&v1_commit.topic, 0).await.is_err(), "its epoch was the records'");
    first_commit.write_v2("its next epoch is left alone").await;
    offsets.repair(cluster).await;
    commands.repair(cluster, repairs).await;
}

/// The owner has the records' epoch and writes elsewhere, so a marker could tear that, and a fence would abort it.
async fn a_busy_owner_needs_a_person(cluster: &Cluster, case: &mut Case) {
    let printed = finding(cluster, &case.topic, "unmarked-commit").await;
    case.write_v1(1, "c1").await;
    follow(cluster, &printed, "commit", &[]).await.exits(5).says("another transaction open");
    let found =
        stuck(cluster, &case.topic, &["--partition", "0", "--json"]).await.exits(3).json()["findings"][0].take();
    assert_eq!(json!([found["verdict"], found["repair"]]), json!(["unmarked-commit", null]));
    assert!(offered(&found, "fence").contains(&"--fence-owner") && offered(&found, "commit").contains(&"--force"));
    case.writer.complete(true).await;
}

/// A transaction of the Java client with a group's offset, in a partition of `__consumer_offsets` on node 2 alone.
struct GroupCase {
    id: String,
    group: String,
    input: String,
    java: JavaProducer,
}

impl GroupCase {
    async fn new(cluster: &Cluster) -> Self {
        let id = cluster.transactional_id_on(1).await;
        let group = cluster.group_on(2).await;
        let input = cluster.topic_on(&[&[1]]).await;
        cluster.move_replicas("__consumer_offsets", cluster.offsets_partition(&group), &[2]).await;
        let java = JavaProducer::init_with(&node(cluster, 1), &id, &[("transaction.timeout.ms", "900000")]).await;
        java.begin().await;
        java.send_offset(&group, &input, 0, 9).await;
        Self { id, group, input, java }
    }

    async fn repair(&self, cluster: &Cluster) {
        let found = finding(cluster, "__consumer_offsets", "unmarked-commit").await;
        assert_eq!(found["groups"], json!([self.group]));
        follow(cluster, &found, "commit", &[]).await.exits(0);
        assert_eq!(cluster.group_offset(&self.group, &self.input, 0).await, Some(9));
    }
}

/// Prepared transactions on node 2 alone, each with the arguments that end it and what readers should see then.
struct CommandCases(Vec<(String, Vec<String>, &'static [&'static str])>);

impl CommandCases {
    async fn new(cluster: &Cluster) -> Self {
        let mut cases = Vec::new();
        for (verb, by_id, expected) in [("commit", false, &["a"][..]), ("commit", true, &["a"]), ("abort", true, &[])] {
            let topic = cluster.topic_on(&[&[2]]).await;
            let id = cluster.transactional_id_on(1).await;
            let token = prepare(cluster, &topic, &id, "a\n").await;
            let operand = if by_id { format!("--transactional-id={id}") } else { token };
            cases.push((topic, vec![verb.to_owned(), operand], expected));
        }
        Self(cases)
    }

    async fn end_without_a_leader(&self, cluster: &Cluster) -> Vec<Value> {
        let mut repairs = Vec::new();
        for (topic, words, _) in &self.0 {
            let arguments = [&*words[0], &words[1], "--yes", "--json", "--timeout", "4s"];
            let report = run_at(&node(cluster, 1), &arguments, "").await.exits(3).says("hold readers back").json();
            let outcome = if words[0] == "commit" { "committed" } else { "aborted" };
            assert_eq!(json!([report["outcome"], report["held"][0]["topic"]]), json!([outcome, topic]), "{report:#}");
            repairs.push(report["repair"].clone());
        }
        repairs
    }

    async fn repair(&self, cluster: &Cluster, repairs: Vec<Value>) {
        for ((topic, _, expected), repair) in self.0.iter().zip(repairs) {
            let words = repair.as_array().unwrap().iter().map(|word| word.as_str().unwrap());
            run(cluster, &Vec::from_iter(words.chain(["--yes"]))).await.exits(0);
            assert_eq!(cluster.committed_values(topic).await, *expected);
        }
    }
}

/// Node 2 still shows the id as Empty at epoch 0, while its writer has a transaction open at node 1.
async fn a_deposed_broker_permits_no_marker(cluster: &Cluster, old: &RawProducer, topic: &str, led_by_deposed: &str) {
    let mut writer = RawProducer::assume(&node(cluster, 1), &old.transactional_id, old.producer_id, old.epoch);
    writer.add_partition(topic, 0).await.unwrap();
    writer.produce(topic, 0, &["live"]).await.unwrap();

    for is_misled in [false, true] {
        let proxy = Proxy::start(cluster).await;
        if is_misled {
            // The client then takes node 2's metadata for the newer, and learns of no other coordinator.
            proxy.on::<ApiVersionsRequest>().to_node(1).rewrite_reply(|reply| reply.finalized_features_epoch = 1);
            proxy.on::<FindCoordinatorRequest>().to_node(1).rewrite_reply(|reply| {
                reply.coordinators.iter_mut().for_each(|found| found.error = ErrorCode::UNKNOWN_SERVER_ERROR);
            });
        }
        let deposed = proxy.address(2).to_string();
        let command = async |arguments: &[&str]| {
            run_at(&deposed, &[arguments, &["--json", "--timeout", "9s"]].concat(), "").await
        };
        let marker = ["abort", "--topic", topic, "--partition", "0", "--start-offset", "0", "--force", "--yes"];
        let scans = [["stuck", "--topic", topic], ["stuck", "--topic", led_by_deposed]];
        let (of_coordinator, of_leader, marker) =
            tokio::join!(command(&scans[0]), command(&scans[1]), command(&marker));

        let verdict = of_coordinator.json()["findings"][0]["verdict"].take();
        assert!(verdict == "unknown" || (verdict == "open" && !is_misled), "{of_coordinator:#?}");
        let report = of_leader.exits(1).json();
        assert!(report["findings"].as_array().unwrap().iter().all(|found| found["verdict"] == "unknown"), "{report:#}");
        marker.exits(5);
        assert!(proxy.seen::<WriteTxnMarkersRequest>().is_empty());
    }
    writer.complete(true).await;
    assert_eq!(visible(cluster, topic).await, ["live"]);
}
