//! Where a diagnosis looks.

use std::time::Duration;

use fencepost_client::seam::request::{FanOut, Partition};
use fencepost_client::seam::{Compose, bounded};
use fencepost_client::{Error, ErrorKind, Result};
use fencepost_protocol::messages::metadata::MetadataResponseTopic;
use snafu::Snafu;

use super::{Diagnosis, OFFSETS_TOPIC, survey};
use crate::Admin;

/// Where [`Admin::diagnose`] looks. By default that is every partition, `__consumer_offsets` included.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Scan {
    topics: Vec<String>,
    partition: Option<i32>,
    broker: Option<i32>,
    pub(super) settle: Duration,
}

#[derive(Debug, Snafu)]
enum Nothing {
    #[snafu(display("topic {topic:?} has no partition {index}; it has {count}, numbered from 0"))]
    NoPartition { topic: String, index: i32, count: usize },
    #[snafu(display("broker {node} holds none of the partitions to scan"))]
    NoReplica { node: i32 },
}

impl Default for Scan {
    fn default() -> Self {
        Self { topics: Vec::new(), partition: None, broker: None, settle: Duration::from_secs(1) }
    }
}

impl Scan {
    /// The whole cluster.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only this topic, and any others given.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.push(topic.into());
        self
    }

    /// Only the partition with this number, of each topic.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Only the partitions that have a replica on this broker. Their leaders are still the ones asked.
    pub fn broker(self, broker_id: i32) -> Self {
        Self { broker: Some(broker_id), ..self }
    }

    /// How long a transaction must stay open to be reported. Default: one second.
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle: bounded(settle), ..self }
    }

    pub(super) async fn topics(
        &self,
        fan_out: &FanOut<'_>,
        gaps: &mut Vec<Error>,
    ) -> Result<Vec<MetadataResponseTopic>> {
        if !self.topics.is_empty() {
            return fan_out.topics(&self.topics).await.into_values().collect();
        }
        let topics = fan_out.all_topics().await?;
        if !topics.contains_key(OFFSETS_TOPIC) {
            // A listing is silent about a hidden topic, but one that is asked for by name is not.
            let asked = fan_out.topics(&[OFFSETS_TOPIC.to_owned()]).await.into_values();
            let hidden = asked.filter_map(Result::err).filter(|error| error.kind() != ErrorKind::UnknownTopic);
            gaps.extend(hidden.map(|error| error.during(format!("scan topic {OFFSETS_TOPIC:?}"))));
        }
        // No transaction writes to Kafka's other topics.
        let is_wanted =
            |topic: &MetadataResponseTopic| !topic.is_internal || topic.name.as_deref() == Some(OFFSETS_TOPIC);
        Ok(topics.into_values().filter(is_wanted).collect())
    }

    pub(super) fn partitions(&self, topics: &[MetadataResponseTopic]) -> Result<Vec<Partition>> {
        let mut chosen = Vec::new();
        for found in topics {
            let topic = found.name.clone().unwrap_or_default();
            let count = found.partitions.len();
            let is_missing =
                |index: &i32| !self.topics.is_empty() && !usize::try_from(*index).is_ok_and(|at| at < count);
            if let Some(index) = self.partition.filter(is_missing) {
                return Err(Error::new(ErrorKind::UnknownTopic, Nothing::NoPartition { topic, index, count }));
            }
            let wanted = found.partitions.iter().filter(|partition| {
                self.partition.is_none_or(|index| index == partition.partition_index)
                    && self.broker.is_none_or(|node| partition.replica_nodes.contains(&node))
            });
            chosen.extend(wanted.map(|partition| (topic.clone(), partition.partition_index)));
        }
        match self.broker {
            Some(node) if chosen.is_empty() => Err(Error::new(ErrorKind::InvalidInput, Nothing::NoReplica { node })),
            _ => Ok(chosen),
        }
    }
}

impl Admin {
    /// Finds every transaction that holds readers back, and says why it is open. It changes nothing.
    ///
    /// A broker that fails is tried for a sixth of the client's timeout, and then becomes a [gap](Diagnosis::gaps).
    /// Record timestamps play no part. It needs the Read ACL on the topics and Describe on the transactional ids.
    /// With Read on `__transaction_state` it can prove the decision behind more lost markers.
    ///
    /// ```no_run
    /// # async fn run(admin: fencepost_admin::Admin) -> fencepost_client::Result<()> {
    /// # use fencepost_admin as fencepost;
    /// use fencepost::Scan;
    ///
    /// for blocker in admin.diagnose(Scan::new()).await?.blockers() {
    ///     if let Some(repair) = blocker.repair() {
    ///         admin.repair(&repair).await?;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn diagnose(&self, scan: Scan) -> Result<Diagnosis> {
        let scanned = survey::run(&FanOut::hurried(&self.client), &scan, |_| true).await;
        scanned.map_err(|error| error.during("look for stuck transactions"))
    }
}
