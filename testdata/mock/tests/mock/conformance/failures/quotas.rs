//! Byte rates by client id.

use fencepost_harness::{Wire, unique};

use super::Probe;
use super::stage::Stage;
use crate::requests::{RECENT, Writer, fetch, produce};

const BYTES_PER_SECOND: u32 = 1000;

pub(super) async fn each_node_throttles_by_itself(probe: &mut Probe, stage: Stage<'_>) {
    let client_id = unique("limited");
    stage.set_quotas(&client_id, BYTES_PER_SECOND).await;
    for node in [1, 2] {
        let topic = stage.topic(&[node]).await;
        // A throttled connection is not read for a while, so each request has its own.
        let limited = async || Wire::connect(stage.address(node)).await.client_id(&client_id);
        // A batch of 4,000 records is about 50 KB, and a node allows a burst of about 10 KB.
        for (step, records) in [("small", 1), ("large", 4000), ("small again", 1)] {
            probe.step(format!("node {node}, {step}"));
            let write = produce(&topic, 0, Writer::PLAIN.batch(-1, &vec![RECENT; records]));
            let written = limited().await.call(9, &write).await;
            let stored = &written.responses[0].partition_responses[0];
            probe.note("write, and throttled", (stored.error, stored.base_offset, written.throttle_time_ms > 0));

            // A throttled fetch does not count against the quota, so a small one passes after it.
            for offset in [stored.base_offset, 0] {
                let read = limited().await.call(12, &fetch(&topic, offset, false)).await;
                let partitions = read.responses.iter().flat_map(|topic| &topic.partitions);
                let bytes: Vec<_> = partitions.map(|it| it.records.as_ref().map(|records| records.len())).collect();
                probe
                    .note(format!("read from {offset}, and throttled"), (read.error, bytes, read.throttle_time_ms > 0));
            }
        }
        let other = Wire::connect(stage.address(node)).await.call(12, &fetch(&topic, 1, false)).await;
        probe.note("another client id", (other.responses.len(), other.throttle_time_ms));
    }
}
