//! OffsetForLeaderEpoch.

use fencepost_protocol::messages::offset_for_leader_epoch::*;

use super::{Call, Serve};
use crate::cluster::{Cluster, Partition};

impl Serve for OffsetForLeaderEpochRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> OffsetForLeaderEpochResponse {
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let led = cluster.led(&topic.topic, wanted.partition, call.node, wanted.current_leader_epoch);
                let answer = EpochEndOffset::default().partition(wanted.partition);
                match call.admitted().and(led).map(|partition| end_of(partition, wanted.leader_epoch)) {
                    Ok(Some((epoch, end))) => answer.leader_epoch(epoch).end_offset(end),
                    Ok(None) => answer,
                    Err(code) => answer.error(code),
                }
            });
            OffsetForLeaderTopicResult::default().topic(&topic.topic).partitions(partitions.collect())
        });
        OffsetForLeaderEpochResponse::default().topics(topics.collect())
    }
}

/// The last epoch up to `epoch` in which something was written, and the offset at which a later one begins.
fn end_of(partition: &Partition, epoch: i32) -> Option<(i32, i64)> {
    let log = &partition.log;
    if epoch == partition.leader_epoch {
        return Some((epoch, log.end()));
    }
    let last = log.batches_from(0).take_while(|batch| batch.leader_epoch() <= epoch).last();
    let found = last.map_or((epoch, log.start()), |batch| (batch.leader_epoch(), batch.last_offset() + 1));
    (0..partition.leader_epoch).contains(&epoch).then_some(found)
}
