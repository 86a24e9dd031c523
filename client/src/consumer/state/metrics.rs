//! A consumer's counts, and how things stand now.

use super::State;
use crate::metrics::{ConsumerMetrics, PartitionMetrics};

impl State {
    pub(in crate::consumer) fn metrics(&self) -> ConsumerMetrics {
        let partitions = self.partitions.slots().into_iter().map(|slot| {
            let found = &self.partitions[slot];
            let (topic, partition) = found.name();
            PartitionMetrics { topic, partition, position: found.offset(), lag: found.lag(self.config.isolation) }
        });
        ConsumerMetrics {
            in_flight: if self.closed { 0 } else { self.in_flight.len() as u64 },
            buffer_used: self.queued_bytes as u64,
            partitions: partitions.collect(),
            ..self.counts.clone()
        }
    }
}
