//! A replica that has fallen behind becomes the leader.

use fencepost_harness::Wire;
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::offset_for_leader_epoch::{
    OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
};

use super::Probe;
use super::stage::Stage;
use crate::requests::{TIMEOUT_MS, Writer};

/// One transaction loses its marker, one its second batch, and one all that it wrote.
pub(super) async fn election_cuts_the_log(probe: &mut Probe, stage: Stage<'_>) {
    let topic = stage.topic(&[1, 2]).await;
    let mut writers = Vec::new();
    for _ in 0..3 {
        let writer = probe.start(Writer::named(stage.transactional_id_on(1).await), TIMEOUT_MS).await;
        probe.add(&writer, &topic, &[0]).await;
        writers.push(writer);
    }
    let [unmarked, halved, erased] = &writers[..] else { unreachable!() };
    probe.step("replicated").write(9, unmarked, &topic, 0).await;
    probe.write(9, halved, &topic, 0).await;

    stage.stop_follower(&topic).await;
    probe.step("on the leader alone").end(4, unmarked, false).await;
    probe.write(9, halved, &topic, 2).await;
    probe.write(9, erased, &topic, 0).await;

    stage.elect_unclean(&topic, 4).await;
    for writer in &writers {
        probe.wire = Wire::to_transaction_coordinator(&stage.address(1), &writer.name()).await;
        probe.await_id(writer).await;
    }
    probe.step("elected").at(stage, 2).await.await_partition(&topic, 0, ErrorCode::NONE).await;
    probe.leadership(&topic).await;
    probe.open_transactions(&topic).await;
    for offset in [0, 4, 9] {
        probe.read(&topic, offset, false).await;
    }
    probe.write(9, &Writer::PLAIN, &topic, -1).await;
    let partitions = vec![OffsetForLeaderPartition::default().current_leader_epoch(-1).leader_epoch(0)];
    let topics = vec![OffsetForLeaderTopic::default().topic(&topic).partitions(partitions)];
    let answer = probe.wire.call(4, &OffsetForLeaderEpochRequest::default().topics(topics)).await;
    probe.note("the end of the old leader's epoch", &answer.topics[0].partitions[0]);

    probe.step("the writers go on").write(9, halved, &topic, 4).await;
    probe.write(9, erased, &topic, 2).await;
    for writer in [halved, erased] {
        probe.at(stage, 1).await.end(4, writer, true).await;
    }
    probe.at(stage, 2).await.open_transactions(&topic).await;
    probe.read(&topic, 0, true).await;
    probe.read(&topic, 0, false).await;
}
