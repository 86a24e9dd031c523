//! What a partition remembers of its producers.

use fencepost_client::seam::request::{DescribeProducers, FanOut, Partition, named};

use super::distinct_partitions;
use crate::{ActiveProducer, Admin, Results};

impl Admin {
    /// The idempotent and transactional producers that each partition's leader remembers, by producer id.
    ///
    /// It needs the Read ACL on the topic.
    pub fn describe_producers<I, T>(
        &self,
        partitions: I,
    ) -> impl Future<Output = Results<(String, i32), Vec<ActiveProducer>>> + Send + use<'_, I, T>
    where
        I: IntoIterator<Item = (T, i32)>,
        T: AsRef<str>,
    {
        self.producers(None, distinct_partitions(partitions))
    }

    /// As [`describe_producers`](Self::describe_producers), asking one broker's replicas, which need not lead.
    pub fn describe_producers_on<I, T>(
        &self,
        broker_id: i32,
        partitions: I,
    ) -> impl Future<Output = Results<(String, i32), Vec<ActiveProducer>>> + Send + use<'_, I, T>
    where
        I: IntoIterator<Item = (T, i32)>,
        T: AsRef<str>,
    {
        self.producers(Some(broker_id), distinct_partitions(partitions))
    }

    async fn producers(
        &self,
        replica: Option<i32>,
        partitions: Vec<Partition>,
    ) -> Results<Partition, Vec<ActiveProducer>> {
        let answers = FanOut::new(&self.client).ask(&DescribeProducers { replica }, partitions.clone()).await;
        Results::ordered(partitions, answers, |partition| format!("describe the producers of {}", named(partition)))
    }
}
