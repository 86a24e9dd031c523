//! Noticing that a topic was deleted while a command wrote to it in several transactions.
//!
//! A commit fails if the topic of its own records is gone. The records of earlier transactions went with that topic
//! too, and a later transaction commits to a new topic of the same name without any error.

use std::cell::Cell;
use std::time::Duration;

use fencepost::protocol::Uuid;
use fencepost::{Admin, Client, ErrorKind, Topic};

use crate::output;

/// How often a broker is asked about a topic that is watched. Before v13, Produce names a topic without its id, so no
/// write fails to prompt a refresh.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// A topic as it was when a command began.
pub(crate) struct TopicIdentity {
    admin: Admin,
    topic: Topic,
    id: Option<Uuid>,
    was_seen_gone: Cell<bool>,
}

impl TopicIdentity {
    pub(crate) fn of(client: &Client, topic: &Topic) -> Self {
        Self { admin: Admin::new(client), topic: topic.clone(), id: topic.id(), was_seen_gone: Cell::new(false) }
    }

    /// The topic's id, if the cluster gives one.
    pub(crate) fn id(&self) -> Option<Uuid> {
        self.id
    }

    /// Whether the client has seen another topic under its name. It does no I/O.
    pub(crate) fn is_replaced(&self) -> bool {
        self.differs_from(self.topic.id())
    }

    /// Ends when it has been deleted, replaced or not.
    pub(crate) async fn gone(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if self.ask_if_gone().await.is_ok_and(|is_gone| is_gone) {
                return;
            }
        }
    }

    /// Whether it was deleted, replaced or not. If no broker can say, it warns and answers no.
    pub(crate) async fn is_gone(&self) -> bool {
        self.ask_if_gone().await.unwrap_or_else(|error| {
            output::warn(format_args!("cannot check that topic {:?} still exists: {error}", self.topic.name()));
            false
        })
    }

    async fn ask_if_gone(&self) -> fencepost::Result<bool> {
        if self.was_seen_gone.get() || self.is_replaced() {
            return Ok(true);
        }
        let is_gone = match self.admin.describe_topics([self.topic.name()]).await.all() {
            Ok(described) => described.iter().any(|topic| self.differs_from(topic.id())),
            Err(error) if error.kind() == ErrorKind::UnknownTopic => true,
            Err(error) => return Err(error),
        };
        self.was_seen_gone.set(is_gone);
        Ok(is_gone)
    }

    fn differs_from(&self, other: Option<Uuid>) -> bool {
        self.id.zip(other).is_some_and(|(ours, theirs)| ours != theirs)
    }
}
