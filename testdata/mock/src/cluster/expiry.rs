//! What the cluster forgets with age: records, producers and group offsets.

use super::{Cluster, Millis};

impl Cluster {
    /// Runs the checks that are due. No request waits for one, so they need no timer.
    pub(super) fn check_expiry(&mut self, now: Millis) {
        let interval = self.settings.expiry_check_interval;
        if now - self.expiry_checked_at < interval {
            return;
        }
        self.expiry_checked_at = now - (now - self.expiry_checked_at) % interval;
        self.expire_old_records(self.expiry_checked_at);
        self.expire_producers(self.expiry_checked_at);
        self.expire_offsets(self.expiry_checked_at, self.settings.offsets_retention);
    }

    /// A producer's age is that of its last batch's timestamp, which the producer chose.
    pub(crate) fn expire_producers(&mut self, now: Millis) {
        for partition in self.topics.values_mut().flat_map(|topic| &mut topic.partitions) {
            partition.log.producers.expire(now - self.settings.producer_expiry);
        }
    }

    pub(crate) fn expire_offsets(&mut self, now: Millis, retention: Millis) {
        self.groups.expire_offsets(now, retention, &mut self.budget);
    }

    /// Each batch counts as a segment. As in Kafka, an open transaction does not hold retention back.
    fn expire_old_records(&mut self, now: Millis) {
        for topic in self.topics.values_mut() {
            let Some(retention) = topic.config.retention() else { continue };
            for log in topic.partitions.iter_mut().map(|partition| &mut partition.log) {
                let kept = log.batches_from(0).find(|batch| now.saturating_sub(batch.max_timestamp()) <= retention);
                let start = kept.map_or(log.end(), |batch| batch.base_offset());
                let size = log.size();
                log.delete_before(start);
                self.budget.refund(size - log.size());
            }
        }
    }
}
