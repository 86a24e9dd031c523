//! Topics, their partitions and their replicas.

use fencepost_client::Result;
use fencepost_client::seam::Compose;
use fencepost_client::seam::request::FanOut;
use fencepost_protocol::Uuid;
use fencepost_protocol::messages::metadata::{MetadataResponsePartition, MetadataResponseTopic};

use crate::results::distinct_names;
use crate::{Admin, Results};

/// A topic as one broker sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicDescription {
    name: String,
    id: Uuid,
    is_internal: bool,
    partitions: Vec<PartitionDescription>,
}

/// One partition of a [`TopicDescription`].
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionDescription(MetadataResponsePartition);

impl Admin {
    /// Every topic by name, Kafka's own included. Those that ACLs hide are left out without notice.
    pub async fn list_topics(&self) -> Result<Vec<TopicDescription>> {
        let topics = FanOut::new(&self.client).all_topics().await.map_err(|error| error.during("list the topics"))?;
        Ok(topics.into_values().map(TopicDescription::new).collect())
    }

    /// Each of these topics. One that does not exist is an error of kind `UnknownTopic`, and is not created.
    pub fn describe_topics<I>(
        &self,
        names: I,
    ) -> impl Future<Output = Results<String, TopicDescription>> + Send + use<'_, I>
    where
        I: IntoIterator<Item: AsRef<str>>,
    {
        let names = distinct_names(names);
        async move {
            let topics = FanOut::new(&self.client).topics(&names).await;
            let described = topics.into_iter().map(|(name, topic)| (name, topic.map(TopicDescription::new)));
            Results::ordered(names, described.collect(), |name| format!("describe topic {name:?}"))
        }
    }
}

impl TopicDescription {
    fn new(topic: MetadataResponseTopic) -> Self {
        let partitions = topic.partitions.into_iter().map(PartitionDescription).collect();
        Self { name: topic.name.unwrap_or_default(), id: topic.topic_id, is_internal: topic.is_internal, partitions }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its id, which tells it from an earlier topic of the same name, if the cluster gives one.
    pub fn id(&self) -> Option<Uuid> {
        (!self.id.is_zero()).then_some(self.id)
    }

    /// Whether it is one of Kafka's own, such as `__consumer_offsets`.
    pub fn is_internal(&self) -> bool {
        self.is_internal
    }

    /// Its partitions, in order.
    pub fn partitions(&self) -> &[PartitionDescription] {
        &self.partitions
    }
}

impl PartitionDescription {
    /// Its number.
    pub fn index(&self) -> i32 {
        self.0.partition_index
    }

    /// The broker that leads it, if one does.
    pub fn leader(&self) -> Option<i32> {
        (self.0.leader_id >= 0).then_some(self.0.leader_id)
    }

    /// The brokers that hold it.
    pub fn replicas(&self) -> &[i32] {
        &self.0.replica_nodes
    }

    /// Those of them that are in sync.
    pub fn in_sync_replicas(&self) -> &[i32] {
        &self.0.isr_nodes
    }
}
