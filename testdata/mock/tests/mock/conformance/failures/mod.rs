//! Kafka's own failures, staged on two real nodes and on two embedded ones.

mod deposed;
mod expiry;
mod leaderless;
mod quotas;
mod stage;
mod unclean;

use fencepost_harness::{Cluster, Flavor, Wire};
use fencepost_mock::{Broker, BrokerBuilder};
use fencepost_protocol::ErrorCode;

use self::stage::{Outage, Stage};
use super::{Probe, compare};
use crate::requests::Writer;

#[fencepost_harness::test(long)]
async fn nodes_fail_at_level_2() {
    nodes_fail(Flavor::V2).await;
}

#[fencepost_harness::test(long)]
async fn nodes_fail_at_level_1() {
    nodes_fail(Flavor::V1).await;
}

async fn nodes_fail(flavor: Flavor) {
    let kafka = Cluster::pair(flavor).start().await;
    let mock = || Broker::builder().transaction_version(flavor.transaction_version().unwrap());
    let found = [
        differences(&kafka, mock(), deposed::node_answers_from_old_state).await,
        differences(&kafka, mock(), async |probe, stage| leaderless::markers(probe, stage, Outage::CutOff).await).await,
        differences(&kafka, mock(), async |probe, stage| leaderless::markers(probe, stage, Outage::Kill).await).await,
        differences(&kafka, mock(), unclean::election_cuts_the_log).await,
        differences(&kafka, mock(), quotas::each_node_throttles_by_itself).await,
        differences(&kafka, mock(), new_cluster_knows_nothing_of_the_old).await,
    ];
    assert!(found.iter().all(String::is_empty), "\n{}", found.join("\n"));
}

#[fencepost_harness::test(long)]
async fn kafka_39_waits_for_a_leader_to_take_the_marker() {
    let kafka = Cluster::pair(Flavor::Kafka39).start().await;
    let mock = Broker::builder().transaction_version(0).skip_leaderless_markers(false);
    let found = differences(&kafka, mock, leaderless::marker_waits).await;
    assert!(found.is_empty(), "\n{found}");
}

/// Runs a case against both, beginning at node 1, and lists the answers that differ.
async fn differences(kafka: &Cluster, mock: BrokerBuilder, case: impl AsyncFn(&mut Probe, Stage<'_>)) -> String {
    let mock = mock.nodes(2).listen().unwrap();
    let answers = async |stage: Stage<'_>| {
        let mut probe = Probe::connect(stage.address(1)).await;
        case(&mut probe, stage).await;
        probe.into_answers()
    };
    compare(&answers(Stage::Kafka(kafka)).await, &answers(Stage::Embedded(&mock)).await)
}

impl Probe {
    /// Sends the requests that follow to this node.
    async fn at(&mut self, stage: Stage<'_>, node: i32) -> &mut Self {
        self.wire = Wire::connect(stage.address(node)).await;
        self
    }

    /// Writes down the brokers, and the leader and replicas of a topic's first partition.
    async fn leadership(&mut self, topic: &str) {
        let mut metadata = self.wire.metadata(&[topic]).await;
        let mut brokers: Vec<_> = metadata.brokers.iter().map(|broker| broker.node_id).collect();
        brokers.sort_unstable();
        self.note("brokers", brokers);
        let mut partition = metadata.topics[0].partitions.remove(0);
        partition.isr_nodes.sort_unstable();
        self.note("partition", (metadata.topics[0].error, partition));
    }

    /// Like `producers`, without the coordinator epoch, which every earlier failure of a real node has raised.
    async fn open_transactions(&mut self, topic: &str) {
        let partition = self.describe_producers(topic, 0).await;
        let mut producers =
            Vec::from_iter(partition.active_producers.iter().map(|it| {
                (self.alias(it.producer_id), it.producer_epoch, it.last_sequence, it.current_txn_start_offset)
            }));
        producers.sort();
        self.note("producers", (partition.error, producers));
    }
}

async fn new_cluster_knows_nothing_of_the_old(probe: &mut Probe, stage: Stage<'_>) {
    let topic = stage.topic(&[1]).await;
    let writer = probe.start(Writer::named(stage.transactional_id_on(1).await), 60_000).await;
    probe.add(&writer, &topic, &[0]).await;
    probe.write(9, &writer, &topic, 0).await;
    let old_id = probe.wire.metadata(&[]).await.cluster_id;

    stage.replace().await;
    let is_closed = probe.wire.try_call(0, &writer.describe()).await.is_err();
    probe.note("the old connection is closed", is_closed);
    for node in [1, 2] {
        let metadata = probe.at(stage, node).await.wire.metadata(&[&topic]).await;
        probe.note("same id, and the topic", (metadata.cluster_id == old_id, metadata.topics[0].error));
    }
    probe.wire = Wire::to_transaction_coordinator(&stage.address(1), &writer.name()).await;
    let loaded = |error: ErrorCode| error != ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;
    probe.until(0, &writer.describe(), |answer| loaded(answer.transaction_states[0].error)).await;
    probe.settle(&writer).await;
    probe.decide(4, &writer, true).await;
    let answer = probe.until(4, &writer.successor().init(), |answer| !answer.error.is_retriable()).await;
    probe.note("the id starts again", (answer.error, answer.producer_epoch));
}
