//! Deleting topics.

use fencepost_client::seam::request::{Call, FanOut, Route, left_out};
use fencepost_client::seam::{Compose, Internals, millis, side_by_side};
use fencepost_client::{Error, Result};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use fencepost_protocol::messages::metadata::MetadataResponseTopic;

use super::agreement::{agreed_view, unconfirmed};
use crate::results::distinct_names;
use crate::{Admin, Results};

impl Admin {
    /// Deletes each topic and its records for good, and waits until no live broker lists it.
    ///
    /// A topic that does not exist is an error of kind `UnknownTopic`. Where the cluster gives topics ids, a retry
    /// never deletes a newer topic of the same name. After an error of class `OutcomeUnknown` it may be gone or not.
    pub fn delete_topics<I>(&self, names: I) -> impl Future<Output = Results<String, ()>> + Send + use<'_, I>
    where
        I: IntoIterator<Item: AsRef<str>>,
    {
        let names = distinct_names(names);
        async move {
            let topics = FanOut::new(&self.client).topics(&names).await;
            let deleting = topics.into_iter().map(|(name, topic)| async move {
                let deleted = async { self.delete(&name, &topic?).await }.await;
                (name, deleted)
            });
            let results = side_by_side(16, deleting.collect()).await.into_iter().collect();
            Results::ordered(names, results, |name| format!("delete topic {name:?}"))
        }
    }

    async fn delete(&self, name: &str, topic: &MetadataResponseTopic) -> Result<()> {
        let (client, patience, id) = (&self.client, self.client.settings().request_timeout, topic.topic_id);
        let state = DeleteTopicState::default().name(id.is_zero().then(|| name.to_owned())).topic_id(id);
        let request = DeleteTopicsRequest::default().topics(vec![state]).topic_names(vec![name.to_owned()]);
        let request = request.timeout_ms(millis(patience));
        let mut call = Call::new(client).holding(patience).changes();
        loop {
            let answer = call.send(Route::Controller, &request).await?.responses.pop().ok_or_else(left_out)?;
            let refusal = Error::refused_with(answer.error, answer.error_message.as_deref());
            match answer.error {
                // It was there a moment ago, so this is an earlier attempt's doing, or a rival's.
                ErrorCode::NONE | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID => break,
                _ => call.retry(Route::Controller, refusal).await?,
            }
        }
        let is_gone = |view: &MetadataResponseTopic| {
            view.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION || view.error.is_ok() && view.topic_id != id
        };
        agreed_view(client, call.deadline().into(), name, is_gone).await.map(drop).map_err(unconfirmed)
    }
}
