//! Java's consumer, as a member of a group.

use std::collections::BTreeSet;

use super::Fields;
use super::peer::Peer;

/// A `KafkaConsumer` that subscribes to one topic, reads it from the beginning and commits what it has read.
/// Dropping it closes it.
#[derive(Debug)]
pub struct JavaMember {
    peer: &'static Peer,
    handle: String,
}

impl JavaMember {
    /// Starts it, with more of Java's settings. It joins in the background.
    pub async fn join(bootstrap: &str, group: &str, topic: &str, settings: &[(&str, &str)]) -> Self {
        let member = Self { peer: Peer::get().await, handle: crate::unique(group) };
        let settings = [&[("group.id", group)], settings].concat();
        member.run(member.command("join").with(bootstrap).with(topic).with_pairs(&settings)).await;
        member
    }

    /// The partitions that its rebalance listener was given, and has not given back.
    pub async fn owned(&self) -> BTreeSet<i32> {
        self.run(self.command("owned")).await.items(Fields::parse).collect()
    }

    /// The values that it has read, in that order.
    pub async fn values(&self) -> Vec<String> {
        self.run(self.command("values")).await.items(Fields::parse).collect()
    }

    /// Commits and leaves the group.
    pub async fn close(&self) {
        self.run(self.command("close")).await;
    }

    async fn run(&self, command: Fields) -> Fields {
        self.peer.call(command).await.unwrap_or_else(|error| panic!("Java's member {} failed: {error}", self.handle))
    }

    fn command(&self, step: &str) -> Fields {
        Fields::command("member").with(&self.handle).with(step)
    }
}

impl Drop for JavaMember {
    fn drop(&mut self) {
        drop(self.peer.submit(&self.command("close")));
    }
}
