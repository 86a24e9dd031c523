//! The settings of a group's member, and joining.

use std::sync::Arc;
use std::time::Duration;

use super::{ConsumerBuilder, check_start};
use crate::consumer::problem::Problem;
use crate::consumer::subscription::{Interest, Subscription};
use crate::consumer::{Consumer, committed, readable_ends};
use crate::error::{Compose, Error, Result};
use crate::group::{Assignor, GroupProtocol};
use crate::request::Deadline;
use crate::runtime::bounded;

impl ConsumerBuilder {
    /// How the group's members agree on who reads what. Default: the classic protocol.
    pub fn group_protocol(mut self, protocol: GroupProtocol) -> Self {
        self.membership.protocol = protocol;
        self
    }

    /// The assignors that this member offers under the classic protocol, the most preferred first. The group uses one
    /// that all its members offer. Default: range, then cooperative-sticky, as in Java.
    ///
    /// Only a member that offers [`Assignor::CooperativeSticky`] alone keeps its partitions through a rebalance.
    pub fn assignors(mut self, assignors: impl IntoIterator<Item = Assignor>) -> Self {
        self.membership.assignors.clear();
        for assignor in assignors {
            if !self.membership.assignors.contains(&assignor) {
                self.membership.assignors.push(assignor);
            }
        }
        self
    }

    /// The broker's assignor under [`GroupProtocol::Consumer`], such as `uniform` or `range`. Default: its own choice.
    pub fn server_assignor(mut self, name: impl Into<String>) -> Self {
        self.membership.server_assignor = Some(name.into());
        self
    }

    /// Makes the member static: when it stops, its partitions wait a session timeout for a successor with this id.
    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.membership.instance_id = Some(id.into());
        self
    }

    /// How long the member may be out of touch with its coordinator before its partitions are lost. Default: 45 s.
    ///
    /// Under [`GroupProtocol::Consumer`] the broker goes by its own `group.consumer.session.timeout.ms`, and this only
    /// says when the member stops reading. Keep the two alike.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.membership.session_timeout = bounded(timeout);
        self
    }

    /// The time between heartbeats under the classic protocol, and so how soon a rebalance is noticed. Default: 3 s, or
    /// a third of the session timeout if that is less.
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.membership.heartbeat_interval = Some(bounded(interval));
        self
    }

    /// How long the user may take between two calls for records. After that the member leaves the group, and joins
    /// again at the next call. It is also how long a rebalance waits for this member. Default: 5 minutes.
    pub fn max_poll_interval(mut self, interval: Duration) -> Self {
        self.membership.max_poll_interval = bounded(interval);
        self
    }

    /// Joins the [`group`](Self::group), and reads the partitions of these topics that it hands out.
    ///
    /// This returns once the topics are found; one that does not exist is an error of kind
    /// [`UnknownTopic`](crate::ErrorKind::UnknownTopic). Joining goes on in the background, and its errors show in
    /// [`recv`](Consumer::recv). Cancelling leaves nothing behind.
    pub fn subscribe<T>(self, topics: T) -> impl Future<Output = Result<Consumer>> + Send + use<T>
    where
        T: IntoIterator<Item: AsRef<str>>,
    {
        self.join(Interest::Names(topics.into_iter().map(|topic| topic.as_ref().to_owned()).collect()))
    }

    /// As [`subscribe`](Self::subscribe), to every topic whose name `matches`, apart from Kafka's own.
    ///
    /// The topics are listed again whenever the client refreshes its metadata. For a regular expression, pass
    /// `move |name| regex.is_match(name)`.
    pub fn subscribe_matching<F>(self, matches: F) -> impl Future<Output = Result<Consumer>> + Send + use<F>
    where
        F: Fn(&str) -> bool + Send + Sync + 'static,
    {
        self.join(Interest::Matching(Arc::new(matches)))
    }

    async fn join(self, interest: Interest) -> Result<Consumer> {
        let deadline = Deadline::of(&self.client);
        let group = self.group.clone().ok_or_else(|| Error::from(Problem::NoGroup).during("subscribe"))?;
        let coordinator = committed::coordinator(&group)?;
        self.membership.check()?;
        check_start(self.config.start)?;
        if matches!(&interest, Interest::Names(names) if names.is_empty()) {
            return Err(Problem::NoTopics.into());
        }
        let topics = interest.resolve(&self.client).await?;
        let mut ends = None;
        if self.until_end {
            let topics: Vec<_> = topics.values().cloned().collect();
            ends = Some(readable_ends(&self.client, &topics, self.config.isolation, deadline).await?);
        }
        let subscription = Subscription { group, settings: self.membership.clone(), interest, topics, ends };
        Ok(self.start_consumer(Some(coordinator), Vec::new(), Some(subscription)))
    }
}
