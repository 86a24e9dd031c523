//! What the replicas of a partition hold.

use fencepost_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_protocol::records::{Batches, RawBatch};

use super::Cluster;
use crate::Wire;
use crate::wait::until;

impl Cluster {
    /// Every batch of a partition from offset 0 to the high watermark, markers and aborted batches included.
    pub async fn batches(&self, topic: &str, partition: i32) -> Vec<RawBatch> {
        until(format!("the batches of {topic}-{partition}"), || async {
            let mut wire = Wire::to_leader(&self.internal_bootstrap(), topic, partition).await;
            let mut batches = Vec::<RawBatch>::new();
            loop {
                let next = batches.last().map_or(0, |batch| batch.last_offset() + 1);
                let wanted = FetchPartition::default().partition(partition).fetch_offset(next);
                let wanted = FetchTopic::default().topic(topic).partitions(vec![wanted.partition_max_bytes(1 << 20)]);
                let mut answer = wire.call(11, &FetchRequest::default().topics(vec![wanted])).await;
                let found = answer.responses.remove(0).partitions.remove(0);
                if !found.error.is_ok() {
                    return Err(found.error);
                }
                if next >= found.high_watermark {
                    return Ok(batches);
                }
                let fetched = Batches::new(found.records.unwrap_or_default());
                batches.extend(fetched.map(|batch| batch.expect("a stored batch is well formed")));
            }
        })
        .await
    }

    /// Waits until every node sees every replica of every partition in sync, so that another node can be lost.
    pub async fn in_sync(&self) {
        for node in self.serving() {
            until(format!("node {} to see every replica in sync", node.id), || async {
                let mut wire = Wire::connect(node.internal_address()).await;
                for topic in wire.call(11, &MetadataRequest::default().topics(None)).await.topics {
                    if topic.partitions.iter().any(|found| found.isr_nodes.len() < found.replica_nodes.len()) {
                        return Err(format!("{topic:?}"));
                    }
                }
                Ok(())
            })
            .await;
        }
    }
}
