//! Produce.

use fencepost_harness::unique;
use fencepost_protocol::Uuid;
use fencepost_protocol::records::{Compression, Compressor, Stamp, marker_batch, set_base_offset, stamp};

use super::{alone, conform};
use crate::requests::{RECENT, TIMEOUT_MS, Writer, produce};

conform! {
    async fn sequences_and_epochs_are_checked(probe) {
        let topic = probe.topic(1, &[]).await;
        let writer = probe.start(Writer::PLAIN, TIMEOUT_MS).await;
        for sequence in [0, 0, 4, 1, 2, 4, 6, 8, 0, 10, 0, 2, 10, 11] {
            probe.write(9, &writer, &topic, sequence).await;
        }
        probe.step("the same sequence with fewer records");
        probe.produce("write", 9, &produce(&topic, 0, writer.batch(10, &[RECENT]))).await;
        probe.step("a new epoch");
        for (epochs, sequence) in [(1, 12), (1, 0), (0, 12), (0, 10), (5, 0)] {
            probe.write(9, &writer.shifted(epochs), &topic, sequence).await;
        }
        let unknown = probe.step("an unknown producer, and wrapping").start(Writer::PLAIN, TIMEOUT_MS).await;
        for sequence in [i32::MAX - 2, i32::MAX, i32::MAX, 0, 1] {
            probe.write(9, &unknown, &topic, sequence).await;
        }
        probe.producers(&topic, 0).await;

        let empty = probe.step("an unknown producer on an empty log").topic(1, &[]).await;
        probe.write(9, &unknown, &empty, 5).await;
    }

    async fn v2_write_adds_its_partition(probe) {
        let topic = probe.topic(1, &[]).await;
        let writer = probe.writer().await;
        for sequence in [2, 0, 0, 2] {
            probe.write(12, &writer, &topic, sequence).await;
            probe.settle(&writer).await;
        }
        let next = probe.end(5, &writer, true).await;
        probe.step("late").write(12, &writer, &topic, 2).await;
        probe.write(12, &writer, &topic, 4).await;
        probe.step("ahead").write(12, &next.shifted(1), &topic, 0).await;
        probe.step("another id").write(12, &next.stranger(), &topic, 0).await;
        probe.settle(&writer).await;
        probe.step("sequences restart").write(12, &next, &topic, 4).await;
        probe.write(12, &next, &topic, 0).await;
        probe.producers(&topic, 0).await;
        probe.end(5, &next, false).await;
        probe.producers(&topic, 0).await;
        probe.read(&topic, 0, true).await;
    }

    async fn bad_batches_are_refused(probe) {
        let topic = probe.topic(1, &[("max.message.bytes", "200")]).await;
        let good = Writer::PLAIN.batch(-1, &[RECENT]);
        let edited = |edit: fn(&mut Vec<u8>)| {
            let mut batch = good.clone();
            edit(&mut batch);
            batch
        };
        let mut zstd = Vec::new();
        Compressor::default().compress(Compression::Zstd, &Writer::PLAIN.batch(-1, &[RECENT; 50]), &mut zstd).unwrap();
        stamp(&mut zstd, Stamp::NONE);
        let batches = [
            ("a flipped bit", edited(|batch| batch[67] ^= 1)),
            ("cut short", edited(|batch| batch.truncate(65))),
            ("nothing", Vec::new()),
            ("two batches", good.repeat(2)),
            ("a base offset", edited(|batch| set_base_offset(batch, 5))),
            ("a wrong count", edited(|batch| {
                batch[60] = 2;
                stamp(batch, Stamp::NONE);
            })),
            ("no sequence", Writer::PLAIN.at(5, 0).batch(-1, &[RECENT])),
            ("a control batch", {
                let mut marker = marker_batch(5, 0, true, 0, RECENT);
                stamp(&mut marker, Stamp::NONE);
                marker
            }),
            ("too large", Writer::PLAIN.batch(-1, &[RECENT; 50])),
            ("small once compressed", zstd.clone()),
            ("good", good.clone()),
        ];
        for (what, batch) in batches {
            probe.produce(what, 9, &produce(&topic, 0, batch)).await;
        }
        probe.produce("zstd too early", 6, &produce(&topic, 0, zstd)).await;
        probe.produce("acks=2", 9, &produce(&topic, 0, good.clone()).acks(2)).await;
        probe.produce("no such partition", 9, &produce(&topic, 1, good.clone())).await;
        probe.produce("no such topic", 9, &produce(&unique("none"), 0, good.clone())).await;
        probe.produce("an internal topic", 9, &produce("__consumer_offsets", 0, good.clone())).await;
        let mut by_id = produce(&topic, 0, good.clone());
        by_id.topic_data[0].topic_id = Uuid::from_bytes([7; 16]);
        probe.produce("no such topic id", 13, &by_id).await;
        by_id.topic_data[0].topic_id = probe.wire.metadata(&[&topic]).await.topics[0].topic_id;
        probe.produce("by topic id", 13, &by_id).await;

        probe.wire.send(9, &produce(&topic, 0, good.clone()).acks(0)).await.unwrap();
        probe.produce("after acks=0", 9, &produce(&topic, 0, good.clone())).await;
        probe.read(&topic, 0, false).await;

        let compacted = probe.topic(1, &[("cleanup.policy", "compact")]).await;
        probe.produce("no key for compaction", 9, &produce(&compacted, 0, good.clone())).await;
        let stamped = probe.topic(1, &[("message.timestamp.type", "LogAppendTime")]).await;
        probe.produce("the broker's time", 9, &produce(&stamped, 0, good.clone())).await;
        probe.read(&stamped, 0, false).await;

        let refused = probe.wire.try_call(9, &produce(&topic, 1, good).acks(0)).await;
        probe.note("a refusal with acks=0 closes the connection", refused.is_err());
    }
}

#[fencepost_harness::test]
async fn v1_write_needs_its_partition_added() {
    alone(async |probe| {
        let topic = probe.topic(1, &[]).await;
        let writer = probe.writer().await;
        for version in [3, 9, 10, 11] {
            probe.write(version, &writer, &topic, 0).await;
        }
        probe.add(&writer, &topic, &[0]).await;
        probe.step("overtaking a refused batch").write(11, &writer, &topic, 2).await;
        probe.step("not the coordinator's producer").write(11, &writer.shifted(1), &topic, 0).await;
        probe.write(11, &writer.stranger(), &topic, 0).await;
        probe.write(11, &Writer { id: Some(unique("nobody")), ..writer.clone() }, &topic, 0).await;
        probe.produce("no id", 11, &writer.produce(&topic, 0).transactional_id(None)).await;
        probe.step("added").write(11, &writer, &topic, 0).await;
        probe.write(11, &writer, &topic, 0).await;
        probe.step("a plain batch inside").write(11, &Writer { id: None, ..writer.clone() }, &topic, 2).await;
        probe.end(4, &writer, true).await;
        probe.step("late").write(11, &writer, &topic, 0).await;
        probe.write(11, &writer, &topic, 2).await;
        probe.step("sequences go on").add(&writer, &topic, &[0]).await;
        for sequence in [0, 2, 2] {
            probe.write(11, &writer, &topic, sequence).await;
        }
        probe.step("fenced").init(&writer.successor()).await;
        probe.settle(&writer).await;
        probe.write(11, &writer, &topic, 4).await;
        probe.producers(&topic, 0).await;
        probe.read(&topic, 0, true).await;
    })
    .await;
}
