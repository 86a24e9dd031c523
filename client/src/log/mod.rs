//! Reading one partition's raw log, markers included, for proofs, salvage and diagnosis.
//!
//! A [`Log`] names the partition, a [`Reader`] gives the batches of a range, and a [`Probe`] tells what became of one
//! transaction. Only this module knows what an empty, throttled or refused fetch means.

mod aborted;
mod decoder;
mod fetch;
mod leader_check;
mod probe;
mod reader;
mod transaction_history;
mod transaction_log;

use std::time::Duration;

use fencepost_protocol::Uuid;
use snafu::Snafu;
use tokio::time::Instant;

pub(crate) use aborted::AbortedFilter;
pub use decoder::{RecordDecoder, damaged};
pub use leader_check::LeaderCheck;
pub use probe::{Fate, Probe};
pub use reader::Reader;
pub use transaction_history::{MarkerCount, Proof, TransactionHistory};
pub use transaction_log::read_transaction_log;

use crate::client::Client;
use crate::cluster::{Leader, Topic};
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::request::{Call, Deadline, Route, existing_topic};

/// When a read gives up.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    /// At this time, however well the read is going.
    Deadline(Instant),
    /// When the leader has given nothing new for this long. A long read under a quota then takes what it takes.
    Stall(Duration),
}

impl Limit {
    /// The deadline of a step that begins now.
    fn deadline(self) -> Deadline {
        match self {
            Self::Deadline(instant) => Deadline::from(instant),
            Self::Stall(duration) => Deadline::after(duration),
        }
    }
}

/// One partition of one topic, read at its leader.
///
/// Once the topic is deleted, or another topic has its name, every call fails with kind `UnknownTopic`.
#[derive(Clone, Debug)]
pub struct Log {
    client: Client,
    topic: Topic,
    partition: i32,
    /// `None` where the cluster has no topic ids.
    topic_id: Option<Uuid>,
    limit: Limit,
}

#[derive(Debug, Snafu)]
#[snafu(display("topic {topic:?} was deleted, and another topic has its name now"))]
struct Replaced {
    topic: String,
}

impl Log {
    /// Looks the topic up, and never creates it. Without a `topic_id`, the topic is the one that has the name now.
    pub async fn open(
        client: &Client,
        topic: &str,
        partition: i32,
        topic_id: Option<Uuid>,
        limit: Limit,
    ) -> Result<Self> {
        let look_up = async {
            let topic = existing_topic(client, topic).await?;
            // The client's metadata can be minutes older than the topic or the partition.
            if partition >= topic.partition_count() || differ(topic.id(), topic_id) {
                client.refresh().await?;
            }
            Ok(topic)
        };
        let topic = limit.deadline().within(client, look_up).await?;
        let topic_id = topic_id.or(topic.id());
        let log = Self { client: client.clone(), topic, partition, topic_id, limit };
        log.check_topic_id(log.topic.id())?;
        Ok(log)
    }

    /// The topic's handle.
    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// The leader epoch in which fetches are served now. If it is the same after a read, one leader has served it all.
    pub async fn leader_epoch(&self) -> Result<i32> {
        Ok(self.current_leader().await?.epoch)
    }

    /// The partition's leader, once it has one that can be reached.
    pub(crate) async fn current_leader(&self) -> Result<Leader> {
        let mut call = Call::new(&self.client).until(self.limit.deadline());
        let route = Route::Leader(&self.topic, self.partition);
        loop {
            call.connection(route).await?;
            match self.leader() {
                Err(error) => call.pause(route, error).await?,
                leader => return leader,
            }
        }
    }

    /// The partition's leader, by the client's metadata.
    fn leader(&self) -> Result<Leader> {
        let leader = self.topic.leader(self.partition)?;
        self.check_topic_id(Some(leader.topic_id).filter(|id| !id.is_zero()))?;
        Ok(leader)
    }

    fn check_topic_id(&self, current: Option<Uuid>) -> Result<()> {
        if differ(current, self.topic_id) {
            return Err(Error::new(ErrorKind::UnknownTopic, Replaced { topic: self.topic.name().to_owned() }));
        }
        Ok(())
    }

    /// Names the read in an error's message.
    fn failed_at(&self, offset: i64, error: Error) -> Error {
        error.during(format!("read offset {offset} of partition {} of {:?}", self.partition, self.topic.name()))
    }
}

fn differ(one: Option<Uuid>, other: Option<Uuid>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one != other)
}
