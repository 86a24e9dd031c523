//! Which topics a subscription stands for, as they come, grow and go.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::client::{Client, Internals};
use crate::cluster::Topic;
use crate::error::{ErrorClass, ErrorKind, Result};
use crate::failures::Activity;
use crate::group::{Catalog, Shape};
use crate::jobs::side_by_side;
use crate::request::{Call, Route, metadata};
use crate::watch;

/// The least time between two listings of all topics.
const LISTING_PACE: Duration = Duration::from_secs(1);

/// Handles by name, which keep the topics in the client's metadata.
pub(in crate::consumer) type Topics = BTreeMap<String, Topic>;

#[derive(Clone)]
pub(in crate::consumer) enum Interest {
    Names(BTreeSet<String>),
    Matching(Arc<dyn Fn(&str) -> bool + Send + Sync>),
}

impl Interest {
    /// The topics as they are now. One that is named must exist.
    pub(in crate::consumer) async fn resolve(&self, client: &Client) -> Result<Topics> {
        let Self::Names(names) = self else { return describe(client, self.names(client).await?).await };
        names.iter().try_for_each(|name| client.cluster().track(name).map(drop))?;
        let topics = describe(client, names.clone()).await?;
        topics.values().try_for_each(Topic::check)?;
        Ok(topics)
    }

    async fn names(&self, client: &Client) -> Result<BTreeSet<String>> {
        let matches = match self {
            Self::Names(names) => return Ok(names.clone()),
            Self::Matching(matches) => matches,
        };
        let reply = metadata(&mut Call::new(client), Route::Any, None).await?;
        let names = reply.topics.into_iter().filter(|topic| !topic.is_internal).filter_map(|topic| topic.name);
        Ok(names.filter(|name| matches(name)).collect())
    }

    /// Publishes the topics after each refresh of the client's metadata, for as long as there is a client.
    pub(super) async fn follow(&self, client: &Client, topics: &watch::Sender<Topics>) {
        let mut rounds = client.cluster().rounds();
        while rounds.changed().await.is_ok() {
            topics.mark_changed();
            if let Self::Matching(_) = self {
                if let Err(error) = self.list_again(client, topics).await {
                    client.report(Activity::Discovering, "the subscription's topics could not be listed", &error);
                }
                tokio::time::sleep(LISTING_PACE).await;
            }
        }
    }

    async fn list_again(&self, client: &Client, topics: &watch::Sender<Topics>) -> Result<()> {
        let names = self.names(client).await?;
        if !names.iter().eq(topics.borrow().keys()) {
            topics.send_replace(describe(client, names).await?);
        }
        Ok(())
    }
}

impl fmt::Debug for Interest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Names(names) => names.fmt(f),
            Self::Matching(_) => f.write_str("Matching(..)"),
        }
    }
}

/// Fresh handles, also of topics that are missing or denied. Names that no topic can have are left out.
pub(super) async fn describe(client: &Client, names: BTreeSet<String>) -> Result<Topics> {
    let track = |name: String| client.cluster().track(&name).ok().map(|topic| (name, topic));
    let topics: Topics = names.into_iter().filter_map(track).collect();
    client.refresh().await?;
    let doubtful = topics.values().filter(|topic| topic.check().is_err());
    for result in side_by_side(usize::MAX, doubtful.map(|topic| client.look_up(topic)).collect()).await {
        result.or_else(|error| if error.class() == ErrorClass::Retriable { Err(error) } else { Ok(()) })?;
    }
    Ok(topics)
}

pub(super) fn catalog(topics: &Topics) -> Catalog {
    let shape = |topic: &Topic| {
        let gone = topic
            .check()
            .is_err_and(|error| error.kind() == ErrorKind::UnknownTopic && error.class() != ErrorClass::Retriable);
        Shape { id: topic.id().unwrap_or_default(), partitions: if gone { 0 } else { topic.partition_count() } }
    };
    topics.iter().map(|(name, topic)| (name.clone(), shape(topic))).collect()
}
