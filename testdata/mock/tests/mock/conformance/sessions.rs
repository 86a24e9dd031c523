//! Fetch sessions and leader epochs.

use fencepost_protocol::messages::fetch::{FetchRequest, ForgottenTopic};
use fencepost_protocol::messages::offset_for_leader_epoch::*;

use super::{Probe, conform};
use crate::requests::{RECENT, Writer, fetch, produce};

impl Probe {
    /// Returns the session's id.
    async fn in_session(&mut self, what: &str, version: i16, request: FetchRequest) -> i32 {
        let response = self.wire.call(version, &request).await;
        let partitions = response.responses.iter().flat_map(|topic| &topic.partitions).map(|it| {
            (it.partition_index, it.error, it.high_watermark, it.records.as_ref().map_or(0, |records| records.len()))
        });
        let session = (response.session_id != 0, response.session_id == request.session_id);
        self.note(what, (response.error, session, Vec::from_iter(partitions)));
        response.session_id
    }

    async fn append(&mut self, topic: &str, partition: i32) {
        self.produce("write", 12, &produce(topic, partition, Writer::PLAIN.batch(-1, &[RECENT]))).await;
    }
}

conform! {
    async fn a_session_answers_only_with_what_has_changed(probe) {
        let topic = probe.topic(2, &[]).await;
        let at = |partition, offset| {
            let mut request = fetch(&topic, offset, false);
            request.topics[0].partitions[0].partition = partition;
            request
        };
        let id = probe.in_session("opened", 12, at(0, 0).session_epoch(0)).await;
        let next = |epoch, request: FetchRequest| request.session_id(id).session_epoch(epoch);
        let same = |epoch| next(epoch, FetchRequest::default());
        probe.in_session("nothing new", 12, same(1)).await;
        probe.in_session("an old epoch", 12, same(1)).await;
        probe.in_session("with topic ids", 13, same(2)).await;
        probe.in_session("another partition", 12, next(2, at(1, 0))).await;
        probe.append(&topic, 0).await;
        probe.append(&topic, 1).await;
        for epoch in 3..6 {
            probe.in_session("room for one", 12, same(epoch).max_bytes(1)).await;
        }
        probe.in_session("one moves on", 12, next(6, at(0, 1))).await;
        probe.in_session("one is out of range", 12, next(7, at(1, 5))).await;
        probe.in_session("and stays so", 12, same(8)).await;
        probe.in_session("and is mended", 12, next(9, at(1, 1))).await;
        let forget = |partition| vec![ForgottenTopic::default().topic(&topic).partitions(vec![partition])];
        probe.append(&topic, 1).await;
        probe.in_session("one is forgotten", 12, same(10).forgotten_topics_data(forget(1))).await;
        probe.in_session("and the last", 12, same(11).forgotten_topics_data(forget(0))).await;
        probe.in_session("which ended it", 12, same(12)).await;

        for epoch in [0, -1] {
            let id = probe.in_session("opened", 12, at(0, 1).session_epoch(0)).await;
            probe.in_session("a full request", 12, at(0, 1).session_id(id).session_epoch(epoch)).await;
            probe.in_session("which ended it", 12, at(0, 1).session_id(id).session_epoch(1)).await;
        }
    }

    async fn the_present_epoch_ends_where_the_log_does(probe) {
        let topic = probe.topic(1, &[]).await;
        for _ in ["empty", "written"] {
            for (partition, current, epoch) in [(0, -1, 0), (0, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, -1), (1, -1, 0)] {
                let wanted = OffsetForLeaderPartition::default().partition(partition).current_leader_epoch(current);
                let topics = vec![OffsetForLeaderTopic::default().topic(&topic).partitions(vec![wanted.leader_epoch(epoch)])];
                let mut response = probe.wire.call(4, &OffsetForLeaderEpochRequest::default().topics(topics)).await;
                probe.note(format!("epoch {epoch}, asked in {current}"), response.topics.remove(0).partitions);
            }
            probe.append(&topic, 0).await;
        }
    }
}
