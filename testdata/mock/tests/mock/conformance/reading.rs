//! Fetch and ListOffsets.

use fencepost_harness::{Wire, unique};
use fencepost_protocol::Uuid;
use fencepost_protocol::messages::list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};

use super::{Probe, conform};
use crate::requests::{RECENT, Writer, fetch, produce};

impl Probe {
    pub(super) async fn list_offset(&mut self, version: i16, topic: &str, timestamp: i64, read_committed: bool) {
        let partitions = vec![ListOffsetsPartition::default().timestamp(timestamp)];
        let request = ListOffsetsRequest::default().replica_id(-1).isolation_level(read_committed.into());
        let request = request.topics(vec![ListOffsetsTopic::default().name(topic).partitions(partitions)]);
        let it = self.wire.call(version, &request).await.topics.remove(0).partitions.remove(0);
        let what = format!("v{version} offset at {timestamp}, committed only: {read_committed}");
        self.note(what, (it.error, it.offset, it.timestamp, it.leader_epoch));
    }
}

conform! {
    async fn read_committed_stops_at_the_last_stable_offset_and_lists_aborts(probe) {
        let topic = probe.topic(1, &[]).await;
        let (mut first, second) = (probe.writer().await, probe.writer().await);
        for commit in [false, true, false] {
            probe.write(12, &first, &topic, 0).await;
            probe.write(9, &Writer::PLAIN, &topic, -1).await;
            first = probe.end(5, &first, commit).await;
        }
        probe.write(12, &second, &topic, 0).await;
        probe.write(12, &first, &topic, 0).await;
        probe.end(5, &first, false).await;
        for step in ["one is open", "none is open"] {
            for offset in 0..=22 {
                probe.step(step).read(&topic, offset, true).await;
            }
            probe.read(&topic, 3, false).await;
            probe.list_offset(7, &topic, -1, true).await;
            probe.list_offset(7, &topic, -1, false).await;
            probe.end(5, &second, true).await;
        }
    }

    async fn fetch_keeps_to_its_limits_and_refuses_what_is_not_there(probe) {
        let topic = probe.topic(2, &[]).await;
        for partition in [0, 0, 0, 1, 1] {
            probe.produce("write", 9, &produce(&topic, partition, Writer::PLAIN.batch(-1, &[RECENT; 3]))).await;
        }
        for (total, each) in [(0, 0), (1, 1000), (1000, 1), (150, 1000), (1000, 150), (400, 1000), (1000, 1000)] {
            let mut request = fetch(&topic, 0, false).max_bytes(total);
            let first = request.topics[0].partitions.remove(0).partition_max_bytes(each);
            request.topics[0].partitions = vec![first.clone(), first.partition(1)];
            probe.fetch(format!("{total} bytes, {each} for each"), 12, &request).await;
        }
        for offset in [-1, 9, 10] {
            probe.read(&topic, offset, false).await;
        }
        probe.read(&unique("none"), 0, true).await;
        let mut request = fetch(&topic, 0, false);
        probe.fetch("the oldest version", 4, &request).await;
        probe.fetch("an unknown session", 12, &request.clone().session_id(12_345).session_epoch(1)).await;
        request.topics[0].topic_id = Uuid::from_bytes([7; 16]);
        probe.fetch("no such topic id", 18, &request).await;
        request.topics[0].topic_id = probe.wire.metadata(&[&topic]).await.topics[0].topic_id;
        probe.fetch("by topic id", 18, &request).await;
        request.topics[0].partitions[0].current_leader_epoch = 5;
        probe.fetch("a leader epoch ahead", 18, &request).await;
    }

    async fn long_poll_ends_with_the_commit(probe) {
        let topic = probe.topic(1, &[]).await;
        let writer = probe.writer().await;
        probe.write(12, &writer, &topic, 0).await;
        probe.fetch("nothing comes", 12, &fetch(&topic, 0, true).min_bytes(1).max_wait_ms(20)).await;

        let (patient, commit) = (fetch(&topic, 0, true).min_bytes(1).max_wait_ms(600_000), writer.end(true));
        let mut other = Wire::connect(&probe.bootstrap).await;
        tokio::join!(probe.fetch("the commit comes", 12, &patient), other.call(5, &commit));
        probe.fetch("an error does not wait", 12, &fetch(&topic, 9, true).min_bytes(1).max_wait_ms(600_000)).await;
    }

    async fn offsets_are_found_by_time(probe) {
        let topic = probe.topic(1, &[]).await;
        for timestamp in [-1, -2, -3, 0] {
            probe.step("empty").list_offset(7, &topic, timestamp, false).await;
        }
        for times in [[10, 30, 20], [25, 50, 50]] {
            probe.produce("write", 9, &produce(&topic, 0, Writer::PLAIN.batch(-1, &times))).await;
        }
        let writer = probe.writer().await;
        probe.write(12, &writer, &topic, 0).await;
        for timestamp in [-7, -6, -5, -4, -3, -2, -1, 0, 11, 26, 31, 51, RECENT + 1] {
            for (version, read_committed) in [(2, false), (11, false), (11, true)] {
                probe.step("written").list_offset(version, &topic, timestamp, read_committed).await;
            }
        }
        probe.list_offset(7, &unique("none"), -1, false).await;
    }
}
