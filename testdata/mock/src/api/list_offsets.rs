//! ListOffsets.

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::list_offsets::*;

use super::{Call, Serve};
use crate::cluster::{Cluster, Partition};
use crate::log::Found;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

impl Serve for ListOffsetsRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> ListOffsetsResponse {
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let found = call.admitted().and_then(|()| {
                    let led =
                        cluster.led(&topic.name, wanted.partition_index, call.node, wanted.current_leader_epoch)?;
                    find(led, wanted.timestamp, self.isolation_level == 1, call.version)
                });
                let answer = ListOffsetsPartitionResponse::default().partition_index(wanted.partition_index);
                match found {
                    Ok(Some(it)) => answer.offset(it.offset).timestamp(it.timestamp).leader_epoch(it.leader_epoch),
                    Ok(None) => answer,
                    Err(code) => answer.error(code),
                }
            });
            ListOffsetsTopicResponse::default().name(&topic.name).partitions(partitions.collect())
        });
        ListOffsetsResponse::default().topics(topics.collect())
    }
}

fn find(partition: &Partition, timestamp: i64, read_committed: bool, version: i16) -> Result<Option<Found>, ErrorCode> {
    let log = &partition.log;
    let end = log.visible_end(read_committed);
    let first_epoch = log.batches_from(0).next().map_or(partition.leader_epoch, |batch| batch.leader_epoch());
    let visible = |found: &Found| found.offset < end;
    Ok(match (timestamp, version) {
        (LATEST, _) => Some(Found { offset: end, timestamp: -1, leader_epoch: partition.leader_epoch }),
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => {
            Some(Found { offset: log.start(), timestamp: -1, leader_epoch: first_epoch })
        }
        (MAX_TIMESTAMP, 7..) => log.find_latest_time().filter(visible),
        (LATEST_TIERED, 9..) | (EARLIEST_PENDING_UPLOAD, 11..) => None,
        (0.., _) => log.find_time(timestamp).filter(visible),
        _ => return Err(ErrorCode::UNSUPPORTED_VERSION),
    })
}
