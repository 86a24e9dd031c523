//! A transaction ends while one of its partitions has no leader.

use fencepost_protocol::ErrorCode;

use super::Probe;
use super::stage::{Outage, Stage};
use crate::requests::{TIMEOUT_MS, Writer, fetch};

/// Each version of EndTxn with each decision.
const ENDINGS: [(i16, bool); 4] = [(4, true), (4, false), (5, true), (5, false)];

/// The marker is skipped, and the producer's next transaction decides the records and the offsets that are left open.
pub(super) async fn markers(probe: &mut Probe, stage: Stage<'_>, outage: Outage) {
    let mut transactions = Vec::new();
    for (version, commit) in ENDINGS {
        let topic = stage.topic(&[2]).await;
        let group = stage.group_on(2).await;
        stage.move_offsets(&group, &[2]).await;
        probe.step(format!("{outage:?}, before")).at(stage, 1).await;
        let writer = probe.start(Writer::named(stage.transactional_id_on(1).await), TIMEOUT_MS).await;
        probe.add(&writer, &topic, &[0]).await;
        probe.add_offsets(&writer, &group).await;
        probe.at(stage, 2).await.await_group(&group).await;
        probe.write(9, &writer, &topic, 0).await;
        probe.commit_in_transaction(3, &writer, &group, &topic, 7).await;
        transactions.push((version, commit, topic, group, writer));
    }

    stage.begin(outage).await;
    for (version, commit, topic, group, writer) in &mut transactions {
        probe.step(format!("{outage:?}, no leader, v{version} {commit}")).at(stage, 1).await;
        probe.leadership(topic).await;
        probe.find_coordinator(0, group).await;
        probe.read(topic, 0, true).await;
        probe.write(9, &Writer::PLAIN, topic, -1).await;
        probe.open_transactions(topic).await;
        *writer = probe.end(*version, writer, *commit).await;
    }

    stage.end(outage).await;
    for (version, commit, topic, group, writer) in &transactions {
        probe.step(format!("{outage:?}, a leader again, v{version} {commit}")).at(stage, 2).await;
        probe.await_partition(topic, 0, ErrorCode::NONE).await;
        probe.await_group(group).await;
        probe.leadership(topic).await;
        probe.open_transactions(topic).await;
        probe.read(topic, 0, true).await;
        probe.offsets(group, topic).await;

        probe.step(format!("{outage:?}, the next transaction, v{version} {commit}")).at(stage, 1).await;
        probe.add(writer, topic, &[0]).await;
        probe.add_offsets(writer, group).await;
        probe.at(stage, 2).await.write(9, writer, topic, if *version == 5 { 0 } else { 2 }).await;
        probe.open_transactions(topic).await;
        probe.at(stage, 1).await.end(*version, writer, !commit).await;
        probe.at(stage, 2).await.read(topic, 0, true).await;
        probe.offsets(group, topic).await;
    }
    stage.move_offsets(&transactions[0].3, &[2, 1]).await;
}

/// The transaction stays in its Prepare state until there is a leader, which then gets the marker.
pub(super) async fn marker_waits(probe: &mut Probe, stage: Stage<'_>) {
    let topic = stage.topic(&[2]).await;
    let writer = probe.start(Writer::named(stage.transactional_id_on(1).await), TIMEOUT_MS).await;
    probe.add(&writer, &topic, &[0]).await;
    probe.at(stage, 2).await.write(9, &writer, &topic, 0).await;

    stage.begin(Outage::CutOff).await;
    probe.step("no leader").at(stage, 1).await.decide(4, &writer, true).await;
    probe.describe_when(&writer, |_| true).await;
    probe.decide(4, &writer, true).await;
    probe.add(&writer, &topic, &[0]).await;

    stage.end(Outage::CutOff).await;
    probe.step("a leader again").settle(&writer).await;
    // The marker can reach the node before its new leader epoch does, so only the batch before it is compared.
    probe.at(stage, 2).await.fetch("the records", 12, &fetch(&topic, 0, true).max_bytes(1)).await;
}
