//! Noticing that a topic was deleted while a command wrote to it in several transactions.
//!
//! A commit fails if the topic of its own records is gone. The records of earlier transactions went with that topic
//! too, and a later transaction commits to a new topic of the same name without any error.

use std::time::Duration;

use fencepost::protocol::Uuid;
use fencepost::{Admin, Client, ErrorKind, Topic};

use crate::output;

/// How often the client's own metadata is looked at, which takes no request.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// A topic as it was when a command began.
pub(crate) struct TopicIdentity {
    admin: Admin,
    topic: Topic,
    id: Option<Uuid>,
}

impl TopicIdentity {
    pub(crate) fn of(client: &Client, topic: &Topic) -> Self {
        Self { admin: Admin::new(client), topic: topic.clone(), id: topic.id() }
    }

    /// The topic's id, if the cluster gives one.
    pub(crate) fn id(&self) -> Option<Uuid> {
        self.id
    }

    /// Whether the client has seen another topic under its name. It does no I/O.
    pub(crate) fn is_replaced(&self) -> bool {
        self.differs_from(self.topic.id())
    }

    /// Ends when the client has seen another topic under its name.
    pub(crate) async fn replaced(&self) {
        while !self.is_replaced() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Asks a broker whether it was deleted, replaced or not. If none can say, it warns and answers no.
    pub(crate) async fn is_gone(&self) -> bool {
        if self.is_replaced() {
            return true;
        }
        let name = self.topic.name();
        match self.admin.describe_topics([name]).await.all() {
            Ok(described) => described.iter().any(|topic| self.differs_from(topic.id())),
            Err(error) if error.kind() == ErrorKind::UnknownTopic => true,
            Err(error) => {
                output::warn(format_args!("cannot check that topic {name:?} still exists: {error}"));
                false
            }
        }
    }

    fn differs_from(&self, other: Option<Uuid>) -> bool {
        self.id.zip(other).is_some_and(|(ours, theirs)| ours != theirs)
    }
}
