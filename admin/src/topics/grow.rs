//! Adding partitions to a topic.

use fencepost_client::seam::request::{Call, Route, left_out};
use fencepost_client::seam::{Compose, Internals, millis};
use fencepost_client::{Error, ErrorKind, Result};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use fencepost_protocol::messages::metadata::MetadataResponseTopic;
use snafu::Snafu;

use super::agreement::{agreed_view, unconfirmed};
use crate::Admin;

#[derive(Debug, Snafu)]
#[snafu(display("it has {count} already, and partitions cannot be taken away"))]
struct NotMore {
    count: usize,
}

impl Admin {
    /// Adds partitions until a topic has `total`, and waits until every live broker agrees on their leaders.
    ///
    /// From then on most keys map to other partitions than before. A `total` that is not above the present count is an
    /// error of kind `InvalidInput`. After one of class `OutcomeUnknown` the topic may have grown.
    pub async fn add_partitions(&self, topic: &str, total: i32) -> Result<()> {
        let grown = self.grow(topic, total).await;
        grown.map_err(|error| error.during(format!("give topic {topic:?} {total} partitions")))
    }

    async fn grow(&self, topic: &str, total: i32) -> Result<()> {
        let (client, patience) = (&self.client, self.client.settings().request_timeout);
        let count = self.describe_topics([topic]).await.all()?.pop().ok_or_else(left_out)?.partitions().len();
        let Some(wanted) = usize::try_from(total).ok().filter(|total| *total > count) else {
            return Err(Error::new(ErrorKind::InvalidInput, NotMore { count }));
        };
        let entry = CreatePartitionsTopic::default().name(topic).count(total).assignments(None);
        let request = CreatePartitionsRequest::default().topics(vec![entry]).timeout_ms(millis(patience));
        let mut call = Call::new(client).holding(patience).changes();
        loop {
            let answer = call.send(Route::Controller, &request).await?.results.pop().ok_or_else(left_out)?;
            let refusal = Error::refused_with(answer.error, answer.error_message.as_deref());
            match answer.error {
                ErrorCode::NONE => break,
                ErrorCode::INVALID_PARTITIONS if call.maybe_applied() => break,
                _ => call.retry(Route::Controller, refusal).await?,
            }
        }
        let is_ready = |view: &MetadataResponseTopic| {
            view.partitions.len() >= wanted && view.partitions[count..].iter().all(|added| added.leader_id >= 0)
        };
        agreed_view(client, call.deadline().into(), topic, is_ready).await.map(drop).map_err(unconfirmed)
    }
}
